"""Neural grammars whose binary rules factor, so that they can afford hundreds or thousands of symbols."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pcfg_torch.corpus import Vocabulary
from pcfg_torch.models.neural.base import NeuralGrammar
from pcfg_torch.models.neural.layers import Residual
from pcfg_torch.rules import LowRankRules, SimpleRules


class LowRankPCFG(NeuralGrammar):
    """The tensor-decomposed PCFG of Yang, Zhao and Tu 2021: P(A → B C) = Σ_r P(r | A) P(B | r) P(C | r)."""

    class Settings(NeuralGrammar.Settings):
        nonterminals: PositiveInt = 250
        preterminals: PositiveInt = 500
        rank: PositiveInt = 500

    decoders = ("mbr",)  # The best tree does not factor over ranks.

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        width = settings.width
        self.parent_network, self.left_network, self.right_network = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, settings.rank))
            for _ in range(3)
        )
        self.reset_parameters()

    def rules(self, latent: Tensor | None = None) -> LowRankRules:
        symbols = torch.cat([self.nonterminals, self.preterminals])
        return LowRankRules(
            self.parent_network(self.nonterminals).log_softmax(1),
            self.left_network(symbols).log_softmax(0),
            self.right_network(symbols).log_softmax(0),
            self.root(),
        )

    def children_of(self, rules: LowRankRules, parent: int, top: int | None) -> tuple[Sequence[int], Tensor]:
        left, right = (rules.left + rules.parent[parent]).double().exp(), rules.right.double().exp()
        return range(self.num_symbols), (left @ right.T).log()


class SimplePCFG(NeuralGrammar):
    """The simple PCFG of Liu, Yang, Kim and Tu 2023: P(A → B C) = P(left B | A) P(right C | A)."""

    class Settings(NeuralGrammar.Settings):
        nonterminals: PositiveInt = 4096
        preterminals: PositiveInt = 8192
        width: PositiveInt = 512

    batch_cells = 5_000
    nonterminal_norm = 0.5  # Embeddings meet in a dot product, so long ones would start every A as A → A A.

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.parent_network, self.left_network, self.right_network = (
            Residual(settings.width, depth=1) for _ in range(3)
        )
        self.reset_parameters()

    def rules(self, latent: Tensor | None = None) -> SimpleRules:
        symbols = torch.cat([self.nonterminals, self.preterminals])
        parents = self.parent_network(self.nonterminals)
        left, right = (parents @ network(symbols).T for network in (self.left_network, self.right_network))
        return SimpleRules(left.log_softmax(1), right.log_softmax(1), self.root())

    def children_of(self, rules: SimpleRules, parent: int, top: int | None) -> tuple[Sequence[int], Tensor]:
        left, right = rules.left[parent], rules.right[parent]
        count = self.num_symbols if top is None else min(top, self.num_symbols)
        children = torch.cat([left.topk(count).indices, right.topk(count).indices]).unique()
        return children.tolist(), left[children, None] + right[children]

    def draw_children(
        self, rules: SimpleRules, parent: int, draw: Callable[[Tensor], int]
    ) -> tuple[int, int]:
        return draw(rules.left[parent]), draw(rules.right[parent])
