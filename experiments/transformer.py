"""A grammar as the ground truth for a neural language model."""

import math
from importlib.resources import files

import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss, pad

from experiments.plan import Plan, main
from pcfg_torch import load

_LONGEST = 10_000  # so that practically no sample is dropped, which would change the distribution


class Transformer(nn.Module):
    """Word number `words` is both the start, as input, and the end, as output."""

    def __init__(self, words: int, positions: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.start = words
        self.words, self.positions = nn.Embedding(words + 1, width), nn.Embedding(positions, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words + 1))

    def forward(self, tokens: Tensor) -> Tensor:
        """[batch, n + 1, words + 1], like `LanguageModel.next_words`."""
        size = tokens.shape[1] + 1
        states = self.words(pad(tokens, (1, 0), value=self.start)) + self.positions.weight[:size]
        mask = nn.Transformer.generate_square_subsequent_mask(size)
        for layer in self.layers:
            states = layer(states, mask, is_causal=True)
        return self.output(states).log_softmax(-1)


def experiment(plan: Plan) -> None:
    """A small transformer learns from a grammar's samples: its KL from the exact next-word distribution."""
    torch.manual_seed(plan["seed"])
    with torch.no_grad():
        grammar = load(plan["grammar"] or str(files("pcfg_torch.demo") / "english.pcfg")).language_model()
        tokens, lengths, _ = grammar.sample(plan["test_sentences"], _LONGEST)
        positions, end = plan["positions"], len(grammar.words)
        test, test_lengths = tokens[:, : positions - 1], lengths.clamp(max=positions - 1)
        exact = grammar.next_words(test, test_lengths).exp()  # zero past a sentence's end
    counts = exact.sum((0, 2))

    def divergence(predicted: Tensor) -> Tensor:
        """Bits at each position, summed over the test sentences."""
        return (torch.xlogy(exact, exact) - exact * predicted).sum((0, 2)) / math.log(2)

    network, training = Transformer(end, positions, **plan["network"]), plan["training"]
    steps, size, rate = training["steps"], training["batch_size"], training["learning_rate"]
    optimizer = torch.optim.AdamW(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps, pct_start=0.1)
    marks = {round(steps ** (i / plan["evaluations"])) for i in range(1, plan["evaluations"] + 1)}
    curve = {}
    for step, (tokens, lengths, _) in enumerate(grammar.stream(size, steps, plan["seed"], _LONGEST), 1):
        targets = pad(tokens, (0, 1), value=end)[:, :positions]
        within = torch.arange(targets.shape[1]) <= lengths[:, None]
        optimizer.zero_grad()
        nll_loss(network(targets[:, :-1])[within], targets[within]).backward()
        optimizer.step()
        schedule.step()
        if step in marks:
            with torch.no_grad():
                curve[step * size] = divergence(network(test))

    unigram = (exact.sum((0, 1)) / counts.sum()).log().nan_to_num(neginf=0)
    overall = {seen: float(bits.sum() / counts.sum()) for seen, bits in curve.items()}
    baseline = float(divergence(unigram).sum() / counts.sum())
    rows = [
        {"model": "transformer", "sentences seen": seen, "KL, bits a word": kl}
        for seen, kl in overall.items()
    ]
    plan.report.table([{"model": "unigram", "KL, bits a word": baseline}, *rows], digits=4)
    with plan.report.figure(columns=2) as (left, right):
        left.loglog(list(overall), list(overall.values()), marker="o", label="transformer")
        left.axhline(baseline, color="grey", linestyle="--", label="unigram")
        left.set(xlabel="sentences seen", ylabel="KL from the grammar, bits a word")
        left.legend(frameon=False)
        for seen in list(curve)[::-3]:
            right.semilogy(curve[seen] / counts, label=f"{seen:,} sentences")
        right.set(xlabel="words before", ylabel="KL from the grammar, bits")
        right.legend(frameon=False, fontsize="small")


if __name__ == "__main__":
    main(experiment, "transformer")
