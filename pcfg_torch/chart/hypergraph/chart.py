"""Distributions over the derivations of a hypergraph, with a latent annotation on each item."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import execution
from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.forest import Choices, Derivation, Forest
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.chart.query import lazy, query, wants_gradients
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.hypergraph.graph import NO_CHILD, Hypergraph
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, Semiring

#: The edges of a derivation in the order of their places, each as (place, the annotation of its item).
Annotated = tuple[tuple[int, int], ...]

_EDGE = -1  # in a walk's node (item, annotation), marks (place, annotation, _EDGE): the edge that was chosen


class HypergraphChart(BaseChart[Annotated]):
    """Inside-outside over given edges, whose items may have annotations (Matsuzaki, Miyao and Tsujii 2005).

    Over one tree a sentence, `log_partition` sums the tree's annotations; over a pruned chart, its trees too.
    A structure is its edges in order, each as (place, the annotation of its item). `span_marginals` are those of
    the edges, `labelled_marginals` are `[batch, item, annotation]`, and `lengths` count edges.

    Args:
        graph: the items and edges of each sentence.
        rules: log-weights that the batch shares, in the blocks that the edges point to; by default 0.
        edge_scores: added for each use of an edge, by its place in its sentence.
        annotation_scores: added for each item with this annotation.
        backend: as for `Chart`.
    """

    @query
    def __init__(
        self,
        graph: Hypergraph,
        rules: Float[Tensor, " entries"] | None = None,
        edge_scores: Float[Tensor, "batch edges"] | None = None,
        annotation_scores: Float[Tensor, "batch items width"] | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        given = {"rules": rules, "edge_scores": edge_scores, "annotation_scores": annotation_scores}
        weights = {name: weight for name, weight in given.items() if weight is not None}
        if not weights:
            raise ValueError(f"a hypergraph needs at least one of {', '.join(given)}")
        like = next(iter(weights.values()))
        self.graph = graph.to(like.device)
        for name, shape in (self._parts(labelled=False) | self._parts(labelled=True)).items():
            if name in weights and weights[name].shape != shape:
                raise ValueError(f"{name} must have shape {list(shape)}, got {list(weights[name].shape)}")
        if rules is None:
            weights["rules"] = like.new_zeros(graph.entries)
        elif rules.dim() != 1 or len(rules) < graph.entries:
            raise ValueError(f"rules must have shape [{graph.entries}] or longer, got {list(rules.shape)}")
        super().__init__(weights, graph.counts, ["rules"], backend)

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, Tensor]:
        graph, rules, convert, times = self.graph, weights["rules"], semiring.convert, semiring.times
        empty = rules.new_full((graph.width, *graph.sizes.shape), -inf)
        empty[0, :, NO_CHILD] = rules[..., :0].sum()  # 0, and differentiable even if there is no edge
        table = convert(empty.flatten(1))  # [..., annotation, item]
        for step in graph.steps:
            size, lefts, rights = step.shape
            left, right = table[..., :lefts, step.left], table[..., :rights, step.right]
            if "edge_scores" in weights:
                left = times(left, convert(weights["edge_scores"][step.edge][None]))
            pairs = times(left.unsqueeze(-2), right.unsqueeze(-3))  # [..., left, right, edge]
            pairs = semiring.scatter(pairs.flatten(-3, -2), step.bundle_of, len(step.blocks))
            entries = step.entries(rules.shape[-1]).movedim(0, -1)  # [parent, left * right, bundle]
            blocks = rules[entries] if rules.dim() == 1 else rules[step.blocks[:, 0], entries]
            cells = semiring.sum(times(convert(blocks), pairs.unsqueeze(-3)), -2)
            cells = semiring.scatter(cells, step.item_of, len(step.items))
            own = rules.new_zeros(())
            if "annotation_scores" in weights:
                own = weights["annotation_scores"].flatten(0, 1)[step.items, :size]
            own = torch.where(graph.real[step.items, :size], own, -inf)
            table[..., :size, step.items] = times(cells, convert(own.T))
        return semiring.sum(table[..., :1, graph.all_roots], -2), table.mT.unflatten(-2, graph.sizes.shape)

    def _forest(self, tables: Tensor, row: int) -> Forest[Annotated]:
        (parents, lefts, rights, blocks), weights = self.graph.edges(row), self._with_scores()
        inside, sizes, rules, scores = (
            tensor.detach().cpu().numpy()
            for tensor in (tables[row], self.graph.sizes[row], weights["rules"], weights["edge_scores"][row])
        )
        marks, bounds = np.arange(self.graph.width), np.flatnonzero(np.diff(parents, prepend=0, append=0))
        run_of = np.zeros(len(sizes), int)
        run_of[parents[bounds[:-1]]] = np.arange(len(bounds) - 1)

        def choices(node: tuple[int, ...]) -> Choices:
            """An item chooses an edge, and the annotations of its children."""
            if node[-1] == _EDGE:
                return np.zeros(1), lambda _: ()
            item, annotation = node
            edges = np.arange(*bounds[run_of[item] :][:2])[:, None, None]
            left, right, b, c = lefts[edges], rights[edges], marks[:, None], marks
            entries = blocks[edges] + (annotation * sizes[left] + b) * sizes[right] + c
            ways = inside[left, b] + inside[right, c] + rules.take(entries, mode="clip") + scores[edges]

            def below(way: int) -> list[tuple[int, ...]]:
                place, b, c = map(int, np.unravel_index(way, ways.shape))
                edge = edges.item(place)
                children = (lefts.item(edge), b), (rights.item(edge), c)
                return [(edge, annotation, _EDGE), *(child for child in children if child[0] != NO_CHILD)]

            return ways.ravel(), below

        def build(derivation: Derivation) -> Annotated:
            return tuple(sorted(node[:2] for node, _ in derivation if node[-1] == _EDGE))

        return Forest((int(self.graph.roots[row]), 0), choices, build)

    def _score(self, weights: Weights, structures: Sequence[Annotated | None]) -> Tensor:
        uses, roots = [], self.graph.roots.tolist()  # a use: sentence, place, entry, item, annotation
        for row, (structure, sizes) in enumerate(zip(structures, self.graph.sizes.tolist(), strict=True)):
            edges, marks = self.graph.edges(row).T, {NO_CHILD: 0}
            for place, annotation in structure or ():
                item, left, right, block = edges[place].tolist() if 0 <= place < len(edges) else [-1] * 4
                if left not in marks or right not in marks or not 0 <= annotation < sizes[item]:
                    raise ValueError(f"structure {row} is no derivation at its edge {(place, annotation)}")
                entry = block + (annotation * sizes[left] + marks[left]) * sizes[right] + marks[right]
                uses.append((row, place, entry, item, annotation))
                marks[item] = annotation
            if structure is not None and roots[row] not in marks:
                raise ValueError(f"structure {row} does not reach its root, item {roots[row]}")
        rules = weights["rules"]
        rows, places, entries, items, marked = torch.tensor(uses, device=rules.device).long().view(-1, 5).T
        scores = rules[entries] if rules.dim() == 1 else rules[rows, entries]
        for name, index in {"edge_scores": (places,), "annotation_scores": (items, marked)}.items():
            if name in weights:
                scores = scores + weights[name][rows, *index]
        return scores.new_zeros(len(structures)).index_add(0, rows, scores)

    def _parts(self, labelled: bool) -> Shapes:
        if labelled:
            return {"annotation_scores": (*self.graph.sizes.shape, self.graph.width)}
        return {"edge_scores": (len(self.graph.counts), self.graph.most_edges)}

    def _with_scores(self) -> Weights:
        return self.widened(self._parts(labelled=False))

    def _for_rows(self, rows: Tensor) -> Self:
        chart = self.with_weights(self.weights)
        chart.graph = self.graph.select(rows)
        return chart

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        if weights["rules"].dim() > 1:
            return None
        return dispatch.run(
            "hypergraph", "inside_pass", self.parsed_backend, weights["rules"], weights, self.graph
        )

    def _maxima(self) -> tuple[Tensor, list[list[int]]] | None:
        """With no annotations, a tuned path gives the items' maxima, and the places of the best edges."""
        if self.graph.width > 1 or "annotation_scores" in self.weights:
            return None
        rules, scores = (self._with_scores()[name].detach() for name in ("rules", "edge_scores"))
        return dispatch.run("hypergraph", "maxima", self.parsed_backend, rules, rules, scores, self.graph)

    def _best(self) -> list[Annotated | None]:
        if (found := self._maxima()) is None:
            return super()._best()
        return [tuple((place, 0) for place in sorted(places)) or None for places in found[1]]

    def walk(self, semiring: Semiring, visit: Callable[[Forest[Annotated]], Any]) -> list[Any]:
        if semiring is LOG:
            tables = self.inside
        elif (found := self._maxima()) is not None:
            tables = found[0][..., None]
        else:
            return super().walk(semiring, visit)
        parsed = (tables.flatten(0, 1)[self.graph.all_roots, 0] > -inf).tolist()
        return [visit(self._forest(tables, row)) if ok else None for row, ok in enumerate(parsed)]

    @lazy
    @query
    def inside(self) -> Float[Tensor, "batch item annotation"]:
        """The log of the total weight of each annotated item's derivations."""
        if not wants_gradients(self.weights) and (values := execution.inside_values(self)) is not None:
            return values
        return self.fill(LOG)[1]

    @lazy
    def edge_marginals(self) -> Float[Tensor, "batch edges"]:
        """The probability of each edge, such as an anchored rule, whatever its annotations."""
        return self.span_marginals

    @query
    def mbr(self) -> list[Annotated | None]:
        """The possible derivation with the most expected correct edges and annotated items."""
        return self._most_expected(self._parts(labelled=False) | self._parts(labelled=True))

    @query
    def max_rule(self) -> list[list[int] | None]:
        """The places of the edges whose marginals have the greatest product (Petrov and Klein 2007)."""
        with torch.no_grad():
            scores = self.edge_marginals.log()
        coarse = HypergraphChart(self.graph.without_annotations(), None, scores, backend=self.backend)
        return [best and [place for place, _ in best] for best in coarse.viterbi()]  # type: ignore[misc]
