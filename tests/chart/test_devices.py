"""Every structure's queries give on another device what they give on the CPU."""

import pytest
import torch
from torch.testing import assert_close

from tests.chart.test_contract import CASES, gradients, make


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", CASES)
def test_queries(name, device):
    case = make(name)
    here, there = (case.chart({k: w.to(each) for k, w in case.weights.items()}) for each in ("cpu", device))
    for quantity in ("log_partition", "labelled_marginals", "entropy", "max_score"):
        assert_close(getattr(there, quantity).cpu(), getattr(here, quantity))
    inside = [chart.inside("total") if callable(chart.inside) else chart.inside for chart in (there, here)]
    assert_close(inside[0].cpu(), inside[1])
    assert_close(*(gradients(chart.entropy.sum(), case.weights) for chart in (here, there)))
    assert_close(here.score(there.viterbi()), here.max_score)
    assert_close(*(here.score([(top or [None])[-1] for top in chart.topk(3)]) for chart in (here, there)))
    drawn = [(samples or [None])[0] for samples in there.sample(2, torch.Generator().manual_seed(0))]
    assert torch.equal(here.log_prob(drawn).isfinite(), here.log_partition.isfinite())
    assert [tree is None for tree in there.mbr()] == [tree is None for tree in drawn]


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", CASES)
def test_extreme_weights_in_single_precision(name, device):
    case = make(name, lengths=(3, 2), scale=400.0, zeros=0.3)
    here = case.chart(case.weights).log_partition
    there = case.chart({key: weight.float().to(device) for key, weight in case.weights.items()}).log_partition
    assert_close(there.cpu(), here.float(), atol=4e-3, rtol=1e-5)
    assert_close(*(gradients(totals.sum(), case.weights) for totals in (there, here)), atol=8e-3, rtol=1e-4)
