"""How the sparse CPU kernels lay out their data.

A sentence's chart is one flat array [width][symbol][start]. A vector then holds one symbol at neighbouring starts,
and a rule is applied to all of them at once with no gather. Rows are padded to whole vectors; a read that runs off
a row's end only feeds lanes that are padding too.
"""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import subroutine
from pcfg_torch.kernels.runtime.simd import padded
from pcfg_torch.kernels.sparse.rule_list import RuleList


class Grammar(NamedTuple):
    """Binary rules are sorted by their pair of children. Weights have a batch axis, of size 1 if shared."""

    pairs: np.ndarray  # [P, 2]
    bounds: np.ndarray  # [P + 1], where each pair's rules start
    parents: np.ndarray  # [R]
    chains: np.ndarray  # [C, 2], the top and bottom of unary chains
    binary: np.ndarray
    chain_weights: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, rules: RuleList, chains: np.ndarray, binary: np.ndarray, *others: np.ndarray) -> "Grammar":
        order, bounds, parents = rules.by_children
        return cls(rules.child_pairs[0], bounds, parents, chains, binary.take(order, axis=1), *others)


class Batch(NamedTuple):
    """`spans` [B, n + 1, n + 1] and `labels` [B, n + 1, n + 1, S] are empty if there are none."""

    words: np.ndarray
    spans: np.ndarray
    labels: np.ndarray
    lengths: np.ndarray


class Layout(NamedTuple):
    """Symbol A over the span of width w from i is at `offsets[w] + A * strides[w] + i`."""

    offsets: np.ndarray
    strides: np.ndarray
    narrowest: np.ndarray  # [S]: the least and greatest widths at which a symbol has been found so far
    widest: np.ndarray

    @classmethod
    def of(cls, length: int, symbols: int, itemsize: int) -> "Layout":
        strides = np.array([0] + [padded(starts, itemsize) for starts in range(length, 0, -1)] + [0])
        offsets = symbols * (strides.cumsum() - strides)
        return cls(offsets, strides, np.full(symbols, length + 1), np.zeros(symbols, np.int64))

    @property
    def size(self) -> int:
        return int(self.offsets[-1] + 2 * self.strides[1])  # with room to read past the last row


@subroutine
def splits(layout: Layout, left: int, right: int, width: int) -> tuple[int, int]:
    """The range of widths that the left child can have."""
    first = max(layout.narrowest[left], width - layout.widest[right], 1)
    return first, min(layout.widest[left], width - layout.narrowest[right], width - 1) + 1


@subroutine
def note_width(layout: Layout, symbol: int, width: int) -> None:
    layout.narrowest[symbol], layout.widest[symbol] = min(layout.narrowest[symbol], width), width
