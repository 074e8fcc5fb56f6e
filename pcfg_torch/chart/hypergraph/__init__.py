"""Pruned lexicalized grammars, whose recurrence is a list of edges."""

from pcfg_torch.chart.hypergraph.chart import HeadedChart, HeadedParts
from pcfg_torch.chart.hypergraph.rules import HeadedRules

__all__ = ["HeadedChart", "HeadedParts", "HeadedRules"]
