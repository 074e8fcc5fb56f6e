"""Any PCFG as a distribution over sentences: the one form behind next words, surprisal and samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from random import Random

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus import Tree, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.compiled import CompiledGrammar, by_source
from pcfg_torch.grammars.empties import RandomTrees
from pcfg_torch.grammars.grammar import Grammar
from pcfg_torch.language.distribution import Reader, SentenceDistribution
from pcfg_torch.language.sampling import GrammarChoices, Sampler, Samples, SampleStream, draw_seed
from pcfg_torch.language.state import State
from pcfg_torch.rules.matrices import DenseMatrix, ListedMatrix, LogMatrix

_MOST_DENSE_ENTRIES = 2**24  # of a grammar's lexicon; a larger one stays a list


class LanguageModel(SentenceDistribution):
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

    def start(self) -> State:
        """The state before the first word."""
        with torch.no_grad():
            return State(self, columns=self.predictor.start())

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
        if isinstance(prefix, str):
            raise TypeError("a prefix is a list of words, not a string")
        return SampleStream(
            Sampler.of(self._choices, max_length, length, prefix), batch_size, batches, seed, trees
        )

    @cached_property
    def _choices(self) -> GrammarChoices:
        return GrammarChoices(self)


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
