"""Inside and outside passes over hypergraphs, one a sentence; the reference is `Hypergraph.evaluate`.

A value is a mantissa and a power of two. That is as exact as logarithms, for weights of any size, and an edge
costs three products and a look-up instead of an exponential.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import in_parallel, kernel

#: Each sentence's graph; and by weight, the first of the leaves that it adds to, and its flat index for each.
Graphs = Sequence[tuple[Any, dict[str, tuple[int, np.ndarray]]]]

_HALVINGS = 0.5 ** np.arange(1000.0)  # a term further under its sum than this is lost in rounding anyway


@kernel(inline="always")
def _exponent(nodes: np.ndarray, factors: np.ndarray, edge: int) -> float:
    return nodes[factors[edge, 0], 1] + nodes[factors[edge, 1], 1] + nodes[factors[edge, 2], 1]


@kernel(inline="always")
def _term(nodes: np.ndarray, factors: np.ndarray, edge: int, exponent: float) -> float:
    """An edge's product, over 2 ** exponent."""
    gap = exponent - _exponent(nodes, factors, edge)
    if not gap < len(_HALVINGS):
        return 0.0
    product = nodes[factors[edge, 0], 0] * nodes[factors[edge, 1], 0] * nodes[factors[edge, 2], 0]
    return product * _HALVINGS[max(int(gap), 0)]


@kernel
def _inside(
    leaves: np.ndarray, factors: np.ndarray, offsets: np.ndarray, best: bool, nodes: np.ndarray
) -> None:
    first = 1 + len(leaves)
    for node in range(first):
        bits = leaves[node - 1] / math.log(2) if node else 0.0
        exponent = np.floor(bits) if math.isfinite(bits) else 0.0
        nodes[node, 0] = np.exp2(bits - exponent)
        nodes[node, 1] = -np.inf if bits == -np.inf else exponent
    for item in range(len(offsets) - 1):
        peak, total = -np.inf, 0.0
        for edge in range(offsets[item], offsets[item + 1]):
            peak = max(peak, _exponent(nodes, factors, edge))
        for edge in range(offsets[item], offsets[item + 1]):
            term = _term(nodes, factors, edge, peak)
            total = max(total, term) if best else total + term
        while 2 <= total < np.inf:  # mantissas stay in [1, 2), so no edge's exponent exceeds its item's
            peak, total = peak + 1, total / 2
        nodes[first + item, 0], nodes[first + item, 1] = total, peak


@kernel
def _outside(nodes: np.ndarray, factors: np.ndarray, offsets: np.ndarray, used: np.ndarray) -> None:
    first = len(nodes) - len(offsets) + 1
    for item in range(len(offsets) - 2, -1, -1):
        if used[first + item] == 0:
            continue
        share, exponent = used[first + item] / nodes[first + item, 0], nodes[first + item, 1]
        for edge in range(offsets[item], offsets[item + 1]):
            count = share * _term(nodes, factors, edge, exponent)
            for factor in range(3):
                used[factors[edge, factor]] += count


def _logs(nodes: np.ndarray) -> Tensor:
    mantissa, exponent = torch.from_numpy(nodes).unbind(-1)
    return mantissa.log() + exponent * math.log(2)


class HypergraphPass:
    def __init__(self, weights: Weights, graphs: Graphs, best: bool = False) -> None:
        self.weights, self.graphs = weights, graphs
        flat = {name: weight.flatten(1).numpy() for name, weight in weights.items()}

        def fill(row: int) -> np.ndarray:
            graph, sources = graphs[row]
            leaves = np.zeros(graph.first_item - 1)
            for name, weight in flat.items():
                first, index = sources[name]
                leaves[first : first + len(index)] += weight[row, index]
            nodes = np.empty((len(leaves) + len(graph.offsets), 2))  # mantissa, exponent
            _inside(leaves, graph.factors, graph.offsets, best, nodes)
            return nodes

        self.nodes = in_parallel(fill, range(len(graphs)))
        self.log_partition = _logs(np.stack([nodes[-1] for nodes in self.nodes]))
        self.inexact = torch.zeros_like(self.log_partition, dtype=torch.bool)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        found = {name: seed.new_zeros(self.weights[name].shape) for name in names}
        flat, seeds = {name: counts.flatten(1).numpy() for name, counts in found.items()}, seed.tolist()

        def count(row: int) -> None:
            (graph, sources), used = self.graphs[row], np.zeros(len(self.nodes[row]))
            used[-1] = seeds[row]
            _outside(self.nodes[row], graph.factors, graph.offsets, used)
            for name, counts in flat.items():
                first, index = sources[name]
                counts[row] = np.bincount(index, used[1 + first :][: len(index)], counts.shape[1])

        in_parallel(count, range(len(self.graphs)))
        return found


def inside_pass(weights: Weights, graphs: Graphs) -> HypergraphPass:
    return HypergraphPass(weights, graphs)


def node_values(weights: Weights, graphs: Graphs, best: bool) -> list[Tensor]:
    """For each sentence, the logs of its nodes' sums, or of their maxima if `best`."""
    return [_logs(nodes) for nodes in HypergraphPass(weights, graphs, best).nodes]
