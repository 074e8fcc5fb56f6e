"""Large products from `small_gemm`'s tiles, for the AMD cores whose widest vectors torch's BLAS leaves unused."""

import numpy as np
import torch
from llvmlite import binding
from torch import Tensor

from pcfg_torch.kernels.runtime.cpu import array, in_parallel, kernel, workspace
from pcfg_torch.kernels.runtime.simd import VECTOR_BYTES, pointer
from pcfg_torch.kernels.runtime.small_gemm import gemm, scale

BEATS_BLAS = VECTOR_BYTES == 64 and binding.get_host_cpu_name().startswith("znver")

_WORTH_THREADS = 2**22  # products
_ROW_BLOCK, _DEPTH_BLOCK = 480, 256  # so that this much of the left operand stays in the second-level cache


@kernel
def _columns(first: int, last: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, panel: np.ndarray) -> None:
    (rows, inner), columns, wide = a.shape, b.shape[1], panel.shape[1]
    for i in range(0, rows, _ROW_BLOCK):
        for k in range(0, inner, _DEPTH_BLOCK):
            depth = min(_DEPTH_BLOCK, inner - k)
            for j in range(first * wide, min(last * wide, columns), wide):
                width = min(wide, columns - j)
                for row in range(depth):  # rows a power of two apart would evict each other
                    scale(width, 1.0, pointer(b) + ((k + row) * columns + j), pointer(panel) + row * wide)
                left = (pointer(a) + (i * inner + k), inner, 1)
                target = (pointer(out) + (i * columns + j), columns)
                gemm((min(_ROW_BLOCK, rows - i), depth, width), left, (pointer(panel), wide), target, k > 0)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """[..., k] x [k, n]"""
    lanes = VECTOR_BYTES // b.itemsize
    if b.shape[1] % lanes or a.numel() * b.shape[1] < _WORTH_THREADS:
        return a @ b
    out, threads = a.new_empty(*a.shape[:-1], b.shape[1]), torch.get_num_threads()
    arrays = array(a.flatten(0, -2)), array(b), out.flatten(0, -2).numpy()
    share = -(-b.shape[1] // (2 * lanes * threads))

    def run(thread: int) -> None:
        with workspace(arrays[0].dtype, panel=(_DEPTH_BLOCK, 2 * lanes)) as space:
            _columns(thread * share, (thread + 1) * share, *arrays, space["panel"])

    in_parallel(run, range(threads))
    return out
