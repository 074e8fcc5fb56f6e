"""Tab-separated tables that Python's `csv`, pandas and R read back, and in which a spreadsheet finds no formula."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

# Apostrophes count too, so that taking one off again is never a guess.
_FORMULA = re.compile(r"['\s]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
# R also takes ' for a quote and # for a comment, and `csv.writer` leaves \r bare before Python 3.13.
_NEEDS_QUOTES = re.compile(r"""["'#]|[^\S ]""")


class Table:
    """Prints its header at once, and each row as it comes. A row starts with its sentence's number, from 1.

    `carried` holds each sentence's other columns in the input, which follow ours in each of its rows.
    """

    def __init__(self, names: Sequence[str], carried: Sequence[Mapping[str, str]] = ()) -> None:
        self._carried = carried
        self._keys = list(dict.fromkeys(key for columns in carried for key in columns))
        header = ["sentence", *names]
        for key in self._keys:
            name = key
            while name in header or (name != key and name in self._keys):
                name = f"input_{name}"
            header.append(name)
        _print(header)

    def row(self, sentence: int, *cells: object) -> None:
        _print([sentence, *cells, *(self._carried[sentence - 1].get(key, "") for key in self._keys)])


def _print(cells: Iterable[object]) -> None:
    print("\t".join(map(_cell, cells)))


def _cell(value: object) -> str:
    if isinstance(value, str):
        text = f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    return str(value).upper() if isinstance(value, bool) else str(value)
