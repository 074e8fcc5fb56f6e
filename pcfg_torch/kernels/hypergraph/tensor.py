"""The path for any device: one step of all sentences at a time, keeping no block of weights between passes."""

from math import inf

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import matmul
from pcfg_torch.kernels.hypergraph.graph import NO_CHILD, Hypergraph, Step
from pcfg_torch.kernels.hypergraph.scaled import ItemValues, ScaledPass
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.semirings import MAX


def inside_pass(weights: Weights, graph: Hypergraph) -> ScaledPass:
    return _Pass(weights, graph)


class _Pass(ScaledPass):
    def _children(self, tables: ItemValues, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        """Each edge's left and right values, and each bundle's sum of their products [bundles, left * right, 1]."""
        inside, (_, lefts, rights) = tables.inside.flatten(0, 1), step.shape
        left, right = inside[step.left, :lefts], inside[step.right, :rights]
        products = (tables.shares[step.edge][:, None] * left)[:, :, None] * right[:, None]
        return left, right, _sums(products.view(len(left), -1, 1), step.bundle_of, len(step.blocks))

    def _inside(self, tables: ItemValues, floor: float) -> None:
        inside, scales, totals, least = (table.flatten(0, 1) for table in tables[:4])
        for step in self.graph.steps:
            size, item_of = step.shape[0], step.item_of[step.bundle_of]
            logs = scales[step.left] + scales[step.right]
            if self.edge_scores is not None:
                logs += self.edge_scores[step.edge]
            top = MAX.scatter(logs, item_of, len(step.items))
            tables.shares[step.edge] = (logs - top.clamp(min=-1e300)[item_of]).exp_().to(inside.dtype)
            by_bundle = matmul(self.rules[step.entries(len(self.rules))], self._children(tables, step)[2])
            values = _sums(by_bundle[..., 0], step.item_of, len(step.items))
            if self.factors is not None and self.item_peaks is not None:
                values *= self.factors.flatten(0, 1)[step.items, :size]
                top += self.item_peaks.flatten()[step.items]
            absent = ~self.graph.real[step.items, :size] | (top == -inf)[:, None]
            least[step.items] = values.masked_fill(absent, 1).amin(1)
            values = (values + floor).masked_fill_(absent, 0)
            totals[step.items] = total = values.sum(1)
            inside[step.items, :size] = values / total.masked_fill(total == 0, 1)[:, None]
            scales[step.items] = top + self.peak + total.double().log()

    def _outside(self, outside: Tensor, d_rules: Tensor | None, edge_counts: Tensor | None) -> None:
        outside, totals = outside.flatten(0, 1), self.tables.totals.flatten()
        for step in reversed(self.graph.steps):
            (size, lefts, rights), total = step.shape, totals[step.items, None]
            absent = ~self.graph.real[step.items, :size] | (total == 0)
            d_values = (outside[step.items, :size] / total).masked_fill_(absent, 0)
            if self.factors is not None:
                d_values *= self.factors.flatten(0, 1)[step.items, :size]
            d_values, entries = d_values[step.item_of], step.entries(len(self.rules))
            left, right, pairs = self._children(self.tables, step)
            if d_rules is not None:
                d_rules.index_add_(0, entries.flatten(), (d_values[..., None] * pairs.mT).flatten())
            d_pairs = matmul(d_values[:, None], self.rules[entries]).view(-1, lefts, rights)[step.bundle_of]
            d_pairs *= self.tables.shares[step.edge][:, None, None]
            d_left = matmul(d_pairs, right[..., None])[..., 0]
            outside[:, :lefts].index_add_(0, step.left, d_left)
            outside[:, :rights].index_add_(0, step.right, matmul(left[:, None], d_pairs)[:, 0])
            if edge_counts is not None:
                edge_counts[step.edge] = (left * d_left).sum(1)


def maxima(rules: Tensor, scores: Tensor, graph: Hypergraph) -> tuple[Tensor, list[list[int]]]:
    """With no annotations: each item's maximum, and the places of the edges of each sentence's best derivation."""
    best = scores.new_full((graph.sizes.numel(),), -inf)
    best.view_as(graph.sizes)[:, NO_CHILD] = 0
    choices = []  # for each step, each item's first best edge
    for step in graph.steps:
        item_of, values = step.item_of[step.bundle_of], best[step.left] + best[step.right] + scores[step.edge]
        values += rules[step.blocks[step.bundle_of, 1]]
        best[step.items] = top = MAX.scatter(values, item_of, len(step.items))
        edges = torch.arange(len(values), device=top.device).masked_fill_(values < top[item_of], len(values))
        choices.append(torch.full_like(step.items, len(values)).scatter_reduce_(0, item_of, edges, "amin"))
    uses, places = torch.zeros(2, len(best), dtype=torch.long, device=best.device)
    uses[graph.all_roots] = (best[graph.all_roots] > -inf).long()
    for step, choice in zip(reversed(graph.steps), reversed(choices), strict=True):
        places[step.items], used = step.edge[1][choice], uses[step.items]
        uses.index_add_(0, step.left[choice], used).index_add_(0, step.right[choice], used)
    uses.view_as(graph.sizes)[:, NO_CHILD] = 0
    rows, items = uses.view_as(graph.sizes).nonzero(as_tuple=True)
    found: list[list[int]] = [[] for _ in range(len(scores))]
    for row, place in torch.stack([rows, places.view_as(graph.sizes)[rows, items]], 1).tolist():
        found[row].append(place)
    return best.view_as(graph.sizes), found


def _sums(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, index, values)
