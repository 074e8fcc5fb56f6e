"""Inside passes on scaled numbers, under the `guard`.

A cell is a vector whose largest entry is about 1, and one log scale, so sums of products are GEMMs.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels import guard
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.jets import Jet, Jets, weighted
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


def _word_scores(weights: Weights, size: int) -> Tensor:
    """[B, n, T]: the emissions with their labels' scores."""
    if "label_scores" not in weights:
        return weights["emissions"]
    return weights["emissions"].double() + weights["label_scores"].diagonal(1, 1, 2).mT[..., size:]


def _lone_word_scores(weights: Weights, size: int, missing: float = -inf) -> Tensor:
    """[B, T], in float64: the score of each tree over the first word alone."""
    first, root = _word_scores(weights, size)[:, 0].double(), weights["root"][..., size:]
    first = first + pad(root, (0, first.shape[-1] - root.shape[-1]), value=missing)
    return first + weights["span_scores"][:, 0, 1, None] if "span_scores" in weights else first


class ScaledPass(ABC):
    """A tuned pass for rules whose preterminals stand at width 1 and nonterminals at all other widths.

    It leaves subclasses the sentences of two or more words, as `inputs`: "words" [B, n, T], "root" [B, N] and
    perhaps "labels" [B, n + 1, n + 1, N], all scaled, and perhaps "spans" [B, n + 1, n + 1], as logs. The
    spans and labels of single words are already counted.

    Args:
        rule_peak: the log of what each binary rule was divided by, [1 or B].
        terms: a bound on the number of products, a split point, that are summed into one entry of a cell.
    """

    def __init__(
        self, weights: Weights, lengths: Tensor, backend: Backend, size: int, rule_peak: Tensor, terms: int
    ) -> None:
        self.weights, self.lengths, self.backend, self.size = weights, lengths, backend, size
        self.emissions, root = _word_scores(weights, size), weights["root"].expand(len(lengths), -1)
        dtype = root.dtype
        self.inputs: Weights = {}
        self.inputs["words"], self.word_peaks = scaled(self.emissions, 1)
        self.inputs["words"] = self.inputs["words"].to(dtype)
        if "span_scores" in weights:
            self.inputs["spans"] = weights["span_scores"].double()
            self.word_peaks = self.word_peaks + weights["span_scores"].diagonal(1, 1, 2)
        if "label_scores" in weights:
            self.inputs["labels"], peak = scaled(weights["label_scores"][..., :size], 1)
            self.inputs["spans"] = peak + self.inputs.get("spans", 0)
        self.inputs["root"], root_peak = scaled(root[:, :size], 1)
        self.counts, self.rule_peak = lengths.to(root.device), rule_peak
        padding = torch.arange(self.emissions.shape[1], device=root.device) >= self.counts[:, None]
        offset = self.word_peaks.masked_fill(padding, 0).sum(1) + root_peak + (self.counts - 1) * rule_peak

        # Rounded up, so that like lengths share a CUDA graph.
        splits = 2 ** (int(lengths.max()) - 1).bit_length()
        floor = guard.floor_of(dtype, terms * splits)
        self.underflow_below = floor / torch.finfo(dtype).eps
        value, least_entry = self._inside()
        self.near_underflow = (least_entry < self.underflow_below).cpu() & (lengths > 1)
        self.inexact = guard.inexact(
            self.near_underflow,
            value,
            lambda: self._upper_bound(floor, self.near_underflow).masked_fill(~(offset > -inf), -inf),
            8 * backend.epsilon(dtype),
        )
        self.log_partition = value + offset

        self.lone_words = None  # for sentences of one word, the probability of each preterminal
        if int(lengths.min()) == 1:
            tags = _lone_word_scores(weights, size)
            self.log_partition = torch.where(self.counts == 1, tags.logsumexp(-1), self.log_partition)
            self.lone_words = tags.softmax(-1).nan_to_num_(0) * (self.counts == 1)[:, None]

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

    @abstractmethod
    def _cells(self) -> tuple[Tensor, Tensor]:
        """The scaled inside values [B, n + 1, n + 1, N] of the spans of two or more words, and their log scales."""

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        return self.by_weight(self._outside(seed * (self.counts > 1), names), self.lone_words, seed, names)

    def by_weight(
        self, counts: Weights, lone_words: Tensor | None, seed: Tensor, names: Collection[str]
    ) -> Weights:
        words, tags = counts["words"], counts["words"].shape[-1]
        root = pad(counts["root"], (0, tags))
        if lone_words is not None:
            root[:, self.size :] = lone_words * seed[:, None]
            words[:, 0] += root[:, self.size :]
        counts.update(emissions=words, root=root[:, : self.weights["root"].shape[-1]])
        if "span_scores" in names:
            counts["span_scores"] = counts["nodes"].sum(-1)
            counts["span_scores"].diagonal(1, 1, 2).copy_(words.sum(-1))
        if "label_scores" in names:
            counts["label_scores"] = pad(counts["nodes"], (0, tags))
            counts["label_scores"][..., self.size :].diagonal(1, 1, 2).copy_(words.mT)
        return {name: reduced(counts[name], self.weights[name]) for name in names}

    def inside_values(self) -> Tensor | None:
        """Logs [B, n + 1, n + 1, S]; None if an entry may have underflowed."""
        return None if self.near_underflow.any() else self._logs(every_entry=True)

    def rough_inside_values(self) -> Tensor | None:
        return self._logs(every_entry=False)

    def _logs(self, every_entry: bool) -> Tensor | None:
        (cells, scales), (batch, longest, tags) = self._cells(), self.emissions.shape
        edges = torch.arange(longest + 1, device=cells.device)
        widths, real = edges - edges[:, None], edges <= self.counts[:, None, None]
        # Running sums of the words' peaks, with the impossible words counted apart.
        impossible = self.word_peaks == -inf
        peaks, gaps = (
            pad(each.cumsum(1), (1, 0)) for each in (self.word_peaks.masked_fill(impossible, 0), impossible)
        )
        scales = scales + peaks[:, None] - peaks[..., None] + (widths - 1) * self.rule_peak[:, None, None]
        unused = ~real | (widths < 2) | (gaps[:, None] > gaps[..., None]) | (scales == -inf)
        if every_entry and (cells.amin(-1).masked_fill_(unused, 1) < self.underflow_below).any():
            return None
        table = cells.new_full((batch, longest + 1, longest + 1, self.size + tags), -inf)
        torch.add(cells.log(), scales[..., None].to(cells.dtype), out=table[..., : self.size]).masked_fill_(
            unused[..., None], -inf
        )
        words = self.emissions
        if "span_scores" in self.weights:
            words = words + self.weights["span_scores"].diagonal(1, 1, 2)[..., None]
        table[..., self.size :].diagonal(1, 1, 2).copy_(words.masked_fill(~real[:, 0, 1:, None], -inf).mT)
        return table


class ScaledSlope(ABC):
    """The derivative of a scaled pass. Its scales are held fixed, so each cell's slope is scaled as the cell is."""

    def __init__(self, scaled: ScaledPass, tangents: Weights) -> None:
        self.scaled, size, weights = scaled, scaled.size, scaled.weights
        like = weights["emissions"]
        own = {
            name: like.new_zeros(()).expand(weights[name].shape) for name in ("emissions", "root")
        } | tangents
        words, spans = _word_scores(own, size).to(like.dtype), tangents.get("span_scores")
        slopes = {"words": words if spans is None else words + spans.diagonal(1, 1, 2)[..., None]}
        if "root" in tangents:
            slopes["root"] = tangents["root"][..., :size]
        if "label_scores" in tangents:
            slopes["labels"] = tangents["label_scores"][..., :size]
        inputs = {
            name: Jet(values, spans) if name == "spans" else weighted(values, slopes.get(name))
            for name, values in scaled.inputs.items()
        }
        self.slope, self.lone_words = self._inside(inputs), None
        if scaled.lone_words is not None:
            scores = _lone_word_scores(own, size, missing=0)
            mean = (scaled.lone_words * scores).sum(-1)
            self.slope = torch.where(scaled.counts == 1, mean, self.slope)
            self.lone_words = scaled.lone_words * (scores - mean[:, None])
        self.slope = self.slope.masked_fill(scaled.log_partition == -inf, 0)

    @abstractmethod
    def _inside(self, inputs: Jets) -> Tensor:
        """The slopes of the log totals."""

    @abstractmethod
    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        """The slopes of what `ScaledPass._outside` gives."""

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        counts = self._outside(seed * (self.scaled.counts > 1), names)
        return self.scaled.by_weight(counts, self.lone_words, seed, names)
