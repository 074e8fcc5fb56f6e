"""The trees that charts return and score: symbol numbers over positions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pcfg_torch.corpus.tree import Tree


class SpanTree(NamedTuple):
    """A symbol over the words [start, end). A leaf is a preterminal over one word."""

    label: int
    start: int
    end: int
    children: tuple["SpanTree", ...] = ()

    @classmethod
    def from_preorder(cls, nodes: Sequence[Sequence[int]]) -> "SpanTree":
        """From rows (label, start, end, number of children)."""
        stack: list[SpanTree] = []
        for label, start, end, count in reversed(nodes):
            children = (stack.pop(), stack.pop()) if count == 2 else tuple(stack.pop() for _ in range(count))
            stack.append(cls(label, start, end, children))
        return stack[0]

    def nodes(self) -> Iterator["SpanTree"]:
        """In preorder."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.children))

    def spans(self) -> list[tuple[int, int, int]]:
        """(label, start, end) of every node, leaves included."""
        return [(node.label, node.start, node.end) for node in self.nodes()]

    def to_tree(self, words: Sequence[str], names: Sequence[str] | None = None) -> Tree:
        """With the words at the leaves, and each symbol's name (by default, its number) as its label."""
        stack: list[Tree] = []
        for node in reversed(list(self.nodes())):
            children: Sequence[Tree | str] = [stack.pop() for _ in node.children] or [words[node.start]]
            stack.append(Tree(str(node.label) if names is None else names[node.label], children))
        return stack[0]
