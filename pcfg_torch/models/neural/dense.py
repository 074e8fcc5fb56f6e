"""The neural PCFG of Kim, Dyer and Rush 2019, section 2."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pcfg_torch.corpus import Vocabulary
from pcfg_torch.models.neural.base import NeuralGrammar, beside
from pcfg_torch.rules import DenseRules


class NeuralPCFG(NeuralGrammar):
    """P(A → B C) is a softmax over all pairs of children, each with an embedding that meets that of A."""

    def __init__(self, settings: Any, vocabulary: Vocabulary, latent_size: int = 0) -> None:
        super().__init__(settings, vocabulary, latent_size)
        self.pairs = nn.Linear(settings.width + latent_size, self.num_symbols**2)
        self.reset_parameters()

    def rules(self, latent: Tensor | None = None) -> DenseRules:
        binary = self.pairs(beside(self.nonterminals, latent)).log_softmax(-1)
        return DenseRules(binary.unflatten(-1, (self.num_symbols, self.num_symbols)), self.root(latent))

    def children_of(self, rules: DenseRules, parent: int, top: int | None) -> tuple[Sequence[int], Tensor]:
        return range(self.num_symbols), rules.binary[parent]
