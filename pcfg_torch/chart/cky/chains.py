"""Marginals of all that stands over a span, from the top of its unary chain down.

A chart's gradient gives the top symbols. Each passes to a symbol beneath it the share of its inside value that the
chains between the two make up.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain
from math import inf
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import reference
from pcfg_torch.chart.inputs import span_mask
from pcfg_torch.chart.query import query
from pcfg_torch.kernels import budget
from pcfg_torch.rules.sparse import RuleLists, SparseRules
from pcfg_torch.semirings import LOG, MAX, is_traced

if TYPE_CHECKING:
    from pcfg_torch.chart.base import BaseChart
    from pcfg_torch.chart.cky.chart import Chart

BySymbol = Float[Tensor, "batch start end S"]


def has_chains(chart: "BaseChart") -> "TypeGuard[Chart]":
    return isinstance(rules := getattr(chart, "rules", None), SparseRules) and len(rules.unary_index) > 0


def top_marginals(chart: "BaseChart") -> BySymbol:
    return chart.top_marginals if has_chains(chart) else chart.labelled_marginals


def label_marginals(
    chart: "BaseChart", labels: Sequence[Collection[str]]
) -> dict[str, Float[Tensor, "batch start end"]]:
    """The probability of each label over each span, given the labels that each symbol stands for."""
    columns = {label: column for column, label in enumerate(dict.fromkeys(chain.from_iterable(labels)))}
    found = Chains(chart).of_labels([[columns[label] for label in each] for each in labels], len(columns))
    return dict(zip(columns, found.unbind(-1), strict=True))


def constituent_marginals(chart: "BaseChart", counted: Sequence[object]) -> Float[Tensor, "batch start end"]:
    """The probability that a span has any of the symbols for which `counted` is true."""
    return Chains(chart).of_labels([[0] if each else [] for each in counted], 1)[..., 0]


def by_sentence(
    parts: Sequence[tuple[list[int], Tensor]], lengths: Sequence[int]
) -> Float[Tensor, "batch start end"]:
    """The tables of several charts, each with the positions of its sentences, as one."""
    found = parts[0][1].new_zeros(len(lengths), max(lengths) + 1, max(lengths) + 1)
    for rows, table in parts:
        found[rows, : table.shape[1], : table.shape[1]] = table
    return found


def label_tables(chart: "BaseChart", labels: Sequence[Collection[str]]) -> tuple[list[str], Tensor, Tensor]:
    """The labels, and the first sentence's log inside and outside values for them, [start, end, label] on the CPU."""
    exact = cast("Chart", chart).in_float64()  # or a headed one, which may lack `outside`
    marginals, total = label_marginals(exact, labels), exact.log_partition[0]
    columns = {label: column for column, label in enumerate(marginals)}
    links = [(symbol, columns[label]) for symbol, each in enumerate(labels) for label in set(each)]
    symbols, bins = torch.tensor(links, device=total.device).T
    inside = exact.inside[0][..., symbols]
    if hasattr(type(chart), "outside"):
        outside = exact.outside[0][..., symbols]
    else:  # Only what some tree uses is known.
        outside = (
            exact.labelled_marginals[0][..., symbols].log() + total - inside.masked_fill(inside == -inf, inf)
        )
    joint, around = (LOG.scatter(each, bins, len(columns)) for each in (inside + outside, outside))
    within = torch.where(around > -inf, joint - around, MAX.scatter(inside, bins, len(columns)))
    # A label that a chain holds twice is one bracket.
    shares = torch.stack(list(marginals.values()), -1)[0]
    around = torch.where((shares > 1e-280) & (joint > -inf), shares.log() + total - within, around)
    return list(columns), within.to("cpu", chart.dtype), around.to("cpu", chart.dtype)


class Chains:
    """Of any chart whose spans have symbols. Without unary rules, a chain is its top."""

    def __init__(self, chart: "BaseChart") -> None:
        self.chart, self.tops = cast("Chart", chart), top_marginals(chart)  # which it is, if it has chains
        self.pairs = self._lists.closure.pairs if has_chains(chart) else np.zeros((0, 2), np.int64)

    def visits(self, tops: BySymbol) -> BySymbol:
        """How often each symbol is expected in chains whose tops have these weights."""
        return self._passed_down(tops, self.pairs, self._weights) if len(self.pairs) else tops

    @query
    def of_symbols(self) -> BySymbol:
        """The probability that a symbol is in a span's chain, once or more."""
        visits, (cycles,) = self.visits(self.tops), np.nonzero(self.pairs[:, 0] == self.pairs[:, 1])
        if not len(cycles):
            return visits
        returns = self._weights[:, self._index(cycles)].exp().to(visits.dtype)
        each = returns.new_ones(len(returns), visits.shape[-1])
        return visits / each.index_add(1, self._index(self.pairs[cycles, 0]), returns)[:, None, None]

    @query
    def of_labels(
        self, labels: Sequence[Collection[int]], count: int
    ) -> Float[Tensor, "batch start end count"]:
        """The probability that a span's chain has some symbol that stands for a label. `labels` are by symbol."""
        own = [frozenset(each) for each in labels]
        # Where two symbols of a label can share a chain, only the upper one may count.
        twice = {label for top, end in self.pairs.tolist() if top != end for label in own[top] & own[end]}
        links = [(symbol, label) for symbol, each in enumerate(own) for label in each - twice]
        symbols, columns = self._index(np.array(links, np.int64).reshape(-1, 2).T)
        found = self.tops.new_zeros(*self.tops.shape[:-1], count)
        if links:
            found = found.index_add(-1, columns, self.of_symbols()[..., symbols])
        for label in twice:
            first = self._first_among(np.array([label in each for each in own]))
            found = found.index_add(-1, self._index(np.array([label])), first[..., None])
        return found

    def _first_among(self, members: np.ndarray) -> Float[Tensor, "batch start end"]:
        """Chains are cut off at their first member."""
        cut, tops = members[self._lists.unary.rows[:, 0]], self.tops
        (kept,) = np.nonzero(~members[self.pairs[:, 0]] & members[self.pairs[:, 1]])
        if len(kept):
            weights = self._weigh(self._unary.masked_fill(self._index(cut), -inf))
            tops = self._passed_down(tops, self.pairs[kept], weights[:, self._index(kept)])
        return tops[..., self._index(np.flatnonzero(members))].sum(-1)

    def _passed_down(
        self, tops: BySymbol, pairs: np.ndarray, weights: Float[Tensor, "#batch pairs"]
    ) -> BySymbol:
        """`tops`, and what reaches the bottoms of these chains."""
        spans = (
            span_mask(self.chart.lengths, tops.shape[1] - 1, torch.device("cpu")).nonzero().to(tops.device)
        )
        symbols, places = np.unique(pairs, return_inverse=True)
        used, (top, bottom), parts = self._index(symbols), self._index(places.reshape(-1, 2).T), []
        mass, inside = (table[..., used][*spans.T].T for table in (tops, self._inside))
        size = max(1, budget.most_numbers(tops.device) // (8 * len(pairs)))
        # Spans are on the last axis, so that chains pick whole rows.
        for rows, given, logs in zip(
            spans[:, 0].split(size), mass.split(size, 1), inside.split(size, 1), strict=True
        ):
            given, logs = given.contiguous(), logs.contiguous()
            chains = (weights[rows] if len(weights) > 1 else weights).T
            shares = (chains + logs[bottom] - logs.masked_fill(logs == -inf, inf)[top]).to(given.dtype).exp()
            parts.append(torch.zeros_like(given).index_add(0, bottom, given[top] * shares))
        return tops.index_put((*spans.T[..., None], used), torch.cat(parts, 1).T, accumulate=True)

    @cached_property
    def _inside(self) -> BySymbol:
        """Up to a constant for each span, and without the scores of its own labels, which only a top takes."""
        weights = self.chart.in_float64().weights
        peaks = weights["emissions"].detach().amax(-1, keepdim=True).nan_to_num(neginf=0.0)
        weights = weights | {"emissions": weights["emissions"] - peaks}
        chart = self.chart.with_weights({name: weight.detach() for name, weight in weights.items()})
        traced = any(map(is_traced, weights.values()))
        return (_unscored if traced else _Unscored.apply)(chart, *weights.values())

    @property
    def _lists(self) -> RuleLists:
        return cast(SparseRules, self.chart.rules).lists

    @property
    def _unary(self) -> Float[Tensor, "#batch U"]:
        unary = self.chart.compact_weights()["unary"].double()
        return unary if unary.dim() > 1 else unary[None]

    @cached_property
    def _weights(self) -> Float[Tensor, "#batch pairs"]:
        return self._weigh(self._unary)

    def _weigh(self, unary: Tensor) -> Tensor:
        return self._lists.closure.weigh(LOG, unary)

    def _index(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(values), device=self.tops.device)


def _unscored(chart: "Chart", *values: Tensor) -> BySymbol:
    weights = dict(zip(chart.weights, values, strict=True))
    return chart.by_span(chart.fill(LOG, weights)[1].unscored, chart.longest)


class _Unscored(torch.autograd.Function):
    """Tuned passes give inside values but not their gradient, so only a backward pass pays for the reference."""

    @staticmethod
    def forward(ctx: Any, chart: "Chart", *values: Tensor) -> BySymbol:
        ctx.chart = chart
        ctx.save_for_backward(*values)
        return (
            _unscored(chart, *values)
            if "label_scores" in chart.weights
            else chart.with_weights(chart.weights).inside
        )

    @staticmethod
    @query
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        return None, *reference.pull_back(lambda *x: [_unscored(ctx.chart, *x)], ctx.saved_tensors, [seed])
