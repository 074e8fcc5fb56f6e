"""A grammar's binary rules W[A, B, C], summed against weights on two of their three symbols.

Total weights, prefixes and samples need nothing else of a rule set. All values are float64 logs.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.rules.base import Rules
from pcfg_torch.rules.dense import DenseRules
from pcfg_torch.rules.factored import LowRankRules, SimpleRules
from pcfg_torch.rules.matrices import DenseMatrix, ListedMatrix, LogMatrix, peak_of, widened
from pcfg_torch.rules.sparse import SparseRules
from pcfg_torch.semirings import LOG

Terms = Float[Tensor, "*batch terms S"]
BySymbol = Float[Tensor, "*batch S"]


class Listing(NamedTuple):
    """Binary rules, one a row. Children from S on are helpers, and `helpers[symbol, helper]` rewrites them."""

    parents: Tensor
    lefts: Tensor
    rights: Tensor
    logs: Tensor
    helpers: LogMatrix | None = None


class Contraction(ABC):
    """Of rules with no batch axis. Only the first N of the S symbols are parents, and matrices are [N, S]."""

    unary: LogMatrix | None = None

    def __init__(self, rules: Rules) -> None:
        self.nonterminals, self.size = rules.num_nonterminals, rules.num_symbols
        self.root = widened(rules.root.double(), self.size)
        self.rounding = torch.finfo(rules.root.dtype).eps

    @abstractmethod
    def parents(self, left: Terms, right: Terms) -> BySymbol:
        """Σ W[·, B, C] left[i, B] right[i, C]"""

    @abstractmethod
    def rights(self, parent: Terms, left: Terms) -> BySymbol:
        """Σ W[A, B, ·] parent[i, A] left[i, B], where only the last term's left child covers a single word."""

    @abstractmethod
    def children(self, siblings: Float[Tensor, " S"], right_too: bool = False) -> LogMatrix:
        """From each parent to its left or only child, or to any child, times the weight of its sibling."""

    @abstractmethod
    def listing(self) -> Listing: ...


def contraction_of(rules: Rules) -> Contraction:
    if isinstance(rules, DenseRules):
        return DenseContraction(rules)
    if isinstance(rules, LowRankRules | SimpleRules):
        return FactoredContraction(rules)
    if isinstance(rules, SparseRules):
        return SparseContraction(rules)
    raise ValueError(f"this needs dense, low-rank, simple or sparse rules, not {type(rules).__name__}")


class DenseContraction(Contraction):
    def __init__(self, rules: DenseRules) -> None:
        super().__init__(rules)
        self.binary = rules.binary.double()
        self._to_parent = DenseMatrix(self.binary.flatten(1).T)
        self._to_right = DenseMatrix(self.binary.flatten(0, 1))
        self._from_left = DenseMatrix(self.binary.transpose(0, 1).flatten(1))

    def parents(self, left: Terms, right: Terms) -> BySymbol:
        return widened(self._to_parent.apply(_pairs(left, right).flatten(-2)), self.size)

    def rights(self, parent: Terms, left: Terms) -> BySymbol:
        n = self.nonterminals
        phrases = _pairs(parent[..., :n], left[..., :n])
        words = parent[..., -1, :n, None] + left[..., -1, None, n:]
        return self._to_right.apply(torch.cat([phrases, words], -1).flatten(-2))

    def children(self, siblings: Tensor, right_too: bool = False) -> LogMatrix:
        logs = self._to_right.transposed.apply(siblings)
        logs = LOG.plus(logs, self._from_left.apply(siblings)) if right_too else logs
        return DenseMatrix(logs.view(self.nonterminals, self.size))

    def listing(self) -> Listing:
        rows, rights, logs = self._to_right.entries()
        return Listing(rows // self.size, rows % self.size, rights, logs)


class FactoredContraction(Contraction):
    def __init__(self, rules: LowRankRules | SimpleRules) -> None:
        super().__init__(rules)
        parent, left, right = rules.factors()
        self.parent = None if parent is None else DenseMatrix(parent[0])  # None: each parent is its own rank
        self.left, self.right = DenseMatrix(left[0]), DenseMatrix(right[0])
        self._phrases, self._words = map(DenseMatrix, self.left.logs.tensor_split([self.nonterminals]))

    def parents(self, left: Terms, right: Terms) -> BySymbol:
        ranks = LOG.sum(self.left.apply(left) + self.right.apply(right), -2)
        return widened(self.parent.transposed.apply(ranks) if self.parent else ranks, self.size)

    def rights(self, parent: Terms, left: Terms) -> BySymbol:
        n = self.nonterminals
        above = self.parent.apply(parent[..., :n]) if self.parent else parent[..., :n]
        below = torch.cat(
            [self._phrases.apply(left[..., :-1, :n]), self._words.apply(left[..., -1:, n:])], -2
        )
        return self.right.transposed.apply(LOG.sum(above + below, -2))

    def children(self, siblings: Tensor, right_too: bool = False) -> LogMatrix:
        by_rank = self.left.logs + self.right.apply(siblings)
        if right_too:
            by_rank = LOG.plus(by_rank, self.right.logs + self.left.apply(siblings))
        return DenseMatrix((self.parent.transposed.apply(by_rank) if self.parent else by_rank).T)

    def listing(self) -> Listing:
        """Each rank has a helper for its left child, and one for its right."""
        own = torch.arange(self.nonterminals, device=self.root.device)
        parents, ranks, logs = (
            self.parent.entries() if self.parent else (own, own, self.root.new_zeros(len(own)))
        )
        helpers = DenseMatrix(torch.cat([self.left.logs, self.right.logs], 1))
        return Listing(parents, self.size + ranks, self.size + self.left.shape[1] + ranks, logs, helpers)


class Paired(NamedTuple):
    """The distinct pairs of two of the rules' symbols, sorted, and the rules from a pair to the third."""

    first: Tensor
    second: Tensor
    rules: LogMatrix

    def apply(self, first: Terms, second: Terms) -> BySymbol:
        return self.rules.apply(LOG.sum(first[..., self.first] + second[..., self.second], -2))


class SparseContraction(Contraction):
    unary: LogMatrix

    def __init__(self, rules: SparseRules) -> None:
        super().__init__(rules)
        self._parent, self._left, self._right = rules.binary_index.to(self.root.device, torch.long).T
        above, below = rules.unary_index.to(self.root.device, torch.long).T
        self.binary = rules.binary.double()
        self.unary = ListedMatrix(above, below, rules.unary, (self.size, self.size))

    @cached_property
    def to_parent(self) -> Paired:
        return self._paired(self._left, self._right, self._parent)

    @cached_property
    def to_right(self) -> Paired:
        return self._paired(self._left, self._parent, self._right)

    def _paired(self, first: Tensor, second: Tensor, third: Tensor) -> Paired:
        keys, pair = (first * self.size + second).unique(return_inverse=True)
        rules = ListedMatrix(pair, third, self.binary, (len(keys), self.size))
        return Paired(keys // self.size, keys % self.size, rules)

    def parents(self, left: Terms, right: Terms) -> BySymbol:
        return self.to_parent.apply(left, right)

    def rights(self, parent: Terms, left: Terms) -> BySymbol:
        return self.to_right.apply(left, parent)

    def children(self, siblings: Tensor, right_too: bool = False) -> LogMatrix:
        parts = [self.unary.entries(), (self._parent, self._left, self.binary + siblings[self._right])]
        if right_too:
            parts.append((self._parent, self._right, self.binary + siblings[self._left]))
        rows, columns, logs = map(torch.cat, zip(*parts, strict=True))
        return ListedMatrix(rows, columns, logs, self.unary.shape)

    def listing(self) -> Listing:
        return Listing(self._parent, self._left, self._right, self.binary)


def _pairs(first: Float[Tensor, "*batch terms a"], second: Float[Tensor, "*batch terms b"]) -> Tensor:
    """Σ_i first[i, ·] ⊗ second[i, ·]. Where one side is large the other is small, so they are levelled first."""
    level = peak_of(first, -1)
    return LOG.matmul((first - level).mT, second + level)
