"""Trees over span scores alone, on a CPU: each thread takes whole sentences."""

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, kernel, rows_by_thread
from pcfg_torch.kernels.runtime.simd import (
    exp,
    lanes,
    largest,
    load,
    load_some,
    maximum,
    padded,
    pointer,
    splat,
    store,
    total,
)
from pcfg_torch.kernels.runtime.small_gemm import Pointer
from pcfg_torch.kernels.spans.tensor import SpanPass


@kernel
def _splits(table: Pointer, size: int, i: int, j: int, shares: Pointer) -> float:
    """Write the log-weight of each split of [i, j), and return the largest."""
    left, right, best = table + (i * size + i + 1), table + (j * size + i + 1), splat(table, -np.inf)
    for k in range(0, j - i - 1, lanes(table)):
        both = load_some(left + k, j - i - 1 - k, -np.inf) + load_some(right + k, j - i - 1 - k, 0.0)
        store(shares + k, both)
        best = maximum(best, both)
    return largest(best)


@kernel
def _exponentiate(shares: Pointer, count: int, peak: float) -> float:
    """Turn log-weights into weights over the largest, and return their sum."""
    shift, sums = splat(shares, -peak if peak > -np.inf else 0.0), splat(shares, 0.0)
    for k in range(0, count, lanes(shares)):
        weights = exp(load(shares + k) + shift)
        store(shares + k, weights)
        sums = sums + weights
    return total(sums)


@kernel
def _mean(means: np.ndarray, i: int, j: int, shares: Pointer, mass: float) -> float:
    weighted = 0.0
    for k in range(i + 1, j):
        weighted += shares[k - i - 1] * (means[i, k] + means[j, k])
    return weighted / mass if mass else 0.0


@kernel
def _inside(
    rows: np.ndarray,
    scores: np.ndarray,
    lengths: np.ndarray,
    best_only: bool,
    tables: np.ndarray,
    room: np.ndarray,
) -> None:
    """Fills both triangles, [start, end] and [end, start], so that both children are read along a row."""
    dual, shares = len(tables) > 1, pointer(room)
    for row in rows:
        table, means = tables[0, row], tables[-1, row]
        for width in range(1, lengths[row] + 1):
            for i in range(lengths[row] - width + 1):
                j, mean = i + width, 0.0
                value = _splits(pointer(table), len(table), i, j, shares) if width > 1 else 0.0
                if width > 1 and not best_only:
                    mass = _exponentiate(shares, width - 1, value)
                    value, mean = value + np.log(mass), _mean(means, i, j, shares, mass) if dual else 0.0
                table[i, j] = table[j, i] = value + scores[0, row, i, j]
                if dual:
                    means[i, j] = means[j, i] = mean + scores[1, row, i, j]


@kernel
def _outside(
    rows: np.ndarray, lengths: np.ndarray, tables: np.ndarray, counts: np.ndarray, room: np.ndarray
) -> None:
    """`counts` starts with the seed at each whole sentence, and each span hands its count down to its children."""
    dual, shares = len(tables) > 1, pointer(room)
    for row in rows:
        table, means, count, tangent = tables[0, row], tables[-1, row], counts[0, row], counts[-1, row]
        for width in range(lengths[row], 1, -1):
            for i in range(lengths[row] - width + 1):
                j = i + width
                if count[i, j] == 0:
                    continue
                mass = _exponentiate(shares, width - 1, _splits(pointer(table), len(table), i, j, shares))
                own = count[i, j] / mass
                for k in range(i + 1, j):
                    count[i, k] += own * shares[k - i - 1]
                    count[k, j] += own * shares[k - i - 1]
                if dual:
                    inherited, mean = tangent[i, j] / mass, _mean(means, i, j, shares, mass)
                    for k in range(i + 1, j):
                        change = shares[k - i - 1] * (inherited + own * (means[i, k] + means[j, k] - mean))
                        tangent[i, k] += change
                        tangent[k, j] += change


@kernel
def _best_nodes(table: np.ndarray, labels: np.ndarray, length: int) -> np.ndarray:
    nodes = np.empty((2 * length - 1 if table[0, length] > -np.inf else 0, 4), np.int64)
    if len(nodes):
        nodes[0, 1], nodes[0, 2] = 0, length
    for place in range(len(nodes)):  # in preorder, a subtree over w words takes 2w - 1 rows
        i, j = nodes[place, 1], nodes[place, 2]
        nodes[place, 0], nodes[place, 3] = labels[i, j], 2 * (j - i > 1)
        if j - i > 1:
            split = i + 1
            for k in range(i + 2, j):
                if table[i, k] + table[j, k] > table[i, split] + table[j, split]:
                    split = k
            left, right = nodes[place + 1], nodes[place + 2 * (split - i)]
            left[1], left[2], right[1], right[2] = i, split, split, j
    return nodes


def _room(tables: np.ndarray) -> np.ndarray:
    return np.empty(padded(tables.shape[2], tables.itemsize))


def _filled(scores: np.ndarray, lengths: np.ndarray, best_only: bool) -> np.ndarray:
    tables = np.empty_like(scores)
    in_parallel(
        lambda rows: _inside(rows, scores, lengths, best_only, tables, _room(tables)), rows_by_thread(lengths)
    )
    return tables


def best_nodes(weights: Weights, lengths: Tensor) -> list[np.ndarray]:
    scores = weights.get("span_scores", 0)
    if "label_scores" in weights:
        best, labels = weights["label_scores"].max(-1)
        scores = best + scores
    else:
        labels = torch.zeros_like(weights["span_scores"], dtype=torch.long)
    tables = _filled(array(torch.as_tensor(scores).double()[None]), array(lengths), best_only=True)[0]
    return [_best_nodes(*sentence) for sentence in zip(tables, array(labels), lengths.tolist(), strict=True)]


class SpansCpuPass(SpanPass):
    def _fill(self, scores: Tensor) -> Tensor:
        return torch.from_numpy(_filled(array(scores), array(self.lengths), best_only=False))

    def _count(self, counts: Tensor) -> Tensor:
        lengths, tables = array(self.lengths), array(self.table)
        in_parallel(
            lambda rows: _outside(rows, lengths, tables, counts.numpy(), _room(tables)),
            rows_by_thread(lengths),
        )
        return counts


inside_pass = SpansCpuPass
