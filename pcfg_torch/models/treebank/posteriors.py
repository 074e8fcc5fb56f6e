"""Posteriors of every symbol in a span's unary chain, and the labelled MBR tree that they give."""

from collections.abc import Iterator, Sequence
from math import inf

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import BaseChart, Chart, SpanChart, SpanTree
from pcfg_torch.chart.inputs import span_mask
from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.hidden_tags import without_hidden_tags
from pcfg_torch.corpus.symbols import labels_of
from pcfg_torch.rules import SparseRules
from pcfg_torch.semirings import MAX

_DEEPEST_CHAIN = 12
_Chains = dict[tuple[int, int], list[tuple[float, str]]]  # for each span, its labels and how deep they lie


def real_spans(chart: BaseChart) -> tuple[Tensor, ...]:
    """The sentence, start and end of every span of the batch."""
    marginals = chart.labelled_marginals
    return span_mask(chart.lengths, marginals.shape[1] - 1, marginals.device).nonzero(as_tuple=True)


def chain_posteriors(
    chart: BaseChart, spans: tuple[Tensor, ...], negligible: float
) -> Iterator[Float[Tensor, "spans S"]]:
    """For depth 0, 1, ..., the probability that each of `spans` has a symbol at that depth of its unary chain.

    The chart gives the top symbols; each passes to a child the share of its inside value that the unary rule
    makes up. A sentence goes no deeper once all that it passes is negligible.
    """
    mass = chart.labelled_marginals[spans]
    yield mass
    if not (isinstance(chart, Chart) and isinstance(rules := chart.rules, SparseRules) and len(rules.unary)):
        return
    # Spans on the last axis, so that rules pick whole rows.
    (parent, child), rows = rules.unary_index.T, spans[0]
    mass, inside = mass.T.contiguous(), chart.inside[spans].T.contiguous()
    shares = (rules.unary[:, None] + inside[child] - inside[parent]).exp_().nan_to_num_(0.0, 0.0)
    for _ in range(_DEEPEST_CHAIN):
        passed = mass[parent].mul_(shares)
        deeper = MAX.scatter(passed.amax(0), rows, len(chart.lengths)) >= negligible
        if not deeper.any():
            return
        mass = torch.zeros_like(mass).index_add_(0, child, passed).mul_(deeper[rows])
        yield mass.T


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
        rows, start, end = spans = real_spans(chart)
        tables = (table.to(chart.labelled_marginals) for table in (self.counts, self.depths, self.tops))
        label_counts, label_depths, label_tops = tables
        (whole,) = (end - start == chart.lengths.to(rows.device)[rows]).nonzero(as_tuple=True)
        counts, depths = label_counts.new_zeros(2, len(rows), len(self.labels))
        for depth, mass in enumerate(chain_posteriors(chart, spans, negligible=1e-3)):
            by_label = mass @ label_counts
            counts += by_label
            depths += depth * by_label + mass @ label_depths
            if depth == 0:
                chance, top = (mass[whole] @ label_tops).max(1)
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
        scores = gains.new_zeros(chart.labelled_marginals.shape[:3]).index_put_(spans, gains.sum(1))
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
