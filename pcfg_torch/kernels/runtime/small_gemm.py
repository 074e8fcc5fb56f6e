"""Matrix products too small and too many for a BLAS call each. Row lengths are whole vectors."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from pcfg_torch.kernels.runtime import simd
from pcfg_torch.kernels.runtime.cpu import intrinsic, kernel
from pcfg_torch.kernels.runtime.simd import lanes, load, splat, store

Pointer = Any
Rows = tuple[Pointer, int]  # an address, and the stride of a row
Matrix = tuple[Pointer, int, int]  # and of a column

_DEPTH_BLOCK = 256  # so that a panel of the right operand stays in the first-level cache


def _at(builder: ir.IRBuilder, base: ir.Value, index: int, stride: ir.Value | int) -> ir.Value:
    step = cgutils.intp_t(stride) if isinstance(stride, int) else stride
    return builder.gep(base, [builder.mul(step, cgutils.intp_t(index))])


def _tile(rows: int, vectors: int) -> Any:
    """An intrinsic for one tile of `gemm`, whose sums stay in registers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        depth, a, a_row, a_column, b, b_row, c, c_row, add = cgutils.unpack_tuple(builder, args[0])
        vector = simd.vector_type(c)
        places = list(product(range(rows), range(vectors)))
        sums = {place: cgutils.alloca_once_value(builder, vector(None)) for place in places}
        with cgutils.for_range(builder, depth) as loop:
            a_k, b_k = (builder.gep(p, [builder.mul(loop.index, s)]) for p, s in ((a, a_column), (b, b_row)))
            right = [simd.emit_load(builder, _at(builder, b_k, v, vector.count)) for v in range(vectors)]
            for row in range(rows):
                left = simd.emit_splat(builder, builder.load(_at(builder, a_k, row, a_row)), vector)
                for v in range(vectors):
                    term = simd.emit_multiply(builder, left, right[v])
                    builder.store(simd.emit_add(builder, builder.load(sums[row, v]), term), sums[row, v])
        targets = {(row, v): _at(builder, _at(builder, c, row, c_row), v, vector.count) for row, v in places}
        with builder.if_then(add):
            for place, target in targets.items():
                old = simd.emit_load(builder, target)
                builder.store(simd.emit_add(builder, builder.load(sums[place]), old), sums[place])
        for place, target in targets.items():
            simd.emit_store(builder, target, builder.load(sums[place]))

    @intrinsic
    def tile(typing: Any, operands: Any) -> Any:
        return types.void(operands), emit

    return tile


_6x2, _4x2, _2x2, _1x2 = (_tile(rows, 2) for rows in (6, 4, 2, 1))
_8x1, _4x1, _1x1 = (_tile(rows, 1) for rows in (8, 4, 1))


@kernel
def gemm(shape: tuple[int, int, int], left: Matrix, right: Rows, out: Rows, add: bool) -> None:
    """out (+)= left @ right, for the shape (rows, depth, columns)."""
    (rows, inner, columns), (a, a_row, a_column), (b, b_row), (c, c_row) = shape, left, right, out
    for k in range(0, inner, _DEPTH_BLOCK):
        depth, onto = min(_DEPTH_BLOCK, inner - k), add or k > 0
        for j in range(0, columns, 2 * lanes(c)):
            wide, panel, i = columns - j > lanes(c), b + (k * b_row + j), 0
            while i < rows:
                source, target, rest = a + (i * a_row + k * a_column), c + (i * c_row + j), rows - i
                operands = depth, source, a_row, a_column, panel, b_row, target, c_row, onto
                if wide and rest >= 6 and rest != 8:
                    _6x2(operands)
                    i += 6
                elif wide and rest >= 4:
                    _4x2(operands)
                    i += 4
                elif wide and rest >= 2:
                    _2x2(operands)
                    i += 2
                elif wide:
                    _1x2(operands)
                    i += 1
                elif rest >= 8:
                    _8x1(operands)
                    i += 8
                elif rest >= 4:
                    _4x1(operands)
                    i += 4
                else:
                    _1x1(operands)
                    i += 1


@intrinsic
def _transpose_square(typing: Any, source: Any, source_row: Any, target: Any, target_row: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        size = simd.vector_type(args[0]).count
        half = size // 2
        rows = [simd.emit_load(builder, _at(builder, args[0], i, args[1])) for i in range(size)]
        zips = [[start + i // 2 + i % 2 * size for i in range(size)] for start in (0, half)]
        for _ in range(half.bit_length()):  # log2(size) perfect shuffles make a transpose
            rows = [simd.emit_shuffle(builder, rows[i], rows[i + half], z) for i in range(half) for z in zips]
        for i, row in enumerate(rows):
            simd.emit_store(builder, _at(builder, args[2], i, args[3]), row)

    return types.void(source, types.intp, source, types.intp), emit


@kernel
def transpose(rows: int, columns: int, source: Rows, target: Rows) -> None:
    """Both sizes are whole vectors."""
    (a, a_row), (b, b_row) = source, target
    for j in range(0, columns, lanes(a)):
        for i in range(0, rows, lanes(a)):
            _transpose_square(a + (i * a_row + j), a_row, b + (j * b_row + i), b_row)


@kernel
def fill(count: int, value: float, target: Pointer) -> None:
    for i in range(0, count, lanes(target)):
        store(target + i, splat(target, value))


@kernel
def scale(count: int, factor: float, source: Pointer, target: Pointer) -> None:
    """target = factor * source"""
    for i in range(0, count, lanes(source)):
        store(target + i, splat(source, factor) * load(source + i))


@kernel
def add_scaled(count: int, factor: float, source: Pointer, target: Pointer) -> None:
    """target += factor * source"""
    for i in range(0, count, lanes(source)):
        store(target + i, load(target + i) + splat(source, factor) * load(source + i))
