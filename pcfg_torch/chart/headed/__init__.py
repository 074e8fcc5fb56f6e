"""The released path of the charts whose constituents know their head words."""

from pcfg_torch.chart.dependency import DependencyChart
from pcfg_torch.chart.headed_tree import HeadedTree
from pcfg_torch.chart.hypergraph import HeadedChart, HeadedParts, HeadedRules

__all__ = ["DependencyChart", "HeadedChart", "HeadedParts", "HeadedRules", "HeadedTree"]
