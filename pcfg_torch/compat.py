"""torch-struct's `SentCFG` on our chart: change the import, and keep the shapes."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.chart.inputs import Lengths
from pcfg_torch.chart.query import lazy
from pcfg_torch.rules import DenseRules

__all__ = ["SentCFG"]

Parts = tuple[
    Float[Tensor, "... batch n T"],
    Float[Tensor, "... batch N S S"],
    Float[Tensor, "... batch N"],
    Float[Tensor, "... batch n n N"],
]


class SentCFG:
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

    def cross_entropy(self, other: "SentCFG") -> Float[Tensor, " batch"]:
        return self.chart.cross_entropy(other.chart)

    def kl(self, other: "SentCFG") -> Float[Tensor, " batch"]:
        return self.chart.kl(other.chart)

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

    @lazy
    def argmax(self) -> Parts:
        """The best tree's parts."""
        return self._parts(self.chart.viterbi(), self.batch_shape)

    @property
    def mode(self) -> Parts:
        return self.argmax

    def kmax(self, k: int) -> Float[Tensor, "k batch"]:
        """The scores of the k best trees; -inf beyond the last tree."""
        return torch.stack([self.chart.score(trees) for trees in _by_rank(self.chart.topk(k), k)])

    def topk(self, k: int) -> Parts:
        """The k best trees. As in torch-struct, `spans` has an axis of k and the rest are summed over it."""
        trees = [tree for rank in _by_rank(self.chart.topk(k), k) for tree in rank]
        terms, rules, roots, spans = self._parts(trees, (k, *self.batch_shape))
        return terms.sum(0), rules.sum(0), roots.sum(0), spans

    def sample(self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None) -> Parts:
        """Exact samples; each part has `sample_shape` before its batch axis."""
        count = math.prod(sample_shape)
        ranks = _by_rank(self.chart.sample(count, generator), count) if count else []
        return self._parts([tree for rank in ranks for tree in rank], (*sample_shape, *self.batch_shape))

    def log_prob(self, value: Sequence[Tensor]) -> Float[Tensor, "... batch"]:
        """The log-probability of trees given as parts, as by `sample`; `spans` may be left out."""
        terms, rules, roots = value[:3]
        weights = self.chart.weights
        score = (
            _dot("terms", terms, weights["emissions"], 2)
            + _dot("rules", rules, weights["binary"], 3)
            + _dot("roots", roots, weights["root"], 1)
        )
        impossible = (score == -math.inf) | (roots.sum(-1) == 0)
        return (score - self.partition).masked_fill(impossible, -math.inf)

    def _parts(self, trees: Sequence[SpanTree | None], shape: Sequence[int]) -> Parts:
        """The parts of trees that are listed in the row-major order of `shape`."""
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

        def count(uses: Sequence[tuple[int, ...]], *sizes: int) -> Tensor:
            index = torch.tensor(uses, dtype=torch.long, device=root.device).view(-1, 1 + len(sizes))
            counts = root.new_zeros(len(trees), *sizes)
            return counts.index_put_(tuple(index.T), root.new_ones(()), accumulate=True).view(*shape, *sizes)

        return (
            count(terms, words, preterminals),
            count(rules, nonterminals, symbols, symbols),
            count(roots, root.shape[-1]),
            count(spans, words, words, nonterminals),
        )


def _by_rank(trees: list[list[SpanTree]], count: int) -> list[list[SpanTree | None]]:
    """From each sentence's trees to each rank's, with None where a sentence has too few."""
    return [[found[rank] if rank < len(found) else None for found in trees] for rank in range(count)]


def _dot(name: str, counts: Tensor, log_weights: Tensor, axes: int) -> Tensor:
    """Σ count · log-weight over the last axes, in which a weight of -inf that is not used adds nothing."""
    if counts.shape[-axes:] != log_weights.shape[-axes:]:
        raise ValueError(
            f"{name} has shape {list(counts.shape)}, but its potentials {list(log_weights.shape)}"
        )
    return (counts * torch.where(counts == 0, 0, log_weights)).flatten(-axes).sum(-1)
