"""A recurrence as arrays of offsets, for loops and walks. Its size is that of the tables, not of the sums."""

from functools import lru_cache
from importlib import import_module
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.strided.recurrence import Recurrence

_MOST_CELLS_KEPT = 2**18


class Listing(NamedTuple):
    """A row's cell is the sum, over its step's terms, of `cells[left + term[0]] * cells[right + term[1]]`."""

    steps: np.ndarray  # (first row, last row + 1, rows for each start, first term, last term + 1)
    rows: np.ndarray  # (cell, left, right, step)
    terms: np.ndarray
    row_of: np.ndarray  # by cell; -1 for weights and zeros


class Derivations(NamedTuple):
    sentences: np.ndarray  # by derivation, in order
    sizes: np.ndarray  # likewise
    cells: np.ndarray  # those of the first derivation, then those of the second, ...


class Filled(NamedTuple):
    """Log-weights on the host. Sentence b has the cells `values[group[b], :, lane[b]]`."""

    listing: Listing
    values: np.ndarray
    group: np.ndarray
    lane: np.ndarray
    goal: np.ndarray  # the cell of each sentence's total

    @classmethod
    def from_tables(cls, recurrence: Recurrence, tables: list[Tensor], lengths: Tensor) -> "Filled":
        """From tables [B, cells] on any device, in one copy."""
        values, rows = torch.cat(tables, 1).cpu().double().numpy(), np.arange(len(lengths))
        goal = recurrence.total.cells.start + lengths.numpy()
        return cls(listing(recurrence), values[..., None], rows, 0 * rows, goal)

    def drawn(self, k: int, seed: int) -> Derivations:
        """From tables filled in the log semiring."""
        seeds = np.random.SeedSequence(seed).generate_state(len(self.goal), np.uint64)
        return Derivations(*import_module(f"{__package__}.walks").draw(self, k, seeds))

    def ranked(self, k: int) -> Derivations:
        """From tables filled in the max semiring."""
        return Derivations(*import_module(f"{__package__}.walks").rank(self, k))


def listing(recurrence: Recurrence) -> Listing:
    return (_kept if recurrence.size < _MOST_CELLS_KEPT else _listed)(recurrence)


def _offsets(first: np.ndarray, sizes: tuple[int, ...], strides: np.ndarray) -> np.ndarray:
    offsets = first[None]
    for size, stride in zip(sizes, strides, strict=True):
        moves = np.arange(size, dtype=np.int32)[:, None] * stride
        offsets = (offsets[:, None] + moves).reshape(-1, len(first))
    return offsets


def _listed(recurrence: Recurrence) -> Listing:
    steps, rows, terms, row, term = [], [], [], 0, 0
    for number, (*windows, sizes, kept, by_start) in enumerate(recurrence.steps):
        first = np.array([*(window.offset for window in windows), number], np.int32)
        strides = np.array([*(window.strides for window in windows), [0] * len(sizes)], np.int32).T
        rows.append(_offsets(first, sizes[:kept], strides[:kept]))
        terms.append(_offsets(np.zeros(2, np.int32), sizes[kept:], strides[kept:, 1:3]))
        per_start = len(rows[-1]) // sizes[0] if by_start else 0
        steps.append((row, row := row + len(rows[-1]), per_start, term, term := term + len(terms[-1])))
    listed, row_of = np.concatenate(rows), np.full(recurrence.size, -1, np.int32)
    row_of[listed[:, 0]] = np.arange(len(listed), dtype=np.int32)
    return Listing(np.array(steps), listed, np.concatenate(terms), row_of)


_kept = lru_cache(maxsize=64)(_listed)
