"""Distributions over the trees of a lexicalized grammar, within the constituents that pruning leaves."""

from collections.abc import Callable, Collection
from math import prod
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pcfg_torch.chart import inputs, reference
from pcfg_torch.chart.forest import Forest
from pcfg_torch.chart.headed_base import HeadedBase
from pcfg_torch.chart.headed_tree import HeadedTree
from pcfg_torch.chart.hypergraph.chart import Annotated, HypergraphChart
from pcfg_torch.chart.hypergraph.rules import HeadedRules
from pcfg_torch.chart.inputs import Brackets, Lengths
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.chart.uses import Places
from pcfg_torch.kernels.hypergraph.graph import Hypergraph, joined
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, Semiring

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

    @torch.inference_mode(False)  # autograd saves these indices
    def __init__(
        self, rules: HeadedRules, allowed: Bool[Tensor, "batch n+1 n+1 S"], lengths: Lengths = None
    ) -> None:
        if allowed.dim() != 4 or allowed.shape[2:] != (allowed.shape[1], rules.num_symbols):
            raise ValueError(
                f"allowed must have shape [batch, n + 1, n + 1, {rules.num_symbols}], got {list(allowed.shape)}"
            )
        self.rules, self.longest = rules, allowed.shape[1] - 1
        self.lengths = inputs.checked_lengths(lengths, len(allowed), self.longest)
        graphs = []
        for mask, length in zip(allowed, self.lengths.tolist(), strict=True):
            found = mask[:length, : length + 1].nonzero().cpu().numpy()
            graphs.append(rules.graph(length, found[found[:, 0] < found[:, 1]]))
        self.listed, self.marks = [each.leaves for each in graphs], [each.marks for each in graphs]
        self.index: dict[str, Int[Tensor, "batch parts columns"]] = {}
        self.real: dict[str, Bool[Tensor, "batch parts"]] = {}
        firsts = {}  # where each kind starts when they are joined on the axis of parts
        for kind in KINDS:
            firsts[kind] = sum(index.shape[1] for index in self.index.values())
            self.index[kind] = _padded([listed[kind] for listed in self.listed]).to(allowed.device)
            sizes = torch.tensor([len(listed[kind]) for listed in self.listed], device="cpu")
            self.real[kind] = inputs.word_mask(sizes, int(sizes.max()), allowed.device)

        (parents, lefts, rights, _, levels), counts = joined([each.edges for each in graphs])
        roots = torch.tensor([len(marks) - 1 for marks in self.marks], device="cpu")
        columns = parents, lefts, rights, torch.zeros_like(parents), levels
        sizes = roots.new_ones(len(roots), int(roots.max()) + 1)
        self.graph = Hypergraph.packed(columns, counts, sizes, roots, 1).to(allowed.device)
        part_of_edge = np.zeros((len(graphs), self.graph.most_edges), np.int64)
        for row, (edges, leaves, _) in enumerate(graphs):
            places = np.concatenate([firsts[kind] + np.arange(len(each)) for kind, each in leaves.items()])
            part_of_edge[row, : len(edges)] = places[edges[:, 3]]
        self.part_of_edge = torch.from_numpy(part_of_edge).to(allowed.device)


def _padded(lists: list[np.ndarray], value: int = 0) -> Tensor:
    return pad_sequence([torch.from_numpy(rows) for rows in lists], batch_first=True, padding_value=value)


def parts_of(tree: HeadedTree, rules: HeadedRules) -> Places:
    """A tree's parts, in the columns of `HeadedParts.index`. A rule that the grammar lacks is -1."""
    heads = {node.start: (node.start, node.label) for node in tree.nodes() if not node.children}
    parts: Places = {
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


class HeadedChart(HeadedBase):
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
        backend: as for `Chart`.
    """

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
            given = root.new_zeros(real.shape) if weight is None else weight
            weights[kind] = given.masked_fill(~real.to(given.device), 0)
        self._graph, self._part_of_edge = parts.graph.to(root.device), parts.part_of_edge.to(root.device)
        self._constituents = parts.index["constituents"].to(root.device)
        super().__init__(weights, parts.lengths, (), backend, parts.longest, symbols)

    def _for_rows(self, rows: Tensor) -> Self:
        chart = self.with_weights(self.weights)
        chart._graph = self._graph.select(rows)
        chart._part_of_edge, chart._constituents = self._part_of_edge[rows], self._constituents[rows]
        return chart

    def _edge_scores(self, weights: Weights) -> Float[Tensor, "batch edges"]:
        """Each edge has the weight of one part, and a constituent's includes the scores of its span."""
        own, (start, end, symbol) = weights["constituents"], self._constituents.unbind(-1)
        span = start * (self.longest + 1) + end
        for name, index in {"span_scores": span, "label_scores": span * self._labels + symbol}.items():
            if name in weights:
                own = own + weights[name].flatten(1).gather(1, index)
        spare = own.new_zeros(len(own), 1)  # for the padding, even if there are no parts
        return torch.cat([*(weights[kind] for kind in KINDS[:-1]), own, spare], 1).gather(
            1, self._part_of_edge
        )

    def _general(self, weights: Weights) -> HypergraphChart:
        chart = HypergraphChart(self._graph, None, self._edge_scores(weights))
        chart.backend = self.backend
        return chart

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, Tensor]:
        chart = self._general(weights)
        return chart.fill(semiring)

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        chart = self._general(weights)
        by_edge = chart.tuned_pass(chart.weights)
        return by_edge and _ByPart(by_edge, weights, self._edge_scores)

    def _tree(self, row: int, derivation: Annotated) -> HeadedTree:
        edges = self._graph.starts[row] + self.lengths.new_tensor([place for place, _ in derivation])
        marks = self.parts.marks[row][self._graph.parents[edges].cpu().numpy()]
        return HeadedTree.from_nodes(marks[marks[:, 0] >= 0].tolist())

    def _forest(self, tables: Tensor, row: int) -> Forest[HeadedTree]:
        root, choices, build = self._general(self.weights)._forest(tables, row)
        return Forest(root, choices, lambda derivation: self._tree(row, build(derivation)))

    def _best(self) -> list[HeadedTree | None]:
        found = enumerate(self._general(self.weights)._best())
        return [None if best is None else self._tree(row, best) for row, best in found]

    def _ranked(self, k: int) -> list[list[HeadedTree]]:
        return self._trees(self._general(self.weights)._ranked(k))

    def _drawn(self, k: int, seed: int) -> list[list[HeadedTree]]:
        return self._trees(self._general(self.weights)._drawn(k, seed))

    def _trees(self, found: list[list[Annotated]]) -> list[list[HeadedTree]]:
        return [[self._tree(row, each) for each in derivations] for row, derivations in enumerate(found)]

    def _uses(self, tree: HeadedTree, row: int) -> Places | None:
        parts, uses = parts_of(tree, self.parts.rules), Places()
        for kind in KINDS:
            places = {tuple(part): place for place, part in enumerate(self.parts.listed[row][kind].tolist())}
            if not places.keys() >= set(parts[kind]):
                return None
            uses[kind] = [(places[part],) for part in parts[kind]]
        return {**uses, "label_scores": parts["constituents"]}

    def _require_comparable(self, other: Self) -> None:
        super()._require_comparable(other)
        same = np.array_equal(self.parts.rules.index, other.parts.rules.index)
        if not same or not all(
            torch.equal(self.parts.index[kind].cpu(), other.parts.index[kind].cpu()) for kind in KINDS
        ):
            raise ValueError("the two charts must have the same parts")

    @lazy
    @query
    def inside(self) -> Float[Tensor, "batch start end label"]:
        """The log of the total weight of a span's subtrees with a label, the span's own score included."""
        shape, values = self._parts(labelled=True)["label_scores"], self._general(self.weights).inside
        marks = _padded(self.parts.marks, -1).numpy()
        rows, items = np.nonzero(marks[..., 0] >= 0)
        cells = np.ravel_multi_index((rows, *marks[rows, items].T[[1, 2, 0]]), shape)
        *nodes, index = torch.tensor(np.stack([rows, items, cells]), device=values.device)
        return LOG.scatter(values[*nodes, 0], index, prod(shape)).view(shape)

    @lazy
    def arc_marginals(self) -> Float[Tensor, "batch head dependent"]:
        """The probability of each arc. The diagonal holds each word's probability of being the root."""
        counts, n = self.expectations(self._shapes_of("arcs", "root")), self.longest
        arcs, root = (self.parts.index[kind].to(self.device) for kind in counts)
        found = self._zeros(len(self.lengths), n * n).scatter_add(
            1, arcs[..., 0] * n + arcs[..., 2], counts["arcs"]
        )
        return found.scatter_add(1, root[..., 0] * (n + 1), counts["root"]).view(-1, n, n)

    @query
    def mbr(self) -> list[HeadedTree | None]:
        """The possible tree with the most expected correct constituents and arcs."""
        return self._most_expected(self._shapes_of(*KINDS[1:]))


class _ByPart:
    """A pass over the edges, with its counts added up by the weights that the edges' scores came from."""

    def __init__(self, by_edge: Pass, weights: Weights, edge_scores: Callable[[Weights], Tensor]) -> None:
        self.by_edge, self.weights, self.edge_scores = by_edge, weights, edge_scores
        self.log_partition, self.inexact = by_edge.log_partition, by_edge.inexact

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        found = reference.pull_back(
            lambda *values: [self.edge_scores(self.weights | dict(zip(names, values, strict=True)))],
            [self.weights[name] for name in names],
            [self.by_edge.gradients(seed, ["edge_scores"])["edge_scores"]],
        )
        return dict(zip(names, found, strict=True))
