"""How the dense CPU kernel lays out its data.

N and T, padded to whole vectors, are P and Q. Rules are a matrix with a column for each parent and a row for each
pair of children: first the P * P pairs of nonterminals, then for each preterminal a block of rows for its
siblings: P nonterminals to its right, P to its left, Q preterminals to its right, and one unused.
"""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel
from pcfg_torch.kernels.runtime.simd import exp, lanes, load, padded, pointer, splat, store
from pcfg_torch.kernels.runtime.small_gemm import Pointer, fill, transpose

PAIR_BLOCK = 64  # spans whose pairs of children are added to the rules' adjoint at once


class Batch(NamedTuple):
    """The scaled inputs; `spans` and `labels` are empty if there are none."""

    binary: np.ndarray  # still logs: a thread scales one grammar at a time, by its entry in `peaks`
    peaks: np.ndarray
    words: np.ndarray
    root: np.ndarray
    spans: np.ndarray
    labels: np.ndarray
    lengths: np.ndarray


class Tables(NamedTuple):
    """What the inside pass finds, by sentence, start and end."""

    cells: np.ndarray  # [..., P]; a span's inside values are its cell times 2 ** exponent
    exponents: np.ndarray
    gains: np.ndarray  # what the sum over rules was multiplied by to make the cell
    totals: np.ndarray
    faintest: np.ndarray


class Counts(NamedTuple):
    binary: np.ndarray
    words: np.ndarray
    root: np.ndarray
    nodes: np.ndarray


class Sizes(NamedTuple):
    """Strides are kept off powers of two, at which the rows of a matrix would share a few cache sets."""

    N: int
    T: int
    P: int
    Q: int
    pair: int  # the stride of a span's P * P sums over split points
    word: int  # the stride of a word's matrix, from siblings to parents
    rules: int  # the number of rows of rules

    @classmethod
    def of(cls, N: int, T: int, itemsize: int) -> "Sizes":
        P, Q, width = (padded(count, itemsize) for count in (N, T, 1))
        siblings = 2 * P + Q + 1
        return cls(N, T, P, Q, P * P + width, siblings * P, (P * P + Q * siblings) | width)

    def scratch(self, posts: int, outside: bool) -> dict[str, tuple[int, ...]]:
        """The shapes of `Scratch` for sentences with up to so many boundaries."""
        P, Q = self.P, self.Q
        shapes = {
            "by_parent": (P, self.rules),
            "by_children": (self.rules, P),
            "matrices": (posts, self.word),
            "pairs": (max(posts, PAIR_BLOCK) + 1, self.pair),
            "rows": (posts + 1, max(P, Q)),
            "shares": (posts,),
            "weighted": (posts, P),
        }
        adjoints = {
            "by_tag": (self.word, Q),
            "by_sibling": (posts, P, 2 * P + Q),
            "d_rules": (self.rules, P),
            "d_cells": (posts, posts, P),
        }
        return shapes | {name: (shape[0] * outside, *shape[1:]) for name, shape in adjoints.items()}


class Scratch(NamedTuple):
    """One thread's working memory. `d_x` is the adjoint of x."""

    by_parent: np.ndarray  # the rules, transposed
    by_children: np.ndarray  # the rules
    matrices: np.ndarray  # for each word, from its sibling to its parent; in the outside pass, their adjoints
    pairs: np.ndarray  # for each span of a width, the sum over split points of left times right child
    rows: np.ndarray  # a vector for each span of a width or each word, and one to spare
    shares: np.ndarray  # each split point's weight in the current span
    weighted: np.ndarray  # the children on one side, times their shares
    by_tag: np.ndarray  # the preterminals' rules, transposed
    by_sibling: np.ndarray  # `matrices`, each transposed
    d_rules: np.ndarray
    d_cells: np.ndarray


@kernel
def _move(sizes: Sizes, natural: Pointer, packed: Pointer, unpack: bool) -> None:
    """Copy one parent's rules from `natural` [S, S] to `packed`, or back."""
    N, T, P, siblings = sizes.N, sizes.T, sizes.P, sizes.word // sizes.P
    S, words = N + T, P * P
    blocks = (  # rows, columns, where they start in `natural` and in `packed`, and the strides in `packed`
        (N, N, 0, 0, P, 1),
        (T, N, N * S, words, siblings, 1),
        (N, T, N, words + P, 1, siblings),
        (T, T, N * S + N, words + 2 * P, siblings, 1),
    )
    for rows, columns, origin, place, row_step, column_step in blocks:
        for row in range(rows):
            a, b = natural + (origin + row * S), packed + (place + row * row_step)
            source, source_step, target, target_step = (
                (b, column_step, a, 1) if unpack else (a, 1, b, column_step)
            )
            if column_step == 1 and columns >= lanes(a):
                for column in range(0, columns, lanes(a)):
                    start = min(column, columns - lanes(a))
                    store(target + start, load(source + start))
            else:
                for column in range(columns):
                    target[column * target_step] = source[column * source_step]


@kernel
def pack_rules(sizes: Sizes, batch: Batch, row: int, scratch: Scratch) -> None:
    """Scale a sentence's grammar into `by_parent` and `by_children`."""
    grammar, by_parent = row % len(batch.binary), pointer(scratch.by_parent)
    shift = splat(by_parent, -batch.peaks[grammar])
    for parent in range(sizes.P):
        packed = by_parent + parent * sizes.rules
        fill(sizes.rules, -np.inf, packed)
        if parent < sizes.N:
            _move(sizes, pointer(batch.binary[grammar, parent]), packed, np.bool_(False))
        for i in range(0, sizes.rules, lanes(packed)):
            store(packed + i, exp(load(packed + i) + shift))
    transpose(sizes.P, sizes.rules, (by_parent, sizes.rules), (pointer(scratch.by_children), sizes.P))


@kernel
def unpack_counts(sizes: Sizes, scratch: Scratch, counts: np.ndarray) -> None:
    """Write the rules times their adjoint to `counts` [N, S, S], clear the adjoint, and spoil `by_parent`."""
    d_rules = pointer(scratch.d_rules)
    rules = pointer(scratch.by_children)
    by_parent = pointer(scratch.by_parent)
    for i in range(0, scratch.d_rules.size, lanes(rules)):
        store(d_rules + i, load(d_rules + i) * load(rules + i))
    transpose(sizes.rules, sizes.P, (d_rules, sizes.P), (by_parent, sizes.rules))
    for parent in range(sizes.N):
        _move(sizes, pointer(counts[parent]), by_parent + parent * sizes.rules, np.bool_(True))
    fill(scratch.d_rules.size, 0.0, d_rules)
