"""Sums over the latent annotations of given trees, and the adjoint of that sum.

A rule's weights are one row-major block `[parent, left, right]` of a flat array; a missing child has one
annotation, of value 1. Nodes come in post-order, one row each: block start, parent size, left node, left
size, right node, right size. Row -1 of `inside` stands for a missing child.
"""

import numpy as np
from numba import njit
from numpy import ndarray as Array

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})


# Unsigned offsets spare the checks for negative indices, which would stop these loops from vectorizing.
@compiled
def dot(x: Array, x_at: int, y: Array, y_at: int, size: int) -> float:
    total = x.dtype.type(0)
    for k in range(size):
        total += x[np.uint64(x_at + k)] * y[np.uint64(y_at + k)]
    return total


@compiled
def add_scaled(target: Array, target_at: int, factor: float, x: Array, x_at: int, size: int) -> None:
    for k in range(size):
        target[np.uint64(target_at + k)] += factor * x[np.uint64(x_at + k)]


@compiled
def _outer(pair: Array, inside: Array, left: int, left_size: int, right: int, right_size: int) -> int:
    for b in range(left_size):
        value = inside[left, b]
        for c in range(right_size):
            pair[np.uint64(b * right_size + c)] = value * inside[right, c]
    return left_size * right_size


@compiled
def sum_annotations(weights: Array, nodes: Array, inside: Array, scales: Array) -> None:
    """Fills each row of `inside` with its node's inside values, divided by their sum, `scales`."""
    pair = np.empty(inside.shape[1] ** 2, weights.dtype)
    for node in range(len(nodes)):
        start, size, left, left_size, right, right_size = nodes[node]
        area = _outer(pair, inside, left, left_size, right, right_size)
        total = 0.0
        for a in range(size):
            inside[node, a] = dot(weights, start + a * area, pair, 0, area)
            total += inside[node, a]
        scales[node] = total
        if total > 0:
            for a in range(size):
                inside[node, a] /= total


@compiled
def sum_annotations_adjoint(
    weights: Array, nodes: Array, inside: Array, scales: Array, outside: Array, gradient: Array
) -> None:
    """Carries `outside` from the roots down, and adds the derivative by each weight to `gradient`."""
    pair = np.empty(inside.shape[1] ** 2, weights.dtype)
    pair_outside = np.empty_like(pair)
    for node in range(len(nodes) - 1, -1, -1):
        if scales[node] == 0:
            continue
        start, size, left, left_size, right, right_size = nodes[node]
        area = _outer(pair, inside, left, left_size, right, right_size)
        for k in range(area):
            pair_outside[k] = 0
        for a in range(size):
            factor = outside[node, a] / scales[node]
            add_scaled(gradient, start + a * area, factor, pair, 0, area)
            add_scaled(pair_outside, 0, factor, weights, start + a * area, area)
        if left >= 0:
            for b in range(left_size):
                outside[left, b] = dot(pair_outside, b * right_size, inside[right], 0, right_size)
                add_scaled(outside[right], 0, inside[left, b], pair_outside, b * right_size, right_size)
