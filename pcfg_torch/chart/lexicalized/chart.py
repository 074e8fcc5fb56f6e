"""Distributions over the trees of a lexicalized grammar whose rules depend on the head word."""

from abc import abstractmethod
from collections.abc import Mapping
from math import inf

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import inputs
from pcfg_torch.chart.dependency import DependencyChart
from pcfg_torch.chart.headed_base import Columns, HeadedRecurrence, masked
from pcfg_torch.chart.headed_tree import NO_HEAD, HeadedTree
from pcfg_torch.chart.inputs import Brackets, Lengths
from pcfg_torch.chart.lexicalized.recurrences import Form, head_rules
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.chart.recurrence_base import Used
from pcfg_torch.chart.uses import Places
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.semirings import LOG

Shaped = Mapping[str, tuple[Tensor, tuple[int, ...]]]
Attachment = tuple[int, int, int, int, int, int]  # head, dependent, side, parent, head child, dependent child


class LexicalizedBase(HeadedRecurrence):
    """Symbols under N are phrases, and the other S - N preterminals.

    Args:
        by_word: the weights [batch, word, ...], each with the rest of its shape.
        others: those that the batch may share, each with its shape for one sentence.
    """

    _OPERATOR = "lexicalized"

    def __init__(
        self,
        by_word: Shaped,
        others: Shaped,
        phrases: int,
        symbols: int,
        lengths: Lengths,
        span_scores: Tensor | None,
        arcs: Tensor | None,
        required: Brackets,
        forbidden: Brackets,
        backend: str,
    ) -> None:
        if not 0 < phrases < symbols:
            raise ValueError(
                f"a grammar needs phrases and preterminals; got {phrases} phrases of {symbols} symbols"
            )
        like = next(iter(by_word.values()))[0]
        batch, n = like.shape[:2]
        lengths = inputs.checked_lengths(lengths, batch, n)
        padding = ~inputs.word_mask(lengths, n, like.device)
        weights = inputs.span_weights(span_scores, required, forbidden, lengths, like, symbols)
        for name, (weight, shape) in by_word.items():
            weights[name] = masked(name, weight, (batch, n, *shape), padding, -inf)
        if arcs is not None:
            weights["arcs"] = masked("arcs", arcs, (batch, n, n), padding[:, None] | padding[..., None], -inf)
        for name, (weight, shape) in others.items():
            if weight.shape not in (shape, (batch, *shape)):
                raise ValueError(
                    f"{name} must have shape {list(shape)} or {[batch, *shape]}, got {list(weight.shape)}"
                )
            weights[name] = weight
        self._phrases = phrases
        shared = [name for name, (weight, shape) in others.items() if weight.shape == shape]
        super().__init__(weights, lengths, shared, backend, n, symbols)

    def _form(self, weights: Weights) -> Form:
        return tuple((name, w.shape[not self.is_shared(name, w) :]) for name, w in weights.items())

    def _nodes(self, recurrence: Recurrence, used: Used) -> list[Columns]:
        (tree, word, tag), items = used("leaf"), np.stack(used("item"))
        phrases = items[:, items[-1] < self._phrases][[0, 4, 1, 2, 3]]
        return [(tree, self._phrases + tag, word, word + 1, word), tuple(phrases)]

    @abstractmethod
    def _rule_uses(self, tree: HeadedTree, attachments: list[Attachment]) -> Places: ...

    def _attachments(self, tree: HeadedTree) -> list[Attachment]:
        return [(p.head, d.head, side, p.label, h.label, d.label) for p, h, d, side in tree.attachments()]

    def _uses(self, tree: HeadedTree, row: int) -> Places | None:
        nodes, attachments = list(tree.nodes()), self._attachments(tree)
        if any(n.head == NO_HEAD or (n.label < self._phrases) != bool(n.children) for n in nodes):
            return None
        if self.weights["root"].shape[-1] <= tree.label < self._labels:
            return None
        return self._rule_uses(tree, attachments) | {
            "arcs": [(tree.head, tree.head), *(each[:2] for each in attachments)],
            "label_scores": [(node.start, node.end, node.label) for node in nodes],
        }

    @lazy
    def arc_marginals(self) -> Float[Tensor, "batch head dependent"]:
        """The probability of each arc. The diagonal holds each word's probability of being the root."""
        return self.expectations({"arcs": (len(self.lengths), self.longest, self.longest)})["arcs"]

    @lazy
    @query
    def inside(self) -> Float[Tensor, "batch start end label"]:
        """The log of the total weight of a span's subtrees with a label, under any head."""
        tables, batch, n = self.fill(LOG)[1], len(self.lengths), self.longest
        phrases = LOG.sum(tables["item"].view(batch, n + 1, n + 1, n, -1)[..., :-1], -2)
        tags = phrases.new_full((*phrases.shape[:3], self._labels - self._phrases), -inf)
        tags = tags.diagonal_scatter(tables["leaf"].view(batch, n, -1).mT, 1, 1, 2)
        outside = ~inputs.span_mask(self.lengths, n, tags.device)[..., None]
        return torch.cat([phrases, tags], -1).masked_fill(outside, -inf)

    @query
    def mbr(self, labelled: bool = True) -> list[HeadedTree | None]:
        """The possible tree with the most expected correct labelled spans and arcs.

        If not `labelled`, spans count whatever their labels. Each then takes its likeliest, so the grammar
        need not derive the tree.
        """
        shapes = self._parts(labelled=True) | {"arcs": (len(self.lengths), self.longest, self.longest)}
        if labelled:
            return self._most_expected(shapes)
        inputs.require_numbers(self.weights)
        with torch.no_grad():
            labels, arcs = self.expectations(shapes).values()
        spans, arcs = (gain.masked_fill(gain <= 0, -inf) for gain in (labels.sum(-1), arcs))
        chart = DependencyChart(
            arcs, arcs.diagonal(0, 1, 2), self.lengths, spans, order="interleaved", backend=self.backend
        )
        return [
            tree and HeadedTree.from_nodes((best[n.start][n.end], *n[1:4]) for n in tree.nodes())
            for tree, best in zip(chart.viterbi(), labels.argmax(-1).tolist(), strict=True)
        ]


def root_size(root: Tensor, phrases: int, symbols: int) -> int:
    """A root that weighs preterminals too gives sentences of one word a parse."""
    return symbols if root.shape[-1:] == (symbols,) else phrases


class LexicalizedChart(LexicalizedBase):
    """Headed trees whose rules depend on the head word (Zhu, Bisk and Neubig 2020), in O(n⁴) time.

    The N phrases come first among the S symbols. `expected_counts` has the names of the arguments.

    Args:
        binary: log-weights [batch, head word, the dependent's side, parent, head child, dependent child]. Side 0
            is the left.
        root: for the symbol of the whole sentence, with or without a batch axis; over N or all S symbols.
        emissions: for a word as the head of a dependent with this symbol, or of the whole sentence.
        lengths: by default, all n.
        span_scores: added for each constituent, as in `Chart`.
        arcs: added for each arc [batch, head, dependent], and from the diagonal for the root.
        required: for each sentence, the spans (start, end) that every tree must have.
        forbidden: likewise, those that none may have.
        backend: as for `Chart`.
    """

    def __init__(
        self,
        binary: Float[Tensor, "batch n 2 N S S"],
        root: Float[Tensor, "*batch N"],
        emissions: Float[Tensor, "batch n S"],
        lengths: Lengths = None,
        span_scores: Float[Tensor, "batch n+1 n+1 *S"] | None = None,
        *,
        arcs: Float[Tensor, "batch n n"] | None = None,
        required: Brackets = None,
        forbidden: Brackets = None,
        backend: str = "auto",
    ) -> None:
        if binary.dim() != 6:
            raise ValueError(f"binary must have shape [batch, n, 2, N, S, S], got {list(binary.shape)}")
        N, S = binary.shape[3:5]
        by_word = {"binary": (binary, (2, N, S, S)), "emissions": (emissions, (S,))}
        others = {"root": (root, (root_size(root, N, S),))}
        super().__init__(by_word, others, N, S, lengths, span_scores, arcs, required, forbidden, backend)

    def _recurrence(self, weights: Weights) -> Recurrence:
        return head_rules(self._form(weights))

    def _rule_uses(self, tree: HeadedTree, attachments: list[Attachment]) -> Places:
        return {
            "binary": [(head, *rule) for head, _, *rule in attachments],
            "emissions": [(tree.head, tree.label), *((each[1], each[-1]) for each in attachments)],
            "root": [(tree.label,)],
        }
