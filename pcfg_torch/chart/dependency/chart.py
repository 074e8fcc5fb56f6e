"""Distributions over projective dependency trees, with valence, labels, and weights on the spans that they imply."""

from math import inf, log
from typing import Self, get_args

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import inputs
from pcfg_torch.chart.dependency.recurrences import Form, Order, headed_spans, split_heads
from pcfg_torch.chart.headed_base import Columns, HeadedRecurrence, masked
from pcfg_torch.chart.headed_tree import LEFT, NO_HEAD, RIGHT, HeadedTree
from pcfg_torch.chart.inputs import Brackets, Lengths
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.chart.recurrence_base import Used
from pcfg_torch.chart.uses import Places
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.semirings import LOG

_SPAN_WEIGHTS = ("span_scores", "label_scores")


class DependencyChart(HeadedRecurrence):
    """Projective dependency trees, each with the binary brackets that its attachments build.

    The time is O(n³) and the memory O(n²) if the order is fixed and spans have no weights. Otherwise they are
    O(n⁴) and O(n³), as for span marginals. A span's label is the position of its head. `expected_counts` has
    the names of the arguments.

    Args:
        arcs: log-weights, indexed [batch, head, dependent]. A last axis makes them labelled, and a tree then has
            each arc's label on its dependent (`HeadedTree.labels`).
        root: the log-weight of each word as a root; a last axis is its label.
        lengths: by default, all n.
        span_scores: added for each word and for each span that an attachment creates; a last axis is its head.
        stop: [batch, head, side, valence], added as a head stops on its left (0) and on its right (1). The
            valence is 1 if it has a dependent on that side.
        go: likewise, added before each dependent.
        valence: whether `arcs` has an axis for the head's valence, before any for labels.
        several_roots: whether a sentence may have more than one root.
        order: how a head gathers its dependents, each side from the nearest. Under "either" a head with
            both kinds takes one side or the other first, at ½ each (Klein 2005). "interleaved" counts every order.
        required: for each sentence, the spans (start, end) that every tree must have.
        forbidden: likewise, those that none may have.
        backend: as for `Chart`.
    """

    def __init__(
        self,
        arcs: Float[Tensor, "batch n n *valence_and_label"],
        root: Float[Tensor, "batch n *label"],
        lengths: Lengths = None,
        span_scores: Float[Tensor, "batch n+1 n+1 *n"] | None = None,
        *,
        stop: Float[Tensor, "batch n 2 2"] | None = None,
        go: Float[Tensor, "batch n 2 2"] | None = None,
        valence: bool = False,
        several_roots: bool = False,
        order: Order = "right_first",
        required: Brackets = None,
        forbidden: Brackets = None,
        backend: str = "auto",
    ) -> None:
        if root.dim() not in (2, 3):
            raise ValueError(
                f"root must have shape [batch, words] or [batch, words, labels], got {list(root.shape)}"
            )
        if order not in get_args(Order):
            raise ValueError(f"order must be one of {', '.join(get_args(Order))}; got {order!r}")
        batch, n = root.shape[:2]
        lengths = inputs.checked_lengths(lengths, batch, n)
        real = inputs.word_mask(lengths, n, torch.device("cpu"))
        no_arc = ~(real[:, None] & real[..., None]) | torch.eye(n, dtype=torch.bool, device="cpu")
        padding, no_arc, zeros = (
            (~real).to(root.device),
            no_arc.to(root.device),
            root.new_zeros(2, batch, n, 2, 2),
        )
        arc_shape = (batch, n, n, 2) if valence else (batch, n, n)
        given = {
            "arcs": (arcs, no_arc, (*arc_shape, *arcs.shape[len(arc_shape) :][:1])),
            "root": (root, padding, root.shape),
            "stop": (stop, padding, (batch, n, 2, 2)),
            "go": (go, padding, (batch, n, 2, 2)),
        }
        weights = inputs.span_weights(span_scores, required, forbidden, lengths, root, n)
        for name, (weight, unused, shape) in given.items():
            weights[name] = (
                zeros[int(name == "go")] if weight is None else masked(name, weight, shape, unused, 0)
            )
        if order == "either":  # paid when a head turns to its second side
            dtype = torch.promote_types(root.dtype, torch.float32)
            weights["turns"] = root.new_full((batch, n), log(0.5), dtype=dtype)
        if several_roots:  # paid at the edge where a root's phrase ends
            weights["seams"] = root.new_zeros(batch, n + 1)
            for row, spans in enumerate(required or ()):
                for start, end in spans:
                    weights["seams"][row, start + 1 : end] = -inf
        self.order, self.valence = order, valence
        super().__init__(weights, lengths, (), backend, n, n)

    def _label_counts(self, weights: Weights) -> tuple[torch.Size, torch.Size]:
        """The axis of labels in the arcs and in the root, if any."""
        return weights["arcs"].shape[3 + self.valence :], weights["root"].shape[2:]

    def _recurrence(self, weights: Weights) -> Recurrence:
        labels, root_labels = self._label_counts(weights)
        form = Form(self.longest, 1 + self.valence, labels.numel(), root_labels.numel(), frozenset(weights))
        cubic = self.order.endswith("first") and form.names.isdisjoint(_SPAN_WEIGHTS)
        return split_heads(form) if cubic else headed_spans(form, self.order)

    def _nodes(self, recurrence: Recurrence, used: Used) -> list[Columns]:
        (arc_tree, _, word, _, label), (root_tree, root, root_label) = used("arcs"), used("root")
        nodes: list[Columns] = [(arc_tree, label, word, word + 1, word)]
        nodes.append((root_tree, root_label, root, root + 1, root))
        if "seams" in recurrence.weights:
            tree, end = used("seams")
            first = np.full(len(tree), self.longest)
            np.minimum.at(first, tree, end)
            nodes.append((tree[end > first[tree]], 0, 0, end[end > first[tree]], NO_HEAD))
        if "item" in recurrence.tables:
            tree, _, start, end, head = used("item")
        else:
            tree, start, end, head = self._brackets(used)
        wide = end - start > 1
        return [*nodes, (tree[wide], 0, start[wide], end[wide], head[wide])]

    def _brackets(self, used: Used) -> tuple[np.ndarray, ...]:
        """Each half that has a dependent is a bracket; on the second side, with all of the first."""
        (tree, side, head, edge), going = used("sealed"), used("going")
        reach = np.zeros((2, tree.max(initial=0) + 1, self.longest), int)
        reach[side, tree, head] = edge
        halves = np.concatenate([[tree, head, edge], going[:3]], 1)
        tree, head, edge = halves[:, (halves[2] < halves[1]) | (halves[2] > halves[1] + 1)]
        left, right = (head, reach[RIGHT, tree, head])
        if self.order == "left_first":
            left, right = reach[LEFT, tree, head], head + 1
        return tree, *np.where(edge < head, [edge, right], [left, edge]), head

    def _uses(self, tree: HeadedTree, row: int) -> Places | None:
        labels, (labelled, root_labelled) = tree.labels(), map(len, self._label_counts(self.weights))
        uses: Places = {"arcs": [], "go": [], "turns": []}
        runs: list[list[int]] = [[] for _ in labels]  # by head, the side of each run of dependents
        for parent, _, dependent, side in reversed(list(tree.attachments())):
            head, word, sides = parent.head, dependent.head, runs[parent.head]
            valence = int(side in sides)
            uses["arcs"].append((head, word, *[valence] * self.valence, *[labels[word]] * labelled))
            uses["go"].append((head, side, valence))
            sides += [side] * (sides[-1:] != [side])
        allowed = {"right_first": [[RIGHT, LEFT]], "left_first": [[LEFT, RIGHT]]}
        for head, sides in enumerate(runs):
            if len(sides) > 1 and self.order != "interleaved":
                if sides not in allowed.get(self.order, [[RIGHT, LEFT], [LEFT, RIGHT]]):
                    return None
                uses["turns"].append((head,))
        phrases = [tree]
        while phrases[0].head == NO_HEAD:
            phrases[:1] = phrases[0].children
        too_many = len(phrases) > 1 and "seams" not in self.weights
        if too_many or any(each.head == NO_HEAD for each in phrases):
            return None
        return uses | {
            "root": [(each.head, *[labels[each.head]] * root_labelled) for each in phrases],
            "seams": [(each.end,) for each in phrases],
            "stop": [(h, side, int(side in sides)) for h, sides in enumerate(runs) for side in (LEFT, RIGHT)],
            "label_scores": [(n.start, n.end, n.head) for each in phrases for n in each.nodes()],
        }

    def _require_comparable(self, other: Self) -> None:
        super()._require_comparable(other)
        if (self.order, self.valence) != (other.order, other.valence):
            raise ValueError(
                f"the two charts must have one order and valence; got {self.order} and {other.order}"
            )

    @lazy
    def arc_marginals(self) -> Float[Tensor, "batch head dependent"]:
        """The probability of each arc, with any label. The diagonal holds each word's of being a root."""
        arcs, root = self.expectations(self._shapes_of("arcs", "root")).values()
        return arcs[..., None].flatten(3).sum(3) + root[..., None].flatten(2).sum(2).diag_embed()

    @lazy
    @query
    def inside(self) -> Float[Tensor, "batch start end head"]:
        """The log of the total weight of a span's subtrees with a head, before that head stops."""
        shape, device = self._parts(labelled=True)["label_scores"], self.device
        items = self._fill(LOG, self.widened(self._parts(labelled=False)), self.lengths)[1]["item"]
        by_order = items.view(shape[0], -1, *shape[1:]).movedim(1, -1)
        outside = ~inputs.span_mask(self.lengths, self.longest, device)[..., None]
        return (LOG.sum(by_order, -1) - log(by_order.shape[-1])).masked_fill(outside, -inf)

    @query
    def mbr(self) -> list[HeadedTree | None]:
        """The possible tree with the most expected correct (labelled) arcs, plus spans if these have weights."""

        def at_any_valence(gains: Weights) -> Weights:
            return gains | {"arcs": gains["arcs"].sum(3, keepdim=True)} if self.valence else gains

        return self._most_expected(self._shapes_of("arcs", "root", *_SPAN_WEIGHTS), at_any_valence)
