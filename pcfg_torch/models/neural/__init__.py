"""PCFGs whose rule probabilities come from neural networks over symbol embeddings."""

from pcfg_torch.models.neural.compound import CompoundPCFG
from pcfg_torch.models.neural.dense import NeuralPCFG
from pcfg_torch.models.neural.factored import LowRankPCFG, SimplePCFG

__all__ = ["CompoundPCFG", "LowRankPCFG", "NeuralPCFG", "SimplePCFG"]
