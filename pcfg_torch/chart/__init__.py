"""Charts: batches of exact, differentiable distributions over trees and sequences."""

from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.chain import ChainChart
from pcfg_torch.chart.cky.chart import Chart, SpanChart
from pcfg_torch.chart.headed import DependencyChart, HeadedChart, HeadedParts, HeadedRules, HeadedTree
from pcfg_torch.chart.span_tree import SpanTree

__all__ = [
    "BaseChart",
    "ChainChart",
    "Chart",
    "DependencyChart",
    "HeadedChart",
    "HeadedParts",
    "HeadedRules",
    "HeadedTree",
    "SpanChart",
    "SpanTree",
]
