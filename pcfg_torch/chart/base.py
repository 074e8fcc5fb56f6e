"""A chart as a distribution over structures: every query, derived once from a recurrence."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Self

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pcfg_torch.chart import derivatives, inputs, masks, operator, reference
from pcfg_torch.chart.core import ChartCore
from pcfg_torch.chart.forest import Structure
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.chart.query import lazy, query
from pcfg_torch.chart.reference import Form, Quantity
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.semirings import LOG, Semiring, is_traced

_LEAST_MARGINAL = 1e-280  # the gradient of a log is its reciprocal, which must leave room for sums


class BaseChart(ChartCore[Structure]):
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

    # Sums

    @lazy
    def log_partition(self) -> Float[Tensor, " batch"]:
        """The log of the total weight of each sentence's structures; -inf where there is none."""
        return self._rounded(self.log_partition64)

    @lazy
    def log_partition64(self) -> Float[Tensor, " batch"]:
        """Unrounded, for differences that cancel."""
        return self._values()[0]

    @lazy
    @query
    def recomputed(self) -> Bool[Tensor, " batch"]:
        """The sentences that the tuned path's guard sends to a slower, exact path."""
        with torch.no_grad():
            tuned = self.tuned_pass({name: weight.detach() for name, weight in self.weights.items()})
        return torch.zeros_like(self.lengths, dtype=torch.bool) if tuned is None else tuned.inexact

    @query
    def total(self, semiring: Semiring) -> Float[Tensor, "... batch"]:
        """The sum over structures in any semiring, on the reference path."""
        chart = self if semiring is LOG else self._as_sum_of_weights("total")
        return chart.fill(semiring)[0]

    # Expectations: all are derivatives of the log partition, and are differentiable in turn

    @lazy
    def span_marginals(self) -> Float[Tensor, "batch start end"]:
        """The probability that [start, end) is a constituent."""
        return next(iter(self.expectations(self._parts(labelled=False)).values()))

    @lazy
    def log_span_marginals(self) -> Float[Tensor, "batch start end"]:
        """`span_marginals` in logs, found in float64: -inf where zero, with finite gradients."""
        marginals = self.in_float64().span_marginals
        zero = marginals < _LEAST_MARGINAL
        return self._rounded(marginals.masked_fill(zero, 1).log().masked_fill(zero, -inf))

    @lazy
    def labelled_marginals(self) -> Float[Tensor, "batch start end label"]:
        """The probability that [start, end) is a constituent with this label (the top one of a unary chain)."""
        return next(iter(self.expectations(self._parts(labelled=True)).values()))

    def expected_counts(self, per_sentence: bool = False) -> Weights:
        """How often each weight is used, by name and in its shape.

        Counts of weights that the batch shares are summed over it, unless `per_sentence` adds a batch axis.
        """
        return self.expectations(self._shapes(per_sentence))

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
        own, theirs = self._additive(question), other._as_sum_of_weights(question)
        own._require_comparable(theirs)
        found = own._from(theirs, form)
        if (light := other._lightened()) is not other:
            found = masks.restored(
                own.in_float64()._from(light._as_sum_of_weights(question), form), found, other.log_partition64
            )
        return self._rounded(found)

    def _from(self, other: Self, form: Form) -> Tensor:
        total, expected = self._values(form, other.compact_weights())
        if not is_traced(total) and masks.outweighed(total, self.weights) is not None:
            total = self._lightened().log_partition64  # -inf only if there is no parse
        found = _at_least_zero(
            (other.log_partition64 - expected).masked_fill(other.log_partition64 == -inf, inf)
        )
        return found.masked_fill(total == -inf, 0)

    def _lightened(self) -> Self:
        """The same distribution with lighter masks, if every structure of some sentence pays one."""
        totals = self.log_partition64
        if is_traced(totals) or masks.outweighed(totals, self.weights) is None:
            return self
        return self.with_weights(masks.lightened(self.compact_weights()))

    def _additive(self, question: str) -> Self:
        """Masks are lightened first, or summing derivations out would round away the weights beside them."""
        chart = self._as_sum_of_weights(question)
        return (
            chart
            if chart is self or (light := self._lightened()) is self
            else light._as_sum_of_weights(question)
        )

    def _for_walks(self) -> Self:
        return self._lightened() if inputs.require_numbers(self.compact_weights()) > masks.HEAVY else self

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
        return self.log_prob_of(lambda chart: chart.score(structures))

    def log_prob_of(self, score: Callable[[Self], Tensor]) -> Tensor:
        """Of whatever `score` scores on a float64 chart."""

        def on(chart: Self) -> Tensor:
            scores = score(chart.in_float64())
            return -_at_least_zero((chart.log_partition64 - scores).masked_fill(scores == -inf, inf))

        # An inference tensor does not tell whether it has changed since log Z was kept.
        stale = not torch.compiler.is_compiling() and any(w.is_inference() for w in self.weights.values())
        found = on(chart := self.with_weights(self.weights) if stale else self)
        if (light := chart._lightened()) is not chart:
            found = masks.restored(on(light), found, chart.log_partition64)
        return self._rounded(found)

    # Finding structures

    @query
    def viterbi(self) -> list[Structure | None]:
        """Each sentence's best structure; None where there is no parse."""
        with torch.no_grad():
            return self._for_walks()._as_sum_of_weights("viterbi")._best()

    @lazy
    def max_score(self) -> Float[Tensor, " batch"]:
        """The log-weight of the best structure. Its gradient is that structure's counts, as Viterbi EM needs."""
        return self.score(self.viterbi())

    @query
    def topk(self, k: int) -> list[list[Structure]]:
        """Each sentence's k best structures, best first; fewer when fewer exist."""
        inputs.require_positive(k)
        with torch.no_grad():
            return self._for_walks()._as_sum_of_weights("topk")._ranked(k)

    @query
    def sample(self, k: int = 1, generator: torch.Generator | None = None) -> list[list[Structure]]:
        """k independent exact samples for each sentence; none where there is no parse."""
        inputs.require_positive(k)
        device = "cpu" if generator is None else generator.device
        with torch.no_grad():
            seed = int(torch.randint(2**62, (), generator=generator, device=device))
            return self._for_walks()._drawn(k, seed)

    @query
    def straight_through_sample(
        self, generator: torch.Generator | None = None, labelled: bool = False
    ) -> Tensor:
        """One sample a sentence as zeros and ones, with the shape and the gradient of the (labelled) marginals."""
        drawn = [structures[0] if structures else None for structures in self.sample(1, generator)]
        parsed = [row for row, structure in enumerate(drawn) if structure is not None]
        ((name, shape),) = self._parts(labelled).items()
        weights = {key: weight.detach() for key, weight in self.widened({name: shape}).items()}
        (hard,) = reference.pull_back(
            lambda probe: [self._score(weights | {name: probe}, drawn)[parsed].sum()],
            [weights[name]],
            [self._zeros() + 1],
        )
        soft = self.labelled_marginals if labelled else self.span_marginals
        return hard + (soft - soft.detach())

    def _most_expected(
        self, shapes: Shapes, pooled: Callable[[Weights], Weights] = dict
    ) -> list[Structure | None]:
        """MBR: the possible structures whose uses of these weights have the highest total of (`pooled`) marginals."""
        inputs.require_numbers(self.weights)
        sizes, every = inputs.largest_finite(self.weights), self._shapes(per_sentence=True)
        masked = {name: every[name] for name, size in sizes.items() if size > masks.HEAVY}
        with torch.no_grad():
            counts, weights = self.expectations(shapes | masked), self.widened(shapes | masked)
            for name in masked:  # a mask that need not be paid
                weights[name] = weights[name].masked_fill(
                    (weights[name] < -masks.HEAVY) & (counts[name] == 0), -inf
                )
            gains = pooled({name: counts[name] for name in shapes})
            return self.with_weights(
                {k: w.where(w == -inf, gains.get(k, 0)) for k, w in weights.items()}
            )._best()

    # What the queries rest on

    def expectations(self, shapes: Shapes) -> Weights:
        """The expected counts of the named weights, in these shapes."""
        weights, seed = self.widened(shapes), self._zeros(len(self.lengths)) + 1
        _, found = self._call()(Quantity(tuple(weights), (), tuple(shapes)), [*weights.values(), seed])
        return dict(zip(shapes, found, strict=True))

    def _values(self, form: Form | None = None, tangents: Weights | None = None) -> tuple[Tensor, Tensor]:
        """Log Z and, from the same inside pass, a form that `Quantity` explains; both [B] in float64."""
        weights, tangents = self.compact_weights(), tangents or {}
        shapes = {
            name: torch.broadcast_shapes(t.shape, weights.get(name, t).shape) for name, t in tangents.items()
        }
        if wider := {
            name: s for name, s in shapes.items() if name not in weights or weights[name].shape != s
        }:
            weights = self.widened(wider)
        call, (total,) = self._call()(Quantity(tuple(weights)), list(weights.values()))
        if form is None:
            return total, total
        steps = [self._rounded(tangent).expand(shapes[name]) for name, tangent in tangents.items()]
        _, (value,) = call(Quantity(tuple(weights), tuple(tangents), (), form), [*weights.values(), *steps])
        return total, value

    def _call(self) -> derivatives.AutogradCall:
        if torch.compiler.is_compiling():
            return operator.traced_call(self)
        return derivatives.AutogradCall(self.with_weights({}))

    def _rounded(self, values: Tensor) -> Tensor:
        return values.to(self.dtype)


def _at_least_zero(values: Tensor) -> Tensor:
    """Removes the last rounding from a difference that was taken in float64. The gradient is untouched."""
    return values - values.detach().clamp(max=0)
