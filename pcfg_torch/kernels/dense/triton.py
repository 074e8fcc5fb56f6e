"""The sums of `tensor` over splits as Triton kernels; see `widths_triton`. Not yet run on a GPU.

A program takes one row and one block of symbols. The last index of the grid says which part of the sum it makes.
"""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.dense import tensor
from pcfg_torch.kernels.dense.tensor import Children
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.kernels.widths_triton import SPLITS, FusedCells, children, kernel, launch

SYMBOLS = 32  # a block


@triton.jit
def _inner_splits(shares, first, edges, width, batch, SPLITS: tl.constexpr):
    """A block of the splits into two nonterminals, as columns: shares, which exist, and the children's places."""
    k, _, left, right = children(first, edges, width, batch, SPLITS)
    real = k < width - 2
    share = tl.load(shares + tl.program_id(0).to(tl.int64) * (width - 1) + k, real, 0.0)
    return share[:, None], real[:, None], left[:, None], right[:, None]


@triton.jit
def _word_split(shares, last, edges, width, batch, size, matrix):
    """The split beside the first or last word: its share, the sibling's place, and where the word's matrix starts."""
    row, width = tl.program_id(0).to(tl.int64), width.to(tl.int64)
    share = tl.load(shares + row * (width - 1) + last * (width - 2))
    sibling = (
        tl.where(last == 1, (width - 1) * edges * batch, ((edges + 1 - width) * edges + width) * batch) + row
    )
    return share, sibling * size, (row + last * (width - 1) * batch) * matrix + (1 - last) * size * size


@triton.jit
def _beside_word(
    shares, last, table, matrices, parents, edges, width, batch, size, matrix, BLOCK: tl.constexpr
):
    share, sibling, word = _word_split(shares, last, edges, width, batch, size, matrix)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for block in range(0, size, BLOCK):
        others = block + tl.arange(0, BLOCK)
        mask = (others < size)[:, None] & (parents < size)[None, :]
        weights = tl.load(matrices + word + others[:, None] * size + parents[None, :], mask, 0.0)
        total += tl.load(table + sibling + others, others < size, 0.0)[:, None] * weights
    return share * tl.sum(total, 0)


@kernel
def join_kernel(
    shares, lefts, firsts, rights, lasts, pairs, values, edges, width, batch, size, matrix, pair_blocks,
    ADD: tl.constexpr, BLOCK: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    row, b = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(2) < pair_blocks:
        c, total = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK), tl.zeros([BLOCK, BLOCK], tl.float32)
        for first in range(1, width - 2, SPLITS):
            share, real, left, right = _inner_splits(shares, first, edges, width, batch, SPLITS)
            weighted = share * tl.load(lefts + left * size + b[None, :], real & (b < size)[None, :], 0.0)
            siblings = tl.load(rights + right * size + c[None, :], real & (c < size)[None, :], 0.0)
            total += tl.dot(tl.trans(weighted), siblings, input_precision="ieee")
        target, mask = (
            pairs + (row * size + b[:, None]) * size + c[None, :],
            (b < size)[:, None] & (c < size)[None, :],
        )
        if ADD:
            total += tl.load(target, mask, 0.0)
        tl.store(target, total, mask)
    else:
        sums = _beside_word(shares, 0, rights, firsts, b, edges, width, batch, size, matrix, BLOCK)
        sums += _beside_word(shares, 1, lefts, lasts, b, edges, width, batch, size, matrix, BLOCK)
        if ADD:
            sums += tl.load(values + row * size + b, b < size, 0.0)
        tl.store(values + row * size + b, sums, b < size)


@kernel
def unjoin_kernel(
    shares, table, matrices, d_table, d_matrices, d_pairs, d_values, edges, width, batch, size, matrix,
    BLOCK: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    """Side 0 adds to the adjoints of left children and last words, side 1 to those of right ones and first words."""
    row, own, side = (
        tl.program_id(0).to(tl.int64),
        tl.program_id(1) * BLOCK + tl.arange(0, BLOCK),
        tl.program_id(2),
    )
    for first in range(1, width - 2, SPLITS):
        share, real, left, right = _inner_splits(shares, first, edges, width, batch, SPLITS)
        child, sibling = tl.where(side == 0, left, right), tl.where(side == 0, right, left)
        total = tl.zeros([SPLITS, BLOCK], tl.float32)
        for block in range(0, size, BLOCK):
            other = block + tl.arange(0, BLOCK)
            values = tl.load(table + sibling * size + other[None, :], real & (other < size)[None, :], 0.0)
            place = tl.where(
                side == 0, own[None, :] * size + other[:, None], other[:, None] * size + own[None, :]
            )
            adjoint = tl.load(
                d_pairs + row * size * size + place, (other < size)[:, None] & (own < size)[None, :], 0.0
            )
            total += tl.dot(values, adjoint, input_precision="ieee")
        target, mask = d_table + child * size + own[None, :], real & (own < size)[None, :]
        tl.store(target, tl.load(target, mask) + share * total, mask)
    word_share, beside, word = _word_split(shares, 1 - side, edges, width, batch, size, matrix)
    cell, d_cell = tl.load(table + beside + own, own < size, 0.0), tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, size, BLOCK):
        parents = start + tl.arange(0, BLOCK)
        d_term = word_share * tl.load(d_values + row * size + parents, parents < size, 0.0)[None, :]
        entry, used = (
            word + own[:, None] * size + parents[None, :],
            (own < size)[:, None] & (parents < size)[None, :],
        )
        tl.store(d_matrices + entry, tl.load(d_matrices + entry, used) + cell[:, None] * d_term, used)
        d_cell += tl.load(matrices + entry, used, 0.0) * d_term
    tl.store(
        d_table + beside + own, tl.load(d_table + beside + own, own < size) + tl.sum(d_cell, 1), own < size
    )


def _sizes(children: Children, width: int) -> tuple[int, ...]:
    edges, _, batch, size = children.table.shape
    return edges, width, batch, size, children.matrices.stride(1)


class TritonDenseStep(FusedCells, tensor.DenseStep):
    @staticmethod
    def join(
        shares: Tensor, width: int, left: Children, right: Children, pairs: Tensor, values: Tensor, add: bool
    ) -> None:
        blocks = triton.cdiv(left.table.shape[-1], SYMBOLS)
        pair_blocks = blocks if pairs.numel() else 0
        grid, tensors = (
            (len(shares), blocks, pair_blocks + bool(values.numel())),
            (*left, *right, pairs, values),
        )
        launch(
            join_kernel,
            grid,
            shares,
            shares,
            *tensors,
            *_sizes(left, width),
            pair_blocks,
            add,
            SYMBOLS,
            SPLITS,
        )

    @staticmethod
    def unjoin(
        shares: Tensor,
        width: int,
        children: Children,
        d_children: Children,
        d_pairs: Tensor,
        d_values: Tensor,
    ) -> None:
        grid = len(shares), triton.cdiv(children.table.shape[-1], SYMBOLS), 2
        tensors = *children, *d_children, d_pairs, d_values.contiguous()
        launch(unjoin_kernel, grid, shares, shares, *tensors, *_sizes(children, width), SYMBOLS, SPLITS)


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend) -> Pass | None:
    single = weights["root"].dtype == torch.float32
    return tensor.inside_pass(weights, lengths, backend, TritonDenseStep) if single else None
