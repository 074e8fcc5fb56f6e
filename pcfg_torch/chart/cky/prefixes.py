"""Prefix probabilities and what comes next (Jelinek and Lafferty 1991; Nowak and Cotterell 2023).

`forward[k][X]` is the weight of the first k words followed by the start of an X, with all that lies to the right
of that X summed out. With `corners`, the sum over chains of left children:

    forward[0] = root @ corners
    forward[k] = (Σ_{i<k} Σ_{A,B} forward[i][A] inside[i, k, B] binary[A, B, ·]) @ corners
"""

from math import inf
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.rules import Rules
from pcfg_torch.rules.contraction import DenseContraction, SparseContraction, contraction_of
from pcfg_torch.rules.matrices import Paths, reciprocal
from pcfg_torch.rules.totals import total_weights
from pcfg_torch.semirings import LOG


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

    def step(
        self, forward: Float[Tensor, "*batch k S"], column: Float[Tensor, "*batch k S"]
    ) -> Float[Tensor, "*batch S"]:
        """`forward[k]`, from those before it and the inside weights of the spans that end at k."""
        return self.corners.down(self.rules.rights(forward, column))

    def choices(self, forward: Float[Tensor, "*batch S"], ended: Tensor) -> tuple[Tensor, Tensor]:
        """A prefix's log-probability, and what comes next. `ended` is its weight as a whole sentence."""
        weights = torch.cat([forward[..., -len(self.word_totals) :] + self.word_totals, ended[..., None]], -1)
        prefix = LOG.sum(weights, -1)
        return prefix + reciprocal(self.log_total), weights + reciprocal(prefix)[..., None]

    def prefixes(
        self, inside: Float[Tensor, "batch start end S"], lengths: Int[Tensor, " batch"], backend: Backend
    ) -> Prefixes:
        wholes = LOG.sum(inside[:, 0, 1:].double() + self.rules.root, -1)
        ended = torch.cat([self.empty.expand(len(inside), 1), wholes], 1)
        log_probs, following = self.choices(self._forward(inside, lengths, backend), ended)
        return Prefixes(log_probs, following, self.log_total.expand(len(inside)))

    def _forward(self, inside: Tensor, lengths: Tensor, backend: Backend) -> Float[Tensor, "batch n+1 S"]:
        tuned = (
            None
            if inside.requires_grad or self.first.requires_grad
            else self._tuned(inside, lengths, backend)
        )
        return self._recurrence(inside) if tuned is None else tuned

    def _recurrence(self, inside: Tensor) -> Tensor:
        forward = [self.first.expand(len(inside), -1)]
        for k, column in enumerate(inside.unbind(2)[1:], 1):
            forward.append(self.step(torch.stack(forward, 1), column[:, :k].double()))
        return torch.stack(forward, 1)

    def _tuned(self, inside: Tensor, lengths: Tensor, backend: Backend) -> Tensor | None:
        def run(entry: str, *grammar: Any) -> Any:
            return dispatch.run("prefixes", entry, backend, inside, inside, lengths, self.first, *grammar)

        if isinstance(self.rules, SparseContraction):
            lefts, parents, rules = self.rules.to_right
            return run(
                "sparse_forward", lefts, parents, [each.entries() for each in (rules, *self.corners.stages)]
            )
        if isinstance(self.rules, DenseContraction):
            corners = self.corners.down(torch.ones_like(self.first).diag().log())
            if (found := run("dense_forward", self.rules.binary.detach(), corners)) is not None:
                forward, faint = found
                return (
                    forward.index_put((faint,), self._recurrence(inside[faint])) if faint.any() else forward
                )
        return None


def prefixes(chart: Any, word_totals: Float[Tensor, "*batch T"] | None = None) -> Prefixes:
    """See `Chart.prefixes`."""
    weights, rules = chart._compact(), chart.rules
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
    for rows in [slice(row, row + 1) for row in range(len(emissions))] if own else [slice(None)]:
        grammar = given | {name: given[name][rows.start] for name in own}
        words = grammar.pop("words")
        predictor = Predictor(rules.with_weights(**grammar), words)
        parts.append(predictor.prefixes(chart.inside[rows], chart.lengths[rows], chart._backend))
    return Prefixes(*(torch.cat(part).to(emissions.dtype) for part in zip(*parts, strict=True)))
