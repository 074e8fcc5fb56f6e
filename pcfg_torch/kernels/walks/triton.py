"""The max-plus sums of `tensor`, each in one launch and with no broadcast in memory.

Checked in Triton's interpreter and compiled for sm_80 and sm_90, but not yet run on a GPU.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations, which leaves no room for Python's.

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcfg_torch.kernels.walks import tensor
from pcfg_torch.kernels.walks.forms import Found, Lists, Parsing

TILE, RULE_BLOCK = 16, 256


@triton.jit(do_not_specialize=["rows", "depth", "a_matrix", "a_row", "a_column", "b_matrix", "b_row"])
def max_product_kernel(
    a, b, out, rows, depth, columns, a_matrix, a_row, a_column, b_matrix, b_row, b_column, TILE: tl.constexpr
):
    """A program takes one tile of one product."""
    across, down, program = tl.cdiv(columns, TILE), tl.cdiv(rows, TILE), tl.program_id(0).to(tl.int64)
    matrix = program // (across * down)
    i, j = program // across % down * TILE + tl.arange(0, TILE), program % across * TILE + tl.arange(0, TILE)
    best = tl.full([TILE, TILE], float("-inf"), out.dtype.element_ty)
    for first in range(0, depth, TILE):
        k = first + tl.arange(0, TILE).to(tl.int64)
        left = a + matrix * a_matrix + i[None, :] * a_row + k[:, None] * a_column
        right = b + matrix * b_matrix + k[:, None] * b_row + j[None, :] * b_column
        x = tl.load(left, (k < depth)[:, None] & (i < rows)[None, :], float("-inf"))
        y = tl.load(right, (k < depth)[:, None] & (j < columns)[None, :], float("-inf"))
        best = tl.maximum(best, tl.max(x[:, :, None] + y[:, None, :], 0))
    real = (i < rows)[:, None] & (j < columns)[None, :]
    tl.store(out + (matrix * rows + i[:, None]) * columns + j[None, :], best, real)


@triton.jit(do_not_specialize=["boundaries", "width"])
def join_listed_kernel(
    cells, index, weights, best, boundaries, width, symbols, count, by_row, BLOCK: tl.constexpr
):
    """A program takes one span and a block of rules."""
    span, rule = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    row, start, real = span // (boundaries - width), span % (boundaries - width), rule < count
    first, second = tl.load(index + 3 * rule + 1, real, 0), tl.load(index + 3 * rule + 2, real, 0)
    most = tl.full([BLOCK], float("-inf"), best.dtype.element_ty)
    for k in range(1, width):
        left = ((row * boundaries + start) * boundaries + start + k) * symbols
        right = ((row * boundaries + start + k) * boundaries + start + width) * symbols
        most = tl.maximum(most, tl.load(cells + left + first) + tl.load(cells + right + second))
    most += tl.load(weights + row * by_row + rule, real, 0.0)
    parent = tl.load(index + 3 * rule, real, 0)
    tl.atomic_max(best + span * symbols + parent, most, real & (most > float("-inf")), sem="relaxed")


def max_product(a: Tensor, b: Tensor) -> Tensor:
    """[..., m, k] ⊗ [..., k, n]"""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = a.new_empty(*batch, a.shape[-2], b.shape[-1])
    a, b = (matrix.expand(*batch, -1, -1).flatten(0, -3) for matrix in (a, b))
    tiles = len(a) * triton.cdiv(a.shape[1], TILE) * triton.cdiv(b.shape[2], TILE)
    with torch.cuda.device_of(a):
        max_product_kernel[(tiles,)](a, b, out, *a.shape[1:], b.shape[2], *a.stride(), *b.stride(), TILE)
    return out


def join_listed(rules: Lists, cells: Tensor) -> tensor.Join:
    index = torch.as_tensor(rules.binary_list.rows, device=cells.device).contiguous()
    (batch, boundaries, _, symbols), weights, count = cells.shape, rules.binary.contiguous(), len(index)

    def join(width: int) -> Tensor:
        best = cells.new_full((batch, boundaries - width, symbols), -torch.inf)
        grid = batch * (boundaries - width), max(1, triton.cdiv(count, RULE_BLOCK))
        sizes = boundaries, width, symbols, count, count * (len(weights) > 1)
        with torch.cuda.device_of(cells):
            join_listed_kernel[grid](cells, index, weights, best, *sizes, RULE_BLOCK)
        return best

    return join


def ranked(parsing: Parsing, k: int) -> Found:
    return tensor.ranked(parsing, k, max_product, join_listed)
