"""Trees over span scores alone, on a CPU: each thread takes whole sentences."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.runtime.cpu import array, in_parallel, kernel, rows_by_thread, subroutine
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

_WORTH_THREADS = 2**16  # the sum of the cubes of the lengths


@subroutine
def _splits(table: Pointer, size: int, i: int, j: int, shares: Pointer) -> float:
    """Write the log-weight of each split of [i, j), and return the largest."""
    left, right, best = table + (i * size + i + 1), table + (j * size + i + 1), splat(table, -np.inf)
    for k in range(0, j - i - 1, lanes(table)):
        both = load_some(left + k, j - i - 1 - k, -np.inf) + load_some(right + k, j - i - 1 - k, 0.0)
        store(shares + k, both)
        best = maximum(best, both)
    return largest(best)


@subroutine
def _exponentiate(shares: Pointer, count: int, peak: float) -> float:
    """Turn log-weights into weights over the largest, and return their sum."""
    shift, sums = splat(shares, -peak if peak > -np.inf else 0.0), splat(shares, 0.0)
    for k in range(0, count, lanes(shares)):
        weights = exp(load(shares + k) + shift)
        store(shares + k, weights)
        sums = sums + weights
    return total(sums)


@subroutine
def _mean(means: np.ndarray, i: int, j: int, shares: Pointer, mass: float) -> float:
    weighted = 0.0
    for k in range(i + 1, j):
        weighted += shares[k - i - 1] * (means[i, k] + means[j, k])
    return weighted / mass if mass else 0.0


@kernel
def _inside(
    rows: np.ndarray,
    lengths: np.ndarray,
    scores: np.ndarray,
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
                if width > 1:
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


def _run(function: Callable[..., None], lengths: Tensor, *arguments: np.ndarray) -> None:
    """`function(rows, lengths, *arguments, room)`, on threads if the work is worth waking them."""
    each = lengths.tolist()
    rows = (
        [np.arange(len(each))] if sum(n**3 for n in each) < _WORTH_THREADS else rows_by_thread(array(lengths))
    )
    given, room = array(lengths), padded(arguments[0].shape[2], 8)
    in_parallel(lambda own: function(own, given, *arguments, np.empty(room)), rows)


class SpansCpuPass(SpanPass):
    def _fill(self, scores: Tensor) -> Tensor:
        tables, self.ends = np.empty(scores.shape), (np.arange(len(self.lengths)), 0, array(self.lengths))
        _run(_inside, self.lengths, array(scores), tables)
        self.table = torch.from_numpy(tables)
        return torch.from_numpy(tables[:, *self.ends])

    def _count(self, seeds: Tensor) -> Tensor:
        counts = np.zeros(self.table.shape)
        counts[:, *self.ends] = seeds.numpy()
        _run(_outside, self.lengths, self.table.numpy(), counts)
        return torch.from_numpy(counts)


inside_pass = SpansCpuPass
