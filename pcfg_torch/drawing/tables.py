"""Inside and outside tables as textbooks print them: the row is a span's first word, and the column its last."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from decimal import MIN_EMIN, Context, Decimal
from itertools import accumulate, product
from typing import TYPE_CHECKING, NamedTuple

from pcfg_torch.drawing.canvas import ACCENT, CELL, FONT_SIZE, INK, SvgCanvas, printable, width
from pcfg_torch.drawing.latex import escape, tabular
from pcfg_torch.drawing.listings import html_table
from pcfg_torch.drawing.picture import Picture, require_drawable

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor

_ROW = 20  # pixels
_MAX_WORDS = 100


class InsideOutside(NamedTuple):
    """One sentence's inside and outside tables in natural logs; `[i, j]` is the span of `words[i:j]`."""

    words: Sequence[str]
    symbols: Sequence[str]
    inside: Float[Tensor, "start end symbols"]
    outside: Float[Tensor, "start end symbols"]
    log_probability: float

    def _repr_html_(self) -> str | None:
        if len(self.words) > _MAX_WORDS:
            return None
        return "".join(grid.html() for grid in table_pictures(self, top=5))


def format_probability(log: float, digits: int = 6) -> str:
    """From its logarithm, however far under the smallest float."""
    if not abs(log) > 700 or math.isinf(log):
        return f"{math.exp(log):.{digits}g}"
    return f"{Context(digits, Emin=MIN_EMIN).exp(Decimal(log)):g}"


def table_pictures(tables: InsideOutside, top: int) -> Iterator[Grid]:
    """All three list the same items: those that derive their span, the ones in the likeliest parses first."""
    words, total = tables.words, tables.log_probability
    require_drawable(len(words), _MAX_WORDS)
    joint = tables.inside + tables.outside
    by_inside = tables.inside.argsort(dim=-1, descending=True, stable=True)
    order = by_inside.gather(-1, joint.gather(-1, by_inside).argsort(dim=-1, descending=True, stable=True))
    derived = tables.inside.isfinite().sum(-1).tolist()
    shown = {"inside": tables.inside}
    if total > -math.inf:
        shown["outside"] = tables.outside
        shown[f"inside × outside / {format_probability(total, 4)}, the sentence's total"] = joint - total
    for title, table in shown.items():
        rows = [[[""], *([f"{i} {word}"] for i, word in enumerate(words, 1))]]
        for first, word in enumerate(words):
            rows.append([[f"{first + 1} {word}"], *([] for _ in words)])
            for end in range(first + 1, len(words) + 1):
                count = derived[first][end]
                symbols = order[first, end, : min(top, count)]
                pairs = zip(symbols.tolist(), table[first, end, symbols].tolist(), strict=True)
                rows[-1][end] += [f"{tables.symbols[s]} {format_probability(value, 4)}" for s, value in pairs]
                rows[-1][end] += [f"({count - top:,} more)"] * (count > top)
        yield Grid(title, rows)


class Grid(Picture):
    """A ruled table under a title. Each cell is a list of lines; the first row and column are headings."""

    def __init__(self, title: str, rows: Sequence[Sequence[Sequence[str]]]) -> None:
        self._title, self._rows = title, rows
        columns = zip(*rows, strict=True)
        self._widths = [max(width(line) for cell in column for line in cell) + 2 for column in columns]
        self._heights = [max(map(len, row)) for row in rows]

    def text(self) -> str:
        def rule(marks: str) -> str:
            return marks[0] + marks[1].join("─" * wide for wide in self._widths) + marks[2]

        lines = [self._title]
        for index, (row, height) in enumerate(zip(self._rows, self._heights, strict=True)):
            lines.append(rule("├┼┤" if index else "┌┬┐"))
            for texts in zip(*([*cell, *[""] * (height - len(cell))] for cell in row), strict=True):
                padded = (
                    " " + printable(t) + " " * (w - 1 - width(t))
                    for t, w in zip(texts, self._widths, strict=True)
                )
                lines.append(f"│{'│'.join(padded)}│")
        return "\n".join([*lines, rule("└┴┘")])

    def html(self) -> str:
        return html_table(self._title, self._rows)

    def latex(self) -> str:
        def stacked(cell: Sequence[str]) -> str:
            lines = r" \\ ".join(map(escape, cell))
            return rf"\shortstack[l]{{\strut {lines}}}" if len(cell) > 1 else lines

        title = rf"\multicolumn{{{len(self._widths)}}}{{|l|}}{{{escape(self._title)}}}"
        return tabular([[title], *([stacked(cell) for cell in row] for row in self._rows)])

    def canvas(self) -> SvgCanvas:
        lefts = [CELL * edge for edge in accumulate(self._widths, initial=0)]
        tops = list(accumulate((_ROW * height + 6 for height in self._heights), initial=_ROW + 4))
        canvas = SvgCanvas(max(lefts[-1], CELL * width(self._title)), tops[-1])
        canvas.text(0, FONT_SIZE, self._title, text_anchor="start")
        canvas.line(" ".join(f"M{x},{tops[0]} V{tops[-1]}" for x in lefts))
        canvas.line(" ".join(f"M0,{y} H{lefts[-1]}" for y in tops))
        for row, column in product(range(len(self._rows)), range(len(self._widths))):
            for index, line in enumerate(self._rows[row][column], 1):
                x, y = lefts[column] + CELL, tops[row] + index * _ROW - 2
                canvas.text(x, y, line, INK if row and column else ACCENT, text_anchor="start")
        return canvas
