"""The compound PCFG of Kim, Dyer and Rush 2019, section 3."""

from contextlib import suppress
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from pcfg_torch.base_model import Batch, Terms
from pcfg_torch.corpus import Tree, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.language import LanguageModel
from pcfg_torch.language.sampling import Sampler, TooLong, draw_seed
from pcfg_torch.models.neural.dense import NeuralPCFG
from pcfg_torch.models.neural.layers import Encoder
from pcfg_torch.models.neural.pretrained import EncoderSettings

_ATTEMPTS = 10_000  # Draws in a row that may outgrow the length cap before we give up.


class CompoundPCFG(NeuralPCFG):
    """A neural PCFG for each sentence, whose networks also read a vector z with a standard normal prior.

    The loss, and so the score and the perplexity, is the variational bound, estimated from one draw of z.
    Parsing takes the posterior's mean, sampling draws z from the prior, and export sets z to 0.
    """

    class Settings(NeuralPCFG.Settings, EncoderSettings):
        latent_size: PositiveInt = 64
        encoder_width: PositiveInt = 512

    batch_cells = 1_000  # Each sentence brings a whole grammar.

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.latent_size)
        self.encoder = Encoder(len(vocabulary), settings)
        self.reset_parameters()

    def _terms(self, batch: Batch, objective: str) -> Terms:
        if objective not in ("marginal", "viterbi"):
            raise InputError(f"the compound PCFG's objectives are marginal and viterbi, not {objective!r}")
        return super()._terms(batch, objective)

    def language_model(self, latent: Tensor | None = None) -> LanguageModel:
        """That of the grammar for one vector z."""
        if latent is None:
            raise InputError(
                "a compound PCFG is a mixture of infinitely many grammars, so it has no exact next-word "
                "distribution; `pcfg export` writes the grammar at z = 0, which has one"
            )
        return super().language_model(latent)

    @torch.no_grad()
    def sample(
        self, count: int, max_length: int = 100, generator: torch.Generator | None = None
    ) -> list[Tree]:
        """A draw that grows too long is dropped with its z."""

        def draw() -> list[Tree]:
            for _ in range(_ATTEMPTS):
                sampler = Sampler.once(self.language_model(self.draw_latent(generator)), max_length)
                with suppress(TooLong):
                    return sampler.draw(1, draw_seed(generator), trees=True).trees or []
            raise InputError(
                f"none of {_ATTEMPTS:,} draws ended within {max_length} words; raise the maximum length"
            )

        if count < 0 or max_length < 1:
            raise InputError(f"cannot draw {count} sentences of at most {max_length} words")
        return [tree for _ in range(count) for tree in draw()]

    def draw_latent(self, generator: torch.Generator | None) -> Tensor:
        device = "cpu" if generator is None else generator.device
        return torch.randn(self.settings.latent_size, generator=generator, device=device).to(self.start)

    def typical_latent(self) -> Tensor:
        return self.start.new_zeros(self.settings.latent_size)
