"""The objective of SemInfo (Chen and others 2025), with exact expectations in place of samples."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import Chart, SpanChart
from pcfg_torch.chart.headed_base import HeadedBase
from pcfg_torch.corpus import Sentence
from pcfg_torch.models.rewards.sources import RewardFunction, open_rewards

ENTROPY_WEIGHT = 0.01


class SpanRewards:
    """Adds to a likelihood the expected reward of a tree, which is the sum of its spans', and an entropy.

    Both are taken under the tree CRF in which a binary tree's weight is the product of its spans' marginals.
    That has no labels or ranks, so any chart with span marginals will do, in the form that it has.

    Args:
        source: a file of JSON lines; a function from a sentence's words, before cleaning, to a mapping from
            (start, end) to a reward; or such a function's import path, `package.module:function`.
    """

    def __init__(
        self,
        source: RewardFunction | str | os.PathLike[str],
        weight: float = 1.0,
        entropy_weight: float = ENTROPY_WEIGHT,
    ) -> None:
        self.source, self.weight, self.entropy_weight = open_rewards(source), weight, entropy_weight

    def table(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch start end"]:
        """The rewards over the cleaned words, on the CPU. Several that fall on one span are averaged."""
        size = max(map(len, sentences)) + 1
        sums, counts = np.zeros((2, len(sentences), size, size))
        for row, sentence in enumerate(sentences):
            spans = self.source.spans(sentence)
            places = tuple(spans[:, :2].astype(int).T)
            np.add.at(sums[row], places, spans[:, 2])
            np.add.at(counts[row], places, 1)
        return torch.from_numpy(sums / counts.clip(1)).triu(1)

    def terms(
        self,
        chart: Chart | HeadedBase,
        sentences: Sequence[Sentence],
        nll: Float[Tensor, " batch"] | None = None,
    ) -> dict[str, Float[Tensor, " batch"]]:
        """What a `Model.loss` may return: "loss", "nll" (by default the chart's), "reward" and "entropy"."""
        nll = -chart.log_partition if nll is None else nll
        trees = SpanChart(chart.log_span_marginals, chart.lengths, backend=chart.backend)
        rewards = self.table(sentences).to(trees.span_marginals)
        size = rewards.shape[1]
        reward = (trees.span_marginals[:, :size, :size] * rewards).sum((1, 2))
        loss = nll - self.weight * reward - self.entropy_weight * trees.entropy
        return {"loss": loss, "nll": nll, "reward": reward, "entropy": trees.entropy}
