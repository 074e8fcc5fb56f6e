"""A language model's state after some words, which takes one more without redoing them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.kernels.prefixes.forms import Columns
from pcfg_torch.language.distribution import SentenceDistribution


@dataclass(frozen=True, eq=False)
class State:
    """It never changes, so it is its own copy: a beam advances one state by several words, which share its chart."""

    model: SentenceDistribution = field(repr=False)
    words: tuple[str, ...] = ()
    tokens: tuple[int, ...] = field(default=(), repr=False)
    columns: Columns | None = field(default=None, repr=False)  # None under a backend that has no such kernel

    @property
    def log_prob(self) -> Float[Tensor, ""]:
        """Of a sentence starting with these words."""
        return self._answer(0)

    @property
    def next_words(self) -> Float[Tensor, " V+1"]:
        """The log-probability of each of the model's words next, and last of the end."""
        return self.model.words_after(self._answer(1))

    def advance(self, word: str) -> State:
        """The state after one more word. It fills one column of the chart."""
        model, words = self.model, (*self.words, word)
        token = model.read(words)[-1]
        columns = model.advance_columns(self.columns, token) if self.columns else None
        return State(model, words, (*self.tokens, token), columns)

    def __deepcopy__(self, memo: Any) -> State:
        return self

    def _answer(self, part: int) -> Tensor:
        """One of the first two parts of `Prefixes`."""

        def by_whole_pass(model: SentenceDistribution) -> Tensor:
            return model.prefixes(torch.tensor([self.tokens], dtype=torch.long))[part][0, -1]

        if self.columns is None:
            return by_whole_pass(self.model)
        value = torch.from_numpy(np.array(self.columns[part])).to(self.model.empty.device)
        if not (weights := self.model.trained_weights):
            return value
        return _WithGradientOf.apply(lambda: by_whole_pass(self.model.with_own_graph()), value, *weights)


class _WithGradientOf(torch.autograd.Function):
    """A known value of a function of the weights, which is run only if a gradient is taken."""

    @staticmethod
    def forward(ctx: Any, function: Callable[[], Tensor], value: Tensor, *weights: Tensor) -> Tensor:
        ctx.function, ctx.weights = function, weights
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            value = ctx.function()
        again = torch.is_grad_enabled()
        return (
            None,
            None,
            *torch.autograd.grad(value, ctx.weights, gradient, create_graph=again, allow_unused=True),
        )
