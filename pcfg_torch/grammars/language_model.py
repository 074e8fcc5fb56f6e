"""Any PCFG as a distribution over sentences: the one form behind next words, surprisal and samples."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from math import inf
from random import Random
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.chart.cky.prefixes import Predictor, Prefixes
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.corpus import Tree, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.compiled import NORMALIZE, CompiledGrammar, by_source
from pcfg_torch.grammars.empties import RandomTrees
from pcfg_torch.grammars.grammar import Grammar
from pcfg_torch.grammars.incremental import State
from pcfg_torch.rules import Rules
from pcfg_torch.rules.contraction import contraction_of
from pcfg_torch.rules.matrices import DenseMatrix, ListedMatrix, LogMatrix, Paths, reciprocal
from pcfg_torch.rules.totals import Divergence

if TYPE_CHECKING:  # these load the compiler
    from pcfg_torch.grammars.sampling import Samples, SampleStream, States
    from pcfg_torch.kernels.sampling.cpu import Choices

_MOST_DENSE_ENTRIES = 2**24  # of a grammar's lexicon; a larger one stays a list

Reader = Callable[[Sequence[str]], list[int]]
Lengths = Int[Tensor, " batch"] | Sequence[int] | None


class LanguageModel:
    """Each sentence has its share of the total weight of all, so weights need be neither normalized nor tight.

    It holds the weights as they are when it is made, and is differentiable in them. Results are float64.

    Args:
        rules: with no batch axis.
        lexicon: the log-weight of each word under each preterminal.
        words: the names of the lexicon's columns.
        symbols: the names of the rules' symbols, for trees.
        read: from a sentence's words to their numbers. By default `words`, if a `Vocabulary`, encodes them.
        unknown: the numbers that stand for classes of unknown words.
        finish: applied to each tree.
    """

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
        self.rules, self.finish = rules, finish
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
        self.empty = self.word_totals.new_full((), -inf)  # the log-weight of the sentence with no words

    @staticmethod
    def from_grammar(
        grammar: Grammar,
        vocabulary: Vocabulary | None = None,
        read: Reader | None = None,
        device: torch.device | None = None,
    ) -> LanguageModel:
        """Words are numbered by `vocabulary`, and by default in the order in which the grammar has them."""
        compiled = CompiledGrammar(grammar).to(device)
        return GrammarLanguageModel(compiled, compiled.written_weights().log().to(device), vocabulary, read)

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

    # Predicting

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
        words = self.lexicon.apply(next_preterminals[..., :-1] + reciprocal(self.word_totals))
        return torch.cat([words, next_preterminals[..., -1:]], -1)

    def start(self) -> State:
        """The state before the first word."""
        return State(self, (), self.predictor.first[None], ())

    # Sampling

    def sample(
        self,
        count: int,
        max_length: int = 100,
        generator: torch.Generator | None = None,
        *,
        length: int | None = None,
        prefix: Sequence[str] = (),
        trees: bool = False,
    ) -> Samples:
        """Independent sentences, given that they start with `prefix` and have at most `max_length` words.

        A draw that outgrows that is dropped, never cut short. With `length` all have just so many words, and
        no draw is dropped.
        """
        seed = draw_seed(generator)
        stream = self.stream(count, 1, seed, max_length, length=length, prefix=prefix, trees=trees)
        drawn = stream.sampler.draw(count, seed, trees=trees)
        device = self.word_totals.device
        return drawn._replace(tokens=drawn.tokens.to(device), lengths=drawn.lengths.to(device))

    def stream(
        self,
        batch_size: int,
        batches: int | None = None,
        seed: int = 0,
        max_length: int = 100,
        *,
        length: int | None = None,
        prefix: Sequence[str] = (),
        trees: bool = False,
    ) -> SampleStream:
        """An `IterableDataset` of such samples, by default endless."""
        from pcfg_torch.grammars.sampling import Sampler, SampleStream

        if isinstance(prefix, str):
            raise TypeError("a prefix is a list of words, not a string")
        return SampleStream(Sampler.of(self, max_length, length, prefix), batch_size, batches, seed, trees)

    # What the sampler and the incremental state work from

    @cached_property
    def states(self) -> States:
        from pcfg_torch.grammars.sampling import States

        return States(self, contraction_of(self.rules))

    @cached_property
    def free_choices(self) -> Choices:
        return self.states.free(self.predictor.totals)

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
        return self._chains.up(cell) if self._chains else cell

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

    @lazy
    def _chains(self) -> Paths | None:
        unary = self.predictor.rules.unary
        return Paths(unary, self.predictor.totals) if unary else None

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def _numbered(self, words: Sequence[str]) -> list[int]:
        return [self._numbers.get(word, len(self.words)) for word in words]


class GrammarLanguageModel(LanguageModel):
    """That of a `Grammar`. Its trees come in the grammar's own rules, the empty ones too."""

    def __init__(
        self,
        compiled: CompiledGrammar,
        log_weights: Float[Tensor, " rules"],
        vocabulary: Vocabulary | None = None,
        read: Reader | None = None,
    ) -> None:
        self.compiled, self.sources, binarized = compiled, by_source(log_weights), compiled.binarized
        self.empty_totals = compiled.empty_totals(self.sources)
        words = Vocabulary(binarized.word_index, None) if vocabulary is None else vocabulary
        rows, columns, logs = compiled.lexicon(self.sources).entries()
        columns = columns.new_tensor(words.encode(binarized.word_index))[columns]
        lexicon: LogMatrix = ListedMatrix(rows, columns, logs, (binarized.preterminals, len(words)))
        if binarized.preterminals * len(words) <= _MOST_DENSE_ENTRIES:
            lexicon = DenseMatrix(lexicon.looked_up(torch.arange(len(words), device=rows.device)).T)
        names = [binarized.describe(symbol) for symbol in range(compiled.size)]
        rules = compiled.rules(self.sources, self.empty_totals)
        super().__init__(rules, lexicon, words, names, read=compiled.read if vocabulary is None else read)
        self.empty = self.empty_totals[binarized.start].double()

    def trees(
        self, skeletons: Iterable[SpanTree | None], sentences: Iterable[Sequence[str]], rng: Random
    ) -> list[Tree]:
        restorer = RandomTrees(
            self.compiled.binarized, self.sources.tolist(), self.empty_totals.tolist(), rng
        )
        return [restorer.trees(*pair)[0][0] for pair in zip(skeletons, sentences, strict=True)]

    def divergence(self, symbol: int) -> InputError:
        return self.compiled.divergence(symbol)


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device if generator else "cpu"))
