"""The cache's policy and memory, with a recorder whose replay simply does the work again."""

import pytest
import torch

from pcfg_torch.kernels.runtime.graphs import GraphCache, _CudaRecorder


def recording_cache(capacity):
    captured = []
    return GraphCache(lambda: lambda work: captured.append(work) or work, capacity), captured


def scaled(factor, tensors):
    return {"scaled": factor * tensors["x"], "positive": tensors["x"] > 0, "total": tensors["count"].sum()}


def run_epoch(cache, sizes):
    """All results are checked at the end, when later replays would have overwritten them."""
    given = [{"x": torch.randn(size, 40).T, "count": torch.arange(size)} for size in sizes]
    found = [cache.run(scaled, (3,), tensors) for tensors in given]
    torch.testing.assert_close(found, [scaled(3, tensors) for tensors in given])


def test_epochs_of_more_shapes_than_fit_capture_each_graph_once():
    cache, captured = recording_cache(capacity=8)
    for _ in range(20):
        run_epoch(cache, range(12))
    assert len(captured) == 8


def test_graphs_that_have_long_been_idle_make_way():
    cache, captured = recording_cache(capacity=2)
    run_epoch(cache, [1, 2] * 2)
    run_epoch(cache, [3] * 50)
    assert len(captured) == 3


def test_graphs_share_the_memory_of_the_largest():
    cache, _ = recording_cache(capacity=999)
    for _ in range(2):
        run_epoch(cache, range(1, 101))
    tensors = [[*graph.inputs.values(), *graph.outputs.values()] for graph in cache._graphs.values()]
    held = {
        each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for row in tensors for each in row
    }
    assert sum(held.values()) < 4.5 * sum(each.nbytes for each in tensors[-1])


def test_a_graph_captured_in_inference_mode_serves_training():
    cache, captured = recording_cache(capacity=1)
    with torch.inference_mode():
        run_epoch(cache, [2, 2])
    run_epoch(cache, [2])
    assert len(captured) == 1


def test_a_shape_that_comes_once_is_never_captured():
    cache, captured = recording_cache(capacity=8)
    run_epoch(cache, range(5))
    assert not captured


def test_a_capture_that_runs_out_of_memory_costs_no_answer():
    def record(work):
        raise torch.OutOfMemoryError

    run_epoch(GraphCache(lambda: record), [2] * 5)


@pytest.mark.cuda
def test_the_stream_works_on_after_a_capture_runs_out_of_memory():
    record, x, stream = _CudaRecorder(), torch.zeros(4, device="cuda"), torch.cuda.current_stream()

    def greedy():
        x.add_(0)
        if torch.cuda.is_current_stream_capturing():
            x.new_empty(2**40)

    with pytest.raises(torch.OutOfMemoryError):
        record(greedy)
    assert torch.cuda.current_stream() == stream
    _CudaRecorder()(lambda: x.add_(1))()
    assert x.tolist() == [2] * 4  # the rehearsal, and the replay
