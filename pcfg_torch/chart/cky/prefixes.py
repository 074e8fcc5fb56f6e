"""Prefix probabilities and what comes next (Jelinek and Lafferty 1991; Nowak and Cotterell 2023).

`forward[k][X]` is the weight of the first k words followed by the start of an X, with all that lies to the right
of that X summed out. With `corners`, the sum over chains of left children:

    forward[0] = root @ corners
    forward[k] = (Σ_{i<k} Σ_{A,B} forward[i][A] inside[i, k, B] binary[A, B, ·]) @ corners
"""

from functools import cached_property
from math import inf
from typing import NamedTuple, Protocol

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart.query import wants_gradients
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.kernels.prefixes.forms import Columns, Forward, HostGrammar, HostJoin, Job
from pcfg_torch.rules import Rules
from pcfg_torch.rules.contraction import DenseContraction, SparseContraction, contraction_of
from pcfg_torch.rules.matrices import Paths, reciprocal
from pcfg_torch.rules.totals import total_weights
from pcfg_torch.semirings import LOG

_ALL = slice(None)
_HOST = torch.empty(0, device="cpu")


class GrammarChart(Protocol):
    """What prefixes read of a `Chart`."""

    rules: Rules
    weights: Weights
    lengths: Tensor

    @property
    def inside(self) -> Tensor: ...
    @property
    def parsed_backend(self) -> Backend: ...
    def compact_weights(self) -> Weights: ...
    def tuned_pass(self, weights: Weights) -> Pass | None: ...


class Prefixes(NamedTuple):
    """Row k follows k words. All is `-inf` past a sentence's end, and after a word that cannot occur.

    Attributes:
        log_probs: of a sentence starting with those words.
        next_preterminals: the log-probability, given them, of each preterminal next, and last of the end.
        log_total: the weight of all sentences, by which these are normalized: 0 for a tight PCFG.
    """

    log_probs: Float[Tensor, "batch n+1"]
    next_preterminals: Float[Tensor, "batch n+1 T+1"]
    log_total: Float[Tensor, " batch"]


class Predictor:
    """What prefixes need of one grammar, whatever the sentence. Values are float64 logs.

    Args:
        word_totals: the summed weight of each preterminal's words.
        empty: the weight of the sentence with no words, which no chart holds.
    """

    def __init__(self, rules: Rules, word_totals: Float[Tensor, " T"], empty: Tensor | None = None) -> None:
        self.rules = contraction_of(rules)
        root, self.word_totals = self.rules.root, word_totals.double()
        self.empty = root.new_full((), -inf) if empty is None else empty.double()
        self.totals = total_weights(self.rules, self.on_symbols(self.word_totals), root > -inf)
        self.log_total = LOG.plus(self.empty, LOG.sum(root + self.totals, -1))
        self.corners = Paths(self.rules.children(self.totals), self.totals)
        self.first = self.corners.down(root)

    def on_symbols(self, by_preterminal: Float[Tensor, "*batch T"]) -> Float[Tensor, "*batch S"]:
        return pad(by_preterminal, (self.rules.size - by_preterminal.shape[-1], 0), value=-inf)

    def _choices(self, forward: Float[Tensor, "*batch S"], ended: Tensor) -> tuple[Tensor, Tensor]:
        """A prefix's log-probability, and what comes next. `ended` is its weight as a whole sentence."""
        weights = torch.cat([forward[..., -len(self.word_totals) :] + self.word_totals, ended[..., None]], -1)
        prefix = LOG.sum(weights, -1)
        return prefix + reciprocal(self.log_total), weights + reciprocal(prefix)[..., None]

    def prefixes(self, chart: GrammarChart, rows: slice = _ALL) -> Prefixes:
        """Of a chart whose sentences `rows` have this grammar."""
        job = Job(chart.lengths[rows], self.first, lambda: chart.inside[rows], self._recurrence)
        if not (wants_gradients(chart.weights) or self.first.requires_grad):
            if isinstance(self.rules, SparseContraction):
                job = job._replace(sparse=lambda: self._down)
            elif isinstance(self.rules, DenseContraction) and rows == _ALL:
                weights = {name: weight.detach() for name, weight in chart.compact_weights().items()}
                job = job._replace(dense=lambda: (chart.tuned_pass(weights), self._corner_matrix))
        found = dispatch.run("prefixes", "forward", chart.parsed_backend, self.first, job)
        forward, wholes, doubtful = found or self._recurrence(job.inside())
        if doubtful is not None and doubtful.any():
            forward[doubtful], wholes[doubtful], _ = self._recurrence(job.inside()[doubtful])
        ended = torch.cat([self.empty.expand(len(forward), 1), LOG.sum(wholes + self.rules.root, -1)], 1)
        return Prefixes(*self._choices(forward, ended), self.log_total.expand(len(forward)))

    # A word at a time, on the host and with no gradients

    def start(self) -> Columns:
        log_prob, following = self._choices(self.first, self.empty)
        return Columns(log_prob.numpy(force=True), following.numpy(force=True), self.first.numpy(force=True))

    def advance(self, before: Columns, word: np.ndarray) -> Columns | None:
        """`word` is its log-weight under each preterminal. None if the backend has no path for this."""
        backend = Backend.parse(dispatch.resolve("auto"))
        return dispatch.run("prefixes", "advance", backend, _HOST, self._on_host, before, word)

    @cached_property
    def chains(self) -> Paths | None:
        """Of unary rules."""
        return Paths(self.rules.unary, self.totals) if self.rules.unary else None

    def _recurrence(self, inside: Float[Tensor, "batch start end S"]) -> Forward:
        forward = self.first.expand(len(inside), 1, -1)
        for k, column in enumerate(inside.unbind(2)[1:], 1):
            after = self.corners.down(self.rules.rights(forward, column[:, :k].double()))
            forward = torch.cat([forward, after[:, None]], 1)
        return Forward(forward, inside[:, 0, 1:].double())

    @cached_property
    def _on_host(self) -> HostGrammar:
        stages = [stage.transposed for stage in reversed(self.chains.stages)] if self.chains else []
        up = self.rules.to_parent.on_host(self.rules.size, stages)
        root, word_totals = self.rules.root.numpy(force=True), self.word_totals.numpy(force=True)
        return HostGrammar(up, self._down, root, word_totals, self.log_total.item())

    @cached_property
    def _down(self) -> HostJoin:
        return self.rules.to_right.on_host(self.rules.size, self.corners.stages)

    @cached_property
    def _corner_matrix(self) -> Float[Tensor, "S S"]:
        return self.corners.down(torch.ones_like(self.first).diag().log())


def prefixes(chart: GrammarChart, word_totals: Float[Tensor, "*batch T"] | None = None) -> Prefixes:
    """See `Chart.prefixes`."""
    weights, rules = chart.compact_weights(), chart.rules
    if "emissions" not in weights or weights.keys() - {"emissions", *rules.AXES}:
        raise ValueError(
            "prefixes need a grammar alone: span scores and brackets say nothing of the words still to come"
        )
    emissions = weights["emissions"]
    word_totals = emissions.new_zeros(emissions.shape[-1]) if word_totals is None else word_totals
    if word_totals.shape not in (emissions.shape[2:], emissions.shape[::2]):
        raise ValueError(
            f"word_totals must have shape [T] = [{emissions.shape[-1]}], with an optional batch axis first; "
            f"got {list(word_totals.shape)}"
        )
    given = {name: weights[name] for name in rules.AXES} | {"words": word_totals}
    own = [name for name, weight in given.items() if weight.dim() > rules.AXES.get(name, 1)]
    parts = []
    for rows in [slice(row, row + 1) for row in range(len(emissions))] if own else [_ALL]:
        grammar = given | {name: given[name][rows.start] for name in own}
        words = grammar.pop("words")
        predictor = Predictor(rules.with_weights(**grammar), words)
        parts.append(predictor.prefixes(chart, rows))
    return Prefixes(*(torch.cat(part).to(emissions.dtype) for part in zip(*parts, strict=True)))
