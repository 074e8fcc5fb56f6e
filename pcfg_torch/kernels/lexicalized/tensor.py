"""A lexicalized recurrence on plain float64 numbers, so that its steps are `einsum`s.

Every tree uses each weight a fixed number of times, so dividing the weights by their peaks divides all trees
alike. If what remains could leave the range of float64, the batch runs in logs instead, which is slower.
"""

from collections.abc import Collection
from functools import lru_cache
from math import inf, nan, prod
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.recurrence.buffer import Buffer, BufferPass, Slope, in_shape_of
from pcfg_torch.kernels.recurrence.tensor import LogPass
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.recurrence.steps import Step, Window

Cells = tuple[Buffer, Window]

_WIDEST = 650.0  # in nats; float64 has 708, less room for sums
_ITEMS = ("item", "leaf")  # no product has more than two of these, nor any weight twice


@lru_cache(maxsize=2**13)
def _axes(sizes: tuple[int, ...], *strides: tuple[int, ...]) -> tuple[list[int], list[int], list[int], int]:
    """Those of a product and of its two factors, the batch being 0; and its shortest side as a matrix product."""
    out, a, b = ({axis + 1 for axis, size in enumerate(sizes) if size > 1 and own[axis]} for own in strides)
    least = min(
        prod(sizes[axis - 1] for axis in side) for side in ((a & b) - out, (a & out) - b, (b & out) - a)
    )
    return [0, *sorted(out & (a | b))], [0, *sorted(a)], [0, *sorted(b)], least


class ScaledPass(BufferPass):
    LEAST_SIDE = 2  # of a matrix product

    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence) -> None:
        super().__init__(weights, lengths, recurrence)
        self.values = values = self._buffer(weights)
        offset, spread = self._scale()
        for step in recurrence.steps:
            self._add(step, (values, step.target), (values, step.left), (values, step.right))
        self.total = self._totals(values)
        self.log_partition = self.total.log() + offset
        items = torch.cat([values[name] for name in _ITEMS], 1)
        least, most = items.masked_fill_(items == 0, 1).aminmax(dim=1)
        self.in_range = bool((torch.maximum(spread - 2 * least.log(), 2 * most.log()) < _WIDEST).all())

    def _scale(self) -> tuple[Tensor, Tensor]:
        """Makes the weights numbers up to 1. Returns the log of what a tree loses, and the sum of their spreads."""
        tables, lengths = {name: self.values[name] for name in self.weights}, self.lengths[:, 0]
        offset, spread = self.values.cells.new_zeros(2, len(lengths))
        # Each word has one factor from these, and words differ most, so each gets its own peak.
        by_word = ["emissions"] if "emissions" in tables else ["words", "root"] if "words" in tables else []
        if words := [tables[name].unflatten(1, (self.recurrence.longest, -1)) for name in by_word]:
            peaks = torch.cat(words, 2).amax(2, keepdim=True).nan_to_num_(neginf=0)
            offset += peaks.sum((1, 2))
            for table in words:
                table -= peaks
        nodes = 2 * lengths - 1
        uses: dict[str, Any] = {"root": 1, "arcs": lengths, "span_scores": nodes, "label_scores": nodes}
        for name, table in tables.items():
            if name in by_word:
                spread -= table.nan_to_num(nan, inf, 0).amin(1)
                continue
            weight = self.weights[name].reshape(-1, table.shape[1])  # often half the size of its table
            peak = weight.amax(1).nan_to_num_(neginf=0).double()
            offset += peak * uses.get(name, lengths - 1)
            spread += (peak - weight.nan_to_num(nan, -inf, inf).amin(1)).clamp_(min=0)
            table -= peak[:, None]
        self.values.weights.exp_()
        return offset, spread

    def _add(self, step: Step, target: Cells, left: Cells, right: Cells) -> None:
        """Adds the product to the target, summed over the axes that it lacks."""
        out, a, b, least_side = _axes(step.sizes, target[1].strides, left[1].strides, right[1].strides)
        if least_side < self.LEAST_SIDE:
            return self._add_broadcast(step, target, left, right)
        axes = list(range(1 + len(step.sizes)))
        first, second = (cells.view(step, window).squeeze(axes[1:]) for cells, window in (left, right))
        product = torch.einsum(first, a, second, b, out)
        target[0].add(step, target[1], product[tuple(slice(None) if axis in out else None for axis in axes)])

    def _add_broadcast(self, step: Step, target: Cells, left: Cells, right: Cells) -> None:
        """What is no matrix product."""
        target[0].add(step, target[1], left[0].view(step, left[1]), right[0].view(step, right[1]))

    def along(self, tangents: Weights) -> Slope:
        values, slopes = self.values, self._buffer(tangents)
        slopes.weights.mul_(values.weights)
        for step in self.recurrence.steps:
            for moved, other in self._factors_among(step, tangents):
                self._add(step, (slopes, step.target), (slopes, moved), (values, other))
        return Slope(self, self._totals(slopes) / self.total, slopes)

    def gradients(self, seed: Tensor, names: Collection[str], slopes: Buffer | None = None) -> Weights:
        """The outside values times the inside values; given the cells' tangents, the derivative of that."""
        values, inverse = self.values, self.total.reciprocal().masked_fill_(self.total == 0, 0)
        outside = changes = self._with_totals(seed * inverse)
        if slopes is not None:
            changes = self._with_totals(-seed * inverse * (self._totals(slopes) * inverse))
        for step in reversed(self.recurrence.steps):
            if step.target.table in _ITEMS:  # nothing bounds the outside value of a zero
                zero = values.view(step, step.target) == 0
                for buffer in {outside, changes}:
                    buffer.view(step, step.target).masked_fill_(zero, 0)
            for own, other in self._factors_among(step, names):
                self._add(step, (outside, own), (outside, step.target), (values, other))
                if slopes is not None:
                    self._add(step, (changes, own), (changes, step.target), (values, other))
                    self._add(step, (changes, own), (outside, step.target), (slopes, other))
        changes.weights.mul_(values.weights)
        if slopes is not None:
            changes.weights.addcmul_(outside.weights, slopes.weights)
        return {name: in_shape_of(self.weights[name], changes[name]) for name in names}

    @classmethod
    def or_in_logs(cls, weights: Weights, lengths: Tensor, recurrence: Recurrence) -> "ScaledPass | LogPass":
        if (scaled := cls(weights, lengths, recurrence)).in_range:
            return scaled
        del scaled
        return LogPass(weights, lengths, recurrence)


def inside_pass(
    weights: Weights, lengths: Tensor, backend: Any, recurrence: Recurrence
) -> ScaledPass | LogPass:
    return ScaledPass.or_in_logs(weights, lengths, recurrence)
