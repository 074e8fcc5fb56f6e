"""Dependency trees, as arcs from each head to its dependents."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from pcfg_torch.drawing.canvas import ACCENT, CELL, FONT_SIZE, LINE, SvgCanvas, TextCanvas, shade, width
from pcfg_torch.drawing.latex import escape, fill
from pcfg_torch.drawing.picture import Confidence, Picture, caption, require_drawable

_LEVEL = 16  # pixels between nested arcs
_UP, _DOWN, _LEFT, _RIGHT = 1, 2, 4, 8
_BOXES = " ╵╷│╴┘┐┤╶└┌├─┴┬┼"  # indexed by the sum of the directions that leave a cell


def _stack(heads: Sequence[int]) -> list[tuple[int, int, int]]:
    """(head, dependent, level) with words counted from 0; an arc passes above the shorter ones it meets."""
    pairs = [(head - 1, word) for word, head in enumerate(heads) if head]
    reached = [0] * len(heads)  # the highest level above the gap after each word
    arcs = []
    for head, word in sorted(pairs, key=lambda pair: abs(pair[0] - pair[1])):
        start, end = sorted((head, word))
        level = 1 + max(reached[start:end], default=0)
        reached[start:end] = [level] * (end - start)
        arcs.append((head, word, level))
    return arcs


class ArcPicture(Picture):
    """`heads` count words from 1, and 0 is the root, as in CoNLL."""

    def __init__(
        self,
        words: Sequence[str],
        heads: Sequence[int],
        tags: Sequence[str] | None = None,
        confidence: Confidence | None = None,
    ) -> None:
        require_drawable(len(words))
        self._rows = [words] if tags is None else [words, tags]
        self._caption = caption(confidence) if confidence and confidence.arcs else ""
        # Each word has one arc, so its probability stands beneath the word.
        self._sure = {w: p for w, p in enumerate(confidence.arcs if confidence else ()) if p is not None}
        self._roots = [word for word, head in enumerate(heads) if head == 0]
        self._arcs = _stack(heads)
        self._top = 1 + max((level for *_, level in self._arcs), default=0)
        widths = [
            max(4 if self._sure else 3, *map(width, column)) + 2 for column in zip(*self._rows, strict=True)
        ]
        self._width = sum(widths)
        self._columns = [end - w + w // 2 for end, w in zip(accumulate(widths), widths, strict=True)]

    def _ends(self, head: int, word: int) -> tuple[int, int]:
        """An arc leaves just beside its head's centre, which is kept for the arc that arrives there."""
        return self._columns[head] + (1 if word > head else -1), self._columns[word]

    def text(self) -> str:
        cells: dict[tuple[int, int], int] = defaultdict(int)  # by level and column

        def drop(level: int, column: int) -> None:
            for height in range(level):
                cells[height + 1, column] |= _DOWN
                cells[height, column] |= _UP | _DOWN

        for head, word, level in self._arcs:
            left, right = sorted(self._ends(head, word))
            drop(level, left)
            drop(level, right)
            for column in range(left, right):
                cells[level, column] |= _RIGHT
                cells[level, column + 1] |= _LEFT
        for word in self._roots:
            drop(self._top, self._columns[word])

        canvas = TextCanvas()
        for (level, column), directions in cells.items():
            if level < self._top:
                canvas.put(-level, column, _BOXES[directions])
        for word, column in enumerate(self._columns):
            canvas.put(0, column, "▼")
            for row, texts in enumerate(self._rows, start=1):
                canvas.centre(row, column, texts[word])
            if word in self._roots:
                canvas.centre(-self._top, column, "root")
            if word in self._sure:
                canvas.centre(len(self._rows) + 1, column, f"{self._sure[word]:.2f}")
        return f"{canvas}\n{self._caption}" if self._caption else str(canvas)

    def _latex_label(self, word: int, name: str = "") -> tuple[str, str]:
        """The options and the text of the label on a word's arc."""
        if word not in self._sure:
            return "" if name else "hide label, ", name
        return f"label style={{{fill(self._sure[word])}}}, ", f"{name} {self._sure[word]:.2f}".lstrip()

    def latex(self) -> str:
        rows = ["    " + r" \& ".join(f"{{{escape(text)}}}" for text in row) + r" \\" for row in self._rows]
        step = 3 if self._sure else 2  # labels need room
        edges = [
            rf"  \depedge[{style}edge height={step * level}ex]{{{head + 1}}}{{{word + 1}}}{{{label}}}"
            for head, word, level in self._arcs
            for style, label in [self._latex_label(word)]
        ]
        roots = [
            rf"  \deproot[{style}edge height={step * (self._top + 1)}ex]{{{word + 1}}}{{{label}}}"
            for word in self._roots
            for style, label in [self._latex_label(word, "root")]
        ]
        if self._caption:
            roots.append(rf"  \node[below, gray] at (current bounding box.south) {{{self._caption}}};")
        start = [
            r"% \usepackage{tikz-dependency}",
            r"\begin{dependency}",
            r"  \begin{deptext}[column sep=1em]",
        ]
        return "\n".join([*start, *rows, r"  \end{deptext}", *edges, *roots, r"\end{dependency}"])

    def canvas(self) -> SvgCanvas:
        base = FONT_SIZE + (self._top + 1) * _LEVEL  # where the arcs end
        foot = base + 18 * len(self._rows) + 4
        canvas = SvgCanvas(max(self._width, len(self._caption)) * CELL, foot + (46 if self._caption else 0))
        if self._caption:
            canvas.text(CELL, foot + 40, self._caption, LINE, text_anchor="start", font_size=12)

        def line(word: int, path: str) -> None:
            if word in self._sure:
                colour = "#" + bytes(shade(self._sure[word])).hex()
                canvas.add("path", d=path, fill="none", stroke=colour, stroke_width=6)
            canvas.line(path)

        for head, word, level in self._arcs:
            start, end = (column * CELL for column in self._ends(head, word))
            top, bend = base - 4 - level * _LEVEL, 8 if end > start else -8
            line(
                word,
                f"M{start},{base} V{top + 8} q0,-8 {bend},-8 H{end - bend} q{bend},0 {bend},8 V{base - 6}",
            )
        for word, column in enumerate(self._columns):
            x = column * CELL
            canvas.add("path", d=f"M{x},{base} l-3.5,-8 h7 z", fill=LINE)
            canvas.text(x, base + 16, self._rows[0][word])
            for tags in self._rows[1:]:
                canvas.text(x, base + 34, tags[word], ACCENT)
            if word in self._roots:
                canvas.text(x, FONT_SIZE, "root", LINE)
                line(word, f"M{x},{FONT_SIZE + 5} V{base - 6}")
            if word in self._sure:
                canvas.badge(x, foot + 14, "", self._sure[word])
        return canvas
