"""Grammars to and from text. Each format is a module with `recognizes(source)` and `read(source)`."""

import io
import warnings
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from pathlib import Path
from types import ModuleType

from pcfg_torch.corpus.escapes import printable
from pcfg_torch.corpus.sources import display_name, read_lines
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.checks import GrammarWarning
from pcfg_torch.grammars.formats import (
    berkeley,
    bitpar,
    cdec,
    collins,
    eisner,
    johnson,
    nltk_text,
    prolog,
    textbook,
    weight_last,
)
from pcfg_torch.grammars.formats.items import format_item, format_weight
from pcfg_torch.grammars.formats.source import Source
from pcfg_torch.grammars.grammar import Grammar, Word

# What is not NLTK's text is in the first of the others that recognizes it.
FORMATS: dict[str, ModuleType] = {
    "nltk": nltk_text,
    "cdec": cdec,
    "collins": collins,
    "berkeley": berkeley,
    "bitpar": bitpar,
    "eisner": eisner,
    "johnson": johnson,
    "weight-last": weight_last,
    "prolog": prolog,
    "textbook": textbook,
}


def read_grammar(path: str | Path, encoding: str = "utf-8", format: str | None = None) -> Grammar:
    """The grammar in a file. Mistakes raise `InputError`; what is only doubtful gets a `GrammarWarning`.

    `format` is one of `FORMATS`; by default, the one that a line `%format NAME` names or the lines look like.
    """
    return _read(read_lines(path, encoding), format, Path(path), encoding)


def parse_grammar(text: str, format: str | None = None) -> Grammar:
    """Like `read_grammar`, for the text of a file."""
    return _read(io.StringIO(text, newline=None), format)


def format_grammar(grammar: Grammar) -> str:
    """NLTK's text, which reads back as the same grammar to the last bit of every weight: one rule a line."""
    items: list[str | Word] = [*grammar.symbols, *map(Word, grammar.words)]
    names = {item: format_item(item) for item in items}
    lines = [] if grammar.words and not textbook.notation_in(grammar) else ["%format nltk"]
    lines.append(f"%start {names[grammar.start]}")
    for rule in grammar.rules:
        weight = [] if grammar.is_unweighted else [f"[{format_weight(rule.weight)}]"]
        lines.append(" ".join([names[rule.parent], "->", *(names[c] for c in rule.children), *weight]))
    return "\n".join(lines) + "\n"


def _read(
    lines: Iterable[str], format: str | None, path: Path | None = None, encoding: str = "utf-8"
) -> Grammar:
    file = "grammar" if path is None else display_name(path)
    try:
        source = Source(lines, path, encoding)
        line, name = (None, format) if format or not source.format else source.format
        if name is not None and name not in FORMATS:
            raise InputError(f"there is no format {name!r}; there are {', '.join(FORMATS)}", line=line)
        grammar = FORMATS[name].read(source) if name else _read_any(source)
    except InputError as error:
        raise InputError(printable(error.reason), error.file or file, error.line) from None
    for line, doubt in source.doubts:
        warnings.warn(str(InputError(printable(doubt), file, line)), GrammarWarning, stacklevel=3)
    return grammar


def _read_any(source: Source) -> Grammar:
    plain = _as_nltk(source)
    if plain is None:
        source.doubts = []
        if source.is_lexicon:
            raise InputError("this is named as a lexicon; give the file of rules that is beside it")
        return next(each for each in list(FORMATS.values())[1:] if each.recognizes(source)).read(source)
    if (notation := textbook.notation_in(plain)) and source.quoted_lines:
        other = copy(source)
        other.doubts = []
        with suppress(InputError):
            if (grammar := textbook.read(other)) != plain:
                message = (
                    f"{notation[1]} has no rules, so it is read as a textbook's notation; "
                    "a line %format textbook confirms that, and %format nltk keeps it a symbol"
                )
                source.doubts = [(notation[0], message), *other.doubts]
                return grammar
    return plain


def _as_nltk(source: Source) -> Grammar | None:
    if any("'" in line or '"' in line for line in source.lines):
        with suppress(InputError):
            grammar = nltk_text.read(source)
            return grammar if grammar.words else None
    return None
