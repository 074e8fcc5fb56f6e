"""The dense grammar's inside pass on a CPU, or its slope. `layout` explains the sizes. Sentences come longest first."""

import math

import numpy as np

from pcfg_torch.kernels.dense.group import (
    Group,
    Jet,
    exponent,
    list_spans,
    next_block,
    pair,
    span,
    start,
    word_split,
)
from pcfg_torch.kernels.dense.layout import Arrays, Batch, Sizes
from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
from pcfg_torch.kernels.runtime.simd import pointer
from pcfg_torch.kernels.runtime.small_gemm import add_dots, fill, scale

_LN2 = math.log(2)


@subroutine
def _find_tops(g: Group, count: int, width: int) -> None:
    for i in range(count):
        s, top = span(g.spans, i), -np.inf
        for k in range(1, width):
            top = max(top, exponent(g, s.number, width, k))
        g.tops[s.number] = top


@subroutine
def _sum(jet: Jet, count: int, width: int) -> None:
    """Fill the last part of `sums` for the listed spans."""
    g = jet.parts[jet.order]
    z = g.sizes
    fill(count * z.P, 0.0, g.sums)
    for part in range(jet.order + 1 if width > 2 else 0):
        words, cells = jet.parts[part], jet.parts[jet.order - part].cells
        for i in range(count):
            s = span(g.spans, i)
            for side in range(2):
                weight, matrix, sibling = word_split(words, s, side)
                scale(z.P, weight, cells + (s.number + sibling) * z.P, g.weighted)
                add_dots((1, z.P, z.N), (g.weighted, z.P), (matrix, z.P), (g.sums + i * z.P, z.P))
    block = next_block(g, width, np.int64(0))
    while block.lefts > 0:
        for part in range(jet.rule_order + 1):
            pair(jet, jet.order - part, np.int64(0), count, block)
            rules = jet.parts[part].rules + block.rules, z.parent
            add_dots((count, block.lefts * block.size, z.N), (g.pairs, z.pair), rules, (g.sums, z.P))
        block = next_block(g, width, block.first + block.lefts)


@subroutine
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


@subroutine
def _store_slopes(jet: Jet, count: int, labels: np.ndarray, tangents: Batch) -> None:
    (values, g), by_span, by_label = jet.parts, tangents.spans, tangents.labels
    N, P = g.sizes.N, g.sizes.P
    for i in range(count):
        s, sums = span(g.spans, i), g.sums + i * P
        own, cell = g.cells + s.number * P, values.cells + s.number * P
        for a in range(N if labels.size else 0):
            sums[a] *= pointer(labels)[s.scored * N + a]
        for a in range(N, P):
            sums[a] = 0
        scale(P, g.gains[s.number], sums, own)
        for a in range(N if by_span.size else 0):
            own[a] += cell[a] * pointer(by_span)[s.scored]
        for a in range(N if by_label.size else 0):
            own[a] += cell[a] * pointer(by_label)[s.scored * N + a]


@subroutine
def rooted(roots: Arrays, cells: Arrays, row: int) -> float:
    root, cell, total = roots.batch.root[row], cells.tables.cells[row, 0, roots.batch.lengths[row]], 0.0
    for a in range(len(root)):
        total += np.float64(root[a]) * cell[a]
    return total


@kernel
def inside(rows: np.ndarray, sizes: Sizes, arrays: tuple[Arrays, Arrays], order: int, floor: float) -> None:
    """Fill the tables of `arrays[order]`. The slopes need those of the values."""
    values, slopes = arrays
    batch, tables = values.batch, values.tables
    lengths, padded_to = batch.lengths, batch.words.shape[1] + 1
    for first in range(0, len(rows), sizes.group):
        group = rows[first : first + sizes.group]
        jet = start(group, sizes, arrays, order)[0]
        g = jet.parts[0]
        for row in group:
            for i in range(lengths[row]):
                tables.exponents[row, i, i + 1] = 0
        for width in range(2, lengths[group[0]] + 1):
            count = list_spans(g, group, lengths, padded_to, width, width)
            if not order:
                _find_tops(g, count, width)
            _sum(jet, count, width)
            if order:
                _store_slopes(jet, count, batch.labels, slopes.batch)
            else:
                _store(g, count, batch.spans, batch.labels, floor, tables.least_entry)
        for row in group:
            total = rooted(values, values, row) + floor
            if order:
                slopes.tables.totals[row] = (
                    rooted(values, slopes, row) + rooted(slopes, values, row)
                ) / total
            else:
                tables.totals[row] = np.log(total) + _LN2 * tables.exponents[row, 0, lengths[row]]
                tables.least_entry[row] = min(tables.least_entry[row], total)
