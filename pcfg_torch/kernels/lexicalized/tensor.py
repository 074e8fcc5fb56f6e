"""A lexicalized recurrence on plain float64 numbers, so that its steps are `einsum`s.

Every tree uses each weight a fixed number of times, so dividing the weights by their peaks divides all trees
alike. If what remains could leave the range of float64, the batch runs in logs instead, which is slower.
"""

from collections.abc import Collection
from math import inf
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.strided.recurrence import Recurrence, Step, Window
from pcfg_torch.kernels.strided.tensor import BufferPass, LogPass, Slope, add_to, in_shape_of, view

_WIDEST = 650.0  # in nats; float64 has 708, less room for sums
_SPAN_WEIGHTS = ("span_scores", "label_scores")


def _product(left: Tensor, right: Tensor, shape: torch.Size) -> Tensor | None:
    """Summed to a shape, if that is a matrix product; a broadcast does better on anything else."""
    a, b, out = ([axis for axis, size in enumerate(s) if size > 1] for s in (left.shape, right.shape, shape))
    if not (set(a) & set(b) - set(out) and set(a) & set(out) - set(b) and set(b) & set(out) - set(a)):
        return None
    out = [axis for axis in out if axis in a or axis in b]
    found = torch.einsum(left.squeeze(), a, right.squeeze(), b, out)
    return found[tuple(slice(None) if axis in out else None for axis in range(len(shape)))]


class ScaledPass(BufferPass):
    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence) -> None:
        super().__init__(weights, lengths, recurrence)
        self.values = self._with(self._zeros(), weights)
        offset, depth = self._scale(lengths.to(self.values.device))
        for step in recurrence.steps:
            self._add(self.values, step, step.target, (self.values, step.left), (self.values, step.right))
        self.total = self.values.gather(1, self.goal)
        self.log_partition = self.total[:, 0].log() + offset
        # No product has more than two items, or any weight twice.
        items = torch.cat([self._table(self.values, name) for name in ("item", "leaf")], 1)
        least, most = items.masked_fill_(items == 0, 1).aminmax(dim=1)
        self.in_range = bool(((depth - 2 * least.log() < _WIDEST) & (2 * most.log() < _WIDEST)).all())

    def _scale(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Leaves the weights as numbers up to 1; returns the log of what a tree lost, and the sum of their spreads."""
        n, tables = self.recurrence.longest, {name: self._table(self.values, name) for name in self.weights}
        offset, depth = self.values.new_zeros(2, len(lengths))
        # Each word has one factor from these, and words differ most, so each gets its own peak.
        by_word = ["emissions"] if "emissions" in tables else ["words", "root"] if "words" in tables else []
        if by_word:
            words = [tables[name].unflatten(1, (n, -1)) for name in by_word]
            peaks = torch.cat(words, 2).amax(2, keepdim=True).nan_to_num_(neginf=0)
            offset += peaks.sum((1, 2))
            for table in words:
                table -= peaks
        uses = {"root": 1, "arcs": lengths} | dict.fromkeys(_SPAN_WEIGHTS, 2 * lengths - 1)
        for name, table in tables.items():
            if name not in by_word:
                peak = table.amax(1).nan_to_num_(neginf=0)
                offset += peak * uses.get(name, lengths - 1)
                table -= peak[:, None]
            depth -= table.nan_to_num(torch.nan, inf, 0).amin(1)
            table.exp_()
        self._table(self.values, "one").fill_(1)
        return offset, depth

    def _add(self, cells: Tensor, step: Step, window: Window, *factors: tuple[Tensor, Window]) -> None:
        """Adds the product of two factors to the window, summed over the axes that it lacks."""
        if factors[1][1].table == "one" and factors[1][0] is self.values:
            return add_to(cells, step, window, view(factors[0][0], step, factors[0][1]))
        left, right = (view(source, step, own) for source, own in factors)
        if (product := _product(left, right, view(cells, step, window).shape)) is not None:
            return add_to(cells, step, window, product)
        return add_to(cells, step, window, left, right)

    def along(self, tangents: Weights) -> Slope:
        values, slopes = self.values, self._with(self._zeros(), tangents)
        weights = slice(self.recurrence.total.cells.start)
        slopes[:, weights] *= values[:, weights]
        for step in self.recurrence.steps:
            for moved, other in self._takers(step, tangents):
                self._add(slopes, step, step.target, (slopes, moved), (values, other))
        return Slope(self, (slopes.gather(1, self.goal) / self.total)[:, 0], slopes)

    def gradients(self, seed: Tensor, names: Collection[str], slopes: Tensor | None = None) -> Weights:
        """The outside values times the inside values; given the cells' tangents, the derivative of that."""
        values, inverse = self.values, self.total.reciprocal().masked_fill_(self.total == 0, 0)
        top = seed[:, None] * inverse
        outside = changes = self._zeros().scatter_(1, self.goal, top)
        if slopes is not None:
            changes = self._zeros().scatter_(1, self.goal, -top * (slopes.gather(1, self.goal) * inverse))
        for step in reversed(self.recurrence.steps):
            if step.target.table in ("item", "leaf"):  # nothing bounds the outside value of a zero
                zero = view(values, step, step.target) == 0
                for cells in {id(each): each for each in (outside, changes)}.values():
                    view(cells, step, step.target).masked_fill_(zero, 0)
            for taker, other in self._takers(step, names):
                self._add(outside, step, taker, (outside, step.target), (values, other))
                if slopes is not None:
                    self._add(changes, step, taker, (changes, step.target), (values, other))
                    if other.table != "one":
                        self._add(changes, step, taker, (outside, step.target), (slopes, other))
        found = {name: self._table(changes, name).mul_(self._table(values, name)) for name in names}
        if slopes is not None:
            for name, counts in found.items():
                counts.addcmul_(self._table(outside, name), self._table(slopes, name))
        return {name: in_shape_of(self.weights[name], counts) for name, counts in found.items()}


def inside_pass(
    weights: Weights,
    lengths: Tensor,
    backend: Any,
    recurrence: Recurrence,
    kind: type[ScaledPass] = ScaledPass,
) -> ScaledPass | LogPass:
    if (scaled := kind(weights, lengths, recurrence)).in_range:
        return scaled
    del scaled
    return LogPass(weights, lengths, recurrence)
