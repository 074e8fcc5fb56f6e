"""The labelled MBR tree of a treebank grammar, from the posteriors of every symbol in a span's unary chain."""

from collections.abc import Sequence
from math import inf

import torch

from pcfg_torch.chart import BaseChart, SpanChart, SpanTree
from pcfg_torch.chart.cky.chains import Chains
from pcfg_torch.chart.cky.marking import origins
from pcfg_torch.chart.inputs import span_mask
from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.hidden_tags import without_hidden_tags
from pcfg_torch.corpus.symbols import labels_of

_Chains = dict[tuple[int, int], list[tuple[float, str]]]  # for each span, its labels and how deep they lie


class LabelledMBR:
    """Decodes the tree with the most expected correct brackets over the treebank's own labels.

    Each bracket gains its probability less `threshold`, which trades recall for precision (Goodman 1996).
    """

    def __init__(self, symbols: Sequence[str], emits_words: Sequence[bool], threshold: float) -> None:
        self.threshold = threshold
        columns: dict[tuple[bool, str], int] = {}  # (is a tag, label)
        links = []
        for index, symbol in enumerate(symbols):
            labels = labels_of(symbol)
            for depth, label in enumerate(labels):
                is_tag = emits_words[index] and depth == len(labels) - 1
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
        unary = Chains(chart)
        tops, visits = unary.tops, unary.visits(unary.tops)
        spans = span_mask(chart.lengths, tops.shape[1] - 1, tops.device).nonzero(as_tuple=True)
        rows, start, end = spans
        label_counts, label_depths, label_tops = (
            table[list(origins(chart))].to(tops) for table in (self.counts, self.depths, self.tops)
        )
        (whole,) = (end - start == chart.lengths.to(rows.device)[rows]).nonzero(as_tuple=True)
        chance, top = (tops[rows[whole], 0, end[whole]] @ label_tops).max(1)
        # Passed down a second time, a symbol counts once more for each that is above it.
        above, visits = (unary.visits(visits) - visits)[spans], visits[spans]
        counts, depths = visits @ label_counts, above @ label_counts + visits @ label_depths
        is_tag = self.is_tag.to(rows.device)
        tags = iter(counts[end == start + 1].masked_fill(~is_tag, -inf).argmax(1).tolist())
        gains = (counts.clamp(max=1) - self.threshold).clamp(min=0).masked_fill(is_tag, 0)
        gains[whole, top] = 0  # the root is added last, however unsure its label
        span, column = gains.nonzero(as_tuple=True)
        order = (depths[span, column] / counts[span, column]).tolist()
        brackets = torch.stack([rows[span], start[span], end[span], column], 1).tolist()
        chains: list[_Chains] = [{} for _ in sentences]
        for (row, first, last, label), place in zip(brackets, order, strict=True):
            chains[row].setdefault((first, last), []).append((place, self.labels[label]))
        scores = gains.new_zeros(tops.shape[:3]).index_put_(spans, gains.sum(1))
        best = SpanChart(scores, chart.lengths, backend=chart.backend).viterbi()
        trees: list[Tree | None] = []
        for row, root in enumerate(top.masked_fill(chance == 0, -1).tolist()):
            leaves = [Tree(self.labels[next(tags)], word) for word in sentences[row]]
            if root < 0 or (binary := best[row]) is None:
                trees.append(None)
                continue
            below = _labelled(binary, leaves, chains[row])
            trees.append(
                without_hidden_tags(below[0] if self.is_tag[root] else Tree(self.labels[root], below))
            )
        return trees


def _labelled(binary: SpanTree, leaves: Sequence[Tree], chains: _Chains) -> list[Tree]:
    """The trees that are left when each span of a binary tree becomes its chain of labels, which may be empty."""
    built: list[list[Tree]] = []
    for node in reversed(list(binary.nodes())):
        trees = [tree for _ in node.children for tree in built.pop()] or [leaves[node.start]]
        for _, label in sorted(chains.get((node.start, node.end), ()), reverse=True):
            trees = [Tree(label, trees)]
        built.append(trees)
    return built[0]
