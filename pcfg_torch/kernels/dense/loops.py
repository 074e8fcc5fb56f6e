"""The dense grammar's inside pass and its adjoint, a sentence at a time. `dense_layout` explains the sizes."""

import math
from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.dense.layout import (
    PAIR_BLOCK,
    Batch,
    Counts,
    Scratch,
    Sizes,
    Tables,
    pack_rules,
    unpack_counts,
)
from pcfg_torch.kernels.runtime.cpu import kernel
from pcfg_torch.kernels.runtime.simd import pointer
from pcfg_torch.kernels.runtime.small_gemm import Pointer, add_scaled, fill, gemm, scale, transpose

_LN2 = math.log(2)
# Scales are powers of two: rescaling is a look-up, and exact.
_HALVES = np.append(0.5 ** np.arange(1022), 0.0)
ADD, SET = np.bool_(True), np.bool_(False)


class Sentence(NamedTuple):
    """Addresses of one sentence's part of `Batch`, `Tables` and `Scratch`."""

    length: int
    posts: int  # the span [i, j) is number i * posts + j
    words: Pointer
    cells: Pointer
    exponents: Pointer
    gains: Pointer
    shares: Pointer
    weighted: Pointer


@kernel
def _sentence(batch: Batch, tables: Tables, scratch: Scratch, row: int) -> Sentence:
    own = (
        pointer(batch.words[row]),
        pointer(tables.cells[row]),
        pointer(tables.exponents[row]),
        pointer(tables.gains[row]),
    )
    return Sentence(
        batch.lengths[row], tables.cells.shape[1], *own, pointer(scratch.shares), pointer(scratch.weighted)
    )


@kernel
def _share(s: Sentence, i: int, j: int) -> float:
    """Fill `shares[k - i]` for each split point k, and return the exponent that they are relative to."""
    top = -np.inf
    for k in range(i + 1, j):
        top = max(top, s.exponents[i * s.posts + k] + s.exponents[k * s.posts + j])
    for k in range(i + 1, j):
        gap = top - (s.exponents[i * s.posts + k] + s.exponents[k * s.posts + j])
        s.shares[k - i] = _HALVES[int(gap) if 0 <= gap < len(_HALVES) else -1]
    return top


@kernel
def _pairs(sizes: Sizes, s: Sentence, i: int, j: int, out: Pointer) -> None:
    """out[b, c] = Σ_k share(k) cell(i, k)[b] cell(k, j)[c], over the splits into two nonterminals."""
    P, splits = sizes.P, j - i - 3
    for k in range(splits):
        scale(P, s.shares[k + 2], s.cells + ((i + 2 + k) * s.posts + j) * P, s.weighted + k * P)
    gemm((sizes.N, splits, P), (s.cells + (i * s.posts + i + 2) * P, 1, P), (s.weighted, P), (out, P), SET)


@kernel
def _word_matrices(sizes: Sizes, s: Sentence, by_children: Pointer, out: Pointer) -> None:
    rules = by_children + sizes.P**3, sizes.word
    gemm((s.length, sizes.T, sizes.word - sizes.P), (s.words, sizes.T, 1), rules, (out, sizes.word), SET)


@kernel
def _word_splits(
    sizes: Sizes, s: Sentence, i: int, j: int, first: bool
) -> tuple[float, int, int, Pointer, int]:
    """The split beside the first or last word: its share, the word, the first of the sibling's rows in the word's
    matrix, and the sibling's values and their number."""
    if j - i == 2:
        return s.shares[1], i, 2 * sizes.P, s.words + (i + 1) * sizes.T, sizes.T
    if first:
        return s.shares[1], i, 0, s.cells + ((i + 1) * s.posts + j) * sizes.P, sizes.N
    return s.shares[j - i - 1], j - 1, sizes.P, s.cells + (i * s.posts + j - 1) * sizes.P, sizes.N


@kernel
def _store(sizes: Sizes, s: Sentence, span: int, score: float, sums: Pointer, tiny: float) -> float:
    """Make a cell of its sums over rules, and return the least of them if the span is possible."""
    exponent, least, peak = s.exponents[span] + score / _LN2, sums[0], sums[0]
    for a in range(sizes.N):
        least, peak = min(least, sums[a]), max(peak, sums[a])
    if exponent > -np.inf and peak > 4 * tiny:
        s.exponents[span] = np.ceil(exponent + math.log2(peak))
        s.gains[span] = np.exp2(exponent - s.exponents[span])
    else:  # the gain carries a NaN score on to the total
        s.exponents[span], s.gains[span] = -np.inf, np.nan if np.isnan(exponent) else 0.0
    scale(sizes.P, s.gains[span], sums, s.cells + span * sizes.P)
    return least if exponent > -np.inf else np.inf


@kernel
def inside(
    rows: np.ndarray, sizes: Sizes, batch: Batch, tables: Tables, scratch: Scratch, floor: float
) -> None:
    N, P, posts, tiny = sizes.N, sizes.P, tables.cells.shape[1], np.finfo(batch.words.dtype).tiny
    rules, matrices, pairs = pointer(scratch.by_children), pointer(scratch.matrices), pointer(scratch.pairs)
    sums, term = pointer(scratch.rows), pointer(scratch.rows[-1])
    for row in rows:
        if row == rows[0] or len(batch.binary) > 1:
            pack_rules(sizes, batch, row, scratch)
        s, faintest = _sentence(batch, tables, scratch, row), np.inf
        _word_matrices(sizes, s, rules, matrices)
        for i in range(s.length):
            s.exponents[i * posts + i + 1] = 0
        for width in range(2, s.length + 1):
            starts = s.length - width + 1
            fill(starts * P, 0.0, sums)
            for i in range(starts):
                s.exponents[i * posts + i + width] = _share(s, i, i + width)
                for side in range(min(2, width - 1)):
                    share, word, first, sibling, count = _word_splits(sizes, s, i, i + width, side == 0)
                    matrix = matrices + (word * sizes.word + first * P), P
                    gemm((1, count, P), (sibling, 0, 1), matrix, (term, 0), SET)
                    add_scaled(P, share, term, sums + i * P)
                if width > 3:
                    _pairs(sizes, s, i, i + width, pairs + i * sizes.pair)
            if width > 3:
                gemm((starts, N * P, P), (pairs, sizes.pair, 1), (rules, P), (sums, P), ADD)
            for i in range(starts):
                j, own = i + width, sums + i * P
                if batch.labels.size or floor:
                    for a in range(N):
                        own[a] = own[a] * (batch.labels[row, i, j, a] if batch.labels.size else 1.0) + floor
                score = batch.spans[row, i, j] if batch.spans.size else 0.0
                faintest = min(faintest, _store(sizes, s, i * posts + j, score, own, tiny))
        total = _rooted(batch, tables, row) + floor
        tables.totals[row] = np.log(total) + _LN2 * s.exponents[s.length]
        tables.faintest[row] = min(faintest, total)


@kernel
def _rooted(batch: Batch, tables: Tables, row: int) -> float:
    total = 0.0
    for a in range(batch.root.shape[1]):
        total += np.float64(batch.root[row, a]) * tables.cells[row, 0, batch.lengths[row], a]
    return total


@kernel
def _unpair(
    sizes: Sizes, s: Sentence, i: int, j: int, d_pairs: Pointer, flipped: Pointer, d_cells: Pointer
) -> None:
    """The adjoint of `_pairs`."""
    P, splits, column = sizes.P, j - i - 3, s.posts * sizes.P
    left, right = (i * s.posts + i + 2) * P, ((i + 2) * s.posts + j) * P
    transpose(P, P, (d_pairs, P), (flipped, P))
    for own, own_step, other, other_step, matrix in (
        (right, column, left, P, d_pairs),
        (left, P, right, column, flipped),
    ):
        gemm((splits, sizes.N, P), (s.cells + other, other_step, 1), (matrix, P), (s.weighted, P), SET)
        for k in range(splits):
            add_scaled(P, s.shares[k + 2], s.weighted + k * P, d_cells + (own + k * own_step))


@kernel
def _unword(
    sizes: Sizes, s: Sentence, i: int, j: int, first_word: bool, adjoints: tuple[Pointer, ...]
) -> None:
    """The adjoint of a span's product with the matrix of its first or last word."""
    d_cells, d_words, d_matrices, by_sibling, spare = adjoints
    P, siblings = sizes.P, 2 * sizes.P + sizes.Q
    share, word, first, sibling, count = _word_splits(sizes, s, i, j, first_word)
    scale(P, share, d_cells + (i * s.posts + j) * P, spare)
    gemm((count, 1, P), (sibling, 1, 0), (spare, 0), (d_matrices + (word * sizes.word + first * P), P), ADD)
    if j - i == 2:
        d_sibling, size = d_words + (i + 1) * sizes.Q, sizes.Q
    else:
        d_sibling, size = d_cells + (i * s.posts + j + (s.posts if first_word else -1)) * P, P
    gemm(
        (1, sizes.N, size),
        (spare, 0, 1),
        (by_sibling + (word * P * siblings + first), siblings),
        (d_sibling, 0),
        ADD,
    )


@kernel
def _count_pairs(sizes: Sizes, s: Sentence, d_sums: Pointer, pairs: Pointer, d_rules: Pointer) -> None:
    """Add to the adjoint of the rules with two nonterminal children. Pairs cost less to redo than to keep."""
    P, count = sizes.P, 0
    for i in range(s.length - 3):
        for j in range(i + 4, s.length + 1):
            _share(s, i, j)
            _pairs(sizes, s, i, j, pairs + count * sizes.pair)
            scale(P, 1.0, d_sums + (i * s.posts + j) * P, d_sums + count * P)  # onto spans that are done
            count += 1
            if count == PAIR_BLOCK or i == s.length - 4:
                gemm((sizes.N * P, count, P), (pairs, 1, sizes.pair), (d_sums, P), (d_rules, P), ADD)
                count = 0


@kernel
def outside(
    rows: np.ndarray,
    sizes: Sizes,
    batch: Batch,
    tables: Tables,
    scratch: Scratch,
    seeds: np.ndarray,
    counts: Counts,
    slot: int,
) -> None:
    """Rule counts go to `slot`, or if that is -1, to each sentence's own."""
    N, T, P, Q, posts = sizes.N, sizes.T, sizes.P, sizes.Q, tables.cells.shape[1]
    rules = pointer(scratch.by_children)
    pairs = pointer(scratch.pairs)
    by_sibling = pointer(scratch.by_sibling)
    d_rules, d_cells, d_words = pointer(scratch.d_rules), pointer(scratch.d_cells), pointer(scratch.rows)
    d_matrices, flipped, siblings = pointer(scratch.matrices), pointer(scratch.pairs[-1]), 2 * P + Q
    adjoints = d_cells, d_words, d_matrices, by_sibling, pointer(scratch.rows[-1])
    fill(scratch.d_rules.size, 0.0, d_rules)
    fill(scratch.pairs.size, 0.0, pairs)
    for row in rows:
        if row == rows[0] or slot < 0:
            pack_rules(sizes, batch, row, scratch)
            transpose(Q, siblings * P, (rules + P**3, sizes.word), (pointer(scratch.by_tag), Q))
        s = _sentence(batch, tables, scratch, row)
        _word_matrices(sizes, s, rules, d_matrices)
        for i in range(s.length):
            transpose(
                siblings, P, (d_matrices + i * sizes.word, P), (by_sibling + i * P * siblings, siblings)
            )
        fill(s.length * sizes.word, 0.0, d_matrices)
        fill(s.length * posts * P, 0.0, d_cells)
        fill(s.length * Q, 0.0, d_words)
        per_weight = seeds[row] / _rooted(batch, tables, row)
        for a in range(N):
            d_cells[s.length * P + a] = batch.root[row, a] * per_weight
            counts.root[row, a] = d_cells[s.length * P + a] * s.cells[s.length * P + a]
        for width in range(s.length, 1, -1):
            starts = s.length - width + 1
            for i in range(starts):  # from the adjoint of a cell to that of its sums, in place
                j, span = i + width, i * posts + i + width
                own = d_cells + span * P
                for a in range(N if counts.nodes.size else 0):
                    counts.nodes[row, i, j, a] = own[a] * s.cells[span * P + a]
                for a in range(N if batch.labels.size else 0):
                    own[a] *= batch.labels[row, i, j, a]
                scale(P, s.gains[span], own, own)
            if width > 3:
                d_sums = (d_cells + width * P, (posts + 1) * P, 1)
                by_parent = (pointer(scratch.by_parent), sizes.rules)
                gemm((starts, N, N * P), d_sums, by_parent, (pairs, sizes.pair), SET)
            for i in range(starts):
                _share(s, i, i + width)
                for side in range(min(2, width - 1)):
                    _unword(sizes, s, i, i + width, side == 0, adjoints)
                if width > 3:
                    _unpair(sizes, s, i, i + width, pairs + i * sizes.pair, flipped, d_cells)
        gemm(
            (s.length, siblings * P, Q),
            (d_matrices, sizes.word, 1),
            (pointer(scratch.by_tag), Q),
            (d_words, Q),
            ADD,
        )
        for i in range(s.length):
            for t in range(T):
                counts.words[row, i, t] = d_words[i * Q + t] * s.words[i * T + t]
        if counts.binary.size:
            _count_pairs(sizes, s, d_cells, pairs, d_rules)
            d_word_rules = d_rules + P**3, sizes.word
            gemm((T, s.length, siblings * P), (s.words, 1, T), (d_matrices, sizes.word), d_word_rules, ADD)
            if slot < 0 or row == rows[-1]:
                unpack_counts(sizes, scratch, counts.binary[row if slot < 0 else slot])
