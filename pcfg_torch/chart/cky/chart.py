"""The CKY chart: distributions over binary trees, given rules or span scores alone."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import inf
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart import execution, inputs
from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.cky import labelling, walks
from pcfg_torch.chart.cky.chains import Chains, constituent_marginals, has_chains
from pcfg_torch.chart.cky.labelling import RankedTree
from pcfg_torch.chart.cky.outside import outside_values
from pcfg_torch.chart.cky.prefixes import Prefixes, prefixes
from pcfg_torch.chart.cky.tree_scores import score_trees
from pcfg_torch.chart.forest import Derivation, Forest
from pcfg_torch.chart.inputs import Brackets, Lengths, Shapes
from pcfg_torch.chart.query import lazy, query, wants_gradients
from pcfg_torch.chart.span_tree import SpanTree
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.rules.base import Cells, Choices, Item, Rules
from pcfg_torch.rules.factored import LowRankRules
from pcfg_torch.rules.free import FreeRules
from pcfg_torch.semirings import LOG, Semiring, is_traced


class CellsByWidth(NamedTuple):
    """Lists of cells [..., batch, start, symbol], by width."""

    unscored: list[Tensor]
    scored: list[Tensor]
    left: list[Tensor]
    right: list[Tensor]


class Chart(BaseChart[SpanTree]):
    """The distribution over each sentence's trees under a weighted grammar. Nothing is computed until asked for.

    Args:
        rules: shared by the batch, or one grammar a sentence. Sharing is faster than `expand`, which must give
            each sentence its own gradient.
        emissions: the log-weight of each preterminal at each word. Padding is ignored, even NaN.
        lengths: by default, all n.
        span_scores: added for each constituent [start, end), one-word ones too. With a last axis of symbols, the
            score is that of the constituent's label (of the top one, in a unary chain).
        required: for each sentence, the spans (start, end) that every tree must have as constituents. One of
            the rules' `helpers` makes no constituent.
        forbidden: likewise, those that none may have.
        backend: "auto" is that of `use_backend`, or else the tuned path for the device; "reference" is the
            plain recurrence. docs/performance.md describes the others.
    """

    def __init__(
        self,
        rules: Rules,
        emissions: Float[Tensor, "batch n T"],
        lengths: Lengths = None,
        span_scores: Float[Tensor, "batch n+1 n+1 *S"] | None = None,
        *,
        required: Brackets = None,
        forbidden: Brackets = None,
        backend: str = "auto",
    ) -> None:
        if emissions.dim() != 3:
            raise ValueError(
                f"emissions must have shape [batch, words, preterminals], got {list(emissions.shape)}"
            )
        batch, self.longest, preterminals = emissions.shape
        rules.check_preterminals(preterminals)
        lengths = inputs.checked_lengths(lengths, batch, self.longest)
        padding = ~inputs.word_mask(lengths, self.longest, emissions.device)
        weights = labelling.span_weights(span_scores, required, forbidden, lengths, emissions, rules)
        self._set_up(
            rules, {"emissions": emissions.masked_fill(padding[..., None], 0), **weights}, lengths, backend
        )

    def _set_up(self, rules: Rules, weights: Weights, lengths: Tensor, backend: str) -> None:
        shared = [name for name, weight in rules.weights.items() if weight.dim() == rules.AXES[name]]
        for name, weight in rules.weights.items():
            if name not in shared and len(weight) != len(lengths):
                raise ValueError(f"{name} has a batch of {len(weight)} grammars for {len(lengths)} sentences")
        self.rules = rules
        super().__init__({**rules.weights, **weights}, lengths, shared, backend)

    def rules_with(self, weights: Weights) -> Rules:
        own = {name: weights[name] for name in self.rules.AXES}
        return self.rules.with_weights(**own) if own else self.rules

    def emissions_with(self, weights: Weights) -> Tensor:
        return weights["emissions"]

    def root_with(self, weights: Weights) -> Tensor:
        """[1 or B, S]"""
        root, symbols = weights["root"], self.rules.num_symbols
        return pad(root, (0, symbols - root.shape[-1]), value=-inf).view(-1, symbols)

    # The recurrence

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, CellsByWidth]:
        rules, longest = self.rules_with(weights), int(lengths.max())
        emissions, root = self.emissions_with(weights)[:, :longest], self.root_with(weights)
        self._require_memory(emissions, lengths, tables=4)
        if semiring is LOG and "unary" in weights and self.weights["unary"].dtype != emissions.dtype:
            self.rules_with(self.weights).step(
                LOG, self.parsed_backend
            )  # a cycle must converge in the type it was given
        step, tables, totals = rules.step(semiring, self.parsed_backend), CellsByWidth([], [], [], []), []
        for width in range(1, longest + 1):
            starts, symbols = longest - width + 1, rules.symbols_at(width)
            if width == 1:
                cell = step.from_words(emissions)
            else:
                lefts = [tables.left[k - 1][..., :starts, :] for k in range(1, width)]
                rights = [tables.right[width - k - 1][..., k:, :] for k in range(1, width)]
                cell = step.combine(lefts, rights)
            tables.unscored.append(cell)
            if "span_scores" in weights:
                scores = weights["span_scores"].diagonal(width, 1, 2)[:, :starts, None]
                cell = semiring.times(cell, semiring.convert(scores))
            if "label_scores" in weights:
                scores = weights["label_scores"].diagonal(width, 1, 2).mT[:, :starts, symbols]
                cell = semiring.times(cell, semiring.convert(scores))
            for table, value in zip(tables[1:], (cell, *step.as_children(cell, width)), strict=True):
                table.append(value)
            totals.append(
                semiring.sum(semiring.times(cell[..., 0, :], semiring.convert(root[:, symbols])), -1)
            )
        return torch.stack(totals, -1)[..., range(len(lengths)), (lengths - 1).tolist()], tables

    @lazy
    def _host_weights(self) -> dict[str, np.ndarray]:
        return {name: weight.detach().cpu().numpy() for name, weight in self.weights.items()}

    def _forest(self, tables: CellsByWidth, row: int) -> Forest[SpanTree]:
        length = int(self.lengths[row])
        weights = {name: w if self.is_shared(name, w) else w[row] for name, w in self._host_weights.items()}
        by_symbol = [self.by_span([cell[row] for cell in table[:length]], length) for table in tables[:2]]
        by_rank = [
            _by_span([cell[row] for cell in table[:length]], length)
            if self.rules.WALKS_CHILDREN
            else by_symbol[1]
            for table in tables[2:]
        ]
        cells = Cells(weights, *(table.cpu().numpy() for table in by_symbol + by_rank))
        root = self.root_with(self.weights).expand(len(self.lengths), -1)[row].detach().cpu().numpy()

        def choices(item: Item) -> Choices:
            if item.role == "root":
                return root + cells.scored[0, length], lambda symbol: [Item(0, length, symbol)]
            return self.rules.choices(cells, item)

        def build(derivation: Derivation) -> SpanTree:
            return SpanTree.from_preorder(
                [
                    (item.symbol, item.start, item.end, len(below))
                    for item, below in derivation
                    if not item.role
                ]
            )

        return Forest(Item(0, length, 0, "root"), choices, build)

    def by_span(self, cells: list[Tensor], length: int) -> Tensor:
        """Cells by width as one table [..., start, end, S]."""
        ranges = (self.rules.symbols_at(width) for width in range(1, len(cells) + 1))
        margins = ((symbols.start, self.rules.num_symbols - symbols.stop) for symbols in ranges)
        return _by_span(
            [pad(cell, margin, value=-inf) for cell, margin in zip(cells, margins, strict=True)], length
        )

    def _score(self, weights: Weights, structures: Sequence[SpanTree | None]) -> Tensor:
        complete = {**weights, "emissions": self.emissions_with(weights), "root": self.root_with(weights)}
        return score_trees(self.rules_with(weights), complete, self.lengths.tolist(), structures)

    def _parts(self, labelled: bool) -> Shapes:
        shape = (len(self.lengths), self.longest + 1, self.longest + 1)
        return {"label_scores": (*shape, self.rules.num_symbols)} if labelled else {"span_scores": shape}

    def _as_sum_of_weights(self, question: str) -> Self:
        rules = self.rules_with(self.weights)
        additive = rules.additive(question)
        if additive is rules:
            return self
        return self.with_rules(
            additive, {name: w for name, w in self.weights.items() if name not in rules.AXES}
        )

    def with_rules(self, rules: Rules, weights: Weights) -> Self:
        """The same sentences under other rules; `weights` are the rest."""
        chart = object.__new__(type(self))
        chart.longest = self.longest
        chart._set_up(rules, weights, self.lengths, self.backend)
        return chart

    def _require_comparable(self, other: Self) -> None:
        super()._require_comparable(other)
        if not self.rules.same_rules(other.rules):
            raise ValueError("the two charts must have rules of one kind, listed in the same order")

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        self._require_memory(next(iter(weights.values())), lengths)
        return self.rules_with(weights).tuned(weights, lengths, self.parsed_backend)

    def compact_weights(self) -> Weights:
        if torch.compiler.is_compiling():
            return self.weights
        return {name: w[0] if self._is_expanded(name, w) else w for name, w in self.weights.items()}

    def _is_expanded(self, name: str, weight: Tensor) -> bool:
        """Whether it only repeats one grammar, and no derivative can tell."""
        repeated = weight.dim() - 1 == self.rules.AXES.get(name) and weight.stride(0) == 0
        return repeated and not ((weight.requires_grad and torch.is_grad_enabled()) or is_traced(weight))

    def is_shared(self, name: str, weight: Tensor | np.ndarray) -> bool:
        return weight.ndim == self.rules.AXES.get(name)

    def _require_memory(self, like: Tensor, lengths: Tensor, tables: int = 2) -> None:
        cells = max(lengths.tolist()) ** 2 * len(lengths) * self.rules.num_nonterminals
        inputs.require_memory(tables * cells, like, lengths)

    def _best(self) -> list[SpanTree | None]:
        self._require_memory(self._zeros(), self.lengths)
        return dispatch.attempt(self.parsed_backend, partial(walks.best, self)) or super()._best()

    def _ranked(self, k: int) -> list[list[SpanTree]]:
        self._require_memory(self._zeros(), self.lengths)
        return dispatch.attempt(self.parsed_backend, partial(walks.ranked, self, k)) or super()._ranked(k)

    def _drawn(self, k: int, seed: int) -> list[list[SpanTree]]:
        return dispatch.attempt(self.parsed_backend, partial(walks.drawn, self, k, seed)) or super()._drawn(
            k, seed
        )

    # Marginals, which see beneath unary rules and past helpers

    @lazy
    def top_marginals(self) -> Float[Tensor, "batch start end S"]:
        return self.expectations(self._parts(labelled=True))["label_scores"]

    @lazy
    def labelled_marginals(self) -> Float[Tensor, "batch start end S"]:
        """The probability that a symbol stands over [start, end), at any depth of a unary chain."""
        return Chains(self).of_symbols() if has_chains(self) else self.top_marginals

    @lazy
    def span_marginals(self) -> Float[Tensor, "batch start end"]:
        """The probability that [start, end) is a constituent: that it has a symbol which is no helper."""
        if not (helpers := set(self.rules.helpers)):
            return self.expectations(self._parts(labelled=False))["span_scores"]
        return constituent_marginals(
            self, [symbol not in helpers for symbol in range(self.rules.num_symbols)]
        )

    @query
    def straight_through_sample(
        self, generator: torch.Generator | None = None, labelled: bool = False
    ) -> Tensor:
        """One sample a sentence as zeros and ones, with the shape and the gradient of the (labelled) marginals."""
        soft = self.labelled_marginals if labelled else self.span_marginals
        skipped = () if labelled else set(self.rules.helpers)
        nodes = [
            (row, start, end, symbol)[: soft.dim()]
            for row, trees in enumerate(self.sample(1, generator))
            for tree in trees
            for symbol, start, end in tree.spans()
            if symbol not in skipped
        ]
        places = torch.tensor(nodes, dtype=torch.long, device=soft.device).view(-1, soft.dim())
        return torch.zeros_like(soft).index_put(tuple(places.T), soft.new_ones(())) + (soft - soft.detach())

    # Queries of its own

    @lazy
    @query
    def inside(self) -> Float[Tensor, "batch start end S"]:
        """The log of the total weight of a symbol's subtrees over a span, the span's own score included."""
        if not wants_gradients(self.weights) and (table := execution.inside_values(self)) is not None:
            return table
        return self._within_sentences(self.by_span(self.fill(LOG)[1].scored, self.longest))

    @lazy
    @query
    def outside(self) -> Float[Tensor, "batch start end S"]:
        """The log of the total weight of all that can surround a symbol over a span.

        `inside + outside - log_partition` is the log of the symbol's expected count there. It is for looking at:
        it runs on the reference.
        """
        return self._within_sentences(self._rounded(outside_values(self)))

    @query
    def prefixes(self, word_totals: Float[Tensor, "*batch T"] | None = None) -> Prefixes:
        """The probability of a sentence starting with each prefix, and of each preterminal or the end coming next.

        `word_totals` is the log of the summed weight of each preterminal over the whole vocabulary, by default 0.
        Weights need be neither normalized nor tight, but a ValueError says if their total diverges.
        """
        return prefixes(self, word_totals)

    def _within_sentences(self, table: Tensor) -> Tensor:
        return table.masked_fill(~inputs.span_mask(self.lengths, self.longest, table.device)[..., None], -inf)

    @query
    def mbr(self, labelled: bool = False) -> list[SpanTree | None]:
        """The binary tree with the most expected correct spans, or labelled spans (Goodman 1996).

        Each span takes its likeliest top symbol, so the grammar need not derive the tree. A helper gains nothing.
        None where there is no parse.
        """
        inputs.require_numbers(self.weights)
        shapes = self._parts(labelled=True)
        if "emissions" in self.weights:
            shapes["emissions"] = tuple(self.weights["emissions"].shape)
        with torch.no_grad():
            counts = self.expectations(shapes)
        best, likeliest = counts["label_scores"].max(-1)
        is_helper = labelling.helper_mask(self.rules, best.device)
        gain = best if labelled else counts["label_scores"].masked_fill(is_helper, 0).sum(-1)
        gain = gain.masked_fill(is_helper[likeliest], 0).masked_fill(best <= 0, -inf)
        brackets = SpanChart(gain, self.lengths, backend=self.backend)._best()
        tags = likeliest.diagonal(1, 1, 2)
        first_tag = self.rules.num_symbols - self.emissions_with(self.weights).shape[-1]
        if "emissions" in counts:
            tags = counts["emissions"].argmax(-1) + first_tag
        return labelling.labelled(brackets, likeliest, tags, first_tag)

    @query
    def best_derivation(self) -> list[RankedTree | None]:
        """Each sentence's best tree and ranks together, for low-rank rules of any size; None with no parse.

        A tree's weight is a sum over its ranks, so this need not be the tree that `viterbi` would find.
        """
        if not isinstance(self.rules, LowRankRules):
            raise ValueError(f"{type(self.rules).__name__} has no ranks, so its best derivation is viterbi()")
        self._require_memory(self._zeros(), self.lengths)
        with torch.no_grad():
            return labelling.best_derivations(self._for_walks())


class SpanChart(Chart):
    """A tree CRF: every binary tree, scored by its spans alone, one-word spans included.

    With scores [batch, start, end, label] each span also takes a label; otherwise all labels are 0.
    `helpers` are the labels that stand for no constituent: `[0]` for those of `SpanTree.labels_of`. The other
    arguments are those of `Chart`.
    """

    def __init__(
        self,
        span_scores: Float[Tensor, "batch n+1 n+1 *label"],
        lengths: Lengths = None,
        *,
        required: Brackets = None,
        forbidden: Brackets = None,
        helpers: Iterable[int] = (),
        backend: str = "auto",
    ) -> None:
        if span_scores.dim() not in (3, 4):
            raise ValueError(
                f"span_scores must be [batch, n + 1, n + 1], or labelled; got {list(span_scores.shape)}"
            )
        self.longest = span_scores.shape[1] - 1
        labels = span_scores.shape[3] if span_scores.dim() == 4 else 1
        if not labels:
            raise ValueError(f"span_scores needs at least one label, got {list(span_scores.shape)}")
        lengths = inputs.checked_lengths(lengths, len(span_scores), self.longest)
        rules = FreeRules(labels, span_scores)
        rules.helpers = tuple(helpers)
        weights = labelling.span_weights(span_scores, required, forbidden, lengths, span_scores[:, 1:], rules)
        self._set_up(rules, weights, lengths, backend)

    def emissions_with(self, weights: Weights) -> Tensor:
        scores = next(iter(weights.values()))
        return scores.new_zeros(len(scores), self.longest, self.rules.num_symbols)

    def root_with(self, weights: Weights) -> Tensor:
        return next(iter(weights.values())).new_zeros(1, self.rules.num_symbols)


def _by_span(cells: list[Tensor], length: int) -> Tensor:
    """Cells [..., start, k] by width as one table [..., start, end, k] of the spans within `length`."""
    table = cells[0].new_full((*cells[0].shape[:-2], length + 1, length + 1, cells[0].shape[-1]), -inf)
    kept = [cell[..., : length - width + 1, :] for width, cell in enumerate(cells, 1)]
    starts = torch.cat([torch.arange(cell.shape[-2], device=table.device) for cell in kept])
    widths = torch.cat([starts.new_full((cell.shape[-2],), width) for width, cell in enumerate(kept, 1)])
    table[..., starts, starts + widths, :] = torch.cat(kept, -2)
    return table
