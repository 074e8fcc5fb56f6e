"""What the passes made of tensor operations share: a number for each cell of each sentence, in one tensor."""

from collections.abc import Collection
from math import inf
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.recurrence.steps import Step, Window


class Buffer:
    """`cells` [B, cells] holds the tables side by side. They start as zeros."""

    def __init__(self, recurrence: Recurrence, batch: int, device: torch.device) -> None:
        self.tables, self.cells = recurrence.tables, self._zeros((batch, recurrence.size), device)
        self.weights, self.items = self.cells.tensor_split([recurrence.total.cells.start], 1)

    def _zeros(self, shape: tuple[int, int], device: torch.device) -> Tensor:
        return torch.zeros(shape, dtype=torch.float64, device=device)

    def __getitem__(self, name: str) -> Tensor:
        return self.cells[:, self.tables[name].cells]

    def view(self, step: Step, window: Window) -> Tensor:
        """[B, *axes of the step], of size 1 along those that the window does not run over.

        Torch has no negative strides, so a window that runs backwards is a copy.
        """
        view, backwards = _forwards(self.cells, step, window)
        return view.flip(backwards) if backwards else view

    def add(self, step: Step, window: Window, amounts: Tensor, scale: Tensor | None = None) -> None:
        """Adds `amounts * scale` to the window, summed over the axes that it lacks."""
        target, backwards = _forwards(self.cells, step, window)
        if scale is not None:
            nothing_to_sum = tuple(map(max, amounts.shape, scale.shape, target.shape)) == target.shape
            if nothing_to_sum and not window.repeats and not backwards:
                target.addcmul_(amounts, scale)
                return
            amounts = scale * amounts
        if summed := [axis for axis, size in enumerate(target.shape) if size < amounts.shape[axis]]:
            amounts = amounts.sum(summed, keepdim=True)
        amounts = amounts.flip(backwards) if backwards else amounts
        if not window.repeats:
            target.add_(amounts)
            return
        table = self.tables[window.table]
        places = torch.arange(table.size, device=target.device)
        index = places.as_strided(
            target.shape[1:], target.stride()[1:], target.storage_offset() - table.cells.start
        )
        self[window.table].index_add_(1, index.flatten(), amounts.expand_as(target).flatten(1))


def _forwards(cells: Tensor, step: Step, window: Window) -> tuple[Tensor, list[int]]:
    """A view of a window with its axes that run backwards turned round, and those axes."""
    offset, sizes, strides = window.offset, [len(cells)], [cells.shape[1]]
    backwards: list[int] = []
    for size, stride in zip(step.sizes, window.strides, strict=True):
        if stride < 0:
            offset, backwards = offset + stride * (size - 1), [*backwards, len(sizes)]
        sizes.append(size if stride else 1)
        strides.append(abs(stride))
    return cells.as_strided(sizes, strides, offset), backwards


class BufferPass:
    BUFFER = Buffer

    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence) -> None:
        self.weights, self.recurrence = weights, recurrence
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)
        self.lengths = lengths[:, None].to(next(iter(weights.values())).device)

    def _buffer(self, given: Weights) -> Buffer:
        buffer = self.BUFFER(self.recurrence, len(self.lengths), self.lengths.device)
        for name, weight in given.items():
            buffer[name].copy_(by_sentence(weight, buffer[name].shape[1]))
        return buffer

    def _totals(self, buffer: Buffer) -> Tensor:
        return buffer["total"].gather(1, self.lengths)[:, 0]

    def _with_totals(self, totals: Tensor) -> Buffer:
        buffer = self._buffer({})
        buffer["total"].scatter_(1, self.lengths, totals[:, None].double())
        return buffer

    def _factors_among(self, step: Step, names: Collection[str]) -> list[tuple[Window, Window]]:
        """The factors that are items or the named weights, each with the other factor."""
        pairs = (step.left, step.right), (step.right, step.left)
        first_item = self.recurrence.total.cells.start
        return [(own, other) for own, other in pairs if own.offset >= first_item or own.table in names]


class Slope:
    """A pass, and the tangents of its cells in that pass's own form."""

    def __init__(self, inside: Any, slope: Tensor, tangents: Any) -> None:
        self.inside, self.tangents = inside, tangents
        self.slope = slope.masked_fill(inside.log_partition == -inf, 0)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        return self.inside.gradients(seed, names, self.tangents)


def by_sentence(weight: Tensor, size: int) -> Tensor:
    """[1 or B, cells]"""
    return weight.reshape(-1 if size else 1, size)


def in_shape_of(weight: Tensor, counts: Tensor) -> Tensor:
    """A copy of [B, cells], summed over the batch if the weight is shared."""
    counts = counts if counts.numel() == weight.numel() else counts.sum(0)
    return counts.reshape(weight.shape).to(weight.dtype, copy=True)
