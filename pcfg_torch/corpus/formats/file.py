"""A corpus file as each format sees it: first lines to know it by, and then all its lines."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pcfg_torch.corpus.escapes import split_tokens
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.errors import InputError

Items = Iterator[Sentence | InputError]  # a reader yields each sentence, or the error in it

SAMPLE_LINES = 100
_SAMPLE_WIDTH = 2000

is_comment = re.compile(r"\*x\*|#(?!\S+\t\()|[%;]|//|/\*|<(?!.*>\s*\(\s*[^()\s]*\s*\().*>\s*$").match
is_sgml_tag = re.compile(r"(</?[A-Za-z?!][^<>\t]*>)++\s*$").match


class Sample:
    """The first lines of a file. `texts` are stripped, without the blank ones or the middles of the very long."""

    def __init__(self, lines: Sequence[str] = ()) -> None:
        self.lines = lines
        self.texts = [
            text if len(text) < _SAMPLE_WIDTH else f"{text[:_SAMPLE_WIDTH]} {text[-20:]}"
            for line in lines
            if (text := line.strip())
        ]
        self.first = self.texts[0] if self.texts else ""

    @cached_property
    def data(self) -> list[str]:
        """The lines that no format takes for comments."""
        return [text for text in self.texts if not (text.startswith(("# ", "*x*")) or is_sgml_tag(text))]

    @cached_property
    def tabbed(self) -> bool:
        return most(self.data, lambda text: "\t" in text)

    @cached_property
    def rows(self) -> list[list[str]]:
        return [split_columns(text) for text in self.data if not text.startswith("-DOCSTART-")]

    @cached_property
    def width(self) -> int:
        return usual_width(self.rows)

    @cached_property
    def tokens(self) -> list[str]:
        return split_tokens(" ".join(self.data))[:1000]


@dataclass
class Notes:
    """What readers changed or left out: how often, and where first."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[str]:
        return (f"{what}: {count:,} (the first: {self.first[what]})" for what, count in self.counts.items())


@dataclass
class File:
    name: str
    lines: Iterable[str] = ()
    sample: Sample = field(default_factory=Sample)
    max_depth: int = MAX_DEPTH
    notes: Notes = field(default_factory=Notes)

    def rewritten(self, rewrite: Callable[[str], str]) -> "File":
        """The file in another notation, line for line, so that messages keep their places."""
        return replace(self, lines=map(rewrite, self.lines))

    def error(self, message: str, line: int | None = None) -> InputError:
        return InputError(message, self.name, line)

    def note(self, what: str, example: str, line: int | None) -> None:
        """Count something, for one warning when the corpus ends."""
        self.notes.counts[what] += 1
        self.notes.first.setdefault(what, f"{example[:40]!r} in {self.name}, line {line}")


def attempt(build: Callable[..., Sentence | None], *arguments: Any) -> Items:
    """The sentence that ``build`` makes, if any, or its error."""
    try:
        if (sentence := build(*arguments)) is not None:
            yield sentence
    except InputError as error:
        yield error


def split_columns(text: str) -> list[str]:
    return text.split("\t") if "\t" in text else split_tokens(text)


def has_small_letter(text: str) -> bool:
    """Or a letter of a script with no capitals. Formal languages often have neither."""
    return any(character.isalpha() and not character.isupper() for character in text)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0] if rows else 0


def most(items: Sequence[Any], test: Callable[[Any], object], share: float = 0.5) -> bool:
    """A majority gives a file its shape. The reader then refuses, by line, whatever does not have it."""
    spare = (1 - share) * len(items)
    for item in items:
        spare -= not test(item)
        if spare < 0:
            return False
    return bool(items)


def are_lemmas(pairs: Sequence[Sequence[str]]) -> bool:
    """Whether the second of each pair is a lemma of the first: most then start alike."""
    spelt = [pair for pair in pairs if pair[0][:1].isalpha()]
    return most(spelt, lambda pair: pair[0][:2].lower() == pair[1][:2].lower(), share=0.4)
