"""Sparse rules on a CPU. It works in logs, so it needs no guard, and skips what is zero or too small to count."""

from collections.abc import Sequence
from math import exp, inf, log

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.runtime.cpu import array, in_parallel, kernel, rows_by_thread

_NEGLIGIBLE = -50.0  # nats below a sum's largest term

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # where each row starts, columns, log-weights


def sparse_forward(
    inside: Tensor,
    lengths: Tensor,
    first: Tensor,
    lefts: Tensor,
    parents: Tensor,
    lists: Sequence[tuple[Tensor, Tensor, Tensor]],
) -> Tensor:
    """The sorted pairs (left, parent) are the rows of the first list. The others are the stages of the corners."""
    symbols, table, sizes = len(first), array(inside), array(lengths)
    rules, *stages = (_by_row(*entries, max(symbols, len(lefts))) for entries in lists)
    pairs = array(lefts).searchsorted(np.arange(symbols + 1)), array(parents)
    forward = np.full((*table.shape[:2], symbols), -inf)
    forward[:, 0] = array(first)
    in_parallel(
        lambda rows: _fill(table, sizes, rows, pairs, rules, tuple(stages), forward), rows_by_thread(sizes)
    )
    return torch.from_numpy(forward)


def _by_row(rows: Tensor, columns: Tensor, logs: Tensor, count: int) -> Entries:
    order = array(rows).argsort(kind="stable")
    return (
        array(rows)[order].searchsorted(np.arange(count + 1)),
        array(columns)[order],
        array(logs.detach())[order],
    )


@kernel
def _fill(
    inside: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray],
    rules: Entries,
    stages: tuple[Entries, ...],
    forward: np.ndarray,
) -> None:
    starts, parents = pairs
    symbols = forward.shape[2]
    by_pair, pair_sums, sums, before = (
        np.empty(len(parents)),
        np.zeros(len(parents)),
        np.zeros(symbols),
        np.empty(symbols),
    )
    for row in rows:
        for end in range(1, lengths[row] + 1):
            by_pair[:] = -inf
            for start in range(end - 1, -1, -1):
                for left in range(symbols):
                    below = inside[row, start, end, left]
                    if below > -inf:
                        for pair in range(starts[left], starts[left + 1]):
                            term = forward[row, start, parents[pair]] + below
                            if term > by_pair[pair] + _NEGLIGIBLE:
                                by_pair[pair], pair_sums[pair] = _plus(by_pair[pair], pair_sums[pair], term)
            for pair in range(len(parents)):
                if by_pair[pair] > -inf:
                    by_pair[pair] += log(pair_sums[pair])
            _add_product(by_pair, rules, forward[row, end], sums)
            for stage in stages:
                for symbol in range(symbols):
                    before[symbol] = forward[row, end, symbol]
                _add_product(before, stage, forward[row, end], sums)


@kernel
def _add_product(vector: np.ndarray, matrix: Entries, out: np.ndarray, sums: np.ndarray) -> None:
    starts, columns, logs = matrix
    sums[:] = 1.0
    for row in range(len(vector)):
        if vector[row] > -inf:
            for entry in range(starts[row], starts[row + 1]):
                column, term = columns[entry], vector[row] + logs[entry]
                if term > out[column] + _NEGLIGIBLE:
                    out[column], sums[column] = _plus(out[column], sums[column], term)
    for column in range(len(out)):
        if sums[column] != 1.0:
            out[column] += log(sums[column])


@kernel
def _plus(peak: float, total: float, term: float) -> tuple[float, float]:
    """A running sum is its largest term, as a log, and the sum relative to that."""
    if term <= peak:
        return peak, total + exp(term - peak)
    return term, 1.0 if peak == -inf else 1.0 + total * exp(peak - term)
