"""A structure written with the hooks of `BaseChart`: the ways to cut a sentence into segments."""

import numpy as np
import torch

from pcfg_torch.chart import BaseChart
from pcfg_torch.chart.forest import Forest
from pcfg_torch.chart.inputs import checked_lengths, span_mask


class Segmentations(BaseChart):  # a structure is a tuple of segments (start, end)
    def __init__(self, scores, lengths=None):  # [batch, start, end]
        lengths = checked_lengths(lengths, len(scores), longest := scores.shape[1] - 1)
        weights = {"segments": scores.masked_fill(~span_mask(lengths, longest, scores.device), 0)}
        super().__init__(weights, lengths, shared=(), backend="auto")

    def _fill(self, semiring, weights, lengths):
        scores = semiring.convert(weights["segments"])
        upto = semiring.convert(weights["segments"].new_zeros(len(lengths), 1))  # [..., batch, end]
        for end in range(1, scores.shape[-1]):
            total = semiring.sum(semiring.times(upto, scores[..., :end, end]), -1)
            upto = torch.cat([upto, total[..., None]], -1)
        return upto[..., range(len(lengths)), lengths], upto

    def _parts(self, labelled):
        return {"segments": self.weights["segments"].shape}

    def _forest(self, upto, row):
        ways = (upto[row, :, None] + self.weights["segments"][row]).cpu().numpy()

        def choices(end):  # an item is the words before `end`, and chooses where its last segment starts
            return (ways[:end, end], lambda start: [start]) if end else (np.zeros(1), lambda _: [])

        def build(derivation):
            return tuple((below[0], end) for end, below in reversed(derivation) if below)

        return Forest(int(self.lengths[row]), choices, build)

    def _score(self, weights, structures):
        rows = zip(weights["segments"], structures, strict=True)
        return torch.stack([sum((own[cut] for cut in cuts or ()), own.new_zeros(())) for own, cuts in rows])


def test_four_hooks_give_every_query():
    chart = Segmentations(torch.zeros(2, 5, 5), lengths=[4, 2])
    assert chart.log_partition.exp().round().tolist() == [8, 2] == [len(found) for found in chart.topk(10)]
    assert torch.allclose(chart.entropy, -chart.log_prob(chart.viterbi()))
    assert torch.allclose(chart.span_marginals[:, 0, 2], torch.tensor([0.25, 0.5]))
