"""What the chain chart has beyond the contract suite."""

from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.chart import ChainChart


def weights(order=2):
    torch.manual_seed(0)
    return torch.randn(2, 3, *[3] * (order + 1)), torch.randn(2, 4, 3)


def test_padding_is_ignored():
    transitions, emissions = weights()
    alone = ChainChart(transitions[1:, :1], emissions[1:, :2], order=2)
    transitions[1, 1:], emissions[1, 2:] = nan, nan
    padded = ChainChart(transitions, emissions, [4, 2], order=2)
    assert_close(padded.log_partition[1:], alone.log_partition)
    assert_close(padded.labelled_marginals[1:, :2], alone.labelled_marginals)
    assert padded.viterbi()[1:] == alone.viterbi()


def test_inside_values_are_the_totals_of_prefixes():
    transitions, emissions = weights()
    inside = ChainChart(transitions, emissions, [3, 2], order=2).inside
    assert_close(
        inside[:, 1].logsumexp(-1), ChainChart(transitions, emissions, [2, 2], order=2).log_partition
    )
    assert (inside[1, 2:] == -inf).all()


def test_mbr_takes_each_likeliest_label_or_none():
    transitions, emissions = weights(order=1)
    emissions[0, 1] = -inf
    chart = ChainChart(transitions, emissions, [4, 3])
    assert chart.mbr() == [None, tuple(chart.labelled_marginals[1, :3].argmax(-1).tolist())]


def test_wrong_shapes_and_paths_are_named():
    transitions, emissions = weights()
    with pytest.raises(ValueError, match="transitions must have a shape"):
        ChainChart(transitions, emissions)
    with pytest.raises(ValueError, match="structure 1 must be 4 labels from 0 to 2"):
        ChainChart(transitions, emissions, order=2).score([(0, 1, 2, 0), (0, 1, 3, 0)])
