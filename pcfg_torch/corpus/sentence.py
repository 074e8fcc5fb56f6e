"""A sentence with whatever annotation its file had."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from typing import TYPE_CHECKING, Any

from pcfg_torch.corpus.confidence import Confidence
from pcfg_torch.corpus.known import FREE, Known
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError

if TYPE_CHECKING:
    from pcfg_torch.corpus.cleaning import Cleaning

_COLUMNS = ("words", "tags", "heads", "relations", "xpos")


@dataclass(frozen=True, slots=True)
class Sentence:
    """Words and their annotation; every column is stored as a tuple with one entry a word.

    ``heads`` count from 1, and 0 is the root. ``xpos`` holds CoNLL-U's language-specific tags. Where
    cleaning changed the words, ``original`` is the sentence before and ``kept`` each word's place in it.
    ``conllu`` holds the lines of a CoNLL-U file, for what the other fields do not, and ``columns`` the other
    cells of a table's row. ``cleaning`` is how it was cleaned, and ``marks`` its corpus's tags of punctuation.

    A tag that is not known is ``_``, for which None may be given. A file that knows only ``some_heads`` leaves
    ``heads`` empty. Models obey ``known``, and no other annotation but tags. A parse may have its ``confidence``.
    ``offsets`` are the first and after-last character of each word in the running text that it was cut from.
    """

    words: Sequence[str]
    tags: Sequence[str] | None = None
    tree: Tree | None = None
    heads: Sequence[int] | None = None
    relations: Sequence[str] | None = None
    xpos: Sequence[str] | None = field(default=None, repr=False)
    id: str | None = field(default=None, compare=False, repr=False)
    file: str | None = field(default=None, compare=False, repr=False)
    line: int | None = field(default=None, compare=False, repr=False)
    original: "Sentence | None" = field(default=None, compare=False, repr=False)
    kept: Sequence[int] | None = field(default=None, compare=False, repr=False)
    conllu: Sequence[str] | None = field(default=None, compare=False, repr=False)
    columns: Mapping[str, str] | None = field(default=None, compare=False, repr=False)
    cleaning: "Cleaning | None" = field(default=None, compare=False, repr=False)
    marks: Container[str] | None = field(default=None, compare=False, repr=False)
    some_heads: Sequence[int | None] | None = field(default=None, compare=False, repr=False)
    known: Known | None = field(default=None, compare=False, repr=False)
    confidence: Confidence | None = field(default=None, compare=False, repr=False)
    offsets: Sequence[tuple[int, int]] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in _COLUMNS:
            column = getattr(self, name)
            if column is None:
                continue
            if isinstance(column, str):
                raise TypeError(f"{name} must be a sequence with one entry a word, not a string")
            if len(column) != len(self.words):
                raise self.error(f"{len(self.words)} words but {len(column)} {name}")
            if not isinstance(column, tuple):
                object.__setattr__(self, name, tuple(column))
        if self.tags is not None and None in self.tags:
            object.__setattr__(self, "tags", tuple(FREE if tag is None else tag for tag in self.tags))

    @staticmethod
    def from_tree(
        tree: Tree, id: str | None = None, file: str | None = None, line: int | None = None
    ) -> "Sentence":
        """The sentence has tags only if every word is alone under its node."""
        words, tags, all_tagged = tree.leaves()
        return Sentence(
            words, tags if all_tagged else None, tree if words else None, id=id, file=file, line=line
        )

    def __len__(self) -> int:
        return len(self.words)

    def _repr_svg_(self) -> str | None:
        from pcfg_torch.drawing import draw_arcs, draw_tree, picture

        if len(self) > picture.MAX_WORDS:
            return None
        if self.tree is not None:
            return draw_tree(self.tree, self.confidence).svg()
        return draw_arcs(self).svg() if self.heads else None

    def error(self, message: str) -> InputError:
        """An error that names this sentence's file and line."""
        return InputError(message, self.file, self.line)


_Draft = make_dataclass("_Draft", [(each.name, Any, each.default) for each in fields(Sentence)], slots=True)


def quick_sentence(*columns: Any, **more: Any) -> Sentence:
    """`Sentence(...)` in half the time, for loops over a corpus: a frozen class fills its slots slowly."""
    sentence = _Draft(*columns, **more)
    sentence.__class__ = Sentence
    sentence.__post_init__()
    return sentence
