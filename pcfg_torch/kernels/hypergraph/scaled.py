"""What the tuned paths share: an item's values sum to 1 and have one log scale, under the usual guard."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from pcfg_torch.kernels import guard
from pcfg_torch.kernels.hypergraph.graph import NO_CHILD, Hypergraph
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.scaled import scaled


class ItemValues(NamedTuple):
    """Indexed by sentence and item."""

    inside: Tensor  # [B, items, K]
    scales: Tensor  # the log of what `inside` was divided by, in float64
    totals: Tensor  # the last of those divisions
    least: Tensor  # the least value before it
    shares: Tensor  # [B, edges] each edge's scale over that of its item's heaviest


class ScaledPass(ABC):
    def __init__(self, weights: Weights, graph: Hypergraph) -> None:
        self.graph, rules = graph, weights["rules"]
        self.peak = rules.max().clamp(min=0)
        self.rules = (rules - self.peak).exp_()
        self.edge_scores = weights.get("edge_scores")
        self.factors: Tensor | None = None
        self.item_peaks: Tensor | None = None
        if "annotation_scores" in weights:
            self.factors, self.item_peaks = scaled(weights["annotation_scores"], 1)
        limits = torch.finfo(rules.dtype)
        floor = guard.floor_of(rules.dtype, int(graph.counts.max()) * graph.width**2)
        self.tables, self.log_partition = self._run(0.0)
        self.near_underflow = (self.tables.least.amin(1) < floor / limits.eps).cpu()
        self.inexact = guard.inexact(
            self.near_underflow, self.log_partition, lambda: self._run(floor)[1], 8 * limits.eps
        )

    def _run(self, floor: float) -> tuple[ItemValues, Tensor]:
        shape, new = self.graph.sizes.shape, self.rules.new_zeros
        tables = ItemValues(
            new(*shape, self.graph.width),
            new(shape, dtype=torch.float64).fill_(-inf),
            new(shape),
            new(shape).fill_(1),
            new(shape[0], int(self.graph.counts.max())),
        )
        tables.inside[:, NO_CHILD, 0], tables.scales[:, NO_CHILD] = 1, 0
        self._inside(tables, floor)
        return tables, tables.scales.flatten()[self.graph.all_roots]

    @abstractmethod
    def _inside(self, tables: ItemValues, floor: float) -> None:
        """Fill the tables, adding `floor` to each value before it is scaled."""

    @abstractmethod
    def _outside(self, outside: Tensor, d_rules: Tensor | None, edge_counts: Tensor | None) -> None:
        """Carry `outside` from the roots down; times `inside`, it is a posterior. Fill what is not None."""

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        outside = torch.zeros_like(self.tables.inside)
        outside.flatten(0, 1)[self.graph.all_roots, 0] = seed
        like = {"rules": self.rules, "edge_scores": self.edge_scores}
        found = {name: x.new_zeros(x.shape) for name, x in like.items() if x is not None and name in names}
        self._outside(outside, found.get("rules"), found.get("edge_scores"))
        if "rules" in names:
            found["rules"] *= self.rules
        if "annotation_scores" in names:
            found["annotation_scores"] = self.tables.inside * outside
            found["annotation_scores"][:, NO_CHILD] = 0
        return found

    def inside_values(self) -> Tensor | None:
        """[B, items, K] as logs; None if some were too near underflow to trust."""
        if self.near_underflow.any():
            return None
        return (self.tables.inside.log() + self.tables.scales[..., None]).to(self.rules.dtype)
