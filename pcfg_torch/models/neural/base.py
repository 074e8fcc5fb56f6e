"""What the neural grammars share: root and word networks, their starting point, export and language model."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Self

import torch
from jaxtyping import Float, Int
from pydantic import Field, NonNegativeFloat, PositiveInt, model_serializer
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from pcfg_torch.base_model import Batch, Stage, Terms
from pcfg_torch.chart import Chart
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.export import rooted_grammar, rules_of, symbol_names
from pcfg_torch.grammars.grammar import Grammar, Word
from pcfg_torch.kernels import budget
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.language import LanguageModel
from pcfg_torch.models.biases import BiasedModel, BiasedSettings
from pcfg_torch.models.biases.base import Part
from pcfg_torch.models.biases.spans import SidedSettings
from pcfg_torch.models.neural import statistics
from pcfg_torch.models.neural.layers import Encoder, Scorer
from pcfg_torch.models.rewards.objective import ENTROPY_WEIGHT, SpanRewards
from pcfg_torch.storage.migrations import move_ending_scores

_SYMBOL_NORM, _WORD_NORM = 4.0, 3.0  # Of the distributional start: sharp classes that still overlap.
_MOST_EXPORTED_RULES = 10_000_000
_SHORT_KEYS = {"ending_bias": "edges", "right_bias": "branching"}


class NeuralGrammar(BiasedModel):
    """A subclass gives the binary rules: `rules` for the chart, and `children_of` for one parent.

    The start symbol may rewrite as a preterminal, so that one-word sentences parse. With `root: nonterminal`
    it may not, as in the papers.
    """

    class Settings(BiasedSettings):
        parts: ClassVar[tuple[Part, ...]] = ("spans",)
        nonterminals: PositiveInt = 30
        preterminals: PositiveInt = 60
        width: PositiveInt = 256
        vocab_size: PositiveInt = 10_000
        min_count: PositiveInt = 1
        init: Literal["xavier", "normal", "distributional"] = "xavier"
        root: Literal["any", "nonterminal"] = "any"
        learn_max_length: PositiveInt | None = None  # Longer sentences serve only the vocabulary and dev.
        ending_bias: NonNegativeFloat = 0.0  # If given, these two replace entries of `biases`.
        right_bias: float = 0.0
        rewards: str | None = Field(default=None, min_length=1)  # These three make a `SpanRewards`.
        reward_weight: float = 1.0
        entropy_weight: float = ENTROPY_WEIGHT

        def chosen_biases(self) -> dict[str, Any]:
            short = {
                name: SidedSettings(weight=getattr(self, key), side="end") if getattr(self, key) else None
                for key, name in _SHORT_KEYS.items()
                if key in self.model_fields_set
            }
            return {name: each for name, each in (super().chosen_biases() | short).items() if each}

        @model_serializer(mode="wrap")
        def _keep_short_keys_unset(self, serialize: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
            unset = _SHORT_KEYS.keys() - self.model_fields_set
            return {key: value for key, value in serialize(self).items() if key not in unset}

        @property
        def default_protocol(self) -> str:
            return "kim2019"

    decoders: ClassVar[tuple[str, ...]] = ("mbr", "viterbi")
    nonterminal_norm: ClassVar[float] = _SYMBOL_NORM

    def __init__(self, settings: Any, vocabulary: Vocabulary, latent_size: int = 0) -> None:
        super().__init__(settings, vocabulary)
        self.num_symbols = settings.nonterminals + settings.preterminals
        self.num_roots = self.num_symbols if settings.root == "any" else settings.nonterminals
        self.start = nn.Parameter(torch.zeros(1, settings.width))
        self.nonterminals = nn.Parameter(torch.zeros(settings.nonterminals, settings.width))
        self.preterminals = nn.Parameter(torch.zeros(settings.preterminals, settings.width))
        self.root_network = Scorer(settings.width + latent_size, settings.width, self.num_roots)
        self.word_network: Any = Scorer(settings.width + latent_size, settings.width, len(vocabulary))
        self.encoder: Encoder | None = None  # of each sentence's latent vector
        self.rewards: SpanRewards | None = None
        if settings.rewards:
            self.rewards = SpanRewards(settings.rewards, settings.reward_weight, settings.entropy_weight)
        self.register_load_state_dict_pre_hook(move_ending_scores)

    # Weights. `latent` is None unless each sentence has a grammar of its own.

    def rules(self, latent: Tensor | None = None) -> Any:
        """The binary and root rules, in the form that suits the chart."""
        raise NotImplementedError

    def children_of(self, rules: Any, parent: int, top: int | None) -> tuple[Sequence[int], Tensor]:
        """Symbols that include the children of the parent's `top` rules, and each pair's log-probability."""
        raise NotImplementedError

    def root(self, latent: Tensor | None = None) -> Float[Tensor, "*batch S"]:
        scores = self._root_scores(latent).squeeze(-2)
        return pad(scores, (0, self.num_symbols - self.num_roots), value=-torch.inf)

    def _root_scores(self, latent: Tensor | None) -> Float[Tensor, "*batch 1 roots"]:
        return self.root_network(beside(self.start, latent))

    def lexicon(self, latent: Tensor | None = None) -> Float[Tensor, "*batch T V"]:
        return self.word_network(beside(self.preterminals, latent))

    def emissions(self, tokens: Int[Tensor, "batch n"], latent: Any = None) -> Float[Tensor, "batch n T"]:
        if latent is None:
            return self.lexicon().index_select(1, tokens.flatten()).T.unflatten(0, tokens.shape)
        # A batch of short sentences would hold hundreds of lexicons.
        size = max(1, budget.most_numbers(tokens.device) // (4 * self.num_symbols * len(self.vocabulary)))
        parts = zip(latent.split(size), tokens.split(size), strict=True)
        lexicons = ((self.lexicon(vectors), words[:, None]) for vectors, words in parts)
        return torch.cat([each.gather(2, words.expand(-1, each.shape[1], -1)) for each, words in lexicons]).mT

    def _latent(self, batch: Batch, given: Tensor | None) -> Tensor | None:
        """By default, the posterior's mean."""
        return self.encoder(batch)[0] if given is None and isinstance(self.encoder, Encoder) else given

    def forward(self, batch: Batch, latent: Tensor | None = None) -> Chart:
        latent = self._latent(batch, latent)
        emissions = self.emissions(batch.tokens, latent)
        return Chart(self.rules(latent), emissions, batch.lengths, self.biases.spans(batch))

    # Training

    def stages(self) -> Sequence[Stage]:
        longest = self.settings.learn_max_length or torch.inf
        return [Stage(select=lambda sentences: [each for each in sentences if len(each) <= longest])]

    def loss(self, batch: Any, objective: str = "marginal") -> Any:
        """A plain tensor, for callers' own loops. `loss_terms` has its parts."""
        return self._terms(batch, objective).loss

    def loss_terms(self, batch: Any, objective: str = "marginal") -> Terms:
        overridden = type(self).loss is not NeuralGrammar.loss
        return super().loss_terms(batch, objective) if overridden else self._terms(batch, objective)

    def _terms(self, batch: Batch, objective: str) -> Terms:
        """Rewards act only in training."""
        if objective not in ("marginal", "viterbi"):
            nll = super().loss(batch, objective)
            return Terms(nll, nll, {})
        costs = {}
        if not isinstance(self.encoder, Encoder):
            chart = self(batch)
        else:
            latent, costs["kl"] = self.encoder.draw(batch)
            chart = self(batch, latent)
        nll = sum(costs.values(), -(chart.log_partition if objective == "marginal" else chart.max_score))
        if self.rewards is None or not self.training:
            return Terms(nll, nll, costs)
        terms = self.rewards.terms(chart, batch.sentences, nll)
        return Terms(terms.pop("loss"), nll, terms | costs)

    # The starting point

    @classmethod
    def build(cls, settings: Any, sentences: Sequence[Sentence]) -> Self:
        texts = (sentence.words for sentence in sentences)
        vocabulary = Vocabulary.build(texts, settings.min_count, settings.vocab_size)
        rows = [array("i", vocabulary.encode(sentence.words)) for sentence in sentences]
        model = cls(settings, vocabulary)
        model.biases.fit(sentences, rows)
        if model.rewards:
            model.rewards.source.check(sentences)
        if settings.init == "distributional":
            vectors = statistics.word_vectors(rows, len(vocabulary), model.preterminals.shape[1])
            model._start_from_word_classes(vectors, statistics.count_words(rows, len(vocabulary)) + 0.5)
        return model

    def reset_parameters(self) -> None:
        """Draw the matrices. A subclass's constructor ends with it."""
        normal = self.settings.init == "normal"  # Of the embeddings alone: the layers keep torch's start.
        for name, parameter in self.named_parameters(recurse=not normal):
            if parameter.dim() > 1 and ".tuned." not in name:  # A pretrained encoder keeps its own.
                (nn.init.normal_ if normal else nn.init.xavier_uniform_)(parameter)

    @torch.no_grad()
    def _start_from_word_classes(
        self, vectors: Float[Tensor, "V width"], counts: Float[Tensor, " V"]
    ) -> None:
        """Let each preterminal begin by emitting one cluster of words with like neighbours."""
        self.word_network.score_by_dot_product(_WORD_NORM * vectors, (counts / counts.sum()).log())
        centres = statistics.cluster_centres(vectors, counts, self.settings.preterminals)
        self.preterminals.copy_(_SYMBOL_NORM * centres)
        self.nonterminals.copy_(self.nonterminal_norm * normalize(self.nonterminals, dim=-1))

    # Using

    def footprint(self, decoder: str | None = None) -> Footprint:
        """Any latent vector brings a grammar for each sentence."""
        rules, lexicon = self.rule_numbers(), 3 * self.settings.preterminals * len(self.vocabulary)
        own = 4 * rules if isinstance(self.encoder, Encoder) else 0
        word = 4 * rules // self.num_symbols  # what a word's preterminals leave of the rules
        return Footprint(span=8 * self.num_symbols, word=word, sentence=own, batch=3 * rules + lexicon)

    def rule_numbers(self) -> int:
        """How many `rules` holds."""
        return self.settings.nonterminals * self.num_symbols**2

    def symbols(self) -> Sequence[str]:
        return symbol_names(self.settings.nonterminals, self.settings.preterminals)

    def why_no_parse(self, sentence: Sentence) -> str | None:
        if len(sentence) == 1 and self.settings.root == "nonterminal":
            return "a grammar with model.root=nonterminal derives no sentence of one word"
        return None

    def typical_latent(self) -> Tensor | None:
        """The latent vector of the grammar that `export` writes."""
        return None

    @torch.no_grad()
    def export(self, top: int | None = None) -> Grammar:
        size = self.settings.nonterminals * self.num_symbols**2
        if top is None and size > _MOST_EXPORTED_RULES:
            raise InputError(
                f"this grammar has {size:,} binary rules; ask for each symbol's best, with --top"
            )
        latent, names = self.typical_latent(), self.symbols()
        rules, words = self.rules(latent), [Word(token) for token in self.vocabulary]
        listed = []
        for parent in range(self.settings.nonterminals):
            children, pairs = self.children_of(rules, parent, top)
            listed += rules_of(names[parent], pairs, [names[child] for child in children], top)
        for name, row in zip(names[self.settings.nonterminals :], self.lexicon(latent), strict=True):
            listed += rules_of(name, row, words, top)
        return rooted_grammar(rules.root, names, listed, top)

    def language_model(self, latent: Tensor | None = None) -> LanguageModel:
        return LanguageModel(self.rules(latent), self.lexicon(latent), self.vocabulary, self.symbols())


def beside(
    embeddings: Float[Tensor, "symbols width"], latent: Float[Tensor, "*batch latent"] | None
) -> Float[Tensor, "*batch symbols inputs"]:
    """Each symbol's embedding joined to each sentence's latent vector."""
    if latent is None:
        return embeddings
    shape = (*latent.shape[:-1], len(embeddings), -1)
    return torch.cat([embeddings.expand(shape), latent.unsqueeze(-2).expand(shape)], -1)
