"""The sums of `splits` as Triton kernels, which rescale, multiply and sum the splits in one launch.

Checked in Triton's interpreter and compiled for sm_80 and sm_90, but not yet run on a GPU. A program takes one span
and one block of its entries. Tables are contiguous.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations, which leaves no room for Python's.

import torch
import triton
import triton.language as tl
from torch import Tensor

RANK_BLOCK, PAIR_BLOCK, SPLIT_BLOCK = 128, 32, 16

kernel = triton.jit(do_not_specialize=["posts", "width"])  # or each width would be compiled anew


@triton.jit
def _splits(shares, first, posts, width, SPLITS: tl.constexpr):
    """A block of this program's splits: their shares, which of them exist, and their children's numbers."""
    span, k = tl.program_id(0).to(tl.int64), first + tl.arange(0, SPLITS)
    row, start, real = span // (posts - width), span % (posts - width), k < width - 1
    left = (row * posts + start) * posts + start + k + 1
    right = (row * posts + start + k + 1) * posts + start + width
    return (
        tl.load(shares + span * (width - 1) + k, real, 0.0)[:, None],
        real[:, None],
        left[:, None],
        right[:, None],
    )


@kernel
def join_ranks_kernel(table, shares, joined, posts, width, size, BLOCK: tl.constexpr, SPLITS: tl.constexpr):
    ranks = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([SPLITS, BLOCK], joined.dtype.element_ty)
    for first in range(0, width - 1, SPLITS):
        share, real, left, right = _splits(shares, first, posts, width, SPLITS)
        mask = real & (ranks < size)[None, :]
        a = tl.load(table + 2 * left * size + ranks[None, :], mask, 0.0)
        total += share * a * tl.load(table + (2 * right + 1) * size + ranks[None, :], mask, 0.0)
    tl.store(joined + tl.program_id(0).to(tl.int64) * size + ranks, tl.sum(total, 0), ranks < size)


@kernel
def unjoin_ranks_kernel(
    table, shares, d_joined, d_table, posts, width, size, BLOCK: tl.constexpr, SPLITS: tl.constexpr
):
    ranks = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    adjoint = tl.load(d_joined + tl.program_id(0).to(tl.int64) * size + ranks, ranks < size, 0.0)[None, :]
    for first in range(0, width - 1, SPLITS):
        share, real, left, right = _splits(shares, first, posts, width, SPLITS)
        mask = real & (ranks < size)[None, :]
        a = 2 * left * size + ranks[None, :]
        b = (2 * right + 1) * size + ranks[None, :]
        tl.store(d_table + a, tl.load(d_table + a, mask) + share * adjoint * tl.load(table + b, mask), mask)
        tl.store(d_table + b, tl.load(d_table + b, mask) + share * adjoint * tl.load(table + a, mask), mask)


@kernel
def join_pairs_kernel(table, shares, joined, posts, width, size, BLOCK: tl.constexpr, SPLITS: tl.constexpr):
    b, c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK, BLOCK], joined.dtype.element_ty)
    for first in range(0, width - 1, SPLITS):
        share, real, left, right = _splits(shares, first, posts, width, SPLITS)
        lefts = share * tl.load(table + left * size + b[None, :], real & (b < size)[None, :], 0.0)
        rights = tl.load(table + right * size + c[None, :], real & (c < size)[None, :], 0.0)
        total += tl.dot(tl.trans(lefts), rights, input_precision="ieee")
    place = (tl.program_id(0).to(tl.int64) * size + b[:, None]) * size + c[None, :]
    tl.store(joined + place, total, (b < size)[:, None] & (c < size)[None, :])


@kernel
def unjoin_pairs_kernel(
    table, shares, d_joined, d_table, posts, width, size, BLOCK: tl.constexpr, SPLITS: tl.constexpr
):
    """The third axis of the grid is the side whose adjoint this program adds to."""
    own, side = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.program_id(2)
    matrix = d_joined + tl.program_id(0).to(tl.int64) * size * size
    for first in range(0, width - 1, SPLITS):
        share, real, left, right = _splits(shares, first, posts, width, SPLITS)
        child, sibling = tl.where(side == 0, left, right), tl.where(side == 0, right, left)
        total = tl.zeros([SPLITS, BLOCK], d_table.dtype.element_ty)
        for block in range(0, size, BLOCK):
            other = block + tl.arange(0, BLOCK)
            values = tl.load(table + sibling * size + other[None, :], real & (other < size)[None, :], 0.0)
            place = tl.where(
                side == 0, own[None, :] * size + other[:, None], other[:, None] * size + own[None, :]
            )
            adjoint = tl.load(matrix + place, (other < size)[:, None] & (own < size)[None, :], 0.0)
            total += tl.dot(values, adjoint, input_precision="ieee")
        target, mask = d_table + (2 * child + side) * size + own[None, :], real & (own < size)[None, :]
        tl.store(target, tl.load(target, mask) + share * total, mask)


def _launch(
    function: triton.JITFunction, block: int, depth: int, width: int, table: Tensor, *others: Tensor
) -> None:
    batch, posts, _, _, size = table.shape
    grid = batch * (posts - width), triton.cdiv(size, block), depth
    with torch.cuda.device_of(table):
        function[grid](table, *others, posts, width, size, block, SPLIT_BLOCK)


def join_ranks(table: Tensor, shares: Tensor, width: int) -> Tensor:
    joined = table.new_empty(*shares.shape[:2], table.shape[-1])
    _launch(join_ranks_kernel, RANK_BLOCK, 1, width, table, shares, joined)
    return joined


def unjoin_ranks(table: Tensor, shares: Tensor, width: int, d_joined: Tensor, d_table: Tensor) -> None:
    _launch(unjoin_ranks_kernel, RANK_BLOCK, 1, width, table, shares, d_joined.contiguous(), d_table)


def join_pairs(table: Tensor, shares: Tensor, width: int) -> Tensor:
    size = table.shape[-1]
    joined = table.new_empty(*shares.shape[:2], size, size)
    _launch(join_pairs_kernel, PAIR_BLOCK, triton.cdiv(size, PAIR_BLOCK), width, table, shares, joined)
    return joined


def unjoin_pairs(table: Tensor, shares: Tensor, width: int, d_joined: Tensor, d_table: Tensor) -> None:
    _launch(unjoin_pairs_kernel, PAIR_BLOCK, 2, width, table, shares, d_joined.contiguous(), d_table)
