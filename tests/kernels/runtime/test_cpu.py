import multiprocessing
import sys

import pytest
import torch

import pcfg_torch as pt


def log_partition():
    scores = torch.randn(2, 5, 5, generator=torch.Generator().manual_seed(0))
    return pt.SpanChart(scores, torch.tensor([4, 3])).log_partition.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_worker_fills_a_chart_after_its_parent_has_used_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = log_partition()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(log_partition).get(timeout=60) == expected
        assert log_partition() == expected
    finally:
        torch.set_num_threads(threads)
