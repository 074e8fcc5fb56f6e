"""From a config to a trained, scored and saved model."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from pcfg_torch.corpus import Cleaning, Sentence, clean
from pcfg_torch.corpus.cleaning import cleaning_of
from pcfg_torch.errors import InputError
from pcfg_torch.files import write_file
from pcfg_torch.inference import SentenceLike, as_sentence
from pcfg_torch.kernels import dispatch
from pcfg_torch.models import Model
from pcfg_torch.storage.kinds import kind_of
from pcfg_torch.storage.models import load
from pcfg_torch.training import distributed
from pcfg_torch.training.callbacks import Callback, make_callbacks
from pcfg_torch.training.config.files import ConfigLike, Overrides, load_config, teacher_config, within
from pcfg_torch.training.config.schema import Config, expand
from pcfg_torch.training.course import make_course, sentences_of
from pcfg_torch.training.folders import TEACHERS_FOLDER, RunFolder, claim, config_to_resume
from pcfg_torch.training.job import Job
from pcfg_torch.training.pretrained import start_from_pretrained
from pcfg_torch.training.reporting import CURVES_FILE, Reporter, Row, plot_curves
from pcfg_torch.training.restarts import Restarts
from pcfg_torch.training.scoring import baselines_for, choose_protocol, evaluate
from pcfg_torch.training.seeds import own_random_state, seed_all
from pcfg_torch.training.splits import Splits, files_of, rare_collection, read_splits
from pcfg_torch.training.summaries import MEASURES, format_metrics
from pcfg_torch.training.teachers import Teacher

_log = logging.getLogger(__name__)

_FIRST_ROUND = 1000  # added to its seed, which so does not depend on how many rounds follow


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. `metrics` is its metrics.json, `history` its history.jsonl, and `str` is a table."""

    config: Config
    model: Model
    metrics: dict[str, Any]
    history: list[Row]
    folder: Path | None

    def __repr__(self) -> str:
        return format_metrics(self.metrics)


def train(
    config: ConfigLike,
    overrides: Overrides = (),
    *,
    data: Mapping[str, Iterable[SentenceLike]] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Train as a config says, score dev and test beside the baselines, and write the run's folder.

    Args:
        config: as for `load_config`, with its `overrides`. Under `output: null` nothing is written.
        data: sentences for "train", "dev", "test" or "unlabelled", in place of the config's files.
        overwrite: replace a run that is already in the folder.
        resume: go on from the folder's checkpoint; a finished run is returned, and a missing one started.
        progress: report on standard error.
        callbacks: called after those that the config names.
    """
    config = load_config(config, overrides)
    if config.grid:
        raise InputError("this config has a grid or several seeds; run it with sweep")
    config, path = settled(config, resume), config.folder()
    with distributed.process_group(config.device) as device, ExitStack() as stack:
        stack.enter_context(dispatch.use_backend(dispatch.resolve(config.backend)))
        if path:
            distributed.in_first(lambda: stack.enter_context(claim(path)))
        folder = RunFolder(path, config, overwrite, resume) if path else None
        finished = folder and folder.finished()
        distributed.wait_for_all()  # Every process has looked at the folder before the first writes to it.
        if path and finished:
            return Run(config, load(path, device, model_class=config.model_class()), *finished, path)
        first = distributed.rank() == 0
        run_teacher = partial(train, overwrite=overwrite, resume=resume, progress=progress)
        logs = folder.path if folder and first else None
        with Reporter(logs, progress and first, config.training.tensorboard) as reporter:
            model, metrics = _train(config, data or {}, device, folder, reporter, callbacks, run_teacher)
        if folder:
            distributed.in_first(lambda: folder.finish(metrics))
        return Run(config, model, distributed.share_json(metrics), reporter.history, path)


def settled(config: Config, resume: bool) -> Config:
    """The config as its run folder holds it: with the model class's cleaning, unless it has its own."""
    if config.data.cleaning == Cleaning() != (own := config.model_class().cleaning):
        config = load_config(config, {"data.cleaning": own.model_dump(exclude_defaults=True)})
    return config_to_resume(config, path) if resume and (path := config.folder()) else config


def fit(
    model: Model,
    sentences: Iterable[SentenceLike],
    dev: Iterable[SentenceLike] = (),
    *,
    optimizer: str | Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool = False,
    callbacks: Sequence[Callback] = (),
    **training: Any,
) -> list[Row]:
    """Train a model that you built, in place and on its device, and return the history.

    `optimizer` and the other keywords are a config's `optimizer` and `training` sections. The sentences are
    cleaned by `model.cleaning`, which, unless you have set it, becomes the cleaning that they were read with.
    """
    section = {"kind": kind_of(type(model)), **model.settings.model_dump()}
    config = load_config({"model": section, "optimizer": optimizer, "training": training, "seed": seed})
    if config.training.restarts > 1 or (config.training.rounds or 1) > 1:
        raise InputError("rounds and restarts build new models; use train(config, data=...) for them")
    splits = {"train": list(map(as_sentence, sentences)), "dev": list(map(as_sentence, dev))}
    if model.cleaning == Cleaning():
        model.cleaning = cleaning_of(splits["train"])
    if model.cleaning != Cleaning():  # The model learns from text as it will be given it.
        cleaned = {name: [clean(each, model.cleaning) for each in split] for name, split in splits.items()}
        splits = {name: [each for each in split if each.words] for name, split in cleaned.items()}
    with Reporter(progress=progress and distributed.rank() == 0) as reporter:
        job = _job(config, splits, model.device, reporter, callbacks, _no_teachers)
        Restarts(job, type(model), lambda: _ready(model, config, job)).run()
    return reporter.history


def _train(
    config: Config,
    given: Mapping[str, Iterable[SentenceLike]],
    device: torch.device,
    folder: RunFolder | None,
    reporter: Reporter,
    callbacks: Sequence[Callback],
    run_teacher: Callable[..., Run],
) -> tuple[Model, dict[str, Any]]:
    started, first, settings = time.perf_counter(), distributed.rank() == 0, config.settings()
    annotated = bool(settings.supervision or settings.reads_tags or config.training.learn_from)
    splits, counts = read_splits(config.data, given, reporter, annotated, config.seed)
    teachers_for = partial(_teachers, config, splits, device, reporter, run_teacher)
    job = _job(config, splits, device, reporter, callbacks, teachers_for)

    @rare_collection()
    def build() -> Model:
        model = config.model_class().build(settings, job.train)
        model.cleaning, model.default_decoder = config.data.cleaning, config.evaluation.decoder
        return _ready(model, config, job)

    state, save = None, None
    if folder:
        corpus = _digest([*sentences_of(job.course.parts), *job.dev])
        state = folder.read_checkpoint(corpus)
        distributed.wait_for_all()
        save = partial(folder.write_checkpoint, corpus=corpus) if first else None
    restarts = Restarts(job, config.model_class(), build, save)
    trial = restarts.run(state)
    if not first:
        return trial.model, {}
    if folder:
        folder.write_model(trial.model)
    metrics: dict[str, Any] = {
        "protocol": choose_protocol(trial.model.settings, config.evaluation.protocol),
        "train": {"sentences": len(job.train), "restart": trial.restart, **trial.summary},
        "restarts": restarts.summaries or [{"restart": 0, **trial.summary}],
        "baselines": {},
        "data": counts,
        "annotation": job.course.annotation,
        "annotation_used": list(job.course.used),
        "files": files_of(splits),
        "device": str(device),
        "backend": dispatch.resolve(config.backend),
    }
    with dispatch.recording() as scoring_paths:
        for split in ("dev", "test"):
            if sentences := splits[split]:
                with reporter.task(f"scoring {split}", len(sentences)) as advance:
                    scores = _evaluate(config, trial.model, sentences, config.evaluation.likelihood, advance)
                    if protocol := scores.pop("protocol", None):  # Both splits are scored alike.
                        metrics["protocol"] = protocol
                        config = load_config(config, {"evaluation.protocol": protocol})
                    metrics[split] = scores
                    metrics["baselines"][split] = baselines_for(trial.model, sentences, metrics["protocol"])
    epochs = [row for row in reporter.history if "words" in row]
    words, seconds = (sum(row[key] for row in epochs) for key in ("words", "seconds"))
    training_paths = {path for row in epochs for path in row["paths"]}
    metrics["paths"] = {"train": sorted(training_paths), "scoring": sorted(scoring_paths)}
    metrics["words_per_second"] = words / seconds if seconds else None
    metrics["seconds"] = time.perf_counter() - started
    if folder:
        plot_curves({"": reporter.history}, folder.path / CURVES_FILE)
    return trial.model, metrics


def _no_teachers(has_raw_text: bool) -> list[Teacher]:
    if has_raw_text:
        _log.warning(
            "raw text is left out, since this model needs a teacher for it; train(config, data=...) makes one"
        )
    return []


def _teachers(
    config: Config,
    splits: Splits,
    device: torch.device,
    reporter: Reporter,
    run: Callable[..., Run],
    has_raw_text: bool,
) -> list[Teacher]:
    """Those that the config names; or after the first round, the model of the round before."""

    handed = {
        split: splits[split] for split in ("train", "unlabelled")
    }  # No teacher is fitted to dev or test.

    def trained(own: Config, name: str, gives: str | None = None) -> Teacher:
        reporter.say(f"training the teacher {name}, of kind {own.model['kind']}")
        folder, changes = (root := config.folder()) and root / TEACHERS_FOLDER / name, {}
        if folder:  # Its config names no files, so only this tells whether it learned from these sentences.
            note, digest = folder.with_suffix(".corpus"), _digest(chain(*handed.values()))
            if note.exists() and note.read_bytes() != digest.encode():
                changes = {"overwrite": True, "resume": False}
        done = run(own.model_copy(update={"output": folder and str(folder)}), data=handed, **changes)
        if folder:
            distributed.in_first(lambda: write_file(note, digest))
        return Teacher(done.model, gives, done.metrics["annotation_used"])

    rounds = config.training.rounds or (2 if has_raw_text and not config.teacher else 1)
    if rounds > 1:
        earlier: dict[str, Any] = {"rounds": rounds - 1, "choose_by": None}
        if (scheduler := config.training.scheduler) and scheduler.kind.endswith("ReduceLROnPlateau"):
            earlier["scheduler"] = None
        changes = {
            "training": config.training.model_copy(update=earlier),
            "seed": config.seed + _FIRST_ROUND * (rounds == 2),
        }
        return [trained(within(config, config, changes), f"round{rounds - 1}")]
    teachers = []
    for index, entry in enumerate(config.teacher):
        if own := teacher_config(config, index):
            teachers.append(trained(own, str(index + 1), entry.gives))
        else:
            model = load(expand(entry.run), device)
            teachers.append(Teacher(model, entry.gives, ["tags"] * model.settings.reads_tags))
    return teachers


def _job(
    config: Config,
    splits: Splits,
    device: torch.device,
    reporter: Reporter,
    callbacks: Sequence[Callback],
    teachers_for: Callable[[bool], Sequence[Teacher]],
) -> Job:
    course = make_course(config, splits, reporter, teachers_for)
    options, dev = config.training, course.dev
    choose_by = options.choose_by or ("dev" if options.trial_epochs and dev else "train")
    if choose_by == "dev" and options.restarts > 1 and not dev:
        raise InputError("training.choose_by=dev needs data.dev")
    if options.patience and not dev:
        reporter.say("there is no dev set, so training.patience has no effect")

    def evaluate_dev(model: Model) -> dict[str, float]:
        scores = _evaluate(config, model, splits["dev"], likelihood=False)
        return {f"dev_{key}": scores[key] for key in MEASURES if key in scores}

    return Job(
        course,
        config.optimizer_section(),
        options.model_copy(update={"choose_by": choose_by}),
        config.seed,
        device,
        getattr(torch, config.dtype) if config.dtype else None,
        reporter,
        evaluate=evaluate_dev if splits["dev"] and distributed.rank() == 0 else None,
        callbacks=make_callbacks(options.callbacks, callbacks),
    )


def _ready(model: Model, config: Config, job: Job) -> Model:
    """The model with any pretrained weights, if its sentences are short enough or come with their trees."""
    limit = config.training.length_limit or model.max_length
    longest = max((each for each in chain(job.train, job.dev) if not each.tree), key=len, default=None)
    if longest and len(longest) > limit:
        raise longest.error(
            f"this sentence has {len(longest)} words, over the model's limit of {limit}; leave it out with "
            "data.train_max_length, or raise training.length_limit"
        )
    start_from_pretrained(model, job.options, job.reporter.say)
    return model


def _evaluate(
    config: Config,
    model: Model,
    sentences: Sequence[Sentence],
    likelihood: bool | None,
    advance: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    options = config.evaluation
    with own_random_state(model.device):
        seed_all(config.seed, model.device)  # A likelihood may be a sampled bound.
        return evaluate(
            model,
            sentences,
            options.protocol,
            decoder=options.decoder,
            given_tags=options.given_tags,
            likelihood=likelihood,
            max_length=config.training.length_limit,
            advance=advance,
        )


def _digest(sentences: Iterable[Sentence]) -> str:
    digest = hashlib.sha256()
    for sentence in sentences:
        digest.update(ascii((sentence.words, sentence.tags, sentence.heads, str(sentence.tree))).encode())
        digest.update(ascii(sentence.known).encode() if sentence.known else b"")
    return digest.hexdigest()
