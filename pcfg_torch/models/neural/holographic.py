"""Hol-PCFG: a simple PCFG whose scores are holographic embeddings (Nickel, Rosasco and Poggio 2016)."""

import math
from typing import Any

import torch
from jaxtyping import Float
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from pcfg_torch.corpus import Vocabulary
from pcfg_torch.models.neural import statistics
from pcfg_torch.models.neural.base import NeuralGrammar
from pcfg_torch.models.neural.factored import SimplePCFG
from pcfg_torch.rules import SimpleRules

_SPREAD = 2.0  # Of the distributional start: the deviation of the words' phases, in radians.


def correlate(sources: Float[Tensor, "m K"], targets: Float[Tensor, "n K"]) -> Float[Tensor, "m n"]:
    """The mean cosine of the differences in phase. A phase is √K times what is stored.

    A step of Adam then turns a phase as far as it would by moving each entry of the real vector.
    """
    size = sources.shape[1]
    a, b = (torch.cat([x.cos(), x.sin()], 1) for x in (sources * size**0.5, targets * size**0.5))
    return a @ b.T / size


class HolographicPCFG(NeuralGrammar):
    """The score of b as the left child, right child or word of a is ⟨r, a ⋆ b⟩, with one vector r for each role.

    ⋆ is circular correlation. Every vector has a Fourier transform of modulus 1, so only its phases are kept,
    and the score is the mean of cos(a + r - b) over them. There is no network.
    """

    class Settings(NeuralGrammar.Settings):
        nonterminals: PositiveInt = 4096
        preterminals: PositiveInt = 8192
        width: int = Field(default=512, gt=0, multiple_of=2)  # A real vector has half as many phases.
        root_scale: PositiveFloat = 2.0  # Scores are multiplied by these three, which are then learned.
        rule_scale: PositiveFloat = 12.7
        word_scale: PositiveFloat = 9.2

    batch_cells = SimplePCFG.batch_cells
    children_of, rule_numbers = SimplePCFG.children_of, SimplePCFG.rule_numbers

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        del self.root_network, self.word_network
        size = settings.width // 2
        counts = 1, settings.nonterminals, settings.preterminals, len(vocabulary), 3
        self.start, self.nonterminals, self.preterminals, self.words, self.roles = (
            nn.Parameter(torch.rand(count, size) * math.tau / size**0.5) for count in counts
        )
        scales = torch.tensor([settings.root_scale, settings.rule_scale, settings.word_scale])
        self.log_scales = nn.Parameter(scales.log())

    def _choose(self, sources: Tensor, targets: Tensor, scale: int) -> Float[Tensor, "sources targets"]:
        return (self.log_scales[scale].exp() * correlate(sources, targets)).log_softmax(1)

    def _root_scores(self, latent: Tensor | None) -> Float[Tensor, "1 roots"]:
        return self._choose(
            self.start, torch.cat([self.nonterminals, self.preterminals])[: self.num_roots], 0
        )

    def rules(self, latent: Tensor | None = None) -> SimpleRules:
        symbols = torch.cat([self.nonterminals, self.preterminals])
        left, right = (self._choose(self.nonterminals + role, symbols, 1) for role in self.roles[:2])
        return SimpleRules(left, right, self.root())

    def lexicon(self, latent: Tensor | None = None) -> Float[Tensor, "T V"]:
        return self._choose(self.preterminals + self.roles[2], self.words, 2)

    @torch.no_grad()
    def _start_from_word_classes(self, vectors: Tensor, counts: Tensor) -> None:
        """Words with like neighbours get like phases. A random rotation spreads them over all frequencies."""
        size = self.words.shape[1]
        centres = statistics.cluster_centres(vectors, counts, self.settings.preterminals)
        turn = _SPREAD * torch.linalg.qr(torch.randn(size, size)).Q
        self.words.copy_(vectors @ turn)
        self.preterminals.copy_(centres @ turn - self.roles[2])
