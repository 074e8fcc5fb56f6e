"""The probability of a tree in the treebank's own form, which a refined grammar may derive in many ways."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import HeadedChart
from pcfg_torch.corpus import Tree
from pcfg_torch.rules import SparseRules

_KEPT_NODES = 20_000  # A sentence's trees share most of theirs.

Labels = tuple[str, ...]  # of a unary chain, from the top down
_Cell = dict[int, float]  # log-weights by symbol
_Node = tuple[_Cell, list[tuple[Labels, _Cell]]]  # its symbols, and those that wait for a label above theirs


class TreeSums:
    """Sums over derivations by the inside algorithm, within the nodes of a given tree.

    Args:
        labels: those that each symbol stands for; none for a helper.
    """

    def __init__(self, rules: SparseRules, labels: Sequence[Labels]) -> None:
        self.labels, self.root = labels, rules.root.tolist()
        self.parents: dict[tuple[int, ...], list[tuple[int, float]]] = defaultdict(list)
        for index, weights in ((rules.binary_index, rules.binary), (rules.unary_index, rules.unary)):
            for (parent, *children), weight in zip(index.tolist(), weights.tolist(), strict=True):
                self.parents[tuple(children)].append((parent, weight))

    def of(self, emissions: Float[Tensor, "n T"]) -> Callable[[Tree], float]:
        """The log-probability of any tree over these words."""
        first = len(self.labels) - emissions.shape[1]
        words = [
            self._bottom({tag: log for tag, log in enumerate(row, first) if log > -inf})
            for row in emissions.tolist()
        ]
        known: dict[tuple[Any, ...], _Node] = {}

        def log_probability(tree: Tree) -> float:
            def visit(node: Tree, below: list[_Node]) -> _Node:
                if (key := (node.label, *map(id, below))) not in known:
                    known[key] = self._over(node.label, below[0] if len(below) == 1 else self._phrase(below))
                return known[key]

            if len(known) > _KEPT_NODES:
                known.clear()
            top, _ = _fold(tree, iter(words), visit)
            return float(np.logaddexp.reduce([-inf, *(log + self.root[each] for each, log in top.items())]))

        return log_probability

    def _phrase(self, children: Sequence[_Node]) -> _Node:
        """Helpers may group the children in any way."""
        size, cells = len(children), {(i, i + 1): cell for i, (cell, _) in enumerate(children)}
        for width in range(2, size + 1):
            for start in range(size - width + 1):
                end = start + width
                whole = _summed(
                    (parent, weight + a + b)
                    for split in range(start + 1, end)
                    for left, a in cells[start, split].items()
                    for right, b in cells[split, end].items()
                    for parent, weight in self.parents.get((left, right), ())
                )
                cells[start, end] = {each: log for each, log in whole.items() if not self.labels[each]}
        return self._bottom(whole)

    def _bottom(self, cell: _Cell) -> _Node:
        return self._node([((), cell)])

    def _over(self, label: str, child: _Node) -> _Node:
        return self._node([((label, *labels), cell) for labels, cell in child[1]])

    def _node(self, waiting: list[tuple[Labels, _Cell]]) -> _Node:
        own = _summed(
            pair for labels, cell in waiting for pair in cell.items() if self.labels[pair[0]] == labels
        )
        above = _summed(
            (parent, weight + log)
            for each, log in own.items()
            for parent, weight in self.parents.get((each,), ())
        )
        return own, [((), above), *waiting]


def _fold(tree: Tree, words: Iterator[_Node], visit: Callable[[Tree, list[_Node]], _Node]) -> _Node:
    """As `Tree.fold`, with the words' values taken in their order."""
    stack: list[tuple[Tree, list[_Node]]] = [(tree, [])]
    while True:
        node, below = stack[-1]
        if len(below) == len(node.children):
            value = visit(*stack.pop())
            if not stack:
                return value
            stack[-1][1].append(value)
        elif isinstance(child := node.children[len(below)], str):
            below.append(next(words))
        else:
            stack.append((child, []))


def _summed(terms: Iterable[tuple[int, float]]) -> _Cell:
    cell: _Cell = {}
    for symbol, log in terms:
        cell[symbol] = np.logaddexp(cell[symbol], log) if symbol in cell else log
    return cell


def headed_sums(
    chart: HeadedChart, labels: Sequence[Labels]
) -> Callable[[Sequence[Tree | None]], list[float]]:
    """The same for one tree a sentence of a chart with no unary rules: log Z of the constituents that agree."""
    numbers: dict[Labels, int] = {(): 0}
    by_symbol = np.array([numbers.setdefault(each, len(numbers)) for each in labels])
    start, end, symbol = chart.parts.index["constituents"].permute(2, 0, 1).cpu().numpy()

    def log_probabilities(trees: Sequence[Tree | None]) -> list[float]:
        wanted = np.zeros((len(trees), chart.parts.longest + 1, chart.parts.longest + 1), np.int64)
        for table, tree in zip(wanted, trees, strict=True):
            chains: dict[tuple[int, int], Labels] = defaultdict(tuple)
            for label, first, last in tree.spans(preterminals=True) if tree else ():
                chains[first, last] += (label,)
            for (first, last), chain in chains.items():
                table[:first, first + 1 : last] = table[first + 1 : last, last + 1 :] = -1  # they cross it
                table[first, last] = numbers.get(chain, -1)
        banned = wanted[np.arange(len(trees))[:, None], start, end] != by_symbol[symbol]
        scores = chart.weights["constituents"]
        scores = scores.masked_fill(torch.as_tensor(banned, device=scores.device), -inf)
        return chart.with_weights(chart.weights | {"constituents": scores}).log_partition.tolist()

    return log_probabilities
