"""The max-product of sparse Viterbi as a Triton kernel. Checked like `splits_triton`, and not yet run on a GPU."""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 256


@triton.jit(do_not_specialize=["starts", "splits"])
def best_rules_kernel(
    left, right, rules, weights, best, starts, splits, symbols, count, weights_stride, BLOCK: tl.constexpr
):
    """A program takes one span and a block of rules."""
    span, rule = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    real = rule < count
    first, second = tl.load(rules + 3 * rule + 1, real, 0), tl.load(rules + 3 * rule + 2, real, 0)
    most = tl.full([BLOCK], float("-inf"), best.dtype.element_ty)
    for k in range(0, splits):
        cell = (span * splits + k) * symbols
        most = tl.maximum(most, tl.load(left + cell + first) + tl.load(right + cell + second))
    most += tl.load(weights + span // starts * weights_stride + rule, real, 0.0)
    parent = tl.load(rules + 3 * rule, real, 0)
    tl.atomic_max(best + span * symbols + parent, most, real & (most > float("-inf")), sem="relaxed")


def best_rules(left: Tensor, right: Tensor, rules: Tensor, weights: Tensor) -> Tensor:
    """Each parent's best rule and split [B, start, S], from children [B, start, split, S], rules [R, 3] and their
    log-weights [1 or B, R]."""
    batch, starts, splits, symbols = left.shape
    best = left.new_full((batch, starts, symbols), -torch.inf)
    tensors = (tensor.contiguous() for tensor in (left, right, rules, weights, best))
    sizes = starts, splits, symbols, len(rules), len(rules) * (len(weights) > 1)
    with torch.cuda.device_of(left):
        best_rules_kernel[batch * starts, max(1, triton.cdiv(len(rules), BLOCK))](*tensors, *sizes, BLOCK)
    return best
