"""Models whose weights come from neural networks: grammars over symbol embeddings, and CRF parsers."""

from pcfg_torch.models.neural.bilexical import BilexicalPCFG
from pcfg_torch.models.neural.compound import CompoundPCFG
from pcfg_torch.models.neural.dense import NeuralPCFG
from pcfg_torch.models.neural.dependency_crf import DependencyCRF
from pcfg_torch.models.neural.dmv import NeuralDMV
from pcfg_torch.models.neural.factored import LowRankPCFG, SimplePCFG
from pcfg_torch.models.neural.holographic import HolographicPCFG
from pcfg_torch.models.neural.lexicalized import NeuralLexicalizedPCFG
from pcfg_torch.models.neural.tree_crf import TreeCRF

__all__ = [
    "BilexicalPCFG",
    "CompoundPCFG",
    "DependencyCRF",
    "HolographicPCFG",
    "LowRankPCFG",
    "NeuralDMV",
    "NeuralLexicalizedPCFG",
    "NeuralPCFG",
    "SimplePCFG",
    "TreeCRF",
]
