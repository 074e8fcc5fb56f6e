"""Exact products of log-weights, made in plain numbers.

A weight that is not zero counts as `FLOOR` at least, relative to its peak. So a sum is 0 only if it has no term, one
above `TRUSTED` is exact, and the few between are redone in logs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from typing import NamedTuple

from torch import Tensor

from pcfg_torch.semirings import LOG

FLOOR, TRUSTED = 1e-100, 1e-75

_doubts: ContextVar[list[Tensor] | None] = ContextVar("doubts", default=None)


class Factor(NamedTuple):
    """Float64 logs, and the same weights relative to their peaks along the axis that is summed."""

    logs: Tensor
    values: Tensor
    peaks: Tensor


def peak_of(logs: Tensor, dim: int) -> Tensor:
    """A constant to shift by."""
    return logs.detach().amax(dim, keepdim=True).nan_to_num(neginf=0.0)


def factor(logs: Tensor, dim: int) -> Factor:
    peaks = peak_of(logs, dim)
    return Factor(logs, (logs - peaks).exp().add(logs > -inf, alpha=FLOOR), peaks)


def product(a: Factor, b: Factor) -> Tensor:
    """The logs of `a @ b`, where `b` is one matrix or has the batch axes of `a`."""
    batched = b.values.dim() > 2
    if batched and 1 in (a.values.shape[-2], *b.values.shape[-2:]):  # on CUDA, bmm would need a C compiler
        sums = (a.values[..., None] * b.values[..., None, :, :]).sum(-2)
    else:
        sums = a.values @ b.values
    small, peaks = sums < TRUSTED, a.peaks + (b.peaks if batched else b.peaks[0])
    doubts = _doubts.get()
    if doubts is None and not small.any():
        return sums.log() + peaks
    logs, doubtful = (sums.masked_fill(small, 1).log() + peaks).masked_fill(small, -inf), small & (sums > 0)
    if doubts is not None:
        doubts.append(doubtful.any())
        return logs
    *row, column = where = doubtful.nonzero(as_tuple=True)
    if not len(column):
        return logs
    columns = b.logs.mT[*(row[:-1] if batched else ()), column]
    return logs.index_put(where, LOG.sum(a.logs[tuple(row)] + columns, -1))


@contextmanager
def deferred_doubts() -> Iterator[list[Tensor]]:
    """In the block no product waits for its device. Each adds to the list whether it left a sum to redo."""
    doubts: list[Tensor] = []
    token = _doubts.set(doubts)
    try:
        yield doubts
    finally:
        _doubts.reset(token)
