"""Runs a function of tensors as a CUDA graph, captured once for each set of shapes. Not yet run on a GPU."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights

Work = Callable[[], None]

_ALIGNMENT = 512  # bytes, as from torch's own allocator
_IDLE_ROUNDS = 16


def run(
    backend: Backend, function: Callable[..., Weights], settings: tuple[object, ...], tensors: Weights
) -> Weights:
    """`function(*settings, tensors)`, which must neither change its arguments nor wait for the device."""
    like = next(iter(tensors.values()))
    if not (backend.graphs and like.is_cuda):
        return function(*settings, tensors)
    with torch.cuda.device(like.device):
        return _cache_of(torch.cuda.current_stream()).run(function, settings, tensors)


class _Graph(NamedTuple):
    replay: Work
    inputs: Weights
    outputs: Weights


class GraphCache:
    """The graphs of one stream. They run one at a time, so all share the memory that the largest needs.

    Epochs go round the same shapes, so making room would drop each graph just before its next use. A full cache
    runs new shapes uncaptured instead, and starts afresh only once its graphs have long been idle.

    Args:
        make_recorder: gives a function that captures some work, and returns its replay.
    """

    def __init__(self, make_recorder: Callable[[], Callable[[Work], Work]], capacity: int = 1024) -> None:
        self._make_recorder, self._capacity = make_recorder, capacity
        self._lock = threading.Lock()  # The outside pass runs on autograd's thread.
        self._start_afresh()

    def run(
        self, function: Callable[..., Weights], settings: tuple[object, ...], tensors: Weights
    ) -> Weights:
        key = (
            function,
            settings,
            torch.are_deterministic_algorithms_enabled(),
            *((name, tensor.shape, tensor.dtype) for name, tensor in tensors.items()),
        )
        with self._lock:
            if (graph := self._graphs.get(key)) is not None:
                self._misses_in_a_row = 0
                torch._foreach_copy_(list(graph.inputs.values()), list(tensors.values()))
                graph.replay()
                return {
                    name: output.clone() for name, output in graph.outputs.items()
                }  # before the next replay
            self._misses_in_a_row += 1
            if self._misses_in_a_row > _IDLE_ROUNDS * self._capacity:
                self._start_afresh()
            results = function(*settings, tensors)
            times = self._seen[key] = self._seen.pop(key, 0) + 1
            if times == 2 and len(self._graphs) < self._capacity:
                try:
                    self._graphs[key] = self._capture(partial(function, *settings), tensors, results)
                except torch.OutOfMemoryError:  # The answer is there already.
                    self._record = (
                        self._make_recorder()
                    )  # A pool that has lost its last graph takes no other.
            return results

    def _start_afresh(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}
        self._record, self._memory = self._make_recorder(), torch.empty(0, dtype=torch.uint8)
        # A capture costs several runs, so it waits for a shape to come again.
        self._seen: dict[Hashable, int] = {}
        self._misses_in_a_row = 0

    def _capture(self, function: Callable[[Weights], Weights], tensors: Weights, results: Weights) -> _Graph:
        with torch.inference_mode(False), torch.no_grad():
            places = iter(self._places([*tensors.values(), *results.values()]))
            inputs = {name: next(places).copy_(tensor) for name, tensor in tensors.items()}
            outputs = {name: next(places) for name in results}

            def work() -> None:
                for name, result in function(inputs).items():
                    outputs[name].copy_(result)

            return _Graph(self._record(work), inputs, outputs)

    def _places(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Room for each tensor in the shared memory. When that has to grow, earlier graphs keep the old one."""
        sizes = (-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors)
        *starts, total = accumulate(sizes, initial=0)
        if total > len(self._memory):
            self._memory = tensors[0].new_empty(max(total, 2 * len(self._memory)), dtype=torch.uint8)
        return [
            self._memory[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            for start, tensor in zip(starts, tensors, strict=True)
        ]


class _CudaRecorder:
    """Captures on one side stream into one pool, so that graphs share their intermediate tensors' memory."""

    def __init__(self) -> None:
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def __call__(self, work: Work) -> Work:
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        # Unlike `torch.cuda.graph`, this leaves the side stream whatever fails, and empties no cache.
        try:
            with torch.cuda.stream(self.stream):
                work()  # compiles kernels for these strides and sets up cuBLAS, which a capture may not do
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    graph.capture_end()
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)
        return graph.replay


@cache
def _cache_of(stream: torch.cuda.Stream) -> GraphCache:
    return GraphCache(_CudaRecorder)
