"""The sparse inside pass and its adjoint for one sentence, in scaled float64. `layout` explains the chart."""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
from pcfg_torch.kernels.runtime.simd import (
    if_nonzero,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    pointer,
    smallest,
    splat,
    store,
    total,
)
from pcfg_torch.kernels.runtime.small_gemm import Pointer, add_scaled, fill, scale
from pcfg_torch.kernels.sparse.layout import Batch, Grammar, Layout, note_width, splits

UP, DOWN = np.int64(0), np.int64(1)  # typed, or Numba would compile for each


class SparseCells(NamedTuple):
    chart: np.ndarray
    unscored: np.ndarray  # the chart before label scores, and the same array if there are none
    scales: np.ndarray  # [width, start], the log scale of a cell
    gains: np.ndarray  # [width, start], what its sums were multiplied by
    layout: Layout


class Scratch(NamedTuple):
    direct: np.ndarray  # [symbol, start]: one width before unary rules
    shares: np.ndarray  # [split, start]: each split's weight in the spans of one width
    d_direct: np.ndarray  # `d_x` is the adjoint of x
    d_chart: np.ndarray


class Adjoints(NamedTuple):
    """Of the scaled rules and root; and the counts of words and nodes."""

    binary: np.ndarray
    unary: np.ndarray
    root: np.ndarray
    words: np.ndarray
    nodes: np.ndarray  # [start, end, 1 or S], or empty


@subroutine
def _share(tables: SparseCells, width: int, starts: int, shares: np.ndarray) -> float:
    """Fill `shares`, with in row 0 the log scale that they are relative to; return the least that is not zero."""
    scales, least = tables.scales, 1.0
    fill(width * shares.shape[1], 0.0, pointer(shares))
    for i in range(starts if width > 1 else 0):
        top = -np.inf
        for k in range(1, width):
            top = np.maximum(top, scales[k, i] + scales[width - k, i + k])
        shares[0, i] = top
        for k in range(1, width):
            product = scales[k, i] + scales[width - k, i + k]
            if product > -np.inf:
                shares[k, i] = np.exp(product - top)
                least = min(least, shares[k, i])
    return least


@subroutine
def final_shares(tables: SparseCells, width: int, starts: int, shares: np.ndarray) -> None:
    """Fill `shares` so that sums over splits come out on the scale of their finished cells."""
    _share(tables, width, starts, shares)
    for k in range(1, width):
        for i in range(starts):
            shares[k, i] *= tables.gains[width, i]


@subroutine
def follow(
    chains: np.ndarray, weights: np.ndarray, to: int, stride: int, source: Pointer, target: Pointer
) -> None:
    """Add `source` times each weight to `target`, at the top of its chain if `to` is 0, or else at the bottom."""
    for i in range(len(weights)):
        add_scaled(stride, weights[i], source + chains[i, 1 - to] * stride, target + chains[i, to] * stride)


@subroutine
def close(
    grammar: Grammar, row: int, to: int, shape: tuple[int, int], source: Pointer, target: Pointer
) -> None:
    """Set `target` [symbol, start] to the sums of `source` over all chains, the empty ones included."""
    scale(shape[0] * shape[1], 1.0, source, target)
    follow(
        grammar.chains, grammar.chain_weights[row % len(grammar.chain_weights)], to, shape[1], source, target
    )


@subroutine
def _direct(
    grammar: Grammar, batch: Batch, row: int, tables: SparseCells, width: int, scratch: Scratch
) -> None:
    """The sums over emissions or binary rules at one width."""
    layout = tables.layout
    chart = pointer(tables.chart)
    direct = pointer(scratch.direct)
    shares = pointer(scratch.shares)
    offsets, strides, weights = layout.offsets, layout.strides, grammar.binary[row % len(grammar.binary)]
    stride, symbols, tags = strides[width], len(layout.widest), batch.words.shape[2]
    fill(symbols * stride, 0.0, direct)
    for i in range(batch.lengths[row] if width == 1 else 0):
        for tag in range(tags):
            direct[(symbols - tags + tag) * stride + i] = batch.words[row, i, tag]
    for pair in range(len(grammar.pairs)):
        left, right = grammar.pairs[pair, 0], grammar.pairs[pair, 1]
        first, last = splits(layout, left, right, width)
        for i in range(0, stride if first < last else 0, lanes(chart)):
            both = splat(chart, 0.0)
            for k in range(first, last):
                a = load(chart + (offsets[k] + left * strides[k] + i)) * load(shares + (k * strides[1] + i))
                both = both + a * load(chart + (offsets[width - k] + right * strides[width - k] + i + k))
            for rule in range(grammar.bounds[pair], grammar.bounds[pair + 1]):
                target = direct + (grammar.parents[rule] * stride + i)
                store(target, load(target) + both * splat(chart, weights[rule]))


@kernel
def inside(
    grammar: Grammar, batch: Batch, row: int, tables: SparseCells, scratch: Scratch, floor: float
) -> float:
    """Fill the tables, adding `floor` to each entry. No share times two cells is nonzero and under the result."""
    layout, direct, length = tables.layout, pointer(scratch.direct), batch.lengths[row]
    symbols = len(layout.widest)
    fill(2 * layout.strides[1], 0.0, pointer(tables.chart) + layout.offsets[-1])
    least_share, least_cell = 1.0, splat(direct, 1.0)
    for width in range(1, length + 1):
        stride, starts, gains = layout.strides[width], length - width + 1, pointer(tables.gains[width])
        cells = pointer(tables.chart) + layout.offsets[width]
        least_share = min(least_share, _share(tables, width, starts, scratch.shares))
        fill(2 * layout.strides[1], 0.0, cells)  # padding lanes read this far, and must not meet a NaN
        _direct(grammar, batch, row, tables, width, scratch)
        close(grammar, row, UP, (symbols, stride), direct, cells)
        for symbol in range(symbols if floor else 0):
            for i in range(starts):
                cells[symbol * stride + i] += floor
        for i in range(0, stride, lanes(cells)):
            peak = splat(cells, 0.0)
            for symbol in range(symbols):
                peak = maximum(peak, load(cells + (symbol * stride + i)))
            store(gains + i, peak)
        for i in range(starts):
            score = batch.spans[row, i, i + width] if batch.spans.size else 0.0
            tables.scales[width, i] = scratch.shares[0, i] + np.log(gains[i]) + score
            gains[i] = 1 / gains[i] if tables.scales[width, i] > -np.inf else 0.0
        for i in range(starts if batch.labels.size else 0):
            for symbol in range(symbols):
                place = symbol * stride + i
                tables.unscored[layout.offsets[width] + place] = cells[place] * gains[i]
                cells[place] = cells[place] * batch.labels[row, i, i + width, symbol] + floor
        for symbol in range(symbols):
            peak = splat(cells, 0.0)
            for i in range(0, stride, lanes(cells)):
                values = load(cells + (symbol * stride + i)) * load(gains + i)
                store(cells + (symbol * stride + i), values)
                peak = maximum(peak, values)
                least_cell = minimum(least_cell, if_nonzero(values, values, least_cell))
            if largest(peak) > 0:
                note_width(layout, symbol, width)
    return least_share * smallest(least_cell) ** 2


@kernel
def write_logs(tables: SparseCells, word_peaks: np.ndarray, out: np.ndarray) -> None:
    """Set `out` [start, end, S] to the log of each nonzero inside value."""
    layout, length = tables.layout, len(word_peaks)
    for width in range(1, length + 1):
        for i in range(length - width + 1):
            log_scale = tables.scales[width, i] + word_peaks[i : i + width].sum()
            for symbol in range(len(layout.widest)):
                value = tables.chart[layout.offsets[width] + symbol * layout.strides[width] + i]
                if value > 0:
                    out[i, i + width, symbol] = np.log(value) + log_scale


@subroutine
def _undirect(
    grammar: Grammar, row: int, tables: SparseCells, width: int, scratch: Scratch, d_rules: np.ndarray
) -> None:
    """The adjoint of `_direct` for binary rules."""
    layout = tables.layout
    chart = pointer(tables.chart)
    d_chart = pointer(scratch.d_chart)
    shares = pointer(scratch.shares)
    offsets, strides, weights = layout.offsets, layout.strides, grammar.binary[row % len(grammar.binary)]
    stride, d_direct = strides[width], pointer(scratch.d_direct)
    for pair in range(len(grammar.pairs)):
        left, right = grammar.pairs[pair, 0], grammar.pairs[pair, 1]
        first, last = splits(layout, left, right, width)
        for i in range(0, stride if first < last else 0, lanes(chart)):
            both = d_both = splat(chart, 0.0)
            for rule in range(grammar.bounds[pair], grammar.bounds[pair + 1]):
                d_parent = load(d_direct + (grammar.parents[rule] * stride + i))
                d_both = d_both + d_parent * splat(chart, weights[rule])
            for k in range(first, last):
                a = offsets[k] + left * strides[k] + i
                b = offsets[width - k] + right * strides[width - k] + i + k
                share = load(shares + (k * strides[1] + i))
                both = both + load(chart + a) * share * load(chart + b)
                store(d_chart + a, load(d_chart + a) + d_both * share * load(chart + b))
                store(d_chart + b, load(d_chart + b) + d_both * share * load(chart + a))
            for rule in range(grammar.bounds[pair], grammar.bounds[pair + 1] if d_rules.size else 0):
                d_rules[rule] += total(both * load(d_direct + (grammar.parents[rule] * stride + i)))


@subroutine
def count_nodes(layout: Layout, width: int, cells: Pointer, d_cells: Pointer, nodes: np.ndarray) -> None:
    stride, starts = layout.strides[width], len(layout.strides) - 1 - width
    for symbol in range(len(layout.widest) if nodes.size else 0):
        label = symbol if nodes.shape[2] > 1 else 0
        for i in range(starts if layout.narrowest[symbol] <= width <= layout.widest[symbol] else 0):
            place = symbol * stride + i
            if cells[place] != 0:
                nodes[i, i + width, label] += d_cells[place] * cells[place]


@subroutine
def unscore(batch: Batch, row: int, tables: SparseCells, width: int, d_cells: Pointer) -> None:
    """From the adjoint of one width's cells to that of the same before label scores, in place."""
    layout = tables.layout
    stride, symbols = layout.strides[width], len(layout.widest)
    for i in range(batch.lengths[row] - width + 1 if batch.labels.size else 0):
        for symbol in range(symbols):
            d_cells[symbol * stride + i] *= batch.labels[row, i, i + width, symbol]
    # A symbol that a span cannot have passes on nothing, and must not overflow.
    for place in range(0, symbols * stride, lanes(d_cells)):
        value = load(pointer(tables.unscored) + (layout.offsets[width] + place))
        store(d_cells + place, if_nonzero(value, load(d_cells + place), value))


@subroutine
def count_unary(
    chains: np.ndarray, stride: int, d_direct: Pointer, unscored: Pointer, out: np.ndarray
) -> None:
    """A unary rule joins all chains that end in its parent to all subtrees of its child."""
    for rule in range(len(out)):
        above, below = d_direct + chains[rule, 0] * stride, unscored + chains[rule, 1] * stride
        sums = splat(d_direct, 0.0)
        for i in range(0, stride, lanes(d_direct)):
            sums = sums + load(above + i) * load(below + i)
        out[rule] += total(sums)


@kernel
def outside(
    grammar: Grammar,
    batch: Batch,
    row: int,
    tables: SparseCells,
    scratch: Scratch,
    seed: float,
    out: Adjoints,
) -> None:
    """`seed` is the adjoint of the scaled total."""
    layout, length, d_direct = tables.layout, batch.lengths[row], pointer(scratch.d_direct)
    symbols, tags, root = len(layout.widest), batch.words.shape[2], grammar.root[row % len(grammar.root)]
    fill(scratch.d_chart.size, 0.0, pointer(scratch.d_chart))
    for symbol in range(symbols):
        place = layout.offsets[length] + symbol * layout.strides[length]
        scratch.d_chart[place], out.root[symbol] = seed * root[symbol], seed * tables.chart[place]
    for width in range(length, 0, -1):
        stride, offset = layout.strides[width], layout.offsets[width]
        d_cells = pointer(scratch.d_chart) + offset
        count_nodes(layout, width, pointer(tables.chart) + offset, d_cells, out.nodes)
        unscore(batch, row, tables, width, d_cells)
        close(grammar, row, DOWN, (symbols, stride), d_cells, d_direct)
        count_unary(grammar.chains, stride, d_direct, pointer(tables.unscored) + offset, out.unary)
        final_shares(tables, width, length - width + 1, scratch.shares)
        _undirect(grammar, row, tables, width, scratch, out.binary)
    for i in range(length):
        for tag in range(tags):
            word = batch.words[row, i, tag] * tables.gains[1, i]
            out.words[i, tag] = d_direct[(symbols - tags + tag) * layout.strides[1] + i] * word
