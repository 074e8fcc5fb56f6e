"""Every structure's queries give on a GPU what they give on the CPU."""

import pytest
import torch
from torch.testing import assert_close

from tests.chart.test_contract import CASES, make


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", CASES)
def test_queries_on_cuda(name):
    case = make(name)
    here, there = (
        case.chart({k: w.to(device) for k, w in case.weights.items()}) for device in ("cpu", "cuda")
    )
    for quantity in ("log_partition", "labelled_marginals", "entropy", "max_score"):
        assert_close(getattr(there, quantity).cpu(), getattr(here, quantity))
    assert_close(here.score(there.viterbi()), here.max_score)
    assert there.sample(2, torch.Generator().manual_seed(0)) == here.sample(
        2, torch.Generator().manual_seed(0)
    )
