"""Distributions over the trees of a lexicalized grammar, within the constituents that pruning leaves."""

from collections.abc import Sequence
from math import inf
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pcfg_torch.chart import inputs
from pcfg_torch.chart.headed.base import GraphChart, Group
from pcfg_torch.chart.headed.recurrence import HeadedRules
from pcfg_torch.chart.headed.tree import HeadedTree
from pcfg_torch.chart.inputs import Brackets, Lengths
from pcfg_torch.chart.query import query
from pcfg_torch.kernels.passes import Weights

KINDS = ("binary", "arcs", "root", "constituents")


class HeadedParts:
    """The parts that a batch's trees can be made of. A model weighs these few, never all pairs of words.

    Args:
        rules: the grammar.
        allowed: the symbols that each span [start, end) may have; over one word, its preterminals.
        lengths: by default, all n.

    Attributes:
        index: by kind, [batch, parts, columns], padded with zeros. A head is two columns, the word's
            position and its preterminal. `binary` has (head, rule); `arcs` (head, the dependent's head, the
            rule's relation, the dependent's symbol); `root` (head, symbol); `constituents` (start, end,
            symbol).
        real: by kind, [batch, parts]; false at padding.
    """

    def __init__(
        self, rules: HeadedRules, allowed: Bool[Tensor, "batch n+1 n+1 S"], lengths: Lengths = None
    ) -> None:
        if allowed.dim() != 4 or allowed.shape[2:] != (allowed.shape[1], rules.num_symbols):
            raise ValueError(
                f"allowed must have shape [batch, n + 1, n + 1, {rules.num_symbols}], got {list(allowed.shape)}"
            )
        self.rules, self.longest = rules, allowed.shape[1] - 1
        self.lengths = inputs.checked_lengths(lengths, len(allowed), self.longest)
        self.graphs, self.listed = [], []
        for mask, length in zip(allowed, self.lengths.tolist(), strict=True):
            found = mask[:length, : length + 1].nonzero().cpu().numpy()
            constituents = found[found[:, 0] < found[:, 1]]
            self.graphs.append(rules.graph(length, constituents))
            self.listed.append({**self.graphs[-1].leaves, "constituents": constituents})
        self.index: dict[str, Int[Tensor, "batch parts columns"]] = {}
        self.real: dict[str, Bool[Tensor, "batch parts"]] = {}
        for kind in KINDS:
            lists = [torch.from_numpy(listed[kind]) for listed in self.listed]
            self.index[kind] = pad_sequence(lists, batch_first=True).to(allowed.device)
            sizes = torch.tensor([len(parts) for parts in lists])
            self.real[kind] = inputs.word_mask(sizes, int(sizes.max()), allowed.device)


def parts_of(tree: HeadedTree, rules: HeadedRules) -> dict[str, list[tuple[int, ...]]]:
    """A tree's parts, in the columns of `HeadedParts.index`. A rule that the grammar lacks is -1."""
    heads = {node.start: (node.start, node.label) for node in tree.nodes() if not node.children}
    parts: dict[str, list[tuple[int, ...]]] = {
        "binary": [],
        "arcs": [],
        "root": [(*heads[tree.head], tree.label)],
        "constituents": [(node.start, node.end, node.label) for node in tree.nodes()],
    }
    for parent, child, dependent, side in tree.attachments():
        rule = rules.numbers.get((parent.label, child.label, int(rules.roles[dependent.label]), side), -1)
        relation = int(rules.relations[rule]) if rule >= 0 else 0
        parts["binary"].append((*heads[parent.head], rule))
        parts["arcs"].append((*heads[parent.head], *heads[dependent.head], relation, dependent.label))
    return parts


class HeadedChart(GraphChart):
    """The distribution over headed trees in which each of `parts` has a log-weight. Padding is ignored.

    Args:
        parts: what can be used. The next four arguments give one weight for each row of `parts.index[kind]`.
        binary: for a rule under a head.
        arcs: for a dependent's head under the head that it attaches to.
        root: for the head and the symbol of the whole sentence.
        constituents: for a symbol over a span; by default 0.
        span_scores: added for each constituent, as in `Chart`.
        required: for each sentence, the spans (start, end) that every tree must have.
        forbidden: likewise, those that none may have.
        backend: "auto" or "reference".
    """

    _LABEL = 0

    @query
    def __init__(
        self,
        parts: HeadedParts,
        binary: Float[Tensor, "batch binary"],
        arcs: Float[Tensor, "batch arcs"],
        root: Float[Tensor, "batch root"],
        constituents: Float[Tensor, "batch constituents"] | None = None,
        span_scores: Float[Tensor, "batch n+1 n+1 *S"] | None = None,
        *,
        required: Brackets = None,
        forbidden: Brackets = None,
        backend: str = "auto",
    ) -> None:
        self.parts, symbols = parts, parts.rules.num_symbols
        like = root.new_zeros(len(parts.lengths), parts.longest)
        weights = inputs.span_weights(span_scores, required, forbidden, parts.lengths, like, symbols)
        for kind, weight in zip(KINDS, (binary, arcs, root, constituents), strict=True):
            real = parts.real[kind]
            if weight is not None and weight.shape != real.shape:
                raise ValueError(f"{kind} must have shape {list(real.shape)}, got {list(weight.shape)}")
            weights[kind] = root.new_zeros(real.shape) if weight is None else weight.masked_fill(~real, 0)
        super().__init__(weights, parts.lengths, parts.longest, symbols, backend)

    def _groups(self, weights: Weights) -> list[Group]:
        groups = []
        for row, graph in enumerate(self.parts.graphs):
            start, end, symbol, _, constituent = self._index(graph.leaves["spans"], 5)
            leaves = {
                kind: weights[kind][row, : len(graph.leaves[kind])] for kind in ("binary", "arcs", "root")
            }
            scores = self._span_scores(weights, start.new_tensor([row]), start, end, symbol)
            leaves["spans"] = weights["constituents"][row, constituent] + scores
            groups.append(Group(graph, [row], torch.cat([leaves[kind] for kind in graph.leaves])[None]))
        return groups

    def _score(self, weights: Weights, structures: Sequence[HeadedTree | None]) -> Tensor:
        used: dict[str, list[tuple[int, int]]] = {kind: [] for kind in KINDS}
        spans, scores = [], self._zeros(len(structures))
        for row, tree in enumerate(structures):
            if tree is None:
                continue
            self._check_tree(tree, row)
            parts = parts_of(tree, self.parts.rules)
            spans += [(row, *constituent) for constituent in parts["constituents"]]
            for kind in KINDS:
                places = {
                    tuple(part): place for place, part in enumerate(self.parts.listed[row][kind].tolist())
                }
                used[kind] += [(row, places[part]) for part in parts[kind] if part in places]
                if not places.keys() >= set(parts[kind]):
                    scores[row] = -inf
        for kind in KINDS:
            index = self._index(used[kind], 2)
            scores = scores.index_add(0, index[0], weights[kind][*index])
        index = self._index(spans, 4)
        return scores.index_add(0, index[0], self._span_scores(weights, *index))

    def _require_comparable(self, other: Self) -> None:
        super()._require_comparable(other)
        same = np.array_equal(self.parts.rules.index, other.parts.rules.index)
        if not same or not all(
            torch.equal(self.parts.index[kind], other.parts.index[kind]) for kind in KINDS
        ):
            raise ValueError("the two charts must have the same parts")

    @query
    def mbr(self) -> list[HeadedTree | None]:
        """The possible tree with the most expected correct constituents and arcs."""
        return self._most_expected({"constituents", "arcs", "root"})
