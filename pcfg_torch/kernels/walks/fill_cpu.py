"""One sentence's chart in the max semiring, for `Pairs` and `Ranks`. Both come down to max-plus matrix products.

Tables are [start, end, entry] and are written only where a symbol can stand. Rows that a product writes are padded
to whole panels of two vectors; a read that runs off a row's end only feeds lanes that are padding too.
"""

from math import inf

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.runtime.cpu import array, kernel, subroutine
from pcfg_torch.kernels.runtime.simd import lanes, load, maximum, padded, pointer, splat, store
from pcfg_torch.kernels.runtime.small_gemm import Pointer, fill

Strided = tuple[Pointer, int, int]
Sentence = tuple[np.ndarray, np.ndarray]  # words [length, T], and scores [n + 1, n + 1, 1 or S] or empty


def in_whole_panels(count: int, itemsize: int) -> int:
    return 2 * padded(-(-count // 2), itemsize)


def panels(matrix: Tensor) -> np.ndarray:
    """[G, depth, columns] as [G, panel, depth, two vectors], so that a product reads each panel in order."""
    columns, itemsize = matrix.shape[2], matrix.element_size()
    if extra := in_whole_panels(columns, itemsize) - columns:
        matrix = pad(matrix, (0, extra), value=-inf)
    return array(matrix.unflatten(2, (-1, in_whole_panels(1, itemsize))).transpose(1, 2))


@subroutine
def _max_plus(shape: tuple[int, int, int], left: Strided, right: Strided, out: Strided) -> None:
    """out = max(out, left ⊗ right), for the shape (rows, depth, columns).

    `left` comes with the strides of its rows and columns, the others with those of their rows and panels.
    """
    (rows, depth, columns), (a, a_row, a_column), (b, b_row, b_panel) = shape, left, right
    (c, c_row, c_panel), half = out, lanes(b)
    for panel in range(-(-columns // (2 * half))):
        for i in range(0, rows - 3, 4):  # eight maxima stay in registers
            c0 = c + (i * c_row + panel * c_panel)
            c1, c2, c3 = c0 + c_row, c0 + 2 * c_row, c0 + 3 * c_row
            x0, x1, x2, x3 = load(c0), load(c1), load(c2), load(c3)
            y0, y1, y2, y3 = load(c0 + half), load(c1 + half), load(c2 + half), load(c3 + half)
            for k in range(depth):
                row, column = b + (panel * b_panel + k * b_row), a + (i * a_row + k * a_column)
                x, y = load(row), load(row + half)
                a0, a1 = splat(a, column[0]), splat(a, column[a_row])
                x0, y0, x1, y1 = (
                    maximum(x0, a0 + x),
                    maximum(y0, a0 + y),
                    maximum(x1, a1 + x),
                    maximum(y1, a1 + y),
                )
                a2, a3 = splat(a, column[2 * a_row]), splat(a, column[3 * a_row])
                x2, y2, x3, y3 = (
                    maximum(x2, a2 + x),
                    maximum(y2, a2 + y),
                    maximum(x3, a3 + x),
                    maximum(y3, a3 + y),
                )
            for target, x, y in ((c0, x0, y0), (c1, x1, y1), (c2, x2, y2), (c3, x3, y3)):
                store(target, x)
                store(target + half, y)
        for i in range(rows - rows % 4, rows):
            target = c + (i * c_row + panel * c_panel)
            x, y = load(target), load(target + half)
            for k in range(depth):
                row, a0 = b + (panel * b_panel + k * b_row), splat(a, a[i * a_row + k * a_column])
                x, y = maximum(x, a0 + load(row)), maximum(y, a0 + load(row + half))
            store(target, x)
            store(target + half, y)


@subroutine
def _product(shape: tuple[int, int, int], left: Strided, right: Strided, out: Strided) -> None:
    """out = left ⊗ right, into rows whose panels lie side by side."""
    for i in range(shape[0]):
        fill(-(-shape[2] // out[2]) * out[2], -np.inf, out[0] + i * out[1])
    _max_plus(shape, left, right, out)


@kernel
def fill_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """From `left` [rows, depth] and `right` in `panels`."""
    (rows, depth), panel, columns = left.shape, right.shape[2], out.shape[1]
    operands = (pointer(left), depth, np.intp(1)), (pointer(right), panel, depth * panel)
    _product((rows, depth, columns), *operands, (pointer(out), columns, panel))


@subroutine
def _set_cells(cells: np.ndarray, scores: np.ndarray, width: int, values: np.ndarray, count: int) -> None:
    """Store one width's first `count` values with their scores: as the last symbols for words, else the first."""
    first = cells.shape[2] - count if width == 1 else 0
    for i in range(len(cells) - width):
        cell, value = pointer(cells[i, i + width]) + first, pointer(values[i])
        if scores.shape[2] > 1:
            by_label = pointer(scores[i, i + width]) + first
            for symbol in range(count):
                cell[symbol] = value[symbol] + by_label[symbol]
        else:
            score = scores[i, i + width, 0] if scores.size else values.dtype.type(0)
            for symbol in range(count):
                cell[symbol] = value[symbol] + score


@kernel
def fill_pairs(
    rules: np.ndarray, size: int, sentence: Sentence, cells: np.ndarray, scratch: tuple[np.ndarray, ...]
) -> None:
    """`rules` are the `panels` of [pair of children, parent].

    As in the reference, a word becomes a matrix from its sibling to its parent: `first` [n, S, wide] as a left
    child and `last` [n, N, wide] as a right one. `pairs` [n, N, wide] has each span's best split for two phrases.
    """
    (words, scores), (first, last, pairs, values) = sentence, scratch
    (length, tags), symbols, panel, wide = words.shape, cells.shape[2], rules.shape[2], values.shape[1]
    by_start, by_panel, one = (length + 1) * symbols, symbols * symbols * panel, np.intp(1)
    table, weights = pointer(cells), pointer(rules)
    _set_cells(cells, scores, one, words, tags)
    tagged, shape = (table + (symbols + size), by_start + symbols, one), (length, tags, wide)
    for sibling in range(symbols):
        block = weights + (size * symbols + sibling) * panel, symbols * panel, by_panel
        _product(shape, tagged, block, (pointer(first) + sibling * wide, symbols * wide, panel))
        if sibling < size:
            block = weights + (sibling * symbols + size) * panel, panel, by_panel
            _product(shape, tagged, block, (pointer(last) + sibling * wide, size * wide, panel))
    for width in range(2, length + 1):
        starts = length - width + 1
        for i in range(starts):
            span, out = (
                table + (i * by_start + (i + width) * symbols),
                (pointer(values) + i * wide, wide, panel),
            )
            low, count = (size, tags) if width == 2 else (0, size)
            word = pointer(first) + (i * symbols + low) * wide, wide, panel
            _product((one, count, wide), (span + (by_start + low), one, one), word, out)
            if width > 2:
                word = pointer(last) + (i + width - 1) * size * wide, wide, panel
                _max_plus((one, size, wide), (span + -symbols, one, one), word, out)
            if width > 3:
                lefts, rights = (
                    (span + (2 - width) * symbols, one, symbols),
                    (span + 2 * by_start, by_start, panel),
                )
                _product(
                    (size, width - 3, wide), lefts, rights, (pointer(pairs) + i * size * wide, wide, panel)
                )
        for left in range(size if width > 3 else 0):
            best = pointer(pairs) + left * wide, size * wide, one
            block = weights + left * symbols * panel, panel, by_panel
            _max_plus((starts, size, wide), best, block, (pointer(values), wide, panel))
        _set_cells(cells, scores, width, values, size)


@kernel
def fill_ranks(
    rules: tuple[np.ndarray, np.ndarray, int],
    size: int,
    sentence: Sentence,
    cells: np.ndarray,
    scratch: tuple[np.ndarray, ...],
) -> None:
    """`rules` are the `panels` of [rank, parent], if there are any, and of [child, pick]; and the number of ranks."""
    (parent, picks, ranks), (words, scores), (parts, joined, values) = rules, sentence, scratch
    (length, tags), symbols, panel, wide = words.shape, cells.shape[2], picks.shape[2], parts.shape[2]
    table, by_start, one = pointer(parts), (length + 1) * wide, np.intp(1)
    for width in range(1, length + 1):
        starts, low, count = (
            length - width + 1,
            symbols - tags if width == 1 else 0,
            tags if width == 1 else size,
        )
        for i in range(starts if width > 1 else 0):
            left, right = table + i * (by_start + wide), table + (i * by_start + (i + width) * wide + ranks)
            for rank in range(0, ranks, lanes(table)):
                best = splat(table, -np.inf)
                for k in range(1, width):
                    best = maximum(best, load(left + (k * wide + rank)) + load(right + (k * by_start + rank)))
                store(pointer(joined) + (i * joined.shape[1] + rank), best)
        if width > 1 and parent.size:
            operands = (pointer(joined), joined.shape[1], one), (pointer(parent), panel, ranks * panel)
            _product((starts, ranks, size), *operands, (pointer(values), values.shape[1], panel))
        _set_cells(cells, scores, width, words if width == 1 else values if parent.size else joined, count)
        children = pointer(cells) + (width * symbols + low), (length + 2) * symbols, one
        weights = pointer(picks) + low * panel, panel, symbols * panel
        _product((starts, count, wide), children, weights, (table + width * wide, by_start + wide, panel))
