"""The full grammar in Chomsky normal form, for inside-outside EM (Lari and Young 1990)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import pydantic
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pcfg_torch.base_model import Annotation, Batch, Parse, model_input
from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.corpus.known import Known
from pcfg_torch.corpus.tree import TOP
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.export import dense_grammar, symbol_names
from pcfg_torch.grammars.grammar import Grammar
from pcfg_torch.language import LanguageModel
from pcfg_torch.models.biases.model import BiasedModel, BiasedSettings, Biases
from pcfg_torch.models.pcfg.labels import GoldLabels
from pcfg_torch.models.pcfg.projection import project
from pcfg_torch.optim.tables import Table
from pcfg_torch.rules import DenseRules
from pcfg_torch.storage.models import load

_MAX_RULES = 2**30


class PCFGSettings(BiasedSettings):
    parts = ("spans",)
    nonterminals: int = pydantic.Field(default=16, ge=1)
    preterminals: int = pydantic.Field(default=32, ge=1)
    input: Literal["words", "tags"] = "words"
    min_count: int = pydantic.Field(default=1, ge=1)
    vocabulary_size: int | None = pydantic.Field(default=None, ge=1)
    init: str = "random"  # Or "uniform", or the path of a run folder, model or grammar file.
    noise: float = pydantic.Field(default=0.01, ge=0, le=1)  # The random share of an informed start.
    constraints: Literal["none", "brackets", "labels"] = "none"

    @property
    def reads_tags(self) -> bool:
        return self.input == "tags"

    @property
    def supervision(self) -> tuple[Annotation, ...]:
        return () if self.constraints == "none" else ("tree",)

    @property
    def default_protocol(self) -> str:
        return "labelled" if self.constraints == "labels" else "klein2004"


@dataclass(frozen=True)
class ConstrainedBatch(Batch):
    """A batch with the whole labelled trees that its sentences must have."""

    trees: Sequence[SpanTree | None] = ()


class PCFG(BiasedModel):
    """Every rule A → B C and T → word, with its own probability. One-word sentences parse too.

    Call it on token indices `[batch, length]`, with `lengths` if they are padded, on lists of indices, or on
    a `Batch`. It returns their `Chart`.
    """

    Settings = PCFGSettings
    default_optimizer = "em"

    def __init__(
        self,
        nonterminals: int,
        preterminals: int,
        vocab_size: int,
        init: Literal["random", "uniform"] = "random",
    ) -> None:
        if init not in ("random", "uniform"):
            raise ValueError(
                f"init must be random or uniform, not {init!r}; for another start, call start_from"
            )
        if vocab_size < 1:
            raise ValueError(f"vocab_size must be at least 1, not {vocab_size}")
        settings = PCFGSettings(nonterminals=nonterminals, preterminals=preterminals, init=init)
        # Until a real vocabulary is assigned, words go by their numbers.
        super().__init__(settings, Vocabulary(map(str, range(vocab_size)), unknown=None))
        size = nonterminals + preterminals
        if nonterminals * size**2 > _MAX_RULES:
            raise InputError(
                f"a dense grammar this large has {nonterminals * size**2:,} rules; lower model.nonterminals "
                "or model.preterminals, or use the kind low_rank"
            )
        draw = torch.randn if init == "random" else torch.zeros
        self.root = Table(draw(size))
        self.binary = Table(draw(nonterminals, size, size), dims=2)
        self.emissions = Table(draw(preterminals, vocab_size))
        self.names = symbol_names(nonterminals, preterminals)

    @classmethod
    def build(cls, settings: PCFGSettings, sentences: Sequence[Sentence]) -> Self:
        tokens = (model_input(sentence, settings) for sentence in sentences)
        vocabulary = Vocabulary.build(tokens, settings.min_count, settings.vocabulary_size)
        sizes, labels = (settings.nonterminals, settings.preterminals), None
        if settings.constraints == "labels":
            labels = GoldLabels.of(sentence.tree for sentence in sentences if sentence.tree)
            sizes = labels.nonterminals, len(labels.names) - labels.nonterminals
        model = cls(*sizes, len(vocabulary), "uniform" if settings.init == "uniform" else "random")
        model.settings, model.vocabulary = settings, vocabulary
        model.biases = Biases(settings, vocabulary)
        model.biases.fit(sentences, [vocabulary.encode(model_input(each, settings)) for each in sentences])
        model.names = labels.names if labels else model.names
        if settings.init not in ("random", "uniform"):
            if labels:
                raise InputError(
                    "model.constraints=labels fixes every tree, so model.init would have no effect"
                )
            try:
                earlier = load(settings.init)
            except InputError as error:
                raise InputError(
                    f"model.init must be random, uniform, a model or a grammar: {error}"
                ) from None
            model.start_from(earlier.export(), settings.noise)
        return model

    @torch.no_grad()
    def start_from(self, grammar: Grammar, noise: float = 0.01) -> None:
        """Take on a grammar's probabilities, mixed with a share `noise` of the present ones.

        A grammar with too many symbols has its rarest merged. EM never revives a rule of probability 0, so
        without noise it stays within the grammar's rules and words.
        """
        sizes = len(self.binary.logits), len(self.emissions.logits)
        names, *counts = project(grammar, *sizes, self.vocabulary, self.settings.reads_tags)
        for table, values in zip((self.root, self.binary, self.emissions), counts, strict=True):
            table.logits.copy_(table())
            present = table.logits.exp()
            table.fit((1 - noise) * table.estimate(values.to(present)).exp() + noise * present)
        self.names = names

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "names": self.names}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        preterminals, words = tensors["emissions.logits"].shape
        model = cls(len(tensors["binary.logits"]), preterminals, words, "uniform")
        model.settings, model.names = settings, description["names"]
        model.vocabulary = Vocabulary(description["tokens"], description["unknown"])
        model.biases = Biases(settings, model.vocabulary)
        return model

    def encode(self, sentences: Sequence[Sentence]) -> Batch:
        batch = super().encode(sentences)
        if self.settings.constraints == "none" or not any(sentence.tree for sentence in sentences):
            return batch
        if self.settings.constraints == "labels":
            labels = GoldLabels(self.names, len(self.binary.logits))
            trees = [labels.encode(each.tree) if each.tree else None for each in sentences]
            return ConstrainedBatch(**vars(batch), trees=trees)
        bracketed = [
            replace(each, known=Known.of_brackets(each.tree)) if each.tree else each for each in sentences
        ]
        return replace(batch, sentences=bracketed)

    def forward(
        self,
        batch: Batch | Int[Tensor, "batch length"] | Sequence[Sequence[int]],
        lengths: Int[Tensor, " batch"] | Sequence[int] | None = None,
    ) -> Chart:
        if isinstance(batch, Tensor):
            batch = self._checked(batch, lengths)
        elif not isinstance(batch, Batch):
            padded = Batch.pad(batch)
            batch = self._checked(padded.tokens, padded.lengths)
        return self._chart(batch, self.emissions())

    def gold(self, batch: Batch) -> Sequence[SpanTree | None]:
        if not isinstance(batch, ConstrainedBatch):
            raise InputError("a pcfg learns from gold trees only with model.constraints=labels")
        return batch.trees

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        if decoder != "mbr" or not sentences:
            return super().parse(sentences, decoder)
        trees = self._lenient_chart(sentences).mbr(labelled=True)
        return [tree and self.annotate(each, tree) for each, tree in zip(sentences, trees, strict=True)]

    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """The trees of a sentence with an unseen word are ranked, but like it they have no probability."""
        ranked = zip(super().nbest(sentences, k), self.score(sentences).tolist(), strict=True)
        return [
            found if score > -math.inf else [each._replace(log_probability=score) for each in found]
            for found, score in ranked
        ]

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Chart]]:
        if sentences:
            yield list(range(len(sentences))), self._lenient_chart(sentences)

    def annotate(self, sentence: Sentence, structure: SpanTree) -> Sentence:
        tree = structure.to_tree(sentence.words, self.names)
        is_binarized = self.settings.constraints == "labels"
        return Sentence(sentence.words, sentence.tags, GoldLabels.unbinarize(tree) if is_binarized else tree)

    def labels_of(self, symbol: str) -> Sequence[str]:
        return GoldLabels.labels_of(symbol) if self.settings.constraints == "labels" else (symbol,)

    def labelled_marginals(
        self, sentences: Sequence[Sentence]
    ) -> dict[str, Float[Tensor, "batch start end"]]:
        found = super().labelled_marginals(sentences)
        if self.settings.constraints == "labels":  # `annotate` puts TOP over every tree
            top = torch.zeros_like(spans := self.span_marginals(sentences))
            whole = range(len(sentences)), 0, [len(each) for each in sentences]
            top[whole] = (spans[whole] > 0).to(top)
            found[TOP] = top.maximum(found.get(TOP, top))
        return found

    def symbols(self) -> Sequence[str]:
        return self.names

    def why_no_parse(self, sentence: Sentence) -> str | None:
        if self._lenient_chart([sentence]).log_partition.isneginf().item():
            return "no rules of the model derive it (see optimizer.smoothing)"
        for token in model_input(sentence, self.settings):
            if self.emissions.logits[:, self.vocabulary.index(token)].isneginf().all():
                return (
                    f"the model gives {token!r} no probability (see model.min_count and optimizer.smoothing)"
                )
        return None

    def language_model(self) -> LanguageModel:
        return LanguageModel(
            DenseRules(self.binary(), self.root()), self.emissions(), self.vocabulary, self.names
        )

    def export(self, top: int | None = None) -> Grammar:
        return dense_grammar(
            self.binary(), self.root(), self.emissions(), self.vocabulary.tokens, self.names, top
        )

    def _checked(self, tokens: Tensor, lengths: Tensor | Sequence[int] | None) -> Batch:
        """A batch of raw indices, whose padding may hold any number."""
        if tokens.dim() != 2 or tokens.is_floating_point():
            raise ValueError(
                f"tokens must be integers [batch, length], not {tokens.dtype} {list(tokens.shape)}"
            )
        count, longest = tokens.shape
        lengths = torch.as_tensor([longest] * count if lengths is None else lengths, device=self.device)
        if lengths.shape != (count,):
            raise ValueError(f"lengths must be {count} integers, not of shape {list(lengths.shape)}")
        padding = torch.arange(longest, device=self.device) >= lengths[:, None]
        tokens = tokens.to(self.device, torch.long).masked_fill(padding, 0)
        size = self.emissions.logits.shape[1]
        if len(outside := tokens[(tokens < 0) | (tokens >= size)]):
            raise ValueError(f"the token {int(outside[0])} is outside the vocabulary of {size}")
        return Batch(tokens, lengths)

    def _lenient_chart(self, sentences: Sequence[Sentence]) -> Chart:
        """A word that training never saw says nothing about its symbol, but need not lose the parse."""
        emissions = self.emissions()
        with self._parsing():
            chart = self._chart(
                self.encode(sentences), emissions.masked_fill(emissions.isneginf().all(dim=0), 0.0)
            )
        return self.agreeing(chart, sentences)

    def _chart(self, batch: Batch, lexicon: Float[Tensor, "T V"]) -> Chart:
        rules = DenseRules(self.binary(), self.root())
        emissions = torch.nn.functional.embedding(batch.tokens, lexicon.T)
        if not isinstance(batch, ConstrainedBatch):
            return Chart(rules, emissions, batch.lengths, self.biases.spans(batch))
        size = batch.tokens.shape[1] + 1
        allowed = emissions.new_full((len(batch.trees), size, size, len(self.names)), -math.inf)
        spans = [(row, *span) for row, tree in enumerate(batch.trees) if tree for span in tree.spans()]
        rows, labels, starts, ends = torch.tensor(spans, dtype=torch.long).view(-1, 4).T
        allowed[rows, starts, ends, labels] = 0.0
        allowed[[sentence.tree is None for sentence in batch.sentences]] = 0.0  # Plain text is left free.
        return Chart(rules, emissions, batch.lengths, span_scores=allowed)
