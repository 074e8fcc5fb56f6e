"""The contract between a model and everything that trains, stores and runs it.

The smallest model defines `Settings`, `__init__(settings, vocabulary)` and `forward`. Every other method has
a default that rests on those three.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pydantic
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pcfg_torch.base_model.records import Annotation, Batch, Parse, Settings, Stage, Terms, model_input
from pcfg_torch.chart import BaseChart, BilexicalChart, Chart, HeadedChart, LexicalizedChart, SpanChart
from pcfg_torch.chart.agreeing import agreeing
from pcfg_torch.chart.cky.chains import by_sentence, constituent_marginals, label_marginals
from pcfg_torch.chart.cky.labelling import NumberedSymbols
from pcfg_torch.chart.cky.marking import origins
from pcfg_torch.corpus import Cleaning, Sentence, Tree, Vocabulary
from pcfg_torch.corpus.cleaning import cleaning_of
from pcfg_torch.corpus.known import Known
from pcfg_torch.errors import InputError
from pcfg_torch.kernels.budget import CACHED_NUMBERS, Footprint
from pcfg_torch.optim.tables import Table

if TYPE_CHECKING:
    from pcfg_torch.grammars.grammar import Grammar
    from pcfg_torch.language import LanguageModel


def _keeping_cleaning(build: Any) -> Any:
    """Whichever class defines `build`, a model with no cleaning of its own takes that of its sentences."""

    @functools.wraps(build)
    def keeping(cls: Any, settings: Any, sentences: Any, *more: Any, **named: Any) -> Model:
        if (model := build(cls, settings, sentences, *more, **named)).cleaning == Cleaning():
            model.cleaning = cleaning_of(sentences)
        return model

    return keeping


class Model(nn.Module):
    """A module from a batch to a chart."""

    Settings: ClassVar[type[pydantic.BaseModel]] = Settings
    default_optimizer: ClassVar[str] = "adam"
    outputs: ClassVar[tuple[Annotation, ...]] = ("tree",)  # What `parse` fills in, and evaluation scores.
    decoders: ClassVar[tuple[str, ...]] = ("viterbi", "mbr")  # The first is the default.
    max_length: int = 500  # Longer sentences are refused before any chart is allocated.
    batch_cells: int = 20_000  # Training's default budget of spans in a batch; lower it when cells are large.
    # How much of the stage is done, from 0 to 1, for whatever anneals. Training sets it.
    progress: float = 1.0
    # True if the chart weighs trees given the words, as a CRF's does; False if it gives the probability of
    # both. None leaves `loss` to tell from the chart.
    discriminative: bool | None = None
    takes_tags: ClassVar[bool] = False  # Whether a model of words is held to any tags that a sentence has.
    whole_trees_only: ClassVar[bool] = False  # If so, a teacher parses the other sentences for it.
    # Stored, so that new text is treated as the old was. They come from the config, or the training sentences.
    cleaning: Cleaning = Cleaning()
    default_decoder: str | None = None

    def __init__(self, settings: Any, vocabulary: Vocabulary | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary: Any = vocabulary

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(build := vars(cls).get("build"), classmethod):
            cls.build = classmethod(_keeping_cleaning(build.__func__))  # type: ignore[method-assign, assignment]

    @property
    def device(self) -> torch.device:
        tensor = next(itertools.chain(self.parameters(), self.buffers()), None)
        return torch.device("cpu") if tensor is None else tensor.device

    @property
    def known_generative(self) -> bool:
        """Whether the model says that it is not discriminative, or has only probability tables."""
        if self.discriminative is not None:
            return not self.discriminative
        tables = {id(each.logits) for each in self.modules() if isinstance(each, Table)}
        return all(id(each) in tables for each in self.parameters())

    @property
    def scores_are_probabilities(self) -> bool:
        """Whether `score` and `nbest` give log-probabilities, and not the logs of unnormalized weights."""
        return True

    # Building and storing

    @classmethod
    @_keeping_cleaning
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        """A new model for a training corpus, on the CPU. Called once a restart, after torch is seeded."""
        return cls(settings, Vocabulary.build(model_input(sentence, settings) for sentence in sentences))

    def describe(self) -> dict[str, Any]:
        """What `restore` needs beside the settings and the `state_dict`, as JSON. Called at every save."""
        return {"tokens": list(self.vocabulary.tokens), "unknown": self.vocabulary.unknown}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """A model of the stored shape, on the CPU. The caller then loads `tensors` as its `state_dict`."""
        return cls(settings, Vocabulary(description["tokens"], description["unknown"]))

    def word_axes(self) -> Mapping[str, Sequence[int]]:
        """The tensors of the `state_dict` that have an entry for each word, with the axes that run over words.

        Word vectors and another run's weights are placed by it. By default, they are the axes that grow when
        the model is restored with one more word: a size alone may equal the vocabulary's by chance.
        """
        own = self.state_dict()
        try:
            description = dict(self.describe())
            description["tokens"] = [*description["tokens"], "\0"]
            with torch.random.fork_rng(devices=[]):
                larger = self.restore(self.settings, description, own).state_dict()
            sizes = {name: list(zip(own[name].shape, larger[name].shape, strict=True)) for name in own}
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"cannot tell which weights of {type(self).__name__} belong to words; define its word_axes"
            ) from error
        grown = {name: [axis for axis, (a, b) in enumerate(pairs) if a != b] for name, pairs in sizes.items()}
        return {name: axes for name, axes in grown.items() if axes}

    # Training

    def stages(self) -> Sequence[Stage]:
        """The plan of training. It must depend on the settings alone, since a resumed run asks again."""
        return [Stage()]

    def encode(self, sentences: Sequence[Sentence]) -> Any:
        """A batch on the model's device. Training reuses it throughout a stage, so draw nothing at random."""
        rows = [self.vocabulary.encode(model_input(sentence, self.settings)) for sentence in sentences]
        return Batch.pad(rows, sentences, self.device)

    def forward(self, batch: Any) -> BaseChart[Any]:
        """The chart of a batch."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(batch), which returns a chart")

    def __call__(self, batch: Any, *more: Any, **named: Any) -> Any:
        """The chart of `forward`, with only the structures that agree with what is `known` of each sentence."""
        return self.agreeing(super().__call__(batch, *more, **named), getattr(batch, "sentences", ()))

    def agreeing(self, chart: Any, sentences: Sequence[Sentence]) -> Any:
        if not any(each.known for each in sentences):
            return chart
        return agreeing(
            chart, [each.known or Known() for each in sentences], lambda: self.chart_labels(chart)
        )

    def loss(self, batch: Any, objective: str = "marginal") -> Any:
        """Each sentence's negative log-likelihood: of all that agree with what is known, the best, or the gold one.

        An override returns a tensor [batch], or a mapping of names to such tensors. There "loss" is
        minimized, "nll" is a negative log-likelihood or a bound on one, and the rest are only logged.
        Perplexity comes from "nll", so an override that returns a plain tensor has none.
        """
        if objective == "marginal" and self.discriminative and any(each.known for each in batch.sentences):
            return self.conditional_loss(super().__call__(batch), batch.sentences)
        if objective == "marginal":
            return -self(batch).log_partition
        if objective == "viterbi":
            return -self(batch).max_score
        if objective == "gold":
            return -self._gold_log_probability(self(batch), self.gold(batch))
        raise InputError(f"{type(self).__name__} has no objective {objective!r}")

    def conditional_loss(
        self, chart: BaseChart[Any], sentences: Sequence[Sentence]
    ) -> Float[Tensor, " batch"]:
        """-log P(what is known | words), from the chart of all structures."""
        return (chart.log_partition64 - self.agreeing(chart, sentences).log_partition64).to(chart.dtype)

    def _gold_log_probability(self, chart: BaseChart[Any], gold: Any) -> Float[Tensor, " batch"]:
        """Of the structure with its words, or for a discriminative model, given them."""
        if self.known_generative or any(isinstance(each, Table) and each.claimed for each in self.modules()):
            return chart.score(gold)
        if self.discriminative or isinstance(chart, SpanChart):  # Span scores alone generate no words.
            return chart.log_prob(gold)
        # No sentence has a probability over 1, so weights that sum to more are not normalized.
        unnormalized, scores = chart.log_partition > 0, chart.score(gold)
        return torch.where(unnormalized, chart.log_prob(gold), scores) if unnormalized.any() else scores

    def loss_terms(self, batch: Any, objective: str = "marginal") -> Terms:
        """`loss` in one form, whichever it returns."""
        found = self.loss(batch, objective)
        if not isinstance(found, Mapping):
            shipped = getattr(self.loss, "__module__", "").startswith("pcfg_torch.")
            return Terms(found, found if shipped else None, {})
        if "loss" not in found:
            raise InputError(
                f"{type(self).__name__}.loss returned {list(found)}; name the term to minimize 'loss'"
            )
        return Terms(found["loss"], found.get("nll"), {k: v for k, v in found.items() if k != "loss"})

    def gold(self, batch: Any) -> Any:
        """The batch's gold structures, in the form that its chart's `score` takes."""
        raise InputError(
            f"{type(self).__name__} does not learn from gold trees; use another optimizer than mle"
        )

    # Using. Callers set eval mode and no_grad, and batch by length. Sentences come with no tree or heads,
    # and with tags only if the model reads tags or the user asked for them to be used.

    def footprint(self, decoder: str | None = None) -> Footprint:
        """What a decoder, or else any query, holds in memory. Inference sizes its batches by it."""
        return Footprint(span=CACHED_NUMBERS // self.batch_cells)

    def score(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        """The log of the summed weight of each sentence's parses (see `scores_are_probabilities`), or `-inf`."""
        if not sentences:
            return torch.empty(0, device=self.device)
        found = self.loss(batch := self.encode(sentences), "marginal")
        if not isinstance(found, Mapping):
            return -found
        return -found["nll"] if "nll" in found else self(batch).log_partition

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        """Each sentence with its `outputs` filled in; None where there is no parse."""
        parses: list[Sentence | None] = [None] * len(sentences)
        for rows, chart in self.charts(sentences):
            for row, found in zip(rows, getattr(chart, decoder or self.decoders[0])(), strict=True):
                parses[row] = None if found is None else self.annotate(sentences[row], found)
        return parses

    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """Each sentence's `k` best derivations, best first; fewer when fewer exist."""
        parses: list[list[Parse]] = [[] for _ in sentences]
        for rows, chart in self.charts(sentences):
            totals = chart.log_partition.tolist()
            for structures in itertools.zip_longest(*chart.topk(k)):
                scores = chart.score(structures).tolist()
                for row, found, score, total in zip(rows, structures, scores, totals, strict=True):
                    if found is not None:
                        parsed = self.annotate(sentences[row], found)
                        parses[row].append(Parse(parsed, score, math.exp(score - total)))
        return parses

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], BaseChart[Any]]]:
        """The charts that parsing reads, each with the positions of its sentences."""
        if sentences:
            yield list(range(len(sentences))), self(self.encode(sentences))

    def annotate(self, sentence: Sentence, structure: Any) -> Sentence:
        """The sentence with its `outputs` read off one of its chart's structures."""
        return Sentence(sentence.words, sentence.tags, structure.to_tree(sentence.words, self.symbols()))

    def span_marginals(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch start end"]:
        """The probability that the tree which the user sees has a phrase, or a tag, over each span."""
        parts = []
        for rows, chart in self.charts(sentences):
            labels = self.chart_labels(chart) or ()
            found = chart.span_marginals if all(labels) else constituent_marginals(chart, labels)
            parts.append((rows, found))
        return by_sentence(parts, list(map(len, sentences)))

    def labelled_marginals(
        self, sentences: Sequence[Sentence]
    ) -> dict[str, Float[Tensor, "batch start end"]]:
        """The same for each label that such trees have, at any depth of a unary chain."""
        parts: dict[str, list[tuple[list[int], Tensor]]] = {}
        for rows, chart in self.charts(sentences):
            if (labels := self.chart_labels(chart)) is None:
                raise InputError("this model gives its spans no labels; ask for its span marginals")
            for label, found in label_marginals(chart, labels).items():
                parts.setdefault(label, []).append((rows, found))
        return {label: by_sentence(each, list(map(len, sentences))) for label, each in parts.items()}

    def arc_marginals(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch head dependent"]:
        """The probability of each arc, with the roots on the diagonal; 0 where a fallback grammar has no heads."""
        if "heads" not in self.outputs:
            raise InputError("this model gives no heads, so it has no arc marginals")
        parts = []
        for rows, chart in self.charts(sentences):
            found = getattr(chart, "arc_marginals", None)
            parts.append((rows, chart.log_partition.new_zeros(len(rows), 1, 1) if found is None else found))
        return by_sentence(parts, [len(each) - 1 for each in sentences])

    def symbols(self) -> Sequence[str]:
        """The names of the chart's symbols, for the default `annotate`."""
        return NumberedSymbols()

    def labels_of(self, symbol: str) -> Sequence[str]:
        """The labels of the nodes that `annotate` makes of a symbol: none for a helper of binarization."""
        return (symbol,) if symbol else ()

    def chart_labels(self, chart: BaseChart[Any]) -> list[Sequence[str]] | None:
        """Those of each symbol of a chart; None if its spans have no symbols."""
        if not isinstance(chart, Chart | HeadedChart | LexicalizedChart | BilexicalChart):
            return None
        names = self.symbols()
        return [self.labels_of(names[symbol]) for symbol in origins(chart)]

    def phrase_labels(self) -> Collection[str]:
        """Those that a partial tree may have right above a word without their being its tag."""
        names = self.symbols()
        return (
            () if isinstance(names, NumberedSymbols) else {x for name in names for x in self.labels_of(name)}
        )

    def why_no_parse(self, sentence: Sentence) -> str | None:
        """The cause, for the warning about a sentence with no parse: a word that the grammar lacks, say."""
        return None

    def export(self, top: int | None = None) -> Grammar:
        """The model as readable rules: the `top` heaviest of each symbol, or all."""
        raise InputError(
            f"{type(self).__name__} is not a context-free grammar, so it has no rules to give, "
            "and no next words or samples"
        )

    def language_model(self) -> LanguageModel:
        """The model's distribution over sentences, for next words and samples. By default, that of `export`."""
        from pcfg_torch.language import LanguageModel

        def read(tokens: Sequence[str]) -> list[int]:
            return self.encode([Sentence(tokens, tokens)]).tokens[0].tolist()

        return LanguageModel.from_grammar(self.export(), self.vocabulary, read, self.device)

    @torch.no_grad()
    def sample(
        self, count: int, max_length: int = 100, generator: torch.Generator | None = None
    ) -> list[Tree]:
        """Sentences of at most `max_length` words drawn from the model, with their trees."""
        return self.language_model().sample(count, max_length, generator, trees=True).trees or []
