"""`pcfg draw` and `pcfg chart`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from pcfg_torch.cli import options
from pcfg_torch.cli.tables import print_table
from pcfg_torch.errors import InputError
from pcfg_torch.files import is_stream, write_file

if TYPE_CHECKING:
    from pcfg_torch.base_model import Model
    from pcfg_torch.corpus import Sentence
    from pcfg_torch.drawing import Picture
    from pcfg_torch.inference import Tables

Numbers = Annotated[
    list[int] | None, Option("--sentence", "-s", min=1, metavar="N", help="Only this one; repeatable.")
]
Svg = Annotated[bool, Option("--svg", help="Print SVG, not text.")]
Latex = Annotated[bool, Option("--latex", help="Print LaTeX, not text: forest for a tree.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write a .svg, .png, .tex or .txt file.")
]


def draw(
    loading: options.Loading,
    reading: options.Reading,
    model_path: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Draw this model's analyses of the sentences.")
    ] = None,
    kind: Annotated[
        Literal["tree", "arcs", "marginals", "surprisal"] | None,
        Option(help="By default a sentence's tree, or else its arcs. The others need --model."),
    ] = None,
    numbers: Numbers = None,
    svg: Svg = False,
    latex: Latex = False,
    output: Output = None,
    decoder: options.Decoder = None,
) -> None:
    """Draw trees, dependency arcs, a heat map of span marginals, or surprisal."""
    from pcfg_torch import drawing

    if kind in ("marginals", "surprisal") and model_path is None:
        raise InputError(f"--kind {kind} draws what a model makes of a sentence; give --model MODEL")
    _check_form(svg, latex, output)
    model = None if model_path is None else loading.model(model_path)
    chosen = (each for _, each in _choose(reading.sentences(model, annotated=model is None), numbers))
    if model is None:
        pictures = (_picture(sentence, kind) for sentence in chosen)
    else:
        from pcfg_torch.inference import parse, span_marginals

        if kind == "marginals":
            found = (span_marginals(model, sentence) for sentence in chosen)
            pictures = (drawing.draw_marginals(marginals, words) for words, marginals in found)
        elif kind == "surprisal":
            pictures = (_surprisal(model, sentence) for sentence in chosen)
        else:
            pictures = (_picture(sentence, kind) for sentence in parse(model, chosen, decoder=decoder))
    _show(pictures, svg, latex, output)


def chart(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    top: Annotated[int, Option(min=1, metavar="N", help="The most symbols to show in a cell.")] = 5,
    tsv: Annotated[bool, Option("--tsv", help="Print every span and symbol as a row, in full.")] = False,
    numbers: Numbers = None,
    svg: Svg = False,
    latex: Latex = False,
    output: Output = None,
) -> None:
    """Show a sentence's inside and outside weights, span by span."""
    from pcfg_torch.drawing import draw_tables
    from pcfg_torch.inference import inside_outside

    _check_form(svg, latex, output)
    if tsv and (svg or latex or output):
        raise InputError("--tsv prints rows and draws nothing; to keep them, end the command with > FILE")
    model = loading.model(model_path)
    sentences, carried = reading.with_columns(model)
    found = ((number, inside_outside(model, sentence)) for number, sentence in _choose(sentences, numbers))
    if tsv:
        print_table(["first", "last", "symbol", "inside", "outside", "posterior"], _rows(found), carried)
    else:
        _show((draw_tables(tables, top) for _, tables in found), svg, latex, output)


def _rows(found: Iterable[tuple[int, Tables]]) -> Iterator[list[object]]:
    from pcfg_torch.drawing.tables import format_probability

    for number, (_, symbols, inside, outside, total) in found:
        known = inside.isfinite() | outside.isfinite()
        for (start, end, symbol), *logs in zip(
            known.nonzero().tolist(), inside[known].tolist(), outside[known].tolist(), strict=True
        ):
            figures = (format_probability(log, 12) for log in (*logs, sum(logs) - total))
            yield [number, start + 1, end, symbols[symbol], *figures]


def _check_form(svg: bool, latex: bool, output: Path | None) -> None:
    from pcfg_torch.drawing.picture import SUFFIXES

    if svg and latex:
        raise InputError("give --svg or --latex, not both")
    suffixes = [".svg"] if svg else [".tex"] if latex else SUFFIXES
    if output and output.suffix.lower() not in suffixes and not is_stream(output):
        raise InputError(f"the name must end in {' or '.join(suffixes)}", output)


def _show(pictures: Iterable[Picture], svg: bool, latex: bool, output: Path | None) -> None:
    from pcfg_torch.drawing import stack
    from pcfg_torch.drawing.picture import SUFFIXES

    if output and output.suffix.lower() in SUFFIXES:
        stack(pictures).save(output)
    elif output:  # a pipe or a device, whose name gives no form
        whole = stack(pictures)
        write_file(output, f"{whole.svg() if svg else whole.latex() if latex else whole}\n")
    elif svg:
        print(stack(pictures).svg())
    else:
        for picture in pictures:
            print(picture.latex() if latex else picture, end="\n\n")


def _choose(sentences: Iterable[Sentence], numbers: list[int] | None) -> Iterator[tuple[int, Sentence]]:
    """With their numbers, which count empty sentences as every table and warning does."""
    from pcfg_torch.drawing.picture import require_drawable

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


def _surprisal(model: Model, sentence: Sentence) -> Picture:
    from pcfg_torch.drawing import draw_surprisal
    from pcfg_torch.inference.language import surprisal

    if not (rows := list(surprisal(model, [sentence]))):
        raise sentence.error("this sentence has no surprisal to draw")
    return draw_surprisal([row.word for row in rows], [row.surprisal for row in rows])


def _picture(sentence: Sentence, kind: str | None) -> Picture:
    from pcfg_torch.drawing import draw_arcs, draw_tree

    if sentence.tree is not None and kind != "arcs":
        return draw_tree(sentence.tree)
    if sentence.heads is not None and kind != "tree":
        return draw_arcs(sentence)
    missing = {"tree": "tree", "arcs": "heads", None: "tree or heads"}[kind]
    raise sentence.error(f"this sentence has no {missing} to draw; give a file or a --model that has")
