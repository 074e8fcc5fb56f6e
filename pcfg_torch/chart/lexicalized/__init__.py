"""Lexicalized grammars over dense tensors, with no pruning."""

from pcfg_torch.chart.lexicalized.bilexical import BilexicalChart
from pcfg_torch.chart.lexicalized.chart import LexicalizedChart

__all__ = ["BilexicalChart", "LexicalizedChart"]
