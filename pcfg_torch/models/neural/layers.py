"""The small networks that the neural grammars are made of."""

import zlib
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pcfg_torch.base_model import Batch
from pcfg_torch.models.neural.pretrained import PretrainedEncoder


class Residual(nn.Module):
    """x + f(x), where f is `depth` linear layers, each followed by a ReLU."""

    def __init__(self, width: int, depth: int = 2) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, inputs: Float[Tensor, "... width"]) -> Float[Tensor, "... width"]:
        hidden = inputs
        for layer in self.layers:
            hidden = layer(hidden).relu()
        return inputs + hidden


class Scorer(nn.Module):
    """Log-probabilities of `choices` outcomes, by a linear layer, two residual blocks and a softmax."""

    def __init__(self, inputs: int, width: int, choices: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.Sequential(Residual(width), Residual(width))
        self.last = nn.Linear(width, choices)

    def forward(self, inputs: Float[Tensor, "... inputs"]) -> Float[Tensor, "... choices"]:
        return self.last(self.blocks(self.first(inputs))).log_softmax(-1)

    @torch.no_grad()
    def score_by_dot_product(
        self, vectors: Float[Tensor, "choices width"], bias: Float[Tensor, " choices"]
    ) -> None:
        """Start close to softmax(vectors · input + bias), reading only the first `width` inputs."""
        nn.init.eye_(self.first.weight)
        nn.init.zeros_(self.first.bias)
        for parameter in self.blocks.parameters():
            parameter.mul_(0.3)
        self.last.weight.copy_(vectors)
        self.last.bias.copy_(bias)


class ResidualScorer(nn.Module):
    """A deeper `Scorer` whose input also skips straight to the softmax, which has no bias."""

    def __init__(self, width: int, choices: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, width)
        self.blocks = nn.Sequential(Residual(width), Residual(width), Residual(width))
        self.last = nn.Linear(width, choices, bias=False)

    def forward(self, inputs: Float[Tensor, "... width"]) -> Float[Tensor, "... choices"]:
        return self.last(inputs + self.blocks(self.first(inputs))).log_softmax(-1)


class BothWays(nn.Module):
    """A bidirectional LSTM that keeps the padding last in both directions. On a CPU, packing is far slower."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.onward, self.back = (nn.LSTM(inputs, width, batch_first=True) for _ in range(2))

    def forward(
        self, words: Float[Tensor, "batch n inputs"], lengths: Tensor
    ) -> Float[Tensor, "batch n both"]:
        (size, n), device = words.shape[:2], words.device
        from_end = lengths[:, None] - 1 - torch.arange(n, device=device)
        mirror = torch.arange(size, device=device)[:, None], from_end % n
        states = torch.cat([self.onward(words)[0], self.back(words[mirror])[0][mirror]], -1)
        return states * (from_end >= 0)[..., None]


class Encoder(nn.Module):
    """A sentence's Gaussian posterior, from a bidirectional LSTM that is max-pooled over the words."""

    def __init__(self, vocab_size: int, settings: Any) -> None:
        super().__init__()
        width, latent_size = settings.encoder_width, settings.latent_size
        self.words = PretrainedEncoder(settings) if settings.encoder else nn.Embedding(vocab_size, width)
        inputs = self.words.size if isinstance(self.words, PretrainedEncoder) else width
        self.lstm = nn.LSTM(inputs, width, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * width, 2 * latent_size)

    def forward(self, batch: Batch) -> tuple[Float[Tensor, "batch latent"], Float[Tensor, "batch latent"]]:
        """The mean and the log of the variance."""
        words = self.words(batch.sentences if isinstance(self.words, PretrainedEncoder) else batch.tokens)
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
