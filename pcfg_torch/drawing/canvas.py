"""The two surfaces that pictures are drawn on. Both take text as text, never as markup."""

import re
import warnings
from collections import defaultdict
from xml.etree import ElementTree

from rich.cells import cell_len

from pcfg_torch.errors import InputError

INK, ACCENT, LINE = "#1f2328", "#0b5cad", "#7d8590"
_SURE, _UNSURE, _DOUBTFUL = (222, 236, 250), (255, 226, 150), (250, 140, 100)
FONT_SIZE = 14
CELL = 8.5  # pixels in one terminal cell of a monospace font at that size
MARGIN = 10
_ZOOM, _MOST_PIXELS = 2, 100_000_000  # of a PNG

# What would steer a terminal or break XML.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def width(text: str) -> int:
    """Terminal cells that `text` takes: two for a Chinese character, none for a combining accent."""
    return cell_len(printable(text))


def shade(probability: float) -> tuple[int, ...]:
    """Red, green and blue: pale blue at 1, yellow at 0.75, and orange from 0.25 down, so that doubt stands out."""
    doubt = 4 * (1 - probability)
    start, end, way = (
        (_SURE, _UNSURE, max(0, doubt)) if doubt < 1 else (_UNSURE, _DOUBTFUL, min(1, (doubt - 1) / 2))
    )
    return tuple(round(a + way * (b - a)) for a, b in zip(start, end, strict=True))


class TextCanvas:
    """Strings placed at a row and a column of terminal cells. They must not overlap."""

    def __init__(self) -> None:
        self._rows: dict[int, dict[int, str]] = defaultdict(dict)

    def put(self, row: int, column: int, text: str) -> None:
        self._rows[row][column] = text

    def centre(self, row: int, column: int, text: str) -> None:
        self.put(row, column - width(text) // 2, text)

    def __str__(self) -> str:
        lines = []
        for row in range(min(self._rows), max(self._rows) + 1):
            pieces, reached = [], 0
            for column, text in sorted(self._rows[row].items()):
                pieces.append(" " * (column - reached) + printable(text))
                reached = column + width(text)
            lines.append("".join(pieces).rstrip(" "))
        return "\n".join(lines)


class SvgCanvas:
    """An SVG image on white, so that it reads in dark notebooks too. Units are pixels, inside a margin."""

    def __init__(self, wide: float, high: float) -> None:
        self.wide, self.high = wide, high = round(wide) + 2 * MARGIN, round(high) + 2 * MARGIN
        self.element = ElementTree.Element(
            "svg",
            {"font-family": "monospace", "font-size": str(FONT_SIZE)},
            xmlns="http://www.w3.org/2000/svg",
            width=str(wide),
            height=str(high),
            viewBox=f"{-MARGIN} {-MARGIN} {wide} {high}",
        )
        self.add("rect", x=-MARGIN, y=-MARGIN, width=wide, height=high, fill="white")

    def add(self, tag: str, tooltip: str | None = None, **attributes: float | str) -> ElementTree.Element:
        values = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:g}"
            for name, value in attributes.items()
        }
        element = ElementTree.SubElement(self.element, tag, values)
        if tooltip is not None:
            ElementTree.SubElement(element, "title").text = printable(tooltip)
        return element

    def text(self, x: float, y: float, text: str, fill: str = INK, **attributes: float | str) -> None:
        """Write with the baseline at `y`, centred on `x` unless `text_anchor` says otherwise."""
        attributes.setdefault("text_anchor", "middle")
        self.add("text", None, x=x, y=y, fill=fill, **attributes).text = printable(text)

    def badge(self, x: float, y: float, label: str, probability: float) -> None:
        """A label and its probability, centred as `text` is, in a box of that shade."""
        wide = (width(label) + bool(label)) * CELL + 27
        box = {"x": x - wide / 2 - 4, "y": y - FONT_SIZE, "width": wide + 8, "height": FONT_SIZE + 5, "rx": 5}
        self.add("rect", f"{probability:.4f}", fill="#" + bytes(shade(probability)).hex(), **box)
        if label:
            self.text(x - wide / 2, y, label, ACCENT, text_anchor="start")
        self.text(x + wide / 2, y - 0.5, f"{probability:.2f}", text_anchor="end", font_size=11)

    def paste(self, other: "SvgCanvas", top: int) -> None:
        self.add("g", transform=f"translate({MARGIN} {top + MARGIN})").extend(other.element)

    def line(self, path: str) -> None:
        self.add("path", d=path, fill="none", stroke=LINE, stroke_width=1.2)

    def png(self) -> bytes:
        if self.wide * self.high * _ZOOM**2 > _MOST_PIXELS:
            raise InputError(
                "the picture is too large for a PNG; write SVG, or choose sentences with --sentence"
            )
        try:
            from matplotlib import ft2font, get_data_path  # It ships a font, which a machine may lack.
            from resvg_py import svg_to_bytes
        except ImportError:
            raise InputError(
                'a PNG needs the extra plot: pip install "pcfg_torch[plot]"; or write SVG'
            ) from None
        font = f"{get_data_path()}/fonts/ttf/DejaVuSansMono.ttf"
        known = ft2font.FT2Font(font).get_charmap()
        if lacking := [mark for mark in "".join(self.element.itertext()) if ord(mark) not in known]:
            message = f"a PNG shows {lacking[0]!r} as a box unless a font on this machine has it; SVG keeps it as text"
            warnings.warn(message, stacklevel=3)
        return svg_to_bytes(str(self), zoom=_ZOOM, font_files=[font], monospace_family="DejaVu Sans Mono")

    def __str__(self) -> str:
        return ElementTree.tostring(self.element, encoding="unicode")
