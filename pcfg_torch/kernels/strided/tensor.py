"""A recurrence in float64 logs, exact for any weights, as a few tensor operations a step on any device.

All tables are one buffer [B, cells]. The outside pass forms each step's terms again, so none is kept.
"""

from collections.abc import Collection
from math import inf
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.strided.listing import Filled
from pcfg_torch.kernels.strided.recurrence import Recurrence, Step, Window


def view(cells: Tensor, step: Step, window: Window) -> Tensor:
    """[B, *axes of the step], of size 1 along those that the window does not run over."""
    sizes = (size if stride else 1 for size, stride in zip(step.sizes, window.strides, strict=True))
    return cells.as_strided((len(cells), *sizes), (cells.stride(0), *window.strides), window.offset)


def add_to(cells: Tensor, step: Step, window: Window, amounts: Tensor, scale: Tensor | None = None) -> None:
    """Adds `amounts * scale` to the window, summed over the axes that it lacks."""
    target = view(cells, step, window)
    if scale is not None:
        if not window.repeats and tuple(map(max, amounts.shape, scale.shape, target.shape)) == target.shape:
            target.addcmul_(amounts, scale)
            return
        amounts = amounts * scale
    if summed := [axis for axis, size in enumerate(target.shape) if size < amounts.shape[axis]]:
        amounts = amounts.sum(summed, keepdim=True)
    if not window.repeats:
        target.add_(amounts)
        return
    sizes = target.shape[1:]
    extent = 1 + sum((size - 1) * stride for size, stride in zip(sizes, window.strides, strict=True))
    index = torch.arange(extent, device=cells.device).as_strided(sizes, window.strides).flatten()
    cells[:, window.offset :].index_add_(1, index, amounts.expand_as(target).flatten(1))


def in_shape_of(weight: Tensor, counts: Tensor) -> Tensor:
    """From [B, cells]: summed over the batch if the weight is shared."""
    counts = counts if counts.numel() == weight.numel() else counts.sum(0)
    return counts.reshape(weight.shape).to(weight.dtype, copy=True)


class Slope:
    """A pass, and the tangents of its cells in its own form."""

    def __init__(self, inside: Any, slope: Tensor, tangents: Any) -> None:
        self.inside, self.tangents = inside, tangents
        self.slope = slope.masked_fill(inside.log_partition == -inf, 0)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        return self.inside.gradients(seed, names, self.tangents)


class BufferPass:
    """What the passes over one buffer share."""

    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence) -> None:
        self.weights, self.recurrence = weights, recurrence
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)
        self.goal = (recurrence.total.cells.start + lengths[:, None]).to(weights["root"].device)

    def _zeros(self) -> Tensor:
        return self.goal.new_zeros(len(self.goal), self.recurrence.size, dtype=torch.float64)

    def _table(self, cells: Tensor, name: str) -> Tensor:
        return cells[:, self.recurrence.tables[name].cells]

    def _with(self, cells: Tensor, given: Weights) -> Tensor:
        for name, weight in given.items():
            table = self._table(cells, name)
            table.copy_(weight.reshape(-1, table.shape[1]))
        return cells

    def _takers(self, step: Step, names: Collection[str]) -> list[tuple[Window, Window]]:
        """The factors whose counts are needed, each with the other factor."""
        weights = self.recurrence.weights
        pairs = (step.left, step.right), (step.right, step.left)
        return [
            p for p in pairs if p[0].table in names or (p[0].table not in weights and p[0].table != "one")
        ]


class LogPass(BufferPass):
    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool = False) -> None:
        super().__init__(weights, lengths, recurrence)
        self.values = self._with(self._zeros(), weights)
        self.values[:, recurrence.total.cells.start :].fill_(-inf)
        for step in recurrence.steps:
            target = view(self.values, step, step.target)
            if step.terms == 1:
                torch.add(*self._factors(self.values, step), out=target)
            else:
                terms = torch.add(*self._factors(self.values, step))
                (torch.amax if best else torch.logsumexp)(terms, _summed(step), keepdim=True, out=target)
        self.log_partition = self.values.gather(1, self.goal)[:, 0]

    def _factors(self, cells: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        return view(cells, step, step.left).expand(-1, *step.sizes), view(cells, step, step.right)

    def _shares(self, step: Step) -> Tensor:
        terms = torch.add(*self._factors(self.values, step))
        return terms.flatten(1 + step.kept).softmax(-1).nan_to_num_(0).view(terms.shape)

    def along(self, tangents: Weights) -> Slope:
        """A cell's tangent is the mean of those of its terms."""
        slopes = self._with(self._zeros(), tangents)
        for step in self.recurrence.steps:
            target = view(slopes, step, step.target)
            if step.terms == 1:
                torch.add(*self._factors(slopes, step), out=target)
            else:
                terms = self._shares(step).mul_(torch.add(*self._factors(slopes, step)))
                torch.sum(terms, _summed(step), keepdim=True, out=target)
        return Slope(self, slopes.gather(1, self.goal)[:, 0], slopes)

    def gradients(self, seed: Tensor, names: Collection[str], slopes: Tensor | None = None) -> Weights:
        """Shares the counts out from the top; given the cells' tangents, their derivative likewise."""
        counts = self._zeros().scatter_(1, self.goal, seed[:, None].double())
        changes = counts if slopes is None else self._zeros()
        for step in reversed(self.recurrence.steps):
            shares, count = self._shares(step) if step.terms > 1 else None, view(counts, step, step.target)
            takers = [window for window, _ in self._takers(step, names)]
            for window in takers:
                add_to(counts, step, window, count, shares)
            if slopes is not None:
                change = view(changes, step, step.target)
                if shares is not None:
                    excess = torch.add(*self._factors(slopes, step)).sub_(view(slopes, step, step.target))
                    change = torch.addcmul(change, count, excess)
                for window in takers:
                    add_to(changes, step, window, change, shares)
        return {name: in_shape_of(self.weights[name], self._table(changes, name)) for name in names}


def _summed(step: Step) -> list[int]:
    return list(range(1 + step.kept, 1 + len(step.sizes)))


def inside_pass(weights: Weights, lengths: Tensor, backend: Any, recurrence: Recurrence) -> LogPass:
    return LogPass(weights, lengths, recurrence)


def filled(weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool) -> Filled:
    return Filled.from_rows(recurrence, LogPass(weights, lengths, recurrence, best).values, lengths)
