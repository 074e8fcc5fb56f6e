"""The sums of `tensor` over splits as Triton kernels, with nothing the size of all splits in memory.

A program takes one span and a block of pairs of children. SparseCells are contiguous, [B, start, end, symbol].
Not yet run on a GPU.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations, which leaves no room for Python's.

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcfg_torch.kernels.sparse import tensor

PAIRS = 128  # a block
_INF = tl.constexpr(float("inf"))


@triton.jit
def _places(pairs, count, edges, width, symbols, BLOCK: tl.constexpr):
    """The two children at the first split, the pairs' places among the sums, and which of them exist."""
    span, pair = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    start, real = span % (edges - width), pair < count
    cell = (span // (edges - width) * edges + start) * edges + start
    left = (cell + 1) * symbols + tl.load(pairs + pair, real, 0)
    right = (cell + edges + width) * symbols + tl.load(pairs + count + pair, real, 0)
    return left, right, span * count + pair, real


@triton.jit(do_not_specialize=["edges", "width"])
def sum_kernel(table, pairs, sums, count, edges, width, symbols, BLOCK: tl.constexpr):
    left, right, own, real = _places(pairs, count, edges, width, symbols, BLOCK)
    peak, total = tl.full([BLOCK], -_INF, tl.float64), tl.zeros([BLOCK], tl.float64)
    for k in range(width - 1):
        peak = tl.maximum(
            peak, tl.load(table + left + k * symbols) + tl.load(table + right + k * edges * symbols)
        )
    peak = tl.where(tl.abs(peak) == _INF, 0.0, peak)
    for k in range(width - 1):
        total += tl.exp(
            tl.load(table + left + k * symbols) + tl.load(table + right + k * edges * symbols) - peak
        )
    tl.store(sums + own, peak + tl.log(total), real)


@triton.jit(do_not_specialize=["edges", "width"])
def hand_down_kernel(table, pairs, sums, counts, nodes, count, edges, width, symbols, BLOCK: tl.constexpr):
    left, right, own, real = _places(pairs, count, edges, width, symbols, BLOCK)
    whole, amount = tl.load(sums + own, real, 0.0), tl.load(counts + own, real, 0.0)
    for k in range(width - 1):
        a, b = left + k * symbols, right + k * edges * symbols
        share = amount * tl.exp(tl.load(table + a) + tl.load(table + b) - whole)
        tl.atomic_add(nodes + a, share, (amount != 0) & (share != 0), sem="relaxed")
        tl.atomic_add(nodes + b, share, (amount != 0) & (share != 0), sem="relaxed")


class FusedSplits(tensor.Splits):
    """For first order. Second order, and sums that must repeat to the bit, are left to `tensor`."""

    def __init__(self, pairs: Tensor, table: Tensor, width: int) -> None:
        self.fused = (
            len(table) == 1 and pairs.numel() > 0 and not torch.are_deterministic_algorithms_enabled()
        )
        if not self.fused:
            super().__init__(pairs, table, width)
            return
        self.pairs, self.table, self.width = pairs.contiguous(), table, width
        self.sums = table.new_empty(*table.shape[:2], table.shape[2] - width, pairs.shape[1])
        self._launch(sum_kernel)

    def hand_down(self, counts: Tensor, nodes: Tensor) -> None:
        if not self.fused:
            return super().hand_down(counts, nodes)
        self._launch(hand_down_kernel, counts.contiguous(), nodes)

    def _launch(self, kernel: triton.JITFunction, *tensors: Tensor) -> None:
        (_, batch, starts, count), (edges, symbols) = self.sums.shape, self.table.shape[3:]
        with torch.cuda.device_of(self.table):
            kernel[batch * starts, triton.cdiv(count, PAIRS)](
                self.table, self.pairs, self.sums, *tensors, count, edges, self.width, symbols, PAIRS
            )


inside_pass = partial(tensor.SparseWidthPass, kind=FusedSplits)
