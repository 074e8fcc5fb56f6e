"""Numba loops over hypergraphs, one sentence after another. An optional array that is absent is empty.

A bundle, the edges that build one item by one rule, sums the products of its children and applies the rule once.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from pcfg_torch.kernels.runtime.cpu import kernel
from pcfg_torch.kernels.runtime.simd import lanes, load, pointer, splat, store

Arrays = tuple[Array, ...]

# These flags let sums be vectorized, and still respect infinities.
compiled = kernel(fastmath={"reassoc", "contract", "nsz"})


# Unsigned offsets spare the checks for negative indices, which would stop these loops from vectorizing.
@compiled
def _dot(x: Array, x_at: int, y: Array, y_at: int, size: int) -> float:
    total = x.dtype.type(0)
    for k in range(size):
        total += x[np.uint64(x_at + k)] * y[np.uint64(y_at + k)]
    return total


@compiled
def _add_scaled(target: Any, factor: float, x: Any, size: int) -> None:
    """Between pointers. The compiler's own vector loops are too long for these sizes."""
    whole = size & -lanes(x)
    for k in range(0, whole, lanes(x)):
        store(target + k, load(target + k) + splat(x, factor) * load(x + k))
    for k in range(whole, size):
        target[k] += factor * x[k]


@compiled
def _mix_rows(target: Any, factors: Any, block: Any, rows: int, size: int) -> None:
    """The sum of the block's rows times their factors, between pointers."""
    step = lanes(block)
    if size < step:
        for k in range(size):
            target[k] = 0
        for row in range(rows):
            _add_scaled(target, factors[row], block + row * size, size)
        return
    for first in range(0, size, 2 * step):
        i, j = min(first, size - step), min(first + step, size - step)  # the last ones overlap
        low = high = splat(block, 0)
        for row in range(rows):
            low = low + splat(block, factors[row]) * load(block + (row * size + i))
            high = high + splat(block, factors[row]) * load(block + (row * size + j))
        store(target + i, low)
        store(target + j, high)


@compiled
def inside(
    sentences: Array, graph: Arrays, tables: Arrays, weights: Arrays, peak: float, floor: float
) -> None:
    parents, lefts, rights, blocks, all_sizes, starts, counts = graph
    rules, edge_scores, factors, item_peaks = weights
    width = tables[0].shape[2]
    pair, floor = np.zeros(width**2, rules.dtype), rules.dtype.type(floor)
    for row in sentences:
        values, scales, shares, sizes = tables[0][row].ravel(), tables[1][row], tables[4][row], all_sizes[row]
        base = first = starts[row]
        while first < base + counts[row]:
            parent, end = parents[first], first
            top: Any = -np.inf
            while end < base + counts[row] and parents[end] == parent:
                score = edge_scores[row, end - base] if len(edge_scores) else 0.0
                top = np.maximum(top, scales[lefts[end]] + scales[rights[end]] + score)
                end += 1
            edges, first, at = range(first, end), end, parent * width
            if top == -np.inf:
                continue
            for edge in edges:
                left, right = lefts[edge], rights[edge]
                score = edge_scores[row, edge - base] if len(edge_scores) else 0.0
                gap = scales[left] + scales[right] + score - top
                shares[edge - base] = 1.0 if gap == 0 or len(edges) == 1 else np.exp(gap)
                columns, area = sizes[right], sizes[left] * sizes[right]
                for b in range(sizes[left]):
                    factor = shares[edge - base] * values[left * width + b]
                    _add_scaled(pointer(pair) + b * columns, factor, pointer(values) + right * width, columns)
                if edge + 1 == end or blocks[edge + 1] != blocks[edge]:
                    for a in range(sizes[parent]):
                        values[at + a] += _dot(rules, blocks[edge] + a * area, pair, 0, area)
                    for k in range(area):
                        pair[k] = 0
            top += item_peaks[row, parent] if len(factors) else 0.0
            total, least = 0.0, 1.0
            for a in range(sizes[parent]):
                if len(factors):
                    values[at + a] *= factors[row, parent, a]
                least = min(least, values[at + a])
                values[at + a] += floor
                total += values[at + a]
            for a in range(sizes[parent] if total > 0 else 0):
                values[at + a] *= 1 / total
            scales[parent] = top + peak + np.log(total)
            tables[2][row, parent], tables[3][row, parent] = total, least


@compiled
def outside(
    sentences: Array, graph: Arrays, tables: Arrays, rules: Array, factors: Array, results: Arrays
) -> None:
    parents, lefts, rights, blocks, all_sizes, starts, counts = graph
    d_inside, d_rules, edge_counts = results
    width = d_inside.shape[2]
    pair, d_pair = np.zeros(width**2, rules.dtype), np.zeros(width**2, rules.dtype)
    d_values = np.zeros(width, rules.dtype)
    for row in sentences[::-1]:
        values, totals, shares, sizes = tables[0][row].ravel(), tables[2][row], tables[4][row], all_sizes[row]
        adjoints, base, last = d_inside[row].ravel(), starts[row], starts[row] + counts[row] - 1
        for edge in range(last, base - 1, -1):
            parent, block, share = parents[edge], blocks[edge], shares[edge - base]
            if totals[parent] == 0:
                continue
            left, right = lefts[edge] * width, rights[edge] * width
            rows, columns = sizes[lefts[edge]], sizes[rights[edge]]
            area = rows * columns
            if edge == last or parents[edge + 1] != parent or blocks[edge + 1] != block:
                for a in range(sizes[parent]):
                    d_values[a] = adjoints[parent * width + a] / totals[parent]
                    if len(factors):
                        d_values[a] *= factors[row, parent, a]
                _mix_rows(pointer(d_pair), pointer(d_values), pointer(rules) + block, sizes[parent], area)
            count = 0.0
            for b in range(rows):
                d_left = share * _dot(d_pair, b * columns, values, right, columns)
                adjoints[left + b] += d_left
                count += d_left * values[left + b]
                factor = share * values[left + b]
                _add_scaled(pointer(adjoints) + right, factor, pointer(d_pair) + b * columns, columns)
                if len(d_rules):
                    _add_scaled(pointer(pair) + b * columns, factor, pointer(values) + right, columns)
            if len(edge_counts):
                edge_counts[row, edge - base] = count
            if len(d_rules) and (edge == base or parents[edge - 1] != parent or blocks[edge - 1] != block):
                for a in range(sizes[parent]):
                    _add_scaled(pointer(d_rules) + (block + a * area), d_values[a], pointer(pair), area)
                for k in range(area):
                    pair[k] = 0


@compiled
def best_edges(graph: Arrays, rules: Array, scores: Array, row: int, root: int, best: Array) -> Array:
    parents, lefts, rights, blocks, _, starts, counts = graph
    choices = np.zeros(len(best), np.int64)
    best[0] = 0
    for edge in range(starts[row], starts[row] + counts[row]):
        score = best[lefts[edge]] + best[rights[edge]] + scores[row, edge - starts[row]] + rules[blocks[edge]]
        if score > best[parents[edge]]:
            best[parents[edge]], choices[parents[edge]] = score, edge
    used = np.zeros(len(best), np.bool_)
    used[root] = best[root] > -np.inf
    for edge in range(starts[row] + counts[row] - 1, starts[row] - 1, -1):
        if used[parents[edge]] and choices[parents[edge]] == edge:
            used[lefts[edge]] = used[rights[edge]] = True
    used[0] = False
    return choices[used] - starts[row]
