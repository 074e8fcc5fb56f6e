"""Rules as one tensor over all triples of symbols."""

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.rules.base import Cells, Choices, Item, Rules, Step, leaf
from pcfg_torch.semirings import Semiring

#: The CPU kernel keeps a copy of the rules for each thread; larger grammars go through whole-batch GEMMs.
_MOST_RULES_IN_CACHE = 2**23


class DenseRules(Rules):
    """A full grammar in Chomsky normal form, over S symbols: N nonterminals, then T preterminals.

    Args:
        binary: `binary[A, B, C]` is the log-weight of A → B C.
        root: over nonterminals, or over all symbols if one-word sentences should parse.
    """

    OPERATOR = "dense"
    AXES = {"binary": 3, "root": 1}  # noqa: RUF012

    def __init__(self, binary: Float[Tensor, "*batch N S S"], root: Float[Tensor, "*batch N_or_S"]) -> None:
        self.binary, self.root = binary, root
        self._check()

    def _check(self) -> None:
        nonterminals, symbols, _ = self._read_sizes("binary", "[N, S, S]")
        self._require("binary", "[N, S, S]", (nonterminals, symbols, symbols))
        self._set_sizes(nonterminals, symbols)

    def step(self, semiring: Semiring, backend: Backend) -> Step:
        return _DenseStep(semiring, self)

    def choices(self, cells: Cells, item: Item) -> Choices:
        start, end, symbol, _ = item
        if end - start == 1:
            return leaf()
        left, right = cells.scored[start, start + 1 : end], cells.scored[start + 1 : end, end]
        scores = left[:, :, None] + right[:, None, :] + cells.weights["binary"][symbol]

        def children(choice: int) -> tuple[Item, Item]:
            split, first, second = map(int, np.unravel_index(choice, shape))
            return Item(start, start + 1 + split, first), Item(start + 1 + split, end, second)

        shape = scores.shape
        return scores.ravel(), children

    def score_binary(self, rows: Tensor, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.pick("binary", rows, parent, left, right)


class _DenseStep(Step):
    """O(n³N² + n²N³): sum over split points first, and meet the preterminals' rules once a word."""

    def __init__(self, semiring: Semiring, rules: DenseRules) -> None:
        super().__init__(semiring)
        self.size = n = rules.num_nonterminals
        binary = semiring.convert(rules.batched("binary"))
        self.inner = rearrange(binary[..., :n, :n], "... a b c -> ... (b c) a")
        self.word_first = rearrange(binary[..., n:, :], "... a t c -> ... t (c a)")
        self.word_last = rearrange(binary[..., :n, n:], "... a b t -> ... t (b a)")

    def as_children(self, cell: Tensor, width: int) -> tuple[Tensor, Tensor]:
        if width == 1:  # a word becomes a matrix from its sibling to its parent; beside a word, it is itself
            first, last = (self.semiring.matmul(cell, rules) for rules in (self.word_first, self.word_last))
            return first, torch.cat([last, cell], -1)
        return cell, cell

    def combine(self, lefts: list[Tensor], rights: list[Tensor]) -> Tensor:
        matmul, n = self.semiring.matmul, self.size
        first, last = lefts[0].unflatten(-1, (-1, n)), rights[-1][..., : n * n].unflatten(-1, (n, n))
        if len(lefts) == 1:
            return matmul(rights[0][..., None, n * n :], first[..., n:, :]).squeeze(-2)
        terms = [
            matmul(rights[0].unsqueeze(-2), first[..., :n, :]).squeeze(-2),
            matmul(lefts[-1].unsqueeze(-2), last).squeeze(-2),
        ]
        if len(lefts) > 2:
            # [..., B, start, N, N]
            pairs = matmul(torch.stack(lefts[1:-1], -1), torch.stack(rights[1:-1], -2))
            terms.append(matmul(pairs.flatten(-2), self.inner))
        return self.semiring.plus(*terms)
