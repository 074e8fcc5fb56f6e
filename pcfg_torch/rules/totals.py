"""Each symbol's total weight over all its trees, by Newton's method (Nederhof and Satta 2008).

The totals are the least solution of z[A] = leaves[A] + Σ U[A, B] z[B] + Σ W[A, B, C] z[B] z[C]. They are kept as
logs, and each step is solved relative to them, so weights of any size are safe.
"""

from contextlib import suppress
from math import inf

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pcfg_torch.rules.contraction import Contraction
from pcfg_torch.rules.matrices import Solve, reciprocal
from pcfg_torch.semirings import LOG

_EPS = torch.finfo(torch.float64).eps
_MOST_STEPS = 200  # at worst, each of Newton's steps gains one bit
_MOST_VISITS = 1e12  # a cycle such as 0.1 + 0.2 + 0.7 diverges, though its floats may sum to just under 1
_CRITICAL_ERROR = 1e-7  # the method finds a double root to half of the digits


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
    equations = _Equations(rules, leaves, wanted)
    with torch.no_grad():
        totals, solve = equations.least_solution(below)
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


class _Equations:
    """The unknowns are the totals of the wanted nonterminals."""

    def __init__(self, rules: Contraction, leaves: Tensor, wanted: Tensor) -> None:
        self.rules, self.leaves, self.wanted = rules, leaves.masked_fill(~wanted, -inf), wanted
        self.unknowns = rules.nonterminals

    def least_solution(self, below: Tensor) -> tuple[Tensor, Solve]:
        """From a lower bound. A PCFG starts at 1 instead, which is the answer if it is tight."""
        ones = self._joined(self.wanted[: self.unknowns].double().log())
        excess = float(self._gap(ones).abs().max())
        if excess < 1e-3:
            with suppress(Divergence):
                return self._newton(ones)
        totals = below.masked_fill(~self.wanted, -inf)
        for _ in range(50):  # Newton's steps are in plain numbers, so come within their range first
            if (gap := self._gap(totals)).max() < 1:
                break
            totals = self._moved(totals, gap)
        totals, solve = self._newton(totals)
        critical = excess < 64 * _EPS and torch.allclose(totals, ones, rtol=0, atol=_CRITICAL_ERROR)
        return ones if critical else totals, solve

    def with_derivatives(self, totals: Tensor, solve: Solve) -> Tensor:
        """A step from the solution goes nowhere, but adds one order of correct derivatives."""
        totals = self._joined(totals[: self.unknowns])
        for _ in range(2):
            if not (gap := self._gap(totals)).requires_grad:
                break
            totals = self._moved(totals, solve(gap - gap.detach()))
        return totals

    def _newton(self, totals: Tensor) -> tuple[Tensor, Solve]:
        best, least, symbol = None, inf, 0
        for _ in range(_MOST_STEPS):
            solve = self.rules.children(totals, right_too=True).relative_to(totals).solver()
            gap = self._gap(totals)
            # The expected numbers of nodes. They are positive just if the linear part converges.
            visits = solve(torch.ones_like(gap)).nan_to_num(nan=-inf)
            if not ((visits > 0) & (visits < _MOST_VISITS)).all():
                symbol = int((gap.abs() + 1).masked_fill((visits > 0) & (visits < _MOST_VISITS), 0).argmax())
                break
            error = float((gap.abs() / (1 + totals[: self.unknowns].abs())).max())
            if error <= 2 * _EPS or least / 2 < error < 1e-13:
                return totals, solve
            if error < least:
                best, least = (totals, solve), error
            totals = self._moved(totals, solve(gap.expm1()).log1p())
        if best is None or least > 16 * self.rules.rounding:  # rounding alone can tip a critical grammar over
            raise Divergence(symbol)
        return best

    def _gap(self, totals: Tensor) -> Tensor:
        """The log of the right side over the left; 0 for the symbols that take no part."""
        gap = one_level(self.rules, self.leaves, totals) + reciprocal(totals)
        return gap.masked_fill(~self.wanted, 0)[: self.unknowns]

    def _joined(self, unknowns: Tensor) -> Tensor:
        return torch.cat([unknowns, self.leaves[self.unknowns :]])

    def _moved(self, totals: Tensor, step: Tensor) -> Tensor:
        return self._joined(totals[: self.unknowns] + step)
