"""Arguments and options that several commands share, and what they stand for."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pcfg_torch.cli.console import tell
from pcfg_torch.errors import InputError

if TYPE_CHECKING:
    from pcfg_torch.corpus import Sentence
    from pcfg_torch.corpus.tokenizing import Tokenizer
    from pcfg_torch.models import Model

MAX_SEED = 2**63 - 1
_FORMATS = "brackets, conllu, dependencies, json, tagged, underscored or text"

ModelPath = Annotated[str, Argument(metavar="MODEL", help="A run folder, a model file or a grammar file.")]
ModelClass = Annotated[
    str | None, Option(metavar="MODULE:CLASS", help="The class of a model that is not built in.")
]
Files = Annotated[
    list[str] | None,
    Argument(metavar="FILE", help="Files, folders or globs. Standard input by default."),
]
Encoding = Annotated[str, Option(metavar="NAME", help="The encoding of the input. Output is UTF-8.")]
Device = Annotated[str, Option(metavar="NAME", help="A torch device, such as cuda:0, or auto.")]
Decoder = Annotated[
    str | None, Option(metavar="NAME", help="viterbi, mbr or a model's own, in place of its config's.")
]
HeadRules = Annotated[
    str | None, Option(metavar="NAME", help="Find heads in the trees: english, or a file of rules.")
]
InputFormat = Annotated[
    str | None,
    Option("--format", metavar="NAME", help="Of the input, if it is misjudged: text, brackets, columns, ..."),
]
OutputFormat = Annotated[str | None, Option(metavar="FORMAT", help=f"Write {_FORMATS}.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Skip malformed sentences, and say how many.")]
MaxDepth = Annotated[int, Option(min=1, metavar="N", help="Refuse brackets that nest deeper than this.")]
PunctuationTags = Annotated[
    str | None, Option(metavar="'TAG ...'", help="The tags of punctuation, in place of the usual ones.")
]
Tokenize = Annotated[bool, Option("--tokenize", help="Divide raw text into words, a sentence a line.")]
Characters = Annotated[bool, Option("--characters", help="Take each character of text for a word.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def source(files: Sequence[str] | None) -> list[str]:
    if not files and sys.stdin.isatty():
        tell("Reading standard input; end it with Ctrl-D.")
    return list(files or ["-"])


def tokenizer(tokenize: bool, characters: bool, model: Model | None = None) -> Tokenizer | None:
    """What the two flags ask for, or else what the model was trained with."""
    if tokenize and characters:
        raise InputError("give --tokenize or --characters, not both")
    if tokenize or characters:
        return "words" if tokenize else "characters"
    return None if model is None else model.cleaning.tokenize


def read_input(
    files: Sequence[str] | None,
    format: str | None,
    encoding: str,
    skip_bad: bool,
    max_depth: int,
    tokenize: Tokenizer | None = None,
) -> Iterator[Sentence]:
    """The input's sentences, blank lines included so that output lines up with it."""
    from pcfg_torch.corpus import Cleaning, read

    return read(
        source(files),
        Cleaning(tokenize=tokenize),
        format=format,
        encoding=encoding,
        skip_bad=skip_bad,
        max_depth=max_depth,
        keep_empty=True,
    )


def with_heads(sentences: Iterable[Sentence], head_rules: str | None) -> Iterator[Sentence]:
    from pcfg_torch.corpus import head_rules as tables

    rules = None if head_rules is None else tables.HeadRules.load(head_rules)
    for sentence in sentences:
        if rules is None or not sentence.words:
            yield sentence
        elif sentence.tree is None:
            raise sentence.error("--head-rules needs bracketed trees")
        else:
            yield replace(sentence, heads=rules.heads(sentence.tree))


def find_classes_here() -> None:
    """Let an import path name a module in the working folder. It comes last, so it shadows no library."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def load_model(path: str, device: str, encoding: str, model_class: str | None) -> Model:
    from pcfg_torch.training import load

    if model_class is not None:
        find_classes_here()
    return load(path, device, encoding=encoding, model_class=model_class)
