"""Matrices of log-weights, whole or as lists of entries: products, linear systems and sums over paths."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.prefixes.forms import Matrix
from pcfg_torch.kernels.prefixes.products import Factor, factor, peak_of, product
from pcfg_torch.semirings import LOG, MAX

_MOST_DENSE_UNKNOWNS = 300  # a longer list of equations goes to a sparse solver

Solve = Callable[[Tensor], Tensor]


class LogMatrix(ABC):
    """Float64 log-weights from rows to columns. As a graph, row i and column i are the same symbol."""

    shape: tuple[int, int]
    logs: Tensor

    @abstractmethod
    def apply(self, vectors: Float[Tensor, "*batch rows"]) -> Float[Tensor, "*batch columns"]:
        """`vectors @ matrix`, in logs."""

    @property
    @abstractmethod
    def transposed(self) -> LogMatrix: ...

    @abstractmethod
    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """Rows, columns and log-weights."""

    @abstractmethod
    def looked_up(self, columns: Int[Tensor, "*batch"]) -> Float[Tensor, "*batch rows"]:
        """These columns. One past the last is all zeros."""

    @abstractmethod
    def scaled(self, rows: Tensor, columns: Tensor) -> LogMatrix:
        """With a log-factor on each row and on each column."""

    @abstractmethod
    def solver(self) -> Solve:
        """From b to the x with x = b + matrix @ x, among the rows' symbols. Plain numbers; differentiable in b."""

    @abstractmethod
    def path_stages(self) -> list[LogMatrix]:
        """Matrices whose (I + M₁)(I + M₂)... sums all paths. No row may sum to more than 1."""

    @abstractmethod
    def on_host(self) -> Matrix:
        """As the CPU's kernels read it."""

    def relative_to(self, totals: Tensor) -> LogMatrix:
        """Each entry times its column's total over its row's. Symbols with no total drop out."""
        return self.scaled(reciprocal(totals)[: self.shape[0]], totals)


class DenseMatrix(LogMatrix):
    def __init__(self, logs: Float[Tensor, "rows columns"]) -> None:
        self.logs, self.shape = logs.double(), (logs.shape[0], logs.shape[1])

    @cached_property
    def _factor(self) -> Factor:
        with torch.enable_grad():  # it is kept for later calls, which may want gradients
            return factor(self.logs, 0)

    def apply(self, vectors: Tensor) -> Tensor:
        return product(factor(vectors, -1), self._factor)

    def on_host(self) -> Matrix:
        starts, peaks = torch.arange(self.shape[0] + 1) * self.shape[1], peak_of(self.logs, 0)
        return Matrix.of(starts, starts[:0], self.logs - peaks, peaks)

    @cached_property
    def transposed(self) -> DenseMatrix:
        with torch.enable_grad():
            return DenseMatrix(self.logs.T)

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        rows, columns = (self.logs > -inf).nonzero(as_tuple=True)
        return rows, columns, self.logs[rows, columns]

    def looked_up(self, columns: Tensor) -> Tensor:
        beyond = columns == self.shape[1]
        return self.logs.T[columns.masked_fill(beyond, 0)].masked_fill(beyond[..., None], -inf)

    def scaled(self, rows: Tensor, columns: Tensor) -> DenseMatrix:
        return DenseMatrix(self.logs + rows[:, None] + columns)

    def solver(self) -> Solve:
        return _dense_solver(self.logs.detach()[:, : self.shape[0]].exp())

    def path_stages(self) -> list[LogMatrix]:
        return [DenseMatrix(_log(_paths(self.logs.exp())))]


class ListedMatrix(LogMatrix):
    """Entries that are not listed are zero, and those listed twice add up."""

    def __init__(self, rows: Tensor, columns: Tensor, logs: Tensor, shape: tuple[int, int]) -> None:
        self._rows, self._columns, self.logs, self.shape = rows, columns, logs.double(), shape

    def apply(self, vectors: Tensor) -> Tensor:
        return LOG.scatter(vectors[..., self._rows] + self.logs, self._columns, self.shape[1])

    def on_host(self) -> Matrix:
        rows, order = self._rows.sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(self.shape[0] + 1, device=rows.device))
        peaks = MAX.scatter(self.logs, self._columns, self.shape[1]).nan_to_num(neginf=0.0)
        return Matrix.of(starts, self._columns[order], (self.logs - peaks[self._columns])[order], peaks)

    @property
    def transposed(self) -> ListedMatrix:
        return ListedMatrix(self._columns, self._rows, self.logs, (self.shape[1], self.shape[0]))

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._rows, self._columns, self.logs

    def looked_up(self, columns: Tensor) -> Tensor:
        wanted, places = columns.unique(return_inverse=True)
        rows, columns, logs = self.only(torch.isin(self._columns, wanted)).entries()
        cells, size = torch.searchsorted(wanted, columns) * self.shape[0] + rows, len(wanted) * self.shape[0]
        return LOG.scatter(logs, cells, size).view(len(wanted), self.shape[0])[places]

    def scaled(self, rows: Tensor, columns: Tensor) -> ListedMatrix:
        logs = self.logs + rows[self._rows] + columns[self._columns]
        return ListedMatrix(self._rows, self._columns, logs, self.shape)

    def solver(self) -> Solve:
        size, values = self.shape[0], self.logs.detach().exp()
        if size <= _MOST_DENSE_UNKNOWNS:
            return _dense_solver(_square(self._rows, self._columns, values, size))
        from scipy.sparse import csc_array, eye_array
        from scipy.sparse.linalg import splu

        entries, rows, columns = (each.cpu().numpy() for each in (values, self._rows, self._columns))
        try:
            factors = splu(eye_array(size, format="csc") - csc_array((entries, (rows, columns)), self.shape))
        except RuntimeError:  # singular
            return lambda b: b * inf
        return lambda b: _SparseSolve.apply(b, factors, False)

    def path_stages(self) -> list[LogMatrix]:
        """Only the symbols that a path can pass through need an inverse, and binarization leaves few."""
        listed = self.only(self.logs > -inf)
        rows, columns, _ = listed.entries()
        from_inner, to_inner = torch.isin(rows, columns), torch.isin(columns, rows)
        inner = rows[from_inner].unique()
        above, below, logs = listed.only(from_inner & to_inner).entries()
        above, below = torch.searchsorted(inner, above), torch.searchsorted(inner, below)
        paths = _paths(_square(above, below, logs.exp(), len(inner)))
        above, below = (paths > 0).nonzero(as_tuple=True)
        through = ListedMatrix(inner[above], inner[below], paths[above, below].log(), self.shape)
        return [listed.only(~from_inner), through, listed.only(from_inner & ~to_inner)]

    def only(self, kept: Tensor) -> ListedMatrix:
        return ListedMatrix(self._rows[kept], self._columns[kept], self.logs[kept], self.shape)


class Paths:
    """The sum over all paths through a matrix, those of no steps included: (I - matrix)⁻¹.

    Relative to `totals` the entries must be probabilities. A path below 1e-308 in those terms counts as zero.
    """

    def __init__(self, matrix: LogMatrix, totals: Float[Tensor, " S"]) -> None:
        stages = matrix.relative_to(totals).path_stages()
        self.stages = [stage.relative_to(reciprocal(totals)) for stage in stages]

    def down(self, vectors: Float[Tensor, "*batch S"]) -> Float[Tensor, "*batch S"]:
        """From weights on the paths' tops to weights on their bottoms."""
        for stage in self.stages:
            vectors = LOG.plus(vectors, stage.apply(vectors[..., : stage.shape[0]]))
        return vectors

    def up(self, vectors: Float[Tensor, "*batch S"]) -> Float[Tensor, "*batch S"]:
        for stage in reversed(self.stages):
            vectors = LOG.plus(vectors, widened(stage.transposed.apply(vectors), vectors.shape[-1]))
        return vectors


def widened(logs: Tensor, size: int) -> Tensor:
    """With zeros (`-inf`) for the symbols after those given."""
    return pad(logs, (0, size - logs.shape[-1]), value=-inf)


def reciprocal(logs: Tensor) -> Tensor:
    """1 / x, with 1 / 0 = 0, so that dividing what is impossible leaves no NaN."""
    return (-logs).masked_fill(logs == -inf, -inf)


def _log(values: Tensor) -> Tensor:
    return values.masked_fill(values <= 0, 1).log().masked_fill(values <= 0, -inf)


def _square(rows: Tensor, columns: Tensor, values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size, size).index_put((rows, columns), values, accumulate=True)


def _identity_minus(matrix: Tensor) -> Tensor:
    return torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device) - matrix


def _dense_solver(matrix: Tensor) -> Solve:
    factors, pivots, _ = torch.linalg.lu_factor_ex(_identity_minus(matrix))
    return lambda b: torch.linalg.lu_solve(factors, pivots, b[:, None])[:, 0]


def _paths(steps: Float[Tensor, "N S"]) -> Float[Tensor, "N S"]:
    """The probabilities of the paths of one step or more.

    Elimination along the diagonal only ever adds them, so zeros stay zero and small ones keep their digits.
    The transposed system is diagonally dominant, and `tilt` settles ties between pivots for the diagonal.
    """
    size = len(steps)
    if not size:
        return steps
    tilt = (-1e-3 * torch.arange(size, dtype=steps.dtype, device=steps.device)).exp()[:, None]
    factors, pivots = torch.linalg.lu_factor(tilt * _identity_minus(steps[:, :size]).T)
    return tilt * torch.linalg.lu_solve(factors, pivots, steps, adjoint=True)


class _SparseSolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, b: Tensor, factors: Any, transposed: bool) -> Tensor:
        ctx.factors, ctx.transposed = factors, transposed
        return torch.from_numpy(factors.solve(b.detach().cpu().numpy(), "T" if transposed else "N")).to(b)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _SparseSolve.apply(gradient, ctx.factors, not ctx.transposed), None, None
