"""A recurrence as arrays of offsets, for loops and walks. Its size is that of the tables, not of the sums."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, wraps
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.recurrence import Recurrence
from pcfg_torch.recurrence.steps import Step

Array = TypeVar("Array", np.ndarray, Tensor)
Result = TypeVar("Result")

_MOST_CELLS_KEPT = 2**18


class Listing(NamedTuple, Generic[Array]):
    """A row's cell is the sum, over its terms, of `cells[left + term[0]] * cells[right + term[1]]`."""

    rows: Array  # (cell, left, right, first term, last term + 1), step by step
    terms: Array
    row_of: Array  # by cell; -1 for weights and zeros
    most_terms: int


class Derivations(NamedTuple):
    sentences: np.ndarray  # by derivation, in order
    sizes: np.ndarray  # likewise
    cells: np.ndarray  # those of the first derivation, then those of the second, ...

    @classmethod
    def of(cls, sentences: np.ndarray, cells: Sequence[np.ndarray]) -> "Derivations":
        return cls(sentences, np.array([*map(len, cells)], int), np.concatenate([np.zeros(0, int), *cells]))


def is_small(recurrence: Recurrence) -> bool:
    return recurrence.size < _MOST_CELLS_KEPT


def kept_if_small(function: Callable[..., Result]) -> Callable[..., Result]:
    """Caches a function of a recurrence, until that gains a step or a table."""
    cached = lru_cache(maxsize=128)(lambda _, *arguments: function(*arguments))

    @wraps(function)
    def call(recurrence: Recurrence, *rest: Hashable) -> Result:
        if not is_small(recurrence):
            return function(recurrence, *rest)
        return cached((len(recurrence.steps), recurrence.size), recurrence, *rest)

    return call


@kept_if_small
def on_host(recurrence: Recurrence) -> Listing[np.ndarray]:
    return _listed(recurrence.steps, recurrence.size, np, "cpu")


def on_device(recurrence: Recurrence, steps: Sequence[Step], device: torch.device) -> Listing[Tensor]:
    """Of the steps in this order. A large one is made where it is used, and a small one sent whole."""
    if not is_small(recurrence):
        return _listed(steps, recurrence.size, torch, device)
    *arrays, most_terms = _listed(steps, recurrence.size, np, "cpu")
    rows, terms, row_of = (torch.from_numpy(array).to(device) for array in arrays)
    return Listing(rows, terms, row_of, most_terms)


def _listed(steps: Sequence[Step], size: int, xp: Any, device: torch.device | str) -> Listing[Any]:
    """`xp` is NumPy or torch."""
    kind = {"dtype": xp.int32, "device": device}
    # For each step its first row, and then how each axis moves that.
    table, term = [], 0
    for step in steps:
        table.append((*(window.offset for window in step[:3]), term, term := term + step.terms))
        table += [(*moves, 0, 0) for moves in zip(*(window.strides for window in step[:3]), strict=True)]
    moves = iter(xp.asarray(np.array(table, np.int32).reshape(-1, 5), **kind))
    counting = xp.arange(max((size for step in steps for size in step.sizes), default=0), **kind)[:, None]

    def spread(first: Any, sizes: Sequence[int], columns: slice) -> Any:
        for size in sizes:
            move = next(moves)[columns]
            first = (first[:, None] + counting[:size] * move).reshape(-1, len(move)) if size > 1 else first
        return first

    rows, terms, origin = [xp.zeros((0, 5), **kind)], [xp.zeros((0, 2), **kind)], xp.zeros((1, 2), **kind)
    for step in steps:
        rows.append(spread(next(moves)[None], step.sizes[: step.kept], slice(None)))
        terms.append(spread(origin, step.sizes[step.kept :], slice(1, 3)))
    listed, row_of = xp.concatenate(rows), xp.full((size,), -1, **kind)
    row_of[listed[:, 0]] = xp.arange(len(listed), **kind)
    return Listing(listed, xp.concatenate(terms), row_of, max((step.terms for step in steps), default=1))
