"""The loops of the CPU path. A cell is one vector, with a lane for each sentence of a group."""

import math
from typing import Any, NamedTuple

import numpy as np

from pcfg_torch.kernels.recurrence.vector_math import log, reciprocal
from pcfg_torch.kernels.runtime.cpu import kernel
from pcfg_torch.kernels.runtime.simd import (
    exp,
    if_nonzero,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    pointer,
    smallest,
    splat,
    store,
)

Pointer = Any
Vector = Any

PLAIN, LOGS, MAXIMA = range(3)
_LOG_LIMIT = 345.0  # of a plain number; twice this fits float64, with room for sums
_LEAST, _MOST = math.exp(-_LOG_LIMIT), math.exp(_LOG_LIMIT)
_LOWEST = float(np.finfo(np.float64).min)

_loop = kernel(_nrt=False)  # counts no references
_inline = kernel(inline="always")


class Group(NamedTuple):
    rows: np.ndarray  # these two as in `Listing`
    terms: np.ndarray
    shortest: np.ndarray  # by cell, as from `shortest_lengths`
    sentences: np.ndarray
    longest: int
    mode: int
    values: np.ndarray  # [cell, lane]
    scratch: np.ndarray  # [term, lane]


@_loop
def shortest_lengths(rows: np.ndarray, terms: np.ndarray, possible: np.ndarray, shortest: np.ndarray) -> None:
    """Hands each total's length down to the cells that it is made of. A term with a zero in it needs none."""
    for row in range(len(rows) - 1, -1, -1):
        length = shortest[rows[row, 0]]
        for term in range(rows[row, 3], rows[row, 4]):
            left, right = rows[row, 1] + terms[term, 0], rows[row, 2] + terms[term, 1]
            if possible[left] and possible[right]:
                shortest[left], shortest[right] = min(shortest[left], length), min(shortest[right], length)


@_inline
def _is_unused(group: Group, row: int) -> bool:
    return group.shortest[group.rows[row, 0]] > group.longest


@_inline
def _factors(group: Group, cells: Pointer, row: int, term: int) -> tuple[Pointer, Pointer]:
    left, right = group.rows[row, 1] + group.terms[term, 0], group.rows[row, 2] + group.terms[term, 1]
    return cells + left * lanes(cells), cells + right * lanes(cells)


@_inline
def _sum(group: Group, row: int, first: int, last: int) -> tuple[Vector, Vector]:
    """A cell's terms, left in the scratch, and their sum. Logs are made plain numbers over their peak, also given."""
    cells, scratch = pointer(group.values), pointer(group.scratch)
    total, peak, width = splat(cells, 0.0), splat(cells, -np.inf), lanes(cells)
    if group.mode == PLAIN:
        for term in range(first, last):
            left, right = _factors(group, cells, row, term)
            store(scratch + (term - first) * width, load(left) * load(right))
            total = total + load(left) * load(right)
        return total, peak
    for term in range(first, last):
        left, right = _factors(group, cells, row, term)
        store(scratch + (term - first) * width, load(left) + load(right))
        peak = maximum(peak, load(left) + load(right))
    if group.mode == LOGS and last > first + 1:
        shift = splat(cells, -1.0) * maximum(peak, splat(cells, _LOWEST))
        for place in range(0, (last - first) * width, width):
            store(scratch + place, exp(load(scratch + place) + shift))
            total = total + load(scratch + place)
    return total, peak


@_inline
def _shares(group: Group, row: int, first: int, last: int) -> Vector:
    """Each term's share of its cell is the result times its place in the scratch."""
    one = splat(pointer(group.values), 1.0)
    if last == first + 1:  # a cell that is zero has no count to pass on
        store(pointer(group.scratch), one)
        return one
    total = _sum(group, row, first, last)[0]
    return reciprocal(if_nonzero(total, total, one))


@_loop
def _fill(table: np.ndarray, start: int, value: float) -> None:
    cells = pointer(table)
    for place in range(start * lanes(cells), table.size, lanes(cells)):
        store(cells + place, splat(cells, value))


@_loop
def _load(sentences: np.ndarray, leaves: np.ndarray, rest: float, table: np.ndarray) -> bool:
    """Returns whether these logs are all in the range of plain numbers."""
    in_range = True
    for cell in range(leaves.shape[1]):
        for lane in range(len(sentences)):
            table[cell, lane] = weight = leaves[sentences[lane], cell]
            in_range &= (abs(weight) < _LOG_LIMIT) | (weight == -np.inf)
    _fill(table, leaves.shape[1], rest)
    return in_range


@_loop
def inside(group: Group, leaves: np.ndarray) -> bool:
    """False if plain numbers left their range."""
    cells, plain = pointer(group.values), group.mode == PLAIN
    one = least = most = splat(cells, 1.0)
    if not _load(group.sentences, leaves, 0.0 if plain else -np.inf, group.values) and plain:
        return False
    for place in range(0, leaves.shape[1] * lanes(cells) if plain else 0, lanes(cells)):
        store(cells + place, exp(load(cells + place)))
    for row in range(len(group.rows)):
        if _is_unused(group, row):
            continue
        first, last = group.rows[row, 3], group.rows[row, 4]
        total, value = _sum(group, row, first, last)
        if plain:
            value = total
            least, most = minimum(least, if_nonzero(total, total, one)), maximum(most, total)
        elif group.mode == LOGS and last > first + 1:
            value = value + log(total)
        store(cells + group.rows[row, 0] * lanes(cells), value)
        if row % 256 == 0 and (smallest(least) < _LEAST or largest(most) > _MOST):
            return False
    return smallest(least) >= _LEAST and largest(most) <= _MOST


@_loop
def push(group: Group, leaves: np.ndarray, tangents: np.ndarray) -> None:
    """A cell's tangent, that of its log, is the mean of those of its terms."""
    _load(group.sentences, leaves, 0.0, tangents)
    shares, slopes, width = pointer(group.scratch), pointer(tangents), tangents.shape[1]
    for row in range(len(group.rows)):
        if _is_unused(group, row):
            continue
        first, last = group.rows[row, 3], group.rows[row, 4]
        scale, mean = _shares(group, row, first, last), splat(slopes, 0.0)
        for term in range(first, last):
            left, right = _factors(group, slopes, row, term)
            mean = mean + scale * load(shares + (term - first) * width) * (load(left) + load(right))
        store(slopes + group.rows[row, 0] * width, mean)


@_inline
def _add_to(factors: tuple[Pointer, Pointer], amount: Vector) -> None:
    store(factors[0], load(factors[0]) + amount)
    store(factors[1], load(factors[1]) + amount)


@_loop
def outside(
    group: Group,
    goals: np.ndarray,
    seeds: np.ndarray,
    counts: np.ndarray,
    tangents: np.ndarray,
    found: np.ndarray,
) -> None:
    """Shares out `counts[0]` from the top, and if there is a `counts[1]`, their derivative along the tangents.

    The last of these, for the weights, goes to the group's rows of `found`.
    """
    _fill(counts, 0, 0.0)
    for lane in range(len(group.sentences)):
        counts[0, goals[group.sentences[lane]], lane] = seeds[group.sentences[lane]]
    shares, slopes, used = pointer(group.scratch), pointer(tangents), pointer(counts)
    changes, width = used + tangents.size, lanes(used)
    for row in range(len(group.rows) - 1, -1, -1):
        if _is_unused(group, row):
            continue
        first, last = group.rows[row, 3], group.rows[row, 4]
        scale, own = _shares(group, row, first, last), group.rows[row, 0] * width
        count = load(used + own)
        for term in range(first, last):
            share = scale * load(shares + (term - first) * width)
            _add_to(_factors(group, used, row, term), share * count)
        if len(counts) == 2:
            change, less_mean = load(changes + own), splat(used, -1.0) * load(slopes + own)
            for term in range(first, last):
                left, right = _factors(group, slopes, row, term)
                amount = change + count * (load(left) + load(right) + less_mean)
                share = scale * load(shares + (term - first) * width)
                _add_to(_factors(group, changes, row, term), share * amount)
    for lane in range(len(group.sentences)):
        for cell in range(found.shape[1]):
            found[group.sentences[lane], cell] = counts[-1, cell, lane]
