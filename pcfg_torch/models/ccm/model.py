"""The constituent-context model (Klein and Manning 2002)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.base_model import Batch, Stage
from pcfg_torch.chart import SpanChart, SpanTree
from pcfg_torch.corpus import Sentence, Tree, Vocabulary
from pcfg_torch.models.ccm.span_events import SpanBatch, SpanEvents
from pcfg_torch.models.lexical.tagged import TaggedModel, TaggedSettings
from pcfg_torch.optim.ccm import SpanTable


class SpanSettings(TaggedSettings):
    parts = ("spans",)


class SpanModel(TaggedModel):
    """Picks a binary tree uniformly; each span, as a constituent or not, then emits its yield and context.

    Spans overlap, so much of the mass falls on no sentence: likelihoods compare only within this family.
    Beside the usual objectives there is "split", the likelihood expected under uniform splitting, which
    starts training.
    """

    Settings: ClassVar[Any] = SpanSettings
    discriminative = False
    batch_cells = 100_000

    def __init__(self, settings: Any, vocabulary: Vocabulary, events: SpanEvents) -> None:
        super().__init__(settings, vocabulary)
        self.events = events

    @property
    def scores_are_probabilities(self) -> bool:
        return False

    @classmethod
    def from_corpus(cls, settings: Any, vocabulary: Vocabulary, rows: Sequence[Sequence[int]]) -> Self:
        return cls(settings, vocabulary, SpanEvents.collect(len(vocabulary), rows))

    @classmethod
    def from_tensors(cls, settings: Any, vocabulary: Vocabulary, tensors: Mapping[str, Tensor]) -> Self:
        return cls(settings, vocabulary, SpanEvents.restore(len(vocabulary), tensors))

    def encode(self, sentences: Sequence[Sentence]) -> SpanBatch:
        return self.events(super().encode(sentences))

    def log_probs(self, batch: SpanBatch) -> Float[Tensor, "2 spans"]:
        """The log-probability of each span's yield and context, as a distituent and as a constituent."""
        raise NotImplementedError

    def span_scores(self, batch: SpanBatch) -> Float[Tensor, "batch start end"]:
        """Scores whose sum over a tree's spans is the log-probability of all yields and contexts."""
        return batch.span_scores(self.log_probs(batch))

    def forward(self, batch: SpanBatch) -> Any:
        scores = self.span_scores(batch)
        # Each of a tree's 2n - 1 spans takes its share of the tree's prior, 1 / Catalan(n - 1).
        n = batch.lengths.to(scores)
        log_trees = torch.lgamma(2 * n - 1) - torch.lgamma(n) - torch.lgamma(n + 1)
        return SpanChart(
            self._biased(scores - (log_trees / (2 * n - 1))[:, None, None], batch), batch.lengths
        )

    def _biased(self, scores: Tensor, batch: Batch) -> Float[Tensor, "batch start end"]:
        biases = self.biases.spans(batch)
        return scores if biases is None else scores + biases

    def loss(self, batch: Any, objective: str = "marginal") -> Float[Tensor, " batch"]:
        if objective != "split":
            return super().loss(batch, objective)
        scores = self.span_scores(batch)
        return -(scores * batch.split_posteriors().to(scores)).sum((1, 2))

    def symbols(self) -> Sequence[str]:
        return ["X"]

    def annotate(self, sentence: Sentence, structure: SpanTree) -> Sentence:
        return Sentence(
            sentence.words, sentence.tags, unlabelled_tree(structure, sentence.words, self.tags(sentence))
        )


class CCM(SpanModel):
    """The model with a free probability for each yield and context. Train it with `optim.CCM`."""

    default_optimizer = "ccm"

    def __init__(self, settings: Any, vocabulary: Vocabulary, events: SpanEvents) -> None:
        super().__init__(settings, vocabulary, events)
        self.yields = SpanTable(len(events.yield_keys))
        self.contexts = SpanTable(len(events.context_keys))

    def stages(self) -> Sequence[Stage]:
        return [Stage("split", objective="split", epochs=1, initial=True), Stage()]

    def log_probs(self, batch: SpanBatch) -> Float[Tensor, "2 spans"]:
        return self.yields().index_select(1, batch.yields) + self.contexts().index_select(1, batch.contexts)


def unlabelled_tree(tree: SpanTree, words: Sequence[str], tags: Sequence[str]) -> Tree:
    """Phrases are all `X`, and words keep the tags that the model read."""
    nodes = [(0 if below else 1 + start, start, end, len(below)) for _, start, end, below in tree.nodes()]
    return SpanTree.from_preorder(nodes).to_tree(words, ["X", *tags])
