"""Grammars to and from text. A file is read in one format throughout, or refused."""

import io
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pcfg_torch.corpus.escapes import printable
from pcfg_torch.corpus.sources import display_name, format_suffix, read_lines
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.checks import GrammarWarning
from pcfg_torch.grammars.formats import columns, nltk_text, prolog, textbook
from pcfg_torch.grammars.formats.items import format_item, format_weight
from pcfg_torch.grammars.formats.source import LEXICON_SUFFIXES, Source
from pcfg_torch.grammars.grammar import Grammar, Word

FORMATS: dict[str, Callable[[Source], Grammar]] = {
    "nltk": nltk_text.read,
    "cdec": columns.read_cdec,
    "collins": columns.read_collins,
    "berkeley": columns.read_berkeley,
    "bitpar": columns.read_bitpar,
    "eisner": columns.read_eisner,
    "johnson": columns.read_johnson,
    "weight-last": columns.read_weight_last,
    "prolog": prolog.read,
    "textbook": textbook.read,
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
        source.format = (None, format) if format else source.format
        line, name = source.format or (None, None)
        if name is not None and name not in FORMATS:
            raise InputError(f"there is no format {name!r}; there are {', '.join(FORMATS)}", line=line)
        grammar = FORMATS[name](source) if name else _read_any(source)
    except InputError as error:
        raise InputError(printable(error.reason), error.file or file, error.line) from None
    for line, doubt in source.doubts:
        warnings.warn(str(InputError(printable(doubt), file, line)), GrammarWarning, stacklevel=3)
    return grammar


def _read_any(source: Source) -> Grammar:
    plain = None
    if any("'" in line or '"' in line for line in source.lines):
        with suppress(InputError):
            plain = nltk_text.read(source)
    if plain is None or not plain.words:
        if source.path and format_suffix(source.path) in LEXICON_SUFFIXES:
            raise InputError("this is named as a lexicon; give the file of rules that is beside it")
        source.doubts = []
        source.guess = columns.format_of(source) or ("prolog" if prolog.recognizes(source) else "textbook")
        return FORMATS[source.guess](source)
    if not (source.quoted_lines and (notation := textbook.notation_in(plain))):
        return plain
    line, name = notation
    remedy = f"a line %format nltk keeps {name} a symbol"
    message = f"{name} has no rules, so it is read as a textbook's notation; %format textbook confirms that"
    source.doubts, source.guess = [(line, f"{message}, and {remedy}")], "textbook"
    try:
        return textbook.read(source)
    except InputError as error:
        raise InputError(f"{error.reason}; or {remedy}", line=error.line) from None
