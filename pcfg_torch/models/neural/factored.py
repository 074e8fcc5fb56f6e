"""Neural grammars whose binary rules factor, so that they can afford hundreds or thousands of symbols."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from pcfg_torch.corpus import Vocabulary
from pcfg_torch.models.neural.base import NeuralGrammar
from pcfg_torch.models.neural.layers import Residual, ResidualScorer
from pcfg_torch.rules import LowRankRules, SimpleRules


class LowRankPCFG(NeuralGrammar):
    """The tensor-decomposed PCFG of Yang, Zhao and Tu 2021: P(A → B C) = Σ_r P(r | A) P(B | r) P(C | r).

    With `networks: authors`, a preterminal has one embedding for its words and another as a child.
    """

    class Settings(NeuralGrammar.Settings):
        nonterminals: PositiveInt = 250
        preterminals: PositiveInt = 500
        rank: PositiveInt = 500
        networks: Literal["common", "authors"] = "common"

    decoders = ("mbr",)  # The best tree does not factor over ranks.

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        width = settings.width
        self.parent_network, self.left_network, self.right_network = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, settings.rank))
            for _ in range(3)
        )
        untied = settings.networks == "authors"
        self.child_preterminals = nn.Parameter(torch.zeros_like(self.preterminals)) if untied else None
        self.reset_parameters()

    def rules(self, latent: Tensor | None = None) -> LowRankRules:
        preterminals = self.preterminals if self.child_preterminals is None else self.child_preterminals
        symbols = torch.cat([self.nonterminals, preterminals])
        return LowRankRules(
            self.parent_network(self.nonterminals).log_softmax(1),
            self.left_network(symbols).log_softmax(0),
            self.right_network(symbols).log_softmax(0),
            self.root(),
        )

    def rule_numbers(self) -> int:
        return 3 * self.settings.rank * self.num_symbols

    def children_of(self, rules: LowRankRules, parent: int, top: int | None) -> tuple[Sequence[int], Tensor]:
        left, right = (rules.left + rules.parent[parent]).double().exp(), rules.right.double().exp()
        return range(self.num_symbols), (left @ right.T).log()


class SimplePCFG(NeuralGrammar):
    """The simple PCFG of Liu, Yang, Kim and Tu 2023: P(A → B C) = P(left B | A) P(right C | A).

    With `networks: authors`, the start symbol's embedding meets the symbols' own in a dot product, the word
    network is a `ResidualScorer`, and the symbols' embeddings are drawn as one table.
    """

    class Settings(NeuralGrammar.Settings):
        nonterminals: PositiveInt = 4096
        preterminals: PositiveInt = 8192
        width: PositiveInt = 512
        networks: Literal["common", "authors"] = "common"

        @model_validator(mode="after")
        def _check_start(self) -> Self:
            if self.networks == "authors" and self.init == "distributional":
                raise ValueError(
                    "init=distributional sets a bias for each word, and networks=authors has none; "
                    "use init=xavier or networks=common"
                )
            return self

    batch_cells = 5_000
    nonterminal_norm = 0.5  # Embeddings meet in a dot product, so long ones would start every A as A → A A.

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.parent_network, self.left_network, self.right_network = (
            Residual(settings.width, depth=1) for _ in range(3)
        )
        if settings.networks == "authors":
            del self.root_network
            self.word_network = ResidualScorer(settings.width, len(vocabulary))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.settings.networks == "authors" and self.settings.init == "xavier":
            # Xavier's scale depends on the number of rows.
            table = nn.init.xavier_uniform_(torch.cat([self.nonterminals, self.preterminals]))
            self.nonterminals.copy_(table[: len(self.nonterminals)])
            self.preterminals.copy_(table[len(self.nonterminals) :])

    def _root_scores(self, latent: Tensor | None) -> Tensor:
        if self.settings.networks == "common":
            return super()._root_scores(latent)
        roots = torch.cat([self.nonterminals, self.preterminals])[: self.num_roots]
        return (self.start @ roots.T).log_softmax(-1)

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

    def rule_numbers(self) -> int:
        return 2 * self.settings.nonterminals * self.num_symbols
