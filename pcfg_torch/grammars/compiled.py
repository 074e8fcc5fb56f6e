"""A `Grammar` as tensors: from one log-weight a rule to the chart's rules and a lexicon, differentiably."""

import bisect
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad

from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.binarize import BinarizedGrammar
from pcfg_torch.grammars.formats.items import format_item
from pcfg_torch.grammars.grammar import Grammar
from pcfg_torch.rules import SparseRules
from pcfg_torch.rules.closure import UnaryClosure
from pcfg_torch.rules.contraction import SparseContraction
from pcfg_torch.rules.matrices import ListedMatrix
from pcfg_torch.rules.totals import Divergence, total_weights
from pcfg_torch.semirings import LOG, MAX, Semiring

_ROUNDING = 1e-12  # A cycle such as 0.1 + 0.2 + 0.7 diverges, though its floats may sum to just under 1.
_TIE_BREAK = 1e-9  # Makes the best parse the one that does not go round a cycle of weight 1.

NORMALIZE = "lower the weights, or make those of each symbol sum to 1, as `pcfg export --normalize` does"

BySource = Float[Tensor, " sources"]


class AsWritten(NamedTuple):
    """A grammar with its empty rules still in it, and each symbol's log-weights of one word and of none."""

    rules: SparseRules
    words: Tensor
    nothing: Tensor


class CompiledGrammar(nn.Module):
    """It holds no weights. Methods take them by source: those of `binarized.rules`, then the helpers' 0."""

    binary: Tensor  # [R, 4]: parent, left, right, source
    unary: Tensor  # [U, 3]: parent, child, source
    lexical: Tensor  # [L, 3]: preterminal, word, source
    empty: Tensor  # [E, 2]: symbol, source
    links: Tensor  # [K, 3]: the chart's unary rule, the silent child (-1 if none), source

    def __init__(self, grammar: Grammar, file: str | None = None) -> None:
        super().__init__()
        self.file = file
        self.binarized = binarized = BinarizedGrammar(grammar)
        self.size = len(binarized.symbols)
        # Readers turn the word -LRB- into (, which must still find a grammar's '-LRB-'.
        self._words = {plain_brackets(w): i for w, i in binarized.word_index.items()} | binarized.word_index
        links = [
            (i, -1 if link.silent is None else link.silent, link.source)
            for i, group in enumerate(binarized.links.values())
            for link in group
        ]
        tables = {name: getattr(binarized, name) for name in ("binary", "unary", "lexical", "empty")}
        for (name, rows), width in zip((tables | {"links": links}).items(), (4, 3, 3, 2, 3), strict=True):
            self.register_buffer(name, _table(rows, width), persistent=False)
        self._lists: dict[bool, SparseRules] = {}

    def written_weights(self) -> Float[Tensor, " rules"]:
        """Not logs."""
        return torch.tensor([rule.weight for rule in self.binarized.rules], dtype=torch.float64)

    def read(self, words: Sequence[str]) -> list[int]:
        """A word that the grammar lacks gets the number after the last."""
        return [self._words.get(word, len(self.binarized.word_index)) for word in words]

    def lexicon(self, weights: BySource) -> ListedMatrix:
        """[preterminals, words]"""
        preterminal, word, source = self.lexical.T
        shape = self.binarized.preterminals, len(self.binarized.word_index)
        return ListedMatrix(preterminal, word, weights[source], shape)

    def as_written(self, weights: BySource) -> AsWritten:
        preterminal, _, source = self.lexical.T
        words = LOG.scatter(weights[source], preterminal + self.size - self.binarized.preterminals, self.size)
        nothing = LOG.scatter(weights[self.empty[:, 1]], self.empty[:, 0], self.size)
        return AsWritten(self._rules(weights, weights[self.unary[:, 2]], linked=False), words, nothing)

    def empty_totals(self, weights: BySource) -> Float[Tensor, " S"]:
        """Each symbol's log-weight of deriving nothing."""
        if not self.binarized.empty:
            return weights.new_full((self.size,), -math.inf)
        rules, _, nothing = self.as_written(weights)
        everything = torch.ones_like(nothing, dtype=torch.bool)
        try:
            return total_weights(SparseContraction(rules), nothing.double(), everything).to(weights)
        except Divergence as error:
            raise self.divergence(error.symbol, "the ways in which {} derives nothing") from None

    def rules(self, weights: BySource, empty_totals: Tensor) -> SparseRules:
        """Rules with no empty one, which give every other sentence the same total weight."""
        unary = self._linked(LOG, weights, empty_totals)
        self._refuse_cycles(LOG, unary + _ROUNDING, "1 or more, so the sum over parses diverges")
        return self._rules(weights, unary)

    def best_rules(self, weights: BySource, best_empty: Tensor) -> SparseRules:
        """The same for each sentence's best parse, which exists unless a cycle gains weight."""
        unary = self._linked(MAX, weights, best_empty)
        if self._diverges(MAX, unary + _ROUNDING):
            unary = unary - _TIE_BREAK
            self._refuse_cycles(MAX, unary, "more than 1, so no parse is best")
        return self._rules(weights, unary)

    def divergence(self, symbol: int, subject: str = "the trees of {}") -> InputError:
        return InputError(
            f"the total weight of {subject.format(self.binarized.describe(symbol))} diverges, so there is no "
            f"distribution; {NORMALIZE}",
            self.file,
        )

    def _linked(self, semiring: Semiring, weights: Tensor, empty: Tensor) -> Tensor:
        rule, silent, source = self.links.T
        return semiring.scatter(weights[source] + pad(empty, (0, 1))[silent], rule, len(self.binarized.links))

    def _rules(self, weights: Tensor, unary: Tensor, linked: bool = True) -> SparseRules:
        root = weights.new_full((self.size,), -math.inf)
        root[self.binarized.start] = 0
        binary = weights[self.binary[:, 3]]
        if linked not in self._lists:
            pairs = _table(list(self.binarized.links), 2) if linked else self.unary[:, :2].cpu()
            index = self.binary[:, :3].cpu()
            self._lists[linked] = SparseRules(index, binary.detach(), root, pairs, unary.detach())
            self._lists[linked].helpers = tuple(
                s for s in range(self.size) if self.binarized.label(s) is None
            )
        return self._lists[linked].with_weights(binary=binary, unary=unary, root=root)

    @cached_property
    def _closure(self) -> UnaryClosure:
        return UnaryClosure(_table(list(self.binarized.links), 2).numpy())

    def _diverges(self, semiring: Semiring, unary: Tensor) -> bool:
        """With the first few unary rules alone, if `unary` is short."""
        try:
            if len(self._closure.on_cycles):
                self._closure.weigh(
                    semiring,
                    pad(unary.detach(), (0, len(self.binarized.links) - len(unary)), value=-math.inf),
                )
        except ValueError:
            return True
        return False

    def _refuse_cycles(self, semiring: Semiring, unary: Tensor, consequence: str) -> None:
        """Name the first rule with which some cycle weighs too much."""
        if not self._diverges(semiring, unary):
            return
        first = bisect.bisect(
            range(len(unary)), False, key=lambda i: self._diverges(semiring, unary[: i + 1])
        )
        link = list(self.binarized.links.values())[first][0]
        rule = self.binarized.rule_of(link)
        raise InputError(
            f"{' '.join([format_item(rule.parent), '->', *map(format_item, rule.children)])} closes a cycle of "
            f"unary {'' if link.silent is None else 'and empty '}rules that weighs {consequence}; "
            f"remove it, {NORMALIZE}",
            self.file,
            rule.line,
        )


def by_source(log_weights: Float[Tensor, " rules"]) -> BySource:
    return pad(log_weights, (0, 1))


def _table(rows: Sequence[Sequence[int]], width: int) -> Tensor:
    return torch.tensor(rows, dtype=torch.long, device="cpu").view(-1, width)
