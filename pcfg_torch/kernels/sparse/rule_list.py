"""A list of rules, sorted in the ways that look-ups and kernels need."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.semirings import Semiring


class RuleList:
    """Rows (parent, children...) of symbols. Positions always refer to the caller's order.

    Attributes:
        by_parent: positions sorted by row; those of parent A are at `parent_bounds[A]:parent_bounds[A + 1]`.
    """

    def __init__(self, name: str, index: Tensor, columns: int, symbols: int) -> None:
        if index.dim() != 2 or index.shape[1] != columns or (index.is_floating_point() and len(index)):
            raise ValueError(f"{name} must be integers of shape [rules, {columns}], got {list(index.shape)}")
        self.rows, self.symbols = index.cpu().numpy().astype(np.int64), symbols
        if len(stray := self.rows[((self.rows < 0) | (self.rows >= symbols)).any(1)]):
            raise ValueError(f"{name} has the row {stray[0].tolist()}, but root has only {symbols} symbols")
        keys = self._keys(self.rows)
        self.by_parent = keys.argsort()
        self._sorted_keys = keys[self.by_parent]
        if len(repeated := self.by_parent[1:][np.diff(self._sorted_keys) == 0]):
            raise ValueError(f"{name} has the row {self.rows[repeated[0]].tolist()} twice; add the weights")
        self.parent_bounds = self.rows[self.by_parent, 0].searchsorted(np.arange(symbols + 1))

    def _keys(self, rows: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(rows.T), (self.symbols,) * rows.shape[1])

    def of_parent(self, parent: int) -> np.ndarray:
        return self.by_parent[self.parent_bounds[parent] : self.parent_bounds[parent + 1]]

    def find(self, *columns: Tensor) -> Tensor:
        """The position of each rule, or -1."""
        keys = self._keys(torch.stack(columns, 1).cpu().numpy())
        place = self._sorted_keys.searchsorted(keys)
        found = np.append(self._sorted_keys, -1)[place] == keys
        return torch.as_tensor(
            np.where(found, np.append(self.by_parent, -1)[place], -1), device=columns[0].device
        )

    @cached_property
    def child_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pairs of children [P, 2], sorted, and each rule's place among them [R]."""
        keys, pair_of_rule = np.unique(self._keys(self.rows[:, 1:]), return_inverse=True)
        return np.stack(np.divmod(keys, self.symbols), 1), pair_of_rule

    @cached_property
    def by_children(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Positions sorted by pair of children [R], where each pair's start [P + 1], and their parents [R]."""
        pairs, pair_of_rule = self.child_pairs
        order = pair_of_rule.argsort(kind="stable")
        return order, pair_of_rule[order].searchsorted(np.arange(len(pairs) + 1)), self.rows[order, 0]


class Closure(Protocol):
    """The chains of unary rules."""

    pairs: np.ndarray  # [C, 2], the top and bottom of each

    def weigh(self, semiring: Semiring, log_weights: Tensor) -> Tensor: ...


def through_closure(close: Callable[[Tensor], Tensor], unary: Tensor, chain_counts: Tensor) -> Tensor:
    """The counts [1 or B, U] of unary rules, from those [B, C] of the chains that `close` makes of them."""
    with torch.inference_mode(False), torch.enable_grad():
        unary = torch.atleast_2d(unary).to(chain_counts.dtype, copy=True).requires_grad_()
        chains = close(unary)
        return torch.autograd.grad(chains, unary, chain_counts.sum_to_size(chains.shape))[0]
