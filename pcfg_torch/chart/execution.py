"""Answers a question on a chart's tuned pass: exactly, and within the memory that there is.

What the pass cannot vouch for is redone in float64, and failing that on the reference. A batch that runs out of
memory, forward or backward, is answered in halves. Nothing here is seen by autograd.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, nan
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.chart import masks, reference
from pcfg_torch.chart.reference import Form, Question
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.passes import Pass, Slope, Weights

VALUE = ""  # the key of the sentences' values in an answer
_LARGEST_SLOPE = 2.0**9  # beyond it, float32 leaves log Z less the slope under four decimals


@dataclass
class Evaluation:
    """A chart's passes over some detached weights, kept from one answer to the next."""

    chart: Any
    weights: Weights
    lengths: Tensor
    tangents: Weights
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
        if not len(masked := self._outweighed()):
            return self._in_memory(seed, wanted)
        found = self._in_memory(
            None if seed is None else seed.index_fill(0, masked.to(seed.device), 0), wanted
        )
        part = self._part(masked, masks.lightened)
        return self._merged(found, masked, part._in_memory(_rows(seed, masked), wanted))

    def _outweighed(self) -> Tensor:
        """The sentences in which every structure may pay a finite mask."""
        if self.totals is None:
            plain = self.along({}, "log_partition")
            self.totals = plain._in_memory(None, ())[VALUE]
            self.tuned, self.in_halves = plain.tuned, plain.in_halves
        self.totals = self.totals.cpu()
        return masks.outweighed(self.totals, self.weights).nonzero()[:, 0]

    def _in_memory(self, seed: Tensor | None, wanted: tuple[str, ...]) -> Weights:
        if not self.in_halves:
            try:
                return self._guarded(seed, wanted)
            except torch.OutOfMemoryError:
                if len(self.lengths) == 1:
                    raise
            # Outside the handler, whose traceback holds the failed attempt's memory.
            self.in_halves, self.tuned, self.slope = True, None, None
        first, second = (
            self._part(rows)._in_memory(_rows(seed, rows), wanted)
            for rows in torch.arange(len(self.lengths), device="cpu").chunk(2)
        )
        return {
            name: first[name] + second[name]
            if self._is_shared(name)
            else torch.cat([first[name], second[name]])
            for name in first
        }

    def inside_pass(self) -> Pass | None:
        if self.tuned is None and not self.on_reference:
            if self.chart.backend != "reference":
                self.tuned = self.chart._tuned(self.weights, self.lengths)
            if self.tuned is None:
                self.on_reference = True
                dispatch.record("reference")
        return self.tuned

    def _guarded(self, seed: Tensor | None, wanted: tuple[str, ...]) -> Weights:
        tuned = self.inside_pass()
        if self.form != "log_partition" and self.slope is None and hasattr(tuned, "along"):
            self.slope = tuned.along(reference.direction(self.form, self.weights, self.tangents))  # type: ignore[union-attr]
        if tuned is None or (self.form != "log_partition" and self.slope is None):
            return self._by_reference(seed, wanted)
        totals, doubtful = tuned.log_partition.double(), tuned.inexact.cpu()
        if self.slope is not None and self.form != "slope" and self._dtype != torch.float64:
            doubtful = doubtful | (self.slope.slope.abs() > _LARGEST_SLOPE).cpu()
        (rows,) = doubtful.nonzero(as_tuple=True)
        if seed is not None:
            own = seed.to(self._dtype)
            if len(rows) or self.totals is None or not self.totals.isfinite().all():
                # A log Z of NaN or +inf must show in the gradients.
                own = torch.where(totals < inf, own, nan).masked_fill_(totals == -inf, 0)
                own.index_fill_(0, rows.to(own.device), 0)
            found = (self.slope or tuned).gradients(own, wanted)
        elif self.slope is None:
            found = {VALUE: totals.clone()}
        else:
            slope = torch.where(totals < inf, self.slope.slope, nan)
            found = {VALUE: slope + totals if self.form == "bound" else slope}
        if not len(rows):
            return found
        return self._merged(found, rows, self._part(rows, _doubled)._in_memory(_rows(seed, rows), wanted))

    def _by_reference(self, seed: Tensor | None, wanted: tuple[str, ...]) -> Weights:
        question = Question(tuple(self.weights), tuple(self.tangents), wanted, self.form)
        tensors = *self.weights.values(), *self.tangents.values(), *([] if seed is None else [seed])
        with reference.within_memory_limit(self.lengths):
            found = reference.answer(self.chart, self.lengths, question, *tensors)
        return dict(zip(wanted or [VALUE], found, strict=True))

    def _part(self, rows: Tensor, widened: Callable[[Weights], Weights] | None = None) -> "Evaluation":
        """Of some sentences, perhaps with their weights made float64."""
        weights, tangents = (
            {name: (w if self._is_shared(name) else w[rows]) for name, w in tensors.items()}
            for tensors in (self.weights, self.tangents)
        )
        if widened is not None:
            weights, tangents = widened(weights), _doubled(tangents)
        on_reference = self.on_reference or (widened is _doubled and self._dtype == torch.float64)
        chart = self.chart._for_rows(rows)._with_weights(weights)
        chart.lengths = self.lengths[rows]
        return Evaluation(chart, weights, chart.lengths, tangents, self.form, on_reference)

    def _merged(self, found: Weights, rows: Tensor, part: Weights) -> Weights:
        """`found` must hold nothing of these rows in what the batch shares."""
        rows = rows.to(next(iter(found.values())).device)
        return {
            name: found[name] + own.to(found[name].dtype)
            if self._is_shared(name)
            else found[name].index_copy(0, rows, own.to(found[name].dtype))
            for name, own in part.items()
        }

    def _is_shared(self, name: str) -> bool:
        return name != VALUE and self.chart._is_shared(name, self.weights[name])

    @property
    def _dtype(self) -> torch.dtype:
        return next(iter(self.weights.values())).dtype


def _rows(seed: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if seed is None else seed[rows]


def _doubled(weights: Weights) -> Weights:
    return {name: weight.double() for name, weight in weights.items()}


def inside_values(chart: Any, every_entry: bool = True) -> Tensor | None:
    """The log inside values from a tuned pass; None where only the reference can vouch for them.

    Unless `every_entry` must be exact, those that carry no probability to speak of may come back as -inf.
    """
    weights = {name: weight.detach() for name, weight in chart._compact().items()}
    dtype = chart._zeros().dtype
    for precision in dict.fromkeys([dtype, torch.float64]):
        own = {name: weight.to(precision) for name, weight in weights.items()}
        tuned: Any = Evaluation(chart, own, chart.lengths, {}).inside_pass()
        if not hasattr(tuned, "inside_values"):
            return None
        rough = not every_entry and hasattr(tuned, "rough_inside_values") and not tuned.inexact.any()
        if (values := tuned.rough_inside_values() if rough else tuned.inside_values()) is not None:
            return values.to(dtype)
    return None


def ruled_out(evaluation: Evaluation) -> Tensor | None:
    """The sentences that may use a weight whose tangent is -inf, if there are such weights."""
    weights, batch = evaluation.weights, len(evaluation.lengths)
    zeros = {name: (t == -inf) & (weights[name] > -inf) for name, t in evaluation.tangents.items()}
    if not zeros or not torch.stack([mask.any() for mask in zeros.values()]).any():
        return None
    shared = {name for name in zeros if evaluation._is_shared(name)}
    own = {name: w.expand(batch, *w.shape) if name in shared else w for name, w in weights.items()}
    seed = next(iter(own.values())).new_ones(batch)
    counts = Evaluation(evaluation.chart, own, evaluation.lengths, {}).answer(seed, tuple(zeros))
    return torch.cat([((counts[name] > 0) & zeros[name]).reshape(batch, -1) for name in zeros], 1).any(1)
