"""The trees that headed charts return and score: brackets and dependencies in one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pcfg_torch.chart.span_tree import SpanTree
from pcfg_torch.corpus.tree import Tree

LEFT, RIGHT = 0, 1  # the side of its head that a dependent is on
NO_HEAD = -1


class HeadedTree(NamedTuple):
    """A symbol over the words [start, end), headed by the word at `head`, with two children or none.

    The phrases of several roots are joined from the left, by nodes whose head is -1.
    """

    label: int
    start: int
    end: int
    head: int
    children: tuple["HeadedTree", ...] = ()

    @classmethod
    def from_nodes(cls, nodes: Iterable[Sequence[int]]) -> "HeadedTree":
        """From rows (label, start, end, head), in any order."""
        return trees_from_nodes(np.array([(0, *node) for node in nodes]).T)[0]

    @classmethod
    def from_heads(
        cls,
        heads: Sequence[int],
        right_first: bool = True,
        labels: Sequence[int] | None = None,
        several_roots: bool = False,
    ) -> "HeadedTree | None":
        """The brackets that dependencies imply if each head takes all of one side's dependents first.

        `heads` are as in CoNLL: words count from 1, and 0 is the root. None if no projective tree. `labels`
        go on the words.
        """
        dependents: list[list[int]] = [[] for _ in range(len(heads) + 1)]
        for word, head in enumerate(heads):
            dependents[head].append(word)
        top_down = list(dependents[0])
        for word in top_down:
            top_down += dependents[word + 1]
        if not top_down or len(top_down) != len(heads) or (len(dependents[0]) > 1 and not several_roots):
            return None
        phrases: dict[int, HeadedTree] = {}
        for head in reversed(top_down):
            lefts = [word for word in reversed(dependents[head + 1]) if word < head]
            rights = [word for word in dependents[head + 1] if word > head]
            phrase = cls(0 if labels is None else int(labels[head]), head, head + 1, head)
            for word in rights + lefts if right_first else lefts + rights:
                left, right = (phrases[word], phrase) if word < head else (phrase, phrases[word])
                if left.end != right.start:
                    return None
                phrase = cls(0, left.start, right.end, head, (left, right))
            phrases[head] = phrase
        tree, *later = (phrases[root] for root in dependents[0])
        for phrase in later:  # each is a run of words, so they meet
            tree = cls(0, 0, phrase.end, NO_HEAD, (tree, phrase))
        return tree

    def nodes(self) -> Iterator["HeadedTree"]:
        """In preorder."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.children))

    def attachments(self) -> Iterator[tuple["HeadedTree", "HeadedTree", "HeadedTree", int]]:
        """(parent, head child, dependent child, the dependent's side) for each arc."""
        for node in self.nodes():
            if node.children and node.head != NO_HEAD:
                side = RIGHT if node.children[LEFT].head == node.head else LEFT
                yield node, node.children[1 - side], node.children[side], side

    def heads(self) -> tuple[int, ...]:
        """Each word's head as in CoNLL: words count from 1, and 0 is the root."""
        heads = [0] * (self.end - self.start)
        for node, _, dependent, _ in self.attachments():
            heads[dependent.head - self.start] = node.head - self.start + 1
        return tuple(heads)

    def labels(self) -> tuple[int, ...]:
        """Each word's own label: its preterminal, or in a dependency tree that of the arc to it."""
        return tuple(node.label for node in self.nodes() if not node.children)

    def to_tree(self, words: Sequence[str], names: Sequence[str] | None = None) -> Tree:
        """As `SpanTree.to_tree`."""
        return self.span_tree().to_tree(words, names)

    def span_tree(self) -> SpanTree:
        """The brackets alone."""
        return SpanTree.from_preorder([(n.label, n.start, n.end, len(n.children)) for n in self.nodes()])


def trees_from_nodes(nodes: np.ndarray) -> list[HeadedTree]:
    """From columns (tree, label, start, end, head) in any order, to the trees by their numbers."""
    stack: list[HeadedTree] = []
    push, pop, new = stack.append, stack.pop, tuple.__new__  # this loop is most of the cost of many samples
    tree, _, starts, ends, _ = nodes
    size = ends.max(initial=0) + 1
    order = ((tree * size - starts) * size + ends).argsort()
    for label, start, end, head in zip(*nodes[1:, order].tolist(), strict=True):
        push(new(HeadedTree, (label, start, end, head, (pop(), pop()) if end - start > 1 else ())))
    return stack
