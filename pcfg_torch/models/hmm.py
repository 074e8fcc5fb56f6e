"""A hidden Markov tagger with a tag dictionary: counted on tagged text, then re-estimated (Merialdo 1994)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pydantic
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.base_model import Annotation, Batch, Model, Settings, Stage
from pcfg_torch.chart.chain import ChainChart, Labels
from pcfg_torch.chart.inputs import require_memory
from pcfg_torch.corpus import Sentence, Vocabulary, read
from pcfg_torch.corpus.cleaning import cleaning_of
from pcfg_torch.corpus.known import FREE, Known
from pcfg_torch.errors import InputError
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.models.lexical.unknown_words import RARE_COUNT, Terminals
from pcfg_torch.optim.tables import Table

_TAGS_OF_AN_UNSEEN_WORD = 6
_MAX_TRANSITIONS = 2**27


@dataclass(frozen=True, kw_only=True)
class CandidateBatch(Batch):
    """The chart's labels are places in each word's list of tags, which keeps trigrams cheap."""

    candidates: Int[Tensor, "batch length places"]


class BackoffTable(Table):
    """The next tag after a history, smoothed with `weight` pseudo-counts from the next shorter history."""

    def __init__(self, tags: int, order: int, weight: float) -> None:
        super().__init__(torch.zeros([tags] * (order + 1)))
        self.weight = weight

    def estimate(self, counts: Tensor, smoothing: float | Tensor = 0.0) -> Tensor:
        shorter = self.estimate(counts.sum(0)).exp() if counts.dim() > 1 else 1 / len(counts)
        counts = counts + self.weight * shorter
        return counts.log() - self.totals(counts).log()


class HMM(Model):
    """`dictionary[tag, terminal]` is 0 where the tag is ruled out, and elsewhere scales the pseudo-count."""

    class Settings(Settings):
        order: int = pydantic.Field(default=2, ge=1, le=3)
        tagged_sentences: pydantic.NonNegativeInt | None = None
        dictionary: str | list[str] | None = None
        dictionary_encoding: str = "utf-8"
        backoff: pydantic.PositiveFloat = 10.0
        smoothing: pydantic.PositiveFloat = 0.1

        @property
        def supervision(self) -> tuple[Annotation, ...]:
            return ("tags",)

        def tagged(self, sentences: Sequence[Sentence]) -> list[Sentence]:
            """The training sentences whose tags may be seen."""
            return [each for each in sentences if each.tags is not None and FREE not in each.tags][
                : self.tagged_sentences
            ]

    default_optimizer = "em"
    outputs = ("tags",)
    takes_tags = True
    batch_cells = 40_000
    tag_lists: Tensor

    def __init__(
        self,
        settings: Any,
        vocabulary: Vocabulary,
        terminals: Terminals,
        dictionary: Float[Tensor, "tags terminals"],
    ) -> None:
        super().__init__(settings, vocabulary)
        self.terminals = terminals
        self.edge = len(vocabulary)  # the tag before and after a sentence, which emits nothing
        if (self.edge + 1) ** (settings.order + 1) > _MAX_TRANSITIONS:
            raise InputError(f"{self.edge:,} tags are too many for order {settings.order}; lower model.order")
        self.transitions = BackoffTable(self.edge + 1, settings.order, settings.backoff)
        allowed = dictionary > 0
        self.emissions = Table(dictionary.log(), allowed=allowed, smoothing=settings.smoothing * dictionary)
        lists = torch.where(allowed.T, torch.arange(self.edge), self.edge).sort(-1).values
        self.register_buffer("tag_lists", lists[:, : int(allowed.sum(0).max())].clone(), persistent=False)

    @classmethod
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        tagged = settings.tagged(sentences)
        if settings.dictionary is not None:
            listed = list(
                read(
                    settings.dictionary,
                    cleaning_of(sentences),
                    encoding=settings.dictionary_encoding,
                    annotated=True,
                )
            )
            if untagged := next((each for each in listed if each.tags is None), None):
                raise untagged.error(
                    "model.dictionary has no tags here; give trees, CoNLL-U or word/TAG text"
                )
            tagged += listed
        if not tagged:
            raise InputError(
                "the tagger has seen no tags; train on tagged sentences, or set model.dictionary"
            )
        tags = Vocabulary.build((each.tags for each in tagged), unknown=None)
        terminals = Terminals.count(each.words for each in tagged)
        return cls(settings, tags, terminals, _dictionary(tagged, tags, terminals))

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "terminals": self.terminals.to_json()}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        tags = Vocabulary(description["tokens"], None)
        terminals = Terminals.from_json(description["terminals"])
        return cls(settings, tags, terminals, tensors["emissions.smoothing"] / settings.smoothing)

    def stages(self) -> Sequence[Stage]:
        counting = Stage("tagged", "gold", {"kind": "mle"}, epochs=1, select=self.settings.tagged)
        return [Stage()] if self.settings.tagged_sentences == 0 else [counting, Stage()]

    def encode(self, sentences: Sequence[Sentence]) -> CandidateBatch:
        """Some tags of a sentence bind it. All of them do not, since EM leaves those beyond `tagged_sentences`."""
        sentences = [_held(each) if FREE in (each.tags or ()) else each for each in sentences]
        batch = Batch.pad([self.terminals.encode(each.words) for each in sentences], sentences, self.device)
        padding = torch.arange(batch.tokens.shape[1], device=self.device) >= batch.lengths[:, None]
        lists = self.tag_lists[batch.tokens].masked_fill(padding[..., None], self.edge)
        return CandidateBatch(**vars(batch), candidates=lists[..., : int((lists != self.edge).sum(-1).max())])

    def forward(self, batch: CandidateBatch) -> ChainChart:
        order, (size, longest, places) = self.settings.order, batch.candidates.shape
        require_memory(8 * size * longest * places ** (order + 1), self.transitions.logits, batch.lengths)
        tags = pad(batch.candidates, (0, 0, order, 0), value=self.edge)
        histories = tags[:, : longest + 1]  # before each word and after the last: [B, n + 1, places ** order]
        for back in range(1, order):
            newer = tags[:, back : back + longest + 1, None]
            histories = (histories[..., None] * (self.edge + 1) + newer).flatten(2)
        table = self.transitions().view(-1, self.edge + 1)
        moves = histories[:, 1:-1, :, None] * (self.edge + 1) + batch.candidates[:, 1:, None]
        transitions = table.flatten().index_select(0, moves.flatten())
        last = histories[torch.arange(size, device=self.device), batch.lengths]
        return ChainChart(
            transitions.view(size, longest - 1, *[places] * (order + 1)),
            pad(self.emissions(), (0, 0, 0, 1), value=-math.inf)[batch.candidates, batch.tokens[..., None]],
            batch.lengths,
            start=table[-1, batch.candidates[:, 0]],
            end=table[last, self.edge].view(size, *[places] * order),
            order=order,
        )

    def agreeing(self, chart: ChainChart, sentences: Sequence[Sentence]) -> ChainChart:
        """A tag that the dictionary lacks for its word leaves that word free."""
        if not any(each.known for each in sentences):
            return chart
        emissions = chart.weights["emissions"]
        banned = torch.zeros(emissions.shape, dtype=torch.bool, device="cpu")
        for row, each in enumerate(sentences):
            words = self.terminals.encode(each.words)
            for tag, place, _ in each.known.brackets if each.known else ():
                own = self._tags_of[words[place]]
                if tag in self.vocabulary and (number := self.vocabulary.index(tag)) in own:
                    banned[row, place] = True
                    banned[row, place, own.index(number)] = False
        return chart.with_weights(
            chart.weights | {"emissions": emissions.masked_fill(banned.to(self.device), -math.inf)}
        )

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Any]]:
        return super().charts(list(map(_held, sentences)))

    def score(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        """Of the words, and of any given tags."""
        return super().score(list(map(_held, sentences)))

    def footprint(self, decoder: str | None = None) -> Footprint:
        return Footprint(
            word=8 * self.tag_lists.shape[1] ** (self.settings.order + 1), batch=self.emissions.logits.numel()
        )

    def gold(self, batch: CandidateBatch) -> list[Labels | None]:
        paths: list[Labels | None] = []
        for sentence, lists in zip(batch.sentences, batch.candidates.tolist(), strict=True):
            if sentence.tags is None:
                raise sentence.error("the sentence has no tags to count")
            tags = (self.vocabulary.index(tag) if tag in self.vocabulary else -1 for tag in sentence.tags)
            path = tuple(each.index(tag) for tag, each in zip(tags, lists, strict=False) if tag in each)
            paths.append(path if len(path) == len(sentence) else None)
        return paths

    def annotate(self, sentence: Sentence, structure: Labels) -> Sentence:
        words = self.terminals.encode(sentence.words)
        tags = (self._tags_of[word][place] for word, place in zip(words, structure, strict=True))
        pairs = zip(sentence.tags or [FREE] * len(words), self.vocabulary.decode(tags), strict=True)
        return Sentence(sentence.words, [own if tag == FREE else tag for tag, own in pairs])

    @cached_property
    def _tags_of(self) -> list[list[int]]:
        return self.tag_lists.tolist()

    def span_marginals(self, sentences: Sequence[Sentence]) -> Tensor:
        raise InputError("a tagger builds no trees, so it has no span marginals")


def _held(sentence: Sentence) -> Sentence:
    known = Known.of_tags(sentence.tags)
    return replace(sentence, known=known) if known else sentence


def _dictionary(tagged: Sequence[Sentence], tags: Vocabulary, terminals: Terminals) -> Tensor:
    """1 where a word has a tag. A class of unseen words counts the rare words in it that have the tag."""
    table = torch.zeros(len(tags), len(terminals))
    rows = [tag for each in tagged for tag in tags.encode(each.tags or ())]
    table[rows, [terminal for each in tagged for terminal in terminals.encode(each.words)]] = 1
    words, classes = table.split([len(terminals.words), len(terminals.class_parents)], dim=1)
    rare = torch.tensor([terminals.counts[word] <= RARE_COUNT for word in terminals.words])
    classes.index_add_(1, torch.tensor(terminals.word_classes), words * rare if rare.any() else words)
    for child, parent in reversed(list(enumerate(terminals.class_parents))[1:]):
        classes[:, parent] += classes[:, child]
    unlikely = classes.argsort(dim=0, descending=True, stable=True)[_TAGS_OF_AN_UNSEEN_WORD:]
    classes.scatter_(0, unlikely, 0.0)
    return table
