"""The trees that charts return and score: symbol numbers over positions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pcfg_torch.corpus import symbols
from pcfg_torch.corpus.restoring import UNKNOWN_TAG
from pcfg_torch.corpus.tree import TOP, Tree
from pcfg_torch.errors import InputError

NO_PHRASE = symbols.intermediate(
    "", ()
)  # The label of a span that only binarization made, or of a mere word.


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

    @staticmethod
    def labels_of(trees: Iterable[Tree]) -> list[str]:
        """The labels that `from_treebank` needs for these trees. The first, "@", stands for no phrase."""
        return [NO_PHRASE, *sorted({label for tree in trees for label in _phrases(tree).values()})]

    @classmethod
    def from_treebank(cls, tree: Tree, labels: Sequence[str]) -> "SpanTree":
        """Any tree as one of a `SpanChart`'s: binary, with one label a span, and without its tags.

        A unary chain becomes one label, such as "S+VP", and a phrase of many children branches to the right.
        """
        phrases, numbers = _phrases(tree), {label: number for number, label in enumerate(labels)}
        ends: dict[int, list[int]] = {}
        for start, end in phrases:
            ends.setdefault(start, []).append(end)
        nodes, waiting = [], [(0, len(tree.words()))]
        if waiting == [(0, 0)]:
            raise InputError("this tree has no words")
        while waiting:
            start, end = waiting.pop()
            if (label := phrases.get((start, end), NO_PHRASE)) not in numbers:
                raise InputError(f"the label {label!r} is not in the list; give this tree to labels_of too")
            nodes.append((numbers[label], start, end, 2 if end - start > 1 else 0))
            if end - start > 1:
                split = max((each for each in ends.get(start, ()) if each < end), default=start + 1)
                waiting += (split, end), (start, split)
        return cls.from_preorder(nodes)

    def to_treebank(
        self, words: Sequence[str], labels: Sequence[str], tags: Sequence[str] | None = None
    ) -> Tree:
        """The inverse of `from_treebank`, for predicted trees too. One with no phrase at its root gets TOP."""
        if len(words) != self.end or (tags is not None and len(tags) != self.end):
            raise InputError(f"this tree needs {self.end} words, and as many tags if any")
        stack: list[list[Tree]] = []
        for label, start, _, below in reversed(list(self.nodes())):
            children = [tree for _ in below for tree in stack.pop()]
            children = children or [Tree(UNKNOWN_TAG if tags is None else tags[start], words[start])]
            for name in reversed(symbols.labels_of(labels[label])):
                children = [Tree(name, children)]
            stack.append(children)
        return stack[0][0] if len(stack[0]) == 1 else Tree(TOP, stack[0])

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


def _phrases(tree: Tree) -> dict[tuple[int, int], str]:
    """The label of each span that is a phrase, or a chain of them."""
    phrases: dict[tuple[int, int], str] = {}
    for label, start, end in tree.spans():
        if start < end:
            above, name = phrases.get((start, end)), symbols.annotated(label)
            phrases[start, end] = name if above is None else symbols.chained(above, name)
    return phrases
