"""A bar of surprisal for each word of a sentence, from top to bottom."""

import math
from collections.abc import Sequence

from pcfg_torch.drawing.canvas import ACCENT, CELL, LINE, SvgCanvas, TextCanvas, width
from pcfg_torch.drawing.picture import Picture

_COLUMNS = 40  # terminal cells in the longest bar
_PIXELS, _ROW = 320, 22


class SurprisalPicture(Picture):
    """An infinite surprisal gets a pale bar of full length."""

    def __init__(self, words: Sequence[str], bits: Sequence[float]) -> None:
        longest = max([1.0, *filter(math.isfinite, bits)])
        self._label_width = max(map(width, words))
        self._rows = [
            (word, min(1.0, value / longest), f"{value:.2f}" if math.isfinite(value) else "∞")
            for word, value in zip(words, bits, strict=True)
        ]

    def text(self) -> str:
        canvas, left = TextCanvas(), self._label_width + 1
        canvas.put(0, left, "surprisal in bits")
        for row, (word, share, number) in enumerate(self._rows, 1):
            canvas.put(row, self._label_width - width(word), word)
            canvas.put(
                row, left, f"{('░' if number == '∞' else '█') * round(share * _COLUMNS)} {number}".lstrip()
            )
        return str(canvas)

    def canvas(self) -> SvgCanvas:
        left = self._label_width * CELL + 8
        canvas = SvgCanvas(left + _PIXELS + 8 * CELL, (len(self._rows) + 1) * _ROW)
        canvas.text(left, 15, "surprisal in bits", LINE, text_anchor="start")
        for row, (word, share, number) in enumerate(self._rows, 1):
            top, colour = row * _ROW, LINE if number == "∞" else ACCENT
            canvas.text(left - 8, top + 15, word, text_anchor="end")
            canvas.add("rect", x=left, y=top + 2, width=share * _PIXELS, height=_ROW - 4, fill=colour)
            canvas.text(left + share * _PIXELS + 6, top + 15, number, text_anchor="start")
        return canvas


def draw_surprisal(words: Sequence[str], bits: Sequence[float]) -> Picture:
    """A bar for each word, as from the `word` and `surprisal` of one sentence's rows of `pt.surprisal`."""
    if not 0 < len(words) == len(bits):
        raise ValueError(f"expected one surprisal for each of some words, not {len(bits)} for {len(words)}")
    return SurprisalPicture(words, bits)
