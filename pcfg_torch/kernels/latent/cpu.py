"""The path for the CPU: hands forests to the Numba loops."""

import numpy as np
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.latent import loops
from pcfg_torch.kernels.latent.packed import PackedForest
from pcfg_torch.kernels.latent.scaled import ForestPass, Tables
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array


def inside_pass(
    weights: Weights, lengths: Tensor, backend: Backend, forest: PackedForest
) -> ForestPass | None:
    return _Pass(weights, forest) if weights["rules"].dim() == 1 else None


def best_edges(rules: Tensor, scores: Tensor, forest: PackedForest) -> list[list[int]]:
    edges, weights = _arrays(forest), (array(rules), array(scores))
    return [
        loops.best_edges(edges, row, root, *weights).tolist()
        for row, root in enumerate(forest.roots.tolist())
    ]


class _Pass(ForestPass):
    def _optional(self, tensor: Tensor | None, axes: int) -> np.ndarray:
        return array(self.rules.new_empty([0] * axes) if tensor is None else tensor)

    def _inside(self, tables: Tables, floor: float) -> None:
        peaks = np.empty((0, 0)) if self.item_peaks is None else array(self.item_peaks)
        weights = (
            array(self.rules),
            self._optional(self.edge_scores, 2),
            self._optional(self.factors, 3),
            peaks,
        )
        loops.inside(_arrays(self.forest), tuple(map(array, tables)), weights, float(self.peak), floor)

    def _outside(self, outside: Tensor, d_rules: Tensor | None, edge_counts: Tensor | None) -> None:
        results = array(outside), self._optional(d_rules, 1), self._optional(edge_counts, 2)
        tables, factors = tuple(map(array, self.tables)), self._optional(self.factors, 3)
        loops.outside(_arrays(self.forest), tables, array(self.rules), factors, results)


def _arrays(forest: PackedForest) -> loops.Arrays:
    edges = forest.parents, forest.lefts, forest.rights, forest.blocks
    return tuple(map(array, (*edges, forest.sizes, forest.starts, forest.counts)))
