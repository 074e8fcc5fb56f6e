"""Posteriors of every symbol in a span's unary chain, and the labelled MBR tree that they give."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import BaseChart, Chart, SpanChart, SpanTree
from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.symbols import labels_of
from pcfg_torch.rules import SparseRules

_DEEPEST_CHAIN = 12


def chain_posteriors(chart: BaseChart, row: int, negligible: float) -> Iterator[Float[Tensor, "spans S"]]:
    """For depth 0, 1, ..., the probability that a span has a symbol at that depth of its unary chain.

    The spans are those of `torch.triu_indices(length + 1, length + 1, 1)`. The chart gives the top symbols;
    each passes to a child the share of its inside value that the unary rule makes up.
    """
    size = int(chart.lengths[row]) + 1
    start, end = torch.triu_indices(size, size, 1)
    mass = chart.labelled_marginals[row, start, end]
    yield mass
    if not (isinstance(chart, Chart) and isinstance(rules := chart.rules, SparseRules) and len(rules.unary)):
        return
    parent, child = rules.unary_index.T
    inside = chart.inside[row, start, end]
    shares = (rules.unary + inside[:, child] - inside[:, parent]).exp_().nan_to_num_(0.0, 0.0)
    for _ in range(_DEEPEST_CHAIN):
        passed = mass[:, parent] * shares
        if passed.max() < negligible:
            return
        mass = torch.zeros_like(mass).index_add_(1, child, passed)
        yield mass


class LabelledMBR:
    """Decodes the tree with the most expected correct brackets over the treebank's own labels.

    Each bracket gains its probability less `threshold`, which trades recall for precision (Goodman 1996).
    """

    def __init__(self, symbols: Sequence[str], preterminals: int, threshold: float) -> None:
        self.threshold = threshold
        columns: dict[tuple[bool, str], int] = {}  # (is a tag, label)
        links = []
        for index, symbol in enumerate(symbols):
            labels = labels_of(symbol)
            for depth, label in enumerate(labels):
                is_tag = index >= len(symbols) - preterminals and depth == len(labels) - 1
                links.append((index, columns.setdefault((is_tag, label), len(columns)), depth))
        self.labels = [label for _, label in columns]
        self.is_tag = torch.tensor([is_tag for is_tag, _ in columns])
        rows, places, depths = torch.tensor(links).T
        # For each symbol and label: how often the symbol stands for it, how deep in all, and whether on top.
        self.counts, self.depths, self.tops = (
            torch.zeros(len(symbols), len(columns)).index_put_(
                (rows, places), values.float(), accumulate=True
            )
            for values in (torch.ones_like(depths), depths, depths == 0)
        )

    def decode(self, chart: BaseChart, sentences: Sequence[Sequence[str]]) -> list[Tree | None]:
        """One tree for each sentence's words; None where there is no parse."""
        return [self._decode(chart, row, words) for row, words in enumerate(sentences)]

    def _decode(self, chart: BaseChart, row: int, words: Sequence[str]) -> Tree | None:
        size = len(words) + 1
        start, end = torch.triu_indices(size, size, 1)
        counts, depths = torch.zeros(2, len(start), len(self.labels))
        root = torch.zeros(len(self.labels))
        for depth, mass in enumerate(chain_posteriors(chart, row, negligible=1e-3)):
            by_symbol = mass.to(counts)
            by_label = by_symbol @ self.counts
            counts += by_label
            depths += depth * by_label + by_symbol @ self.depths
            if depth == 0:  # the whole sentence is the last span that starts at 0
                root = by_symbol[size - 2] @ self.tops
        if not root.any():
            return None
        tags = counts[end == start + 1].masked_fill(~self.is_tag, -inf).argmax(1).tolist()
        gains = (counts.clamp(max=1) - self.threshold).clamp(min=0).masked_fill(self.is_tag, 0)
        top = int(root.argmax())
        gains[size - 2, top] = 0  # the root is added last, however unsure its label
        chains: dict[tuple[int, int], list[tuple[float, str]]] = {}
        for span, column in gains.nonzero().tolist():
            link = float(depths[span, column] / counts[span, column]), self.labels[column]
            chains.setdefault((int(start[span]), int(end[span])), []).append(link)
        scores = torch.zeros(1, size, size)
        scores[0, start, end] = gains.sum(1)
        built: list[list[Tree]] = []
        for node in reversed(list(cast(SpanTree, SpanChart(scores).viterbi()[0]).nodes())):
            trees = [tree for _ in node.children for tree in built.pop()]
            trees = trees or [Tree(self.labels[tags[node.start]], words[node.start])]
            for _, label in sorted(chains.get((node.start, node.end), ()), reverse=True):
                trees = [Tree(label, trees)]
            built.append(trees)
        return built[0][0] if self.is_tag[top] else Tree(self.labels[top], built[0])
