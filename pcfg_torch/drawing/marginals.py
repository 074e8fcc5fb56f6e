"""A heat map of span marginals: the row is a span's first word, and the column its last."""

from collections.abc import Iterator, Sequence

from pcfg_torch.drawing.canvas import CELL, INK, LINE, SvgCanvas, TextCanvas, width
from pcfg_torch.drawing.latex import escape, tabular
from pcfg_torch.drawing.picture import Picture

_SQUARE = 32  # pixels
_SHADES = "·░▒▓█"
_PALE, _DEEP = (240, 245, 251), (8, 69, 148)


def _clamp(value: float) -> float:
    return min(1.0, max(0.0, value))


def _colour(value: float) -> str:
    channels = (round(pale + (deep - pale) * _clamp(value)) for pale, deep in zip(_PALE, _DEEP, strict=True))
    return "#" + bytes(channels).hex()


def _number(value: float) -> str:
    """Two decimals in at most three characters; nothing for what rounds to zero."""
    return {"0.00": "", "-0.00": "", "1.00": "1"}.get(f"{value:.2f}", f"{value:.2f}".removeprefix("0"))


class MarginalPicture(Picture):
    """`marginals[start][end]` is the probability of the span [start, end)."""

    def __init__(self, words: Sequence[str], marginals: Sequence[Sequence[float]]) -> None:
        self._words, self._marginals = words, marginals
        self._label_width = max(map(width, words))

    def _spans(self) -> Iterator[tuple[int, int, float]]:
        for first in range(len(self._words)):
            for last in range(first, len(self._words)):
                yield first, last, self._marginals[first][last + 1]

    def text(self) -> str:
        canvas = TextCanvas()
        edges = [self._label_width + 2]
        for index, word in enumerate(self._words):
            canvas.put(0, edges[-1], word)
            canvas.put(index + 1, self._label_width - width(word), word)
            edges.append(edges[-1] + max(width(word), 4) + 1)
        for first, last, value in self._spans():
            shade = _SHADES[max(1, round(4 * _clamp(value))) if _number(value) else 0]
            canvas.put(first + 1, edges[last], shade + _number(value))
        return str(canvas)

    def latex(self) -> str:
        rows = [[escape(word), *[""] * len(self._words)] for word in self._words]
        for first, last, value in self._spans():
            rows[first][last + 1] = _number(value)
        return tabular([["", *map(escape, self._words)], *rows])

    def canvas(self) -> SvgCanvas:
        label = self._label_width * CELL
        slant = 0.71 * label  # the top labels lean at 45 degrees
        left, top, side = label + 8, slant + 14, len(self._words) * _SQUARE
        canvas = SvgCanvas(left + side + slant, top + side)
        for index, word in enumerate(self._words):
            middle = (index + 0.5) * _SQUARE
            canvas.text(left + index * _SQUARE - 6, top + middle + 5, word, text_anchor="end")
            x, y = left + middle, top - 6
            canvas.text(x, y, word, text_anchor="start", transform=f"rotate(-45 {x:g} {y:g})")
        for first, last, value in self._spans():
            x, y = left + last * _SQUARE, top + first * _SQUARE
            tooltip = f"{' '.join(self._words[first : last + 1])}: {value:.4f}"
            canvas.add("rect", tooltip, x=x, y=y, width=_SQUARE - 1, height=_SQUARE - 1, fill=_colour(value))
            if _number(value):
                ink = "white" if value > 0.55 else INK if value > 0.1 else LINE
                canvas.text(x + _SQUARE / 2, y + _SQUARE / 2 + 3, _number(value), ink, font_size=11)
        return canvas
