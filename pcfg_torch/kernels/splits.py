"""Sums over split points in plain tensor operations, on any device. `splits_cpu` and `splits_triton` fuse them.

A table is [B, start, end, sides, D], where a cell has a left and a right form, or one for both. Its adjoint always
has two sides, so that no entry is written twice in a width. `shares` [B, start, split] rescale the splits.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad


def children(table: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Views [B, start, split, ...] of the left and right children of all spans, in a table [B, start, end, ...]."""
    (batch, posts, _, *rest), (by_batch, by_start, by_end, *inner) = table.shape, table.stride()
    shape = (batch, posts - width, width - 1, *rest)
    diagonal = by_start + by_end
    origin = table.storage_offset()
    left = table.as_strided(shape, (by_batch, diagonal, by_end, *inner), origin + by_end)
    return left, table.as_strided(
        shape, (by_batch, diagonal, by_start, *inner), origin + by_start + width * by_end
    )


def spans_of(table: Tensor, width: int) -> Tensor:
    """A view [B, start, ...] of the spans of one width."""
    return table.diagonal(width, 1, 2).movedim(-1, 1)


def resized(tensor: Tensor, size: int, axes: int) -> Tensor:
    """Cut or zero-pad so many axes after the batch's."""
    extra = size - tensor.shape[1]
    return pad(tensor, (0, 0) * (tensor.dim() - 1 - axes) + (0, extra) * axes) if extra else tensor


def _sides(table: Tensor, width: int) -> tuple[Tensor, Tensor]:
    left, right = children(table, width)
    return left[..., 0, :], right[..., -1, :]


def join_ranks(table: Tensor, shares: Tensor, width: int) -> Tensor:
    """[B, start, D]: Σ share · left · right, entry by entry."""
    left, right = _sides(table, width)
    return (shares.unsqueeze(-2) @ (left * right)).squeeze(-2)


def unjoin_ranks(table: Tensor, shares: Tensor, width: int, d_joined: Tensor, d_table: Tensor) -> None:
    shared = shares.unsqueeze(-1) * d_joined.unsqueeze(-2)
    for d_child, sibling in zip(_sides(d_table, width), reversed(_sides(table, width)), strict=True):
        d_child.addcmul_(shared, sibling)


def join_pairs(table: Tensor, shares: Tensor, width: int) -> Tensor:
    """[B, start, D, D]: Σ share · left ⊗ right."""
    left, right = _sides(table, width)
    return torch.matmul((left * shares.unsqueeze(-1)).mT, right)


def unjoin_pairs(table: Tensor, shares: Tensor, width: int, d_joined: Tensor, d_table: Tensor) -> None:
    (left, right), (d_left, d_right) = _sides(table, width), _sides(d_table, width)
    d_left.addcmul_(right @ d_joined.mT, shares.unsqueeze(-1))
    d_right.addcmul_(left @ d_joined, shares.unsqueeze(-1))
