"""What a model sees of each sentence's annotation: a whole structure, a constraint, or nothing."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.known import FREE, Known, projective, read_partial
from pcfg_torch.inference import visible
from pcfg_torch.models import Model

PARTIAL = Known()  # As the `known` of a sentence with a tree, it says that the tree is not whole.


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
        self._train, self._phrases = train, None if "tree" in self.own else _EveryLabel()

    def __call__(
        self, sentence: Sentence, use: Collection[str] | None = None, count: bool = True
    ) -> Sentence:
        use, tree, source = self.use if use is None else use, sentence.tree, sentence.original or sentence
        if not (tree or sentence.tags or sentence.heads or source.some_heads or sentence.known):
            return visible(sentence, ())
        names, tags = set[str](), sentence.tags
        known = sentence.known if sentence.known and not tree else Known()
        is_partial = tree is not None and sentence.known is not None
        if tree and is_partial and "tree" in use:
            known, own_tags = read_partial(tree, self.phrases())
            tags = tags if self.settings.reads_tags else own_tags if set(own_tags) != {FREE} else None
            names |= {"tags"}
        elif tree and "tree" in use:
            names, known = ({"tree"}, known) if "tree" in self.own else (names, Known.of_whole(tree))
        elif tree and "brackets" in use:
            known = Known.of_brackets(tree)
        if "heads" in use and sentence.heads and "heads" in self.own:
            names |= {"heads", "relations"}
        elif "heads" in use and sentence.heads:
            known = known._replace(heads=projective(sentence.heads))
        elif "heads" in use and source.some_heads:
            names, known = (
                names | {"relations"},
                known._replace(heads=Known(heads=source.some_heads).within(sentence.kept).heads),
            )
        if self.settings.reads_tags or ("tags" in use and "tree" not in names and not known.whole):
            names |= {"tags"}
        if count:
            has = {
                "partial trees" if is_partial else "trees": (tree, "tree" in use),
                "heads": (sentence.heads, "heads" in use),
                "partial heads": (source.some_heads, "heads" in use),
                "tags": (not tree and sentence.tags, "tags" in names),
                "constraints": (not tree and sentence.known, True),
            }
            for name in (name for name, (present, _) in has.items() if present):
                is_bracketed = name.endswith("trees") and not has[name][1] and "brackets" in use
                (self.used if has[name][1] or is_bracketed else self.left)[
                    "brackets" if is_bracketed else name
                ] += 1
                self.left["labels"] += is_bracketed
            self.used["tags"] += bool(tree and self.settings.reads_tags)
        shown = visible(sentence, names)
        return (
            shown
            if shown.known is None and not known and tags == sentence.tags
            else replace(shown, known=known or None, tags=tags if "tags" in names else None)
        )

    def phrases(self) -> Container[str]:
        """The labels that the training trees have above anything but one word."""
        if self._phrases is None:
            self._phrases = {span[0] for each in self._train if each.tree for span in each.tree.spans()}  # type: ignore[assignment]
        return self._phrases  # type: ignore[return-value]

    def summary(self, raw: int, taught: int, dropped: int) -> str:
        """How many sentences gave each kind of annotation, and how many had a kind that was left."""
        used = _listed([*self.used.items(), ("raw text", raw), ("raw text, parsed by teachers", taught)])
        return f"used {used}; left {_listed([*self.left.items(), ('raw text', dropped)])}"


class _EveryLabel:
    def __contains__(self, label: object) -> bool:
        return True


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts if count) or "none"
