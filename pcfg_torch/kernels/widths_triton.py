"""The work of `widths` on single cells as Triton kernels, one launch each, for float32.

Checked in Triton's interpreter and compiled for sm_80 and sm_90, but not yet run on a GPU. A program takes one row:
a span of one sentence. Tables are contiguous, and `edges` is n + 1.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations, which leaves no room for Python's.

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcfg_torch.kernels.passes import Weights

ENTRIES, SPLITS = 128, 16  # block sizes

kernel = triton.jit(do_not_specialize=["edges", "width", "batch"])  # or each shape would be compiled anew


def launch(function: triton.JITFunction, grid: tuple[int, ...], like: Tensor, *arguments: object) -> None:
    with torch.cuda.device_of(like):
        function[grid](*arguments)


@triton.jit
def children(first, edges, width, batch, BLOCK: tl.constexpr):
    """A block of this row's splits: their numbers, which of them exist, and their children's places in a table."""
    row, k = tl.program_id(0).to(tl.int64), first + tl.arange(0, BLOCK).to(tl.int64)
    return (
        k,
        k < width - 1,
        (k + 1) * edges * batch + row,
        ((edges + 1 - width + k) * edges + width) * batch + row,
    )


@triton.jit
def places(edges, width, batch):
    """Where this row's span stands as a left and as a right child."""
    row, width = tl.program_id(0).to(tl.int64), width.to(tl.int64)
    return width * edges * batch + row, ((edges - width) * edges + width) * batch + row


@kernel
def share_kernel(scales, shares, tops, edges, width, batch, BLOCK: tl.constexpr):
    row, top = tl.program_id(0).to(tl.int64), tl.full([BLOCK], float("-inf"), tl.float64)
    for first in range(0, width - 1, BLOCK):
        k, real, left, right = children(first, edges, width, batch, BLOCK)
        top = tl.maximum(
            top, tl.load(scales + left, real, float("-inf")) + tl.load(scales + right, real, 0.0)
        )
    highest = tl.max(top, 0)
    tl.store(tops + row, highest)
    for first in range(0, width - 1, BLOCK):
        k, real, left, right = children(first, edges, width, batch, BLOCK)
        gap = tl.load(scales + left, real, 0.0) + tl.load(scales + right, real, 0.0) - highest
        tl.store(shares + row * (width - 1) + k, tl.exp(tl.where(real, gap, 0.0)).to(tl.float32), real)


@kernel
def store_kernel(
    cells,
    tops,
    table,
    peaks,
    least,
    own_scales,
    scales,
    edges,
    width,
    batch,
    size,
    sides,
    floor,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    left, right = places(edges, width, batch)
    low, high = tl.full([BLOCK], float("inf"), tl.float32), tl.zeros([BLOCK], tl.float32) + floor
    for first in range(0, sides * size, BLOCK):
        entries = first + tl.arange(0, BLOCK)
        values = tl.load(cells + row * sides * size + entries, entries < sides * size, 0.0)
        low, high = tl.minimum(low, tl.where(entries < sides * size, values, low)), tl.maximum(high, values)
    peak = tl.max(high, 0)
    for first in range(0, size, BLOCK):
        entries = first + tl.arange(0, BLOCK)
        real, source = entries < size, cells + row * sides * size + entries
        tl.store(table + left * size + entries, tl.load(source, real, 0.0) / peak, real)
        tl.store(table + right * size + entries, tl.load(source + (sides - 1) * size, real, 0.0) / peak, real)
    own = tl.load(own_scales + left) + tl.load(tops + row)
    tl.debug_barrier()  # every thread reads the scale before one writes it
    tl.store(own_scales + left, own)
    tl.store(peaks + left, peak)
    tl.store(least + left, tl.min(low, 0))
    tl.store(scales + left, own + tl.log(peak.to(tl.float64)))
    tl.store(scales + right, own + tl.log(peak.to(tl.float64)))


@kernel
def adjoints_kernel(d_table, peaks, d_cells, edges, width, batch, size, sides, BLOCK: tl.constexpr):
    left, right = places(edges, width, batch)
    entries = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    real, peak = entries < size, tl.load(peaks + left)
    d_left = tl.load(d_table + left * size + entries, real, 0.0) / peak
    d_right = tl.load(d_table + right * size + entries, real, 0.0) / peak
    target = d_cells + tl.program_id(0).to(tl.int64) * sides * size + entries
    tl.store(target, tl.where(sides == 1, d_left + d_right, d_left), real)
    tl.store(target + size, d_right, real & (sides == 2))


class FusedCells:
    """Mixed into a `WidthStep`."""

    def share(self, scales: Tensor, width: int, shares: Tensor) -> Tensor:
        edges, _, batch = scales.shape
        tops = scales.new_empty(edges - width, batch)
        launch(share_kernel, (len(shares),), scales, scales, shares, tops, edges, width, batch, 4 * SPLITS)
        return tops

    def store_cells(self, cells: Tensor, top: Tensor, width: int, tables: Weights) -> None:
        (starts, batch, sides, size), floor = cells.shape, 4 * torch.finfo(cells.dtype).tiny
        targets = (tables[name] for name in ("table", "peaks", "least", "own scales", "scales"))
        sizes = starts + width, width, batch, size, sides
        launch(
            store_kernel, (starts * batch,), cells, cells.contiguous(), top, *targets, *sizes, floor, ENTRIES
        )

    def cell_adjoints(self, d_table: Tensor, peaks: Tensor, width: int, sides: int) -> Tensor:
        edges, _, batch, size = d_table.shape
        d_cells, grid = (
            d_table.new_empty(edges - width, batch, sides, size),
            ((edges - width) * batch, triton.cdiv(size, ENTRIES)),
        )
        launch(
            adjoints_kernel, grid, d_table, d_table, peaks, d_cells, edges, width, batch, size, sides, ENTRIES
        )
        return d_cells
