"""Positions that hold several words, as docs/library.md has them, against a list of every sentence."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt


@pytest.mark.parametrize("kind", ["tree", "chain"])
def test_gaps_and_guesses_sum_over_their_sentences(kind):
    torch.manual_seed(0)
    lexicon, binary, root, steps = (torch.randn(shape).double() for shape in [(2, 3), (2, 4, 4), 2, (2, 2)])
    allowed = torch.tensor([[0, 1, 0], [1, 1, 1], [0.7, 0, 0.2], [1, 1, 1]]).double()

    def chart(emissions):
        return (
            pt.Chart(pt.DenseRules(binary, root), emissions)
            if kind == "tree"
            else pt.ChainChart(steps, emissions)
        )

    sentences = torch.tensor(list(itertools.product(range(3), repeat=4)))
    each, prior = chart(lexicon.T[sentences]), allowed.log()[range(4), sentences].sum(1)
    shares = (each.log_partition + prior).softmax(0)

    joint = allowed.log()[None, :, None] + lexicon
    whole = chart(joint.logsumexp(-1))
    tags = whole.expected_counts(per_sentence=True)["emissions"]
    assert_close(whole.log_partition[0], (each.log_partition + prior).logsumexp(0))
    assert_close(whole.labelled_marginals[0], torch.tensordot(shares, each.labelled_marginals, 1))
    words = torch.tensordot(shares, torch.eye(3).double()[sentences], 1)
    assert_close((tags[..., None] * joint.softmax(-1)).sum(2)[0], words)
    assert_close(chart(joint.amax(-1)).max_score[0], (each.max_score + prior).max())
