"""A list of rules, sorted in the ways that look-ups and kernels need."""

from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.semirings import LOG, Semiring


class RuleList:
    """Rows (parent, children...) of symbols. Positions always refer to the caller's order.

    Attributes:
        by_parent: positions sorted by row; those of parent A are at `parent_bounds[A]:parent_bounds[A + 1]`.
    """

    def __init__(self, name: str, index: Tensor, columns: int, symbols: int) -> None:
        if index.dim() != 2 or index.shape[1] != columns or (index.is_floating_point() and len(index)):
            raise ValueError(f"{name} must be integers of shape [rules, {columns}], got {list(index.shape)}")
        numbers = index.flatten().tolist()  # `numpy()` is refused inside torch.func's transforms
        self.rows, self.symbols = np.array(numbers, np.int64).reshape(-1, columns), symbols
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
    """The chains of unary rules, as `rules.closure` finds them."""

    pairs: np.ndarray  # [C, 2], the top and bottom of each; the rules come first
    on_cycles: list[int]

    def weigh(self, semiring: Semiring, log_weights: Tensor) -> Tensor: ...


def chain_weights(closure: Closure, semiring: Semiring, unary: Tensor, given: Tensor) -> Tensor:
    """The log-weights of the chains, from `unary`, a float64 form of the `given` weights of the rules."""
    if not closure.on_cycles:
        return closure.weigh(semiring, unary)
    on_host = unary.cpu()  # one wait, where the device would make each cycle's check wait
    if given.dtype != torch.float64:  # raises if a cycle weighs 1 to the precision that it was given in
        closure.weigh(LOG, on_host.flatten()[: given.numel()].view(given.shape).to(given.dtype))
    return closure.weigh(semiring, on_host).to(unary.device)
