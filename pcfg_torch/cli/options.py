"""Arguments and options that several commands share, and what they stand for."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pcfg_torch.cli.console import tell
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.errors import InputError

if TYPE_CHECKING:
    from pcfg_torch.corpus import Cleaning, Sentence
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
    Option("--format", metavar="NAME", help="Of the input, if its content leaves doubt: text, tagged, ..."),
]
Column = Annotated[
    str | None,
    Option(metavar="NAME", help="The sentences' column in CSV, TSV or JSON; with no header, its number."),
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


@dataclass(frozen=True)
class Reading:
    """The options of a command that reads sentences."""

    files: Files = None
    column: Column = None
    format: InputFormat = None
    tokenize: Tokenize = False
    characters: Characters = False
    encoding: Encoding = "utf-8"
    skip_bad: SkipBad = False
    max_depth: MaxDepth = MAX_DEPTH

    @property
    def is_typed(self) -> bool:
        return not self.files and sys.stdin.isatty()

    @property
    def ahead(self) -> dict[str, Any]:
        """Someone who types at a terminal wants each answer at once."""
        return {"window": 1} if self.is_typed else {}

    @property
    def tokenizer(self) -> Tokenizer | None:
        if self.tokenize and self.characters:
            raise InputError("give --tokenize or --characters, not both")
        return "words" if self.tokenize else "characters" if self.characters else None

    def read(self, cleaning: Cleaning, **settings: Any) -> Iterator[Sentence]:
        from pcfg_torch.corpus import read

        if self.is_typed:
            tell("Reading standard input; end it with Ctrl-D.")
        return read(
            self.files or ["-"],
            cleaning,
            column=self.column,
            format=self.format,
            encoding=self.encoding,
            skip_bad=self.skip_bad,
            max_depth=self.max_depth,
            **settings,
        )

    def sentences(self, model: Model | None, annotated: bool = False) -> Iterator[Sentence]:
        """Divided as the model's training text was, with blank lines, so that output lines up with input."""
        from pcfg_torch.corpus import Cleaning

        tokenize = self.tokenizer or (None if model is None else model.cleaning.tokenize)
        vocabulary = getattr(model, "vocabulary", None)
        return self.read(
            Cleaning(tokenize=tokenize), keep_empty=True, vocabulary=vocabulary, annotated=annotated
        )

    def with_columns(
        self, model: Model, annotated: bool = False
    ) -> tuple[Iterable[Sentence], list[Mapping[str, str]]]:
        """`sentences`, and each one's other columns. A table is read whole, as any row may bring a new name."""
        if self.column is None:
            return self.sentences(model, annotated), []
        sentences = list(self.sentences(model, annotated))
        return sentences, [sentence.columns or {} for sentence in sentences]


@dataclass(frozen=True)
class Loading:
    """The options of a command that loads a model."""

    encoding: Encoding = "utf-8"
    device: Device = "cpu"
    model_class: ModelClass = None

    def model(self, path: str) -> Model:
        from pcfg_torch.training import load

        if self.model_class is not None:
            find_classes_here()
        return load(path, self.device, encoding=self.encoding, model_class=self.model_class)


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
