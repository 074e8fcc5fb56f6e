"""A recurrence in float64 logs, exact for any weights, as a few tensor operations a step on any device.

The outside pass forms each step's terms again, so only the tables are kept.
"""

from collections.abc import Collection
from math import inf

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.recurrence.buffer import Buffer, BufferPass, Slope, in_shape_of
from pcfg_torch.kernels.recurrence.listing import Derivations, Listing, kept_if_small, on_device
from pcfg_torch.kernels.recurrence.walks import Walk, Walker
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.recurrence.steps import Step


def _terms(logs: Buffer, step: Step, out: Tensor | None = None) -> Tensor:
    return torch.add(logs.view(step, step.left).expand(-1, *step.sizes), logs.view(step, step.right), out=out)


def _summed(step: Step) -> list[int]:
    return list(range(1 + step.kept, 1 + len(step.sizes)))


class LogPass(BufferPass):
    """In the log semiring, or with `best` in the max semiring."""

    def __init__(self, weights: Weights, lengths: Tensor, recurrence: Recurrence, best: bool = False) -> None:
        super().__init__(weights, lengths, recurrence)
        self.values = self._buffer(weights)
        self.values.items.fill_(-inf)
        self._fill(best)
        self.log_partition = self._totals(self.values)

    def along(self, tangents: Weights) -> Slope:
        self._push(slopes := self._buffer(tangents))
        return Slope(self, self._totals(slopes), slopes)

    def gradients(self, seed: Tensor, names: Collection[str], slopes: Buffer | None = None) -> Weights:
        counts = self._with_totals(seed)
        changes = counts if slopes is None else self._buffer({})
        self._share_out(names, counts, slopes, changes)
        return {name: in_shape_of(self.weights[name], changes[name]) for name in names}

    def walker(self) -> Walker:
        listing = _listing(self.recurrence, self.lengths.device)
        return Walker(descend, listing, self.values.cells, self.lengths[:, 0], self.recurrence)

    def _fill(self, best: bool) -> None:
        total = torch.amax if best else torch.logsumexp
        for step in self.recurrence.steps:
            target = self.values.view(step, step.target)
            if step.terms == 1:
                _terms(self.values, step, out=target)
            else:
                total(_terms(self.values, step), _summed(step), keepdim=True, out=target)

    def _shares(self, step: Step) -> Tensor:
        terms = _terms(self.values, step)
        return terms.flatten(1 + step.kept).softmax(-1).nan_to_num_(0).view(terms.shape)

    def _push(self, slopes: Buffer) -> None:
        """A cell's tangent is the mean of those of its terms."""
        for step in self.recurrence.steps:
            target = slopes.view(step, step.target)
            if step.terms == 1:
                _terms(slopes, step, out=target)
            else:
                weighted = self._shares(step).mul_(_terms(slopes, step))
                torch.sum(weighted, _summed(step), keepdim=True, out=target)

    def _share_out(
        self, names: Collection[str], counts: Buffer, slopes: Buffer | None, changes: Buffer
    ) -> None:
        """The counts, from the top; given the cells' tangents, their derivative `changes` likewise."""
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


@kept_if_small
def _listing(recurrence: Recurrence, device: torch.device) -> Listing[Tensor]:
    return on_device(recurrence, recurrence.steps, device)


def descend(listing: Listing[Tensor], values: Tensor, walk: Walk) -> None:
    """One generation of all the derivations at a time."""
    offsets, room = torch.arange(listing.most_terms, device=values.device), walk.terms.shape[1]
    waiting = torch.ones_like(walk.terms, dtype=torch.bool)
    while True:
        rows = listing.row_of[walk.cells]
        inner = rows >= 0
        ends = 1 + 2 * inner.cumsum(1)  # where each cell's two factors end
        here = (inner & waiting & (ends <= room)).nonzero(as_tuple=True)
        if not len(here[0]):
            walk.sizes.copy_(ends[:, -1])
            return
        waiting &= ~inner
        sentence, (cell, left, right, first, last) = (
            walk.sentences[here[0], None],
            listing.rows[rows[here], :, None].unbind(1),
        )
        moves = listing.terms[torch.minimum(first + offsets, last - 1)]
        left, right = left + moves[..., 0], right + moves[..., 1]
        scores = (values[sentence, left] + values[sentence, right]).masked_fill_(
            first + offsets >= last, -inf
        )
        if walk.uniforms is None:
            forced = walk.terms[here][:, None]
            term = torch.where(forced < 0, scores.argmax(1, keepdim=True), forced)
        else:
            shares = (scores - values[sentence, cell]).exp_()
            begun = (shares > 0) & (shares.cumsum(1) - shares <= walk.uniforms[here][:, None])
            term = (begun * offsets).amax(1, keepdim=True)
        if walk.losses is not None and walk.others is not None:
            own = scores.gather(1, term)
            after, other = scores.where((scores < own) | ((scores == own) & (offsets > term)), -inf).max(1)
            walk.losses[here], walk.others[here], walk.terms[here] = (
                own[:, 0] - after,
                other.int(),
                term[:, 0].int(),
            )
        end = ends[here]
        walk.cells[here[0], end - 2], walk.cells[here[0], end - 1] = (
            left.gather(1, term)[:, 0],
            right.gather(1, term)[:, 0],
        )


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend, recurrence: Recurrence) -> LogPass:
    return LogPass(weights, lengths, recurrence)


def ranked(weights: Weights, lengths: Tensor, recurrence: Recurrence, k: int) -> Derivations:
    return LogPass(weights, lengths, recurrence, best=True).walker().ranked(k)


def drawn(weights: Weights, lengths: Tensor, recurrence: Recurrence, k: int, seed: int) -> Derivations:
    return LogPass(weights, lengths, recurrence).walker().drawn(k, seed)
