"""Low-rank and simple rules in the loop over widths.

A span's cell is its weight as the left and as the right child of each rank. Its values are by symbol where labels
or the cost call for that. Otherwise they are by rank: for simple rules a rank is a parent, and low-rank ones have
their symbols folded into the projection (Yang and others 2022).
"""

from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.jets import Jet, Jets, joined, orders, product, times
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.scaled import scaled, with_batch
from pcfg_torch.kernels.width_pass import WidthPass
from pcfg_torch.kernels.widths import WidthStep, by_grammar, children_of


def join(shares: Tensor, width: int, left: Tensor, right: Tensor, ranks: Tensor, add: bool) -> None:
    """Sets or adds to `ranks` [start * B, R]: Σ share · left · right, entry by entry."""
    both = children_of(left, width)[0] * children_of(right, width)[1]
    ranks[:, None].baddbmm_(shares[:, None], both, beta=add)


def unjoin(shares: Tensor, width: int, table: Tensor, d_table: Tensor, d_ranks: Tensor) -> None:
    shared = shares[..., None] * d_ranks[:, None]
    for d_child, sibling in zip(
        children_of(d_table, width), reversed(children_of(table, width)), strict=True
    ):
        d_child.addcmul_(shared, sibling)


def folds(symbols: int, rank: int) -> bool:
    """Whether a step from ranks to ranks costs no more than one through the symbols."""
    return 3 * symbols >= 2 * rank


def _transposed(rules: Jet) -> Jet:
    return rules.map(lambda each: each.mT)


class FactoredStep(WidthStep):
    join, unjoin = staticmethod(join), staticmethod(unjoin)

    def _between(self, a: Jet, b: Jet) -> Jet:
        """A product of rules with rules."""
        return product(self.backend.matmul, a, b)

    def prepare(self) -> Jets:
        state, size = self.state, self.state["root"].value.shape[-1]
        sides = [state[side] if "parent" in state else _transposed(state[side]) for side in ("left", "right")]
        children = joined(sides, -1)  # [G, S, 2R]
        found = {
            "to_cells": children.at(slice(None), slice(size)),
            "word_rules": children.at(slice(None), slice(size, None)),
        }
        if "parent" not in state:
            return found
        if "labels" in state or not folds(size, state["parent"].value.shape[-1]):
            return found | {"to_symbols": _transposed(state["parent"]).map(Tensor.contiguous)}
        return found | {
            "unfolded": found["to_cells"],
            "to_cells": self._between(_transposed(state["parent"]), found["to_cells"]),
            "unfolded root": state["root"],
            "root": self.matmul(state["root"].at(None), state["parent"]).at(0),
        }

    @staticmethod
    def by_symbol(backend: Backend, values: Tensor, state: Weights) -> Tensor:
        return by_grammar(backend, values, state["parent"].mT) if "unfolded" in state else values

    def word_cells(self) -> Jet:
        return self.matmul(self.state["words"], self.state["word_rules"]).map(
            lambda each: each.unflatten(-1, (2, -1))
        )

    def _joined(self, table: Jet, shares: Tensor, width: int) -> Jet:
        ranks = table.map(lambda like: like.new_empty(len(shares), like.shape[-1]))
        for i, j in orders(table, table):
            self.join(shares, width, table.parts()[i], table.parts()[j], ranks.parts()[i + j], bool(j))
        return ranks.map(lambda each: each.view(-1, *table.value.shape[2:]))

    def combine(self, table: Jet, shares: Tensor, width: int) -> Jet:
        ranks = self._joined(table, shares, width)
        return self.matmul(ranks, self.state["to_symbols"]) if "to_symbols" in self.state else ranks

    def project(self, values: Jet) -> Jet:
        return self.matmul(values, self.state["to_cells"]).map(lambda each: each.unflatten(-1, (2, -1)))

    def start_outside(self, count_rules: bool) -> int:
        self.count_rules, self.from_cells = (
            count_rules,
            _transposed(self.state["to_cells"]).map(Tensor.contiguous),
        )
        # Widest first, for one GEMM over all widths at the end.
        self.d_cells: list[Jet] = []
        self.d_values: list[Jet] = []
        self.ranks: list[Jet] = []
        return 2

    def unproject(self, d_cells: Jet) -> Jet:
        d_cells = d_cells.map(lambda each: each.flatten(-2))
        if self.count_rules:
            self.d_cells.append(d_cells)
        return self.matmul(d_cells, self.from_cells)

    def uncombine(self, table: Jet, shares: Tensor, width: int, d_values: Jet, d_table: Jet) -> None:
        if "to_symbols" in self.state:
            if self.count_rules:
                self.d_values.append(d_values)
                self.ranks.append(self._joined(table, shares, width))
            d_values = self.matmul(d_values, self.state["parent"])
        for i, j in orders(table, d_values):
            self.unjoin(
                shares, width, table.parts()[i], d_table.parts()[i + j], d_values.parts()[j].flatten(0, 1)
            )

    def counts(self, d_word_cells: Jet, d_root: Jet) -> Jets:
        d_phrases = None
        if self.count_rules:
            d_phrases = self.outer(self.state["values"], joined(self.d_cells[::-1]), self.state["to_cells"])
        return self.counts_of(d_word_cells, d_root, d_phrases)

    def counts_of(self, d_word_cells: Jet, d_root: Jet, d_phrases: Jet | None) -> Jets:
        """`d_phrases` is the adjoint of "to_cells", if the rules are to be counted."""
        state, d_word_cells = self.state, d_word_cells.map(lambda each: each.flatten(-2))
        folded, d_by_rank = "unfolded" in state, d_root.at(None)
        if folded:
            d_root = self.matmul(d_by_rank, _transposed(state["parent"])).at(0)
        d_words = self.matmul(d_word_cells, _transposed(state["word_rules"]))
        counts = {
            "words": times(d_words, state["words"]),
            "root": times(d_root, state["unfolded root" if folded else "root"]),
        }
        if d_phrases is None:
            return counts
        if folded:
            d_parent = self._between(state["unfolded"], _transposed(d_phrases))
            d_parent = d_parent.plus(self.outer(state["unfolded root"].at(None), d_by_rank, state["parent"]))
            counts["parent"], d_phrases = (
                times(d_parent, state["parent"]),
                self._between(state["parent"], d_phrases),
            )
        elif "parent" in state:
            counts["parent"] = times(
                self.outer(joined(self.d_values), joined(self.ranks), state["parent"]), state["parent"]
            )
        d_children = joined([d_phrases, self.outer(state["words"], d_word_cells, state["word_rules"])], 1)
        for side, name in enumerate(("left", "right")):
            d_side = d_children.map(lambda each: each.chunk(2, -1)[side])  # noqa: B023
            counts[name] = times(d_side if "parent" in state else _transposed(d_side), state[name])
        return counts


def inside_pass(
    weights: Weights,
    lengths: Tensor,
    backend: Backend,
    size: int,
    kind: type[FactoredStep] = FactoredStep,
    made: type[WidthPass] = WidthPass,
) -> WidthPass:
    """Without a "parent" weight, each parent is its own rank, and "left" and "right" are [N, S]."""
    names: list[str] = [name for name in ("parent", "left", "right") if name in weights]
    factors, peaks = zip(*(scaled(with_batch(weights[name], 2), 2) for name in names), strict=True)
    grammars = max(map(len, factors))
    rules = {name: factor.expand(grammars, -1, -1) for name, factor in zip(names, factors, strict=True)}
    terms = rules["left"][0].numel()
    return made(kind, rules, weights, lengths, backend, size, sum(peaks[1:], peaks[0]), terms)
