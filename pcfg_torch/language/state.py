"""A language model's state after some words, which takes one more without redoing them."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pcfg_torch.language.distribution import SentenceDistribution
from pcfg_torch.semirings import LOG


@dataclass(frozen=True, eq=False)
class State:
    """It never changes, so it is its own copy: a beam advances one state by several words, which share its chart."""

    model: SentenceDistribution = field(repr=False)
    words: tuple[str, ...]
    forward: Float[Tensor, "k+1 S"] = field(repr=False)
    columns: tuple[Float[Tensor, "start S"], ...] = field(repr=False)  # inside weights, by end

    @property
    def log_prob(self) -> Float[Tensor, ""]:
        """Of a sentence starting with these words."""
        return self._choices()[0]

    @property
    def next_words(self) -> Float[Tensor, " V+1"]:
        """The log-probability of each of the model's words next, and last of the end."""
        return self.model.words_after(self._choices()[1])

    def advance(self, word: str) -> State:
        """The state after one more word. It fills one column of the chart."""
        model, predictor, words = self.model, self.model.predictor, (*self.words, word)
        token = torch.tensor(model.read(words)[-1:], device=self.forward.device)
        column = model.close(predictor.on_symbols(model.lexicon.looked_up(token)))
        if self.columns:
            earlier = pad_sequence(list(self.columns), padding_value=-inf).unbind()  # [start][end - 1]
            for start in reversed(range(len(earlier))):
                cell = model.close(predictor.rules.parents(earlier[start][start:], column))
                column = torch.cat([cell[None], column])
        forward = torch.cat([self.forward, predictor.step(self.forward, column)[None]])
        return State(model, words, forward, (*self.columns, column))

    def __deepcopy__(self, memo: Any) -> State:
        return self

    def _choices(self) -> tuple[Tensor, Tensor]:
        predictor = self.model.predictor
        ended = LOG.sum(self.columns[-1][0] + predictor.rules.root, -1) if self.columns else predictor.empty
        return predictor.choices(self.forward[-1], ended)
