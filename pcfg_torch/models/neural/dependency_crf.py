"""A supervised dependency parser: a CRF over biaffine arcs (Dozat and Manning 2017; Zhang and others 2020)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import gelu

from pcfg_torch.base_model import Annotation, Batch, Parse
from pcfg_torch.chart import DependencyChart, HeadedTree
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.corpus.known import FREE, projective
from pcfg_torch.errors import InputError
from pcfg_torch.models.lexical.unknown_words import Terminals
from pcfg_torch.models.neural.crf import CRF, NOTHING, CRFBatch, CRFSettings


class DependencyCRF(CRF):
    """A CRF over projective trees with one root, and a softmax for the relation of each arc that it chooses.

    It learns a gold tree with crossing arcs as its nearest projective one.
    """

    class Settings(CRFSettings):
        @property
        def supervision(self) -> tuple[Annotation, ...]:
            return ("heads",)

        @property
        def default_protocol(self) -> str:
            return "klein2004"

    term = "heads"
    outputs = ("heads", "relations", "tags")
    decoders = ("mbr", "viterbi")

    def __init__(
        self,
        settings: Any,
        terminals: Terminals,
        relations: Vocabulary,
        tags: Vocabulary,
        temperature: float = 1.0,
    ) -> None:
        super().__init__(settings, terminals, tags, temperature)
        self.relations, width = relations, settings.width
        self.ends = nn.Linear(2 * width, 2 * width)  # a word as a head, and as a dependent
        self.bilinear = nn.Linear(width, width)
        self.root = nn.Linear(width, 1)
        self.roles = nn.Linear(2 * width, 2 * width)
        self.root_role = nn.Parameter(torch.zeros(width))
        self.labeller = nn.Linear(2 * width, len(relations))
        nn.init.zeros_(self.bilinear.weight)
        self.add_tag_vectors()

    @classmethod
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        terminals, tags = cls.inventories(sentences)
        relations = Vocabulary.build([x for x in each.relations or () if x != FREE] for each in sentences)
        return cls(settings, terminals, relations, tags)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"relations": self.relations.tokens}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        relations, tags = (Vocabulary(description[key]) for key in ("relations", "tags"))
        return cls(
            settings,
            Terminals.from_json(description["terminals"]),
            relations,
            tags,
            description["temperature"],
        )

    def chart_of(self, batch: Batch, states: Tensor) -> DependencyChart:
        heads, dependents = self.dropout(gelu(self.ends(states))).chunk(2, -1)
        arcs, root = heads @ self.bilinear(dependents).mT, self.root(dependents)[..., 0]
        return DependencyChart(arcs / self.temperature, root / self.temperature, batch.lengths)

    def _relation_scores(
        self, states: Tensor, heads: Sequence[Sequence[int]]
    ) -> Float[Tensor, "batch n relations"]:
        above, below = self.roles(states).chunk(2, -1)
        above = torch.cat([self.root_role.expand(len(above), 1, -1), above], 1)
        above = above.gather(1, Batch.pad(heads, device=self.device).tokens[..., None].expand_as(below))
        return self.labeller(self.dropout(torch.cat([gelu(above + below), above * below], -1)))

    def gold_of(self, sentences: Sequence[Sentence]) -> list[HeadedTree | None] | None:
        if any(each.heads is None for each in sentences):
            return None
        return [HeadedTree.from_heads(projective(each.heads or ())) for each in sentences]

    def expected_score(
        self, chart: DependencyChart, sentences: Sequence[Sentence]
    ) -> Float[Tensor, " batch"]:
        scores = chart.weights["arcs"].diagonal_scatter(chart.weights["root"], 0, 1, 2)
        counts = torch.zeros(scores.shape, dtype=scores.dtype, device="cpu")
        for own, each in zip(counts, sentences, strict=True):
            if each.known is not None and each.known.arc_marginals is not None:
                own[: len(each), : len(each)] = each.known.arc_marginals
        return (counts.to(scores.device) * scores).sum((1, 2))

    def other_terms(self, batch: CRFBatch, states: Tensor) -> dict[str, Float[Tensor, " batch"]]:
        """Of the relations whose arcs are known, or are a teacher's likeliest."""
        heads, rows = [], []
        for each in batch.sentences:
            own = _heads_of(each)
            pairs = zip(own, each.relations or [FREE] * len(each), strict=True)
            heads.append([head or 0 for head in own])
            rows.append(
                [NOTHING if head is None or x == FREE else self.relations.index(x) for head, x in pairs]
            )
        gold = self._padded(rows, batch.sentences)
        logs = self._relation_scores(states, heads).log_softmax(-1).gather(2, gold.clamp(min=0)[..., None])
        return {"relations": -(logs[..., 0] * (gold != NOTHING)).sum(1)}

    def score(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        """The words have no probability, so this is the log of that of their best heads and any given tags."""
        if not sentences:
            return super().score(sentences)
        ((_, chart),) = self.charts(sentences)
        return chart.log_prob(chart.viterbi()) + self.of_given_tags(sentences)

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        if not sentences:
            return []
        states = self.read(batch := self.encode(sentences))
        trees = getattr(self(batch, states), decoder or self.decoders[0])()
        return self._labelled(self.tagged(sentences), states, [tree and tree.heads() for tree in trees])

    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """The best heads, each with its likeliest relations. A log-probability is given the words."""
        ranked, tagged = [], self.tagged(sentences)
        for sentence, with_tags, parses in zip(sentences, tagged, super().nbest(sentences, k), strict=True):
            states, of_tags = self.read(self.encode([sentence])), self.of_given_tags([sentence]).item()
            found = [self._labelled([with_tags], states, [each.sentence.heads])[0] for each in parses]
            logs = (math.log(each.posterior) if each.posterior else -math.inf for each in parses)
            ranked.append(
                [Parse(a, log + of_tags, math.exp(log)) for a, log in zip(found, logs, strict=True) if a]
            )
        return ranked

    def _labelled(
        self, sentences: Sequence[Sentence], states: Tensor, heads: Sequence[Sequence[int] | None]
    ) -> list[Sentence | None]:
        """A model that never saw a relation gives none."""
        rows = [own or [0] * len(each) for own, each in zip(heads, sentences, strict=True)]
        names: list[Sequence[str] | None] = [None] * len(rows)
        if len(self.relations) > 1:
            best = (1 + self._relation_scores(states, rows)[..., 1:].argmax(-1)).tolist()  # 0 is unknown
            names = [
                self.relations.decode(row[: len(each)]) for row, each in zip(best, sentences, strict=True)
            ]
        return [
            replace(each, heads=own, relations=relations) if own else None
            for each, own, relations in zip(sentences, heads, names, strict=True)
        ]

    def annotate(self, sentence: Sentence, structure: HeadedTree) -> Sentence:
        return Sentence(sentence.words, sentence.tags, heads=structure.heads())

    def span_marginals(self, sentences: Sequence[Sentence]) -> NoReturn:
        raise InputError("a dependency parser builds no phrases, so it has no span marginals")


def _heads_of(sentence: Sentence) -> Sequence[int | None]:
    if sentence.heads or sentence.known is None:
        return sentence.heads or [None] * len(sentence)
    if (marginals := sentence.known.arc_marginals) is None:
        return sentence.known.heads or [None] * len(sentence)
    return [0 if head == word else head + 1 for word, head in enumerate(marginals.argmax(0).tolist())]
