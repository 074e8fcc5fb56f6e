"""The table of corpus formats. A file has the first one that recognizes its opening lines."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pcfg_torch.corpus.formats import (
    brackets,
    ccgbank,
    columns,
    conll2012,
    conllu,
    dependencies,
    discbracket,
    json_trees,
    leaves,
    negra,
    numbered,
    penn_pos,
    sinica,
    square,
    tagged,
    text,
    tiger,
)
from pcfg_torch.corpus.formats.file import File, Items, Sample
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.spelling import suggestion


class Format(NamedTuple):
    recognizes: Callable[[Sample], object]
    read: Callable[[File], Items]
    write: Callable[[Sentence], str] | None = None


FORMATS = {
    "tiger": Format(tiger.is_tiger, tiger.read_tiger),
    "negra": Format(negra.is_negra, negra.read_negra),
    "sinica": Format(sinica.is_sinica, sinica.read_sinica),
    "ccgbank": Format(ccgbank.is_ccgbank, ccgbank.read_ccgbank),
    "json": Format(json_trees.is_json, json_trees.read_json, json_trees.format_json),
    "conll2012": Format(conll2012.is_conll2012, conll2012.read_conll2012),
    "conll2008": Format(numbered.is_conll2008, numbered.read_conll2008),
    "conll2009": Format(numbered.is_conll2009, numbered.read_conll2009),
    "conllu": Format(conllu.is_conllu, conllu.read_conllu, conllu.format_conllu),
    "numbered": Format(numbered.is_numbered, numbered.read_numbered),
    "dependencies": Format(
        dependencies.is_dependencies, dependencies.read_dependencies, dependencies.format_dependencies
    ),
    "discbracket": Format(discbracket.is_discbracket, discbracket.read_discbracket),
    "bracketed-words": Format(leaves.has_bracketed_words, leaves.read_bracketed_words),
    "lemmas": Format(leaves.has_lemmas, leaves.read_lemmas),
    "dashed-lemmas": Format(leaves.has_dashed_lemmas, leaves.read_dashed_lemmas),
    "brackets": Format(brackets.tree_lines, brackets.read_brackets, brackets.format_brackets),
    "square": Format(square.has_square_trees, square.read_square),
    "pos": Format(penn_pos.is_penn_pos, penn_pos.read_penn_pos),
    "columns": Format(columns.has_columns, columns.read_columns),
    "tagged": Format(tagged.is_tagged, tagged.read_tagged, tagged.format_tagged),
    "underscored": Format(
        tagged.is_underscored, partial(tagged.read_tagged, sign="_"), partial(tagged.format_tagged, sign="_")
    ),
    "text": Format(lambda _: True, text.read_text, text.format_text),
}
WRITTEN = tuple(name for name, format in FORMATS.items() if format.write)
SUFFIX_FORMATS = {
    **dict.fromkeys((".mrg", ".tree", ".trees", ".psd", ".ptb", ".penn", ".gld", ".tst"), "brackets"),
    **dict.fromkeys((".json", ".jsonl"), "json"),
    ".conllu": "conllu",
    ".dp": "dependencies",
}


def detect_format(sample: Sample) -> str:
    return next(name for name, format in FORMATS.items() if format.recognizes(sample))


def find_format(name: str) -> Format:
    if name not in FORMATS:
        choices = ", ".join(sorted(FORMATS, key=lambda each: (each not in WRITTEN, each)))
        raise InputError(f"unknown format {name!r}; choose from {choices}.{suggestion(name, FORMATS)}")
    return FORMATS[name]


def richest_format(sentence: Sentence) -> str:
    if sentence.tree is not None:
        return "brackets"
    if sentence.heads is not None or (sentence.original or sentence).conllu:
        return "conllu"
    return "text" if sentence.tags is None else "tagged"


class Formatter:
    def __init__(self, format: str | None = None) -> None:
        self.format = format

    def __call__(self, sentence: Sentence, /, **figures: object) -> str:
        self.format = self.format or richest_format(sentence)
        if (spell := find_format(self.format).write) is None:
            raise InputError(f"the format {self.format} is only read; write {', '.join(sorted(WRITTEN))}")
        if self.format == "json":
            return json_trees.format_json(sentence, **figures)
        return "".join(f"# {name} = {value}\n" for name, value in figures.items()) + spell(sentence)


def format_sentence(sentence: Sentence, format: str | None = None) -> str:
    """A sentence as it stands in a file, with its final newline."""
    return Formatter(format)(sentence)
