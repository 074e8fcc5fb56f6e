"""How the dense CPU kernel lays out its data.

N and T, padded to whole vectors, are P and Q. The rules are packed into one array, which all products read as it is:

- for each parent, a row of its rules with two nonterminal children [N, P], then with two preterminals [T, Q];
- for each preterminal, a row of its rules [side, parent, P] with a nonterminal to its right, or to its left.

A word's weights times the latter rows are its matrices, from a sibling to their parent. Padding in cells, words
and rules is zero; padding in anything else may hold any value, and is never used.
"""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
from pcfg_torch.kernels.runtime.simd import (
    exp,
    lanes,
    load,
    load_some,
    padded,
    pointer,
    splat,
    store,
    store_some,
)
from pcfg_torch.kernels.runtime.small_gemm import Pointer, fill, transpose

SPAN_BLOCK = 60  # spans whose pairs of children are added to the rules' adjoint at once
PAIR_BLOCK = 1024  # pairs of children that are formed at once, so that they stay in the second-level cache


class Batch(NamedTuple):
    """The scaled inputs; `spans` and `labels` are empty if there are none.

    A batch of slopes has those of `words` and `root`, and for the rest the tangents of their logs, if there are any.
    """

    binary: np.ndarray  # still logs, which packing scales by their entry in `peaks`
    peaks: np.ndarray
    words: np.ndarray
    root: np.ndarray
    spans: np.ndarray
    labels: np.ndarray
    lengths: np.ndarray


class DenseCells(NamedTuple):
    """What the inside pass finds, by sentence, start and end."""

    cells: np.ndarray  # [..., P]; a span's inside values are its cell times 2 ** exponent
    exponents: np.ndarray
    tops: np.ndarray  # the exponent of its heaviest split
    gains: np.ndarray  # what the sum over rules was multiplied by to make the cell
    totals: np.ndarray
    least_entry: np.ndarray


class Counts(NamedTuple):
    binary: np.ndarray  # [term of the product rule, sentence, ...] if each has its own grammar, or else empty
    words: np.ndarray
    root: np.ndarray
    nodes: np.ndarray


class Sizes(NamedTuple):
    """Strides are kept off powers of two, at which the rows of a matrix would share a few cache sets."""

    N: int
    T: int
    P: int
    Q: int
    parent: int  # the stride of a parent's rules
    word: int  # of a preterminal's rules, and of a word's matrices
    word_rules: int  # where the preterminals' rules start
    rules: int  # the size of all rules
    pair: int  # the stride of a span's block of pairs
    edges: int  # the span [i, j) of sentence b is number (b * edges + i) * edges + j
    group: int  # the number of sentences that meet the rules together

    @classmethod
    def of(cls, N: int, T: int, itemsize: int, longest: int, group: int) -> "Sizes":
        P, Q, width = (padded(count, itemsize) for count in (N, T, 1))
        line = 64 // itemsize
        parent, word, pair = (
            (-(-size // line) | 1) * line
            for size in (N * P + T * Q, 2 * N * P, max(PAIR_BLOCK, width * max(P, Q)))
        )
        return cls(N, T, P, Q, parent, word, P * parent, P * parent + Q * word, pair, longest + 1 | 1, group)

    def scratch(self, own_rules: bool, outside: bool) -> dict[str, tuple[int, ...]]:
        """The shapes of `Scratch`."""
        words = self.group * self.edges
        rows = max(words, SPAN_BLOCK)
        return {
            "rules": (self.rules * own_rules,),
            "spans": (words * self.edges * 6,),
            "words": (words, self.Q),
            "matrices": (words + 2, self.word),
            "pairs": (rows + 1, self.pair),
            "sums": (rows, self.P),
            "weighted": (self.edges, max(self.P, self.Q)),
            "squares": (2, self.P, self.Q),
            "d_cells": (words * outside, self.edges, self.P),
            "d_words": (words, self.Q),
        }


class Scratch(NamedTuple):
    """One thread's working memory, for one group of sentences. `d_x` is the adjoint of x."""

    rules: np.ndarray  # packed, if each sentence has its own
    spans: np.ndarray  # room to list half of `edges` spans a word, each as six integers of 8 bytes
    words: np.ndarray
    matrices: np.ndarray  # each word's; late in the outside pass, their adjoints
    pairs: np.ndarray  # for each span, a block of the sums over split points of left times right child
    sums: np.ndarray  # for each span, the sums over rules, or their adjoint
    weighted: np.ndarray  # a vector for each split point, times its share
    squares: np.ndarray  # for transposing rules
    d_cells: np.ndarray
    d_words: np.ndarray


class Arrays(NamedTuple):
    """All that one thread needs of the values, or of their slopes, which share the values' scales."""

    batch: Batch
    rules: np.ndarray  # packed, if the batch shares them
    tables: DenseCells
    scratch: Scratch


@subroutine
def _exponentiate(
    count: int, rules: tuple[Pointer, float, Pointer, bool], place: int, target: Pointer
) -> None:
    logs, peak, tangents, as_slopes = rules
    for i in range(0, count, lanes(logs)):
        values = exp(load_some(logs + (place + i), count - i, -np.inf) + splat(logs, -peak))
        store(target + i, values * load_some(tangents + (place + i), count - i, 0.0) if as_slopes else values)


@kernel
def pack_rules(
    sizes: Sizes,
    parents: tuple[int, int],
    squares: np.ndarray,
    binary: np.ndarray,
    peak: float,
    tangents: np.ndarray,
    out: np.ndarray,
) -> None:
    """Scale and pack a range of parents' rules from `binary` [N, S, S], or their slopes if there are `tangents`."""
    N, T, P, Q, S = sizes.N, sizes.T, sizes.P, sizes.Q, sizes.N + sizes.T
    rules = pointer(binary), peak, pointer(tangents), tangents.size > 0
    fill(P * Q, 0.0, pointer(squares))
    for parent in range(*parents):
        first, own = parent * S * S, pointer(out) + parent * sizes.parent
        by_word = pointer(out) + (sizes.word_rules + parent * P)
        for left in range(N):
            _exponentiate(N, rules, first + left * S, own + left * P)
            _exponentiate(T, rules, first + left * S + N, pointer(squares) + left * Q)
        transpose(P, Q, (pointer(squares), Q), (by_word + N * P, sizes.word))
        for tag in range(T):
            _exponentiate(N, rules, first + (N + tag) * S, by_word + tag * sizes.word)
            _exponentiate(T, rules, first + (N + tag) * S + N, own + (N * P + tag * Q))


@subroutine
def _count(
    count: int, rules: Pointer, d_rules: tuple[Pointer, int, int], place: int, target: Pointer, room: int
) -> None:
    """Rules times the sum of their adjoints' copies. It may write past `count`, though not past `room`."""
    first, copies, stride = d_rules
    for i in range(0, count, lanes(rules)):
        adjoint = load(first + (place + i))
        for copy in range(1, copies):
            adjoint = adjoint + load(first + (copy * stride + place + i))
        store_some(target + i, room - i, adjoint * load(rules + (place + i)))


@kernel
def unpack_counts(
    sizes: Sizes,
    parents: tuple[int, int],
    squares: np.ndarray,
    packed: np.ndarray,
    d_packed: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    """Write a range of parents' counts to `out` [N, S, S], in order.

    `d_packed` has a row for each thread, in which the rules' adjoint starts at `first`.
    """
    N, T, P, Q, S = sizes.N, sizes.T, sizes.P, sizes.Q, sizes.N + sizes.T
    rules, d_rules = pointer(packed), (pointer(d_packed) + first, len(d_packed), d_packed.shape[1])
    by_tag, by_left = pointer(squares), pointer(squares) + P * Q
    for parent in range(*parents):
        counts, own = pointer(out) + parent * S * S, parent * sizes.parent
        by_word = sizes.word_rules + parent * P
        for tag in range(T):
            _count(N, rules, d_rules, by_word + N * P + tag * sizes.word, by_tag + tag * P, P)
        transpose(Q, P, (by_tag, P), (by_left, Q))
        for left in range(N):
            _count(N, rules, d_rules, own + left * P, counts + left * S, (S - left) * S)
            for i in range(0, T, lanes(rules)):
                place = left * S + N + i
                store_some(counts + place, S * S - place, load(by_left + (left * Q + i)))
        for tag in range(T):
            place = (N + tag) * S
            _count(N, rules, d_rules, by_word + tag * sizes.word, counts + place, S * S - place)
            _count(T, rules, d_rules, own + N * P + tag * Q, counts + (place + N), S * S - place - N)
