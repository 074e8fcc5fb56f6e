"""From a run's corpora and teachers to the sentences that it learns from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.packing import pack
from pcfg_torch.corpus.substitution import substitutes
from pcfg_torch.errors import InputError
from pcfg_torch.training.annotation import Lessons, is_raw, is_whole
from pcfg_torch.training.config.schema import Config
from pcfg_torch.training.plans import Part
from pcfg_torch.training.reporting import Reporter
from pcfg_torch.training.splits import Splits, rare_collection, within_training_lengths, without_repeats
from pcfg_torch.training.teachers import Teacher, Teachers


@dataclass(frozen=True)
class Course:
    """`parts` are train and unlabelled as the model sees them, and `taught` the same with the teachers' annotation."""

    parts: Sequence[Part]
    taught: Sequence[Part]
    dev: Sequence[Sentence]
    annotation: str
    used: Sequence[str]  # the kinds that it names, by the model or its teachers


def make_course(
    config: Config, splits: Splits, reporter: Reporter, teachers_for: Callable[[bool], Sequence[Teacher]]
) -> Course:
    """`teachers_for` is told whether the model is left with sentences that it cannot learn from by itself."""
    model, settings, data = config.model_class(), config.settings(), config.data
    lessons = Lessons(model, settings, config.training.learn_from, splits["train"])
    read, shown = {}, {}
    for split, use in (("train", None), ("unlabelled", ())):
        read[split] = within_training_lengths(splits.get(split, ()), data)
        if left_out := len(splits.get(split, ())) - len(read[split]):
            reporter.say(f"{split}: left out {left_out:,} more by train_min_length and train_max_length")
        with rare_collection():
            shown[split] = list(pack(lessons(each, use) for each in read[split]))
        if len(kept := without_repeats(shown[split], data.repeats, settings)) < len(read[split]):
            reporter.say(f"{split}: left out {len(read[split]) - len(kept):,} repeats")
            read[split], shown[split] = ([each[split][index] for index in kept] for each in (read, shown))
    if not any(shown.values()):
        were_some = splits["train"] or splits.get("unlabelled")
        remedy = "loosen data.train_min_length or data.train_max_length" if were_some else "set data.train"
        raise InputError(f"there are no training sentences; {remedy}")
    if data.substitutes:
        made = substitutes([each.tree for each in shown["train"] if each.tree], data.substitutes)
        reporter.say(f"train: made {len(made):,} more trees by substitution")
        read["train"], shown["train"] = (
            [*read["train"], *made],
            [*shown["train"], *(lessons(s, count=False) for s in made)],
        )
    dev = [lessons(each, count=False) for each in within_training_lengths(splits["dev"], data)]

    def wants_teacher(sentence: Sentence) -> bool:
        return not is_whole(sentence, settings) if model.whole_trees_only else is_raw(sentence)

    def is_useless(sentence: Sentence) -> bool:
        return wants_teacher(sentence) and bool(
            model.whole_trees_only or (model.discriminative and not sentence.tags)
        )

    def parts_of(by_split: dict[str, list[Sentence]]) -> list[Part]:
        if model.whole_trees_only or model.discriminative:
            by_split = {split: [s for s in own if not is_useless(s)] for split, own in by_split.items()}
        both = Part(by_split["train"]), Part(by_split["unlabelled"], data.unlabelled_weight, optional=True)
        return [part for part in both if part.sentences]

    parts, taught, annotated = parts_of(shown), [], 0
    dropped = sum(map(len, shown.values())) - sum(len(part.sentences) for part in parts)
    if not config.teacher:
        _require_supervision(config, parts, read["train"])
    if teachers := teachers_for(dropped > 0):
        staff = Teachers(teachers, model, config.training.distil == "marginals")
        completed = {split: list(own) for split, own in shown.items()}
        for split, own in completed.items():
            places = [index for index, each in enumerate(own) if wants_teacher(each)]
            with reporter.task(f"teaching {split}", len(places)) as advance:
                found = staff.annotate([(read[split][index], own[index]) for index in places], advance)
            for index, each in zip(places, found, strict=True):
                if each is not None:
                    is_parse = each.known is None
                    own[index] = (
                        lessons(each, {"tree", "tags", *["heads"] * bool(staff.of_heads)}, False)
                        if is_parse
                        else each
                    )
                    annotated += 1
        taught = [replace(part, optional=True) for part in parts_of(completed)]
        dropped = sum(map(len, shown.values())) - sum(len(part.sentences) for part in taught)
        _require_supervision(config, taught, read["train"])
    raw = sum(
        is_raw(each) and not (each.tags and "tags" in lessons.use) for each in sentences_of(taught or parts)
    )
    by_teachers = [kind for each in teachers for kind in each.used]
    line = lessons.summary(raw, annotated, dropped, by_teachers)
    reporter.say(f"annotation: {line}")
    return Course(parts, taught, dev, line, sorted({*lessons.used, *by_teachers}))


def sentences_of(parts: Sequence[Part]) -> Sequence[Sentence]:
    return (
        parts[0].sentences if len(parts) == 1 else list(chain.from_iterable(each.sentences for each in parts))
    )


def _require_supervision(config: Config, parts: Sequence[Part], train: Sequence[Sentence]) -> None:
    for name in config.settings().supervision:
        if not any(getattr(each, name) or not is_raw(each) for each in sentences_of(parts)):
            needed, file = "trees" if name == "tree" else name, train[0].file if train else None
            raise InputError(f"this model learns from gold {needed}, but data.train has none", file)
