"""The compound PCFG of Kim, Dyer and Rush 2019, section 3."""

import zlib
from contextlib import suppress
from typing import Any

import torch
from jaxtyping import Float, Int
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pcfg_torch.base_model import Batch, Terms
from pcfg_torch.chart import Chart
from pcfg_torch.corpus import Tree, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.language import LanguageModel
from pcfg_torch.language.sampling import Sampler, TooLong, draw_seed
from pcfg_torch.models.neural.dense import NeuralPCFG

_ATTEMPTS = 10_000  # Draws in a row that may outgrow the length cap before we give up.


class Encoder(nn.Module):
    """A sentence's Gaussian posterior, from a bidirectional LSTM that is max-pooled over the words."""

    def __init__(self, vocab_size: int, width: int, latent_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, width)
        self.lstm = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * width, 2 * latent_size)

    def forward(self, batch: Batch) -> tuple[Float[Tensor, "batch latent"], Float[Tensor, "batch latent"]]:
        """The mean and the log of the variance."""
        words = self.words(batch.tokens)
        packed = pack_padded_sequence(words, batch.lengths.cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True, padding_value=-torch.inf)
        return self.output(states.amax(1)).chunk(2, -1)

    def draw(self, batch: Batch) -> tuple[Float[Tensor, "batch latent"], Float[Tensor, " batch"]]:
        """A vector z from each posterior, and the posterior's divergence from the prior."""
        mean, log_variance = self(batch)
        noise = torch.randn_like(mean) if self.training else _fixed_noise(batch, mean.shape[1]).to(mean)
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum(-1) / 2
        return mean + (log_variance / 2).exp() * noise, divergence


def _fixed_noise(batch: Batch, size: int) -> Float[Tensor, "batch latent"]:
    """Seeded by the words, so that a sentence always gets one score, whatever its batch."""
    rows = zip(batch.tokens.tolist(), batch.lengths.tolist(), strict=True)
    seeds = (zlib.crc32(str(tokens[:length]).encode()) for tokens, length in rows)
    return torch.stack([torch.randn(size, generator=torch.Generator().manual_seed(seed)) for seed in seeds])


class CompoundPCFG(NeuralPCFG):
    """A neural PCFG for each sentence, whose networks also read a vector z with a standard normal prior.

    The loss, and so the score and the perplexity, is the variational bound, estimated from one draw of z.
    Parsing takes the posterior's mean, sampling draws z from the prior, and export sets z to 0.
    """

    class Settings(NeuralPCFG.Settings):
        latent_size: PositiveInt = 64
        encoder_width: PositiveInt = 512

    batch_cells = 1_000  # Each sentence brings a whole grammar.

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.latent_size)
        self.encoder = Encoder(len(vocabulary), settings.encoder_width, settings.latent_size)
        self.reset_parameters()

    def emissions(self, tokens: Int[Tensor, "batch n"], latent: Any = None) -> Float[Tensor, "batch n T"]:
        return self._own_emissions(tokens, latent)

    def forward(self, batch: Batch, latent: Tensor | None = None) -> Chart:
        return super().forward(batch, self.encoder(batch)[0] if latent is None else latent)

    def _terms(self, batch: Batch, objective: str) -> Terms:
        if objective not in ("marginal", "viterbi"):
            raise InputError(f"the compound PCFG's objectives are marginal and viterbi, not {objective!r}")
        latent, divergence = self.encoder.draw(batch)
        return self._chart_terms(self(batch, latent), batch, objective, kl=divergence)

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
