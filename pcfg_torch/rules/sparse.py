"""Rules as lists: treebank grammars and grammar files, with thousands of symbols and unary rules."""

from collections.abc import Iterable
from functools import cached_property
from math import inf

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.sparse.rule_list import RuleList
from pcfg_torch.rules.base import Cells, Choices, Item, Rules, Step
from pcfg_torch.rules.closure import UnaryClosure
from pcfg_torch.semirings import LOG, MAX, Semiring, is_traced

_NEARLY_FREE = -0.05  # nats


class SparseRules(Rules):
    """A grammar over S symbols in which a rule that is not listed has weight zero.

    Any symbol may be a parent. A chart's emissions [B, n, T] belong to the last T symbols. Chains and cycles of
    unary rules are summed exactly, and cycles of total weight 1 or more raise a ValueError. Sorting the lists
    takes time, so when only the weights change, call `with_weights`.

    Args:
        binary_index: rows (parent, left, right), each at most once, with their log-weights in `binary`.
        root: the log-weight of each symbol at the top of a tree.
        unary_index: rows (parent, child), each at most once, with their log-weights in `unary`.
        helpers: the symbols that only binarization made. A span that has no other symbol is no constituent.
    """

    OPERATOR = "sparse"
    AXES = {"binary": 1, "unary": 1, "root": 1}  # noqa: RUF012

    def __init__(
        self,
        binary_index: Int[Tensor, "R 3"],
        binary: Float[Tensor, "*batch R"],
        root: Float[Tensor, "*batch S"],
        unary_index: Int[Tensor, "U 2"] | None = None,
        unary: Float[Tensor, "*batch U"] | None = None,
        *,
        helpers: Iterable[int] = (),
    ) -> None:
        if (unary_index is None) != (unary is None):
            raise ValueError("give unary_index and unary together")
        self.binary, self.root, self.unary = binary, root, root.new_zeros(0) if unary is None else unary
        self.binary_index, self.helpers = binary_index, tuple(helpers)
        self.unary_index = binary_index.new_zeros(0, 2) if unary_index is None else unary_index
        (self.num_symbols,) = self._read_sizes("root", "[S]")
        self.num_nonterminals = self.num_symbols
        if not is_traced(binary_index[:0]):
            _ = self.lists  # checks the lists, unless a transform hides their values, and is shared by copies
        self._check()

    @cached_property
    def lists(self) -> "RuleLists":
        return RuleLists(
            RuleList("binary_index", self.binary_index, 3, self.num_symbols),
            RuleList("unary_index", self.unary_index, 2, self.num_symbols),
        )

    def _check(self) -> None:
        self._require("binary", "[R]", (len(self.binary_index),))
        self._require("unary", "[U]", (len(self.unary_index),))
        self._require("root", "[S]", (self.num_symbols,))

    def symbols_at(self, width: int) -> slice:
        return slice(0, self.num_symbols)

    def check_preterminals(self, count: int) -> None:
        if not 0 < count <= self.num_symbols:
            raise ValueError(
                f"emissions has {count} preterminals, but the rules have {self.num_symbols} symbols"
            )

    def same_rules(self, other: Rules) -> bool:
        return (
            isinstance(other, SparseRules)
            and np.array_equal(self.lists.binary.rows, other.lists.binary.rows)
            and np.array_equal(self.lists.unary.rows, other.lists.unary.rows)
        )

    def additive(self, question: str) -> Rules:
        """In float32, a large score can swallow the weight of a nearly free cycle, and a walk go round for ever."""
        if question not in ("viterbi", "topk") or self.unary.dtype == torch.float64:
            return self
        closure, unary = self.lists.closure, self.unary.detach()
        if not (unary[..., closure.on_cycles] > _NEARLY_FREE).any():  # as a rule; it spares weighing chains
            return self
        cycles = closure.weigh(MAX, unary)[..., np.flatnonzero(np.equal(*closure.pairs.T))]
        return self.with_weights(unary=self.unary.double()) if (cycles > _NEARLY_FREE).any() else self

    def step(self, semiring: Semiring, backend: Backend) -> Step:
        return _SparseStep(semiring, self, self.lists)

    def choices(self, cells: Cells, item: Item) -> Choices:
        start, end, symbol, _ = item
        binary, unary = self.lists.binary.of_parent(symbol), self.lists.unary.of_parent(symbol)
        _, first, second = self.lists.binary.rows[binary].T
        only = self.lists.unary.rows[unary, 1]
        if end - start > 1:
            left, right = cells.scored[start, start + 1 : end], cells.scored[start + 1 : end, end]
            direct = (left[:, first] + right[:, second] + cells.weights["binary"][binary]).ravel()
        else:
            emissions = cells.weights["emissions"][start]
            direct = emissions[
                [symbol - self.num_symbols] if self.num_symbols - symbol <= len(emissions) else []
            ]
        count = len(direct)

        def children(choice: int) -> list[Item]:
            if choice >= count:
                return [Item(start, end, int(only[choice - count]))]
            if end - start == 1:
                return []
            split, rule = start + 1 + choice // len(binary), choice % len(binary)
            return [Item(start, split, int(first[rule])), Item(split, end, int(second[rule]))]

        return np.concatenate(
            [direct, cells.unscored[start, end, only] + cells.weights["unary"][unary]]
        ), children

    def score_binary(self, rows: Tensor, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self._look_up("binary", rows, self.lists.binary.find(parent, left, right))

    def score_unary(self, rows: Tensor, parent: Tensor, child: Tensor) -> Tensor:
        return self._look_up("unary", rows, self.lists.unary.find(parent, child))

    def _look_up(self, name: str, rows: Tensor, positions: Tensor) -> Tensor:
        weights = torch.nn.functional.pad(self.batched(name), (0, 1), value=-inf)  # unlisted rules are at -1
        return weights[rows % len(weights), positions]

    def under_chains(self, tops: Tensor) -> Tensor:
        """From logs [B, start, end, S] for the tops of unary chains to the sums that reach their bottoms."""
        closure = self.lists.closure
        top, bottom = torch.as_tensor(closure.pairs.T, device=tops.device)
        chains = closure.weigh(LOG, self.batched("unary").to(tops.dtype))[:, None, None]
        return LOG.scatter(tops[..., top] + chains, bottom, self.num_symbols)

    def _structure(self) -> tuple[RuleList, UnaryClosure]:
        return self.lists.binary, self.lists.closure


class RuleLists:
    """Everything that copies with other weights share."""

    def __init__(self, binary: RuleList, unary: RuleList) -> None:
        self.binary, self.unary = binary, unary

    @cached_property
    def closure(self) -> UnaryClosure:
        return UnaryClosure(self.unary.rows)


class _SparseStep(Step):
    """A low-rank recurrence in which each distinct pair of children is a rank."""

    def __init__(self, semiring: Semiring, rules: SparseRules, index: RuleLists) -> None:
        super().__init__(semiring)
        self.size = rules.num_symbols
        self.binary = semiring.convert(rules.batched("binary").unsqueeze(-2))
        self.chains = index.closure.weigh(semiring, rules.batched("unary").unsqueeze(-2))
        pairs, pair_of_rule = index.binary.child_pairs
        arrays = *pairs.T, pair_of_rule, index.binary.rows[:, 0], *index.closure.pairs.T
        self.first, self.second, self.pair, self.parent, self.top, self.bottom = (
            torch.as_tensor(array, device=rules.root.device) for array in arrays
        )

    def from_words(self, emissions: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(emissions, (self.size - emissions.shape[-1], 0), value=-inf)
        return self._close(self.semiring.convert(padded))

    def combine(self, lefts: list[Tensor], rights: list[Tensor]) -> Tensor:
        semiring, left, right = self.semiring, torch.stack(lefts, -2), torch.stack(rights, -2)
        pairs = semiring.sum(semiring.times(left[..., self.first], right[..., self.second]), -2)
        by_rule = semiring.times(pairs[..., self.pair], self.binary)
        return self._close(semiring.scatter(by_rule, self.parent, self.size))

    def _close(self, cell: Tensor) -> Tensor:
        by_chain = self.semiring.times(cell[..., self.bottom], self.chains)
        return self.semiring.plus(cell, self.semiring.scatter(by_chain, self.top, self.size))
