"""The path for the CPU: hands hypergraphs to the Numba loops."""

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.hypergraph import loops
from pcfg_torch.kernels.hypergraph.graph import Hypergraph
from pcfg_torch.kernels.hypergraph.scaled import ItemValues, ScaledPass
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, rows_by_thread


def inside_pass(weights: Weights, graph: Hypergraph) -> ScaledPass:
    return _Pass(weights, graph)


def maxima(rules: Tensor, scores: Tensor, graph: Hypergraph) -> tuple[Tensor, list[list[int]]]:
    best, given = np.full(graph.sizes.shape, -np.inf), (_arrays(graph), array(rules), array(scores))
    roots = enumerate(graph.roots.tolist())
    return torch.from_numpy(best), [
        loops.best_edges(*given, row, root, best[row]).tolist() for row, root in roots
    ]


class _Pass(ScaledPass):
    def _optional(self, tensor: Tensor | None, axes: int) -> np.ndarray:
        return array(self.rules.new_empty([0] * axes) if tensor is None else tensor)

    def _inside(self, tables: ItemValues, floor: float) -> None:
        peaks = np.empty((0, 0)) if self.item_peaks is None else array(self.item_peaks)
        weights = (
            array(self.rules),
            self._optional(self.edge_scores, 2),
            self._optional(self.factors, 3),
            peaks,
        )
        given = _arrays(self.graph), tuple(map(array, tables)), weights, float(self.peak), floor
        in_parallel(lambda rows: loops.inside(rows, *given), rows_by_thread(self.graph.counts.numpy()))

    def _outside(self, outside: Tensor, d_rules: Tensor | None, edge_counts: Tensor | None) -> None:
        results = array(outside), self._optional(d_rules, 1), self._optional(edge_counts, 2)
        tables, factors = tuple(map(array, self.tables)), self._optional(self.factors, 3)
        given = _arrays(self.graph), tables, array(self.rules), factors, results
        # All sentences add to the counts of the rules, so one thread takes them, in a fixed order.
        shares = rows_by_thread(self.graph.counts.numpy()) if d_rules is None else [np.arange(len(outside))]
        in_parallel(lambda rows: loops.outside(rows, *given), shares)


def _arrays(graph: Hypergraph) -> loops.Arrays:
    edges = graph.parents, graph.lefts, graph.rights, graph.blocks
    return tuple(map(array, (*edges, graph.sizes, graph.starts, graph.counts)))
