"""The sparse inside pass and its adjoint for one sentence, in scaled float64. `sparse_layout` explains the chart."""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel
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
from pcfg_torch.kernels.runtime.small_gemm import add_scaled, fill, scale
from pcfg_torch.kernels.sparse.layout import Batch, Grammar, Layout, note_width, splits


class Tables(NamedTuple):
    chart: np.ndarray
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
    chains: np.ndarray
    root: np.ndarray
    words: np.ndarray
    nodes: np.ndarray  # [start, end, 1 or S], or empty


@kernel
def _share(tables: Tables, width: int, starts: int, shares: np.ndarray) -> float:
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


@kernel
def _direct(grammar: Grammar, batch: Batch, row: int, tables: Tables, width: int, scratch: Scratch) -> None:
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
def inside(grammar: Grammar, batch: Batch, row: int, tables: Tables, scratch: Scratch, floor: float) -> float:
    """Fill the tables, adding `floor` to each entry. No share times two cells is nonzero and under the result."""
    layout, direct, length = tables.layout, pointer(scratch.direct), batch.lengths[row]
    symbols, chains = len(layout.widest), grammar.chain_weights[row % len(grammar.chain_weights)]
    fill(2 * layout.strides[1], 0.0, pointer(tables.chart) + layout.offsets[-1])
    least_share, least_cell = 1.0, splat(direct, 1.0)
    for width in range(1, length + 1):
        stride, starts, gains = layout.strides[width], length - width + 1, pointer(tables.gains[width])
        cells = pointer(tables.chart) + layout.offsets[width]
        least_share = min(least_share, _share(tables, width, starts, scratch.shares))
        fill(2 * layout.strides[1], 0.0, cells)  # padding lanes read this far, and must not meet a NaN
        _direct(grammar, batch, row, tables, width, scratch)
        scale(symbols * stride, 1.0, direct, cells)
        for chain in range(len(chains)):
            top, bottom = grammar.chains[chain, 0], grammar.chains[chain, 1]
            add_scaled(stride, chains[chain], direct + bottom * stride, cells + top * stride)
        for i in range(starts if batch.labels.size else 0):
            for symbol in range(symbols):
                cells[symbol * stride + i] *= batch.labels[row, i, i + width, symbol]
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
def write_logs(tables: Tables, word_peaks: np.ndarray, out: np.ndarray) -> None:
    """Set `out` [start, end, S] to the log of each nonzero inside value."""
    layout, length = tables.layout, len(word_peaks)
    for width in range(1, length + 1):
        for i in range(length - width + 1):
            log_scale = tables.scales[width, i] + word_peaks[i : i + width].sum()
            for symbol in range(len(layout.widest)):
                value = tables.chart[layout.offsets[width] + symbol * layout.strides[width] + i]
                if value > 0:
                    out[i, i + width, symbol] = np.log(value) + log_scale


@kernel
def _undirect(
    grammar: Grammar, row: int, tables: Tables, width: int, scratch: Scratch, d_rules: np.ndarray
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


@kernel
def outside(
    grammar: Grammar, batch: Batch, row: int, tables: Tables, scratch: Scratch, seed: float, out: Adjoints
) -> None:
    """`seed` is the adjoint of the scaled total."""
    layout, length, d_direct = tables.layout, batch.lengths[row], pointer(scratch.d_direct)
    symbols, tags, root = len(layout.widest), batch.words.shape[2], grammar.root[row % len(grammar.root)]
    chains = grammar.chain_weights[row % len(grammar.chain_weights)]
    fill(scratch.d_chart.size, 0.0, pointer(scratch.d_chart))
    for symbol in range(symbols):
        place = layout.offsets[length] + symbol * layout.strides[length]
        scratch.d_chart[place], out.root[symbol] = seed * root[symbol], seed * tables.chart[place]
    for width in range(length, 0, -1):
        stride, starts, gains = layout.strides[width], length - width + 1, pointer(tables.gains[width])
        cells = pointer(tables.chart) + layout.offsets[width]
        d_cells = pointer(scratch.d_chart) + layout.offsets[width]
        for symbol in range(symbols if out.nodes.size else 0):
            for i in range(starts):
                place = symbol * stride + i
                if cells[place] != 0:
                    out.nodes[i, i + width, symbol % out.nodes.shape[2]] += d_cells[place] * cells[place]
        for i in range(starts if batch.labels.size else 0):
            for symbol in range(symbols):
                place = symbol * stride + i
                d_cells[place] *= batch.labels[row, i, i + width, symbol]
        # A symbol that a span cannot have passes on nothing, and must not overflow.
        for symbol in range(symbols):
            for i in range(0, stride, lanes(cells)):
                place = symbol * stride + i
                value = load(cells + place)
                store(d_cells + place, if_nonzero(value, load(d_cells + place) * load(gains + i), value))
        _share(tables, width, starts, scratch.shares)
        if out.chains.size:
            _direct(grammar, batch, row, tables, width, scratch)
        scale(symbols * stride, 1.0, d_cells, d_direct)
        for chain in range(len(chains)):
            d_top, bottom = d_cells + grammar.chains[chain, 0] * stride, grammar.chains[chain, 1] * stride
            add_scaled(stride, chains[chain], d_top, d_direct + bottom)
            for i in range(0, stride if out.chains.size else 0, lanes(cells)):
                out.chains[chain] += total(load(d_top + i) * load(pointer(scratch.direct) + (bottom + i)))
        _undirect(grammar, row, tables, width, scratch, out.binary)
    for i in range(length):
        for tag in range(tags):
            out.words[i, tag] = (
                d_direct[(symbols - tags + tag) * layout.strides[1] + i] * batch.words[row, i, tag]
            )
