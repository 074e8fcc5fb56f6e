"""The adjoint of `inside`: expected counts, or their slopes. `d_x` is the adjoint of x."""

import numpy as np

from pcfg_torch.kernels.dense.group import (
    ADD,
    SET,
    Block,
    Group,
    Jet,
    list_spans,
    next_block,
    pair,
    right_children,
    share,
    span,
    start,
    weigh,
    word_split,
)
from pcfg_torch.kernels.dense.inside import rooted
from pcfg_torch.kernels.dense.layout import SPAN_BLOCK, Arrays, Batch, Counts, Sizes, unpack_counts
from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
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


@subroutine
def _unroot(
    jet: Jet, arrays: tuple[Arrays, Arrays], row: int, member: int, seed: float, counts: Pointer
) -> None:
    """Start a sentence's adjoints from its whole span, and add to the counts of its roots."""
    (values, slopes), z = arrays, jet.parts[0].sizes
    length, per_weight = values.batch.lengths[row], seed / rooted(values, values, row)
    for part in range(jet.order + 1):
        d_cells, root = jet.parts[part].d_cells + member * z.edges**2 * z.P, arrays[part].batch.root
        cell = jet.parts[jet.order - part].cells + (row * z.edges**2 + length) * z.P
        for i in range(length - 1):
            fill((length - i - 1) * z.P, 0.0, d_cells + (i * z.edges + i + 2) * z.P)
        for a in range(z.N):
            mean = values.batch.root[row, a] * slopes.tables.totals[row] if part else 0.0
            d_cells[length * z.P + a] = (root[row, a] - mean) * per_weight
            counts[a] += d_cells[length * z.P + a] * cell[a]


@subroutine
def _unstore(jet: Jet, count: int, labels: np.ndarray, tangents: Batch, nodes: np.ndarray) -> None:
    """Each listed cell's adjoint becomes that of its sums, in place and in `sums`."""
    values, by_span, by_label = jet.parts[0], tangents.spans, tangents.labels
    N, P = values.sizes.N, values.sizes.P
    for part in range(jet.order, -1, -1):  # the slopes first, since they read the values
        g, cells = jet.parts[part], jet.parts[jet.order - part].cells
        for i in range(count):
            s = span(g.spans, i)
            own, d_cell = g.d_cells + s.slot * P, values.d_cells + s.slot * P
            for a in range(N if nodes.size else 0):
                pointer(nodes)[s.scored * N + a] += own[a] * cells[s.number * P + a]
            for a in range(N if part and by_span.size else 0):
                own[a] += d_cell[a] * pointer(by_span)[s.scored]
            for a in range(N if part and by_label.size else 0):
                own[a] += d_cell[a] * pointer(by_label)[s.scored * N + a]
            for a in range(N if labels.size else 0):
                own[a] *= pointer(labels)[s.scored * N + a]
            scale(P, g.gains[s.number], own, own)
            scale(P, 1.0, own, g.sums + i * P)


@subroutine
def _unpair(g: Group, out: Group, count: int, block: Block) -> None:
    """The adjoint of `pair` for the children in `g`, from that of the pairs."""
    size, column, flipped = block.size, g.sizes.edges * block.size, g.pairs + count * g.sizes.pair
    whole = -(-block.lefts // lanes(flipped)) * lanes(flipped)
    for i in range(count):
        s, d_pairs = span(g.spans, i), g.pairs + i * g.sizes.pair
        weigh(g, s, block)
        splits, right = right_children(g, s, block)
        if s.width == 2:
            d_left, d_right = out.d_words + s.word * size, out.d_words + (s.word + 1) * size
        else:
            d_left = out.d_cells + (s.slot - s.width + 2) * size
            d_right = out.d_cells + (s.slot * size + 2 * column)
        gemm((splits, block.lefts, size), (g.weighted, size, 1), (d_pairs, size), (d_right, column), ADD)
        if splits * lanes(flipped) <= 2 * size:  # too few to pay for a transpose
            fill(splits * whole, 0.0, g.weighted)
            add_dots((splits, size, block.lefts), (right, column), (d_pairs, size), (g.weighted, whole))
        else:
            transpose(whole, size, (d_pairs, size), (flipped, whole))
            gemm((splits, g.sizes.N, whole), (right, column, 1), (flipped, whole), (g.weighted, whole), SET)
        for k in range(splits):
            weight = share(g, s.number, s.width, k + 2) if s.width > 2 else 1.0
            add_scaled(whole, weight, g.weighted + k * whole, d_left + (k * size + block.first))


@subroutine
def _unsum(jet: Jet, count: int, width: int) -> None:
    """The adjoint of the sums, for the children."""
    g = jet.parts[0]
    z = g.sizes
    for order in range(jet.order + 1 if width > 2 else 0):
        for part in range(order + 1):
            words, d_sums, d_cells = jet.parts[part], jet.parts[order - part].sums, jet.parts[order].d_cells
            for i in range(count):
                s = span(g.spans, i)
                for side in range(2):
                    weight, matrix, sibling = word_split(words, s, side)
                    scale(z.P, weight, d_sums + i * z.P, g.weighted)
                    add_row_product(z.N, z.P, g.weighted, matrix, d_cells + (s.slot + sibling) * z.P)
    block = next_block(g, width, np.int64(0))
    while block.lefts > 0:
        for order in range(jet.order + 1):  # of the pairs' adjoint
            for part in range(min(order, jet.rule_order) + 1):
                d_sums, rules = jet.parts[order - part].sums, (jet.parts[part].rules + block.rules, z.parent)
                gemm(
                    (count, z.N, block.lefts * block.size),
                    (d_sums, z.P, 1),
                    rules,
                    (g.pairs, z.pair),
                    part > 0,
                )
            for part in range(jet.order + 1 - order):
                _unpair(jet.parts[part], jet.parts[order + part], count, block)
        block = next_block(g, width, block.first + block.lefts)


@subroutine
def _unword(
    g: Group, cells: Pointer, row: int, member: int, length: int, matrices: Pointer, add: bool
) -> None:
    """Set or add to the adjoints of the matrices of a sentence's words, from the cells' adjoints in `g`."""
    N, P, edges = g.sizes.N, g.sizes.P, g.sizes.edges
    for word in range(length):
        for side in range(2):  # the spans of three or more words that start with the word, or end with it
            count = word - 1 if side else length - word - 2
            out = matrices + (word * g.sizes.word + side * N * P)
            first, step = (word + 1, edges) if side else (word * edges + word + 3, 1)
            number, slot = row * edges**2 + first, member * edges**2 + first
            for i in range(count):
                width = word + 1 - i if side else i + 3
                weight = share(g, number + i * step, width, width - 1 if side else 1)
                scale(P, weight, g.d_cells + (slot + i * step) * P, g.weighted + i * P)
            if count > 0:
                siblings = cells + (number + (-1 if side else edges)) * P, step * P
                gemm((N, count, P), (g.weighted, 1, P), siblings, (out, P), add)
            elif not add:
                fill(N * P, 0.0, out)


@subroutine
def _count_words(jet: Jet, rows: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> None:
    """This replaces the words' matrices with their adjoints."""
    z = jet.parts[0].sizes
    for order in range(jet.order + 1):
        g, words = jet.parts[order], jet.parts[jet.order - order].words
        word = np.int64(0)
        for member, row in enumerate(rows):
            for part in range(order + 1):
                cells, out = jet.parts[order - part].cells, g.matrices + word * z.word
                _unword(jet.parts[part], cells, row, member, lengths[row], out, part > 0)
            word += lengths[row]
        for part in range(min(order, jet.rule_order) + 1):
            d_matrices, rules = jet.parts[order - part].matrices, jet.parts[part].rules + z.word_rules
            add_dots((word, 2 * z.N * z.P, z.T), (d_matrices, z.word), (rules, z.word), (g.d_words, z.Q))
        word = np.int64(0)
        for row in rows:
            for i in range(lengths[row]):
                for tag in range(z.T):
                    counts[row, i, tag] += g.d_words[word * z.Q + tag] * words[word * z.Q + tag]
                word += 1


@subroutine
def _count_pairs(jet: Jet, count: int, width: int, d_rules: Pointer) -> None:
    """Add to the adjoint of the rules with children of one kind. Pairs cost less to redo than to keep."""
    g, lots = jet.parts[0], -(-count // SPAN_BLOCK)
    z = g.sizes
    for lot in range(lots):
        first = lot * count // lots
        some, block = (lot + 1) * count // lots - first, next_block(g, width, np.int64(0))
        for order in range(jet.order + 1):
            own = jet.parts[order]
            for i in range(some):
                scale(z.P, 1.0, own.d_cells + span(g.spans, first + i).slot * z.P, own.sums + i * z.P)
        while block.lefts > 0:
            for order in range(jet.order + 1):
                pair(jet, order, first, some, block)
                for term in range(min(jet.rule_order, jet.order - order) + 1):
                    d_sums = jet.parts[jet.order - term - order].sums, 1, z.P
                    out = d_rules + (term * z.rules + block.rules), z.parent
                    gemm((z.N, some, block.lefts * block.size), d_sums, (g.pairs, z.pair), out, ADD)
            block = next_block(g, width, block.first + block.lefts)


@kernel
def outside(
    rows: np.ndarray,
    sizes: Sizes,
    arrays: tuple[Arrays, Arrays],
    order: int,
    seeds: np.ndarray,
    counts: Counts,
    d_packed: np.ndarray,
) -> None:
    """Unless it is empty, `d_packed` gets in its one row the adjoint that multiplies each part of the rules."""
    batch, d_rules = arrays[0].batch, pointer(d_packed)
    lengths, padded_to = batch.lengths, batch.words.shape[1] + 1
    for first in range(0, len(rows), sizes.group):
        group = rows[first : first + sizes.group]
        jet, words = start(group, sizes, arrays, order)
        g = jet.parts[0]
        for member, row in enumerate(group):
            _unroot(jet, arrays, row, member, seeds[row], pointer(counts.root) + row * sizes.N)
        for part in range(order + 1):
            fill(words * sizes.Q, 0.0, jet.parts[part].d_words)
        for width in range(lengths[group[0]], 1, -1):
            count = list_spans(g, group, lengths, padded_to, width, width)
            _unstore(jet, count, batch.labels, arrays[1].batch, counts.nodes)
            _unsum(jet, count, width)
        _count_words(jet, group, lengths, counts.words)
        if not d_packed.size:
            continue

        if first == 0 or counts.binary.size:
            fill(d_packed.size, 0.0, d_rules)
        for term in range(jet.rule_order + 1):
            out = d_rules + (term * sizes.rules + sizes.word_rules), sizes.word
            for part in range(order - term + 1):
                tags, d_matrices = jet.parts[part].words, jet.parts[order - term - part].matrices
                shape = sizes.T, words, 2 * sizes.N * sizes.P
                gemm(shape, (tags, 1, sizes.Q), (d_matrices, sizes.word), out, ADD)
        for narrowest in (2, 4):
            count = list_spans(g, group, lengths, padded_to, narrowest, 2 if narrowest == 2 else padded_to)
            _count_pairs(jet, count, narrowest, d_rules)
        for term in range(len(counts.binary) if counts.binary.size else 0):
            _, shared, _, scratch = arrays[term]
            packed, own = scratch.rules if scratch.rules.size else shared, counts.binary[term, group[0]]
            unpack_counts(
                sizes, (np.int64(0), sizes.N), scratch.squares, packed, d_packed, term * sizes.rules, own
            )
