"""A supervised tree CRF whose span scores come from an LSTM (Stern, Andreas and Klein 2017; Zhang and others 2020)."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad

from pcfg_torch.base_model import Annotation, Batch, Parse
from pcfg_torch.chart import SpanChart, SpanTree
from pcfg_torch.chart.cky.chains import label_marginals
from pcfg_torch.chart.span_tree import NO_PHRASE
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.corpus.known import UNLABELLED
from pcfg_torch.corpus.symbols import annotated, labels_of
from pcfg_torch.corpus.tree import TOP
from pcfg_torch.models.lexical.unknown_words import Terminals
from pcfg_torch.models.neural.crf import CRF, NOTHING, CRFSettings

_log = logging.getLogger(__name__)


class TreeCRF(CRF):
    """A CRF over binary trees with a score for each labelled span. A label is a unary chain, or no phrase."""

    class Settings(CRFSettings):
        binary: bool = False

        @property
        def supervision(self) -> tuple[Annotation, ...]:
            return ("tree",)

    term = "brackets"
    _warned = False

    def __init__(
        self,
        settings: Any,
        terminals: Terminals,
        labels: Sequence[str],
        tags: Vocabulary,
        reads_given: bool = True,
        temperature: float = 1.0,
    ) -> None:
        super().__init__(settings, terminals, tags, temperature)
        self.labels, width = labels, settings.width
        self.edges = nn.Linear(4 * width, 2 * width)
        self.labeller = nn.Linear(width, len(labels))
        if reads_given:
            self.add_tag_vectors()

    @classmethod
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        labels = set(SpanTree.labels_of(each.tree for each in sentences if each.tree))
        for known in (each.known for each in sentences if each.known is not None):
            chains: dict[tuple[int, int], list[str]] = {}
            for label, start, end in known.brackets:
                chains.setdefault((start, end), []).extend([annotated(label)] if label else [])
            labels |= {"+".join(chain) for chain in chains.values() if chain}
            labels |= {label for label in known.span_marginals or () if label}
        terminals, tags = cls.inventories(sentences)
        return cls(settings, terminals, [NO_PHRASE, *sorted(labels - {NO_PHRASE} or [UNLABELLED])], tags)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"labels": self.labels}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        terminals, tags = Terminals.from_json(description["terminals"]), Vocabulary(description["tags"])
        return cls(
            settings, terminals, description["labels"], tags, "given" in tensors, description["temperature"]
        )

    def chart_of(self, batch: Batch, states: Tensor) -> SpanChart:
        words = pad(states, (0, 0, 1, 1))
        starts, ends = self.edges(torch.cat([words[:, :-1], words[:, 1:]], -1)).chunk(2, -1)
        scores = self.labeller((starts[:, :, None] + ends[:, None]).relu_())
        if self.settings.binary:  # Single words take the helper, and nothing else does.
            places = torch.arange(scores.shape[1], device=scores.device)
            is_word, is_helper = (
                places == places[:, None] + 1,
                torch.arange(len(self.labels), device=scores.device) == 0,
            )
            scores = scores.masked_fill(is_word[..., None] != is_helper, -math.inf)
        return SpanChart(
            scores if self.temperature == 1 else scores / self.temperature, batch.lengths, helpers=[0]
        )

    def gold_of(self, sentences: Sequence[Sentence]) -> list[SpanTree | None] | None:
        if len(trees := [each.tree for each in sentences if each.tree is not None]) < len(sentences):
            return None
        own = set(self.labels)
        return [
            SpanTree.from_treebank(t, self.labels) if own >= {*SpanTree.labels_of([t])} else None
            for t in trees
        ]

    def expected_score(self, chart: SpanChart, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        scores = chart.weights["label_scores"]
        scores = scores.masked_fill(scores == -math.inf, 0) if self.settings.binary else scores
        scores = torch.cat(
            [scores, scores[..., 1:].logsumexp(-1, keepdim=True)], -1
        )  # The last is any phrase.
        counts = torch.zeros(scores.shape, dtype=scores.dtype, device="cpu")
        columns: dict[str | None, int] = {label: column for column, label in enumerate(self.labels)}
        for own, each in zip(counts, sentences, strict=True):
            for label, table in ((each.known is not None and each.known.span_marginals) or {}).items():
                own[: len(table), : len(table), columns.get(label, -1)] += table
        return (counts.to(scores.device) * scores).sum((1, 2, 3))

    def score(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        """The words have no probability, so this is the log of that of their best tree and any given tags."""
        if not sentences:
            return super().score(sentences)
        ((_, chart),) = self.charts(sentences)
        # Models stored before tags were read keep their scores, which count one binarization of the tree.
        best = (
            chart.max_score - chart.log_partition if self.given is None else _summed(chart, chart.viterbi())
        )
        return best + self.of_given_tags(sentences)

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Any]]:
        if self.given is None and not self._warned and self._given(sentences) is not None:
            self._warned = True
            _log.warning(
                "this tree CRF never learned to read tags, so they do not steer its trees; train it again"
            )
        return super().charts(sentences)

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        """The decoder `mbr` counts the helper like any label, or unlikely phrases would take its place."""
        charts = (chart for _, chart in self.charts(sentences))
        found = (
            tree
            for chart in charts
            for tree in (_most_expected(chart) if decoder == "mbr" else chart.viterbi())
        )
        return [
            tree and self.annotate(each, tree)
            for each, tree in zip(self.tagged(sentences), found, strict=True)
        ]

    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """A log-probability is given the words, and is that of all the tree's binarizations."""
        parses: list[list[Parse]] = [[] for _ in sentences]
        for _, chart in self.charts(sentences):
            tagged, of_tags = self.tagged(sentences), self.of_given_tags(sentences).tolist()
            for trees in zip_longest(*chart.topk(k)):
                for row, (tree, log) in enumerate(zip(trees, _summed(chart, trees).tolist(), strict=True)):
                    if tree is not None:
                        parses[row].append(
                            Parse(self.annotate(tagged[row], tree), log + of_tags[row], math.exp(log))
                        )
        return [sorted(each, key=lambda parse: -parse.posterior) for each in parses]

    def symbols(self) -> Sequence[str]:
        return self.labels

    def labels_of(self, symbol: str) -> Sequence[str]:
        return labels_of(symbol)

    def phrase_labels(self) -> Collection[str]:
        return {label for symbol in self.labels for label in labels_of(symbol)}.difference(self.tags)

    def span_marginals(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch start end"]:
        found = super().span_marginals(sentences)
        for row, length in enumerate(map(len, sentences)):  # Each word has a tag, and each tree a top.
            found[row, range(length), range(1, length + 1)] = found[row, 0, length] = 1.0
        return found

    def labelled_marginals(
        self, sentences: Sequence[Sentence]
    ) -> dict[str, Float[Tensor, "batch start end"]]:
        """With the tagger's tags, and the TOP that a tree gets if it has no phrase at its root."""
        ((_, chart),) = self.charts(sentences)
        found = label_marginals(chart, [labels_of(symbol) for symbol in self.labels])
        tags, lengths = self.tag_log_probs(sentences).exp(), chart.lengths.to(self.device)
        if (given := self._given(sentences)) is not None:
            tags = torch.where(
                given[..., None] == NOTHING,
                tags,
                given[..., None] == torch.arange(tags.shape[2], device=self.device),
            )
        places = torch.arange(tags.shape[1] + 1, device=self.device)
        tags = (tags * (places[:-1] < lengths[:, None])[..., None]).mT.diag_embed(1)
        is_whole = (places[:, None] == 0) & (places == lengths[:, None, None]) & (places > 1)
        top = chart.labelled_marginals[..., 0] * is_whole
        for label, other in zip(
            self.tags.tokens, tags.unbind(1), strict=True
        ):  # Tags are independent of the tree.
            found[label] = found[label] + other - found[label] * other if label in found else other
        return found | {TOP: found.get(TOP, 0) + top}

    def annotate(self, sentence: Sentence, structure: SpanTree) -> Sentence:
        return replace(sentence, tree=structure.to_treebank(sentence.words, self.labels, sentence.tags))


def _most_expected(chart: SpanChart) -> list[SpanTree | None]:
    marginals = chart.labelled_marginals.detach()
    return SpanChart(marginals.masked_fill(marginals <= 0, -math.inf), chart.lengths).viterbi()


def _summed(chart: SpanChart, trees: Sequence[SpanTree | None]) -> Float[Tensor, " batch"]:
    """The log-probability of having just these trees' phrases."""
    scores = chart.weights["label_scores"]
    phrases = [[span for span in tree.spans() if span[0]] if tree else [] for tree in trees]
    labels = torch.zeros(scores.shape[:3], dtype=torch.long, device="cpu")
    for table, own in zip(labels.numpy(), phrases, strict=True):
        for label, start, end in own:
            table[start, end] = label
    kept = scores.gather(3, labels.to(scores.device)[..., None])[..., 0].double()
    agreeing = SpanChart(kept, chart.lengths, required=[[span[1:] for span in own] for own in phrases])
    return (agreeing.log_partition - chart.log_partition64).clamp(max=0).to(scores.dtype)
