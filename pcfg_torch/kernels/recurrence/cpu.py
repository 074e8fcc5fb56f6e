"""A recurrence in float64, exact for any weights, with one sentence in each lane of a vector.

Sentences of like length share a vector, and each group stops at its own longest. A group runs on plain numbers,
and again in logs if any of them is so large or small that a product of two could leave float64.
"""

import math
from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.recurrence import loops, walk_loops
from pcfg_torch.kernels.recurrence.buffer import Slope, by_sentence, in_shape_of
from pcfg_torch.kernels.recurrence.listing import Derivations, kept_if_small, on_host
from pcfg_torch.kernels.recurrence.loops import LOGS, MAXIMA, PLAIN, Group
from pcfg_torch.kernels.recurrence.tensor import LogPass
from pcfg_torch.kernels.recurrence.walks import sentence_seeds
from pcfg_torch.kernels.runtime.cpu import in_parallel
from pcfg_torch.kernels.runtime.simd import VECTOR_BYTES
from pcfg_torch.recurrence import Recurrence

_LANES = VECTOR_BYTES // 8
_MOST_IDLE_BYTES = 2**27  # in the lanes that a small batch leaves empty


def _aligned(*shape: int) -> np.ndarray:
    memory = np.empty(math.prod(shape) + _LANES)
    return memory[-memory.ctypes.data // 8 % _LANES :][: math.prod(shape)].reshape(shape)


@kept_if_small
def _shortest_lengths(recurrence: Recurrence) -> np.ndarray:
    """By cell, the least length whose total depends on it."""
    rows, terms, row_of, _ = on_host(recurrence)
    possible, shortest = row_of >= 0, np.full(recurrence.size, recurrence.longest + 1, np.int32)
    possible[: recurrence.total.cells.start] = True
    shortest[recurrence.total.cells] = np.arange(recurrence.longest + 1)
    loops.shortest_lengths(rows, terms, possible, shortest)
    return shortest


class LanePass:
    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence, mode: int = PLAIN) -> None:
        self.weights, self.recurrence, self.listing = weights, recurrence, on_host(recurrence)
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)
        order = np.argsort(-lengths.numpy(), kind="stable")
        self.sentences = np.pad(order, (0, -len(order) % _LANES), "edge").reshape(-1, _LANES)
        self.longest = lengths.numpy()[self.sentences[:, 0]]
        all_needed = self.longest[-1] == recurrence.longest
        self.shortest = np.zeros(recurrence.size, np.int32) if all_needed else _shortest_lengths(recurrence)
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
        rows, terms, _, most_terms = self.listing

        def run(thread: int) -> None:
            scratch, spare = _aligned(most_terms, _LANES), _aligned(tables, *self.values.shape[1:])
            for i in range(thread, len(self.sentences), threads):
                own = self.sentences[i], self.longest[i], self.modes[i], self.values[i]
                work(i, Group(rows, terms, self.shortest, *own, scratch), spare)

        in_parallel(run, range(threads))

    def _leaves(self, given: Weights) -> np.ndarray:
        """[B, the cells of the weights], 0 where not given."""
        leaves = np.zeros((len(self.goal), self.recurrence.total.cells.start))
        for name, weight in given.items():
            table = self.recurrence.weights[name]
            leaves[:, table.cells] = by_sentence(weight, table.size).numpy()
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


def inside_pass(
    weights: Weights, lengths: Tensor, backend: Backend, recurrence: Recurrence
) -> LanePass | None:
    return LanePass(weights, lengths, recurrence) if _fits(lengths, recurrence) else None


def _filled(weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool) -> walk_loops.Filled:
    if _fits(lengths, recurrence):
        done = LanePass(weights, lengths, recurrence, MAXIMA if best else LOGS)
        return walk_loops.Filled(done.listing, done.values, done.group, done.lane, done.goal)
    values, rows = LogPass(weights, lengths, recurrence, best).values.cells.numpy(), np.arange(len(lengths))
    goal = recurrence.total.cells.start + lengths.numpy()
    return walk_loops.Filled(on_host(recurrence), values[..., None], rows, 0 * rows, goal)


def ranked(weights: Weights, lengths: Tensor, recurrence: Recurrence, k: int) -> Derivations:
    return Derivations(*walk_loops.rank(_filled(weights, lengths, recurrence, best=True), k))


def drawn(weights: Weights, lengths: Tensor, recurrence: Recurrence, k: int, seed: int) -> Derivations:
    filled = _filled(weights, lengths, recurrence, best=False)
    return Derivations(*walk_loops.draw(filled, k, sentence_seeds(seed, len(lengths))))
