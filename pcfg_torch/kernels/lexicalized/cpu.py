"""The tensor path, but for the steps that are no large matrix product: these take one loop, and no temporary."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.lexicalized.tensor import ScaledPass
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.kernels.recurrence.buffer import Buffer
from pcfg_torch.kernels.runtime.cpu import in_parallel, kernel
from pcfg_torch.kernels.runtime.simd import lanes, load, load_some, pointer, splat, store, store_some, total
from pcfg_torch.kernels.runtime.small_gemm import Pointer
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.recurrence.steps import Step

_WORTH_THREADS = 2**16  # products


@kernel(inline="always")
def _add_row(count: int, steps: tuple[int, int, int], out: Pointer, a: Pointer, b: Pointer) -> None:
    """Rows are often short, so the common strides get vector loops with a masked end."""
    whole = count - count % lanes(a)
    rest = count - whole
    if steps == (1, 1, 1):
        for i in range(0, whole, lanes(a)):
            store(out + i, load(out + i) + load(a + i) * load(b + i))
        if rest:
            last = load_some(a + whole, rest, 0.0) * load_some(b + whole, rest, 0.0)
            store_some(out + whole, rest, load_some(out + whole, rest, 0.0) + last)
    elif steps == (1, 1, 0):
        if b[0] != 0:  # as it is for a head outside its span
            factor = splat(a, b[0])
            for i in range(0, whole, lanes(a)):
                store(out + i, load(out + i) + load(a + i) * factor)
            for i in range(whole, count):
                out[i] += a[i] * b[0]
    elif steps == (0, 1, 1):
        sums = load_some(a + whole, rest, 0.0) * load_some(b + whole, rest, 0.0)
        for i in range(0, whole, lanes(a)):
            sums = sums + load(a + i) * load(b + i)
        out[0] += total(sums)
    else:
        for i in range(count):
            out[i * steps[0]] += a[i * steps[1]] * b[i * steps[2]]


@kernel
def _add_products(axes: np.ndarray, target: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """target += left · right, over at least two `axes` of (size, three strides)."""
    out, a, b, place = pointer(target), pointer(left), pointer(right), np.zeros(len(axes), np.int64)
    if axes[-1, 2] == 0:  # so that a constant factor is the second
        a, b, axes = b, a, axes.copy()
        for axis in range(len(axes)):
            axes[axis, 2], axes[axis, 3] = axes[axis, 3], axes[axis, 2]
    rows, out_row, a_row, b_row = axes[-2]
    count, steps = axes[-1, 0], (axes[-1, 1], axes[-1, 2], axes[-1, 3])
    while True:
        for row in range(rows):
            _add_row(count, steps, out + row * out_row, a + row * a_row, b + row * b_row)
        for axis in range(len(axes) - 3, -1, -1):  # an odometer
            move = 1 if place[axis] < axes[axis, 0] - 1 else -place[axis]
            place[axis] += move
            out, a, b = out + move * axes[axis, 1], a + move * axes[axis, 2], b + move * axes[axis, 3]
            if move == 1:
                break
        else:
            return


@lru_cache(maxsize=2**13)
def _loop_order(sizes: tuple[int, ...], *strides: tuple[int, ...]) -> np.ndarray:
    """Rows (size, three strides): the longest strides first, and joined where one axis continues another."""
    order = [(1, 0, 0, 0)] * 2
    for size, *steps in sorted(zip(sizes, *strides, strict=True), key=lambda axis: -max(axis[1:])):
        if size > 1:
            joined = order.pop()[0] if list(order[-1][1:]) == [size * step for step in steps] else 1
            order.append((size * joined, *steps))
    return np.array(order)


class HostBuffer(Buffer):
    def _zeros(self, shape: tuple[int, int], device: torch.device) -> Tensor:
        self.array = np.zeros(shape)  # NumPy asks for large pages, which are far quicker to clear
        return torch.from_numpy(self.array)


class HostPass(ScaledPass):
    BUFFER, LEAST_SIDE = HostBuffer, 48

    def _add_broadcast(self, step: Step, *operands: Any) -> None:
        axes, batch = _loop_order(step.sizes, *(window.strides for _, window in operands)), len(self.lengths)
        threads = min(torch.get_num_threads(), batch) if prod(step.sizes) * batch > _WORTH_THREADS else 1

        def run(thread: int) -> None:
            for row in range(thread, batch, threads):
                _add_products(axes, *[buffer.array[row, window.offset :] for buffer, window in operands])

        in_parallel(run, range(threads))


def inside_pass(weights: Weights, lengths: Tensor, backend: Any, recurrence: Recurrence) -> Pass:
    return HostPass.or_in_logs(weights, lengths, recurrence)
