"""torch-struct's `SentCFG`, `TreeCRF` and `DependencyCRF` on our charts: change the import, and keep the shapes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart import Chart, DependencyChart, HeadedTree, SpanChart, SpanTree
from pcfg_torch.chart.inputs import Lengths, checked_lengths, word_mask
from pcfg_torch.chart.query import lazy
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.rules import DenseRules

__all__ = ["DependencyCRF", "SentCFG", "TreeCRF"]

Parts = tuple[
    Float[Tensor, "... batch n T"],
    Float[Tensor, "... batch N S S"],
    Float[Tensor, "... batch N"],
    Float[Tensor, "... batch n n N"],
]


class _Distribution(ABC):
    """What the three share. They give trees as parts: counts of the uses of each potential."""

    chart: Any
    batch_shape: torch.Size

    @abstractmethod
    def _parts(self, trees: Sequence[Any], shape: Sequence[int]) -> Any:
        """The parts of trees that are listed in the row-major order of `shape`."""

    @property
    def partition(self) -> Float[Tensor, " batch"]:
        """The log partition function."""
        return self.chart.log_partition

    @property
    def max(self) -> Float[Tensor, " batch"]:
        """The best tree's score."""
        return self.chart.max_score

    @property
    def entropy(self) -> Float[Tensor, " batch"]:
        return self.chart.entropy

    def cross_entropy(self, other: Self) -> Float[Tensor, " batch"]:
        return self.chart.cross_entropy(other.chart)

    def kl(self, other: Self) -> Float[Tensor, " batch"]:
        return self.chart.kl(other.chart)

    @lazy
    def argmax(self) -> Any:
        """The best tree's parts."""
        return self._parts(self.chart.viterbi(), self.batch_shape)

    @property
    def mode(self) -> Any:
        return self.argmax

    def kmax(self, k: int) -> Float[Tensor, "k batch"]:
        """The scores of the k best trees; -inf beyond the last tree."""
        return torch.stack([self.chart.score(trees) for trees in _by_rank(self.chart.topk(k), k)])

    def topk(self, k: int) -> Any:
        """The parts of the k best trees, with an axis of k in front."""
        trees = [tree for rank in _by_rank(self.chart.topk(k), k) for tree in rank]
        return self._parts(trees, (k, *self.batch_shape))

    def sample(self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None) -> Any:
        """Exact samples; each part has `sample_shape` before its batch axis."""
        count = math.prod(sample_shape)
        ranks = _by_rank(self.chart.sample(count, generator), count) if count else []
        return self._parts([tree for rank in ranks for tree in rank], (*sample_shape, *self.batch_shape))


class SentCFG(_Distribution):
    """The distribution over each sentence's trees under a grammar in Chomsky normal form.

    Trees and marginals come as parts: (terms, rules, roots, spans). The first three count the uses of each
    potential, and `spans` is indexed [batch, width - 2, start, nonterminal]. With no tree, all are 0.

    Args:
        log_potentials: terms [B, n, T], rules [B, N, N + T, N + T] and roots [B, N].
        lengths: by default, all n.

    Attributes:
        chart: the same distribution as a `Chart`, which gives real trees and further queries.
    """

    def __init__(self, log_potentials: Sequence[Tensor], lengths: Lengths = None) -> None:
        if len(log_potentials) != 3:
            raise ValueError(
                f"log_potentials must be (terms, rules, roots), not {len(log_potentials)} tensors"
            )
        self.log_potentials, self.lengths = log_potentials, lengths
        terms, rules, roots = log_potentials
        self.chart = Chart(DenseRules(rules, roots), terms, lengths)
        self.batch_shape, self.event_shape = terms.shape[:1], terms.shape[1:]

    @lazy
    def marginals(self) -> Parts:
        """The expected parts."""
        terms, rules = self.log_potentials[0], self.chart.rules
        batch, words, _ = terms.shape
        # With span scores among its weights, a chart gives all four parts in one outside pass.
        zeros = terms.new_zeros(batch, words + 1, words + 1, rules.num_symbols)
        counts = Chart(rules, terms, self.lengths, zeros).expected_counts(per_sentence=True)
        start = torch.arange(words, device=terms.device)
        end = start + start[:, None] + 2  # [width - 2, start]
        spans = counts["label_scores"][:, start, end.clamp(max=words), : rules.num_nonterminals]
        spans = spans.masked_fill((end > words)[..., None], 0)
        return counts["emissions"], counts["binary"], counts["root"], spans

    def topk(self, k: int) -> Parts:
        """The k best trees. As in torch-struct, `spans` has an axis of k and the rest are summed over it."""
        terms, rules, roots, spans = super().topk(k)
        return terms.sum(0), rules.sum(0), roots.sum(0), spans

    def log_prob(self, value: Sequence[Tensor]) -> Float[Tensor, "... batch"]:
        """The log-probability of trees given as parts, as by `sample`; `spans` may be left out."""
        terms, rules, roots = value[:3]

        def score(chart: Chart) -> Tensor:
            total = (
                _dot("terms", terms, chart.weights["emissions"], 2)
                + _dot("rules", rules, chart.weights["binary"], 3)
                + _dot("roots", roots, chart.weights["root"], 1)
            )
            return total.masked_fill(roots.sum(-1) == 0, -math.inf)

        return self.chart.log_prob_of(score)

    def _parts(self, trees: Sequence[SpanTree | None], shape: Sequence[int]) -> Parts:
        words, preterminals = self.event_shape
        nonterminals, symbols = self.chart.rules.num_nonterminals, self.chart.rules.num_symbols
        terms: list[tuple[int, ...]] = []
        rules: list[tuple[int, ...]] = []
        spans: list[tuple[int, ...]] = []
        roots = [(row, tree.label) for row, tree in enumerate(trees) if tree]
        for row, tree in enumerate(trees):
            for label, start, end, children in tree.nodes() if tree else ():
                if children:
                    rules.append((row, label, children[0].label, children[1].label))
                    spans.append((row, end - start - 2, start, label))
                else:
                    terms.append((row, start, label - nonterminals))

        root = self.chart.weights["root"]
        return (
            _count(terms, root, shape, words, preterminals),
            _count(rules, root, shape, nonterminals, symbols, symbols),
            _count(roots, root, shape, root.shape[-1]),
            _count(spans, root, shape, words, words, nonterminals),
        )


class _CRF(_Distribution):
    """Its potentials are one tensor, and trees are indicators of that shape: all 0 where there is no tree."""

    def __init__(self, log_potentials: Tensor, lengths: Lengths, axes: Sequence[int], layout: str) -> None:
        if log_potentials.dim() not in axes or log_potentials.shape[1] != log_potentials.shape[2]:
            raise ValueError(f"log_potentials must be {layout}, got {list(log_potentials.shape)}")
        self.log_potentials, self.lengths = log_potentials, lengths
        self.batch_shape, self.event_shape = log_potentials.shape[:1], log_potentials.shape[1:]

    @abstractmethod
    def _chart_of(self, log_potentials: Tensor) -> Any: ...

    @abstractmethod
    def _laid_out(self, weights: Weights) -> Tensor:
        """The chart's weights, or their counts, in the places of the potentials."""

    @abstractmethod
    def _uses(self, tree: Any) -> Iterable[tuple[int, ...]]:
        """The indices of a tree's potentials."""

    @lazy
    def count(self) -> Float[Tensor, " batch"]:
        """The number of trees with no potential of -inf, up to rounding."""
        forbidden = self.log_potentials == -math.inf
        flat = torch.zeros_like(self.log_potentials, dtype=torch.float64).masked_fill(forbidden, -math.inf)
        return self._chart_of(flat).log_partition.exp().round().to(self.log_potentials.dtype)

    def log_prob(self, value: Tensor) -> Float[Tensor, "... batch"]:
        """The log-probability of trees given as by `sample`."""
        axes = len(self.event_shape)
        no_tree = ~value.flatten(-axes).any(-1)
        return self.chart.log_prob_of(
            lambda chart: _dot("value", value, self._laid_out(chart.weights), axes).masked_fill(
                no_tree, -math.inf
            )
        )

    def _parts(self, trees: Sequence[Any], shape: Sequence[int]) -> Tensor:
        uses = [(row, *use) for row, tree in enumerate(trees) if tree for use in self._uses(tree)]
        return _count(uses, self.log_potentials, shape, *self.event_shape)


class TreeCRF(_CRF):
    """Every labelled binary tree, scored by its spans. `chart` is the same distribution as a `SpanChart`.

    Args:
        log_potentials: [batch, first word, last word, label]; what is below the diagonal is ignored.
        lengths: by default, all n.
        args: ignored, as in torch-struct.
    """

    def __init__(
        self, log_potentials: Float[Tensor, "batch n n label"], lengths: Lengths = None, args: Any = None
    ) -> None:
        super().__init__(log_potentials, lengths, [4], "[batch, n, n, labels]")
        self.chart = self._chart_of(log_potentials)

    @lazy
    def marginals(self) -> Float[Tensor, "batch n n label"]:
        return self.chart.labelled_marginals[:, :-1, 1:]

    def _chart_of(self, log_potentials: Tensor) -> SpanChart:
        return SpanChart(pad(log_potentials, (0, 0, 1, 0, 0, 1)), self.lengths)

    def _laid_out(self, weights: Weights) -> Tensor:
        return weights["label_scores"][:, :-1, 1:]

    def _uses(self, tree: SpanTree) -> Iterable[tuple[int, ...]]:
        return ((start, end - 1, label) for label, start, end in tree.spans())


class DependencyCRF(_CRF):
    """Projective dependency trees. `chart` is the same distribution as a `DependencyChart`.

    Args:
        log_potentials: [batch, head, dependent], or with a last axis of labels. The diagonal is for roots.
        lengths: by default, all n.
        args: ignored, as in torch-struct.
        multiroot: whether a sentence may have several roots.
    """

    def __init__(
        self,
        log_potentials: Float[Tensor, "batch n n *label"],
        lengths: Lengths = None,
        args: Any = None,
        multiroot: bool = True,
    ) -> None:
        super().__init__(log_potentials, lengths, [3, 4], "[batch, n, n] or [batch, n, n, labels]")
        self.multiroot = multiroot
        self.chart = self._chart_of(log_potentials)

    @lazy
    def marginals(self) -> Float[Tensor, "batch n n *label"]:
        return self._laid_out(self.chart.expected_counts(per_sentence=True))

    def to_event(
        self, sequence: Int[Tensor, "batch n"], extra: None = None, lengths: Lengths = None
    ) -> Int[Tensor, "batch n n"]:
        """From heads as in CoNLL (words count from 1, and 0 is the root) to arcs, with none in the padding."""
        batch, n = sequence.shape
        lengths = checked_lengths(self.lengths if lengths is None else lengths, batch, n)
        positions, real = torch.arange(n, device=sequence.device), word_mask(lengths, n, sequence.device)
        heads = torch.where(sequence == 0, positions, sequence - 1)
        return ((heads[:, None] == positions[:, None]) & real[:, None]).long()

    def from_event(self, event: Float[Tensor, "batch n n *label"]) -> tuple[Int[Tensor, "batch n"], None]:
        """The inverse of `to_event`. The padding gets 0."""
        found, heads = event[..., None].flatten(3).sum(3).max(1)
        is_root = heads == torch.arange(event.shape[1], device=event.device)
        return (heads + 1).masked_fill(is_root | (found == 0), 0), None

    def _chart_of(self, log_potentials: Tensor) -> DependencyChart:
        root = log_potentials.diagonal(0, 1, 2).movedim(-1, 1)
        return DependencyChart(log_potentials, root, self.lengths, several_roots=self.multiroot)

    def _laid_out(self, weights: Weights) -> Tensor:
        return weights["arcs"] + weights["root"].movedim(1, -1).diag_embed(0, 1, 2)

    def _uses(self, tree: HeadedTree) -> Iterable[tuple[int, ...]]:
        for word, (head, label) in enumerate(zip(tree.heads(), tree.labels(), strict=True)):
            yield (head - 1 if head else word, word, label)[: len(self.event_shape)]


def _count(uses: Sequence[tuple[int, ...]], like: Tensor, shape: Sequence[int], *sizes: int) -> Tensor:
    """[*shape, *sizes]: how often each (tree's number, *index) is among `uses`."""
    index = torch.tensor(uses, dtype=torch.long, device=like.device).view(-1, 1 + len(sizes))
    counts = like.new_zeros(math.prod(shape), *sizes)
    return counts.index_put_(tuple(index.T), like.new_ones(()), accumulate=True).view(*shape, *sizes)


def _by_rank(trees: list[list[Any]], count: int) -> list[list[Any]]:
    """From each sentence's trees to each rank's, with None where a sentence has too few."""
    return [[found[rank] if rank < len(found) else None for found in trees] for rank in range(count)]


def _dot(name: str, counts: Tensor, log_weights: Tensor, axes: int) -> Tensor:
    """Σ count · log-weight over the last axes, in which a weight of -inf that is not used adds nothing."""
    if counts.shape[-axes:] != log_weights.shape[-axes:]:
        raise ValueError(
            f"{name} has shape {list(counts.shape)}, but its potentials {list(log_weights.shape)}"
        )
    return (counts * torch.where(counts == 0, 0, log_weights)).flatten(-axes).sum(-1)
