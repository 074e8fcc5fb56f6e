"""What both headed charts share: running a batch of graphs, on the reference or the tuned path."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from math import inf
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart.base import BaseChart, Shapes
from pcfg_torch.chart.forest import Choices, Derivation, Forest
from pcfg_torch.chart.headed.graph import Graph
from pcfg_torch.chart.headed.tree import HeadedTree
from pcfg_torch.chart.query import lazy
from pcfg_torch.chart.reference import pull_back
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.semirings import LOG, MAX, Semiring


class Group(NamedTuple):
    """Sentences that share a graph, with their log-weights [rows, leaves]."""

    graph: Graph
    rows: list[int]
    leaves: Tensor


_Tables = dict[int, tuple[Graph, Tensor]]  # by sentence: its graph, and the values of the nodes


class GraphChart(BaseChart[HeadedTree]):
    """A chart whose recurrence is a `Graph`. The tuned path is exact for any weights, and has no guard."""

    _LABEL: ClassVar[int]  # the column of a graph's marks that labels a span

    def __init__(self, weights: Weights, lengths: Tensor, longest: int, labels: int, backend: str) -> None:
        if backend not in ("auto", "reference"):
            raise ValueError(f"backend must be auto or reference; got {backend!r}")
        self._longest, self._labels = longest, labels
        super().__init__(weights, lengths, (), backend)

    @abstractmethod
    def _groups(self, weights: Weights) -> list[Group]:
        """The whole batch. Where the weights score spans, the graphs are those of headed spans."""

    def _tree(self, graph: Graph, marks: list[list[int]], length: int) -> HeadedTree:
        return HeadedTree.from_nodes(marks)

    def _parts(self, labelled: bool) -> Shapes:
        shape = (len(self.lengths), self._longest + 1, self._longest + 1)
        return {"label_scores": (*shape, self._labels)} if labelled else {"span_scores": shape}

    def _span_scores(
        self, weights: Weights, rows: Tensor, start: Tensor, end: Tensor, label: Tensor
    ) -> Tensor:
        scores = self._zeros().expand(torch.broadcast_shapes(rows.shape, start.shape))
        if "span_scores" in weights:
            scores = scores + weights["span_scores"][rows, start, end]
        if "label_scores" in weights:
            scores = scores + weights["label_scores"][rows, start, end, label]
        return scores

    def _index(self, rows: np.ndarray | Sequence[Sequence[int]], columns: int) -> Tensor:
        """Rows of integers as [columns, rows], on the weights' device."""
        return torch.tensor(np.reshape(rows, (-1, columns)).T, dtype=torch.long, device=self._zeros().device)

    def _check_tree(self, tree: HeadedTree, row: int) -> None:
        if (tree.start, tree.end) != (0, int(self.lengths[row])):
            raise ValueError(
                f"tree {row} covers [{tree.start}, {tree.end}) of {int(self.lengths[row])} words"
            )

    @property
    def _uses_kernels(self) -> bool:
        return self.backend != "reference" and self._zeros().device.type == "cpu"

    def _tuned(self, weights: Weights, lengths: Tensor) -> "_GroupsPass | None":
        return _GroupsPass(self, weights) if self._uses_kernels else None

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, _Tables]:
        groups = self._groups(weights)
        if self._uses_kernels and not torch.is_grad_enabled() and semiring in (LOG, MAX):
            values = [_TunedPass(graph, leaves, semiring is MAX).values() for graph, _, leaves in groups]
        else:
            values = [graph.evaluate(semiring, leaves) for graph, _, leaves in groups]
        tables = {
            row: (group.graph, table)
            for group, nodes in zip(groups, values, strict=True)
            for row, table in zip(group.rows, nodes.unbind(-2), strict=True)
        }
        return _in_batch_order(groups, [nodes[..., -1] for nodes in values]), tables

    def _forest(self, tables: _Tables, row: int) -> Forest[HeadedTree]:
        graph, values = tables[row][0], tables[row][1].cpu().numpy()
        first = graph.first_item

        def choices(item: int) -> Choices:
            edges = graph.factors[graph.offsets[item] : graph.offsets[item + 1]]
            return values[edges].sum(1), lambda edge: [n - first for n in edges[edge].tolist() if n >= first]

        def build(derivation: Derivation) -> HeadedTree:
            marks = graph.marks[[item for item, _ in derivation]]
            return self._tree(graph, marks[marks[:, 0] >= 0].tolist(), int(self.lengths[row]))

        return Forest(len(graph.marks) - 1, choices, build)

    @lazy
    def inside(self) -> Float[Tensor, "batch start end label"]:
        """The log of the total weight of a span's subtrees with a label, the span's own score included."""
        weights = {"span_scores": self._zeros(*self._parts(labelled=False)["span_scores"]), **self.weights}
        shape = self._parts(labelled=True)["label_scores"][1:]
        tables = []
        for _, (graph, values) in sorted(self._fill(LOG, weights, self.lengths)[1].items()):
            (items,) = np.nonzero(graph.marks[:, 0] >= 0)
            cells = np.ravel_multi_index(tuple(graph.marks[items].T[[1, 2, self._LABEL]]), shape)
            sums = LOG.scatter(
                values[items + graph.first_item], self._index(cells, 1)[0], int(np.prod(shape))
            )
            tables.append(sums.view(shape))
        return torch.stack(tables)

    def _most_expected(self, names: Collection[str]) -> list[HeadedTree | None]:
        """The possible tree whose uses of the named weights have the highest total of marginals."""
        with torch.no_grad():
            counts = self.expected_counts()
        gains = {
            name: (counts[name] * (name in names)).masked_fill(weight == -inf, -inf)
            for name, weight in self.weights.items()
        }
        return self._with_weights(gains).viterbi()


def _in_batch_order(groups: list[Group], totals: list[Tensor]) -> Tensor:
    return torch.cat(totals, -1)[..., np.argsort([row for group in groups for row in group.rows]).tolist()]


class _GroupsPass:
    def __init__(self, chart: GraphChart, weights: Weights) -> None:
        self.chart, self.weights, self.groups = chart, weights, chart._groups(weights)
        self.passes = [_TunedPass(graph, leaves) for graph, _, leaves in self.groups]
        self.log_partition = _in_batch_order(self.groups, [each.log_partition for each in self.passes])
        self.inexact = torch.zeros_like(chart.lengths, dtype=torch.bool)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        def leaves(*values: Tensor) -> list[Tensor]:
            return [g.leaves for g in self.chart._groups(dict(zip(self.weights, values, strict=True)))]

        seeds = [
            p.gradients(seed[g.rows], ())["leaves"] for g, p in zip(self.groups, self.passes, strict=True)
        ]
        return dict(zip(self.weights, pull_back(leaves, list(self.weights.values()), seeds), strict=True))


class _TunedPass:
    def __init__(self, graph: Graph, leaves: Tensor, best: bool = False) -> None:
        from pcfg_torch.kernels.hypergraph import cpu as headed

        self.graph, self.dtype = graph, leaves.dtype
        weights = np.ascontiguousarray(leaves.detach().double().numpy())
        self.nodes = headed.inside(weights, graph.factors, graph.offsets, best)
        self.log_partition = self._logs(self.nodes[:, -1])
        self.inexact = leaves.new_zeros(len(leaves), dtype=torch.bool)

    def _logs(self, nodes: np.ndarray) -> Tensor:
        mantissa, exponent = torch.from_numpy(nodes).unbind(-1)
        return (mantissa.log() + exponent * np.log(2)).to(self.dtype)

    def values(self) -> Tensor:
        return self._logs(self.nodes)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        from pcfg_torch.kernels.hypergraph import cpu as headed

        counts = headed.outside(self.nodes, self.graph.factors, self.graph.offsets)
        return {
            "leaves": torch.from_numpy(counts[:, 1 : self.graph.first_item]).to(self.dtype) * seed[:, None]
        }
