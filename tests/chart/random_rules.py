"""A small unnormalized language model over the words a and b, for each rule set."""

import math

import torch

from pcfg_torch.language import LanguageModel
from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules

KINDS = ["dense", "low-rank", "simple", "sparse"]


def random_model(kind, binary=-3.2, device="cpu", dtype=torch.float64, spread=0):
    """Two nonterminals and two preterminals. `binary` is the typical log-weight of a binary rule.

    Each weight is lowered by about `spread` nats, some far more than others.
    """
    generator = torch.Generator().manual_seed(0)

    def draw(mean, *shape):
        noise = torch.randn(shape, generator=generator, dtype=dtype)
        return (mean + 0.7 * noise - spread * noise**2).to(device)

    root, lexicon = draw(0, 4), draw(-1, 2, 2)
    if kind == "dense":
        rules = DenseRules(draw(binary, 2, 4, 4), root)
        rules.binary[0, 1] = -math.inf
    elif kind == "low-rank":
        rules = LowRankRules(draw(binary - 1.5, 2, 3), draw(0, 4, 3), draw(0, 4, 3), root)
    elif kind == "simple":
        rules = SimpleRules(draw(binary, 2, 4), draw(0, 2, 4), root)
    else:  # left recursion, a unary cycle, and a preterminal that also branches
        pairs = torch.tensor([[0, 0, 2], [0, 1, 1], [1, 3, 0], [2, 2, 3], [1, 2, 3]])
        unary = torch.tensor([[0, 1], [1, 0], [1, 3], [0, 2]])
        rules = SparseRules(pairs, draw(binary + 1, 5), root, unary, draw(-1.5, 4))
    return LanguageModel(rules, lexicon, "ab")
