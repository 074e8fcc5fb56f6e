"""Demands on all the labels of a span's unary chain, although a chart can weigh only its top symbol.

A symbol that may or may not lead to the demanded labels gets a copy that must, so the demand is one on the top.
Each derivation that meets the demands has exactly one such form.
"""

from collections.abc import Collection, Sequence
from math import inf
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.cky.chart import Chart
from pcfg_torch.chart.span_tree import SpanTree
from pcfg_torch.rules.base import Rules
from pcfg_torch.rules.sparse import SparseRules

BANNED = -1


class Demand(NamedTuple):
    """Labels from the top down, where None is any. If `exact`, the chain has no others."""

    labels: tuple[str | None, ...]
    exact: bool

    def after(self, shown: Sequence[str]) -> "Demand | None":
        """What is left for the chain beneath a symbol; None if the symbol breaks the demand."""
        rest = self.labels
        for label in shown:
            if rest and rest[0] in (None, label):
                rest = rest[1:]
            elif self.exact:
                return None
        return Demand(rest, self.exact)


class Variants:
    """What stands for each symbol under a demand: itself, a copy, or nothing. Copies follow the symbols."""

    def __init__(self, labels: Sequence[Sequence[str]], rules: Rules | None) -> None:
        self.labels = list(map(tuple, labels))
        self.below: dict[int, list[tuple[int, int]]] = {}  # each unary rule's place and child
        if isinstance(rules, SparseRules):
            for rule, (parent, child) in enumerate(rules.lists.unary.rows.tolist()):
                self.below.setdefault(parent, []).append((rule, child))
        self.copies: dict[tuple[int, Demand], int] = {}  # by symbol and what is left beneath it
        self.unary: list[tuple[int, int, int]] = []  # the copies' rules: parent, child, the original's place
        self._steps: dict[tuple[Demand, tuple[str, ...]], Demand | None] = {}

    def of(self, demands: Sequence[Demand]) -> np.ndarray:
        """[demand, symbol]"""
        kinds = {shown: number for number, shown in enumerate(dict.fromkeys(self.labels))}
        kind_of, symbols = np.array([kinds[shown] for shown in self.labels]), np.arange(len(self.labels))
        rows = []
        for demand in demands:
            met = np.array([(rest := demand.after(shown)) is not None and not rest.labels for shown in kinds])
            row = np.where(met[kind_of], symbols, BANNED)
            row[list(self.below)] = [self._variant(symbol, demand) for symbol in self.below]
            rows.append(row)
        return np.stack(rows)

    def _after(self, symbol: int, demand: Demand) -> Demand | None:
        if (key := (demand, self.labels[symbol])) not in self._steps:
            self._steps[key] = demand.after(key[1])
        return self._steps[key]

    def _variant(self, symbol: int, demand: Demand) -> int:
        if (rest := self._after(symbol, demand)) is None:
            return BANNED
        if not rest.labels and not (rest.exact and symbol in self.below):
            return symbol
        if (symbol, rest) not in self.copies:
            if not self._can_meet(symbol, rest):
                return BANNED
            copy = self.copies[symbol, rest] = len(self.labels) + len(self.copies)
            for rule, child in self.below[symbol]:
                if (variant := self._variant(child, rest)) != BANNED:
                    self.unary.append((copy, variant, rule))
        return self.copies[symbol, rest]

    def _can_meet(self, symbol: int, rest: Demand) -> bool:
        states, seen = [(symbol, rest)], {(symbol, rest)}
        for parent, left in states:
            if not left.labels:
                return True
            for _, child in self.below.get(parent, ()):
                if (later := self._after(child, left)) is not None and (child, later) not in seen:
                    seen.add((child, later))
                    states.append((child, later))
        return False


class _MarkedRules(SparseRules):
    origins: list[int]  # the symbol that each stands for


class MarkedChart(Chart):
    """A chart over symbols and their copies. Its trees have the symbols alone, and its marginals both."""

    free: Chart  # the chart that it was made from

    @classmethod
    def of(
        cls, chart: Chart, variants: Variants, usable: np.ndarray, siblings: Collection[tuple[int, int]]
    ) -> Self:
        """`usable` is `variants.of` the demands, and `siblings` the pairs of them that a binary rule can join."""
        rules, weights, size = chart.rules, chart.weights, chart.rules.num_symbols
        assert isinstance(rules, SparseRules)
        sources = [*range(size), *(symbol for symbol, _ in variants.copies)]
        ending = {copy: symbol for (symbol, rest), copy in variants.copies.items() if not rest.labels}
        binary = _binary_rules(rules.lists.binary.rows, usable, siblings, ending)
        plain = np.column_stack([rules.lists.unary.rows, np.arange(len(rules.unary_index))])
        unary = np.concatenate([plain, np.array(variants.unary, np.int64).reshape(-1, 3)])

        def picked(weight: Tensor, index: Sequence[int] | np.ndarray) -> Tensor:
            return weight.index_select(-1, torch.as_tensor(np.array(index), device=weight.device))

        helpers = set(rules.helpers)
        marked = _MarkedRules(
            torch.as_tensor(binary[:, :3], device=chart.device),
            picked(weights["binary"], binary[:, 3]),
            picked(weights["root"], sources),
            torch.as_tensor(unary[:, :2], device=chart.device),
            picked(weights["unary"], unary[:, 2]),
            helpers=[symbol for symbol, source in enumerate(sources) if source in helpers],
        )
        before = origins(chart)
        marked.origins = [before[source] for source in sources]
        tags = weights["emissions"].shape[-1]  # The last symbols emit, so the copies have columns too.
        emitted = [ending.get(copy, -1) - size + tags for copy in range(size, len(sources))]
        columns = [*range(tags), *(column if column >= 0 else tags for column in emitted)]
        rest = {name: weight for name, weight in weights.items() if name not in rules.AXES}
        rest["emissions"] = picked(pad(weights["emissions"], (0, 1), value=-inf), columns)
        if "label_scores" in rest:
            rest["label_scores"] = picked(rest["label_scores"], sources)
        made = object.__new__(cls)
        made.longest, made.free = chart.longest, unmarked(chart)
        made._set_up(marked, rest, chart.lengths, chart.backend)
        return made

    def _unmarked(self, tree: SpanTree) -> SpanTree:
        own = origins(self)
        return SpanTree.from_preorder([(own[n.label], n.start, n.end, len(n.children)) for n in tree.nodes()])

    def viterbi(self) -> list[SpanTree | None]:
        return [tree and self._unmarked(tree) for tree in super().viterbi()]

    def mbr(self, labelled: bool = False) -> list[SpanTree | None]:
        return [tree and self._unmarked(tree) for tree in super().mbr(labelled)]

    def topk(self, k: int) -> list[list[SpanTree]]:
        return [list(map(self._unmarked, trees)) for trees in super().topk(k)]

    def sample(self, k: int = 1, generator: torch.Generator | None = None) -> list[list[SpanTree]]:
        return [list(map(self._unmarked, trees)) for trees in super().sample(k, generator)]

    def score(self, structures: Sequence[SpanTree | None]) -> Tensor:
        """Of trees that meet the demands."""
        return self.free.score(structures)


def unmarked(chart: Chart) -> Chart:
    return chart.free if isinstance(chart, MarkedChart) else chart


def origins(chart: BaseChart) -> Sequence[int]:
    """For each symbol of a chart, the model's own that it stands for."""
    rules = getattr(chart, "rules", None)
    return (
        rules.origins if isinstance(rules, _MarkedRules) else range(chart.marginal_shape(labelled=True)[-1])
    )


def _binary_rules(
    rows: np.ndarray, usable: np.ndarray, siblings: Collection[tuple[int, int]], ending: dict[int, int]
) -> np.ndarray:
    """Rows (parent, left, right, the original's place). Only a copy that may end its chain is a parent."""
    places, found = np.arange(len(rows)), []
    lefts, rights = usable[:, rows[:, 1]], usable[:, rows[:, 2]]
    for left, right in siblings:
        kept = (lefts[left] != BANNED) & (rights[right] != BANNED)
        found.append(np.column_stack([rows[kept, 0], lefts[left, kept], rights[right, kept], places[kept]]))
    rules = np.concatenate([np.zeros((0, 4), np.int64), *found])
    size = usable.max() + 1
    _, firsts = np.unique((rules[:, 0] * size + rules[:, 1]) * size + rules[:, 2], return_index=True)
    rules = rules[firsts]
    copied = [rules]
    for copy, symbol in ending.items():
        own = rules[slice(*np.searchsorted(rules[:, 0], [symbol, symbol + 1]))]
        copied.append(np.column_stack([np.full(len(own), copy), own[:, 1:]]))
    return np.concatenate(copied)
