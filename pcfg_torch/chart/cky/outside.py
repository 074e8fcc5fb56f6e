"""Outside values: the derivative of Z by each inside value, in logs, from the widest spans down.

Each step of the recurrence is linear in one child at a time. Its coefficients are read off as gradients, so they
stand even where the inside value is zero, and no rule set needs an outside pass of its own.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart.query import wants_gradients
from pcfg_torch.chart.reference import own_variable
from pcfg_torch.rules.sparse import SparseRules
from pcfg_torch.semirings import LOG

if TYPE_CHECKING:
    from pcfg_torch.chart.cky.chart import Chart

_LARGEST_PROBE = 2.0**24  # beyond it, as under a mask, the coefficients would be rounded away
_LEAST_SHARE = 1e-100  # that is read at once; its second derivatives must fit float64 too


def outside_values(chart: "Chart") -> Tensor:
    """Logs [B, n + 1, n + 1, S] in float64."""
    differentiable = wants_gradients(chart.weights)
    with torch.inference_mode(False), torch.set_grad_enabled(differentiable):
        weights = {name: weight.double().clone() for name, weight in chart.weights.items()}
        table = chart.by_span(_by_width(chart, weights), chart.longest)
        if not isinstance(rules := chart.rules_with(weights), SparseRules):
            return table
        # A symbol may also stand under a chain of unary rules, where the label scored is the top one.
        labels = weights.get("label_scores", table.new_zeros(()))
        return LOG.plus(table, rules.under_chains(table + labels) - labels.masked_fill(labels == -inf, 0))


def _by_width(chart: "Chart", weights: dict[str, Tensor]) -> list[Tensor]:
    tables, root = chart.fill(LOG, weights)[1], chart.root_with(weights)
    step, longest = chart.rules_with(weights).step(LOG, chart.parsed_backend), len(tables.scored)
    # By side and width, the outside values of the cells in their form as children.
    as_child = [[torch.full_like(form, -inf) for form in side] for side in (tables.left, tables.right)]
    found = []
    for width in range(longest, 0, -1):
        starts, symbols, inside = longest - width + 1, chart.rules.symbols_at(width), tables.scored[width - 1]
        whole = (chart.lengths == width).to(root.device)[:, None, None]
        terms = [pad(root[:, None, symbols].where(whole, -inf), (0, 0, 0, starts - 1), value=-inf)]
        for side in (0, 1):
            form = partial(lambda side, width, cell: step.as_children(cell, width)[side], side, width)
            terms += _transposed(form, [inside], as_child[side][width - 1])
        found.append(outside := LOG.plus(*terms))
        if width == 1:
            break
        for name in weights.keys() & {"span_scores", "label_scores"}:
            scores = weights[name].diagonal(width, 1, 2)[..., :starts]
            outside = outside + (scores[..., None] if name == "span_scores" else scores.mT[..., symbols])
        lefts = [tables.left[k - 1][:, :starts] for k in range(1, width)]
        rights = [tables.right[width - k - 1][:, k:] for k in range(1, width)]
        by_left = _transposed(lambda *own, others=rights: step.combine([*own], others), lefts, outside)
        by_right = _transposed(lambda *own, others=lefts: step.combine(others, [*own]), rights, outside)
        for k, (left, right) in enumerate(zip(by_left, by_right, strict=True), 1):
            left, right = pad(left, (0, 0, 0, width - k), value=-inf), pad(right, (0, 0, k, 0), value=-inf)
            as_child[0][k - 1] = LOG.plus(as_child[0][k - 1], left)
            as_child[1][width - k - 1] = LOG.plus(as_child[1][width - k - 1], right)
    return found[::-1]


def _transposed(linear: Callable[..., Tensor], inputs: list[Tensor], outside: Tensor) -> tuple[Tensor, ...]:
    """The outside values of the inputs [B, start, k] of a function that is linear for each span.

    The gradient of log Σ exp(probe + c) is a softmax, which gives each c that is near the greatest. Those are then
    taken out of the probe, until none is left.
    """
    sizes, differentiable = [each.shape[-1] for each in inputs], torch.is_grad_enabled()
    peaks = [each.detach().amax(-1, keepdim=True).nan_to_num(0, 0, 0).expand_as(each) for each in inputs]
    probe = torch.cat(peaks, -1)
    probe = probe.masked_fill(probe.abs() > _LARGEST_PROBE, 0)
    found = torch.full_like(probe, -inf)
    while True:
        with torch.enable_grad():
            total = LOG.sum(linear(*(variable := own_variable(probe)).split(sizes, -1)) + outside, -1)[
                ..., None
            ]
            if not total.isfinite().any():
                return found.where(total < inf, torch.nan).split(sizes, -1)
            (shares,) = torch.autograd.grad(total.sum(), variable, create_graph=differentiable)
        clear = (shares > _LEAST_SHARE) & total.isfinite()
        found = torch.where(clear, shares.where(clear, 1).log() + (total - probe), found)
        probe = probe.masked_fill(clear | ~clear.any(-1, keepdim=True), -inf)
