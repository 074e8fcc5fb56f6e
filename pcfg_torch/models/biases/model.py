"""A model's set of biases, and when each acts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import pydantic
from jaxtyping import Float
from torch import Tensor, nn

from pcfg_torch.base_model import Batch, Model, Parse, Settings, model_input
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.models.biases.arcs import ClosedClass, FunctionSide, Length, LengthSettings, Predicates
from pcfg_torch.models.biases.base import Bias, BiasSettings, Part
from pcfg_torch.models.biases.punctuation import Punctuation, find_breaks
from pcfg_torch.models.biases.spans import Branching, Edges, SidedSettings
from pcfg_torch.models.biases.tag_rules import RuleSettings, TagRules
from pcfg_torch.models.biases.text import Text

KINDS: dict[str, type[Bias]] = {
    "length": Length,
    "closed_class": ClosedClass,
    "function_side": FunctionSide,
    "predicates": Predicates,
    "rules": TagRules,
    "edges": Edges,
    "branching": Branching,
    "punctuation": Punctuation,
}


class BiasSection(pydantic.BaseModel):
    """A config's `model.biases`. One that is None is off."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    length: LengthSettings | None = None
    closed_class: BiasSettings | None = None
    function_side: BiasSettings | None = None
    predicates: BiasSettings | None = None
    rules: RuleSettings | None = None
    edges: SidedSettings | None = None
    branching: SidedSettings | None = None
    punctuation: BiasSettings | None = None


class BiasedSettings(Settings):
    """Adds the key `biases`. `parts` names what the model's chart can score, in order of preference."""

    parts: ClassVar[tuple[Part, ...]] = ("spans", "arcs")
    biases: BiasSection | None = None

    @property
    def tagged(self) -> bool:
        """Whether the model's tokens are classes of words."""
        return self.reads_tags

    def chosen_biases(self) -> dict[str, Any]:
        return {name: each for name, each in self.biases or () if each is not None}

    @pydantic.model_validator(mode="after")
    def _check_biases(self) -> Self:
        for name in self.chosen_biases():
            if set(self.parts).isdisjoint(KINDS[name].parts):
                raise ValueError(f"the bias {name} scores {KINDS[name].parts[0]}, and this model has none")
            if name == "rules" and not self.tagged:
                raise ValueError("the bias rules is between tags, and this model reads only words")
        return self


class Biases(nn.ModuleDict):
    """The sum of the biases that act now, in training or in parsing. None acts in a likelihood."""

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        chosen = settings.chosen_biases() if isinstance(settings, BiasedSettings) else {}
        super().__init__({name: KINDS[name](each, vocabulary) for name, each in chosen.items()})
        self._parts = {name: next(p for p in settings.parts if p in KINDS[name].parts) for name in chosen}
        self._size, self._tagged = len(vocabulary), bool(chosen) and settings.tagged
        self.act_in_parsing = any(each.parsing for each in chosen.values())
        self.progress, self.parsing = 1.0, False

    def fit(self, sentences: Sequence[Sentence], rows: Sequence[Sequence[int]]) -> None:
        """Gather what the biases need from the training sentences and their token numbers."""
        text = Text(sentences, rows, self._size, self._tagged)
        for bias in self._modules.values():
            assert isinstance(bias, Bias)
            bias.fit(text)

    def prepare(self, batch: Batch) -> Batch:
        """The batch with what the biases need of it, so that each step does not find that again."""
        if "punctuation" not in self:
            return batch
        return replace(batch, breaks=find_breaks(batch.sentences, batch.tokens.device))

    def spans(self, batch: Batch) -> Float[Tensor, "batch n+1 n+1"] | None:
        """Scores for spans of two words or more."""
        if not (scores := [weight * bias.spans(batch) for weight, bias in self._acting("spans")]):
            return None
        size, n = batch.tokens.shape
        return sum(scores[1:], scores[0]).expand(size, n + 1, n + 1).triu(2)

    def arcs(self, batch: Batch) -> tuple[Float[Tensor, "batch n n"], Float[Tensor, "batch n"]] | None:
        """Scores by head and dependent, and by root."""
        if not (scores := [[weight * x for x in bias.arcs(batch)] for weight, bias in self._acting("arcs")]):
            return None
        size, n = batch.tokens.shape
        arcs, root = (sum(each[1:], each[0]) for each in zip(*scores, strict=True))
        return arcs.expand(size, n, n), root.expand(size, n)

    def _acting(self, part: Part) -> Iterator[tuple[float, Any]]:
        for name, scored in self._parts.items():
            bias: Any = self[name]
            if scored == part and (
                bias.settings.parsing if self.parsing else self.training and bias.settings.training
            ):
                yield bias.settings.weight_at(1.0 if self.parsing else self.progress), bias


class BiasedModel(Model):
    """A model whose `forward` adds `self.biases.spans(batch)` or `self.biases.arcs(batch)` to its chart.

    A subclass with a `build` of its own calls `model.biases.fit` there.
    """

    Settings = BiasedSettings

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.biases = Biases(settings, vocabulary)

    @classmethod
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        model = super().build(settings, sentences)
        rows = [model.vocabulary.encode(model_input(sentence, settings)) for sentence in sentences]
        model.biases.fit(sentences, rows)
        return model

    @property
    def progress(self) -> float:
        return self.biases.progress

    @progress.setter
    def progress(self, fraction: float) -> None:
        self.biases.progress = fraction

    def encode(self, sentences: Sequence[Sentence]) -> Any:
        return self.biases.prepare(super().encode(sentences))

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Any]]:
        with self._parsing():
            return iter(list(super().charts(sentences)))

    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """Biases that act in parsing share a sentence's probability among its trees, and leave it as it is."""
        found = super().nbest(sentences, k)
        if not (sentences and self.biases.act_in_parsing):
            return found
        plain = self(batch := self.encode(sentences)).log_partition
        with self._parsing():
            shifts = (plain - self(batch).log_partition).tolist()
        return [
            [each._replace(log_probability=each.log_probability + shift) for each in row]
            for row, shift in zip(found, shifts, strict=True)
        ]

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        before, self.biases.parsing = self.biases.parsing, True
        try:
            yield
        finally:
            self.biases.parsing = before
