"""The neural lexicalized PCFG of Zhu, Bisk and Neubig 2020."""

from typing import Any

import torch
from jaxtyping import Float, Int
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from pcfg_torch.base_model import Batch
from pcfg_torch.chart import LexicalizedChart
from pcfg_torch.corpus import Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.models.neural.base import beside
from pcfg_torch.models.neural.headed import HeadedGrammar
from pcfg_torch.models.neural.layers import Encoder, Residual
from pcfg_torch.models.neural.pretrained import EncoderSettings


class NeuralLexicalizedPCFG(HeadedGrammar):
    """P(A[w] → B[w] C[v]) = P(B, side | A, w) P(C | A, w, B, side) P(v | C): v never sees its head w.

    With a `latent_size`, all three also read a vector z for each sentence, as in `CompoundPCFG`.
    """

    class Settings(HeadedGrammar.Settings, EncoderSettings):
        latent_size: NonNegativeInt = 0
        encoder_width: PositiveInt = 512

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, latent := settings.latent_size)
        if settings.encoder and not latent:
            raise InputError(
                "here model.encoder infers each sentence's latent vector, so it needs model.latent_size"
            )
        width, choices = settings.width, 2 * self.num_symbols
        # A linear layer over a parent and a word, in two halves, so that neither is repeated for the other.
        self.by_parent = nn.Linear(width + latent, width + choices * self.num_symbols)
        self.by_word = nn.Linear(width, width + choices * self.num_symbols, bias=False)
        self.head_network: Any = nn.Sequential(Residual(width), nn.Linear(width, choices))
        self.encoder = Encoder(len(vocabulary), settings) if latent else None
        self.reset_parameters()

    def binary(
        self, tokens: Int[Tensor, "batch n"], latent: Tensor | None = None
    ) -> Float[Tensor, "batch n side A B C"]:
        parents = self.by_parent(beside(self.nonterminals, latent)).unsqueeze(-3)
        both = parents + self.by_word(self.words(tokens))[:, :, None]
        hidden, pairs = both.split([self.settings.width, 2 * self.num_symbols**2], -1)
        heads = self.head_network(hidden).log_softmax(-1)
        rules = heads[..., None] + pairs.unflatten(-1, (-1, self.num_symbols)).log_softmax(-1)
        return rules.unflatten(3, (2, -1)).transpose(2, 3)

    def forward(self, batch: Batch, latent: Tensor | None = None) -> LexicalizedChart:  # type: ignore[override]
        latent = self._latent(batch, latent)
        binary, emissions = self.binary(batch.tokens, latent), self.emissions(batch.tokens, latent)
        return LexicalizedChart(binary, self.root(latent), emissions, **self.chart_options(batch))

    @torch.no_grad()
    def _start_from_word_classes(self, vectors: Tensor, counts: Tensor) -> None:
        """A word's head child begins as a symbol that would emit it, so that symbols mean one thing throughout."""
        super()._start_from_word_classes(vectors, counts)
        width, (block, last) = self.settings.width, self.head_network
        nn.init.eye_(self.by_word.weight[:width])
        self.by_word.weight[width:] = 0
        self.by_parent.weight.mul_(0.3)
        for parameter in block.parameters():
            parameter.mul_(0.3)
        last.weight.copy_(torch.cat([self.phrases, self.preterminals]).repeat(2, 1))
