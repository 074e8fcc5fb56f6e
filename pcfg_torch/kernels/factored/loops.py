"""Shared low-rank and simple rules in rank space: a thread takes its sentences through all widths.

Its spans are rows, by width, then sentence, then start, so that a width is one matrix product. P is the rank in
pairs of vectors. `d_x` is the adjoint of x.
"""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
from pcfg_torch.kernels.runtime.simd import (
    lanes,
    largest,
    load,
    load_some,
    maximum,
    minimum,
    pointer,
    smallest,
    splat,
    store,
)
from pcfg_torch.kernels.runtime.small_gemm import Pointer, gemm, scale

Terms = tuple[np.ndarray, np.ndarray]  # each one's share, and the offsets of its two factors


class Spans(NamedTuple):
    sizes: tuple[
        int, int, int
    ]  # P; the strides of `values` and `cells`, kept off powers of two for the cache
    sentences: np.ndarray  # the thread's, longest first
    lengths: np.ndarray  # theirs
    first: np.ndarray  # [width, the thread's sentence]: the row of the span that starts it
    values: np.ndarray  # [row, P]: the sum over splits, by rank
    cells: np.ndarray  # [row, 2P]: the span as a left and as a right child, over its peak
    peaks: np.ndarray
    tops: np.ndarray  # the log scale of the heaviest split
    scales: np.ndarray  # and that of the cell


@subroutine
def _sum_products(size: int, count: int, terms: Terms, a: Pointer, b: Pointer, out: Pointer) -> None:
    """out = Σ share · a · b, entry by entry, with two sums in registers."""
    (shares, offsets), step = terms, lanes(a)
    for r in range(0, size, 2 * step):
        low = high = splat(a, 0.0)
        for k in range(count):
            share, x, y = splat(a, shares[k]), a + (offsets[k, 0] + r), b + (offsets[k, 1] + r)
            low, high = low + share * load(x) * load(y), high + share * load(x + step) * load(y + step)
        store(out + r, low)
        store(out + (r + step), high)


@subroutine
def _store(cell: Pointer, size: int, rank: int, floor: float, tiny: float) -> tuple[float, float]:
    """Divides a cell by its peak. Returns that, and the least entry before."""
    most, lowest = splat(cell, tiny), splat(cell, np.inf)
    for r in range(0, 2 * size, lanes(cell)):
        store(cell + r, load(cell + r) + splat(cell, floor))
        most, lowest = (
            maximum(most, load(cell + r)),
            minimum(lowest, load_some(cell + r, rank - r % size, np.inf)),
        )
    scale(2 * size, 1 / largest(most), cell, cell)
    return largest(most), smallest(lowest)


@kernel
def inside(
    s: Spans, to_cells: np.ndarray, scores: np.ndarray, rank: int, floor: float, least: np.ndarray
) -> None:
    """The rows of width 1 come with their cells. `least` gets each sentence's least entry of a possible span."""
    (P, V, C), first, values, cells = s.sizes, s.first, pointer(s.values), pointer(s.cells)
    shares, offsets = terms = np.empty(len(first)), np.empty((len(first), 2), np.int64)
    for width in range(1, s.lengths[0] + 1):
        for own in range(len(s.lengths)):
            for i in range(s.lengths[own] - width + 1):
                row, top = first[width, own] + i, 0.0 if width == 1 else -np.inf
                for k in range(width - 1):
                    left, right = first[k + 1, own] + i, first[width - k - 1, own] + i + k + 1
                    shares[k], offsets[k, 0], offsets[k, 1] = (
                        s.scales[left] + s.scales[right],
                        left * C,
                        right * C,
                    )
                    top = max(top, shares[k])
                for k in range(width - 1):
                    shares[k] = np.exp(shares[k] - top)
                s.tops[row] = top
                _sum_products(P, width - 1, terms, cells, cells + P, values + row * V)
        begin, count = first[width, 0], first[width + 1, 0] - first[width, 0]
        if width > 1:
            given, out = (values + begin * V, V, 1), (cells + begin * C, C)
            gemm((count, P, 2 * P), given, (pointer(to_cells), C), out, False)
        for own, sentence in enumerate(s.sentences):
            for i in range(s.lengths[own] - width + 1):
                row = first[width, own] + i
                s.peaks[row], lowest = _store(
                    cells + row * C, P, rank, floor, 4 * np.finfo(s.cells.dtype).tiny
                )
                own_scale = s.tops[row] + (
                    scores[sentence, i, i + width] if scores.size and width > 1 else 0.0
                )
                s.scales[row] = own_scale + np.log(s.peaks[row])
                if own_scale > -1e280:
                    least[sentence] = min(least[sentence], lowest)


@kernel
def outside(
    s: Spans,
    from_cells: np.ndarray,
    d_wholes: np.ndarray,
    d_values: np.ndarray,
    d_rules: np.ndarray,
    d_words: np.ndarray,
) -> None:
    """Each span gathers its adjoint from its parents, so that none is written twice. `d_rules` may be empty.

    `d_words` has a row for each word. It serves for the cells of each width in turn.
    """
    (P, V, C), first, cells = s.sizes, s.first, pointer(s.cells)
    d_value, d_cell = pointer(d_values), pointer(d_words)
    shares, offsets = terms = np.empty(len(first)), np.empty((len(first), 2), np.int64)
    for width in range(s.lengths[0], 0, -1):
        begin, count = first[width, 0], first[width + 1, 0] - first[width, 0]
        for own, length in enumerate(s.lengths):
            for i in range(length - width + 1):
                row = first[width, own] + i
                for side in range(2):  # as a left child, and as a right one
                    parents = i if side else length - width - i
                    for k in range(parents):
                        parent = first[width + k + 1, own] + (i - k - 1 if side else i)
                        sibling = first[k + 1, own] + (i - k - 1 if side else i + width)
                        shares[k] = np.exp(s.scales[row] + s.scales[sibling] - s.tops[parent])
                        offsets[k, 0], offsets[k, 1] = parent * V, sibling * C + (1 - side) * P
                    _sum_products(P, parents, terms, d_value, cells, d_cell + ((row - begin) * C + side * P))
                scale(2 * P, 1 / s.peaks[row], d_cell + (row - begin) * C, d_cell + (row - begin) * C)
        if width == 1:
            break
        gemm((count, 2 * P, P), (d_cell, C, 1), (pointer(from_cells), V), (d_value + begin * V, V), False)
        if d_rules.size:
            gemm(
                (P, count, 2 * P),
                (pointer(s.values) + begin * V, 1, V),
                (d_cell, C),
                (pointer(d_rules), C),
                True,
            )
        for own, sentence in enumerate(s.sentences):
            for r in range(P if s.lengths[own] == width else 0):
                d_values[first[width, own], r] = d_wholes[sentence, r]
