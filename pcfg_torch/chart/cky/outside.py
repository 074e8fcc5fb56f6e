"""Outside values: the derivative of Z by each inside value, which logs cannot give where that value is zero."""

from math import inf
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.chart.query import wants_gradients
from pcfg_torch.chart.reference import own_variable
from pcfg_torch.semirings import LOG, Semiring


class _Real(Semiring):
    def convert(self, log_weights: Tensor) -> Tensor:
        return log_weights.exp()

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def sum(self, values: Tensor, dim: int) -> Tensor:
        return values.sum(dim)

    def star(self, values: Tensor) -> Tensor:
        return 1 / (1 - values)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.einsum("...mk,...kn->...mn", a, b)

    def scatter(self, values: Tensor, index: Tensor, size: int) -> Tensor:
        return values.new_zeros(*values.shape[:-1], size).index_add(-1, index, values)


def outside_values(chart: Any) -> Tensor:
    """Logs [B, n + 1, n + 1, S] in float64. Each word is scaled so that Z is 1, which keeps long sentences in range."""
    differentiable, (_, edges, _) = wants_gradients(chart.weights), chart._parts(False)["span_scores"]
    per_word = chart._log_partition64.detach().nan_to_num(neginf=0)
    per_word = (per_word / chart.lengths.to(per_word.device))[:, None, None]
    places = torch.arange(edges, device=per_word.device)
    widths = places - places[:, None]
    with torch.inference_mode(False), torch.enable_grad():
        weights = {name: own_variable(weight.double()) for name, weight in chart.weights.items()}
        scaling = own_variable(-per_word * (widths == 1))
        scaled = weights | {"span_scores": weights.get("span_scores", 0) + scaling}
        totals, tables = chart._fill(_Real(), scaled, chart.lengths)
        cells = torch.autograd.grad(totals.sum(), tables.scored, create_graph=differentiable)
    zeros = [cell <= 0 for cell in cells]
    logs = [
        cell.masked_fill(zero, 1).log().masked_fill(zero, -inf)
        for cell, zero in zip(cells, zeros, strict=True)
    ]
    table = chart._square(logs, edges - 1)
    table = table + (per_word * (chart.lengths.to(widths.device)[:, None, None] - widths))[..., None]
    if "unary" not in weights:
        return table
    # A symbol may also stand under a chain of unary rules, where the label scored is the top one.
    labels, rules = chart.weights.get("label_scores", table.new_zeros(())), chart._rules(chart.weights)
    return LOG.plus(table, rules.under_chains(table + labels) - labels.masked_fill(labels == -inf, 0))
