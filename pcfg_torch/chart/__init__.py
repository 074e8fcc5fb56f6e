"""Charts: batches of exact, differentiable distributions over trees and sequences."""

from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.chain import ChainChart
from pcfg_torch.chart.cky.chart import Chart, SpanChart
from pcfg_torch.chart.dependency import DependencyChart
from pcfg_torch.chart.headed_tree import HeadedTree
from pcfg_torch.chart.hypergraph import HeadedChart, HeadedParts, HeadedRules, Hypergraph, HypergraphChart
from pcfg_torch.chart.lexicalized import BilexicalChart, LexicalizedChart
from pcfg_torch.chart.recurrence import RecurrenceChart, Uses
from pcfg_torch.chart.span_tree import SpanTree

__all__ = [
    "BaseChart",
    "BilexicalChart",
    "ChainChart",
    "Chart",
    "DependencyChart",
    "HeadedChart",
    "HeadedParts",
    "HeadedRules",
    "HeadedTree",
    "Hypergraph",
    "HypergraphChart",
    "LexicalizedChart",
    "RecurrenceChart",
    "SpanChart",
    "SpanTree",
    "Uses",
]
