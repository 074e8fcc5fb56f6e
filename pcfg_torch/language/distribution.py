"""A PCFG's distribution over sentences, with its words and names: all that states and samplers work from."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from math import inf
from random import Random

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.chart.cky.prefixes import Predictor, Prefixes
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.corpus import Tree, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.compiled import NORMALIZE
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.kernels.prefixes.forms import Columns
from pcfg_torch.rules import Rules, SparseRules
from pcfg_torch.rules.matrices import DenseMatrix, LogMatrix, reciprocal
from pcfg_torch.rules.totals import Divergence

Reader = Callable[[Sequence[str]], list[int]]
Lengths = Int[Tensor, " batch"] | Sequence[int] | None


class SentenceDistribution:
    """The part of `LanguageModel` that answers for whole batches."""

    def __init__(
        self,
        rules: Rules,
        lexicon: Float[Tensor, "T V"] | LogMatrix,
        words: Sequence[str] | Vocabulary | None = None,
        symbols: Sequence[str] | None = None,
        *,
        read: Reader | None = None,
        unknown: Container[int] = (),
        finish: Callable[[Tree], Tree] | None = None,
    ) -> None:
        if any(weight.dim() > rules.AXES[name] for name, weight in rules.weights.items()):
            raise ValueError("a language model has one grammar, so its rules take no batch axis")
        self.rules = rules.with_weights(**{name: weight.clone() for name, weight in rules.weights.items()})
        self.finish = finish
        self.lexicon = DenseMatrix(lexicon.clone()) if isinstance(lexicon, Tensor) else lexicon
        preterminals, size = self.lexicon.shape
        rules.check_preterminals(preterminals)
        self.words = tuple(map(str, range(size)) if words is None else words)
        self.symbols = [str(symbol) for symbol in range(rules.num_symbols)] if symbols is None else symbols
        if len(self.words) != size:
            raise ValueError(f"the lexicon has {size} columns for {len(self.words)} words")
        self.read, self.unknown = read or self._numbered, unknown
        if isinstance(words, Vocabulary) and words.unknown is not None:
            self.read, self.unknown = read or words.encode, [words.index(words.unknown)]
        self.word_totals = self.lexicon.transposed.apply(rules.root.new_zeros(size, dtype=torch.float64))
        self._word_shares = reciprocal(self.word_totals)
        self._emissions: dict[int, np.ndarray] = {}  # of the words that states have met
        self.empty = self.word_totals.new_full((), -inf)  # the log-weight of the sentence with no words

    @lazy
    def predictor(self) -> Predictor:
        try:
            return Predictor(self.rules, self.word_totals, self.empty)
        except Divergence as error:
            raise self.divergence(error.symbol) from None

    @property
    def log_total(self) -> Float[Tensor, ""]:
        """The log of the weight of all sentences: 0 for a tight PCFG."""
        return self.predictor.log_total

    @property
    def footprint(self) -> Footprint:
        """Of `prefixes` with no gradients."""
        listed = len(self.rules.binary) if isinstance(self.rules, SparseRules) else 0
        return Footprint(span=8 * len(self.symbols) + listed)

    @property
    def trained_weights(self) -> list[Tensor]:
        """Those that take gradients. None is computed from another."""
        weights = *self.rules.weights.values(), self.lexicon.logs, self.empty
        return [weight for weight in weights if weight.requires_grad]

    def with_own_graph(self) -> "SentenceDistribution":
        """The same probabilities from the same `trained_weights`, by a graph that no other backward pass frees."""
        zeros = (self.empty.new_zeros(size) for size in self.lexicon.shape)
        other = SentenceDistribution(self.rules, self.lexicon.scaled(*zeros))
        other.empty = self.empty
        return other

    def encode(
        self, sentences: Sequence[Sequence[str]]
    ) -> tuple[Int[Tensor, "batch n"], Int[Tensor, " batch"]]:
        """Tokens and lengths for lists of words. Like the padding, a word that the model lacks has no weight."""
        if any(isinstance(words, str) for words in sentences):
            raise TypeError("a sentence is a list of words, not a string")
        rows = [self.read(words) if words else [] for words in sentences]
        longest, device = max(map(len, rows), default=0), self.word_totals.device
        padded = [row + [len(self.words)] * (longest - len(row)) for row in rows]
        tokens = torch.tensor(padded, dtype=torch.long, device=device).view(len(rows), longest)
        return tokens, torch.tensor(list(map(len, rows)), dtype=torch.long, device=device)

    def decode(self, tokens: Int[Tensor, "batch n"], lengths: Int[Tensor, " batch"]) -> list[list[str]]:
        rows = zip(tokens.tolist(), lengths.tolist(), strict=True)
        return [[self.words[token] for token in row[:length]] for row, length in rows]

    @query
    def prefixes(self, tokens: Int[Tensor, "batch n"], lengths: Lengths = None) -> Prefixes:
        """As `Chart.prefixes`. A length may be 0, and the padding any number."""
        count, longest = tokens.shape
        lengths = torch.as_tensor([longest] * count if lengths is None else lengths, dtype=torch.long).cpu()
        if lengths.shape != (count,) or not ((lengths >= 0) & (lengths <= longest)).all():
            raise ValueError(f"lengths must be {count} numbers from 0 to {longest}")
        # A chart needs a word, so a sentence with none gets one that cannot occur.
        lacking, tokens = len(self.words), pad(tokens.to(self.word_totals.device), (0, longest == 0))
        tokens = tokens.masked_fill(
            (torch.arange(tokens.shape[1], device="cpu") >= lengths[:, None]).to(tokens.device), lacking
        )
        if len(outside := tokens[(tokens < 0) | (tokens > lacking)]):
            raise ValueError(f"the token {int(outside[0])} is outside the vocabulary of {lacking}")
        chart = self.chart_of(self.lexicon.looked_up(tokens), lengths.clamp(min=1))
        log_probs, following, total = self.predictor.prefixes(chart)
        return Prefixes(log_probs[:, : longest + 1], following[:, : longest + 1], total)

    def next_words(
        self, tokens: Int[Tensor, "batch n"], lengths: Lengths = None
    ) -> Float[Tensor, "batch n+1 V+1"]:
        """Log-probabilities after each number of words: of each of `words`, and last of the end."""
        return self.words_after(self.prefixes(tokens, lengths).next_preterminals)

    def words_after(self, next_preterminals: Float[Tensor, "*batch T+1"]) -> Float[Tensor, "*batch V+1"]:
        words = self.lexicon.apply(next_preterminals[..., :-1] + self._word_shares)
        return torch.cat([words, next_preterminals[..., -1:]], -1)

    @torch.no_grad()
    def advance_columns(self, before: Columns, token: int) -> Columns | None:
        if token not in self._emissions:
            word = self.lexicon.looked_up(torch.tensor([token], device=self.empty.device))
            self._emissions[token] = word[0].numpy(force=True)
        return self.predictor.advance(before, self._emissions[token])

    def trees(
        self, skeletons: Iterable[SpanTree | None], sentences: Iterable[Sequence[str]], rng: Random
    ) -> list[Tree]:
        pairs = zip(skeletons, sentences, strict=True)
        trees = [skeleton.to_tree(words, self.symbols) for skeleton, words in pairs if skeleton]
        return list(map(self.finish, trees)) if self.finish else trees

    def chart_of(self, emissions: Float[Tensor, "batch n T"], lengths: Lengths = None) -> Chart:
        return Chart(self._exact_rules, emissions, lengths)

    def close(self, cell: Float[Tensor, "*batch S"]) -> Float[Tensor, "*batch S"]:
        """With the chains of unary rules above it."""
        return self.predictor.chains.up(cell) if self.predictor.chains else cell

    def divergence(self, symbol: int) -> InputError:
        return InputError(
            f"the total weight of the trees of {self.symbols[symbol]} diverges, so there is no distribution; "
            + NORMALIZE
        )

    @lazy
    def _exact_rules(self) -> Rules:
        return self.rules.with_weights(
            **{name: weight.double() for name, weight in self.rules.weights.items()}
        )

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def _numbered(self, words: Sequence[str]) -> list[int]:
        return [self._numbers.get(word, len(self.words)) for word in words]
