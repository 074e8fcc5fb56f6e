"""A recurrence in float64 logs, exact for any weights, as a few tensor operations a step on any device.

The outside pass forms each step's terms again, so only the tables are kept.
"""

from collections.abc import Collection
from math import inf
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.strided.buffer import Buffer, BufferPass, Slope, in_shape_of
from pcfg_torch.kernels.strided.listing import Filled
from pcfg_torch.kernels.strided.recurrence import Recurrence, Step


def _terms(logs: Buffer, step: Step, out: Tensor | None = None) -> Tensor:
    return torch.add(logs.view(step, step.left).expand(-1, *step.sizes), logs.view(step, step.right), out=out)


def _summed(step: Step) -> list[int]:
    return list(range(1 + step.kept, 1 + len(step.sizes)))


class LogPass(BufferPass):
    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool = False) -> None:
        super().__init__(weights, lengths, recurrence)
        self.values, total = self._buffer(weights), torch.amax if best else torch.logsumexp
        self.values.items.fill_(-inf)
        for step in recurrence.steps:
            target = self.values.view(step, step.target)
            if step.terms == 1:
                _terms(self.values, step, out=target)
            else:
                total(_terms(self.values, step), _summed(step), keepdim=True, out=target)
        self.log_partition = self._totals(self.values)

    def _shares(self, step: Step) -> Tensor:
        terms = _terms(self.values, step)
        return terms.flatten(1 + step.kept).softmax(-1).nan_to_num_(0).view(terms.shape)

    def along(self, tangents: Weights) -> Slope:
        """A cell's tangent is the mean of those of its terms."""
        slopes = self._buffer(tangents)
        for step in self.recurrence.steps:
            target = slopes.view(step, step.target)
            if step.terms == 1:
                _terms(slopes, step, out=target)
            else:
                weighted = self._shares(step).mul_(_terms(slopes, step))
                torch.sum(weighted, _summed(step), keepdim=True, out=target)
        return Slope(self, self._totals(slopes), slopes)

    def gradients(self, seed: Tensor, names: Collection[str], slopes: Buffer | None = None) -> Weights:
        """Shares the counts out from the top; given the cells' tangents, their derivative likewise."""
        counts = self._with_totals(seed)
        changes = counts if slopes is None else self._buffer({})
        for step in reversed(self.recurrence.steps):
            shares, count = self._shares(step) if step.terms > 1 else None, counts.view(step, step.target)
            factors = [window for window, _ in self._factors_among(step, names)]
            for window in factors:
                counts.add(step, window, count, shares)
            if slopes is not None:
                change = changes.view(step, step.target)
                if shares is not None:
                    change = change.addcmul(count, _terms(slopes, step).sub_(slopes.view(step, step.target)))
                for window in factors:
                    changes.add(step, window, change, shares)
        return {name: in_shape_of(self.weights[name], changes[name]) for name in names}


def inside_pass(weights: Weights, lengths: Tensor, backend: Any, recurrence: Recurrence) -> LogPass:
    return LogPass(weights, lengths, recurrence)


def filled(weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool) -> Filled:
    values = LogPass(weights, lengths, recurrence, best).values
    return Filled.from_tables(recurrence, [values[name] for name in recurrence.tables], lengths)
