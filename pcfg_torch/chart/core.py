"""A batch of weights with its recurrence: the hooks that a structure supplies, and what queries are made from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import partial
from itertools import islice
from math import inf
from typing import Any, Generic, Self

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart import forest, inputs, operator
from pcfg_torch.chart.forest import Forest, Structure
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.chart.reference import Form, Question
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, MAX, Semiring


class ChartCore(ABC, Generic[Structure]):
    """The part of `BaseChart` that holds no query."""

    def __init__(self, weights: Weights, lengths: Tensor, shared: Collection[str], backend: str) -> None:
        self.weights, self.lengths = inputs.in_one_precision(weights), lengths
        self.backend = dispatch.resolve(backend)
        Backend.parse(self.backend)
        self._shared = tuple((name, weights[name].dim()) for name in shared)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Weights inside a graph are copied with `clone`, so gradients still reach what they came from."""
        given = getattr(getattr(self, "rules", None), "weights", {})
        for weight in (*self.weights.values(), *given.values()):
            if not weight.is_leaf:
                memo.setdefault(id(weight), weight.clone())
        chart = self._with_weights(self.weights)
        vars(chart).update(deepcopy(vars(chart), memo))
        return chart

    # What a structure supplies

    @abstractmethod
    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, Any]:
        """Each sentence's total [..., B], and the tables that `_forest` reads. Any weight may have a batch axis."""

    @abstractmethod
    def _forest(self, tables: Any, row: int) -> Forest[Structure]:
        """A sentence that has a parse, from tables filled with `self.weights` in the log or max semiring."""

    @abstractmethod
    def _score(self, weights: Weights, structures: Sequence[Structure | None]) -> Tensor:
        """[B]; any value will do for None."""

    @abstractmethod
    def _parts(self, labelled: bool) -> Shapes:
        """The one weight, present or optional, whose gradient is the (labelled) marginals, with its shape."""

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        """A faster inside pass over these detached weights, if there is one."""
        return None

    def _as_sum_of_weights(self, question: str) -> Self:
        """A chart of the same distribution with one derivation a structure, as maxima and entropies need."""
        return self

    def _for_rows(self, rows: Tensor) -> Self:
        """The chart of these sentences alone, if sentences differ by more than their weights and lengths."""
        return self

    def _best(self) -> list[Structure | None]:
        """`viterbi`, once the weights are checked. This and the next two may be replaced by faster walks."""
        return self._walk(MAX, forest.best)

    def _ranked(self, k: int) -> list[list[Structure]]:
        return [structures or [] for structures in self._walk(MAX, partial(forest.ranked, k=k))]

    def _drawn(self, k: int, seed: int) -> list[list[Structure]]:
        random = np.random.default_rng(seed)
        found = self._walk(LOG, lambda sentence: list(islice(forest.samples(sentence, random), k)))
        return [structures or [] for structures in found]

    # What the queries rest on

    def _with_weights(self, weights: Weights) -> Self:
        """A copy with these weights and no kept answers, which is what an autograd graph may hold on to."""
        chart = object.__new__(type(self))
        for name, value in self.__dict__.items():
            if name != "_answers":
                setattr(chart, name, value)
        chart.weights = weights
        return chart

    @property
    def _backend(self) -> Backend:
        return dispatch.on_device(self.backend, next(iter(self.weights.values())).device)

    def _in_float64(self) -> Self:
        return self._with_weights({name: w.double() for name, w in self._compact().items()})

    def _zeros(self, *shape: int) -> Tensor:
        return next(iter(self.weights.values())).new_zeros(shape)

    def _rounded(self, values: Tensor) -> Tensor:
        return values.to(next(iter(self.weights.values())).dtype)

    def _is_shared(self, name: str, weight: Tensor) -> bool:
        return (name, weight.dim()) in self._shared

    def _compact(self) -> Weights:
        """The weights, less any batch axis that only repeats one value."""
        return self.weights

    def _shapes(self, per_sentence: bool) -> Shapes:
        batch = (len(self.lengths),) if per_sentence else ()
        return {
            name: (*(batch if self._is_shared(name, w) else ()), *w.shape) for name, w in self.weights.items()
        }

    def _widened(self, shapes: Shapes) -> Weights:
        """The weights, with the named ones in these shapes; optional ones that are missing are zeros."""
        named = {name: self.weights.get(name, self._zeros()).expand(shape) for name, shape in shapes.items()}
        return {**self._compact(), **named}

    def _require_comparable(self, other: Self) -> None:
        inputs.require_comparable(self, other)

    def _values(self, form: Form | None = None, tangents: Weights | None = None) -> tuple[Tensor, Tensor]:
        """Log Z and, from the same inside pass, a form that `Question` explains; both [B] in float64."""
        own, tangents = self._compact(), tangents or {}
        shapes = {
            name: torch.broadcast_shapes(t.shape, own.get(name, t).shape) for name, t in tangents.items()
        }
        weights = self._widened(
            {name: s for name, s in shapes.items() if name not in own or own[name].shape != s}
        )
        ask, (total,) = operator.asker(self)(Question(tuple(weights)), list(weights.values()))
        if form is None:
            return total, total
        steps = [self._rounded(tangent).expand(shapes[name]) for name, tangent in tangents.items()]
        _, (value,) = ask(Question(tuple(weights), tuple(tangents), (), form), [*weights.values(), *steps])
        return total, value

    def _expectations(self, shapes: Shapes) -> Weights:
        """The expected counts of the named weights, in these shapes."""
        weights, seed = self._widened(shapes), self._zeros(len(self.lengths)) + 1
        _, found = operator.asker(self)(
            Question(tuple(weights), (), tuple(shapes)), [*weights.values(), seed]
        )
        return dict(zip(shapes, found, strict=True))

    def _walk(self, semiring: Semiring, visit: Callable[[Forest[Structure]], Any]) -> list[Any]:
        with torch.no_grad():
            totals, tables = self._fill(semiring, self.weights, self.lengths)
            parsed = (totals > -inf).tolist()
            return [visit(self._forest(tables, row)) if ok else None for row, ok in enumerate(parsed)]
