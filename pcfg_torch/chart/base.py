"""A chart as a distribution over structures: every query, derived once from a recurrence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import partial
from itertools import islice
from math import inf
from typing import Any, Generic, Self

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pcfg_torch.chart import forest
from pcfg_torch.chart.forest import Forest, Structure
from pcfg_torch.chart.inputs import in_one_precision
from pcfg_torch.chart.query import lazy, query, wants_gradients
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.adjoint import TunedPass, Weights, attach
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.semirings import LOG, MAX, Semiring

Shapes = dict[str, tuple[int, ...]]


class BaseChart(ABC, Generic[Structure]):
    """A batch of distributions in which a structure's score is the sum of the log-weights that it uses.

    A subclass supplies its recurrence (`_fill`), the same read from the top (`_forest`) and the score of given
    structures (`_score`). These take their weights from their arguments, never from `self`: marginals are
    gradients with respect to zeros added to the weights, and the guard reruns some sentences alone.

    Args:
        weights: log-weights by name, with padding already masked.
        lengths: from `checked_lengths`.
        shared: the names of the weights with no batch axis.
        backend: "auto", "reference", or a tuned path that the structure knows.
    """

    def __init__(self, weights: Weights, lengths: Tensor, shared: Collection[str], backend: str) -> None:
        self.weights = in_one_precision(weights)
        backend = dispatch.resolve(backend)
        self.lengths, self.backend, self._backend = lengths, backend, Backend.parse(backend)
        self._shared = {name: weights[name].dim() for name in shared}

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

    def _tuned(self, weights: Weights, lengths: Tensor) -> TunedPass | None:
        """A faster inside pass over these detached weights, if there is one."""
        return None

    def _additive(self, question: str) -> Self:
        """A chart of the same distribution with one derivation a structure, as maxima and entropies need."""
        return self

    # Sums

    @lazy
    def log_partition(self) -> Float[Tensor, " batch"]:
        """The log of the total weight of each sentence's structures; -inf where there is none."""
        return self._log_partition(self.weights, self.lengths)

    @lazy
    def recomputed(self) -> Bool[Tensor, " batch"]:
        """The sentences that the tuned path's guard sends to a slower, exact path."""
        tuned = self._run_tuned(self.weights, self.lengths)
        return torch.zeros_like(self.lengths, dtype=torch.bool) if tuned is None else tuned.inexact.cpu()

    @query
    def total(self, semiring: Semiring) -> Float[Tensor, "... batch"]:
        """The sum over structures in any semiring, on the reference path."""
        chart = self if semiring is LOG else self._additive("total")
        return chart._fill(semiring, chart.weights, self.lengths)[0]

    # Expectations: all are gradients of the log partition, and are differentiable in turn

    @lazy
    def span_marginals(self) -> Float[Tensor, "batch start end"]:
        """The probability that [start, end) is a constituent."""
        return next(iter(self._expectations(self._parts(labelled=False)).values()))

    @lazy
    def labelled_marginals(self) -> Float[Tensor, "batch start end label"]:
        """The probability that [start, end) is a constituent with this label (the top one of a unary chain)."""
        return next(iter(self._expectations(self._parts(labelled=True)).values()))

    @query
    def expected_counts(self, per_sentence: bool = False) -> Weights:
        """How often each weight is used, by name and in its shape.

        Counts of weights that the batch shares are summed over it, unless `per_sentence` adds a batch axis.
        """
        return self._expectations(self._shapes(per_sentence))

    @lazy
    def entropy(self) -> Float[Tensor, " batch"]:
        """In nats; 0 for a sentence with no parse."""
        chart = self._additive("entropy")
        return chart.cross_entropy(chart)

    @query
    def cross_entropy(self, other: Self) -> Float[Tensor, " batch"]:
        """-E[log other(structure)] under this chart; inf where `other` rules out something that this allows."""
        own, theirs = self._additive("cross_entropy"), other._additive("cross_entropy")
        own._require_comparable(theirs)
        expected = own._zeros(len(self.lengths))
        for name, counts in own._expectations(theirs._shapes(per_sentence=True)).items():
            weight = theirs.weights[name]
            impossible = weight == -inf
            terms = (counts * weight.masked_fill(impossible, 0)).masked_fill(impossible & (counts > 0), -inf)
            expected = expected + terms.reshape(len(expected), -1).sum(1)
        surprise = (theirs.log_partition - expected).masked_fill(theirs.log_partition == -inf, inf)
        return surprise.masked_fill(own.log_partition == -inf, 0)

    @query
    def kl(self, other: Self) -> Float[Tensor, " batch"]:
        """KL(self ‖ other), in nats."""
        return self.cross_entropy(other) - self.entropy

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
        scores = self.score(structures)
        return (scores - self.log_partition).masked_fill(scores == -inf, -inf)

    # Finding structures

    @query
    def viterbi(self) -> list[Structure | None]:
        """Each sentence's best structure; None where there is no parse."""
        return self._additive("viterbi")._walk(MAX, forest.best)

    @lazy
    def max_score(self) -> Float[Tensor, " batch"]:
        """The log-weight of the best structure. Its gradient is that structure's counts, as Viterbi EM needs."""
        return self.score(self.viterbi())

    @query
    def topk(self, k: int) -> list[list[Structure]]:
        """Each sentence's k best structures, best first; fewer when fewer exist."""
        _require_positive(k)
        found = self._additive("topk")._walk(MAX, partial(forest.ranked, k=k))
        return [structures or [] for structures in found]

    @query
    def sample(self, k: int = 1, generator: torch.Generator | None = None) -> list[list[Structure]]:
        """k independent exact samples for each sentence; none where there is no parse."""
        _require_positive(k)
        device = "cpu" if generator is None else generator.device
        random = np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=device)))
        found = self._walk(LOG, lambda sentence: list(islice(forest.samples(sentence, random), k)))
        return [structures or [] for structures in found]

    @query
    def straight_through_sample(
        self, generator: torch.Generator | None = None, labelled: bool = False
    ) -> Tensor:
        """One sample a sentence as zeros and ones, with the shape and the gradient of the (labelled) marginals."""
        drawn = [structures[0] if structures else None for structures in self.sample(1, generator)]
        parsed = [row for row, structure in enumerate(drawn) if structure is not None]
        with torch.no_grad():
            (hard,) = self._gradients(
                lambda weights: self._score(weights, drawn)[parsed], self._parts(labelled)
            ).values()
        soft = self.labelled_marginals if labelled else self.span_marginals
        return hard + (soft - soft.detach())

    # Machinery

    def _blank(self) -> Self:
        """A copy with no cached answers, which is what an autograd graph may hold on to."""
        chart = copy(self)
        vars(chart).pop("_answers", None)
        return chart

    def _zeros(self, *shape: int) -> Tensor:
        return next(iter(self.weights.values())).new_zeros(shape)

    def _shapes(self, per_sentence: bool) -> Shapes:
        batch = (len(self.lengths),) if per_sentence else ()
        return {
            name: (*(batch if name in self._shared else ()), *w.shape) for name, w in self.weights.items()
        }

    def _require_comparable(self, other: Self) -> None:
        own, theirs = self._shapes(per_sentence=True), other._shapes(per_sentence=True)
        parts = {name for labelled in (False, True) for name in self._parts(labelled)}
        optional = parts - (own.keys() & theirs.keys())
        own, theirs = ({k: v for k, v in shapes.items() if k not in optional} for shapes in (own, theirs))
        if type(self) is not type(other) or own != theirs or not torch.equal(self.lengths, other.lengths):
            raise ValueError(
                f"the two charts must be of one kind, with equal lengths and shapes; got lengths "
                f"{self.lengths.tolist()} with {own}, and {other.lengths.tolist()} with {theirs}"
            )

    def _expectations(self, shapes: Shapes) -> Weights:
        return self._gradients(lambda weights: self._log_partition(weights, self.lengths), shapes)

    def _gradients(self, function: Callable[[Weights], Tensor], shapes: Shapes) -> Weights:
        """Differentiate with respect to zeros added to the weights, which leaves the caller's tensors alone."""
        differentiable = wants_gradients(self.weights)
        with torch.inference_mode(False), torch.enable_grad():
            weights = {name: w.clone() if w.is_inference() else w for name, w in self.weights.items()}
            if not differentiable:
                weights = {name: weight.detach() for name, weight in weights.items()}
            probes = {name: self._zeros().requires_grad_().expand(shape) for name, shape in shapes.items()}
            for name, probe in probes.items():
                weights[name] = probe + weights[name] if name in weights else probe
            found = torch.autograd.grad(
                function(weights).sum(),
                list(probes.values()),
                create_graph=differentiable,
                materialize_grads=True,
            )
        return dict(zip(probes, found, strict=True))

    def _reference(self, weights: Weights, lengths: Tensor) -> Tensor:
        return self._fill(LOG, weights, lengths)[0]

    def _run_tuned(self, weights: Weights, lengths: Tensor) -> TunedPass | None:
        if self.backend == "reference":
            return None
        with torch.no_grad():
            return self._tuned({name: weight.detach() for name, weight in weights.items()}, lengths)

    def _log_partition(self, weights: Weights, lengths: Tensor) -> Tensor:
        try:
            return self._guarded(weights, lengths)
        except torch.OutOfMemoryError:
            if len(lengths) == 1:
                raise
        # Outside the handler, whose traceback holds the failed attempt's memory.
        halves = [
            self._select(weights, lengths, rows) for rows in torch.arange(len(lengths), device="cpu").chunk(2)
        ]
        return torch.cat(
            [checkpoint(self._blank()._log_partition, *half, use_reentrant=False) for half in halves]
        )

    def _guarded(self, weights: Weights, lengths: Tensor) -> Tensor:
        """The tuned pass; what its guard rejects is redone in float64, and failing that on the reference."""
        tuned = self._run_tuned(weights, lengths)
        if tuned is None:
            return self._reference(weights, lengths)
        blank = self._blank()
        rerun = partial(blank._run_tuned, lengths=lengths)
        reference = partial(blank._reference, lengths=lengths)
        values = attach(tuned, weights, rerun, reference)
        (rows,) = tuned.inexact.nonzero(as_tuple=True)
        if not len(rows):
            return values
        weights, lengths = self._select(weights, lengths, rows.cpu())
        redo = self._reference if values.dtype == torch.float64 else self._guarded
        exact = redo({name: weight.double() for name, weight in weights.items()}, lengths)
        return values.index_put((rows,), exact.to(values.dtype))

    def _is_shared(self, name: str, weight: Tensor) -> bool:
        return weight.dim() == self._shared.get(name)

    def _select(self, weights: Weights, lengths: Tensor, rows: Tensor) -> tuple[Weights, Tensor]:
        chosen = {name: w if self._is_shared(name, w) else w[rows] for name, w in weights.items()}
        return chosen, lengths[rows]

    def _walk(self, semiring: Semiring, visit: Callable[[Forest[Structure]], Any]) -> list[Any]:
        with torch.no_grad():
            totals, tables = self._fill(semiring, self.weights, self.lengths)
            parsed = (totals > -inf).tolist()
            return [visit(self._forest(tables, row)) if ok else None for row, ok in enumerate(parsed)]


def _require_positive(k: int) -> None:
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
