"""Charts whose constituents know their head words: dependency trees and lexicalized grammars."""

from pcfg_torch.chart.headed.dependencies import DependencyChart
from pcfg_torch.chart.headed.lexicalized import HeadedChart, HeadedParts
from pcfg_torch.chart.headed.recurrence import HeadedRules
from pcfg_torch.chart.headed.tree import HeadedTree

__all__ = ["DependencyChart", "HeadedChart", "HeadedParts", "HeadedRules", "HeadedTree"]
