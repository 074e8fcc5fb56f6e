"""The sums of `tensor` over splits, fused: no product the size of all children is ever stored."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.factored import tensor
from pcfg_torch.kernels.runtime.cpu import in_parallel, kernel, without_denormals

_WORTH_THREADS = 2**16  # products


@kernel
def _add_product(share: float, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for r in range(len(out)):
        out[r] += share * a[r] * b[r]


@kernel
def _join(
    rows: tuple[int, int],
    shares: np.ndarray,
    width: int,
    left: np.ndarray,
    right: np.ndarray,
    ranks: np.ndarray,
    add: bool,
) -> None:
    edges, _, batch, _ = left.shape
    for row in range(*rows):
        i, b = divmod(row, batch)
        if not add:
            ranks[row] = 0
        for k in range(width - 1):
            if shares[row, k] != 0:
                _add_product(
                    shares[row, k], left[k + 1, i, b], right[edges + 1 - width + k, i + width, b], ranks[row]
                )


@kernel
def _unjoin(
    rows: tuple[int, int],
    shares: np.ndarray,
    width: int,
    table: np.ndarray,
    d_table: np.ndarray,
    d_ranks: np.ndarray,
) -> None:
    edges, _, batch, _ = table.shape
    for row in range(*rows):
        i, b = divmod(row, batch)
        for k in range(width - 1):
            if shares[row, k] != 0:
                left, right = (k + 1, i, b), (edges + 1 - width + k, i + width, b)
                _add_product(shares[row, k], d_ranks[row], table[right], d_table[left])
                _add_product(shares[row, k], d_ranks[row], table[left], d_table[right])


class CpuFactoredStep(tensor.FactoredStep):
    join, unjoin = staticmethod(_join), staticmethod(_unjoin)
    float_mode = staticmethod(without_denormals)

    def each(
        self, kernel: Callable[..., None], shares: Tensor, width: int, calls: Sequence[Sequence[Any]]
    ) -> None:
        threads = torch.get_num_threads() if shares.numel() * calls[0][0].shape[-1] > _WORTH_THREADS else 1
        by_split = shares.numpy()
        arrays = [[each.numpy() if isinstance(each, Tensor) else each for each in call] for call in calls]

        def run(thread: int) -> None:
            rows = len(by_split) * thread // threads, len(by_split) * (thread + 1) // threads
            for call in arrays:
                kernel(rows, by_split, width, *call)

        in_parallel(run, range(threads))


inside_pass = partial(tensor.inside_pass, kind=CpuFactoredStep)
