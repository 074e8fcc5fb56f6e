"""Finds a quantity on a chart's tuned pass: exactly, and within the memory that there is.

What the pass cannot vouch for is redone in float64, and failing that on the reference. A batch that runs out of
memory, forward or backward, is answered in halves. Nothing here is seen by autograd.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf, nan
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.chart import masks, reference
from pcfg_torch.chart.core import ChartCore
from pcfg_torch.chart.reference import Form, Quantity
from pcfg_torch.kernels.passes import Pass, Slope, Weights

VALUE = ""  # the key of the sentences' values in an answer
_LARGEST_SLOPE = 2.0**9  # beyond it, float32 leaves log Z less the slope under four decimals


@dataclass
class Evaluation:
    """The passes of a chart whose weights are detached, kept from one answer to the next."""

    chart: ChartCore[Any]
    tangents: Weights = field(default_factory=dict)
    form: Form = "log_partition"
    on_reference: bool = False
    in_halves: bool = False
    tuned: Pass | None = None
    slope: Slope | None = None
    totals: Tensor | None = None  # log Z, guard applied; on the CPU once something has had to read it

    def along(self, tangents: Weights, form: Form) -> "Evaluation":
        """One that shares this one's inside pass."""
        return replace(self, tangents=tangents, form=form, slope=None)

    def answer(self, seed: Tensor | None = None, wanted: tuple[str, ...] = ()) -> Weights:
        """The values in float64, or the wanted gradients of `seed @ values`."""
        if self.form == "log_partition" and seed is None:
            found = self._in_memory(None, ())
            self.totals = found[VALUE].detach()
            return found
        if (masked := self._outweighed()) is None:
            return self._in_memory(seed, wanted)
        found = self._in_memory(
            None if seed is None else seed.index_fill(0, masked.to(seed.device), 0), wanted
        )
        part = self._part(masked, masks.lightened)
        return self._merged(found, masked, part._in_memory(_rows(seed, masked), wanted))

    def _outweighed(self) -> Tensor | None:
        """The sentences in which every structure may pay a finite mask."""
        if self.totals is None:
            plain = self.along({}, "log_partition")
            self.totals = plain._in_memory(None, ())[VALUE]
            self.tuned, self.in_halves = plain.tuned, plain.in_halves
        self.totals = self.totals.cpu()
        return masks.outweighed(self.totals, self.chart.weights)

    def _in_memory(self, seed: Tensor | None, wanted: tuple[str, ...]) -> Weights:
        if not self.in_halves:
            try:
                return self._guarded(seed, wanted)
            except torch.OutOfMemoryError:
                if len(self.chart.lengths) == 1:
                    raise
            # Outside the handler, whose traceback holds the failed attempt's memory.
            self.in_halves, self.tuned, self.slope = True, None, None
        first, second = (
            self._part(rows)._in_memory(_rows(seed, rows), wanted)
            for rows in torch.arange(len(self.chart.lengths), device="cpu").chunk(2)
        )
        return {
            name: first[name] + second[name]
            if self._is_shared(name)
            else torch.cat([first[name], second[name]])
            for name in first
        }

    def _guarded(self, seed: Tensor | None, wanted: tuple[str, ...]) -> Weights:
        chart, dtype = self.chart, self.chart.dtype
        if self.tuned is None and not self.on_reference:
            self.tuned = chart.tuned_pass(chart.weights)
            self.on_reference = self.tuned is None
        tuned = self.tuned
        if self.form != "log_partition" and self.slope is None and hasattr(tuned, "along"):
            self.slope = tuned.along(reference.direction(self.form, chart.weights, self.tangents))  # type: ignore[union-attr]
        if tuned is None or (self.form != "log_partition" and self.slope is None):
            return self._by_reference(seed, wanted)
        totals, doubtful = tuned.log_partition.double(), tuned.inexact
        if self.slope is not None and self.form != "slope" and dtype != torch.float64:
            doubtful = doubtful | (self.slope.slope.abs() > _LARGEST_SLOPE).cpu()
        rows = doubtful.nonzero()[:, 0] if True in doubtful.tolist() else None
        if seed is not None:
            own = seed.to(dtype)
            if rows is not None or self.totals is None or not -inf < sum(self.totals.tolist()) < inf:
                # A log Z of NaN or +inf must show in the gradients.
                own = torch.where(totals < inf, own, nan).masked_fill_(totals == -inf, 0)
                own.masked_fill_(doubtful.to(own.device), 0)
            found = (self.slope or tuned).gradients(own, wanted)
        elif self.slope is None:
            found = {VALUE: totals.clone()}
        else:
            slope = torch.where(totals < inf, self.slope.slope, nan)
            found = {VALUE: slope + totals if self.form == "bound" else slope}
        if rows is None:
            return found
        return self._merged(found, rows, self._part(rows, _doubled)._in_memory(_rows(seed, rows), wanted))

    def _by_reference(self, seed: Tensor | None, wanted: tuple[str, ...]) -> Weights:
        quantity = Quantity(tuple(self.chart.weights), tuple(self.tangents), wanted, self.form)
        tensors = *self.chart.weights.values(), *self.tangents.values(), *([] if seed is None else [seed])
        with reference.within_memory_limit(self.chart.lengths):
            found = reference.answer(self.chart, quantity, *tensors)
        return dict(zip(wanted or [VALUE], found, strict=True))

    def _part(self, rows: Tensor, widened: Callable[[Weights], Weights] | None = None) -> "Evaluation":
        """Of some sentences, perhaps with their weights made float64."""
        chart, tangents = self.chart.of_rows(rows), self.chart.select(self.tangents, rows)
        if widened is not None:
            chart.weights, tangents = widened(chart.weights), _doubled(tangents)
        on_reference = self.on_reference or (widened is _doubled and self.chart.dtype == torch.float64)
        return Evaluation(chart, tangents, self.form, on_reference)

    def _merged(self, found: Weights, rows: Tensor, part: Weights) -> Weights:
        """`found` must hold nothing of these rows in what the batch shares."""
        rows = rows.to(self.chart.device)
        return {
            name: found[name] + own.to(found[name].dtype)
            if self._is_shared(name)
            else found[name].index_copy(0, rows, own.to(found[name].dtype))
            for name, own in part.items()
        }

    def _is_shared(self, name: str) -> bool:
        return name != VALUE and self.chart.is_shared(name, self.chart.weights[name])

    def ruled_out(self) -> Tensor | None:
        """The sentences that may use a weight whose tangent is -inf, if there are such weights."""
        weights, batch = self.chart.weights, len(self.chart.lengths)
        zeros = {name: (t == -inf) & (weights[name] > -inf) for name, t in self.tangents.items()}
        if not zeros or not torch.stack([mask.any() for mask in zeros.values()]).any():
            return None
        shared = {name for name in zeros if self._is_shared(name)}
        own = {name: w.expand(batch, *w.shape) if name in shared else w for name, w in weights.items()}
        seed = next(iter(own.values())).new_ones(batch)
        counts = Evaluation(self.chart.with_weights(own)).answer(seed, tuple(zeros))
        return torch.cat([((counts[name] > 0) & zeros[name]).reshape(batch, -1) for name in zeros], 1).any(1)


def _rows(seed: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if seed is None else seed[rows]


def _doubled(weights: Weights) -> Weights:
    return {name: weight.double() for name, weight in weights.items()}


def inside_values(chart: ChartCore[Any], every_entry: bool = True) -> Tensor | None:
    """The log inside values from a tuned pass; None where only the reference can vouch for them.

    Unless `every_entry` must be exact, those that carry no probability to speak of may come back as -inf.
    """
    for precision in dict.fromkeys([chart.dtype, torch.float64]):
        tuned: Any = chart.tuned_pass(
            {k: w.detach().to(precision) for k, w in chart.compact_weights().items()}
        )
        if not hasattr(tuned, "inside_values"):
            return None
        rough = not every_entry and hasattr(tuned, "rough_inside_values") and not tuned.inexact.any()
        if (values := tuned.rough_inside_values() if rough else tuned.inside_values()) is not None:
            return values.to(chart.dtype)
    return None
