"""Rules that factor into a left and a right part, so that the chart never meets a pair of symbols."""

from abc import abstractmethod

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.rules.base import Cells, Choices, Item, Rules, Step, leaf
from pcfg_torch.rules.dense import DenseRules
from pcfg_torch.semirings import LOG, Semiring

#: Queries that need a low-rank grammar's dense form build it up to this many rules.
MAX_IMPLICIT_DENSE = 2**22


class _FactoredRules(Rules):
    OPERATOR = "factored"
    WALKS_CHILDREN = True
    left: Tensor
    right: Tensor

    @abstractmethod
    def factors(self) -> tuple[Tensor | None, Tensor, Tensor]:
        """Parent [G, N, R] (None if each parent is its own rank), left [G, S, R] and right [G, S, R]."""

    @abstractmethod
    def _column(self, cells: Cells, side: str, rank: int) -> np.ndarray:
        """The weights [S] of the children of a rank."""

    def step(self, semiring: Semiring, backend: Backend) -> Step:
        return _FactoredStep(semiring, self)

    def choices(self, cells: Cells, item: Item) -> Choices:
        start, end, symbol, side = item
        if side:  # here `symbol` is a rank, which picks its child
            by_child = self._column(cells, side, symbol) + cells.scored[start, end]
            return by_child, lambda child: [Item(start, end, child)]
        if end - start == 1:
            return leaf()
        ranks = slice(None) if "parent" in cells.weights else slice(symbol, symbol + 1)
        scores = cells.left[start, start + 1 : end, ranks] + cells.right[start + 1 : end, end, ranks]
        if "parent" in cells.weights:
            scores += cells.weights["parent"][symbol]
        count = scores.shape[1]

        def children(choice: int) -> tuple[Item, Item]:
            split, rank = start + 1 + choice // count, (ranks.start or 0) + choice % count
            return Item(start, split, rank, "left"), Item(split, end, rank, "right")

        return scores.ravel(), children

    def _structure(self) -> tuple[int]:
        return (self.num_nonterminals,)


class LowRankRules(_FactoredRules):
    """A tensor-decomposed grammar (Yang and others 2021): A → B C weighs Σ_r parent[A,r] left[B,r] right[C,r].

    Sums, marginals, MBR, samples, tree scores and `best_derivation` never build the dense tensor. The best trees
    and entropies do not factor over ranks, so they use `to_dense`, and are refused beyond about four million rules.
    """

    AXES = {"parent": 2, "left": 2, "right": 2, "root": 1}  # noqa: RUF012

    def __init__(
        self,
        parent: Float[Tensor, "*batch N R"],
        left: Float[Tensor, "*batch S R"],
        right: Float[Tensor, "*batch S R"],
        root: Float[Tensor, "*batch N_or_S"],
    ) -> None:
        self.parent, self.left, self.right, self.root = parent, left, right, root
        self._check()

    def _check(self) -> None:
        nonterminals, rank = self._read_sizes("parent", "[N, R]")
        if not rank:
            raise ValueError(
                f"the rank must be at least 1, but parent has the shape {list(self.parent.shape)}"
            )
        symbols, _ = self._read_sizes("left", "[S, R]")
        for side in ("left", "right"):
            self._require(side, "[S, R]", (symbols, rank))
        self._set_sizes(nonterminals, symbols)

    def factors(self) -> tuple[Tensor | None, Tensor, Tensor]:
        return self.batched("parent"), self.batched("left"), self.batched("right")

    def _column(self, cells: Cells, side: str, rank: int) -> np.ndarray:
        return cells.weights[side][:, rank]

    def score_binary(self, rows: Tensor, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        children = self.pick("left", rows, left) + self.pick("right", rows, right)
        return LOG.sum(self.pick("parent", rows, parent) + children, -1)

    def to_dense(self) -> DenseRules:
        parent_and_left = self.parent.unsqueeze(-2) + self.left.unsqueeze(-3)  # [N, S, R]
        return DenseRules(LOG.matmul(parent_and_left, self.right.mT.unsqueeze(-3)), self.root)

    def additive(self, question: str) -> Rules:
        if (size := self.num_nonterminals * self.num_symbols**2) > MAX_IMPLICIT_DENSE:
            raise ValueError(
                f"{question} does not factor over ranks, and this grammar's dense form has {size:,} rules; use "
                "best_derivation() or mbr() for a tree, sample() with log_prob() for an estimate, "
                "or rules.to_dense() to pay for it"
            )
        return self.to_dense()


class SimpleRules(_FactoredRules):
    """Children independent given their parent (Liu and others 2023): A → B C weighs left[A,B] right[A,C].

    Every query is exact, Viterbi included, and none builds the dense tensor.
    """

    AXES = {"left": 2, "right": 2, "root": 1}  # noqa: RUF012

    def __init__(
        self,
        left: Float[Tensor, "*batch N S"],
        right: Float[Tensor, "*batch N S"],
        root: Float[Tensor, "*batch N_or_S"],
    ) -> None:
        self.left, self.right, self.root = left, right, root
        self._check()

    def _check(self) -> None:
        nonterminals, symbols = self._read_sizes("left", "[N, S]")
        self._require("right", "[N, S]", (nonterminals, symbols))
        self._set_sizes(nonterminals, symbols)

    def factors(self) -> tuple[Tensor | None, Tensor, Tensor]:
        return None, self.batched("left").mT, self.batched("right").mT

    def _column(self, cells: Cells, side: str, rank: int) -> np.ndarray:
        return cells.weights[side][rank]

    def score_binary(self, rows: Tensor, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.pick("left", rows, parent, left) + self.pick("right", rows, parent, right)

    def to_dense(self) -> DenseRules:
        return DenseRules(self.left.unsqueeze(-1) + self.right.unsqueeze(-2), self.root)


class _FactoredStep(Step):
    def __init__(self, semiring: Semiring, rules: _FactoredRules) -> None:
        super().__init__(semiring)
        parent, *sides = rules.factors()
        self.parent = None if parent is None else semiring.convert(parent.mT)
        self.sides, self.symbols_at = [semiring.convert(side) for side in sides], rules.symbols_at

    def as_children(self, cell: Tensor, width: int) -> tuple[Tensor, Tensor]:
        left, right = (
            self.semiring.matmul(cell, side[..., self.symbols_at(width), :]) for side in self.sides
        )
        return left, right

    def combine(self, lefts: list[Tensor], rights: list[Tensor]) -> Tensor:
        ranks = self.semiring.sum(self.semiring.times(torch.stack(lefts, -2), torch.stack(rights, -2)), -2)
        return ranks if self.parent is None else self.semiring.matmul(ranks, self.parent)
