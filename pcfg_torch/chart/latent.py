"""The latent chart: distributions over the derivations of a packed forest, with an annotation on each item."""

from collections.abc import Sequence
from copy import copy
from math import inf
from typing import Self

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
from pcfg_torch.kernels.latent.packed import NO_CHILD, PackedForest
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, Semiring

#: The edges of a derivation in the order of their places, each as (place, the annotation of its item).
Annotated = tuple[tuple[int, int], ...]


class LatentChart(BaseChart[Annotated]):
    """Inside-outside over a given forest of coarse symbols (Matsuzaki, Miyao and Tsujii 2005).

    Over one tree a sentence, `log_partition` sums the tree's annotations; over a pruned chart, its trees too.
    `labelled_marginals` are `[batch, item, annotation]`, and `lengths` count edges.

    Args:
        rules: log-weights, in the blocks that the forest's edges point to.
        edge_scores: added for each use of an edge, by its place in its sentence.
        annotation_scores: added for each item with this annotation.
    """

    @query
    def __init__(
        self,
        forest: PackedForest,
        rules: Float[Tensor, " entries"],
        edge_scores: Float[Tensor, "batch edges"] | None = None,
        annotation_scores: Float[Tensor, "batch items width"] | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        self.forest, self._most_edges = forest, max(1, int(forest.counts.max()))
        shapes = self._parts(labelled=False) | self._parts(labelled=True) | {"rules": (rules.numel(),)}
        given = {"rules": rules, "edge_scores": edge_scores, "annotation_scores": annotation_scores}
        weights = {name: weight for name, weight in given.items() if weight is not None}
        for name, weight in weights.items():
            if weight.shape != shapes[name]:
                raise ValueError(f"{name} must have shape {list(shapes[name])}, got {list(weight.shape)}")
        super().__init__(weights, forest.counts, ["rules"], backend)

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, Tensor]:
        forest, rules, convert, times = self.forest, weights["rules"], semiring.convert, semiring.times
        empty = rules.new_full((forest.width, *forest.sizes.shape), -inf)
        empty[0, :, NO_CHILD] = rules[..., :0].sum()  # 0, and differentiable even if there is no edge
        table = convert(empty.flatten(1))  # [..., annotation, item]
        for step in forest.steps:
            size, lefts, rights = step.shape
            left, right = table[..., :lefts, step.left], table[..., :rights, step.right]
            if "edge_scores" in weights:
                left = times(left, convert(weights["edge_scores"][step.edge][None]))
            pairs = times(left.unsqueeze(-2), right.unsqueeze(-3)).flatten(
                -3, -2
            )  # [..., left * right, edge]
            pairs = semiring.scatter(pairs, step.bundle_of, len(step.blocks))
            entries = step.entries(rules.shape[-1]).movedim(0, -1)  # [parent, left * right, bundle]
            blocks = rules[entries] if rules.dim() == 1 else rules[step.blocks[:, 0], entries]
            cells = semiring.sum(times(convert(blocks), pairs.unsqueeze(-3)), -2)
            cells = semiring.scatter(cells, step.item_of, len(step.items))
            own = rules.new_zeros(())
            if "annotation_scores" in weights:
                own = weights["annotation_scores"].flatten(0, 1)[step.items, :size]
            own = torch.where(forest.real[step.items, :size], own, -inf)
            table[..., :size, step.items] = times(cells, convert(own.T))
        return semiring.sum(table[..., :1, forest.all_roots], -2), table

    def _edges(self, row: int) -> np.ndarray:
        """A sentence's parents, lefts, rights and blocks, on the host."""
        forest, first = self.forest, int(self.forest.starts[row])
        columns = forest.parents, forest.lefts, forest.rights, forest.blocks
        return (
            torch.stack([column[first : first + int(forest.counts[row])] for column in columns]).cpu().numpy()
        )

    def _forest(self, tables: Tensor, row: int) -> Forest[Annotated]:
        parents, lefts, rights, blocks = self._edges(row)
        inside, sizes = (
            tables.T.unflatten(0, self.forest.sizes.shape)[row].cpu().numpy(),
            self.forest.sizes[row].tolist(),
        )
        rules = self.weights["rules"].detach().cpu().numpy()
        scores = self.weights.get("edge_scores", self._zeros(len(self.lengths), len(parents)))[row].tolist()

        def ways(edge: int, annotation: int) -> np.ndarray:
            left, right = (inside[child, : sizes[child]] for child in (lefts[edge], rights[edge]))
            pairs = np.add.outer(left, right).ravel() + scores[edge]
            return pairs + rules[blocks[edge] + annotation * len(pairs) :][: len(pairs)]

        def choices(node: tuple[str, int, int]) -> Choices:
            """An item chooses an edge, and an edge the annotations of its children."""
            kind, index, annotation = node
            if kind == "item":
                edges = np.flatnonzero(parents == index).tolist()
                options = [ways(edge, annotation) for edge in edges]
                firsts = np.cumsum([0, *map(len, options)])

            def below(way: int) -> list[tuple[str, int, int]]:
                place = int(firsts.searchsorted(way, side="right")) - 1
                edge = edges[place]
                marks = divmod(way - int(firsts[place]), sizes[rights[edge]])
                children = zip((int(lefts[edge]), int(rights[edge])), marks, strict=True)
                return [
                    ("edge", edge, annotation),
                    *(("item", *each) for each in children if each[0] != NO_CHILD),
                ]

            return (np.concatenate(options), below) if kind == "item" else (np.zeros(1), lambda _: [])

        def build(derivation: Derivation) -> Annotated:
            return tuple(sorted(node[1:] for node, _ in derivation if node[0] == "edge"))

        return Forest(("item", int(self.forest.roots[row]), 0), choices, build)

    def _score(self, weights: Weights, structures: Sequence[Annotated | None]) -> Tensor:
        uses = []  # sentence, place, entry, item, annotation
        for row, structure in enumerate(structures):
            (parents, lefts, rights, blocks), sizes = (
                self._edges(row).tolist(),
                self.forest.sizes[row].tolist(),
            )
            marks = {NO_CHILD: 0} | {parents[edge]: annotation for edge, annotation in structure or ()}
            for edge, annotation in structure or ():
                left, right = lefts[edge], rights[edge]
                entry = blocks[edge] + (annotation * sizes[left] + marks[left]) * sizes[right] + marks[right]
                uses.append((row, edge, entry, parents[edge], annotation))
        rules = weights["rules"]
        rows, places, entries, items, annotations = (
            torch.tensor(uses, device=rules.device).long().view(-1, 5).T
        )
        scores = rules[entries] if rules.dim() == 1 else rules[rows, entries]
        for name, index in {"edge_scores": (places,), "annotation_scores": (items, annotations)}.items():
            if name in weights:
                scores = scores + weights[name][rows, *index]
        return scores.new_zeros(len(structures)).index_add(0, rows, scores)

    def _parts(self, labelled: bool) -> Shapes:
        if labelled:
            return {"annotation_scores": (*self.forest.sizes.shape, self.forest.width)}
        return {"edge_scores": (len(self.forest.counts), self._most_edges)}

    def _for_rows(self, rows: Tensor) -> Self:
        chart = copy(self)
        chart.forest = self.forest.select(rows)
        return chart

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        backend = self._backend
        return dispatch.run(
            "latent", "inside_pass", backend, weights["rules"], weights, lengths, backend, self.forest
        )

    def _best(self) -> list[Annotated | None]:
        if self.forest.width == 1 and self.weights.keys() == {"rules", "edge_scores"}:
            rules, scores = self.weights["rules"].detach(), self.weights["edge_scores"].detach()
            found = dispatch.run("latent", "best_edges", self._backend, rules, rules, scores, self.forest)
            if found is not None:
                return [tuple((place, 0) for place in sorted(places)) or None for places in found]
        return super()._best()

    # Queries of its own

    @lazy
    @query
    def inside(self) -> Float[Tensor, "batch item annotation"]:
        """The log of the total weight of each annotated item's derivations."""
        if not wants_gradients(self.weights) and (values := execution.inside_values(self)) is not None:
            return values
        return self._fill(LOG, self.weights, self.lengths)[1].T.unflatten(0, self.forest.sizes.shape)

    @lazy
    def rule_marginals(self) -> Float[Tensor, "batch edges"]:
        """The probability of each edge, an anchored coarse rule, whatever its annotations."""
        return self.span_marginals

    @query
    def max_rule(self) -> list[list[int] | None]:
        """The places of the edges whose marginals have the greatest product (Petrov and Klein 2007)."""
        with torch.no_grad():
            scores = self.rule_marginals.log()
        coarse = LatentChart(
            self.forest.without_annotations(), scores.new_zeros(1), scores, backend=self.backend
        )
        return [best and [place for place, _ in best] for best in coarse.viterbi()]
