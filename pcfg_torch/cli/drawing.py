"""`pcfg draw` and `pcfg chart`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import pcfg_torch as pt
from pcfg_torch import drawing
from pcfg_torch.cli import options
from pcfg_torch.cli.tables import print_table
from pcfg_torch.corpus import Sentence
from pcfg_torch.drawing.picture import SUFFIXES, Picture, require_drawable
from pcfg_torch.drawing.tables import InsideOutside, format_probability
from pcfg_torch.errors import InputError
from pcfg_torch.files import is_stream, write_file

Numbers = Annotated[list[int] | None, options.number("Only this one; repeatable.", "--sentence", "-s")]


@dataclass(frozen=True)
class Showing:
    """The options that say in which form pictures come, and where they go."""

    svg: Annotated[bool, Option("--svg", help="Print SVG, not text.")] = False
    latex: Annotated[bool, Option("--latex", help="Print LaTeX, not text: forest for a tree.")] = False
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a .svg, .png, .tex or .txt file.")
    ] = None

    def __post_init__(self) -> None:
        if self.svg and self.latex:
            raise InputError("give --svg or --latex, not both")
        suffixes = [".svg"] if self.svg else [".tex"] if self.latex else SUFFIXES
        if self.output and self.output.suffix.lower() not in suffixes and not is_stream(self.output):
            raise InputError(f"the name must end in {' or '.join(suffixes)}", self.output)

    def show(self, pictures: Iterable[Picture]) -> None:
        if self.output and self.output.suffix.lower() in SUFFIXES:
            drawing.stack(pictures).save(self.output)
        elif self.output:  # a pipe or a device, whose name gives no form
            whole = drawing.stack(pictures)
            write_file(
                self.output, f"{whole.svg() if self.svg else whole.latex() if self.latex else whole}\n"
            )
        elif self.svg:
            print(drawing.stack(pictures).svg())
        else:
            for picture in pictures:
                print(picture.latex() if self.latex else picture, end="\n\n")


def draw(
    loading: options.Loading,
    reading: options.Reading,
    showing: Showing,
    model_path: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Draw this model's analyses of the sentences.")
    ] = None,
    kind: Annotated[
        Literal["tree", "arcs", "marginals", "surprisal"] | None,
        Option(help="By default a sentence's tree, or else its arcs. The others need --model."),
    ] = None,
    numbers: Numbers = None,
    decoder: options.Decoder = None,
    confidence: Annotated[
        bool, Option("--confidence", help="Shade each bracket or arc by its probability.")
    ] = False,
    given_brackets: options.GivenBrackets = False,
) -> None:
    """Draw trees, dependency arcs, a heat map of span marginals, or surprisal."""
    if kind in ("marginals", "surprisal") and model_path is None:
        raise InputError(f"--kind {kind} draws what a model makes of a sentence; give --model MODEL")
    if kind in ("marginals", "surprisal") and (confidence or given_brackets):
        raise InputError(f"--confidence and --given-brackets are for trees and arcs, not --kind {kind}")
    if given_brackets and model_path is None:
        raise InputError("--given-brackets binds a model's parses; give --model MODEL")
    model = None if model_path is None else loading.model(model_path)
    chosen = (each for _, each in _choose(reading.sentences(model, model is None, given_brackets), numbers))
    if model is None:
        pictures = (_picture(sentence, kind, confidence) for sentence in chosen)
    elif kind == "marginals":
        found = (pt.inference.span_marginals(model, sentence) for sentence in chosen)
        pictures = (drawing.draw_marginals(marginals, words) for words, marginals in found)
    elif kind == "surprisal":
        pictures = (_surprisal(model, sentence) for sentence in chosen)
    else:
        parses = pt.parse(
            model,
            chosen,
            decoder=decoder,
            confidence=confidence,
            given_brackets=given_brackets,
            **reading.ahead,
        )
        pictures = (_picture(sentence, kind) for sentence in parses)
    showing.show(pictures)


def chart(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    showing: Showing,
    top: Annotated[int, options.number("The most symbols to show in a cell.")] = 5,
    tsv: Annotated[bool, Option("--tsv", help="Print every span and symbol as a row, in full.")] = False,
    numbers: Numbers = None,
) -> None:
    """Show a sentence's inside and outside weights, span by span."""
    if tsv and showing != Showing():
        raise InputError("--tsv prints rows and draws nothing; to keep them, end the command with > FILE")
    model = loading.model(model_path)
    sentences, carried = reading.with_columns(model)
    found = ((number, pt.inside_outside(model, sentence)) for number, sentence in _choose(sentences, numbers))
    if tsv:
        print_table(["first", "last", "symbol", "inside", "outside", "posterior"], _rows(found), carried)
    else:
        showing.show(drawing.draw_tables(tables, top) for _, tables in found)


def _rows(found: Iterable[tuple[int, InsideOutside]]) -> Iterator[list[object]]:
    for number, (_, symbols, inside, outside, total) in found:
        known = inside.isfinite() | outside.isfinite()
        for (start, end, symbol), *logs in zip(
            known.nonzero().tolist(), inside[known].tolist(), outside[known].tolist(), strict=True
        ):
            figures = (format_probability(log, 12) for log in (*logs, sum(logs) - total))
            yield [number, start + 1, end, symbols[symbol], *figures]


def _choose(sentences: Iterable[Sentence], numbers: list[int] | None) -> Iterator[tuple[int, Sentence]]:
    """With their numbers, which count empty sentences as every table and warning does."""
    last, number, drawn = max(numbers or [0]), 0, 0
    for number, sentence in enumerate(sentences, 1):
        if number in numbers if numbers else sentence.words:
            if not sentence.words:
                raise sentence.error(f"sentence {number} has no words; blank lines count as sentences")
            try:
                require_drawable(len(sentence))
            except InputError as error:
                raise sentence.error(error.reason) from None
            drawn += 1
            yield number, sentence
        if number == last:
            return
    if last:
        raise InputError(f"there is no sentence {last}: the input has {number}")
    if not drawn:
        raise InputError("no sentence of the input has any words")


def _surprisal(model: pt.models.Model, sentence: Sentence) -> Picture:
    if not (rows := list(pt.surprisal(model, [sentence]))):
        raise sentence.error("this sentence has no surprisal to draw")
    return drawing.draw_surprisal([row.word for row in rows], [row.surprisal for row in rows])


def _picture(sentence: Sentence, kind: str | None, needs_confidence: bool = False) -> Picture:
    if needs_confidence and sentence.confidence is None:
        raise sentence.error(
            "this sentence has no confidence; give --model MODEL, or the JSON of pcfg parse --confidence"
        )
    if sentence.tree is not None and kind != "arcs":
        return drawing.draw_tree(sentence.tree, sentence.confidence)
    if sentence.heads is not None and kind != "tree":
        return drawing.draw_arcs(sentence)
    missing = {"tree": "tree", "arcs": "heads", None: "tree or heads"}[kind]
    raise sentence.error(f"this sentence has no {missing} to draw; give a file or a --model that has")
