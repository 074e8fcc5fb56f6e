"""Minimum Bayes risk decoding for any chart: Viterbi, with marginals in place of the weights."""

from collections.abc import Callable
from math import inf

import torch

from pcfg_torch.chart import inputs
from pcfg_torch.chart.core import ChartCore
from pcfg_torch.chart.forest import Structure
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.kernels.passes import Weights


def most_expected(
    chart: ChartCore[Structure], shapes: Shapes, pooled: Callable[[Weights], Weights] = dict
) -> list[Structure | None]:
    """The possible structures whose uses of these weights have the highest total of (`pooled`) marginals."""
    inputs.require_numbers(chart.weights)
    with torch.no_grad():
        gains = pooled(chart._expectations(shapes))
        weights = chart._widened(shapes).items()
        return chart._with_weights({k: w.where(w == -inf, gains.get(k, 0)) for k, w in weights})._best()
