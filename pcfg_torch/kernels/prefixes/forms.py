"""What the paths of prefixes take and give."""

from collections.abc import Callable
from math import inf, log
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pcfg_torch.kernels.passes import Pass
from pcfg_torch.kernels.prefixes.products import FLOOR

LOG_FLOOR = log(FLOOR)


class Matrix(NamedTuple):
    """Row r is at `starts[r]:starts[r + 1]`, and has every column if `columns` is empty.

    A value is a weight relative to its column's peak; where that is below `FLOOR` but not zero, it is the log.
    """

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    peaks: np.ndarray

    @classmethod
    def of(cls, starts: Tensor, columns: Tensor, relative_logs: Tensor, peaks: Tensor) -> "Matrix":
        tiny = (relative_logs < LOG_FLOOR) & (relative_logs > -inf)
        parts = starts, columns.int(), torch.where(tiny, relative_logs, relative_logs.exp()), peaks
        return cls(*(part.flatten().contiguous().numpy(force=True) for part in parts))


NO_MATRIX = Matrix(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), np.empty(0))


class HostJoin(NamedTuple):
    """A rule set's `Join`, then the stages of a closure. The pairs of left symbol s are `starts[s]:starts[s + 1]`."""

    of_left: Matrix
    of_other: Matrix
    starts: np.ndarray
    others: np.ndarray
    rules: Matrix
    stages: tuple[Matrix, ...]


class Forward(NamedTuple):
    """Logs in float64. `wholes` are the inside weights of the spans that start a sentence and end at 1, 2, ..."""

    forward: Float[Tensor, "batch n+1 S"]
    wholes: Float[Tensor, "batch n S"]
    doubtful: Bool[Tensor, " batch"] | None = None


class Job(NamedTuple):
    """The forward weights that a batch needs. Its parts are functions, since a path calls for only some."""

    lengths: Tensor
    first: Float[Tensor, " S"]
    inside: Callable[[], Float[Tensor, "batch start end S"]]
    recurrence: Callable[[Tensor], Forward]  # from `inside`
    dense: Callable[[], tuple[Pass | None, Float[Tensor, "S S"]]] | None = None  # with the left corners
    sparse: Callable[[], HostJoin] | None = None


class HostGrammar(NamedTuple):
    up: HostJoin  # to a parent, and the unary chains above it
    down: HostJoin  # to a right child, and its left corners
    root: np.ndarray
    word_totals: np.ndarray
    log_total: float


class Columns(NamedTuple):
    """One sentence so far, on the host. Nothing here is ever written again, so longer prefixes share it."""

    log_prob: np.ndarray
    next_preterminals: np.ndarray
    forward: np.ndarray  # after its last word
    cells: tuple[Tensor, ...] = ()  # by end, then start: as left children
    parents: np.ndarray | None = None  # the forward weights before each word, as parents
