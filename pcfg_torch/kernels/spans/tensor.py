"""Trees over span scores alone, on any device. `logs` explains the first axis of the tables."""

from collections.abc import Collection
from functools import cached_property

import torch
from torch import Tensor

from pcfg_torch.kernels.logs import DUALS, LogPass, children, hand_down, resized, spans_of, within_sentences
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime import graphs
from pcfg_torch.kernels.scaled import scaled


def inside(tensors: Weights) -> Weights:
    table = tensors["scores"].clone()
    for width in range(2, table.shape[2]):
        spans_of(table, width).add_(DUALS.sum(torch.add(*children(table, width)), -1))
    return {"table": table}


def outside(tensors: Weights) -> Weights:
    """The counts start with the seed at each whole sentence, and each span hands its own down to its children."""
    table, counts = tensors["table"], tensors["counts"].clone()
    for width in range(table.shape[2] - 1, 1, -1):
        by_split = hand_down(torch.add(*children(table, width)), -1, spans_of(counts, width))
        for child in children(counts, width):
            child.add_(by_split)
    return {"counts": counts}


class _Labels:
    """The sum over each span's labels. Only its results are in float64, since the labels may be many."""

    def __init__(self, scores: Tensor) -> None:
        self.scaled, peaks = scaled(scores, 1)
        sums = self.scaled.sum(-1, dtype=torch.float64)
        self.totals, self.sums = sums.log() + peaks, sums.clamp(min=1)

    def means(self, tangents: Tensor) -> Tensor:
        return self.scaled.to(torch.float64, copy=True).mul_(tangents).sum(-1) / self.sums

    def hand_down(self, counts: Tensor) -> Tensor:
        return self.scaled * (counts / self.sums).to(self.scaled.dtype)[..., None]


class SpanPass(LogPass):
    """Sums out the labels, and leaves the trees to `_fill` and `_count`, whose tables are [rows, B, start, end]."""

    @cached_property
    def _labels(self) -> _Labels:
        return _Labels(self.weights["label_scores"])

    def _inside(self) -> Tensor:
        terms = [self._rows("span_scores")] if "span_scores" in self.weights else []
        if "label_scores" in self.weights:
            rows = [self._labels.totals]
            if self.tangents is not None:
                tangents = self.tangents.get("label_scores")
                self.means = torch.zeros_like(rows[0]) if tangents is None else self._labels.means(tangents)
                rows.append(self.means)
            terms.append(torch.stack(rows))
        scores = sum(terms[1:], terms[0]).contiguous()
        self.boundaries = scores.shape[2]
        return self._fill(scores)

    def _fill(self, scores: Tensor) -> Tensor:
        """Sets `table`, and returns the totals."""
        scores = resized(scores, self.backend.bucket(int(self.lengths.max())) + 1, 2)
        self.table = graphs.run(self.backend, inside, (), {"scores": scores})["table"]
        self.whole = torch.arange(scores.shape[1], device=scores.device), self.lengths.to(scores.device)
        return self.table[:, :, 0][:, *self.whole]

    def _count(self, seeds: Tensor) -> Tensor:
        counts = torch.zeros_like(self.table)
        counts[:, :, 0][:, *self.whole] = seeds
        counts = graphs.run(self.backend, outside, (), {"table": self.table, "counts": counts})["counts"]
        return resized(counts, self.boundaries, 2)

    def _outside(self, seeds: Tensor, names: Collection[str]) -> Weights:
        counts = self._count(seeds)
        found = {"span_scores": counts[-1]}
        if "label_scores" in names:
            found["label_scores"] = self._labels.hand_down(counts[-1])
            if self.tangents and (tangents := self.tangents.get("label_scores")) is not None:
                # In two steps, each of which is exact where it cancels most.
                rough = self.means.to(tangents.dtype)
                deviations = (tangents - rough[..., None]).sub_(
                    (self.means - rough).to(rough.dtype)[..., None]
                )
                found["label_scores"].addcmul_(self._labels.hand_down(counts[0]), deviations)
        return found

    def inside_values(self) -> Tensor:
        """The cells as logs, [B, n + 1, n + 1, labels]."""
        values = within_sentences(
            self.table[0, ..., None], self.lengths.to(self.table.device), self.boundaries
        )
        if "label_scores" in self.weights:
            totals = self._labels.totals.nan_to_num(neginf=0)
            values = values + (self.weights["label_scores"] - totals[..., None])
        return values.to(self.dtype)


inside_pass = SpanPass
