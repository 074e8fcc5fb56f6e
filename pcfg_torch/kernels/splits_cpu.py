"""The sums of `splits` over ranks, fused: no product the size of all children is ever stored."""

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.runtime.cpu import array, in_parallel, kernel
from pcfg_torch.kernels.splits import join_pairs, unjoin_pairs

__all__ = ["join_pairs", "join_ranks", "unjoin_pairs", "unjoin_ranks"]

_WORTH_THREADS = 2**16  # products


@kernel
def _add_product(share: float, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for r in range(len(out)):
        out[r] += share * a[r] * b[r]


@kernel
def _join(spans: np.ndarray, table: np.ndarray, shares: np.ndarray, joined: np.ndarray) -> None:
    _, starts, splits = shares.shape
    for span in spans:
        row, i = divmod(span, starts)
        for k in range(splits):
            if shares[row, i, k] != 0:
                left, right = table[row, i, i + k + 1, 0], table[row, i + k + 1, i + splits + 1, 1]
                _add_product(shares[row, i, k], left, right, joined[row, i])


@kernel
def _unjoin(
    spans: np.ndarray, table: np.ndarray, shares: np.ndarray, d_joined: np.ndarray, d_table: np.ndarray
) -> None:
    _, starts, splits = shares.shape
    for span in spans:
        row, i = divmod(span, starts)
        for k in range(splits):
            if shares[row, i, k] != 0:
                left, right = (row, i, i + k + 1, 0), (row, i + k + 1, i + splits + 1, 1)
                _add_product(shares[row, i, k], d_joined[row, i], table[right], d_table[left])
                _add_product(shares[row, i, k], d_joined[row, i], table[left], d_table[right])


def _blocks(table: Tensor, shares: Tensor) -> list[np.ndarray]:
    count = shares.shape[0] * shares.shape[1]
    threads = torch.get_num_threads() if shares.numel() * table.shape[-1] > _WORTH_THREADS else 1
    return [np.arange(count * i // threads, count * (i + 1) // threads) for i in range(threads)]


def join_ranks(table: Tensor, shares: Tensor, width: int) -> Tensor:
    joined = table.new_zeros(*shares.shape[:2], table.shape[-1])
    arrays = table.numpy(), array(shares), joined.numpy()
    in_parallel(lambda spans: _join(spans, *arrays), _blocks(table, shares))
    return joined


def unjoin_ranks(table: Tensor, shares: Tensor, width: int, d_joined: Tensor, d_table: Tensor) -> None:
    arrays = table.numpy(), array(shares), array(d_joined), d_table.numpy()
    in_parallel(lambda spans: _unjoin(spans, *arrays), _blocks(table, shares))
