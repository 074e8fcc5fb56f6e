"""What the CRF parsers share: a state and a tag for each word, a loss for any annotation, and a temperature."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn

import torch
from jaxtyping import Float, Int
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from pcfg_torch.base_model import Batch, Data, Model, Stage
from pcfg_torch.chart import BaseChart
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.corpus.known import FREE
from pcfg_torch.corpus.restoring import UNKNOWN_TAG
from pcfg_torch.errors import InputError
from pcfg_torch.models.lexical.unknown_words import Terminals
from pcfg_torch.models.neural.layers import BothWays
from pcfg_torch.models.neural.pretrained import EncoderSettings, PretrainedEncoder

NOTHING = -1
_SHOWN = 0.25  # The share of training sentences that show their tags.
_RARE = 0.7  # In training, a word seen c times is hidden with probability _RARE / (_RARE + c).
_HOTTEST, _FITTED_SENTENCES, _FITTED_LENGTH = 10.0, 1000, 60


@dataclass(frozen=True, kw_only=True)
class CRFBatch(Batch):
    """`tags` are those to learn, and `given` those to read; both have `NOTHING` where there is none."""

    tags: Int[Tensor, "batch length"]
    given: Int[Tensor, "batch length"] | None = None
    gold: Sequence[Any] | None = None  # if every sentence has a whole structure


class CRFSettings(EncoderSettings):
    width: PositiveInt = 128
    layers: PositiveInt = 2
    dropout: float = Field(default=0.3, ge=0, lt=1)
    word_dropout: float = Field(default=0.0, ge=0, lt=1)
    calibrate: bool = True


class CRF(Model):
    """P(structure | words) ∝ exp(its scores / temperature), and each word's tag has a softmax of its own.

    A word's vector is the encoder's, or else the sum of its own and those of its classes, such as its shape and its
    endings. Its tag adds to it, if that is given. Some training sentences show theirs, so that structures follow them.

    A subclass gives `chart_of`, `gold_of` and `expected_score`, and calls `add_tag_vectors` last.
    """

    term: ClassVar[str]  # the name of the structure's share of the loss
    discriminative = True
    takes_tags = True
    max_length = 400
    spellings: Int[Tensor, "terminals depth"]
    hiding: Float[Tensor, " terminals"]

    def __init__(self, settings: Any, terminals: Terminals, tags: Vocabulary, temperature: float) -> None:
        super().__init__(settings, Vocabulary(terminals.names))
        self.terminals, self.tags, width = terminals, tags, settings.width
        self.temperature = temperature
        self.encoder = PretrainedEncoder(settings) if settings.encoder else None
        if self.encoder:
            self.projection = nn.Linear(self.encoder.size, 2 * width)
        else:
            self.register_buffer("spellings", _spellings(terminals), persistent=False)
            hiding = torch.tensor([_RARE / (_RARE + terminals.counts[word]) for word in terminals.words])
            self.register_buffer("hiding", pad(hiding, (0, len(terminals) - len(hiding))), persistent=False)
            self.embeddings = nn.Embedding(len(terminals), width)
            nn.init.normal_(self.embeddings.weight, std=0.3)
        self.dropout = nn.Dropout(settings.dropout)
        self.layers = nn.ModuleList(
            BothWays(2 * width if i or self.encoder else width, width) for i in range(settings.layers)
        )
        self.tagger = nn.Linear(2 * width, len(tags))
        self.given: nn.Parameter | None = None

    def add_tag_vectors(self) -> None:
        self.given = nn.Parameter(
            0.3 * torch.randn(len(self.tags), self.settings.width * (2 if self.encoder else 1))
        )

    @staticmethod
    def inventories(sentences: Sequence[Sentence]) -> tuple[Terminals, Vocabulary]:
        tags = ([tag for tag in _tags_of(each) if tag != FREE] for each in sentences)
        return Terminals.count(each.words for each in sentences), Vocabulary.build(tags)

    def describe(self) -> dict[str, Any]:
        own = {
            "terminals": self.terminals.to_json(),
            "tags": self.tags.tokens,
            "temperature": self.temperature,
        }
        return super().describe() | own

    def word_axes(self) -> Mapping[str, Sequence[int]]:
        return {} if self.encoder else {"embeddings.weight": [0]}

    # What a subclass supplies

    def chart_of(self, batch: Batch, states: Float[Tensor, "batch n 2*width"]) -> Any:
        raise NotImplementedError

    def gold_of(self, sentences: Sequence[Sentence]) -> Sequence[Any] | None:
        """The structures for the chart, with None for one that it lacks; None unless every sentence has one."""
        raise NotImplementedError

    def expected_score(self, chart: Any, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        """Under the teachers' marginals."""
        raise NotImplementedError

    def other_terms(self, batch: CRFBatch, states: Tensor) -> dict[str, Float[Tensor, " batch"]]:
        return {}

    # The network

    def encode(self, sentences: Sequence[Sentence]) -> CRFBatch:
        batch = Batch.pad([self.terminals.encode(each.words) for each in sentences], sentences, self.device)
        rows = [
            [NOTHING if tag == FREE else self.tags.index(tag) for tag in _tags_of(each)] for each in sentences
        ]
        gold = self.gold_of(sentences)
        given = self._given(sentences) if gold is None else None
        return CRFBatch(**vars(batch), tags=self._padded(rows, sentences), given=given, gold=gold)

    def _given(self, sentences: Sequence[Sentence]) -> Int[Tensor, "batch length"] | None:
        """A tag that training never saw leaves its word free."""
        if not any(rows := [each.tags if each.tree is None else None for each in sentences]):
            return None
        numbers = {tag: i for i, tag in enumerate(self.tags.tokens)}
        return self._padded([[numbers.get(tag, NOTHING) for tag in row or ()] for row in rows], sentences)

    def _padded(
        self, rows: Sequence[list[int]], sentences: Sequence[Sentence]
    ) -> Int[Tensor, "batch length"]:
        longest = max(map(len, sentences))
        return torch.tensor([row + [NOTHING] * (longest - len(row)) for row in rows], device=self.device)

    def _words(self, batch: Batch) -> Float[Tensor, "batch n inputs"]:
        if self.encoder:
            return self.projection(self.encoder(batch.sentences))
        parts = self.spellings[batch.tokens]
        if self.training:  # Rare words stand in for unseen ones, which have only their classes.
            hiding = self.hiding[batch.tokens]
            parts[..., 0].masked_fill_(torch.rand_like(hiding) < hiding, NOTHING)
        return (self.embeddings(parts.clamp(min=0)) * (parts != NOTHING)[..., None]).sum(2)

    def read(self, batch: Batch) -> Float[Tensor, "batch n 2*width"]:
        """The state at each word; zeros in the padding."""
        states = self._words(batch)
        if self.training and self.settings.word_dropout:
            states = states * (torch.rand_like(states[..., :1]) >= self.settings.word_dropout)
        if (given := getattr(batch, "given", None)) is not None and self.given is not None:
            states = states + self.given[given.clamp(min=0)] * (given != NOTHING)[..., None]
        for layer in self.layers:
            states = layer(self.dropout(states), batch.lengths)
        return self.dropout(states)

    def forward(self, batch: Batch, states: Tensor | None = None) -> Any:
        return self.chart_of(batch, self.read(batch) if states is None else states)

    # Training

    def stages(self) -> Sequence[Stage]:
        def cool(_: Data) -> None:
            self.temperature = 1.0

        last = [Stage("calibration", epochs=0, prepare=self.calibrate)] * self.settings.calibrate
        return [Stage(objective="gold", prepare=cool), *last]

    def loss(self, batch: CRFBatch, objective: str = "gold") -> dict[str, Float[Tensor, " batch"]]:
        """-log P(annotation | words). It is infinite for a whole tree with a label that training never saw.

        "gold" is of whole structures, and "marginal" of what is `known`: some parts, or a teacher's marginals.
        """
        if objective not in ("gold", "marginal"):
            raise InputError(f"a CRF's objectives are gold and marginal, not {objective!r}")
        if objective == "gold" and batch.gold is None:
            raise InputError(f"this loss needs each sentence's gold {self.outputs[0]}")
        if objective == "marginal" and all(
            each.known is None and (each.tree or each.heads or not each.tags) for each in batch.sentences
        ):
            raise InputError(
                "a CRF gives words no probability, so with nothing `known` its only objective is gold"
            )
        gold = batch.tags
        learnt, given = gold != NOTHING, None
        if self.training and self.given is not None:
            shown = torch.rand(len(gold), 1, device=self.device) < _SHOWN
            given, learnt = gold.masked_fill(~shown, NOTHING), learnt & ~shown
        states = self.read(replace(batch, given=given))
        tags = self.tagger(states).log_softmax(-1).gather(2, gold.clamp(min=0)[..., None])[..., 0]
        chart = self.chart_of(batch, states)
        terms = {self.term: self._structure_loss(chart, batch, objective), "tags": -(tags * learnt).sum(1)}
        terms |= self.other_terms(batch, states)
        first, *others = terms.values()
        return {"loss": sum(others, first), **terms}

    def _structure_loss(
        self, chart: BaseChart[Any], batch: CRFBatch, objective: str
    ) -> Float[Tensor, " batch"]:
        if objective == "gold":
            return -chart.log_prob(batch.gold or ())
        taught = [each.known is not None and each.known.is_taught for each in batch.sentences]
        if not any(taught):
            return self.conditional_loss(chart, batch.sentences)
        # The teacher's `cross_entropy` with this chart, whatever kind of chart the teacher has.
        crossed = chart.log_partition - self.expected_score(chart, batch.sentences)
        if all(taught):
            return crossed
        return crossed.where(
            torch.tensor(taught, device=self.device), self.conditional_loss(chart, batch.sentences)
        )

    @torch.no_grad()
    def calibrate(self, data: Data) -> None:
        """Raise the temperature to where dev's gold structures are likeliest (Guo and others 2017)."""
        from scipy.optimize import minimize_scalar

        usable = [
            each for each in data.dev if len(each) <= _FITTED_LENGTH and any(self.gold_of([each]) or ())
        ]
        self.temperature, training = 1.0, self.training
        self.eval()
        batches = map(self.encode, data.batches(usable[:: 1 + len(usable) // _FITTED_SENTENCES]))
        charts = [(self(batch), batch.gold) for batch in batches]
        self.train(training)

        def loss(log_temperature: float) -> float:
            scale = math.exp(-log_temperature)
            warmed = (
                (c.with_weights({k: scale * w for k, w in c.weights.items()}), gold) for c, gold in charts
            )
            return -sum(chart.log_prob(gold).sum().item() for chart, gold in warmed)

        if charts:
            best = minimize_scalar(loss, bounds=(0, math.log(_HOTTEST)), options={"xatol": 0.01})
            self.temperature = round(math.exp(best.x), 2) if best.fun < loss(0) else 1.0

    # Tags

    def tag_log_probs(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch n tags"]:
        """Given the words alone."""
        bare = [Sentence(each.words, original=each.original, kept=each.kept) for each in sentences]
        return self.tagger(self.read(self.encode(bare))).log_softmax(-1)

    def of_given_tags(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        if (given := self._given(sentences)) is None:
            return self.tagger.weight.new_zeros(len(sentences))
        logs = self.tag_log_probs(sentences).gather(2, given.clamp(min=0)[..., None])[..., 0]
        return logs.masked_fill(given == NOTHING, 0).sum(1)

    def tagged(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        """With each word's likeliest tag, unless its tag is given."""
        best = self.tag_log_probs(sentences).argmax(-1).tolist() if sentences else []
        names = [UNKNOWN_TAG if tag == self.tags.unknown else tag for tag in self.tags]
        found = []
        for each, row in zip(sentences, best, strict=True):
            pairs = zip(each.tags or [FREE] * len(each), row, strict=False)
            found.append(Sentence(each.words, [names[own] if tag == FREE else tag for tag, own in pairs]))
        return found

    def export(self, top: int | None = None) -> NoReturn:
        raise InputError(
            "a CRF scores structures given their words and is no grammar, so it has no rules to give, "
            "and no next words or samples"
        )


def _tags_of(sentence: Sentence) -> Sequence[str]:
    return sentence.tree.tags() if sentence.tree else sentence.tags or ()


def _spellings(terminals: Terminals) -> Int[Tensor, "terminals depth"]:
    """Each terminal and then its ever more general classes, then `NOTHING`."""
    first, classes = len(terminals.words), [[len(terminals.words)]]
    for index, parent in enumerate(terminals.class_parents[1:], 1):
        classes.append([first + index, *classes[parent]])
    rows = [[word, *classes[index]] for word, index in enumerate(terminals.word_classes)] + classes
    depth = max(map(len, rows))
    return torch.tensor([row + [NOTHING] * (depth - len(row)) for row in rows])
