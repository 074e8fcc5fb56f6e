"""Sums over split points for tables [B, start, end, sides, D]. Released; no path uses them."""

import torch
from torch import Tensor

from pcfg_torch.kernels.splits import children

__all__ = ["join_pairs", "join_ranks", "unjoin_pairs", "unjoin_ranks"]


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
