"""Trees over span scores alone, on any device. One number a span is cheap to sum as logs, so there is no guard."""

from collections.abc import Collection

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime import graphs
from pcfg_torch.kernels.splits import children, resized, spans_of


def inside(tensors: Weights) -> Weights:
    table = tensors["scores"].clone()
    for width in range(2, table.shape[1]):
        spans_of(table, width).add_(torch.add(*children(table, width)).logsumexp(-1))
    return {"table": table}


def outside(tensors: Weights) -> Weights:
    """The counts start with the seed at each whole sentence, and each span hands its own down to its children."""
    table, counts = tensors["table"], tensors["counts"].clone()
    for width in range(table.shape[1] - 1, 1, -1):
        shares = torch.add(*children(table, width)).softmax(-1).nan_to_num_(0)
        for child in children(counts, width):
            child.addcmul_(shares, spans_of(counts, width)[..., None])
    return {"counts": counts}


def within_sentences(table: Tensor, lengths: Tensor, posts: int) -> Tensor:
    """Logs [B, start, end, k] for so many boundaries, with -inf at all that is no span of its sentence."""
    ends = torch.arange(posts, device=table.device)
    real = (ends[:, None] < ends) & (ends <= lengths[:, None, None])
    return torch.where(real[..., None], resized(table, posts, 2), -torch.inf)


class SpanPass:
    """Sums out the labels, and leaves the trees to `_inside` and `_outside`, whose tables are [B, start, end]."""

    def __init__(self, weights: Weights, lengths: Tensor, backend: Backend) -> None:
        self.labels, self.lengths, self.backend = weights.get("label_scores"), lengths, backend
        first, *others = (w.double().logsumexp(-1) if w.dim() == 4 else w.double() for w in weights.values())
        self.scores = sum(others, first).contiguous()
        self.table = self._inside()
        self.whole = torch.arange(len(lengths), device=first.device), 0, lengths.to(first.device)
        self.dtype = next(iter(weights.values())).dtype
        self.log_partition = self.table[self.whole].to(self.dtype)
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)

    def _inside(self) -> Tensor:
        scores = resized(self.scores, self.backend.bucket(int(self.lengths.max())) + 1, 2)
        return graphs.run(self.backend, inside, (), {"scores": scores})["table"]

    def _outside(self, counts: Tensor) -> Tensor:
        return graphs.run(self.backend, outside, (), {"table": self.table, "counts": counts})["counts"]

    def inside_values(self) -> Tensor:
        """The cells as logs, [B, n + 1, n + 1, labels]."""
        values = within_sentences(self.table[..., None], self.whole[2], self.scores.shape[1])
        if self.labels is not None:
            values = values + self.labels.double().log_softmax(-1).nan_to_num_(-torch.inf, neginf=-torch.inf)
        return values.to(self.dtype)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        counts = torch.zeros_like(self.table)
        counts[self.whole] = seed.double()
        found = {"span_scores": resized(self._outside(counts), self.scores.shape[1], 2).to(seed.dtype)}
        if self.labels is not None:
            found["label_scores"] = found["span_scores"][..., None] * self.labels.softmax(-1).nan_to_num_(0)
        return found


inside_pass = SpanPass
