"""A grammar's binary rules W[A, B, C], summed against weights on two of their three symbols.

Total weights, prefixes and samples need nothing else of a rule set. All values are float64 logs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.kernels.prefixes.forms import NO_MATRIX, HostJoin
from pcfg_torch.kernels.prefixes.products import factor, peak_of, product
from pcfg_torch.rules.base import Rules
from pcfg_torch.rules.dense import DenseRules
from pcfg_torch.rules.factored import LowRankRules, SimpleRules
from pcfg_torch.rules.matrices import DenseMatrix, ListedMatrix, LogMatrix, widened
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


class Join(NamedTuple):
    """Binary rules as a sum over distinct pairs, of a left child and one other symbol, that leads to the third.

    The pairs are sorted. With `of_left` and `of_other` they are of ranks, to which those lead from the symbols.
    """

    lefts: Tensor
    others: Tensor
    rules: LogMatrix
    of_left: LogMatrix | None = None
    of_other: LogMatrix | None = None

    def apply(self, left: Terms, other: Terms) -> Tensor:
        if self.of_left and self.of_other:
            left, other = self.of_left.apply(left), self.of_other.apply(other)
        return self.rules.apply(LOG.sum(left[..., self.lefts] + other[..., self.others], -2))

    def on_host(self, symbols: int, stages: Sequence[LogMatrix]) -> HostJoin:
        size = self.of_left.shape[1] if self.of_left else symbols
        starts = torch.searchsorted(self.lefts.cpu(), torch.arange(size + 1, device="cpu"))
        of_left, of_other = (each.on_host() if each else NO_MATRIX for each in (self.of_left, self.of_other))
        closure = (
            *(stage.on_host() for stage in stages),
            *[NO_MATRIX] * (3 - len(stages)),
        )  # one compilation
        return HostJoin(
            of_left, of_other, starts.numpy(), self.others.cpu().numpy(), self.rules.on_host(), closure
        )


class Contraction(ABC):
    """Of rules with no batch axis. Only the first N of the S symbols are parents, and matrices are [N, S]."""

    unary: LogMatrix | None = None

    def __init__(self, rules: Rules) -> None:
        self.nonterminals, self.size = rules.num_nonterminals, rules.num_symbols
        self.root = widened(rules.root.double(), self.size)
        self.rounding = torch.finfo(rules.root.dtype).eps

    @property
    @abstractmethod
    def to_parent(self) -> Join:
        """From a left child and a right one."""

    @property
    @abstractmethod
    def to_right(self) -> Join:
        """From a left child and its parent."""

    def parents(self, left: Terms, right: Terms) -> BySymbol:
        """Σ W[·, B, C] left[i, B] right[i, C]"""
        return widened(self.to_parent.apply(left, right), self.size)

    def rights(self, parent: Terms, left: Terms) -> BySymbol:
        """Σ W[A, B, ·] parent[i, A] left[i, B], where only the last term's left child covers a single word."""
        return self.to_right.apply(left, parent)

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
        self._from_right = DenseMatrix(self.binary.permute(2, 0, 1).flatten(1))
        self._from_left = DenseMatrix(self.binary.transpose(0, 1).flatten(1))

    @cached_property
    def to_parent(self) -> Join:
        return self._all_pairs(1, 2, 0)

    @cached_property
    def to_right(self) -> Join:
        return self._all_pairs(1, 0, 2)

    @torch.enable_grad()  # it is kept for later calls, which may want gradients
    def _all_pairs(self, *axes: int) -> Join:
        logs = self.binary.permute(axes)
        pairs = torch.arange(logs.shape[0] * logs.shape[1], device=logs.device)
        return Join(pairs // logs.shape[1], pairs % logs.shape[1], DenseMatrix(logs.flatten(0, 1)))

    def rights(self, parent: Terms, left: Terms) -> BySymbol:
        n = self.nonterminals
        level = peak_of(parent[..., :n], -1)  # where one side is large the other is small
        phrases = product(factor((left[..., :n] + level).mT, -1), factor(parent[..., :n] - level, -2))
        words = left[..., -1, n:, None] + parent[..., -1, None, :n]
        return self.to_right.rules.apply(torch.cat([phrases, words], -2).flatten(-2))

    def children(self, siblings: Tensor, right_too: bool = False) -> LogMatrix:
        logs = self._from_right.apply(siblings)
        logs = LOG.plus(logs, self._from_left.apply(siblings)) if right_too else logs
        return DenseMatrix(logs.view(self.nonterminals, self.size))

    def listing(self) -> Listing:
        rows, rights, logs = DenseMatrix(self.binary.flatten(0, 1)).entries()
        return Listing(rows // self.size, rows % self.size, rights, logs)


class FactoredContraction(Contraction):
    def __init__(self, rules: LowRankRules | SimpleRules) -> None:
        super().__init__(rules)
        parent, left, right = rules.factors()
        self.left, self.right = DenseMatrix(left[0]), DenseMatrix(right[0])
        self._ranks = ranks = torch.arange(left.shape[-1], device=left.device)
        own = ListedMatrix(ranks, ranks, left.new_zeros(len(ranks)), (len(ranks), len(ranks)))
        self.parent = own if parent is None else DenseMatrix(parent[0])
        self._phrases, self._words = map(DenseMatrix, self.left.logs.tensor_split([self.nonterminals]))

    @property
    def to_parent(self) -> Join:
        return Join(self._ranks, self._ranks, self.parent.transposed, self.left, self.right)

    @property
    def to_right(self) -> Join:
        return Join(self._ranks, self._ranks, self.right.transposed, self.left, self.parent)

    def rights(self, parent: Terms, left: Terms) -> BySymbol:
        n = self.nonterminals
        below = [self._phrases.apply(left[..., :-1, :n]), self._words.apply(left[..., -1:, n:])]
        return self.to_right.rules.apply(
            LOG.sum(self.parent.apply(parent[..., :n]) + torch.cat(below, -2), -2)
        )

    def children(self, siblings: Tensor, right_too: bool = False) -> LogMatrix:
        by_rank = self.left.logs + self.right.apply(siblings)
        if right_too:
            by_rank = LOG.plus(by_rank, self.right.logs + self.left.apply(siblings))
        return DenseMatrix(self.parent.transposed.apply(by_rank).T)

    def listing(self) -> Listing:
        """Each rank has a helper for its left child, and one for its right."""
        parents, ranks, logs = self.parent.entries()
        helpers = DenseMatrix(torch.cat([self.left.logs, self.right.logs], 1))
        return Listing(parents, self.size + ranks, self.size + self.left.shape[1] + ranks, logs, helpers)


class SparseContraction(Contraction):
    unary: LogMatrix

    def __init__(self, rules: SparseRules) -> None:
        super().__init__(rules)
        self._parent, self._left, self._right = rules.binary_index.to(self.root.device, torch.long).T
        above, below = rules.unary_index.to(self.root.device, torch.long).T
        self.binary = rules.binary.double()
        self.unary = ListedMatrix(above, below, rules.unary, (self.size, self.size))

    @cached_property
    def to_parent(self) -> Join:
        return self._paired(self._left, self._right, self._parent)

    @cached_property
    def to_right(self) -> Join:
        return self._paired(self._left, self._parent, self._right)

    def _paired(self, first: Tensor, second: Tensor, third: Tensor) -> Join:
        keys, pair = (first * self.size + second).unique(return_inverse=True)
        rules = ListedMatrix(pair, third, self.binary, (len(keys), self.size))
        return Join(keys // self.size, keys % self.size, rules)

    def children(self, siblings: Tensor, right_too: bool = False) -> LogMatrix:
        parts = [self.unary.entries(), (self._parent, self._left, self.binary + siblings[self._right])]
        if right_too:
            parts.append((self._parent, self._right, self.binary + siblings[self._left]))
        rows, columns, logs = map(torch.cat, zip(*parts, strict=True))
        return ListedMatrix(rows, columns, logs, self.unary.shape)

    def listing(self) -> Listing:
        return Listing(self._parent, self._left, self._right, self.binary)
