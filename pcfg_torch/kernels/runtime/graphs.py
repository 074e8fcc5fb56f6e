"""Runs a function of tensors as a CUDA graph, captured once for each set of shapes. Not yet run on a GPU."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import torch

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights

_Layout = tuple[tuple[str, torch.Size, torch.dtype, torch.device], ...]


def run(
    backend: Backend, function: Callable[..., Weights], settings: tuple[Hashable, ...], tensors: Weights
) -> Weights:
    """`function(*settings, tensors)`, which must neither change its arguments nor wait for the device."""
    if not (backend.graphs and next(iter(tensors.values())).is_cuda):
        return function(*settings, tensors)
    layout = tuple((name, tensor.shape, tensor.dtype, tensor.device) for name, tensor in tensors.items())
    graph, inputs, outputs = _capture(function, settings, layout)
    torch._foreach_copy_(list(inputs.values()), list(tensors.values()))
    graph.replay()
    return {name: output.clone() for name, output in outputs.items()}  # the next replay overwrites them


@lru_cache(maxsize=64)  # each graph holds on to its memory
def _capture(
    function: Callable[..., Weights], settings: tuple[Hashable, ...], layout: _Layout
) -> tuple[torch.cuda.CUDAGraph, Weights, Weights]:
    with torch.inference_mode(False), torch.no_grad(), torch.cuda.device(layout[0][3]):
        inputs = {  # zeros, which are valid as indices too
            name: torch.zeros(shape, dtype=dtype, device=device) for name, shape, dtype, device in layout
        }
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*settings, inputs)  # compiles kernels and sets up cuBLAS, which a capture may not do
        torch.cuda.current_stream().wait_stream(stream)
        # The outside pass is captured on autograd's thread, while others may be using the device.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = function(*settings, inputs)
    return graph, inputs, outputs
