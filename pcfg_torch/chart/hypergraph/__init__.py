"""Pruned grammars, whose recurrence is a list of edges: in general, and with head words."""

from pcfg_torch.chart.hypergraph.chart import HypergraphChart
from pcfg_torch.chart.hypergraph.headed import HeadedChart, HeadedParts
from pcfg_torch.chart.hypergraph.rules import HeadedRules
from pcfg_torch.kernels.hypergraph.graph import Hypergraph

__all__ = ["HeadedChart", "HeadedParts", "HeadedRules", "Hypergraph", "HypergraphChart"]
