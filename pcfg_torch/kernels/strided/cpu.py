"""A recurrence in float64, exact for any weights, with one sentence in each lane of a vector.

Sentences of like length share a vector, and each group stops at its own longest. A group runs on plain numbers,
and again in logs if any of them is so large or small that a product of two could leave float64.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import in_parallel
from pcfg_torch.kernels.runtime.simd import VECTOR_BYTES
from pcfg_torch.kernels.strided import loops
from pcfg_torch.kernels.strided.buffer import Slope, in_shape_of
from pcfg_torch.kernels.strided.listing import Filled, listing
from pcfg_torch.kernels.strided.loops import LOGS, MAXIMA, PLAIN, Group
from pcfg_torch.kernels.strided.recurrence import Recurrence

_LANES = VECTOR_BYTES // 8
_MOST_IDLE_BYTES = 2**27  # in the lanes that a small batch leaves empty


def _aligned(*shape: int) -> np.ndarray:
    memory = np.empty(math.prod(shape) + _LANES)
    return memory[-memory.ctypes.data // 8 % _LANES :][: math.prod(shape)].reshape(shape)


class LanePass:
    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence, mode: int = PLAIN) -> None:
        self.weights, self.recurrence, self.listing = weights, recurrence, listing(recurrence)
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)
        order = np.argsort(-lengths.numpy(), kind="stable")
        self.sentences = np.pad(order, (0, -len(order) % _LANES), "edge").reshape(-1, _LANES)
        self.unused = recurrence.longest - lengths.numpy()[self.sentences[:, 0]]
        self.group, self.lane = np.divmod(np.argsort(order), _LANES)
        self.goal = recurrence.total.cells.start + lengths.numpy()
        self.values = _aligned(len(self.sentences), recurrence.size, _LANES)
        self.modes, leaves = np.full(len(self.sentences), mode), self._leaves(weights)

        def fill(number: int, group: Group, _: np.ndarray) -> None:
            if not loops.inside(group, leaves):
                self.modes[number] = LOGS
                loops.inside(group._replace(mode=LOGS), leaves)

        self._each_group(fill)
        totals = self.values[self.group, self.goal, self.lane]
        with np.errstate(divide="ignore"):
            np.log(totals, out=totals, where=self.modes[self.group] == PLAIN)
        self.log_partition = torch.from_numpy(totals)

    def _each_group(self, work: Callable[[int, Group, np.ndarray], None], tables: int = 0) -> None:
        """`work` also gets so many spare tables, which a thread's groups share."""
        threads = min(torch.get_num_threads(), len(self.sentences))
        most_terms = (self.listing.steps[:, 4] - self.listing.steps[:, 3]).max()

        def run(thread: int) -> None:
            scratch, spare = _aligned(most_terms, _LANES), _aligned(tables, *self.values.shape[1:])
            for i in range(thread, len(self.sentences), threads):
                own = self.sentences[i], self.unused[i], self.modes[i], self.values[i]
                work(i, Group(*self.listing[:3], *own, scratch), spare)

        in_parallel(run, range(threads))

    def _leaves(self, given: Weights) -> np.ndarray:
        """[B, the cells of the weights], 0 where not given."""
        leaves = np.zeros((len(self.goal), self.recurrence.total.cells.start))
        for name, weight in given.items():
            table = self.recurrence.weights[name]
            leaves[:, table.cells] = weight.numpy().reshape(-1, table.size)
        return leaves

    def gradients(self, seed: Tensor, names: Collection[str], tangents: np.ndarray | None = None) -> Weights:
        seeds, leaves = seed.double().numpy(), np.empty((len(seed), self.recurrence.total.cells.start))
        orders, slopes = (1, self.values) if tangents is None else (2, tangents)
        self._each_group(
            lambda i, group, counts: loops.outside(group, self.goal, seeds, counts, slopes[i], leaves), orders
        )
        found, tables = torch.from_numpy(leaves), self.recurrence.weights
        return {name: in_shape_of(self.weights[name], found[:, tables[name].cells]) for name in names}

    def along(self, tangents: Weights) -> Slope:
        leaves, slopes = self._leaves(tangents), _aligned(*self.values.shape)
        self._each_group(lambda i, group, _: loops.push(group, leaves, slopes[i]))
        return Slope(self, torch.from_numpy(slopes[self.group, self.goal, self.lane]), slopes)


def _fits(lengths: Tensor, recurrence: Recurrence) -> bool:
    return (_LANES - len(lengths)) * recurrence.size * 8 <= _MOST_IDLE_BYTES


def inside_pass(weights: Weights, lengths: Tensor, backend: Any, recurrence: Recurrence) -> LanePass | None:
    return LanePass(weights, lengths, recurrence) if _fits(lengths, recurrence) else None


def filled(weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool) -> Filled | None:
    if not _fits(lengths, recurrence):
        return None
    done = LanePass(weights, lengths, recurrence, MAXIMA if best else LOGS)
    return Filled(done.listing, done.values, done.group, done.lane, done.goal)
