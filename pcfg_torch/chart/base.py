"""A chart as a distribution over structures: every query, derived once from a recurrence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import partial
from itertools import islice
from math import inf
from typing import Any, Generic, Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pcfg_torch.chart import forest, inputs, operator, reference
from pcfg_torch.chart.execution import Evaluation
from pcfg_torch.chart.forest import Forest, Structure
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.chart.reference import Form, Question
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, MAX, Semiring

_FAINTEST_MARGINAL = 1e-280  # the gradient of a log is its reciprocal, which must leave room for sums


class BaseChart(ABC, Generic[Structure]):
    """A batch of distributions in which a structure's score is the sum of the log-weights that it uses.

    A subclass supplies its recurrence (`_fill`), the same read from the top (`_forest`) and the score of given
    structures (`_score`). These take their weights and lengths from their arguments, never from `self`:
    marginals are gradients with respect to optional weights, and some sentences may be rerun alone.

    Args:
        weights: log-weights by name, with padding already masked.
        lengths: from `checked_lengths`.
        shared: the names of the weights with no batch axis.
        backend: any name; the chart takes the nearest path that it has.
    """

    def __init__(self, weights: Weights, lengths: Tensor, shared: Collection[str], backend: str) -> None:
        self.weights, self.lengths = inputs.in_one_precision(weights), lengths
        self.backend = dispatch.resolve(backend)
        self._backend = Backend.parse(self.backend)
        self._shared = tuple((name, weights[name].dim()) for name in shared)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Weights inside a graph are copied with `clone`, so gradients still reach what they came from."""
        for weight in (
            *self.weights.values(),
            *getattr(getattr(self, "rules", None), "weights", {}).values(),
        ):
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

    def _additive(self, question: str) -> Self:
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

    # Sums

    @lazy
    def log_partition(self) -> Float[Tensor, " batch"]:
        """The log of the total weight of each sentence's structures; -inf where there is none."""
        return self._rounded(self._log_partition64)

    @lazy
    def _log_partition64(self) -> Float[Tensor, " batch"]:
        """Unrounded, for differences that cancel."""
        return self._values()[0]

    @lazy
    @query
    def recomputed(self) -> Bool[Tensor, " batch"]:
        """The sentences that the tuned path's guard sends to a slower, exact path."""
        with torch.no_grad():
            weights = {name: weight.detach() for name, weight in self.weights.items()}
            tuned = Evaluation(self, weights, self.lengths, {}).inside_pass()
        return torch.zeros_like(self.lengths, dtype=torch.bool) if tuned is None else tuned.inexact.cpu()

    @query
    def total(self, semiring: Semiring) -> Float[Tensor, "... batch"]:
        """The sum over structures in any semiring, on the reference path."""
        chart = self if semiring is LOG else self._additive("total")
        return chart._fill(semiring, chart.weights, self.lengths)[0]

    # Expectations: all are derivatives of the log partition, and are differentiable in turn

    @lazy
    def span_marginals(self) -> Float[Tensor, "batch start end"]:
        """The probability that [start, end) is a constituent."""
        return next(iter(self._expectations(self._parts(labelled=False)).values()))

    @lazy
    def log_span_marginals(self) -> Float[Tensor, "batch start end"]:
        """`span_marginals` in logs, found in float64: -inf where zero, with finite gradients."""
        marginals = self._in_float64().span_marginals
        zero = marginals < _FAINTEST_MARGINAL
        return self._rounded(marginals.masked_fill(zero, 1).log().masked_fill(zero, -inf))

    @lazy
    def labelled_marginals(self) -> Float[Tensor, "batch start end label"]:
        """The probability that [start, end) is a constituent with this label (the top one of a unary chain)."""
        return next(iter(self._expectations(self._parts(labelled=True)).values()))

    def expected_counts(self, per_sentence: bool = False) -> Weights:
        """How often each weight is used, by name and in its shape.

        Counts of weights that the batch shares are summed over it, unless `per_sentence` adds a batch axis.
        """
        return self._expectations(self._shapes(per_sentence))

    @lazy
    def entropy(self) -> Float[Tensor, " batch"]:
        """In nats; 0 for a sentence with no parse."""
        _, entropy = self._additive("entropy")._values("bound")
        return self._rounded(_at_least_zero(entropy.masked_fill(entropy == -inf, 0)))

    def cross_entropy(self, other: Self) -> Float[Tensor, " batch"]:
        """-E[log other(structure)] under this chart; inf where `other` rules out something that this allows."""
        return self._divergence(other, "cross_entropy", "expected")

    def kl(self, other: Self) -> Float[Tensor, " batch"]:
        """KL(self ‖ other), in nats."""
        return self._divergence(other, "kl", "bound")

    def _divergence(self, other: Self, question: str, form: Form) -> Tensor:
        own, theirs = self._additive(question), other._additive(question)
        own._require_comparable(theirs)
        total, expected = own._values(form, theirs._compact())
        found = theirs._log_partition64 - expected
        found = _at_least_zero(found.masked_fill(theirs._log_partition64 == -inf, inf))
        return self._rounded(found.masked_fill(total == -inf, 0))

    # Given structures

    @query
    def score(self, structures: Sequence[Structure | None]) -> Float[Tensor, " batch"]:
        """The log-weight of one structure a sentence (-inf for None). Its gradient is the observed counts."""
        if len(structures) != len(self.lengths):
            raise ValueError(
                f"expected a structure for each of {len(self.lengths)} sentences, got {len(structures)}"
            )
        scores = self._score(self.weights, structures)
        return scores.masked_fill(torch.tensor([s is None for s in structures], device=scores.device), -inf)

    @query
    def log_prob(self, structures: Sequence[Structure | None]) -> Float[Tensor, " batch"]:
        """The log-probability of one structure a sentence."""
        scores = self._in_float64().score(structures)
        # An inference tensor does not tell whether it has changed since log Z was kept.
        stale = any(weight.is_inference() for weight in self.weights.values())
        total = self._values()[0] if stale else self._log_partition64
        return self._rounded(-_at_least_zero((total - scores).masked_fill(scores == -inf, inf)))

    # Finding structures

    @query
    def viterbi(self) -> list[Structure | None]:
        """Each sentence's best structure; None where there is no parse."""
        inputs.require_numbers(self.weights)
        with torch.no_grad():
            return self._additive("viterbi")._best()

    @lazy
    def max_score(self) -> Float[Tensor, " batch"]:
        """The log-weight of the best structure. Its gradient is that structure's counts, as Viterbi EM needs."""
        return self.score(self.viterbi())

    @query
    def topk(self, k: int) -> list[list[Structure]]:
        """Each sentence's k best structures, best first; fewer when fewer exist."""
        inputs.require_positive(k)
        inputs.require_numbers(self.weights)
        with torch.no_grad():
            return self._additive("topk")._ranked(k)

    @query
    def sample(self, k: int = 1, generator: torch.Generator | None = None) -> list[list[Structure]]:
        """k independent exact samples for each sentence; none where there is no parse."""
        inputs.require_positive(k)
        inputs.require_numbers(self.weights)
        device = "cpu" if generator is None else generator.device
        with torch.no_grad():
            return self._drawn(k, int(torch.randint(2**62, (), generator=generator, device=device)))

    @query
    def straight_through_sample(
        self, generator: torch.Generator | None = None, labelled: bool = False
    ) -> Tensor:
        """One sample a sentence as zeros and ones, with the shape and the gradient of the (labelled) marginals."""
        drawn = [structures[0] if structures else None for structures in self.sample(1, generator)]
        parsed = [row for row, structure in enumerate(drawn) if structure is not None]
        ((name, shape),) = self._parts(labelled).items()
        weights = {key: weight.detach() for key, weight in self._widened({name: shape}).items()}
        (hard,) = reference.pull_back(
            lambda probe: [self._score(weights | {name: probe}, drawn)[parsed].sum()],
            [weights[name]],
            [self._zeros() + 1],
        )
        soft = self.labelled_marginals if labelled else self.span_marginals
        return hard + (soft - soft.detach())

    # What the queries rest on

    def _with_weights(self, weights: Weights) -> Self:
        """A copy with these weights and no kept answers, which is what an autograd graph may hold on to."""
        chart = object.__new__(type(self))
        for name, value in self.__dict__.items():
            if name != "_answers":
                setattr(chart, name, value)
        chart.weights = weights
        return chart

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
        return total, ask(Question(tuple(weights), tuple(tangents), (), form), [*weights.values(), *steps])[
            1
        ][0]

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


def _at_least_zero(values: Tensor) -> Tensor:
    """Removes the last rounding from a difference that was taken in float64. The gradient is untouched."""
    return values - values.detach().clamp(max=0)
