"""A neural PCFG of your own, trained with nothing but the public library and PyTorch.

python experiments/plain_training.py CORPUS [EPOCHS]    # text, Penn brackets or CoNLL-U
"""

import math
import sys

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import pcfg_torch as pt


class TinyNeuralPCFG(nn.Module):
    def __init__(
        self, vocab_size: int, nonterminals: int = 16, preterminals: int = 32, width: int = 64
    ) -> None:
        super().__init__()
        self.symbols = nonterminals + preterminals
        self.root = nn.Parameter(torch.zeros(nonterminals))
        self.parents = nn.Parameter(torch.randn(nonterminals, width))
        self.tags = nn.Parameter(torch.randn(preterminals, width))
        self.pairs = nn.Linear(width, self.symbols**2)
        self.words = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, vocab_size))

    def forward(self, rows: list[torch.Tensor]) -> pt.Chart:
        binary = self.pairs(self.parents).log_softmax(-1).view(-1, self.symbols, self.symbols)
        emissions = self.words(self.tags).log_softmax(-1).T[pad_sequence(rows, batch_first=True)]
        return pt.Chart(pt.DenseRules(binary, self.root.log_softmax(-1)), emissions, list(map(len, rows)))


def main(corpus: str, epochs: str = "5") -> None:
    torch.manual_seed(0)
    cleaning = pt.corpus.Cleaning(remove_punctuation=True, lowercase=True, min_length=2, max_length=30)
    texts = [sentence.words for sentence in pt.corpus.read(corpus, cleaning)]
    vocabulary = pt.Vocabulary.build(texts, max_size=3000)
    rows, lengths = [torch.tensor(vocabulary.encode(words)) for words in texts], list(map(len, texts))
    model = TinyNeuralPCFG(len(vocabulary))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, betas=(0.75, 0.999))

    for epoch in range(1, int(epochs) + 1):
        total = 0.0
        for batch in pt.corpus.batch_by_length(lengths, max_sentences=32, seed=epoch):
            loss = -model([rows[index] for index in batch]).log_partition.sum()  # inside
            optimizer.zero_grad()
            (loss / len(batch)).backward()  # outside
            nn.utils.clip_grad_norm_(model.parameters(), 3)
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: perplexity {math.exp(total / sum(lengths)):.1f}")

    for words, tree in zip(texts, model(rows[:3]).mbr(), strict=False):
        print(tree and tree.to_tree(words))


if __name__ == "__main__":
    main(*sys.argv[1:])
