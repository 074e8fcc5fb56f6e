"""The small networks that the neural grammars are made of."""

import zlib

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pcfg_torch.base_model import Batch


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
