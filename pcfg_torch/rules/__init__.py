"""Rule sets: each owns how two child cells become a parent cell."""

from pcfg_torch.rules.base import Rules
from pcfg_torch.rules.dense import DenseRules
from pcfg_torch.rules.factored import LowRankRules, SimpleRules
from pcfg_torch.rules.sparse import SparseRules

__all__ = ["DenseRules", "LowRankRules", "Rules", "SimpleRules", "SparseRules"]
