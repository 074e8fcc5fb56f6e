"""Arguments and options that several commands share, and what they stand for."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Annotated, Any

from typer import Argument, Option

import pcfg_torch as pt
from pcfg_torch.cli.console import tell
from pcfg_torch.corpus import Cleaning, Sentence, read
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.tokenizing import Tokenizer
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.errors import InputError

_FORMATS = "brackets, conllu, dependencies, json, tagged, underscored or text"


def number(help: str, *flags: str, least: int = 1, most: int | None = None, metavar: str = "N") -> Any:
    return Option(*flags, min=least, max=most, metavar=metavar, help=help)


def seed(help: str) -> Any:
    return number(help, least=0, most=2**63 - 1)


def name(help: str, *flags: str, metavar: str = "NAME") -> Any:
    return Option(*flags, metavar=metavar, help=help)


ModelPath = Annotated[str, Argument(metavar="MODEL", help="A run folder, a model file or a grammar file.")]
ModelClass = Annotated[str | None, name("The class of a model that is not built in.", metavar="MODULE:CLASS")]
Files = Annotated[
    list[str] | None, Argument(metavar="FILE", help="Files, folders or globs. Standard input by default.")
]
Encoding = Annotated[str, name("The encoding of the input. Output is UTF-8.")]
Device = Annotated[str, name("A torch device, such as cuda:0, or auto.")]
Backend = Annotated[str | None, name("The charts' path: auto, reference, tensor or triton. See pcfg check.")]
Decoder = Annotated[str | None, name("viterbi, mbr or a model's own, in place of its config's.")]
HeadRulesName = Annotated[str | None, name("Find heads in the trees: english, or a file of rules.")]
InputFormat = Annotated[str | None, name("Of the input, if its content leaves doubt: text, tagged, ...")]
Column = Annotated[str | None, name("The sentences' column in CSV, TSV or JSON; with no header, its number.")]
OutputFormat = Annotated[str | None, name(f"Write {_FORMATS}.", metavar="FORMAT")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Skip malformed sentences, and say how many.")]
MaxDepth = Annotated[int, number("Refuse brackets that nest deeper than this.")]
MaxLength = Annotated[int | None, number("The longest sentence to try, in place of the model's limit.")]
PunctuationTags = Annotated[
    str | None, name("The tags of punctuation, in place of the usual ones.", metavar="'TAG ...'")
]
Tokenize = Annotated[bool, Option("--tokenize", help="Divide raw text into words, a sentence a line.")]
SplitSentences = Annotated[
    bool, Option("--split-sentences", help="Divide running text into sentences, and those into words.")
]
Characters = Annotated[bool, Option("--characters", help="Take each character of text for a word.")]
GivenBrackets = Annotated[
    bool, Option("--given-brackets", help="Keep the input's brackets, which may be few; X is any label.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class Reading:
    """The options of a command that reads sentences."""

    files: Files = None
    column: Column = None
    format: InputFormat = None
    tokenize: Tokenize = False
    characters: Characters = False
    split_sentences: SplitSentences = False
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
        if self.is_typed:
            paragraphs = "a paragraph with a blank line, and " if self.split_sentences else ""
            tell(f"Reading standard input; end {paragraphs}it with Ctrl-D.")
        return read(
            self.files or ["-"],
            cleaning,
            column=self.column,
            split_sentences=self.split_sentences,
            format=self.format,
            encoding=self.encoding,
            skip_bad=self.skip_bad,
            max_depth=self.max_depth,
            **settings,
        )

    def sentences(
        self, model: pt.models.Model | None, annotated: bool = False, partial: bool = False
    ) -> Iterator[Sentence]:
        """Divided as the model's training text was, with blank lines, so that output lines up with input."""
        tokenize = self.tokenizer or (None if model is None else model.cleaning.tokenize)
        vocabulary = getattr(model, "vocabulary", None)
        return self.read(
            Cleaning(tokenize=tokenize),
            keep_empty=True,
            vocabulary=vocabulary,
            annotated=annotated or partial,
            partial=partial,
        )

    def with_columns(
        self, model: pt.models.Model, annotated: bool = False, partial: bool = False
    ) -> tuple[Iterable[Sentence], list[Mapping[str, str]]]:
        """`sentences`, and each one's other columns. A table is read whole, as any row may bring a new name."""
        if self.column is None:
            return self.sentences(model, annotated, partial), []
        sentences = list(self.sentences(model, annotated, partial))
        return sentences, [sentence.columns or {} for sentence in sentences]


@dataclass(frozen=True)
class Loading:
    """The options of a command that loads a model."""

    encoding: Encoding = "utf-8"
    device: Device = "cpu"
    backend: Backend = None
    model_class: ModelClass = None

    def model(self, path: str) -> pt.models.Model:
        import_torch()
        if self.model_class is not None:
            find_classes_here()
        return pt.load(path, self.device, encoding=self.encoding, model_class=self.model_class)


def import_torch() -> None:
    """Its many objects live as long as the process, so spare the collector its passes over them, now and at exit."""
    if "torch" not in sys.modules:
        gc.disable()
        import_module("pcfg_torch.inference")
        gc.freeze()
        gc.enable()


def with_heads(sentences: Iterable[Sentence], head_rules: str | None) -> Iterator[Sentence]:
    rules = None if head_rules is None else HeadRules.load(head_rules)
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
