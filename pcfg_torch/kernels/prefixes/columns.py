"""One column of the chart and one forward step on a CPU, for any rule set. Both are the same sum, `_join`.

A cell is a row: the log of its peak, how many symbols reach its last weight, then values as in a `Matrix`.
Sums are exact in the way of `products`, so there is no guard.
"""

from math import exp, inf, log
from typing import Any, NamedTuple

import numpy as np
from numba import uint64  # for an index that needs no test of its sign
from numba.core import types

from pcfg_torch.kernels.prefixes.forms import LOG_FLOOR, HostJoin, Matrix
from pcfg_torch.kernels.prefixes.products import FLOOR, TRUSTED
from pcfg_torch.kernels.runtime.cpu import intrinsic, kernel, subroutine

HEADER = 2
_loop = subroutine(fastmath={"reassoc", "contract"})  # sums may be reordered, and so vectorized
_inlined = subroutine(fastmath={"reassoc", "contract"}, forceinline=True)


class _Terms(NamedTuple):
    """Cells side by side. A symbol's values [symbol, term] are written only within its range of terms."""

    values: np.ndarray
    peaks: np.ndarray
    ranges: np.ndarray


class _Scratch(NamedTuple):
    lefts: _Terms
    others: _Terms
    shares: np.ndarray
    cell: np.ndarray
    logs: np.ndarray
    sums: np.ndarray


@kernel
def fill_column(
    up: HostJoin, word: np.ndarray, earlier: np.ndarray, column: np.ndarray, logs: np.ndarray
) -> None:
    """The cells that end after `word`, given the addresses of the `earlier` columns. `logs` gets the widest."""
    _fill_column(up, word, earlier, column, logs, _scratch(up, len(column), len(logs)))


@_loop
def _fill_column(
    up: HostJoin,
    word: np.ndarray,
    earlier: np.ndarray,
    column: np.ndarray,
    logs: np.ndarray,
    scratch: _Scratch,
) -> None:
    end, width = column.shape
    for start in range(end - 1, -1, -1):
        splits = end - 1 - start
        scratch.lefts.ranges[:] = 0
        for term in range(splits):
            _push(scratch.lefts, term, _pointer(earlier[end - 2 - term] + 8 * start * width))
        logs[:] = -inf
        if splits:
            _join(up, splits, scratch, logs)
        else:
            for tag in range(len(word)):
                logs[len(logs) - len(word) + tag] = word[tag]
        _close(up, scratch, logs)
        _project(logs, up.of_left, scratch, column[start])
        _project(logs, up.of_other, scratch, scratch.cell)
        _push(scratch.others, splits, scratch.cell)


@kernel
def step(down: HostJoin, column: np.ndarray, parents: np.ndarray, forward: np.ndarray) -> None:
    """From the forward weights before the column's last word, which become the last of `parents`, to those after."""
    count = len(column)
    scratch = _scratch(down, count, len(forward))
    _project(forward, down.of_other, scratch, parents[count - 1])
    _push_all(scratch.lefts, column)
    _push_all(scratch.others, parents[:count])
    forward[:] = -inf
    _join(down, count, scratch, forward)
    _close(down, scratch, forward)


@kernel
def all_steps(down: HostJoin, inside: np.ndarray, forward: np.ndarray) -> None:
    """Of one sentence's table, for rules with no projections. `forward` comes with its first row, then -inf."""
    _all_steps(down, inside, forward, _scratch(down, len(forward), forward.shape[1]))


@_loop
def _all_steps(down: HostJoin, inside: np.ndarray, forward: np.ndarray, scratch: _Scratch) -> None:
    for end in range(1, len(forward)):
        _pack(forward[end - 1], scratch.cell)
        _push(scratch.others, end - 1, scratch.cell)
        scratch.lefts.ranges[:] = 0
        for start in range(end):
            for symbol in range(forward.shape[1]):
                scratch.logs[symbol] = inside[start, end, symbol]
            _pack(scratch.logs, scratch.cell)
            _push(scratch.lefts, start, scratch.cell)
        _join(down, end, scratch, forward[end])
        _close(down, scratch, forward[end])


@kernel(no_cpython_wrapper=True)
def _scratch(join: HostJoin, terms: int, symbols: int) -> _Scratch:
    size = len(join.starts) - 1
    widest = max(size, symbols)
    return _Scratch(
        _Terms(np.empty((size, terms)), np.empty(terms), np.zeros((size, 2), np.int64)),
        _Terms(np.empty((size, terms)), np.empty(terms), np.zeros((size, 2), np.int64)),
        np.empty(terms),
        np.empty(HEADER + widest),
        np.empty(size),
        np.empty(widest),
    )


@_inlined
def _push(terms: _Terms, term: int, cell: np.ndarray) -> None:
    values, peaks, ranges = terms
    peaks[term] = cell[0]
    for symbol in range(int(cell[1])):
        value = cell[uint64(HEADER + symbol)]
        if value != 0:
            if ranges[symbol, 1] == 0:
                ranges[symbol, 0] = term
            elif ranges[symbol, 1] < term:
                values[symbol, ranges[symbol, 1] : term] = 0
            values[symbol, uint64(term)], ranges[symbol, 1] = value, term + 1


@_loop
def _push_all(terms: _Terms, cells: np.ndarray) -> None:
    for term in range(len(cells)):
        _push(terms, term, cells[term])


@_loop
def _join(join: HostJoin, count: int, scratch: _Scratch, out: np.ndarray) -> None:
    """Adds the sum over the terms of left × other × rule."""
    lefts, others, shares, peak = scratch.lefts, scratch.others, scratch.shares, -inf
    for term in range(count):
        peak = max(peak, lefts.peaks[term] + others.peaks[term])
    if peak == -inf:
        return
    for term in range(count):
        below = lefts.peaks[term] + others.peaks[term] - peak
        shares[term] = exp(below) if below > LOG_FLOOR else FLOOR
    scratch.sums[:] = 0
    for in_logs in (False, True):
        _add_pairs(join, scratch, peak, out, in_logs)
        if in_logs or not _add_sums(scratch.sums, peak, join.rules, out):
            break


@_loop
def _add_pairs(join: HostJoin, scratch: _Scratch, peak: float, out: np.ndarray, in_logs: bool) -> None:
    lefts, others, shares = scratch.lefts, scratch.others, scratch.shares
    for left in range(len(lefts.ranges)):
        first, last = lefts.ranges[left, 0], lefts.ranges[left, 1]
        if not last:
            continue
        for pair in range(join.starts[left], join.starts[left + 1]):
            other = uint64(join.others[uint64(pair)])
            low, high = max(first, others.ranges[other, 0]), min(last, others.ranges[other, 1])
            if low >= high:
                continue
            # The first term apart, since beside a word it is the only one.
            total = _plain(lefts.values[left, low]) * _plain(others.values[other, low]) * shares[low]
            for term in range(uint64(low + 1), uint64(high)):
                total += _plain(lefts.values[left, term]) * _plain(others.values[other, term]) * shares[term]
            if total == 0:
                continue
            if not in_logs:
                _add_row(max(total, FLOOR), join.rules, pair, scratch.sums)
                continue
            exact = log(total) + peak
            if total < TRUSTED:
                exact = -inf
                for term in range(uint64(low), uint64(high)):
                    both = _log(lefts.values[left, term]) + _log(others.values[other, term])
                    exact = _plus(exact, both + lefts.peaks[term] + others.peaks[term])
            _redo_row(exact, join.rules, pair, scratch.sums, out)


@_loop
def _close(join: HostJoin, scratch: _Scratch, logs: np.ndarray) -> None:
    for stage in join.stages:
        if len(stage.values):
            _pack(logs, scratch.cell)
            _add_product(scratch.cell, stage, scratch.sums, logs)


@_loop
def _project(logs: np.ndarray, matrix: Matrix, scratch: _Scratch, cell: np.ndarray) -> None:
    if len(matrix.peaks):
        _pack(logs, scratch.cell)
        logs = scratch.logs
        logs[:] = -inf
        _add_product(scratch.cell, matrix, scratch.sums, logs)
    _pack(logs, cell)


@_loop
def _pack(logs: np.ndarray, cell: np.ndarray) -> None:
    peak, extent = -inf, 0
    for symbol in range(len(logs)):
        if logs[symbol] != -inf:
            peak, extent = max(peak, logs[symbol]), symbol + 1
    cell[0], cell[1] = peak, extent
    for symbol in range(extent):
        below = logs[symbol] - peak
        cell[HEADER + symbol] = 0.0 if below == -inf else below if below < LOG_FLOOR else exp(below)


@_loop
def _add_product(cell: np.ndarray, matrix: Matrix, sums: np.ndarray, out: np.ndarray) -> None:
    rows = range(min(int(cell[1]), len(matrix.starts) - 1))
    sums[:] = 0
    for row in rows:
        if cell[HEADER + row] != 0:
            _add_row(_plain(cell[HEADER + row]), matrix, row, sums)
    if _add_sums(sums, cell[0], matrix, out):
        for row in rows:
            if cell[HEADER + row] != 0:
                _redo_row(_log(cell[HEADER + row]) + cell[0], matrix, row, sums, out)


@_inlined
def _add_row(weight: float, matrix: Matrix, row: int, sums: np.ndarray) -> None:
    start, stop = uint64(matrix.starts[uint64(row)]), uint64(matrix.starts[uint64(row + 1)])
    if len(matrix.columns):
        for entry in range(start, stop):
            sums[uint64(matrix.columns[entry])] += weight * _plain(matrix.values[entry])
    else:
        for column in range(stop - start):
            sums[column] += weight * _plain(matrix.values[start + column])


@_loop
def _add_sums(sums: np.ndarray, peak: float, matrix: Matrix, out: np.ndarray) -> bool:
    """Leaves only the sums that are to be redone, and says if there are any."""
    doubtful = False
    for column in range(len(matrix.peaks)):
        if sums[column] < TRUSTED:
            doubtful |= sums[column] > 0
        else:
            out[column], sums[column] = _plus(out[column], log(sums[column]) + peak + matrix.peaks[column]), 0
    return doubtful


@_loop
def _redo_row(weight: float, matrix: Matrix, row: int, sums: np.ndarray, out: np.ndarray) -> None:
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        column = matrix.columns[entry] if len(matrix.columns) else entry - matrix.starts[row]
        if sums[column] > 0:
            out[column] = _plus(out[column], weight + _log(matrix.values[entry]) + matrix.peaks[column])


@_inlined
def _plain(value: float) -> float:
    return FLOOR if value < 0 else value


@_inlined
def _log(value: float) -> float:
    return value if value < 0 else log(value)


@_loop
def _plus(a: float, b: float) -> float:
    return b if a == -inf else np.logaddexp(a, b)


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    kind = types.CPointer(types.float64)
    return kind(address), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(kind)
    )
