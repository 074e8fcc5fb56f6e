"""`pcfg draw`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from pcfg_torch.cli import options
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.errors import InputError

if TYPE_CHECKING:
    from pcfg_torch.corpus import Sentence
    from pcfg_torch.drawing import Picture


def draw(
    files: options.Files = None,
    model_path: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Draw this model's analyses of the sentences.")
    ] = None,
    kind: Annotated[
        Literal["tree", "arcs", "marginals"] | None,
        Option(help="By default a sentence's tree, or else its arcs. Marginals need --model."),
    ] = None,
    numbers: Annotated[
        list[int] | None, Option("--sentence", "-s", min=1, metavar="N", help="Only this one; repeatable.")
    ] = None,
    svg: Annotated[bool, Option("--svg", help="Print SVG, not text.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a .svg or .txt file.")
    ] = None,
    decoder: options.Decoder = None,
    format: options.InputFormat = None,
    encoding: options.Encoding = "utf-8",
    skip_bad: options.SkipBad = False,
    max_depth: options.MaxDepth = MAX_DEPTH,
    device: options.Device = "cpu",
    model_class: options.ModelClass = None,
) -> None:
    """Draw trees, dependency arcs, or a heat map of span marginals."""
    from pcfg_torch import drawing

    if kind == "marginals" and model_path is None:
        raise InputError("span marginals come from a model; give --model MODEL")
    if output and output.suffix.lower() not in ((".svg",) if svg else (".svg", ".txt")):
        raise InputError("name the file .svg for an image, or .txt for text", output)
    sentences = options.read_input(files, format, encoding, skip_bad, max_depth)
    chosen = _choose((each for each in sentences if each.words), numbers)
    if model_path is None:
        pictures = (_picture(sentence, kind) for sentence in chosen)
    else:
        from pcfg_torch.training import parse, span_marginals

        model = options.load_model(model_path, device, encoding, model_class)
        if kind == "marginals":
            found = (span_marginals(model, sentence) for sentence in chosen)
            pictures = (drawing.draw_marginals(marginals, words) for words, marginals in found)
        else:
            pictures = (_picture(sentence, kind) for sentence in parse(model, chosen, decoder=decoder))

    if output:
        drawing.stack(pictures).save(output)
    elif svg:
        print(drawing.stack(pictures).svg())
    else:
        for picture in pictures:
            print(picture, end="\n\n")


def _choose(sentences: Iterable[Sentence], numbers: list[int] | None) -> Iterator[Sentence]:
    last, number = max(numbers or [0]), 0
    for number, sentence in enumerate(sentences, 1):
        if not numbers or number in numbers:
            yield sentence
        if number == last:
            return
    if not number or last:
        raise InputError(f"there is no sentence {last or 1}: the input has {number}")


def _picture(sentence: Sentence, kind: str | None) -> Picture:
    from pcfg_torch.drawing import draw_arcs, draw_tree

    if sentence.tree is not None and kind != "arcs":
        return draw_tree(sentence.tree)
    if sentence.heads is not None and kind != "tree":
        return draw_arcs(sentence)
    missing = {"tree": "tree", "arcs": "heads", None: "tree or heads"}[kind]
    raise sentence.error(f"this sentence has no {missing} to draw; give a file or a --model that has")
