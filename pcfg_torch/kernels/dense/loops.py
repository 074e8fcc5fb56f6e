"""The dense grammar's inside pass and its adjoint. `layout` explains the sizes. Sentences come longest first."""

import math

import numpy as np

from pcfg_torch.kernels.dense.group import (
    ADD,
    SET,
    Block,
    Group,
    exponent,
    list_spans,
    next_block,
    pair,
    share,
    span,
    start,
    weigh,
    word_split,
)
from pcfg_torch.kernels.dense.layout import SPAN_BLOCK, Batch, Counts, Scratch, Sizes, Tables, unpack_counts
from pcfg_torch.kernels.runtime.cpu import kernel
from pcfg_torch.kernels.runtime.simd import lanes, pointer
from pcfg_torch.kernels.runtime.small_gemm import (
    Pointer,
    add_dots,
    add_row_product,
    add_scaled,
    fill,
    gemm,
    scale,
    transpose,
)

_LN2 = math.log(2)


@kernel
def _sum(g: Group, count: int, width: int) -> None:
    """Fill `sums` for the listed spans."""
    z = g.sizes
    fill(count * z.P, 0.0, g.sums)
    for i in range(count):
        s, top = span(g.spans, i), -np.inf
        for k in range(1, width):
            top = max(top, exponent(g, s.number, width, k))
        g.tops[s.number] = top
        for side in range(2 * (width > 2)):
            weight, matrix, sibling = word_split(g, s, side)
            scale(z.P, weight, g.cells + (s.number + sibling) * z.P, g.weighted)
            add_dots((1, z.P, z.N), (g.weighted, z.P), (matrix, z.P), (g.sums + i * z.P, z.P))
    block = next_block(g, width, np.int64(0))
    while block.count > 0:
        pair(g, np.int64(0), count, block)
        rules = g.rules + block.rules, z.parent
        add_dots((count, block.count * block.size, z.N), (g.pairs, z.pair), rules, (g.sums, z.P))
        block = next_block(g, width, block.first + block.count)


@kernel
def _store(
    g: Group, count: int, scores: np.ndarray, labels: np.ndarray, floor: float, least_entry: np.ndarray
) -> None:
    """Make cells of the listed spans' sums, and note the least entry of those that are possible."""
    N, P, tiny = g.sizes.N, g.sizes.P, np.finfo(labels.dtype).tiny
    for i in range(count):
        s, sums = span(g.spans, i), g.sums + i * P
        for a in range(N if labels.size or floor else 0):
            sums[a] = sums[a] * (pointer(labels)[s.scored * N + a] if labels.size else 1.0) + floor
        least = peak = sums[0]
        for a in range(N):
            least, peak = min(least, sums[a]), max(peak, sums[a])
        for a in range(N, P):
            sums[a] = 0
        power = g.tops[s.number] + (pointer(scores)[s.scored] / _LN2 if scores.size else 0.0)
        if power > -np.inf:
            least_entry[s.row] = min(least_entry[s.row], least)
        if power > -np.inf and peak > 4 * tiny:
            g.exponents[s.number] = np.ceil(power + math.log2(peak))
            g.gains[s.number] = np.exp2(power - g.exponents[s.number])
        else:  # the gain carries a NaN score on to the total
            g.exponents[s.number], g.gains[s.number] = -np.inf, np.nan if np.isnan(power) else 0.0
        scale(P, g.gains[s.number], sums, g.cells + s.number * P)


@kernel
def _rooted(root: np.ndarray, cell: np.ndarray) -> float:
    total = 0.0
    for a in range(len(root)):
        total += np.float64(root[a]) * cell[a]
    return total


@kernel
def inside(
    rows: np.ndarray,
    sizes: Sizes,
    batch: Batch,
    rules: np.ndarray,
    tables: Tables,
    scratch: Scratch,
    floor: float,
) -> None:
    """`rules` are packed, unless each sentence has its own."""
    lengths, padded_to = batch.lengths, batch.words.shape[1] + 1
    for first in range(0, len(rows), sizes.group):
        group = rows[first : first + sizes.group]
        g = start(group, sizes, batch, rules, tables, scratch)[0]
        for row in group:
            for i in range(lengths[row]):
                tables.exponents[row, i, i + 1] = 0
        for width in range(2, lengths[group[0]] + 1):
            count = list_spans(g, group, lengths, padded_to, width, width)
            _sum(g, count, width)
            _store(g, count, batch.spans, batch.labels, floor, tables.least_entry)
        for row in group:
            total = _rooted(batch.root[row], tables.cells[row, 0, lengths[row]]) + floor
            tables.totals[row] = np.log(total) + _LN2 * tables.exponents[row, 0, lengths[row]]
            tables.least_entry[row] = min(tables.least_entry[row], total)


@kernel
def _unstore(g: Group, count: int, labels: np.ndarray, nodes: np.ndarray) -> None:
    """Each listed cell's adjoint becomes that of its sums, in place and in `sums`."""
    N, P = g.sizes.N, g.sizes.P
    for i in range(count):
        s = span(g.spans, i)
        own = g.d_cells + s.slot * P
        for a in range(N if nodes.size else 0):
            pointer(nodes)[s.scored * N + a] = own[a] * g.cells[s.number * P + a]
        for a in range(N if labels.size else 0):
            own[a] *= pointer(labels)[s.scored * N + a]
        scale(P, g.gains[s.number], own, own)
        scale(P, 1.0, own, g.sums + i * P)


@kernel
def _unpair(g: Group, count: int, block: Block) -> None:
    """The adjoint of `pair`, from that of the pairs."""
    size, column, flipped = block.size, g.sizes.edges * block.size, g.pairs + count * g.sizes.pair
    whole = -(-block.count // lanes(flipped)) * lanes(flipped)
    for i in range(count):
        s, d_pairs = span(g.spans, i), g.pairs + i * g.sizes.pair
        splits, right = weigh(g, s, block)
        if s.width == 2:
            d_left, d_right = g.d_words + s.word * size, g.d_words + (s.word + 1) * size
        else:
            d_left, d_right = (
                g.d_cells + (s.slot - s.width + 2) * size,
                g.d_cells + (s.slot * size + 2 * column),
            )
        gemm((splits, block.count, size), (g.weighted, size, 1), (d_pairs, size), (d_right, column), ADD)
        if splits * lanes(flipped) <= 2 * size:  # too few to pay for a transpose
            fill(splits * whole, 0.0, g.weighted)
            add_dots((splits, size, block.count), (right, column), (d_pairs, size), (g.weighted, whole))
        else:
            transpose(whole, size, (d_pairs, size), (flipped, whole))
            gemm((splits, g.sizes.N, whole), (right, column, 1), (flipped, whole), (g.weighted, whole), SET)
        for k in range(splits):
            weight = share(g, s.number, s.width, k + 2) if s.width > 2 else 1.0
            add_scaled(whole, weight, g.weighted + k * whole, d_left + (k * size + block.first))


@kernel
def _unsum(g: Group, count: int, width: int) -> None:
    """The adjoint of `_sum`, for the children."""
    z = g.sizes
    for i in range(count):
        s = span(g.spans, i)
        for side in range(2 * (width > 2)):
            weight, matrix, sibling = word_split(g, s, side)
            scale(z.P, weight, g.sums + i * z.P, g.weighted)
            add_row_product(z.N, z.P, g.weighted, matrix, g.d_cells + (s.slot + sibling) * z.P)
    block = next_block(g, width, np.int64(0))
    while block.count > 0:
        rules = g.rules + block.rules, z.parent
        gemm((count, z.N, block.count * block.size), (g.sums, z.P, 1), rules, (g.pairs, z.pair), SET)
        _unpair(g, count, block)
        block = next_block(g, width, block.first + block.count)


@kernel
def _unword(g: Group, row: int, member: int, length: int, matrices: Pointer) -> None:
    """Replace the matrices of a sentence's words with their adjoints."""
    N, P, edges = g.sizes.N, g.sizes.P, g.sizes.edges
    for word in range(length):
        for side in range(2):  # the spans of three or more words that start with the word, or end with it
            count, out = (
                word - 1 if side else length - word - 2,
                matrices + (word * g.sizes.word + side * N * P),
            )
            first, step = (word + 1, edges) if side else (word * edges + word + 3, 1)
            number, slot = row * edges**2 + first, member * edges**2 + first
            for i in range(count):
                width = word + 1 - i if side else i + 3
                weight = share(g, number + i * step, width, width - 1 if side else 1)
                scale(P, weight, g.d_cells + (slot + i * step) * P, g.weighted + i * P)
            if count > 0:
                siblings = g.cells + (number + (-1 if side else edges)) * P, step * P
                gemm((N, count, P), (g.weighted, 1, P), siblings, (out, P), SET)
            else:
                fill(N * P, 0.0, out)


@kernel
def _count_pairs(g: Group, count: int, width: int, d_rules: Pointer) -> None:
    """Add to the adjoint of the rules with children of one kind. Pairs cost less to redo than to keep."""
    z, parts = g.sizes, -(-count // SPAN_BLOCK)
    for part in range(parts):
        first = part * count // parts
        some, block = (part + 1) * count // parts - first, next_block(g, width, np.int64(0))
        for i in range(some):
            scale(z.P, 1.0, g.d_cells + span(g.spans, first + i).slot * z.P, g.sums + i * z.P)
        while block.count > 0:
            pair(g, first, some, block)
            out = d_rules + block.rules, z.parent
            gemm((z.N, some, block.count * block.size), (g.sums, 1, z.P), (g.pairs, z.pair), out, ADD)
            block = next_block(g, width, block.first + block.count)


@kernel
def outside(
    rows: np.ndarray,
    sizes: Sizes,
    batch: Batch,
    rules: np.ndarray,
    tables: Tables,
    scratch: Scratch,
    seeds: np.ndarray,
    counts: Counts,
    d_packed: np.ndarray,
) -> None:
    """`d_packed` [1, rules] gets the adjoint of the rules, unless it is empty."""
    N, T, P, Q, edges, d_rules = sizes.N, sizes.T, sizes.P, sizes.Q, sizes.edges, pointer(d_packed)
    lengths, padded_to = batch.lengths, batch.words.shape[1] + 1
    for first in range(0, len(rows), sizes.group):
        group = rows[first : first + sizes.group]
        g, words = start(group, sizes, batch, rules, tables, scratch)
        for member, row in enumerate(group):
            length, d_cells = lengths[row], g.d_cells + member * edges**2 * P
            for i in range(length - 1):
                fill((length - i - 1) * P, 0.0, d_cells + (i * edges + i + 2) * P)
            per_weight = seeds[row] / _rooted(batch.root[row], tables.cells[row, 0, length])
            for a in range(N):
                d_cells[length * P + a] = batch.root[row, a] * per_weight
                counts.root[row, a] = d_cells[length * P + a] * tables.cells[row, 0, length, a]
        fill(words * Q, 0.0, g.d_words)
        for width in range(lengths[group[0]], 1, -1):
            count = list_spans(g, group, lengths, padded_to, width, width)
            _unstore(g, count, batch.labels, counts.nodes)
            _unsum(g, count, width)

        word, d_matrices = 0, (g.matrices, sizes.word)
        for member, row in enumerate(group):
            _unword(g, row, member, lengths[row], g.matrices + word * sizes.word)
            word += lengths[row]
        add_dots((words, 2 * N * P, T), d_matrices, (g.rules + sizes.word_rules, sizes.word), (g.d_words, Q))
        word = 0
        for row in group:
            for i in range(lengths[row]):
                for tag in range(T):
                    counts.words[row, i, tag] = g.d_words[word * Q + tag] * g.words[word * Q + tag]
                word += 1
        if not d_packed.size:
            continue

        if first == 0 or counts.binary.size:
            fill(sizes.rules, 0.0, d_rules)
        gemm(
            (T, words, 2 * N * P), (g.words, 1, Q), d_matrices, (d_rules + sizes.word_rules, sizes.word), ADD
        )
        for narrowest in (2, 4):
            count = list_spans(g, group, lengths, padded_to, narrowest, 2 if narrowest == 2 else padded_to)
            _count_pairs(g, count, narrowest, d_rules)
        if counts.binary.size:
            packed = scratch.rules if scratch.rules.size else rules
            unpack_counts(sizes, (np.int64(0), N), scratch.squares, packed, d_packed, counts.binary[group[0]])
