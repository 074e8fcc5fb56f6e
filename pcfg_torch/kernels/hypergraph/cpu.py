"""Inside and outside passes over the graphs of headed charts; the reference is `Graph.evaluate`.

A value is a mantissa and a power of two. That is as exact as logarithms, for weights of any size, and an edge
costs three products and a look-up instead of an exponential.
"""

import math

import numpy as np
import torch
from numba import njit

from pcfg_torch.kernels.runtime.cpu import in_parallel, kernel

_HALVINGS = 0.5 ** np.arange(1000.0)  # a term further under its sum than this is lost in rounding anyway


@njit(inline="always")
def _exponent(nodes: np.ndarray, factors: np.ndarray, edge: int) -> float:
    return nodes[factors[edge, 0], 1] + nodes[factors[edge, 1], 1] + nodes[factors[edge, 2], 1]


@njit(inline="always")
def _term(nodes: np.ndarray, factors: np.ndarray, edge: int, exponent: float) -> float:
    """An edge's product, over 2 ** exponent."""
    gap = exponent - _exponent(nodes, factors, edge)
    if not gap < len(_HALVINGS):
        return 0.0
    product = nodes[factors[edge, 0], 0] * nodes[factors[edge, 1], 0] * nodes[factors[edge, 2], 0]
    return product * _HALVINGS[max(int(gap), 0)]


@kernel
def _inside(
    leaves: np.ndarray, factors: np.ndarray, offsets: np.ndarray, best: bool, table: np.ndarray
) -> None:
    first = 1 + leaves.shape[1]
    for row in range(len(leaves)):
        nodes = table[row]
        for node in range(first):
            bits = leaves[row, node - 1] / math.log(2) if node else 0.0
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
def _outside(table: np.ndarray, factors: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> None:
    first = table.shape[1] - len(offsets) + 1
    for row in range(len(table)):
        nodes, used = table[row], counts[row]
        used[-1] = nodes[-1, 0] != 0
        for item in range(len(offsets) - 2, -1, -1):
            if used[first + item] == 0:
                continue
            share, exponent = used[first + item] / nodes[first + item, 0], nodes[first + item, 1]
            for edge in range(offsets[item], offsets[item + 1]):
                count = share * _term(nodes, factors, edge, exponent)
                for factor in range(3):
                    used[factors[edge, factor]] += count


def _shares(rows: int) -> list[slice]:
    step = -(-rows // torch.get_num_threads())
    return [slice(first, first + step) for first in range(0, rows, step)]


def inside(leaves: np.ndarray, factors: np.ndarray, offsets: np.ndarray, best: bool) -> np.ndarray:
    """From log-weights [rows, leaves] to [rows, nodes, (mantissa, exponent)]: sums, or maxima if `best`."""
    table = np.empty((len(leaves), leaves.shape[1] + len(offsets), 2))
    in_parallel(lambda rows: _inside(leaves[rows], factors, offsets, best, table[rows]), _shares(len(table)))
    return table


def outside(table: np.ndarray, factors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The expected count of each node [rows, nodes]; zeros where there is no parse."""
    counts = np.zeros(table.shape[:2])
    in_parallel(lambda rows: _outside(table[rows], factors, offsets, counts[rows]), _shares(len(table)))
    return counts
