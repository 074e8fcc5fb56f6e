"""The sums of `tensor` over splits as Triton kernels; see `widths_triton`. Not yet run on a GPU."""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.factored import tensor
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.kernels.widths_triton import ENTRIES, SPLITS, FusedCells, children, kernel, launch


@kernel
def join_kernel(
    shares,
    lefts,
    rights,
    joined,
    edges,
    width,
    batch,
    size,
    ADD: tl.constexpr,
    BLOCK: tl.constexpr,
    SPLITS: tl.constexpr,
):
    row, ranks = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([SPLITS, BLOCK], tl.float32)
    for first in range(0, width - 1, SPLITS):
        k, real, left, right = children(first, edges, width, batch, SPLITS)
        share, mask = (
            tl.load(shares + row * (width - 1) + k, real, 0.0),
            real[:, None] & (ranks < size)[None, :],
        )
        a = tl.load(lefts + left[:, None] * size + ranks[None, :], mask, 0.0)
        total += share[:, None] * a * tl.load(rights + right[:, None] * size + ranks[None, :], mask, 0.0)
    target, sums = joined + row * size + ranks, tl.sum(total, 0)
    if ADD:
        sums += tl.load(target, ranks < size, 0.0)
    tl.store(target, sums, ranks < size)


@kernel
def unjoin_kernel(
    shares, table, d_table, d_joined, edges, width, batch, size, BLOCK: tl.constexpr, SPLITS: tl.constexpr
):
    row, ranks = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    adjoint = tl.load(d_joined + row * size + ranks, ranks < size, 0.0)[None, :]
    for first in range(0, width - 1, SPLITS):
        k, real, left, right = children(first, edges, width, batch, SPLITS)
        shared = tl.load(shares + row * (width - 1) + k, real, 0.0)[:, None] * adjoint
        mask = real[:, None] & (ranks < size)[None, :]
        a, b = left[:, None] * size + ranks[None, :], right[:, None] * size + ranks[None, :]
        tl.store(d_table + a, tl.load(d_table + a, mask) + shared * tl.load(table + b, mask), mask)
        tl.store(d_table + b, tl.load(d_table + b, mask) + shared * tl.load(table + a, mask), mask)


class TritonFactoredStep(FusedCells, tensor.FactoredStep):
    @staticmethod
    def join(shares: Tensor, width: int, left: Tensor, right: Tensor, ranks: Tensor, add: bool) -> None:
        edges, _, batch, size = left.shape
        grid = len(shares), triton.cdiv(size, ENTRIES)
        launch(
            join_kernel,
            grid,
            left,
            shares,
            left,
            right,
            ranks,
            edges,
            width,
            batch,
            size,
            add,
            ENTRIES,
            SPLITS,
        )

    @staticmethod
    def unjoin(shares: Tensor, width: int, table: Tensor, d_table: Tensor, d_ranks: Tensor) -> None:
        edges, _, batch, size = table.shape
        grid, tensors = (
            (len(shares), triton.cdiv(size, ENTRIES)),
            (shares, table, d_table, d_ranks.contiguous()),
        )
        launch(unjoin_kernel, grid, table, *tensors, edges, width, batch, size, ENTRIES, SPLITS)


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend, size: int) -> Pass | None:
    single = weights["root"].dtype == torch.float32
    return tensor.inside_pass(weights, lengths, backend, size, TritonFactoredStep) if single else None
