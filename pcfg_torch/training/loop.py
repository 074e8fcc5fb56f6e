"""The one training loop: a model's stages, their epochs and their steps, resumable at any step."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pcfg_torch.errors import InputError
from pcfg_torch.kernels import dispatch
from pcfg_torch.models import Data, Model, Stage
from pcfg_torch.models.treebank import TreebankPCFG
from pcfg_torch.optim import MLE
from pcfg_torch.optim.tables import Table, tempered
from pcfg_torch.storage.models import pack
from pcfg_torch.training import distributed
from pcfg_torch.training.annotation import is_raw, is_whole
from pcfg_torch.training.callbacks import Event
from pcfg_torch.training.job import Job, Position
from pcfg_torch.training.optimizers import make_optimizer
from pcfg_torch.training.plans import Batcher, Part, Plan, Step
from pcfg_torch.training.schedules import Schedule
from pcfg_torch.training.steps import Learner, measure
from pcfg_torch.training.totals import Totals

Figures = dict[str, Any]

_COUNTED_CELLS = (
    10_000_000  # Counting a treebank fills no chart, but each batch costs a pass over the lexicon.
)

_TAUGHT = "taught"


def _stages(job: Job, model: Model) -> list[Stage]:
    """The model's own, after any that the teachers alone give, and before EM on what counting left out."""
    options = job.options
    stages = [each for each in model.stages() if not (each.initial and options.init_from)]
    if job.course.taught and options.teacher_epochs:
        place, first = next((place, each) for place, each in enumerate(stages) if not each.initial)
        stages[:place] = [replace(first, name=_TAUGHT, epochs=options.teacher_epochs)]
    if job.optimizer["kind"] == "mle" and not all(is_whole(each, model.settings) for each in job.train):
        stages.append(Stage("em", "gold", {**job.optimizer, "kind": "em"}))
    return stages


class Trial:
    """One start of a model, and its progress. `snapshot` and `resume` lose nothing."""

    def __init__(self, job: Job, model: Model, restart: int) -> None:
        self.job, self.model, self.restart = job, model.to(job.device, job.dtype), restart
        self.stages = _stages(job, model)
        self.stage_index = self.epochs_done = self.steps_done = self.checks_done = 0
        self.position: Position | None = None  # None until the stage is prepared.
        self.learner: Learner | None = None
        self.summary: Figures = {}

    def snapshot(self) -> dict[str, Any]:
        """The state, sharing its tensors with the live model."""
        return {
            "model": pack(self.model),
            "restart": self.restart,
            "stage": self.stage_index,
            "epochs": self.epochs_done,
            "steps": self.steps_done,
            "checks": self.checks_done,
            "summary": self.summary,
            "position": self.position and self.position.state(),
            "optimizer": self.learner and self.learner.optimizer.state_dict(),
            "scaler": self.learner and self.learner.scaler.state_dict(),
            "schedule": self.learner and self._schedule.state_dict(),
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        self.stage_index, self.epochs_done, self.summary = state["stage"], state["epochs"], state["summary"]
        self.steps_done, self.checks_done = state["steps"], state["checks"]
        if state["position"]:
            self.position, learner = Position.restore(state["position"]), self._start_learner()
            self.model.progress = self.position.progress
            learner.optimizer.load_state_dict(state["optimizer"])
            if state["schedule"]:
                self._schedule.load_state_dict(state["schedule"])
            if state["scaler"]:
                learner.scaler.load_state_dict(state["scaler"])

    def run(self, checkpoint: Callable[[bool], None], until: int | None = None) -> None:
        """Train to the end, or until `until` epochs are done. `checkpoint(force)` is called between steps."""
        self.model.train()
        while self.stage_index < len(self.stages):
            if (position := self.position) is None:
                self._prepare()
                if self.epochs_done:  # Until a step has worked, a mistaken config must leave no run behind.
                    checkpoint(True)
                continue
            with self.job.reporter.task(self._title(), 1, position.progress) as advance:
                while not position.stopped:
                    if until is not None and self.epochs_done >= until:
                        return self._summarize(position)
                    self._epoch(position, checkpoint, advance)
                    checkpoint(False)
            self.model.progress = 1.0  # As for a stored model.
            if position.best_tensors is not None:
                self.model.load_state_dict(position.best_tensors)
            if not any(stage.epochs != 0 for stage in self.stages[self.stage_index + 1 :]):
                self._summarize(position)
            self.close()
            self.stage_index, self.position = self.stage_index + 1, None

    def close(self) -> None:
        if self.learner:
            self.learner.close()
        self.learner = None

    # Starting a stage

    def _prepare(self) -> None:
        job, stage = self.job, self.stages[self.stage_index]
        job.interrupts.check()
        job.reseed(self.restart, self.stage_index)
        if stage.prepare:
            with job.reporter.task(self._title()):
                stage.prepare(Data(job.train, job.dev, self._batcher()))
            self.model.to(job.device, job.dtype).train()
        distributed.share_tensors(self.model.parameters())
        if (job.options.epochs if stage.epochs is None else stage.epochs) == 0:
            self.stage_index += 1
        else:
            self._start_learner()
            self.position = Position()

    def _start_learner(self) -> Learner:
        job, stage, options = self.job, self.stages[self.stage_index], self.job.options
        optimizer = make_optimizer(stage.optimizer or job.optimizer, self.model)
        if options.temperature != 1 and not any(isinstance(each, Table) for each in self.model.modules()):
            raise InputError("training.temperature acts on probability tables, and this model has none")
        observed = isinstance(optimizer, MLE)  # Observed counts never change, so one epoch is all.
        is_constrained = not self.model.settings.supervision and any(each.known for each in job.train)
        objective = (
            stage.objective
            or options.objective
            or ("gold" if observed and not is_constrained else "marginal")
        )
        self.learner = learner = Learner(
            self.model, optimizer, objective, options.clip, options.skip_unparsable, options.mixed_precision
        )
        is_taught = job.course.taught and (stage.name == _TAUGHT or not options.teacher_epochs)
        parts = job.course.taught if is_taught else job.course.parts
        parts = (
            [replace(part, sentences=stage.select(part.sentences)) for part in parts]
            if stage.select
            else parts
        )
        if not (parts := self._by_objective(parts, objective, observed)):
            raise InputError(f"the stage {stage.name!r} has no training sentences")
        epochs, batcher = (
            1 if observed else stage.epochs or options.epochs,
            self._batcher(objective == "gold" and observed),
        )
        self._plan = Plan(parts, epochs, learner.full_batch, batcher, options)
        self._schedule = Schedule(optimizer, options, self._plan)
        if (plateau := self._schedule.every == "check") and not job.dev:
            raise InputError("this training.scheduler follows the dev loss, so it needs data.dev")
        # Other objectives need gold structure, or are no likelihood, so dev is measured only on request.
        asked = options.patience or options.choose_by == "dev" or options.dev_every_steps or plateau
        wanted = asked or objective in ("marginal", "viterbi")
        self._dev = (
            batcher.own(dev)
            if (dev := self._by_objective([Part(job.dev)], objective, observed)) and wanted
            else None
        )
        return learner

    def _by_objective(self, parts: Sequence[Part], objective: str, observed: bool) -> list[Part]:
        """Without a whole structure, a sentence is learnt by all that agree with it, unless the stage only counts."""
        model, found = self.model, []
        for part in parts:
            rest = (
                [s for s in part.sentences if not is_whole(s, model.settings)] if objective == "gold" else []
            )
            whole = [s for s in part.sentences if is_whole(s, model.settings)] if rest else part.sentences
            if model.discriminative:
                rest = [each for each in rest if each.tags or not is_raw(each)]
            elif observed or model.whole_trees_only:
                rest = []
            elif rest and not (model.known_generative or model.discriminative is False):
                raise rest[0].error(
                    f"this sentence has no whole annotation, so {type(model).__name__} must set `discriminative`"
                )
            found += [replace(part, sentences=whole), replace(part, sentences=rest, objective="marginal")]
        return [part for part in found if part.sentences]

    def _batcher(self, observed: bool = False) -> Batcher:
        options, no_chart = self.job.options, observed and isinstance(self.model, TreebankPCFG)
        cells = options.batch_cells or (_COUNTED_CELLS if no_chart else self.model.batch_cells)
        return Batcher(cells, options.batch_size, self.job.seed)

    # Epochs and steps

    def _epoch(
        self, position: Position, checkpoint: Callable[[bool], None], advance: Callable[[float], None]
    ) -> None:
        job, plan, learner = self.job, self._plan, self.learner
        assert learner is not None
        steps = plan.steps(position.epoch, job.reseed(self.restart, self.stage_index, position.epoch))

        def progress(step: int, steps_done: int) -> float:
            if job.options.max_steps:
                return steps_done / plan.length["step"]
            return (position.epoch + step / len(steps)) / plan.epochs

        share = progress(1, 1) - progress(0, 0)  # Of the stage, for each step.

        def abandon() -> bool:
            advance(share / len(steps[0][0]))  # Only a step over the whole corpus asks, after each shard.
            return job.interrupts.received is not None

        while True:
            # A checkpoint follows the step itself, so whatever else is due is read off the position.
            checked = self._check(position, learner) if position.check_due else None
            if position.ending or position.step == len(steps):
                return self._finish_epoch(position, learner, checked, position.step == len(steps))
            if checked is not None:
                row = self._place(position) | {"within_epoch": True} | position.recent.figures() | checked
                job.reporter.record(row)
                job.reporter.show(self._title(), row, last=False)
                position.recent = Totals()
            job.interrupts.check()
            self.model.progress = position.progress = progress(position.step, position.steps_done)
            self._step(position, learner, steps[position.step], abandon)
            if not learner.full_batch:
                advance(share)
            checkpoint(False)

    def _step(self, position: Position, learner: Learner, step: Step, abandon: Callable[[], bool]) -> None:
        job, options, started = self.job, self.job.options, time.perf_counter()
        job.reseed(self.restart, self.stage_index, position.epoch, position.step, distributed.rank())
        self._schedule.before_step(position.steps_done, position.progress)
        cooled = min(1.0, 2 * position.progress)  # The second half of a stage is plain.
        power = cooled + (1 - cooled) / options.temperature if options.temperature != 1 else 1.0
        with dispatch.recording() as paths, tempered(self.model, power):
            totals = learner.step(*step, abandon)
        position.lr = learner.optimizer.param_groups[0]["lr"] if self._schedule.shown else None
        self._schedule.after("step")
        position.totals += totals
        position.recent += totals
        position.paths = sorted({*position.paths, *paths})
        position.seconds += time.perf_counter() - started
        position.step += 1
        position.steps_done += 1
        self.steps_done += 1
        every = options.dev_every_steps
        position.check_due = every is not None and position.steps_done % every == 0
        if position.steps_done == options.max_steps:
            position.ending = "max_steps"
        self._notify("on_step", position, learner, self._place(position) | totals.figures())

    def _finish_epoch(
        self, position: Position, learner: Learner, checked: Figures | None, complete: bool
    ) -> None:
        job, totals, options = self.job, position.totals, self.job.options
        if not totals.sentences:
            raise InputError(f"none of the {totals.skipped:,} training sentences has a parse")
        learner.share_statistics()
        change = math.inf if position.last_loss is None else abs(position.last_loss - totals.per_word)
        converged = complete and change < options.tolerance * abs(totals.per_word)
        last = position.epoch + 1 >= self._plan.epochs
        if checked is None and (converged or last or position.ending or not options.dev_every_steps):
            checked = self._check(position, learner)
        row = self._place(position) | {
            "sentences": totals.sentences,
            "words": totals.words,
            "skipped": totals.skipped,
            **totals.likelihood(),
            **totals.figures(),
            "seconds": position.seconds,
            "paths": position.paths,
            **(checked or {}),
        }
        self._schedule.after("epoch")
        self._notify("on_epoch", position, learner, row)
        position.stopped = "converged" if converged else position.ending or ("epochs" if last else None)
        # Neither tolerance nor patience stops a stage while its curriculum still grows.
        position.last_loss = totals.per_word if self._plan.is_whole(position.epoch) else None
        position.next_epoch()
        self.epochs_done += 1
        job.reporter.record(row)
        if isinstance(learner.optimizer, MLE):  # Its loss is that of the weights before any counting.
            job.reporter.say(f"{self._title()}: counted {totals.sentences:,} sentences")
        else:
            job.reporter.show(self._title(), row, last=position.stopped is not None)

    def _notify(self, hook: str, position: Position, learner: Learner, row: Figures) -> None:
        if not (job := self.job).callbacks:
            return
        job.reseed(hook, self.restart, self.steps_done)  # Alike in every process, should one draw weights.
        place = self.restart, self.stages[self.stage_index].name, self.epochs_done + 1, self.steps_done
        event = Event(self.model, learner.optimizer, row, *place, job.reporter.folder)
        for callback in job.callbacks:
            getattr(callback, hook)(event)
        self.model.train()
        row |= {key: value.tolist() for key, value in row.items() if hasattr(value, "tolist")}
        if distributed.add_up([bool(event.stop)])[0]:
            position.ending = "callback"

    # Measuring

    def _check(self, position: Position, learner: Learner) -> Figures:
        """The dev figures, on which patience and a scheduler may act."""
        job, options = self.job, self.job.options
        position.check_due, figures = False, {}
        self.checks_done += 1
        learner.share_statistics()
        if (dev := self._measure_dev(learner)) is not None:
            figures = self._dev_figures(dev, learner)
            self._schedule.after("check", dev.per_word)
            if options.patience:
                position.keep_best(self.model, dev, self._plan.is_whole(position.epoch))
                if position.epochs_since_best >= options.patience:
                    position.ending = "patience"
        scoring = options.evaluate_every and self.checks_done % options.evaluate_every == 0
        if scoring and job.evaluate:
            figures |= job.evaluate(self.model)
        if dev is not None or (scoring and job.dev):  # The same in every process, unlike `job.evaluate`.
            self._notify("on_evaluation", position, learner, figures)
        return figures

    def _measure_dev(self, learner: Learner) -> Totals | None:
        if self._dev is None:
            return None
        self.job.reseed("dev")  # The same draws each time, so that a sampled bound compares fairly.
        return measure(self.model, self._dev, learner.objective.replace("viterbi", "marginal"))

    def _dev_figures(self, dev: Totals, learner: Learner) -> Figures:
        # A tree's probability given its words says nothing of how likely the words are.
        of_words = learner.objective != "gold" or self.model.known_generative or "nll" in dev.terms
        of_words = of_words and not any(each.known for each in self.job.dev)
        corpus = dev.of_corpus() if of_words and self.model.scores_are_probabilities else {}
        figures = dev.figures() | {key: corpus[key] for key in corpus if "likelihood" not in key}
        figures |= {"skipped": dev.skipped}
        return {f"dev_{name}": value for name, value in figures.items()}

    def _summarize(self, position: Position) -> None:
        """Measure the model as it stands: an epoch's own loss is from before its last update."""
        assert self.learner is not None
        job, learner = self.job, self.learner
        self.summary = {"epochs": self.epochs_done, "stopped": position.stopped or "trial"}
        if learner.full_batch or (job.options.restarts > 1 and job.options.choose_by == "train"):
            job.reseed("train")
            train = measure(self.model, self._plan.everything(), learner.objective)
            self.summary |= train.likelihood() | train.figures() | {"skipped": train.skipped}
        if (dev := self._measure_dev(learner)) is not None:
            self.summary |= self._dev_figures(dev, learner)

    def _place(self, position: Position) -> Figures:
        """How each row of the history starts."""
        options, stage = self.job.options, self.stages[self.stage_index]
        row: Figures = {"restart": self.restart, "stage": stage.name, "epoch": self.epochs_done + 1}
        if options.max_steps or options.dev_every_steps:
            row["step"] = self.steps_done
        return row if position.lr is None else row | {"lr": position.lr}

    def _title(self) -> str:
        restarts, stage = self.job.options.restarts, self.stages[self.stage_index]
        return f"start {self.restart + 1}/{restarts}, {stage.name}" if restarts > 1 else stage.name
