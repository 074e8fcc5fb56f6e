"""Tab-separated tables that Python's `csv`, pandas and R read back, and in which a spreadsheet finds no formula."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

# Apostrophes count too, so that taking one off again is never a guess.
_FORMULA = re.compile(r"['\s]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
# R also takes ' for a quote and # for a comment, and `csv.writer` leaves \r bare before Python 3.13.
_NEEDS_QUOTES = re.compile(r"""["'#]|[^\S ]""")


def print_table(
    names: Sequence[str], rows: Iterable[Sequence[Any]], carried: Sequence[Mapping[str, str]] = ()
) -> None:
    """Print each row as it comes. It starts with its sentence's number, from 1, and has a cell for each name.

    `carried` holds each sentence's other columns in the input, which follow ours in each of its rows.
    """
    keys = list(dict.fromkeys(key for columns in carried for key in columns))
    header = ["sentence", *names]
    for key in keys:
        name = key
        while name in header or (name != key and name in keys):
            name = f"input_{name}"
        header.append(name)
    lines = ([*row, *(carried[row[0] - 1].get(key, "") for key in keys)] for row in rows)
    first = list(islice(lines, 1))  # Input that is refused leaves no header behind.
    for cells in chain([header], first, lines):
        print("\t".join(map(format_cell, cells)))


def format_cell(value: object) -> str:
    if isinstance(value, str):
        text = f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    return str(value).upper() if isinstance(value, bool) else str(value)
