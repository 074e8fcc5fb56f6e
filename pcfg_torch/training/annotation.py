"""What a model sees of each sentence's annotation: a whole structure, a constraint, or nothing."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.known import FREE, Known, projective, read_partial
from pcfg_torch.inference import visible
from pcfg_torch.models import Model


def learnable(model: type[Model], settings: Any) -> list[str]:
    """What `training.learn_from` may name."""
    kinds = ["tree", "brackets"] * ("tree" in model.outputs) + ["tags"] * (
        model.takes_tags or settings.reads_tags
    )
    return kinds + ["heads"] * ("heads" in model.outputs and not model.whole_trees_only)


def is_whole(sentence: Sentence, settings: Any) -> bool:
    """Whether it has the annotation that the model counts or scores directly."""
    return all(getattr(sentence, name) for name in settings.supervision)


def is_raw(sentence: Sentence) -> bool:
    """Whether nothing is known of its structure. It may have tags."""
    known = sentence.known
    return not (sentence.tree or sentence.heads or known or (known is not None and known.is_taught))


class Lessons:
    """Shows a model the annotation that `use` names, by default its own `supervision`, and counts the rest."""

    def __init__(
        self, model: type[Model], settings: Any, use: Collection[str] | None, train: Sequence[Sentence]
    ) -> None:
        self.settings, self.own = settings, settings.supervision
        self.use = {*self.own, *["tags"] * bool(self.own and model.takes_tags)} if use is None else set(use)
        self.used: Counter[str] = Counter()
        self.left: Counter[str] = Counter()
        self._train, self._is_crf = train, bool(model.discriminative)

    def __call__(
        self, sentence: Sentence, use: Collection[str] | None = None, count: bool = True
    ) -> Sentence:
        use, source = self.use if use is None else use, sentence.original or sentence
        if not (sentence.tree or sentence.tags or sentence.heads or source.some_heads or sentence.known):
            return visible(sentence, ())
        names, known, tags = self._of_tree(sentence, use)
        if "heads" in use and sentence.heads and "heads" in self.own:
            names |= {"heads", "relations"}
        elif "heads" in use and sentence.heads:
            known = known._replace(heads=projective(sentence.heads))
        elif "heads" in use and source.some_heads:
            names |= {"relations"}
            known = known._replace(heads=Known(heads=source.some_heads).within(sentence.kept).heads)
        if self.settings.reads_tags or ("tags" in use and "tree" not in names and not known.whole):
            names |= {"tags"}
        if count:
            self._count(sentence, use, "tags" in names)
        shown = visible(sentence, names)
        if shown.known is None and not known and tags == sentence.tags:
            return shown
        return replace(shown, known=known or None, tags=tags if "tags" in names else None)

    def _of_tree(
        self, sentence: Sentence, use: Collection[str]
    ) -> tuple[set[str], Known, Sequence[str] | None]:
        """The fields to show, the constraint, and the tags."""
        tree, tags = sentence.tree, sentence.tags
        if tree is None:
            return set(), sentence.known or Known(), tags
        if "tree" not in use:
            # A CRF would learn to put brackets anywhere, unless it were told that there are no others.
            whole = self._is_crf and sentence.known is None
            return (
                set(),
                Known.of_brackets(tree)._replace(whole=whole) if "brackets" in use else Known(),
                tags,
            )
        if sentence.known is None:
            return ({"tree"}, Known(), tags) if "tree" in self.own else (set(), Known.of_whole(tree), tags)
        known, some = read_partial(tree, self._phrases if "tree" in self.own else _EveryLabel())
        return {"tags"}, known, tags if self.settings.reads_tags else some if set(some) != {FREE} else None

    @cached_property
    def _phrases(self) -> Container[str]:
        """The labels that the training trees have above anything but one word."""
        return {span[0] for each in self._train if each.tree for span in each.tree.spans()}

    def _count(self, sentence: Sentence, use: Collection[str], shows_tags: bool) -> None:
        def tally(name: str, is_used: bool) -> None:
            (self.used if is_used else self.left)[name] += 1

        if sentence.tree and "brackets" in use and "tree" not in use:
            tally("brackets", True)
            tally("labels", False)
        elif sentence.tree:
            tally("trees" if sentence.known is None else "partial trees", "tree" in use)
        elif sentence.known:
            tally("constraints", True)
        if sentence.heads or (sentence.original or sentence).some_heads:
            tally("heads" if sentence.heads else "partial heads", "heads" in use)
        if sentence.tags and (
            not sentence.tree or self.settings.reads_tags or (shows_tags and "tree" not in use)
        ):
            tally("tags", shows_tags)

    def summary(self, raw: int, taught: int, dropped: int, by_teachers: Iterable[str]) -> str:
        """How many sentences gave each kind of annotation, and how many had a kind that was left."""
        used = _listed([*self.used.items(), ("raw text", raw), ("raw text, parsed by teachers", taught)])
        line = f"used {used}; left {_listed([*self.left.items(), ('raw text', dropped)])}"
        more = ", ".join(sorted({*by_teachers} - self.used.keys()))
        return f"{line}; its teachers used {more}" if more else line


class _EveryLabel:
    def __contains__(self, label: object) -> bool:
        return True


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts if count) or "none"
