"""A batch of weights with its recurrence: the hooks that a structure supplies, and how the package calls them."""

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

from pcfg_torch.chart import forest, inputs
from pcfg_torch.chart.forest import Forest, Structure
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, MAX, Semiring


class ChartCore(ABC, Generic[Structure]):
    """The part of `BaseChart` that holds no query, and all that its passes know of a chart."""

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
        chart = self.with_weights(self.weights)
        vars(chart).update(deepcopy(vars(chart), memo))
        with torch.inference_mode(False):  # as `checked_lengths` made them
            chart.lengths = chart.lengths.clone()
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
        return self.walk(MAX, forest.best)

    def _ranked(self, k: int) -> list[list[Structure]]:
        return [structures or [] for structures in self.walk(MAX, partial(forest.ranked, k=k))]

    def _drawn(self, k: int, seed: int) -> list[list[Structure]]:
        random = np.random.default_rng(seed)
        found = self.walk(LOG, lambda sentence: list(islice(forest.samples(sentence, random), k)))
        return [structures or [] for structures in found]

    # The hooks, as the package calls them

    def fill(self, semiring: Semiring, weights: Weights | None = None) -> tuple[Tensor, Any]:
        """The reference recurrence."""
        return self._fill(semiring, self.weights if weights is None else weights, self.lengths)

    def tuned_pass(self, weights: Weights) -> Pass | None:
        """Over detached weights; None where the reference must answer."""
        return dispatch.attempt(self.parsed_backend, partial(self._tuned, weights, self.lengths))

    def walk(self, semiring: Semiring, visit: Callable[[Forest[Structure]], Any]) -> list[Any]:
        """Visits each sentence's reference forest; None where there is no parse."""
        with torch.no_grad():
            totals, tables = self.fill(semiring)
            parsed = (totals > -inf).tolist()
            return [visit(self._forest(tables, row)) if ok else None for row, ok in enumerate(parsed)]

    def marginal_shape(self, labelled: bool) -> tuple[int, ...]:
        return next(iter(self._parts(labelled).values()))

    def of_rows(self, rows: Tensor) -> Self:
        """The chart of these sentences alone."""
        chart = self._for_rows(rows).with_weights(self.select(self.weights, rows))
        chart.lengths = self.lengths[rows]
        return chart

    # Weights

    @property
    def dtype(self) -> torch.dtype:
        return next(iter(self.weights.values())).dtype

    @property
    def device(self) -> torch.device:
        return next(iter(self.weights.values())).device

    @property
    def parsed_backend(self) -> Backend:
        return Backend.parse(self.backend)

    def with_weights(self, weights: Weights) -> Self:
        """A copy with these weights and no kept answers, which is what an autograd graph may hold on to."""
        chart = object.__new__(type(self))
        for name, value in self.__dict__.items():
            if name != "_answers":
                setattr(chart, name, value)
        chart.weights = weights
        return chart

    def in_float64(self) -> Self:
        return self.with_weights({name: w.double() for name, w in self.compact_weights().items()})

    def is_shared(self, name: str, weight: Tensor) -> bool:
        return (name, weight.dim()) in self._shared

    def select(self, tensors: Weights, rows: Tensor) -> Weights:
        """These sentences' parts of tensors in the weights' shapes."""
        return {name: w if self.is_shared(name, w) else w[rows] for name, w in tensors.items()}

    def compact_weights(self) -> Weights:
        """The weights, less any batch axis that only repeats one value."""
        return self.weights

    def widened(self, shapes: Shapes) -> Weights:
        """The weights, with the named ones in these shapes; optional ones that are missing are zeros."""
        named = {name: self.weights.get(name, self._zeros()).expand(shape) for name, shape in shapes.items()}
        return {**self.compact_weights(), **named}

    def _zeros(self, *shape: int) -> Tensor:
        return next(iter(self.weights.values())).new_zeros(shape)

    def _shapes(self, per_sentence: bool) -> Shapes:
        batch = (len(self.lengths),) if per_sentence else ()
        return {
            name: (*(batch if self.is_shared(name, w) else ()), *w.shape) for name, w in self.weights.items()
        }

    def _require_comparable(self, other: Self) -> None:
        """Two charts must weigh the same parts, though either may lack the optional scores."""
        own, theirs = self._shapes(per_sentence=True), other._shapes(per_sentence=True)
        optional = [name for labelled in (False, True) for name in self._parts(labelled)]
        unmatched = [name for name in optional if name not in own or name not in theirs]
        own, theirs = ({k: v for k, v in shapes.items() if k not in unmatched} for shapes in (own, theirs))
        same_lengths = torch.compiler.is_compiling() or torch.equal(self.lengths, other.lengths)
        if type(self) is not type(other) or own != theirs or not same_lengths:
            raise ValueError(
                f"the two charts must be of one kind, with equal lengths and shapes; got lengths "
                f"{self.lengths.tolist()} with {own}, and {other.lengths.tolist()} with {theirs}"
            )
