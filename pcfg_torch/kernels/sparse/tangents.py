"""The tangents of the passes in `loops`, for one sentence. `t_x` is the tangent of x, on the scale of x.

With K the sum over chains of the unary rules U, the tangent of K x is K (t_x + t_U K x), so chains need none.
"""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
from pcfg_torch.kernels.runtime.simd import lanes, load, pointer, splat, store, total
from pcfg_torch.kernels.runtime.small_gemm import Pointer, fill
from pcfg_torch.kernels.sparse.layout import Batch, Grammar, splits
from pcfg_torch.kernels.sparse.loops import (
    DOWN,
    UP,
    Adjoints,
    Scratch,
    SparseCells,
    close,
    count_nodes,
    count_unary,
    final_shares,
    follow,
    unscore,
)


class Direction(NamedTuple):
    """The tangents of one sentence's log-weights. `spans` and `labels` are empty if they have none."""

    binary: np.ndarray  # in the order of `Grammar`
    unary: np.ndarray  # times the weights
    root: np.ndarray
    words: np.ndarray
    spans: np.ndarray
    labels: np.ndarray


class Tangents(NamedTuple):
    """Of `SparseCells`. The two are one array unless there are label scores, or tangents of them."""

    chart: np.ndarray
    unscored: np.ndarray
    direction: Direction


@subroutine
def _add_spans(
    tables: SparseCells, spans: np.ndarray, width: int, scratch: Scratch, source: Pointer, target: Pointer
) -> None:
    """Add `source` [symbol, start] times the tangents of one width's span scores to `target`."""
    stride, own = tables.layout.strides[width], pointer(scratch.shares)  # its row 0 is free
    for i in range(len(tables.scales) - width if spans.size else 0):
        own[i] = spans[i, i + width]
    for symbol in range(len(tables.layout.widest) if spans.size else 0):
        for i in range(0, stride, lanes(own)):
            place = symbol * stride + i
            store(target + place, load(target + place) + load(source + place) * load(own + i))


@subroutine
def _add_labels(
    tables: SparseCells, labels: np.ndarray, width: int, source: Pointer, target: Pointer
) -> None:
    """Likewise, for the tangents of label scores."""
    stride = tables.layout.strides[width]
    for i in range(len(tables.scales) - width if labels.size else 0):
        for symbol in range(labels.shape[2]):
            target[symbol * stride + i] += source[symbol * stride + i] * labels[i, i + width, symbol]


@subroutine
def _direct(
    weights: np.ndarray,
    grammar: Grammar,
    tables: SparseCells,
    tangents: Tangents,
    width: int,
    scratch: Scratch,
) -> None:
    layout, t_weights, shares = tables.layout, tangents.direction.binary, pointer(scratch.shares)
    chart, t_chart, t_direct = pointer(tables.chart), pointer(tangents.chart), pointer(scratch.direct)
    offsets, strides, stride = layout.offsets, layout.strides, layout.strides[width]
    for pair in range(len(grammar.pairs)):
        left, right = grammar.pairs[pair, 0], grammar.pairs[pair, 1]
        first, last = splits(layout, left, right, width)
        for i in range(0, stride if first < last else 0, lanes(chart)):
            both = t_both = splat(chart, 0.0)
            for k in range(first, last):
                a = offsets[k] + left * strides[k] + i
                b = offsets[width - k] + right * strides[width - k] + i + k
                share, x, y = load(shares + (k * strides[1] + i)), load(chart + a), load(chart + b)
                both = both + share * x * y
                t_both = t_both + share * (load(t_chart + a) * y + x * load(t_chart + b))
            for rule in range(grammar.bounds[pair], grammar.bounds[pair + 1]):
                target = t_direct + (grammar.parents[rule] * stride + i)
                term = t_both + both * splat(chart, t_weights[rule])
                store(target, load(target) + term * splat(chart, weights[rule]))


@kernel
def inside(
    grammar: Grammar, batch: Batch, row: int, tables: SparseCells, tangents: Tangents, scratch: Scratch
) -> None:
    """Fill `tangents`, which start as zeros."""
    layout, direction, length = tables.layout, tangents.direction, batch.lengths[row]
    symbols, tags, t_direct = len(layout.widest), batch.words.shape[2], pointer(scratch.direct)
    for width in range(1, length + 1):
        stride, offset = layout.strides[width], layout.offsets[width]
        unscored, t_unscored = pointer(tables.unscored) + offset, pointer(tangents.unscored) + offset
        t_cells = pointer(tangents.chart) + offset
        final_shares(tables, width, length - width + 1, scratch.shares)
        fill(symbols * stride, 0.0, t_direct)
        for i in range(length if width == 1 else 0):
            for tag in range(tags):
                word = batch.words[row, i, tag] * tables.gains[1, i]
                t_direct[(symbols - tags + tag) * stride + i] = word * direction.words[i, tag]
        _direct(grammar.binary[row % len(grammar.binary)], grammar, tables, tangents, width, scratch)
        follow(grammar.chains, direction.unary, UP, stride, unscored, t_direct)
        close(grammar, row, UP, (symbols, stride), t_direct, t_unscored)
        _add_spans(tables, direction.spans, width, scratch, unscored, t_unscored)
        if batch.labels.size or direction.labels.size:
            for place in range(0, symbols * stride, lanes(t_cells)):
                store(t_cells + place, load(t_unscored + place))
            unscore(batch, row, tables, width, t_cells)  # the same product, in either direction
            _add_labels(tables, direction.labels, width, pointer(tables.chart) + offset, t_cells)


@subroutine
def _undirect(
    weights: np.ndarray,
    grammar: Grammar,
    tables: SparseCells,
    tangents: Tangents,
    width: int,
    scratches: tuple[Scratch, Scratch],
    out: np.ndarray,
) -> None:
    layout, t_weights, (scratch, t_scratch) = tables.layout, tangents.direction.binary, scratches
    chart, t_chart, shares = pointer(tables.chart), pointer(tangents.chart), pointer(scratch.shares)
    d_chart, td_chart = pointer(scratch.d_chart), pointer(t_scratch.d_chart)
    d_direct, td_direct = pointer(scratch.d_direct), pointer(t_scratch.d_direct)
    offsets, strides, stride = layout.offsets, layout.strides, layout.strides[width]
    for pair in range(len(grammar.pairs)):
        left, right = grammar.pairs[pair, 0], grammar.pairs[pair, 1]
        first, last = splits(layout, left, right, width)
        for i in range(0, stride if first < last else 0, lanes(chart)):
            both = t_both = d_both = td_both = splat(chart, 0.0)
            for rule in range(grammar.bounds[pair], grammar.bounds[pair + 1]):
                parent, weight = grammar.parents[rule] * stride + i, splat(chart, weights[rule])
                d_parent = load(d_direct + parent)
                d_both = d_both + d_parent * weight
                td_both = (
                    td_both + (load(td_direct + parent) + d_parent * splat(chart, t_weights[rule])) * weight
                )
            for k in range(first, last):
                a = offsets[k] + left * strides[k] + i
                b = offsets[width - k] + right * strides[width - k] + i + k
                share = load(shares + (k * strides[1] + i))
                x, y, t_x, t_y = load(chart + a), load(chart + b), load(t_chart + a), load(t_chart + b)
                both, t_both = both + share * x * y, t_both + share * (t_x * y + x * t_y)
                d_split, td_split = d_both * share, td_both * share
                store(d_chart + a, load(d_chart + a) + d_split * y)
                store(d_chart + b, load(d_chart + b) + d_split * x)
                store(td_chart + a, load(td_chart + a) + td_split * y + d_split * t_y)
                store(td_chart + b, load(td_chart + b) + td_split * x + d_split * t_x)
            for rule in range(grammar.bounds[pair], grammar.bounds[pair + 1] if out.size else 0):
                parent, term = (
                    grammar.parents[rule] * stride + i,
                    t_both + both * splat(chart, t_weights[rule]),
                )
                out[rule] += total(both * load(td_direct + parent) + term * load(d_direct + parent))


@kernel
def outside(
    grammar: Grammar,
    batch: Batch,
    row: int,
    tables: SparseCells,
    tangents: Tangents,
    scratches: tuple[Scratch, Scratch],
    seeds: tuple[float, float],
    out: Adjoints,
    d_unary: np.ndarray,
) -> None:
    """From the adjoint of the scaled total and its tangent, what `loops.outside` would find if counts were their
    tangents. `out.unary` lacks the rules' own tangents times their adjoints, which go to `d_unary`."""
    layout, direction, length = tables.layout, tangents.direction, batch.lengths[row]
    symbols, tags, root = len(layout.widest), batch.words.shape[2], grammar.root[row % len(grammar.root)]
    (scratch, t_scratch), (seed, t_seed) = scratches, seeds
    d_direct, td_direct = pointer(scratch.d_direct), pointer(t_scratch.d_direct)
    for each in scratches:
        fill(each.d_chart.size, 0.0, pointer(each.d_chart))
    for symbol in range(symbols):
        place, t_own = (
            layout.offsets[length] + symbol * layout.strides[length],
            t_seed + seed * direction.root[symbol],
        )
        scratch.d_chart[place], t_scratch.d_chart[place] = seed * root[symbol], t_own * root[symbol]
        out.root[symbol] = t_own * tables.chart[place] + seed * tangents.chart[place]
    for width in range(length, 0, -1):
        stride, offset = layout.strides[width], layout.offsets[width]
        d_cells, td_cells = pointer(scratch.d_chart) + offset, pointer(t_scratch.d_chart) + offset
        unscored = pointer(tables.unscored) + offset
        count_nodes(layout, width, pointer(tables.chart) + offset, td_cells, out.nodes)
        count_nodes(layout, width, pointer(tangents.chart) + offset, d_cells, out.nodes)
        _add_labels(tables, direction.labels, width, d_cells, td_cells)
        unscore(batch, row, tables, width, d_cells)
        unscore(batch, row, tables, width, td_cells)
        close(grammar, row, DOWN, (symbols, stride), d_cells, d_direct)
        follow(grammar.chains, direction.unary, DOWN, stride, d_direct, td_cells)
        close(grammar, row, DOWN, (symbols, stride), td_cells, td_direct)
        count_unary(grammar.chains, stride, d_direct, unscored, d_unary)
        count_unary(grammar.chains, stride, td_direct, unscored, out.unary)
        count_unary(grammar.chains, stride, d_direct, pointer(tangents.unscored) + offset, out.unary)
        final_shares(tables, width, length - width + 1, scratch.shares)
        _add_spans(tables, direction.spans, width, scratch, d_direct, td_direct)
        weights = grammar.binary[row % len(grammar.binary)]
        _undirect(weights, grammar, tables, tangents, width, scratches, out.binary)
    for i in range(length):
        for tag in range(tags):
            place = (symbols - tags + tag) * layout.strides[1] + i
            word = batch.words[row, i, tag] * tables.gains[1, i]
            out.words[i, tag] = (td_direct[place] + d_direct[place] * direction.words[i, tag]) * word
