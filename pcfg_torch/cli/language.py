"""`pcfg surprisal` and `inspect`: a grammar as a language model, and what any model has learned."""

from __future__ import annotations

import itertools
import json
import math
from typing import TYPE_CHECKING, Annotated

import pcfg_torch as pt
from pcfg_torch.cli import options
from pcfg_torch.cli.console import counted
from pcfg_torch.cli.tables import format_cell, print_table
from pcfg_torch.errors import InputError

if TYPE_CHECKING:
    from pcfg_torch.language.inspection import Inspection

_FIGURES = ("position", "word", "read_as", "unknown", "log_prefix", "surprisal", "entropy", "end")


def surprisal(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    top: Annotated[
        int, options.number("Add the K likeliest words at each position.", least=0, metavar="K")
    ] = 0,
    max_length: options.MaxLength = None,
) -> None:
    """Print a tab-separated table of surprisal and entropy, one row a word and one for each sentence's end.

    Both are in bits. The entropy and the likeliest words are those given the words before the row's own.
    The end is an empty word.
    """
    model = loading.model(model_path)
    from pcfg_torch.inference import language

    sentences, carried = reading.with_columns(model)
    rows = language.surprisal(model, sentences, top=top, max_length=max_length, **reading.ahead)
    extra = [name for rank in range(1, top + 1) for name in (f"top{rank}", f"top{rank}_probability")]
    by_sentence = (list(group) for _, group in itertools.groupby(rows, lambda row: row.sentence))

    def cells(row: language.Prediction) -> list[object]:
        found = [row.sentence, *(getattr(row, name) for name in _FIGURES), *itertools.chain(*row.top)]
        return ["" if each is language.END else each for each in found] + ["", 0.0] * (top - len(row.top))

    groups = counted(by_sentence, "read", beside_output=True)
    print_table([*_FIGURES, *extra], (cells(row) for group in groups for row in group), carried)


def inspect(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    top: Annotated[
        int | None,
        options.number(
            "Show the K largest of each distribution: 5, or all in a --table.", least=0, metavar="K"
        ),
    ] = None,
    table: Annotated[str | None, options.name("Print this table alone, tab-separated.")] = None,
    as_json: options.Json = False,
    max_length: options.MaxLength = None,
) -> None:
    """Describe a model, with its likeliest rules, attachments, constituents or tags.

    Given a FILE, or - for standard input, print how often it expects each of those in the file's sentences.
    """
    if table is not None and as_json:
        raise InputError("give --table or --json, not both")
    model, top = loading.model(model_path), 5 if top is None and table is None else top
    found = None if reading.files else pt.inspect(model, top)
    tables = (
        found.tables
        if found
        else pt.expected_counts(model, reading.sentences(model), top, max_length=max_length)
    )
    if table is not None:
        if table not in tables:
            raise InputError(f"there is no table {table!r}; there are: {', '.join(tables) or 'none'}")
        for row in (tables[table].columns, *tables[table].rows):
            print("\t".join(map(format_cell, row)))
    elif as_json:
        listed = {
            name: [dict(zip(each.columns, row, strict=True)) for row in each] for name, each in tables.items()
        }
        print(
            json.dumps((_figures(found) if found else {}) | {"tables": listed}, ensure_ascii=False, indent=1)
        )
    else:
        print(found or tables)


def _figures(found: Inspection) -> dict[str, object]:
    """For JSON, which has no number for infinity."""
    from pcfg_torch.grammars.formats.items import read_escaped

    likeliest: dict[str, list[tuple[str, float]]] = {}
    for parent, children, weight in found.tables.get("rules", ()):
        name = read_escaped(parent, 0) if parent.startswith('@"') else parent
        likeliest.setdefault(str(name), []).append((children, weight))
    figures = {name: "Infinity" if value == math.inf else value for name, value in vars(found).items()}
    return figures | {"likeliest": likeliest}
