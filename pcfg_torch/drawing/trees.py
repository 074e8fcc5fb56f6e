"""Constituency trees, with the words in one row at the bottom."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from pcfg_torch.drawing.canvas import ACCENT, CELL, FONT_SIZE, INK, LINE, SvgCanvas, TextCanvas, width
from pcfg_torch.drawing.latex import escape, fill
from pcfg_torch.drawing.picture import Confidence, Picture, Tree, caption, require_drawable

_GAP = 2  # cells between neighbouring labels
_LEVEL = 44  # pixels between levels


@dataclass(eq=False)
class _Node:
    label: str
    children: list[_Node] = field(default_factory=list)
    level: int = 0  # above the words
    column: int = 0  # of the label's centre; counted from the subtree's left edge until the last pass
    width: int = 0  # of the subtree
    left: int = 0  # the subtree's left edge, counted from its parent's until the last pass
    start: int = 0  # the words before it
    words: int = 0
    probability: float | None = None

    @property
    def text(self) -> str:
        return self.label if self.probability is None else f"{self.label} {self.probability:.2f}"


def _nodes(tree: Tree) -> list[_Node]:
    """Every node and word, parents first and from left to right."""
    nodes: list[_Node] = []
    pending: list[tuple[Tree | str, _Node]] = [(tree, _Node(""))]
    seen = 0
    while pending:
        item, parent = pending.pop()
        node = _Node(item, start=seen, words=1) if isinstance(item, str) else _Node(item.label, start=seen)
        parent.children.append(node)
        nodes.append(node)
        seen += node.words
        if not isinstance(item, str):
            pending += [(child, node) for child in reversed(item.children)]
            if not item.children:
                node.children.append(_Node("ε"))
                nodes += node.children
    require_drawable(sum(not node.children for node in nodes))
    return nodes


def _weigh(nodes: list[_Node], confidence: Confidence) -> None:
    """Give each phrase its bracket's probability. Labels are not compared, since cleaning may have cut them."""
    by_span = defaultdict(list)
    for _, start, end, probability in confidence.brackets:
        by_span[start, end].append(probability)
    for node in reversed(nodes):
        node.words += sum(child.words for child in node.children)
        is_tag = len(node.children) == 1 and node.words == 1 and not node.children[0].children
        if node.children and not is_tag and (found := by_span[node.start, node.start + node.words]):
            node.probability = found.pop()


def _lay_out(nodes: list[_Node]) -> None:
    """Each subtree has columns of its own, so nothing collides."""
    for node in reversed(nodes):
        for child in node.children:
            child.left = node.width
            node.width += child.width
            node.level = max(node.level, child.level + 1)
        if node.children:
            first, last = node.children[0], node.children[-1]
            node.column = (first.column + last.left + last.column) // 2
        half = width(node.text) // 2
        overhang = max(0, half - node.column)
        for child in node.children:
            child.left += overhang
        node.column += overhang
        node.width = max(node.width + overhang, node.column - half + width(node.text) + _GAP)

    for node in nodes:
        node.column += node.left
        for child in node.children:
            child.left += node.left


def _fork(node: _Node) -> str:
    """The line under a label, from its first child to its last."""
    first, last = node.children[0].column, node.children[-1].column
    if first == last:
        return "│"
    line = ["─"] * (last - first + 1)
    for child in node.children:
        line[child.column - first] = "┬"
    line[0], line[-1] = "┌", "┐"
    line[node.column - first] = "┼" if line[node.column - first] == "┬" else "┴"
    return "".join(line)


class TreePicture(Picture):
    def __init__(self, tree: Tree, confidence: Confidence | None = None) -> None:
        self._nodes, self._caption = _nodes(tree), ""
        if confidence is not None:
            _weigh(self._nodes, confidence)
            self._caption = caption(confidence)
        _lay_out(self._nodes)

    def text(self) -> str:
        canvas = TextCanvas()
        for node in self._nodes:
            row = -2 * node.level
            canvas.centre(row, node.column, node.text)
            if node.children:
                canvas.put(row + 1, node.children[0].column, _fork(node))
            for child in node.children:
                for below in range(row + 2, -2 * child.level):
                    canvas.put(below, child.column, "│")
        return f"{canvas}\n{self._caption}" if self._caption else str(canvas)

    def latex(self) -> str:
        lines = []
        pending = [(self._nodes[0], 1, 1)]  # A node, its depth, and the brackets that close after it.
        while pending:
            node, depth, closing = pending.pop()
            line = f"{'  ' * min(depth, 40)}[{{{escape(node.text)}}}"
            if node.probability is not None:
                line += f", rounded corners, {fill(node.probability)}"
            if len(node.children) == 1 and not node.children[0].children:
                lines.append(f"{line} [{{{escape(node.children[0].text)}}}]{']' * closing}")
            else:
                lines.append(line + "]" * (0 if node.children else closing))
                last = enumerate(reversed(node.children))
                pending += [(child, depth + 1, 1 if later else closing + 1) for later, child in last]
        style = "for tree={parent anchor=south, child anchor=north}"
        if self._caption:
            lines.append(rf"  \node[below, gray] at (current bounding box.south) {{{self._caption}}};")
        return "\n".join([r"% \usepackage{forest}", r"\begin{forest} " + style, *lines, r"\end{forest}"])

    def canvas(self) -> SvgCanvas:
        root = self._nodes[0]
        high = root.level * _LEVEL + FONT_SIZE + (28 if self._caption else 4)
        canvas = SvgCanvas(max(root.width, len(self._caption)) * CELL, high)
        if self._caption:
            canvas.text(CELL, high - 6, self._caption, LINE, text_anchor="start", font_size=12)

        def place(node: _Node) -> tuple[float, float]:
            return (node.column + 1) * CELL, (root.level - node.level) * _LEVEL + FONT_SIZE

        for node in self._nodes:
            x, y = place(node)
            if node.probability is None:
                canvas.text(x, y, node.label, ACCENT if node.children else INK)
            else:
                canvas.badge(x, y, node.label, node.probability)
            for child in node.children:
                child_x, child_y = place(child)
                canvas.line(f"M{x},{y + 5} L{child_x},{y + _LEVEL - FONT_SIZE} V{child_y - FONT_SIZE}")
        return canvas
