"""Distributions over the trees of a lexicalized grammar, within the constituents that pruning leaves."""

from collections.abc import Callable
from math import inf, prod
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pcfg_torch.chart import inputs
from pcfg_torch.chart.forest import Choices, Derivation, Forest
from pcfg_torch.chart.headed_base import HeadedBase
from pcfg_torch.chart.headed_tree import HeadedTree
from pcfg_torch.chart.hypergraph.graph import Hypergraph
from pcfg_torch.chart.hypergraph.rules import HeadedRules
from pcfg_torch.chart.inputs import Brackets, Lengths
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, MAX, Semiring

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
        self.graphs: list[Hypergraph] = []
        self.listed = []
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
        backend: as for `Chart`. Only the CPU has a tuned path.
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
        self._graphs = parts.graphs
        super().__init__(weights, parts.lengths, (), backend, parts.longest, symbols)

    def _for_rows(self, rows: Tensor) -> Self:
        chart = self._with_weights(self.weights)
        chart._graphs = [self._graphs[row] for row in rows.tolist()]
        return chart

    def _sources(self, graph: Hypergraph) -> dict[str, tuple[int, np.ndarray]]:
        """By weight: the first of the run of leaves that it adds to, and its flat index for each of them."""
        firsts = dict(
            zip(graph.leaves, np.cumsum([0, *map(len, graph.leaves.values())]).tolist(), strict=False)
        )
        start, end, symbol, _, constituent = graph.leaves["spans"].T
        span = start * (self._longest + 1) + end
        of_spans = {
            "constituents": constituent,
            "span_scores": span,
            "label_scores": span * self._labels + symbol,
        }
        own = {
            kind: (firsts[kind], np.arange(len(graph.leaves[kind]))) for kind in ("binary", "arcs", "root")
        }
        return own | {name: (firsts["spans"], index) for name, index in of_spans.items()}

    def _on_path(self, entry: str, weights: Weights, *options: Any) -> Any:
        graphs = [(graph, self._sources(graph)) for graph in self._graphs]
        return dispatch.run("hypergraph", entry, self._backend, weights["root"], weights, graphs, *options)

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        return self._on_path("inside_pass", weights)

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
        tables = []
        for row, graph in enumerate(self._graphs):
            leaves, sources = weights["root"].new_zeros(graph.first_item - 1), self._sources(graph)
            for name, weight in weights.items():
                first, index = sources[name]
                terms = weight[row].flatten()[torch.tensor(index, device=leaves.device)]
                leaves = leaves.index_add(
                    0, torch.arange(first, first + len(index), device=leaves.device), terms
                )
            tables.append(graph.evaluate(semiring, leaves))
        return torch.stack([nodes[..., -1] for nodes in tables], -1), tables

    def _walk(self, semiring: Semiring, visit: Callable[[Forest[HeadedTree]], Any]) -> list[Any]:
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        if (tables := self._on_path("node_values", weights, semiring is MAX)) is None:
            return super()._walk(semiring, visit)
        return [visit(self._forest(tables, row)) if t[-1] > -inf else None for row, t in enumerate(tables)]

    def _forest(self, tables: list[Tensor], row: int) -> Forest[HeadedTree]:
        graph, values = self._graphs[row], tables[row].cpu().numpy()
        first = graph.first_item

        def choices(item: int) -> Choices:
            edges = graph.factors[graph.offsets[item] : graph.offsets[item + 1]]
            return values[edges].sum(1), lambda edge: [n - first for n in edges[edge].tolist() if n >= first]

        def build(derivation: Derivation) -> HeadedTree:
            marks = graph.marks[[item for item, _ in derivation]]
            return HeadedTree.from_nodes(marks[marks[:, 0] >= 0].tolist())

        return Forest(len(graph.marks) - 1, choices, build)

    def _uses(self, tree: HeadedTree, row: int) -> dict[str, list[tuple[int, ...]]] | None:
        parts, uses = parts_of(tree, self.parts.rules), {}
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
        shape, tables = self._parts(labelled=True)["label_scores"][1:], []
        for graph, values in zip(self._graphs, self._fill(LOG, self.weights, self.lengths)[1], strict=True):
            (items,) = np.nonzero(graph.marks[:, 0] >= 0)
            cells = np.ravel_multi_index(tuple(graph.marks[items].T[[1, 2, 0]]), shape)
            nodes, index = torch.tensor(np.stack([items + graph.first_item, cells]), device=values.device)
            tables.append(LOG.scatter(values[nodes], index, prod(shape)).view(shape))
        return torch.stack(tables)

    @query
    def mbr(self) -> list[HeadedTree | None]:
        """The possible tree with the most expected correct constituents and arcs."""
        return self._most_expected({name: tuple(self.weights[name].shape) for name in KINDS[1:]})
