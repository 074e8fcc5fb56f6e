"""Grammars read off a treebank."""

from pcfg_torch.models.treebank.model import TreebankPCFG
from pcfg_torch.models.treebank.settings import TreebankSettings

__all__ = ["TreebankPCFG", "TreebankSettings"]
