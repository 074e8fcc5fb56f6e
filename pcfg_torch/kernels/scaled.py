"""Inside passes on scaled numbers, and the guard that says when those were exact.

A cell is a vector whose largest entry is about 1, and one log scale, so sums of products are GEMMs. Entries far
below the largest underflow, which can only lower the result. If some entry was faint enough for that to matter,
the pass runs again with the most that could have been lost added to every entry. That can only raise the
result, so when the two agree the first was exact. The second run's numbers are never used for anything else.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights


def scaled(log_weights: Tensor, axes: int) -> tuple[Tensor, Tensor]:
    """Weights over their largest on the last `axes` axes, and the log of that, in float64."""
    peak = log_weights.amax(tuple(range(-axes, 0)), keepdim=True)
    return (log_weights - peak.masked_fill(peak == -inf, 0)).exp_(), peak.view(peak.shape[:-axes]).double()


def with_batch(weight: Tensor, axes: int) -> Tensor:
    return weight if weight.dim() > axes else weight.unsqueeze(0)


def reduced(counts: Tensor, weight: Tensor) -> Tensor:
    """Summed over the batch if the weight is shared."""
    return (
        counts.reshape(weight.shape) if counts.numel() == weight.numel() else counts.sum_to_size(weight.shape)
    )


class ScaledPass(ABC):
    """A tuned pass for rules whose preterminals stand at width 1 and nonterminals at all other widths.

    It leaves subclasses the sentences of two or more words, as `inputs`: "words" [B, n, T], "root" [B, N] and
    perhaps "labels" [B, n + 1, n + 1, N], all scaled, and perhaps "spans" [B, n + 1, n + 1], as logs.

    Args:
        rule_peak: the log of what each binary rule was divided by, [1 or B].
        terms: a bound on the number of products, a split point, that are summed into one entry of a cell.
    """

    def __init__(
        self, weights: Weights, lengths: Tensor, backend: Backend, size: int, rule_peak: Tensor, terms: int
    ) -> None:
        self.weights, self.lengths, self.backend, self.size = weights, lengths, backend, size
        emissions, root = weights["emissions"], weights["root"].expand(len(lengths), -1)
        self.inputs: Weights = {}
        if "span_scores" in weights:
            self.inputs["spans"] = weights["span_scores"].double()
            emissions = emissions + weights["span_scores"].diagonal(1, 1, 2)[..., None]
        if "label_scores" in weights:
            self.inputs["labels"], peak = scaled(weights["label_scores"][..., :size], 1)
            self.inputs["spans"] = peak + self.inputs.get("spans", 0)
            emissions = emissions + weights["label_scores"].diagonal(1, 1, 2).mT[..., size:]
        self.inputs["words"], word_peaks = scaled(emissions, 1)
        self.inputs["root"], root_peak = scaled(root[:, :size], 1)
        counts = lengths.to(root.device)
        padding = torch.arange(emissions.shape[1], device=root.device) >= counts[:, None]
        offset = word_peaks.masked_fill(padding, 0).sum(1) + root_peak + (counts - 1) * rule_peak

        # Rounded up, so that like lengths share a CUDA graph.
        splits = 2 ** (int(lengths.max()) - 1).bit_length()
        floor = 4 * torch.finfo(root.dtype).tiny * terms * splits
        value, faintest = self._inside()
        self.inexact = (faintest < floor / torch.finfo(root.dtype).eps) & (offset > -inf) & (counts > 1)
        if self.inexact.any():
            bound = self._upper_bound(floor, self.inexact)
            self.inexact &= ~(bound <= value + 8 * backend.epsilon(root.dtype))
        self.log_partition = (value + offset).to(root.dtype)

        self.lone_words = None
        if int(lengths.min()) == 1:
            tags = (
                pad(root[:, size:], (0, size + emissions.shape[-1] - root.shape[-1]), value=-inf)
                + emissions[:, 0]
            )
            self.log_partition = torch.where(counts == 1, tags.logsumexp(-1), self.log_partition)
            self.lone_words = tags.softmax(-1).nan_to_num_(0) * (counts == 1)[:, None]

    @abstractmethod
    def _inside(self) -> tuple[Tensor, Tensor]:
        """For each sentence, the log of its total in float64, and the least entry of any cell before scaling."""

    @abstractmethod
    def _upper_bound(self, floor: float, wanted: Tensor) -> Tensor:
        """The log totals with `floor` added to each entry before scaling."""

    @abstractmethod
    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        """Expected counts times the seed: of the named rule weights, each with its batch axis or summed over it;
        of "words" and "root"; and of "nodes" [B, n + 1, n + 1, k], by label or not, if there are span scores."""

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        counts = self._outside(seed * (self.lengths > 1).to(seed.device), names)
        words, tags = counts["words"], counts["words"].shape[-1]
        root = pad(counts["root"], (0, tags))
        if self.lone_words is not None:
            root[:, self.size :] = self.lone_words * seed[:, None]
            words[:, 0] += root[:, self.size :]
        counts.update(emissions=words, root=root[:, : self.weights["root"].shape[-1]])
        if "span_scores" in names:
            counts["span_scores"] = counts["nodes"].sum(-1)
            counts["span_scores"].diagonal(1, 1, 2).copy_(words.sum(-1))
        if "label_scores" in names:
            counts["label_scores"] = pad(counts["nodes"], (0, tags))
            counts["label_scores"][..., self.size :].diagonal(1, 1, 2).copy_(words.mT)
        return {name: reduced(counts[name], self.weights[name]) for name in names}
