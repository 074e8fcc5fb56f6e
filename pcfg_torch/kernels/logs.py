"""Passes on logs in float64, which need no guard and so never wait for a device.

Every tensor has a first axis of one row, or of two in a second-order pass. Row 1 is then the tangent of row 0: for
a log-weight, the mean of the tangents summed over its derivations (Li and Eisner 2009). Products add both rows, so
one inside pass and one outside pass serve both orders. Every `dim` is negative.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from copy import copy
from math import inf
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels import splits
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.scaled import reduced
from pcfg_torch.semirings import LOG, Semiring

LOWEST = torch.finfo(torch.float64).min  # stands in for a peak of -inf, so that -inf less the peak is -inf


class Duals(Semiring):
    """The log semiring on such rows."""

    def convert(self, log_weights: Tensor) -> Tensor:
        """Rows that were padded with -inf get a tangent of 0 there."""
        if len(log_weights) == 1:
            return log_weights
        return torch.stack([log_weights[0], log_weights[1].nan_to_num(neginf=0)])

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor, dim: int) -> Tensor:
        totals = values[:1].logsumexp(dim)
        if len(values) == 1:
            return totals
        return torch.cat([totals, _shares(values, dim).mul_(values[1:]).sum(dim)])

    def star(self, values: Tensor) -> Tensor:
        star = LOG.star(values[:1])
        return torch.cat([star, values[1:] * (values[:1] + star).exp()])


DUALS = Duals()


def _shares(terms: Tensor, dim: int) -> Tensor:
    return terms[:1].softmax(dim).nan_to_num_(0)


def hand_down(terms: Tensor, dim: int, counts: Tensor) -> Tensor:
    """The counts of the terms, from those of their sums."""
    shares = _shares(terms, dim)
    found = shares * counts.unsqueeze(dim)
    if len(terms) > 1:
        means = shares.mul_(terms[1:]).sum(dim, keepdim=True)
        found[1:].addcmul_(found[:1], torch.sub(terms[1:], means, out=shares))
    return found


def picked(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]`, several times as fast."""
    return values.gather(-1, index.expand(*values.shape[:-1], -1))


class Bins:
    """Sums over the last axis, with term i going to bin `index[i]`."""

    def __init__(self, terms: Tensor, index: Tensor, size: int) -> None:
        logs, self.tangents, self.index = terms[:1], terms[1:], index
        self.peaks = logs.new_full((*logs.shape[:-1], size), LOWEST)
        self.peaks.scatter_reduce_(-1, index.expand_as(logs), logs, "amax")
        self.scaled = (logs - picked(self.peaks, index)).exp_()
        self.sums = self._summed(self.scaled)

    def _summed(self, terms: Tensor) -> Tensor:
        return torch.zeros_like(self.peaks).scatter_add_(-1, self.index.expand_as(terms), terms)

    def _means(self) -> Tensor:
        return self._summed(self.scaled * self.tangents) / self.sums.clamp(min=1)

    def totals(self) -> Tensor:
        logs = self.sums.log().add_(self.peaks)
        return torch.cat([logs, self._means()]) if len(self.tangents) else logs

    def hand_down(self, counts: Tensor) -> Tensor:
        """The counts of the terms, from those of the bins."""
        found = picked(counts / self.sums.clamp(min=1), self.index).mul_(self.scaled)
        if len(self.tangents):
            found[1:].addcmul_(found[:1], self.tangents - picked(self._means(), self.index))
        return found


def children(table: Tensor, width: int) -> list[Tensor]:
    """Views [rows, B, start, split, ...] of the left and right children of all spans."""
    return [side.unflatten(0, table.shape[:2]) for side in splits.children(table.flatten(0, 1), width)]


def spans_of(table: Tensor, width: int) -> Tensor:
    """A view [rows, B, start, ...] of the spans of one width."""
    return table.diagonal(width, 2, 3).movedim(-1, 2)


def resized(tensor: Tensor, size: int, axes: int) -> Tensor:
    """Cut or zero-pad so many axes after the batch's."""
    return splits.resized(tensor.flatten(0, 1), size, axes).unflatten(0, tensor.shape[:2])


def within_sentences(table: Tensor, lengths: Tensor, boundaries: int) -> Tensor:
    """Logs [B, start, end, k] for so many boundaries, with -inf at all that is no span of its sentence."""
    ends = torch.arange(boundaries, device=table.device)
    real = (ends[:, None] < ends) & (ends <= lengths[:, None, None])
    return torch.where(real[..., None], splits.resized(table, boundaries, 2), -inf)


class LogPass(ABC):
    """A `Pass`. Its copy that ran with tangents is its `Slope`."""

    OPTIONS: tuple[str, ...] = ("graphs",)
    slope: Tensor

    def __init__(self, weights: Weights, lengths: Tensor, backend: Backend) -> None:
        self.weights, self.lengths, self.backend = weights, lengths, backend
        self.tangents: Weights | None = None
        self.dtype = next(iter(weights.values())).dtype
        self.log_partition = self._inside()[0]
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)

    @abstractmethod
    def _inside(self) -> Tensor:
        """Each sentence's total [rows, B]. What it keeps must replace attributes, which copies share."""

    @abstractmethod
    def _outside(self, seeds: Tensor, names: Collection[str]) -> Weights:
        """From the counts [rows, B] of the totals, the last row of those of the named weights, by sentence or not."""

    def _rows(self, name: str) -> Tensor:
        weight = self.weights[name].double()
        if self.tangents is None:
            return weight[None]
        tangent = self.tangents[name].double() if name in self.tangents else torch.zeros_like(weight)
        return torch.stack([weight, tangent])

    def along(self, tangents: Weights) -> Self:
        dual = copy(self)
        dual.tangents = tangents
        dual.slope = dual._inside()[1].masked_fill(self.log_partition == -inf, 0)
        return dual

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        seeds = seed.double()[None]
        counts = self._outside(seeds if self.tangents is None else pad(seeds, (0, 0, 0, 1)), names)
        return {name: reduced(counts[name], self.weights[name]).to(self.dtype) for name in names}
