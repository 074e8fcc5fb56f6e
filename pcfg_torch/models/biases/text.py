"""What a corpus says about its language, before any grammar is learned and without knowing what a tag means."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.corpus import Sentence

_SHORTEST_SENTENCE = 4  # Shorter ones are mostly headings and greetings, which end with anything.
_ROOT_ITERATIONS = 50


@dataclass
class Text:
    """Sentences, and the numbers of their tokens, which are below `size`. Tokens are words, unless `tagged`."""

    sentences: Sequence[Sentence]
    rows: Sequence[Sequence[int]]
    size: int
    tagged: bool

    @cached_property
    def function_words_first(self) -> bool:
        """Whether phrases start with their function words, as in English, or end with them, as in Japanese.

        Whichever edge of a sentence has the commoner words has the function words (Gervain and others 2008).
        Words count as they were written, since cleaning may have made every number one common word.
        """
        texts = dict.fromkeys((each.original or each).words for each in self.sentences)
        spellings, counts = Counter(chain.from_iterable(texts)), Counter[str]()
        lower = {word: word.lower() for word in spellings if any(map(str.isalpha, word))}
        for word, plain in lower.items():
            counts[plain] += spellings[word]
        logs, odds = {word: math.log(counts[plain]) for word, plain in lower.items()}, []
        for words in texts:
            if (first := next(filter(logs.__contains__, words), None)) is not None:
                odds.append(logs[first] - logs[next(filter(logs.__contains__, reversed(words)))])
        return fmean(odds or [0]) >= 0

    @cached_property
    def closedness(self) -> Float[Tensor, " tokens"]:
        """From 1 for a class of function words down to 0 for an open one.

        A tag is closed as far as it meets new words less often than the text as a whole does. Where the
        tokens are the words themselves, the commonest is closed, and those past half of the text are open.
        """
        counts = self._count(chain.from_iterable(self.rows))
        if not self.tagged:  # Words are numbered by frequency, after the unknown one.
            commoner = (counts[1:].cumsum(0) - counts[1:]) / counts.sum()
            return pad((1 - 2 * commoner).clamp(min=0), (1, 0))
        pairs = Counter(
            (token, word.lower())
            for sentence, row in zip(self.sentences, self.rows, strict=True)
            for token, word in zip(row, sentence.words, strict=True)
        )
        new = self._count(token for (token, _), count in pairs.items() if count == 1)
        by_chance = counts * new.sum() / counts.sum()
        return (1 - (new + 1) / (by_chance + 1)).clamp(min=0)

    @cached_property
    def edge_scores(self) -> Float[Tensor, "2 tokens"]:
        """The log of how much less often than chance each token starts, and ends, a sentence; at most 0."""
        rows = [row for row in self.rows if len(row) >= _SHORTEST_SENTENCE]
        counts = self._count(chain.from_iterable(rows))
        at_edges = torch.stack([self._count(row[place] for row in rows) for place in (0, -1)])
        by_chance = counts * len(rows) / counts.sum().clamp(min=1)
        return ((at_edges + 1) / (by_chance + 1)).log().clamp(max=0)

    @cached_property
    def root_rates(self) -> Float[Tensor, " tokens"]:
        """How often each token is its sentence's root, relative to the token that is so most often.

        A sentence has one root however long it is, so predicates are spread more evenly than chance. This
        fits, by EM, a model that draws one open-class token from a distribution of roots and the others
        from a second one.
        """
        rows = [row for row in self.rows if len(row) >= _SHORTEST_SENTENCE - 1]
        tokens = torch.tensor([token for row in rows for token in row], dtype=torch.long)
        sentence = torch.tensor([place for place, row in enumerate(rows) for _ in row], dtype=torch.long)
        counts = torch.bincount(tokens, minlength=self.size).double() + 1
        odds, roots = (self.closedness < 0.5).double(), torch.zeros_like(counts)
        for _ in range(_ROOT_ITERATIONS):
            totals = odds.new_zeros(len(rows)).index_add(0, sentence, odds[tokens])
            roots = torch.zeros_like(counts).index_add(
                0, tokens, (odds[tokens] / totals[sentence]).nan_to_num()
            )
            odds = roots / (counts - roots)
        rates = roots / counts
        return (rates / rates.max()).nan_to_num().float()

    def _count(self, tokens: Iterable[int]) -> Float[Tensor, " tokens"]:
        return torch.from_numpy(np.fromiter(tokens, np.int32)).bincount(minlength=self.size).float()
