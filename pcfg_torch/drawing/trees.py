"""Constituency trees, with the words in one row at the bottom."""

from __future__ import annotations

from dataclasses import dataclass, field

from pcfg_torch.drawing.canvas import ACCENT, CELL, FONT_SIZE, INK, SvgCanvas, TextCanvas, width
from pcfg_torch.drawing.latex import escape
from pcfg_torch.drawing.picture import Picture, Tree, require_drawable

_GAP = 2  # cells between neighbouring labels
_LEVEL = 44  # pixels between levels


@dataclass(eq=False)
class _Node:
    text: str
    children: list[_Node] = field(default_factory=list)
    level: int = 0  # above the words
    column: int = 0  # of the label's centre; counted from the subtree's left edge until the last pass
    width: int = 0  # of the subtree
    left: int = 0  # the subtree's left edge, counted from its parent's until the last pass


def _lay_out(tree: Tree) -> list[_Node]:
    """Every node and word, parents first. Each subtree has columns of its own, so nothing collides."""
    nodes = [_Node(tree.label)]
    pending = [(tree, nodes[0])]
    while pending:
        subtree, node = pending.pop()
        for item in subtree.children or ["ε"]:
            node.children.append(_Node(item if isinstance(item, str) else item.label))
            if not isinstance(item, str):
                pending.append((item, node.children[-1]))
        nodes.extend(node.children)
    require_drawable(sum(not node.children for node in nodes))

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
    return nodes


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
    def __init__(self, tree: Tree) -> None:
        self._nodes = _lay_out(tree)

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
        return str(canvas)

    def latex(self) -> str:
        lines = []
        pending = [(self._nodes[0], 1, 1)]  # A node, its depth, and the brackets that close after it.
        while pending:
            node, depth, closing = pending.pop()
            line = f"{'  ' * min(depth, 40)}[{{{escape(node.text)}}}"
            if len(node.children) == 1 and not node.children[0].children:
                lines.append(f"{line} [{{{escape(node.children[0].text)}}}]{']' * closing}")
            else:
                lines.append(line + "]" * (0 if node.children else closing))
                last = enumerate(reversed(node.children))
                pending += [(child, depth + 1, 1 if later else closing + 1) for later, child in last]
        style = "for tree={parent anchor=south, child anchor=north}"
        return "\n".join([r"% \usepackage{forest}", r"\begin{forest} " + style, *lines, r"\end{forest}"])

    def canvas(self) -> SvgCanvas:
        root = self._nodes[0]
        canvas = SvgCanvas(root.width * CELL, root.level * _LEVEL + FONT_SIZE + 4)

        def place(node: _Node) -> tuple[float, float]:
            return (node.column + 1) * CELL, (root.level - node.level) * _LEVEL + FONT_SIZE

        for node in self._nodes:
            x, y = place(node)
            canvas.text(x, y, node.text, ACCENT if node.children else INK)
            for child in node.children:
                child_x, child_y = place(child)
                canvas.line(f"M{x},{y + 5} L{child_x},{y + _LEVEL - FONT_SIZE} V{child_y - FONT_SIZE}")
        return canvas
