"""A recurrence in float64 logs, exact for any weights, with one sentence in each lane of a vector.

Sentences of like length share a vector, and each group stops at its own longest.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import in_parallel, kernel, workspace
from pcfg_torch.kernels.runtime.simd import VECTOR_BYTES, exp, lanes, load, maximum, pointer, splat, store
from pcfg_torch.kernels.strided.listing import Filled, Listing, listing
from pcfg_torch.kernels.strided.recurrence import Recurrence
from pcfg_torch.kernels.strided.tensor import Slope, in_shape_of
from pcfg_torch.kernels.strided.vector_math import log, reciprocal

_LANES = VECTOR_BYTES // 8
_MOST_IDLE_BYTES = 2**27  # in the lanes that a small batch leaves empty
_LOWEST = float(np.finfo(np.float64).min)


@kernel(inline="always")
def _factors(cells: Any, rows: np.ndarray, terms: np.ndarray, row: int, term: int) -> tuple[Any, Any]:
    width = lanes(cells)
    return cells + (rows[row, 1] + terms[term, 0]) * width, cells + (rows[row, 2] + terms[term, 1]) * width


@kernel(inline="always")
def _peak(cells: Any, rows: np.ndarray, terms: np.ndarray, row: int, first: int, last: int, out: Any) -> Any:
    """Leaves the terms in `out`."""
    peak = splat(cells, -np.inf)
    for term in range(first, last):
        left, right = _factors(cells, rows, terms, row, term)
        score = load(left) + load(right)
        store(out + (term - first) * lanes(cells), score)
        peak = maximum(peak, score)
    return peak


@kernel(inline="always")
def _exponentiate(scores: Any, count: int, peak: Any) -> Any:
    """Over their peak and in place; returns their sum, which is 0 or at least 1."""
    shift, total = splat(scores, -1.0) * maximum(peak, splat(scores, _LOWEST)), splat(scores, 0.0)
    for place in range(0, count * lanes(scores), lanes(scores)):
        share = exp(load(scores + place) + shift)
        store(scores + place, share)
        total = total + share
    return total


@kernel(inline="always")
def _shares(
    cells: Any, rows: np.ndarray, terms: np.ndarray, row: int, first: int, last: int, out: Any
) -> Any:
    """Each term's share of its cell is the result times its entry of `out`."""
    one = splat(cells, 1.0)
    if last == first + 1:  # a cell that is zero has no count to pass on
        store(out, one)
        return one
    peak = _peak(cells, rows, terms, row, first, last, out)
    return reciprocal(maximum(one, _exponentiate(out, last - first, peak)))


@kernel
def _load(leaves: np.ndarray, sentences: np.ndarray, rest: float, cells: np.ndarray) -> None:
    for cell in range(leaves.shape[1]):
        for lane in range(len(sentences)):
            cells[cell, lane] = leaves[sentences[lane], cell]
    for cell in range(leaves.shape[1], len(cells)):
        store(pointer(cells) + cell * len(sentences), splat(pointer(cells), rest))


@kernel
def _inside(listed: Listing, unused: int, values: np.ndarray, scratch: np.ndarray, best: bool) -> None:
    steps, rows, terms, _ = listed
    cells, scores = pointer(values), pointer(scratch)
    for step in range(len(steps)):
        first, last = steps[step, 3], steps[step, 4]
        for row in range(steps[step, 0], steps[step, 1] - unused * steps[step, 2]):
            value = _peak(cells, rows, terms, row, first, last, scores)
            if last > first + 1 and not best:
                value = value + log(_exponentiate(scores, last - first, value))
            store(cells + rows[row, 0] * lanes(cells), value)


@kernel
def _push(
    listed: Listing, unused: int, values: np.ndarray, scratch: np.ndarray, tangents: np.ndarray
) -> None:
    """A cell's tangent is the mean of those of its terms."""
    steps, rows, terms, _ = listed
    cells, shares, slopes, width = pointer(values), pointer(scratch), pointer(tangents), values.shape[1]
    for step in range(len(steps)):
        first, last = steps[step, 3], steps[step, 4]
        for row in range(steps[step, 0], steps[step, 1] - unused * steps[step, 2]):
            scale, mean = _shares(cells, rows, terms, row, first, last, shares), splat(cells, 0.0)
            for term in range(first, last):
                left, right = _factors(slopes, rows, terms, row, term)
                mean = mean + load(shares + (term - first) * width) * (load(left) + load(right))
            store(slopes + rows[row, 0] * width, scale * mean)


@kernel(inline="always")
def _add_to(factors: tuple[Any, Any], amount: Any) -> None:
    store(factors[0], load(factors[0]) + amount)
    store(factors[1], load(factors[1]) + amount)


@kernel
def _outside(
    listed: Listing,
    unused: int,
    values: np.ndarray,
    scratch: np.ndarray,
    counts: np.ndarray,
    tangents: np.ndarray,
) -> None:
    """Shares out `counts[0]` from the top. If there is a `counts[1]`, it gets their derivative along the tangents."""
    steps, rows, terms, _ = listed
    cells, shares, slopes, width = pointer(values), pointer(scratch), pointer(tangents), values.shape[1]
    used, changes = pointer(counts), pointer(counts) + values.size
    for step in range(len(steps) - 1, -1, -1):
        first, last = steps[step, 3], steps[step, 4]
        for row in range(steps[step, 0], steps[step, 1] - unused * steps[step, 2]):
            scale, own = _shares(cells, rows, terms, row, first, last, shares), rows[row, 0] * width
            count = scale * load(used + own)
            for term in range(first, last):
                _add_to(_factors(used, rows, terms, row, term), load(shares + (term - first) * width) * count)
            if len(counts) == 2:
                change, less_mean = scale * load(changes + own), splat(cells, -1.0) * load(slopes + own)
                for term in range(first, last):
                    left, right = _factors(slopes, rows, terms, row, term)
                    amount = change + count * (load(left) + load(right) + less_mean)
                    share = load(shares + (term - first) * width)
                    _add_to(_factors(changes, rows, terms, row, term), share * amount)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    memory = np.empty(math.prod(shape) + _LANES)
    return memory[-memory.ctypes.data // 8 % _LANES :][: math.prod(shape)].reshape(shape)


class LanePass:
    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool = False) -> None:
        self.weights, self.recurrence, self.listing = weights, recurrence, listing(recurrence)
        self.lengths, self.inexact = lengths.numpy(), torch.zeros_like(lengths, dtype=torch.bool)
        order = np.argsort(-self.lengths, kind="stable")
        self.groups = np.append(order, [order[-1]] * (-len(order) % _LANES)).astype(int).reshape(-1, _LANES)
        self.group, self.lane = np.divmod(np.argsort(order), _LANES)
        self.goal = recurrence.total.cells.start + self.lengths
        self.values = _aligned((len(self.groups), recurrence.size, _LANES))
        leaves = self._leaves(weights)

        def work(group: int, unused: int, scratch: np.ndarray) -> None:
            _load(leaves, self.groups[group], -np.inf, self.values[group])
            _inside(self.listing, unused, self.values[group], scratch, best)

        self._each_group(work)
        self.log_partition = self._at_goals(self.values)

    def _at_goals(self, cells: np.ndarray) -> Tensor:
        return torch.from_numpy(cells[self.group, self.goal, self.lane])

    def _each_group(self, work: Callable[[int, int, np.ndarray], None]) -> None:
        """`work` gets the group, how many positions its sentences leave unused, and scratch memory."""
        threads = min(torch.get_num_threads(), len(self.groups))
        unused = (self.recurrence.longest - self.lengths[self.groups[:, 0]]).tolist()
        most_terms = (self.listing.steps[:, 4] - self.listing.steps[:, 3]).max()

        def run(thread: int) -> None:
            scratch = _aligned((most_terms, _LANES))
            for group in range(thread, len(self.groups), threads):
                work(group, unused[group], scratch)

        in_parallel(run, range(threads))

    def _leaves(self, given: Weights) -> np.ndarray:
        """[B, the cells of the weights], 0 where not given."""
        leaves = np.zeros((len(self.lengths), self.recurrence.total.cells.start))
        for name, weight in given.items():
            cells = self.recurrence.weights[name].cells
            leaves[:, cells] = weight.numpy().reshape(-1, cells.stop - cells.start)
        return leaves

    def gradients(self, seed: Tensor, names: Collection[str], tangents: np.ndarray | None = None) -> Weights:
        seeds, goals = np.zeros(self.groups.shape), self.goal[self.groups]
        seeds[self.group, self.lane] = seed.numpy()
        leaves = np.empty((*self.groups.shape, self.recurrence.total.cells.start), seed.numpy().dtype)
        orders, slopes = (1, self.values) if tangents is None else (2, tangents)

        def work(group: int, unused: int, scratch: np.ndarray) -> None:
            with workspace(self.values.dtype, counts=(orders, *self.values.shape[1:])) as space:
                counts = space["counts"]
                counts.fill(0)
                counts[0, goals[group], range(_LANES)] = seeds[group]
                _outside(self.listing, unused, self.values[group], scratch, counts, slopes[group])
                leaves[group] = counts[-1, : leaves.shape[2]].T

        self._each_group(work)
        found = {name: leaves[self.group, self.lane, self.recurrence.weights[name].cells] for name in names}
        return {name: in_shape_of(self.weights[name], torch.from_numpy(own)) for name, own in found.items()}

    def along(self, tangents: Weights) -> Slope:
        leaves, slopes = self._leaves(tangents), _aligned(self.values.shape)

        def work(group: int, unused: int, scratch: np.ndarray) -> None:
            _load(leaves, self.groups[group], 0.0, slopes[group])
            _push(self.listing, unused, self.values[group], scratch, slopes[group])

        self._each_group(work)
        return Slope(self, self._at_goals(slopes), slopes)


def _fits(lengths: Tensor, recurrence: Recurrence) -> bool:
    return (_LANES - len(lengths)) * recurrence.size * 8 <= _MOST_IDLE_BYTES


def inside_pass(weights: Weights, lengths: Tensor, backend: Any, recurrence: Recurrence) -> LanePass | None:
    return LanePass(weights, lengths, recurrence) if _fits(lengths, recurrence) else None


def filled(weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool) -> Filled | None:
    if not _fits(lengths, recurrence):
        return None
    done = LanePass(weights, lengths, recurrence, best)
    return Filled(done.listing, done.values, done.group, done.lane, done.goal)
