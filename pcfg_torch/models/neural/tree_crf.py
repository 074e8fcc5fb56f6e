"""A supervised tree CRF whose span scores come from an LSTM (Stern, Andreas and Klein 2017; Zhang and others 2020)."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NoReturn, Self

import torch
from jaxtyping import Float, Int
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from pcfg_torch import base_model
from pcfg_torch.base_model import Annotation, Batch, Model, Parse, Stage
from pcfg_torch.chart import SpanChart, SpanTree
from pcfg_torch.chart.cky.chains import label_marginals
from pcfg_torch.corpus import Sentence, Tree, Vocabulary
from pcfg_torch.corpus.symbols import labels_of
from pcfg_torch.corpus.tree import TOP
from pcfg_torch.errors import InputError
from pcfg_torch.models.lexical.unknown_words import Terminals

_log = logging.getLogger(__name__)

_NOTHING = -1
_SHOWN = 0.25  # The share of training sentences that show their tags.
_RARE = 0.7  # In training, a word seen c times is hidden with probability _RARE / (_RARE + c).


@dataclass(frozen=True)
class TreeBatch(Batch):
    """`tags` and `trees` are gold, if the sentences have trees. Those with tags alone have them `given`."""

    tags: Int[Tensor, "batch length"] | None = None
    trees: Sequence[SpanTree | None] = ()
    given: Int[Tensor, "batch length"] | None = None  # `_NOTHING` where there is none


class BothWays(nn.Module):
    """A bidirectional LSTM that keeps the padding last in both directions. On a CPU, packing is far slower."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.onward, self.back = (nn.LSTM(inputs, width, batch_first=True) for _ in range(2))

    def forward(
        self, words: Float[Tensor, "batch n inputs"], lengths: Tensor
    ) -> Float[Tensor, "batch n both"]:
        (size, n), device = words.shape[:2], words.device
        from_end = lengths[:, None] - 1 - torch.arange(n, device=device)
        mirror = torch.arange(size, device=device)[:, None], from_end % n
        states = torch.cat([self.onward(words)[0], self.back(words[mirror])[0][mirror]], -1)
        return states * (from_end >= 0)[..., None]


class TreeCRF(Model):
    """P(tree | words) ∝ exp Σ score(span, label), and each word's tag has a softmax of its own.

    A word's vector is the sum of its own and those of its classes, such as its shape and its endings, and of its
    tag if that is given. Some training sentences show their tags, so that the tree learns to follow them.
    """

    class Settings(base_model.Settings):
        width: PositiveInt = 128
        layers: PositiveInt = 2
        dropout: float = Field(default=0.3, ge=0, lt=1)

        @property
        def supervision(self) -> tuple[Annotation, ...]:
            return ("tree",)

    discriminative = True
    max_length = 400
    _warned = False
    spellings: Int[Tensor, "terminals depth"]
    hiding: Float[Tensor, " terminals"]

    def __init__(
        self,
        settings: Any,
        terminals: Terminals,
        labels: Sequence[str],
        tags: Vocabulary,
        reads_given: bool = True,
    ) -> None:
        super().__init__(settings, Vocabulary(terminals.names))
        self.terminals, self.labels, self.tags, width = terminals, labels, tags, settings.width
        self.register_buffer("spellings", _spellings(terminals), persistent=False)
        hiding = torch.tensor([_RARE / (_RARE + terminals.counts[word]) for word in terminals.words])
        self.register_buffer("hiding", pad(hiding, (0, len(terminals) - len(hiding))), persistent=False)
        self.embeddings = nn.Embedding(len(terminals), width)
        nn.init.normal_(self.embeddings.weight, std=0.3)
        self.dropout = nn.Dropout(settings.dropout)
        self.layers = nn.ModuleList(
            BothWays(2 * width if i else width, width) for i in range(settings.layers)
        )
        self.tagger = nn.Linear(2 * width, len(tags))
        self.edges = nn.Linear(4 * width, 2 * width)
        self.labeller = nn.Linear(width, len(labels))
        self.given = nn.Parameter(0.3 * torch.randn(len(tags), width)) if reads_given else None

    @classmethod
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        trees = [_tree_of(sentence) for sentence in sentences]
        terminals = Terminals.count(sentence.words for sentence in sentences)
        return cls(settings, terminals, SpanTree.labels_of(trees), Vocabulary.build(t.tags() for t in trees))

    def describe(self) -> dict[str, Any]:
        own = {"terminals": self.terminals.to_json(), "labels": self.labels, "tags": self.tags.tokens}
        return super().describe() | own

    def word_axes(self) -> Mapping[str, Sequence[int]]:
        return {"embeddings.weight": [0]}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        terminals = Terminals.from_json(description["terminals"])
        return cls(
            settings, terminals, description["labels"], Vocabulary(description["tags"]), "given" in tensors
        )

    def encode(self, sentences: Sequence[Sentence]) -> TreeBatch:
        batch = Batch.pad([self.terminals.encode(each.words) for each in sentences], sentences, self.device)
        trees = [each.tree for each in sentences if each.tree is not None]
        if len(trees) < len(sentences):
            return TreeBatch(**vars(batch), given=self._given(sentences))
        tags = Batch.pad([self.tags.encode(tree.tags()) for tree in trees], device=self.device).tokens
        known = [set(SpanTree.labels_of([tree])) <= set(self.labels) for tree in trees]
        gold = [
            SpanTree.from_treebank(t, self.labels) if ok else None for t, ok in zip(trees, known, strict=True)
        ]
        return TreeBatch(**vars(batch), tags=tags, trees=gold)

    def _given(self, sentences: Sequence[Sentence]) -> Int[Tensor, "batch length"] | None:
        """A tag that training never saw leaves its word free."""
        if not any(rows := [each.tags if each.tree is None else None for each in sentences]):
            return None
        longest, numbers = max(map(len, sentences)), {tag: i for i, tag in enumerate(self.tags.tokens)}
        known = [[numbers.get(tag, _NOTHING) for tag in row or ()] for row in rows]
        return torch.tensor([row + [_NOTHING] * (longest - len(row)) for row in known], device=self.device)

    def read(self, batch: Batch) -> Float[Tensor, "batch n 2*width"]:
        """The encoder's state at each word; zeros in the padding."""
        parts = self.spellings[batch.tokens]
        if self.training:  # Rare words stand in for unseen ones, which have only their classes.
            hiding = self.hiding[batch.tokens]
            parts[..., 0].masked_fill_(torch.rand_like(hiding) < hiding, _NOTHING)
        states = (self.embeddings(parts.clamp(min=0)) * (parts != _NOTHING)[..., None]).sum(2)
        if (given := getattr(batch, "given", None)) is not None and self.given is not None:
            states = states + self.given[given.clamp(min=0)] * (given != _NOTHING)[..., None]
        for layer in self.layers:
            states = layer(self.dropout(states), batch.lengths)
        return self.dropout(states)

    def forward(self, batch: Batch, states: Tensor | None = None) -> SpanChart:
        words = pad(self.read(batch) if states is None else states, (0, 0, 1, 1))
        starts, ends = self.edges(torch.cat([words[:, :-1], words[:, 1:]], -1)).chunk(2, -1)
        return SpanChart(
            self.labeller((starts[:, :, None] + ends[:, None]).relu()), batch.lengths, helpers=[0]
        )

    def stages(self) -> Sequence[Stage]:
        return [Stage(objective="gold")]

    def loss(self, batch: TreeBatch, objective: str = "gold") -> dict[str, Float[Tensor, " batch"]]:
        """-log P(gold tree and tags | words). It is infinite if the tree has a label that training never saw."""
        if objective != "gold":
            raise InputError(f"a tree CRF's only objective is gold, not {objective!r}")
        if (gold := batch.tags) is None:
            raise InputError("a tree CRF's loss needs each sentence's gold tree")
        real = torch.arange(gold.shape[1], device=self.device) < batch.lengths[:, None]
        if self.training and self.given is not None:
            shown = torch.rand(len(real), 1, device=self.device) < _SHOWN
            batch, real = replace(batch, given=gold.masked_fill(~shown, _NOTHING)), real & ~shown
        states = self.read(batch)
        tags = self.tagger(states).log_softmax(-1).gather(2, gold[..., None])[..., 0]
        terms = {"brackets": -self(batch, states).log_prob(batch.trees), "tags": -(tags * real).sum(1)}
        return {"loss": terms["brackets"] + terms["tags"], **terms}

    def score(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        """The words have no probability, so this is the log of that of their best tree and any given tags."""
        if not sentences:
            return super().score(sentences)
        ((_, chart),) = self.charts(sentences)
        # Models stored before tags were read keep their scores, which count one binarization of the tree.
        best = (
            chart.max_score - chart.log_partition if self.given is None else _summed(chart, chart.viterbi())
        )
        return best + self._of_given_tags(sentences)

    def _tag_log_probs(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch n tags"]:
        return self.tagger(self.read(self.encode([Sentence(each.words) for each in sentences]))).log_softmax(
            -1
        )

    def _of_given_tags(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        if (given := self._given(sentences)) is None:
            return self.tagger.weight.new_zeros(len(sentences))
        logs = self._tag_log_probs(sentences).gather(2, given.clamp(min=0)[..., None])[..., 0]
        return logs.masked_fill(given == _NOTHING, 0).sum(1)

    def tagged(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        """With each word's likeliest tag, unless tags are given."""
        best = self._tag_log_probs(sentences).argmax(-1).tolist() if sentences else []
        return [
            Sentence(each.words, each.tags or self.tags.decode(row[: len(each)]))
            for each, row in zip(sentences, best, strict=True)
        ]

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Any]]:
        if self.given is None and not self._warned and self._given(sentences) is not None:
            self._warned = True
            _log.warning(
                "this tree CRF never learned to read tags, so they do not steer its trees; train it again"
            )
        return super().charts(sentences)

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        found = (
            tree for _, chart in self.charts(sentences) for tree in getattr(chart, decoder or "viterbi")()
        )
        return [
            tree and self.annotate(each, tree)
            for each, tree in zip(self.tagged(sentences), found, strict=True)
        ]

    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """A log-probability is given the words, and is that of all the tree's binarizations."""
        parses: list[list[Parse]] = [[] for _ in sentences]
        for _, chart in self.charts(sentences):
            tagged, of_tags = self.tagged(sentences), self._of_given_tags(sentences).tolist()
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
        tags, lengths = self._tag_log_probs(sentences).exp(), chart.lengths.to(self.device)
        if (given := self._given(sentences)) is not None:
            tags = torch.where(
                given[..., None] == _NOTHING,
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

    def export(self, top: int | None = None) -> NoReturn:
        raise InputError(
            "a tree CRF scores trees given their words and is no grammar, so it has no rules to give, "
            "and no next words or samples"
        )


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


def _tree_of(sentence: Sentence) -> Tree:
    if sentence.tree is None:
        raise sentence.error("a tree CRF learns from trees, but this sentence has none")
    return sentence.tree


def _spellings(terminals: Terminals) -> Int[Tensor, "terminals depth"]:
    """Each terminal and then its ever more general classes, then `_NOTHING`."""
    first, classes = len(terminals.words), [[len(terminals.words)]]
    for index, parent in enumerate(terminals.class_parents[1:], 1):
        classes.append([first + index, *classes[parent]])
    rows = [[word, *classes[index]] for word, index in enumerate(terminals.word_classes)] + classes
    depth = max(map(len, rows))
    return torch.tensor([row + [_NOTHING] * (depth - len(row)) for row in rows])
