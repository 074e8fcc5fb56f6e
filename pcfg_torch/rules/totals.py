"""Each symbol's total weight over all its trees, by Newton's method (Nederhof and Satta 2008).

The totals are the least solution of z[A] = leaves[A] + Σ U[A, B] z[B] + Σ W[A, B, C] z[B] z[C]. They are kept as
logs, and each step is solved relative to them, so weights of any size are safe.
"""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import TopologicalSorter
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.rules.contraction import Contraction
from pcfg_torch.rules.matrices import LogMatrix, Solve, reciprocal
from pcfg_torch.semirings import LOG

_EPS = torch.finfo(torch.float64).eps
_MOST_STEPS = 200  # at worst, each of Newton's steps gains one bit
_MOST_VISITS = 1e12  # a cycle such as 0.1 + 0.2 + 0.7 diverges, though its floats may sum to just under 1
_NEARLY_CRITICAL = 1e4  # visits
_JUST_BELOW = 1e-10
_ROUNDING = 64 * _EPS
_INHERITED_ERROR = 1e-11  # what a critical total may pass on to the equations above it


class Divergence(ValueError):
    """The trees of `symbol` have no finite total weight."""

    def __init__(self, symbol: int) -> None:
        super().__init__(f"the total weight of the trees of symbol {symbol} diverges; lower the weights")
        self.symbol = symbol


def total_weights(rules: Contraction, leaves: Float[Tensor, " S"], roots: Bool[Tensor, " S"]) -> Tensor:
    """Log totals [S], differentiable twice; `-inf` for the symbols that no tree from `roots` holds.

    `leaves` is each symbol's log-weight of ending the derivation at once.
    """
    with torch.no_grad():
        below = shallow_totals(rules, leaves)
        wanted = reached(rules, below, roots & (below > -inf))
    equations = _Equations(rules, leaves.masked_fill(~wanted, -inf), wanted[: rules.nonterminals])
    with torch.no_grad():
        totals, solve = equations.least_solution(below.masked_fill(~wanted, -inf))
    return equations.with_derivatives(totals, solve) if torch.is_grad_enabled() else totals


def one_level(rules: Contraction, leaves: Tensor, totals: Tensor) -> Tensor:
    """The right side of the equations."""
    terms = [leaves, rules.parents(totals[None], totals[None])]
    return LOG.plus(*terms, rules.unary.transposed.apply(totals)) if rules.unary else LOG.plus(*terms)


def shallow_totals(rules: Contraction, leaves: Tensor) -> Tensor:
    """The totals of trees just deep enough that every symbol with a tree has one."""
    totals, count = leaves, -1
    while count < (count := int((totals > -inf).sum())) < len(totals):
        totals = one_level(rules, leaves, totals)
    return totals


def reached(rules: Contraction, totals: Tensor, roots: Bool[Tensor, " S"]) -> Bool[Tensor, " S"]:
    """The roots and the symbols below them, by rules whose children all have some weight in `totals`."""
    if roots.all():
        return roots
    children, count = rules.children(totals, right_too=True).relative_to(totals), -1
    while count < (count := int(roots.sum())) < len(roots):
        roots = roots | (children.apply(roots[: rules.nonterminals].double().log()) > -inf)
    return roots


class _Solution(NamedTuple):
    """`visits` are the expected numbers of the unknowns' nodes in each one's trees: without bound if critical."""

    totals: Tensor
    solve: Solve
    visits: Tensor


class _Equations:
    """Those of the nonterminals in `unknown`. Other symbols keep the totals that they come with."""

    def __init__(self, rules: Contraction, leaves: Tensor, unknown: Bool[Tensor, " N"]) -> None:
        self.rules, self.leaves, self.unknown = rules, leaves, unknown

    def least_solution(self, below: Tensor) -> tuple[Tensor, Solve]:
        with suppress(Divergence):
            found = self.solved(below, 16 * self.rules.rounding)
            if found.visits.max() < _NEARLY_CRITICAL:
                return found.totals, found.solve
        return self._part_by_part(below)

    def with_derivatives(self, totals: Tensor, solve: Solve) -> Tensor:
        """A step from the solution goes nowhere, but adds one order of correct derivatives."""
        totals = torch.cat([totals[: len(self.unknown)], self.leaves[len(self.unknown) :]])
        for _ in range(2):
            if not (gap := self.gap(totals)).requires_grad:
                break
            # Critical totals have infinite derivatives, which must not spoil their values.
            totals = _moved(totals, solve(gap - gap.detach()).nan_to_num(nan=0.0))
        return totals

    def _part_by_part(self, totals: Tensor) -> tuple[Tensor, Solve]:
        """Each set of symbols that derive one another, after those below it (Etessami and Yannakakis 2009).

        Newton's method finds a critical total to half of the digits, and one above that to a quarter. So each
        is made exact before the next uses it.
        """
        critical, slack = torch.zeros_like(self.unknown), _ROUNDING
        for unknown, recursive in _parts(self._slopes(totals), self.unknown):
            part = _Equations(self.rules, self.leaves, unknown)
            ones = part.ones(totals)
            normalized = part.error(ones) < _ROUNDING
            if not recursive:
                totals = ones if normalized else _moved(totals, part.gap(totals))
            elif normalized and part.converges(part.linearized(_lowered(ones, unknown))).all():
                totals = ones
                critical |= unknown & ~(part.linearized(ones).visits.abs().max() < 1 / _JUST_BELOW)
            else:
                found = part.solved(totals, max(slack, 16 * self.rules.rounding))
                totals = found.totals
                if found.visits.max() > _NEARLY_CRITICAL and part.error(root := part.peak(found)) < slack:
                    totals, critical, slack = root, critical | unknown, _INHERITED_ERROR
        return totals, self._slopes(_lowered(totals, critical)).solver()

    def solved(self, totals: Tensor, tolerance: float) -> _Solution:
        """From a lower bound. A PCFG starts at 1 instead, which is the answer if it is tight."""
        if self.error(ones := self.ones(totals)) < 1e-3:
            with suppress(Divergence):
                return self._newton(ones, tolerance)
        for _ in range(50):  # Newton's steps are in plain numbers, so come within their range first
            if (gap := self.gap(totals)).max() < 1:
                break
            totals = _moved(totals, gap)
        return self._newton(totals, tolerance)

    def _newton(self, totals: Tensor, tolerance: float) -> _Solution:
        best, least = None, inf
        for _ in range(_MOST_STEPS):
            found, gap = self.linearized(totals), self.gap(totals)
            if not self.converges(found).all():
                break
            error = _relative(gap, totals)
            if error <= 2 * _EPS or least / 2 < error < 1e-13:
                return found
            if error < least:
                best, least = found, error
            totals = _moved(totals, found.solve(gap.expm1()).log1p())
        if best is None or least > tolerance:  # rounding alone can tip a critical grammar over
            raise Divergence(int(self.unknown.long().argmax()))
        return best

    def peak(self, near: _Solution) -> Tensor:
        """The double root close above `near`: where 1 / visits, which falls in a straight line, is 0."""
        direction, totals = near.visits / near.visits.max(), near.totals
        top, height = int(direction.argmax()), 1 / near.visits.max()
        slope = (1 / self.linearized(_moved(totals, -1e-6 * direction)).visits[top] - height) / 1e-6
        for _ in range(3):
            totals = _moved(totals, height / slope * direction)
            height = (1 / self.linearized(totals).visits[top]).nan_to_num(nan=0.0)
        return totals

    def linearized(self, totals: Tensor) -> _Solution:
        solve = self._slopes(totals).solver()
        return _Solution(totals, solve, solve(self.unknown.double()))

    def converges(self, found: _Solution) -> Tensor:
        """The visits are positive just if the linear part converges."""
        return ~self.unknown | ((found.visits > 0) & (found.visits < _MOST_VISITS))

    def _slopes(self, totals: Tensor) -> LogMatrix:
        rows = reciprocal(totals)[: len(self.unknown)].masked_fill(~self.unknown, -inf)
        return self.rules.children(totals, right_too=True).scaled(rows, totals)

    def gap(self, totals: Tensor) -> Tensor:
        """The log of the right side over the left; 0 for the symbols that take no part."""
        gap = one_level(self.rules, self.leaves, totals) + reciprocal(totals)
        return gap[: len(self.unknown)].masked_fill(~self.unknown, 0)

    def error(self, totals: Tensor) -> float:
        return _relative(self.gap(totals), totals)

    def ones(self, totals: Tensor) -> Tensor:
        return totals.masked_fill(pad(self.unknown, (0, len(totals) - len(self.unknown))), 0)


def _relative(gap: Tensor, totals: Tensor) -> float:
    return float((gap.abs() / (1 + totals[: len(gap)].abs())).max())


def _moved(totals: Tensor, step: Float[Tensor, " N"]) -> Tensor:
    return totals + pad(step, (0, len(totals) - len(step)))


def _lowered(totals: Tensor, symbols: Bool[Tensor, " N"]) -> Tensor:
    """At a critical solution the linear part is singular, but just below it is not."""
    return _moved(totals, -_JUST_BELOW * symbols.double())


def _parts(children: LogMatrix, unknown: Bool[Tensor, " N"]) -> Iterator[tuple[Bool[Tensor, " N"], bool]]:
    """Children first: each strongly connected set of symbols, and in one mask those that are not recursive."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, columns, logs = (each.cpu() for each in children.entries())
    size = len(unknown)
    kept = (logs > -inf) & (columns < size)
    edges = rows[kept].numpy(), columns[kept].numpy()
    _, part = connected_components(
        coo_array(([True] * len(edges[0]), edges), (size, size)), connection="strong"
    )
    order, recursive = TopologicalSorter[int](dict.fromkeys(part.tolist(), ())), set()
    for above, below in dict.fromkeys(zip(part[edges[0]].tolist(), part[edges[1]].tolist(), strict=True)):
        if above == below:
            recursive.add(above)
        else:
            order.add(above, below)
    order.prepare()
    while ready := order.get_ready():
        plain = [each for each in ready if each not in recursive]
        for group in [plain, *([each] for each in ready if each in recursive)]:
            if (mask := unknown & torch.from_numpy(np.isin(part, group)).to(unknown.device)).any():
                yield mask, group is not plain
        order.done(*ready)
