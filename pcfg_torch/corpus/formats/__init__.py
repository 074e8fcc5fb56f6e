"""The table of corpus formats. `judging` weighs the first whose shape a file has against plain text."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from pcfg_torch.corpus.formats import (
    brackets,
    columns,
    conllu,
    discbracket,
    json_trees,
    leaves,
    lines,
    negra,
    notations,
    partial,
    tiger,
)
from pcfg_torch.corpus.formats.file import File, Items, Sample, has_small_letter, most
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.spelling import suggestion


def _always(_: Sample) -> bool:
    return True


def _never(_: Sample) -> bool:
    return False


def _has_blanks(sample: Sample) -> bool:
    is_marked = sample.first.startswith(("# global.columns", "# sent_id", "# newdoc"))
    return is_marked or (
        sample.tabbed and most(sample.rows, lambda row: "_" in row and has_small_letter("".join(row)))
    )


class Format(NamedTuple):
    fits: Callable[[Sample], object]
    read: Callable[[File], Items]
    proves: Callable[[Sample], object] = _always  # whether the shape alone is one that text never has
    write: Callable[[Sentence], str] | None = None


FORMATS = {
    "tiger": Format(_never, tiger.read_tiger),  # known by its bytes
    "negra": Format(negra.is_negra, negra.read_negra),
    "sinica": Format(notations.is_sinica, notations.read_sinica),
    "ccgbank": Format(notations.is_ccgbank, notations.read_ccgbank),
    "json": Format(json_trees.is_json, json_trees.read_json, _always, json_trees.format_json),
    "conll2012": Format(columns.is_conll2012, columns.read_conll2012),
    "conll2008": Format(columns.is_conll2008, columns.read_conll2008, _has_blanks),
    "conll2009": Format(columns.is_conll2009, columns.read_conll2009, _has_blanks),
    "conllu": Format(conllu.is_conllu, conllu.read_conllu, _has_blanks, lambda each: conllu.Writer()(each)),
    "discbracket": Format(discbracket.is_discbracket, discbracket.read_discbracket),
    "bracketed-words": Format(leaves.has_bracketed_words, leaves.read_bracketed_words, brackets.has_labels),
    "lemmas": Format(leaves.has_lemmas, leaves.read_lemmas),
    "dashed-lemmas": Format(functools.partial(leaves.has_lemmas, dashed=True), leaves.read_dashed_lemmas),
    "brackets": Format(
        brackets.tree_lines, brackets.read_brackets, brackets.has_labels, brackets.format_brackets
    ),
    "square": Format(notations.is_square, notations.read_square, notations.has_square_labels),
    "numbered": Format(columns.is_numbered, columns.read_numbered, _never),
    "dependencies": Format(
        columns.is_dependencies, columns.read_dependencies, _never, columns.format_dependencies
    ),
    "pos": Format(lines.is_penn_pos, lines.read_penn_pos, _never),
    "tagged": Format(lines.is_tagged, lines.read_tagged, _never, lines.format_tagged),
    "underscored": Format(
        functools.partial(lines.is_tagged, sign="_"),
        functools.partial(lines.read_tagged, sign="_"),
        _never,
        functools.partial(lines.format_tagged, sign="_"),
    ),
    "columns": Format(columns.is_columns, columns.read_columns, columns.has_chunks),
    "partial": Format(_never, partial.read_partial_lines),  # only where brackets are asked for
    "text": Format(_always, lines.read_text, _never, lines.format_text),
}
WRITTEN = tuple(name for name, format in FORMATS.items() if format.write)
SUFFIX_FORMATS = {
    **dict.fromkeys((".mrg", ".tree", ".trees", ".psd", ".ptb", ".penn", ".gld", ".tst"), "brackets"),
    **dict.fromkeys((".json", ".jsonl"), "json"),
    **dict.fromkeys((".conllu", ".conllup"), "conllu"),
    ".dp": "dependencies",
}


def find_format(name: str) -> Format:
    if name not in FORMATS:
        choices = ", ".join(sorted(FORMATS, key=lambda each: (each not in WRITTEN, each)))
        hint = " For a table, give --column." if name in ("csv", "tsv") else suggestion(name, FORMATS)
        raise InputError(f"unknown format {name!r}; choose from {choices}.{hint}")
    return FORMATS[name]


def richest_format(sentence: Sentence) -> str:
    """The format that keeps most of a sentence's annotation."""
    if sentence.tree is not None:
        return "brackets"
    if sentence.heads is not None or (sentence.original or sentence).conllu:
        return "conllu"
    return "text" if sentence.tags is None else "tagged"


class Formatter:
    """Spells the sentences of one output, by default in the first one's richest format.

    In CoNLL-U, each gets a ``sent_id`` of its own. Any ``figures`` become comments there, and keys in JSON.
    """

    def __init__(self, format: str | None = None) -> None:
        self.format = format
        self._conllu = conllu.Writer()

    def __call__(self, sentence: Sentence, /, **figures: object) -> str:
        self.format = self.format or richest_format(sentence)
        if (spell := find_format(self.format).write) is None:
            raise InputError(f"the format {self.format} is only read; write {', '.join(sorted(WRITTEN))}")
        return (self._conllu if self.format == "conllu" else spell)(sentence, **figures)


def format_sentence(sentence: Sentence, format: str | None = None) -> str:
    """A sentence as it stands in a file, with its final newline."""
    return Formatter(format)(sentence)
