"""What the walks read and return. Weights are logs; the axis G has size 1 if the batch shares them, or else B."""

from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.sparse.rule_list import RuleList
from pcfg_torch.semirings import LOG


class Pairs(NamedTuple):
    """Every pair of children has a weight."""

    binary: Tensor  # [G, N, S, S]


class Ranks(NamedTuple):
    """A parent takes a rank, and the rank picks each child on its own."""

    parent: Tensor | None  # [G, N, R]; None if each parent is its own rank
    picks: Tensor  # [G, 2R, S]: the left children of each rank, then the right ones


class Lists(NamedTuple):
    """Listed rules. Only maxima need `chains` [C, 2], the symbols that unary rules join, and their best weights."""

    binary_list: RuleList
    binary: Tensor  # [G, rules]
    unary_list: RuleList
    unary: Tensor
    chains: np.ndarray | None = None
    chain_weights: Tensor | None = None  # [G, C]


class Parsing(NamedTuple):
    """A batch of sentences under a grammar of S symbols. The first `size` span phrases, and the last T words."""

    rules: Pairs | Ranks | Lists
    size: int
    root: Tensor  # [G, S]
    words: Tensor  # [B, n, T]
    scores: Tensor | None  # [B, n + 1, n + 1, 1 or S]
    lengths: Tensor  # on the CPU

    @property
    def symbols(self) -> int:
        return self.root.shape[1]

    @property
    def tags(self) -> slice:
        return slice(self.symbols - self.words.shape[2], self.symbols)


class FilledChart(NamedTuple):
    """A filled chart [B, start, end, ...], which is -inf where start ≥ end."""

    cells: Tensor  # by symbol
    bare: Tensor  # before the span's own score, as unary rules see their child
    parts: Tensor  # what binary rules join: the cells again, or for `Ranks` their total under each row of `picks`


class Found(NamedTuple):
    """All the trees of a batch, sentence by sentence."""

    nodes: np.ndarray  # [4, nodes]: label, start, end and number of children, each tree in preorder
    counts: list[int]  # how many trees each sentence has


def summed_tables(parsing: Parsing, cells: Tensor, bare: Tensor) -> FilledChart:
    """The tables that samples need, from inside values."""
    if not isinstance(parsing.rules, Ranks):
        return FilledChart(cells, bare, cells)
    picks, longest = parsing.rules.picks.mT, int(parsing.lengths.max())
    parts = cells.new_full((*cells.shape[:3], picks.shape[2]), -inf)
    for offset, symbols in ((1, parsing.tags), (2, slice(parsing.size))):
        start, end = torch.triu_indices(longest + 1, longest + 1, offset, device="cpu")
        kept = (end - start == 1) | (offset == 2)
        start, end = torch.stack([start[kept], end[kept]]).to(cells.device)
        parts[:, start, end] = LOG.matmul(cells[:, start, end, symbols], picks[:, symbols])
    return FilledChart(cells, bare, parts)
