"""Distributions over projective dependency trees, with valence and weights on the spans that they imply."""

from collections.abc import Sequence
from functools import cache
from math import inf, log
from typing import Literal, Self, get_args

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import inputs
from pcfg_torch.chart.headed.base import GraphChart, Group
from pcfg_torch.chart.headed.graph import Graph
from pcfg_torch.chart.headed.recurrence import HeadedRules
from pcfg_torch.chart.headed.split_head import split_head_graph
from pcfg_torch.chart.headed.tree import LEFT, RIGHT, HeadedTree
from pcfg_torch.chart.inputs import Brackets, Lengths
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.kernels.passes import Weights

Order = Literal["right_first", "left_first", "either", "interleaved"]

# A phrase's symbol is the state of its head: which sides have dependents. The last state began on the left.
_BARE, _HAS_LEFT, _HAS_RIGHT, _RIGHT_THEN_LEFT, _LEFT_THEN_RIGHT = range(5)
_VALENCE = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [1, 1]])  # [state, side]
_ONE_SIDE = {(state, side): 1 + side for side in (LEFT, RIGHT) for state in (_BARE, 1 + side)}
_TURN_LEFT = dict.fromkeys([(_HAS_RIGHT, LEFT), (_RIGHT_THEN_LEFT, LEFT)], _RIGHT_THEN_LEFT)
_TURN_RIGHT = dict.fromkeys([(_HAS_LEFT, RIGHT), (_LEFT_THEN_RIGHT, RIGHT)], _LEFT_THEN_RIGHT)
_STEPS = {  # (state, side of the next dependent) -> state
    "right_first": _ONE_SIDE | _TURN_LEFT,
    "left_first": _ONE_SIDE | _TURN_RIGHT,
    "either": _ONE_SIDE | _TURN_LEFT | _TURN_RIGHT,
    "interleaved": {(state, side): state | 1 << side for state in range(4) for side in (LEFT, RIGHT)},
}
_CACHED_EDGES = 500_000


class DependencyChart(GraphChart):
    """Projective dependency trees with one root, each with the binary brackets that its attachments build.

    The time is O(n³) if the order is fixed and spans have no weights, and otherwise O(n⁴), as for span
    marginals. A span's label is the position of its head. `expected_counts` has the names of the arguments.

    Args:
        arcs: log-weights, indexed [batch, head, dependent].
        root: the log-weight of each word as the root.
        lengths: by default, all n.
        span_scores: added for each word and for each span that an attachment creates; a last axis is its head.
        stop: [batch, head, side, valence], added as a head stops on its left (0) and on its right (1). The
            valence is 1 if it has a dependent on that side.
        go: likewise, added before each dependent.
        order: how a head gathers its dependents, each side from the nearest. Under "either" a head with
            both kinds takes one side or the other first, at ½ each (Klein 2005). "interleaved" counts every order.
        required: for each sentence, the spans (start, end) that every tree must have.
        forbidden: likewise, those that none may have.
        backend: "auto" or "reference".
    """

    _LABEL = 3

    @query
    def __init__(
        self,
        arcs: Float[Tensor, "batch n n"],
        root: Float[Tensor, "batch n"],
        lengths: Lengths = None,
        span_scores: Float[Tensor, "batch n+1 n+1 *n"] | None = None,
        *,
        stop: Float[Tensor, "batch n 2 2"] | None = None,
        go: Float[Tensor, "batch n 2 2"] | None = None,
        order: Order = "right_first",
        required: Brackets = None,
        forbidden: Brackets = None,
        backend: str = "auto",
    ) -> None:
        if root.dim() != 2:
            raise ValueError(f"root must have shape [batch, words], got {list(root.shape)}")
        if order not in get_args(Order):
            raise ValueError(f"order must be one of {', '.join(get_args(Order))}; got {order!r}")
        batch, longest = root.shape
        lengths = inputs.checked_lengths(lengths, batch, longest)
        words = inputs.word_mask(lengths, longest, root.device)
        pairs = words[:, None] & words[..., None] & ~torch.eye(longest, dtype=torch.bool, device=root.device)
        decisions = words[..., None, None].expand(-1, -1, 2, 2)
        weights = inputs.span_weights(span_scores, required, forbidden, lengths, root, longest)
        given = {
            "arcs": (arcs, pairs),
            "root": (root, words),
            "stop": (stop, decisions),
            "go": (go, decisions),
        }
        for name, (weight, real) in given.items():
            if weight is not None and weight.shape != real.shape:
                raise ValueError(f"{name} must have shape {list(real.shape)}, got {list(weight.shape)}")
            weights[name] = root.new_zeros(real.shape) if weight is None else weight.masked_fill(~real, 0)
        if order == "either":  # paid when a head turns to its second side
            weights["turns"] = torch.full_like(
                root, log(0.5), dtype=torch.promote_types(root.dtype, torch.float32)
            )
        self.order = order
        super().__init__(weights, lengths, longest, longest, backend)

    def _groups(self, weights: Weights) -> list[Group]:
        cubic = self.order.endswith("first") and not weights.keys() & {"span_scores", "label_scores"}
        groups = []
        for length in self.lengths.unique().tolist():
            (rows,) = (self.lengths == length).nonzero(as_tuple=True)
            edges = 2 * length**3 // 3 if cubic else length**4 // 3
            kept = 6 if self._uses_kernels else 6 + 8 * len(rows)
            inputs.require_memory(edges * 4 * kept, self._zeros().float(), self.lengths[rows])
            graph = (_cached_graph if edges < _CACHED_EDGES else _graph)(
                length, None if cubic else self.order
            )
            weigh = self._split_head_leaves if cubic else self._headed_span_leaves
            columns = {kind: self._index(events, events.shape[1]) for kind, events in graph.leaves.items()}
            leaves = weigh({name: weight[rows] for name, weight in weights.items()}, columns)
            groups.append(Group(graph, rows.tolist(), torch.cat([leaves[kind] for kind in columns], 1)))
        return groups

    def _split_head_leaves(self, weights: Weights, columns: dict[str, Tensor]) -> Weights:
        head, dependent, side, valence = columns["arcs"]
        return {
            "arcs": weights["arcs"][:, head, dependent] + weights["go"][:, head, side, valence],
            "stop": weights["stop"][:, *columns["stop"]],
            "root": weights["root"][:, *columns["root"]],
        }

    def _headed_span_leaves(self, weights: Weights, columns: dict[str, Tensor]) -> Weights:
        left, right = valences = self._index(_VALENCE, 2)
        stop = weights["stop"]
        sealed = stop[:, :, LEFT, left] + stop[:, :, RIGHT, right]  # [rows, head, state]
        state, side = self._index(list(_STEPS[self.order]), 2)
        steps = weights["go"][:, :, side, valences[side, state]]  # [rows, head, rule]
        if "turns" in weights:
            steps = steps + weights["turns"][..., None] * (valences[1 - side, state] > valences[side, state])
        head, _, dependent, _, _, state = columns["arcs"]
        start, end, _, span_head, _ = columns["spans"]
        root, _, root_state = columns["root"]
        rows = torch.arange(len(steps), device=steps.device)[:, None]
        return {
            "spans": self._span_scores(weights, rows, start, end, span_head),
            "binary": steps[:, columns["binary"][0], columns["binary"][2]],
            "arcs": weights["arcs"][:, head, dependent] + sealed[:, dependent, state],
            "root": weights["root"][:, root] + sealed[:, root, root_state],
        }

    def _tree(self, graph: Graph, marks: list[list[int]], length: int) -> HeadedTree:
        if "spans" in graph.leaves:
            return HeadedTree.from_nodes([(0, *mark[1:]) for mark in marks])
        heads = [0] * length
        for head, dependent, _, _ in marks:
            heads[dependent] = head + 1
        tree = HeadedTree.from_heads(heads, self.order == "right_first")
        assert tree is not None
        return tree

    def _score(self, weights: Weights, structures: Sequence[HeadedTree | None]) -> Tensor:
        used: dict[str, list[tuple[int, ...]]] = {
            name: [] for name in ("arcs", "root", "stop", "go", "turns")
        }
        spans, scores, steps = [], self._zeros(len(structures)), _STEPS[self.order]
        for row, tree in enumerate(structures):
            if tree is None:
                continue
            self._check_tree(tree, row)
            states = [_BARE] * tree.end
            for parent, _, dependent, side in reversed(list(tree.attachments())):
                head, state = parent.head, states[parent.head]
                used["arcs"].append((row, head, dependent.head))
                used["go"].append((row, head, side, _VALENCE[state, side]))
                used["turns"] += [(row, head)] * int(_VALENCE[state, 1 - side] > _VALENCE[state, side])
                if (state, side) not in steps:
                    scores[row] = -inf
                states[head] = steps.get((state, side), state)
            used["root"].append((row, tree.head))
            used["stop"] += [
                (row, h, s, _VALENCE[states[h], s]) for h in range(tree.end) for s in (LEFT, RIGHT)
            ]
            spans += [(row, node.start, node.end, node.head) for node in tree.nodes()]
        for name in used.keys() & weights.keys():
            index = self._index(used[name], weights[name].dim())
            scores = scores.index_add(0, index[0], weights[name][*index])
        index = self._index(spans, 4)
        return scores.index_add(0, index[0], self._span_scores(weights, *index))

    def _require_comparable(self, other: Self) -> None:
        super()._require_comparable(other)
        if self.order != other.order:
            raise ValueError(f"the two charts must have one order; got {self.order} and {other.order}")

    @lazy
    def arc_marginals(self) -> Float[Tensor, "batch head dependent"]:
        """The probability of each arc. The diagonal holds each word's probability of being the root."""
        counts = self._expectations({name: tuple(self.weights[name].shape) for name in ("arcs", "root")})
        return counts["arcs"] + counts["root"].diag_embed()

    @query
    def mbr(self) -> list[HeadedTree | None]:
        """The possible tree with the most expected correct arcs, plus spans if these have weights."""
        return self._most_expected({"arcs", "root", "span_scores", "label_scores"})


def _graph(length: int, order: Order | None) -> Graph:
    if order is None:
        return split_head_graph(length)
    index = torch.tensor([(after, state, 0, side) for (state, side), after in _STEPS[order].items()])
    rules = HeadedRules(index, len(_VALENCE), roles=torch.zeros(len(_VALENCE)))
    start, end, state = every = np.indices((length, length + 1, len(_VALENCE))).reshape(3, -1)
    return rules.graph(length, every.T[(start < end) & ((end - start == 1) == (state == _BARE))])


_cached_graph = cache(_graph)
