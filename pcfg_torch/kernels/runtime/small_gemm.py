"""Matrix products too small and too many for a BLAS call each. Row lengths are whole vectors."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from pcfg_torch.kernels.runtime import simd
from pcfg_torch.kernels.runtime.cpu import intrinsic, subroutine
from pcfg_torch.kernels.runtime.simd import lanes, load, splat, store

Pointer = Any
Rows = tuple[Pointer, int]  # an address, and the stride of a row
Matrix = tuple[Pointer, int, int]  # and of a column

_DEPTH_BLOCK = 256  # so that a panel of the right operand stays in the first-level cache
_DOTS, _DOT_BLOCK = 4, 1024  # likewise, the rows and the depth of a panel in `add_dots`
_LONG_ROW = 256  # longer rows lie too far apart for the processor to fetch a panel ahead by itself


def _at(builder: ir.IRBuilder, base: ir.Value, index: int, stride: ir.Value | int) -> ir.Value:
    step = cgutils.intp_t(stride) if isinstance(stride, int) else stride
    return builder.gep(base, [builder.mul(step, cgutils.intp_t(index))])


def _prefetch(builder: ir.IRBuilder, address: ir.Value, offsets: range) -> None:
    """Ask for the cache lines so many bytes on. They need not exist."""
    number = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for offset in offsets:
        line = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [cgutils.intp_t(offset)])
        builder.call(function, [line, number(0), number(3), number(1)])  # to read, to keep, data


def _tile(rows: int, vectors: int, look_ahead: bool = False) -> Any:
    """An intrinsic for one tile of `gemm`, whose sums stay in registers."""
    next_panel = range(vectors * simd.VECTOR_BYTES, 2 * vectors * simd.VECTOR_BYTES * look_ahead, 64)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        depth, a, a_row, a_column, b, b_row, c, c_row, add = cgutils.unpack_tuple(builder, args[0])
        vector = simd.vector_type(c)
        places = list(product(range(rows), range(vectors)))
        sums = {place: cgutils.alloca_once_value(builder, vector(None)) for place in places}
        for row in range(rows):
            _prefetch(builder, _at(builder, c, row, c_row), next_panel)
        with cgutils.for_range(builder, depth) as loop:
            a_k, b_k = (builder.gep(p, [builder.mul(loop.index, s)]) for p, s in ((a, a_column), (b, b_row)))
            _prefetch(builder, b_k, next_panel)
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
_6x2_looking_ahead = _tile(6, 2, look_ahead=True)
_8x1, _4x1, _1x1 = (_tile(rows, 1) for rows in (8, 4, 1))


@subroutine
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
                if wide and rest >= 6 and columns > _LONG_ROW:
                    _6x2_looking_ahead(operands)
                    i += 6
                elif wide and rest >= 6 and rest != 8:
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


_1x4 = _tile(1, 4)


@subroutine
def add_row_product(depth: int, columns: int, row: Pointer, matrix: Pointer, out: Pointer) -> None:
    """out += row @ matrix, with enough sums at once to keep the multipliers busy."""
    j = 0
    while j < columns:
        operands, rest = (
            (depth, row, 0, 1, matrix + j, columns, out + j, 0, True),
            (columns - j) // lanes(out),
        )
        if rest >= 4:
            _1x4(operands)
        elif rest >= 2:
            _1x2(operands)
        else:
            _1x1(operands)
        j += lanes(out) * (4 if rest >= 4 else 2 if rest >= 2 else 1)


def _emit_totals(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """One short vector of each vector's sum."""

    def add_neighbours(a: ir.Value, b: ir.Value, count: int) -> ir.Value:
        return builder.fadd(*(simd.emit_shuffle(builder, a, b, list(range(i, count, 2))) for i in (0, 1)))

    wanted = len(vectors)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [add_neighbours(a, b, 2 * a.type.count) for a, b in pairs]
    (vector,) = vectors
    while vector.type.count > wanted:
        vector = add_neighbours(vector, vector, vector.type.count)
    return vector


def _dot_tile(rows: int) -> Any:
    """An intrinsic for one tile of `add_dots`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        depth, a, a_row, b, b_row, c, c_row, ahead = cgutils.unpack_tuple(builder, args[0])
        vector = simd.vector_type(c)
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(_DOTS)] for _ in range(rows)]
        with cgutils.for_range_slice(builder, depth.type(0), depth, depth.type(vector.count)) as (k, _):
            _prefetch(builder, builder.gep(ahead, [k]), range(1))
            left = [
                simd.emit_load(builder, _at(builder, builder.gep(a, [k]), row, a_row)) for row in range(rows)
            ]
            for column in range(_DOTS):
                right = simd.emit_load(builder, _at(builder, builder.gep(b, [k]), column, b_row))
                for row in range(rows):
                    term, slot = simd.emit_multiply(builder, left[row], right), sums[row][column]
                    builder.store(simd.emit_add(builder, builder.load(slot), term), slot)
        for row in range(rows):
            totals = _emit_totals(builder, [builder.load(slot) for slot in sums[row]])
            target = builder.bitcast(_at(builder, c, row, c_row), totals.type.as_pointer())
            builder.store(builder.fadd(builder.load(target, align=4), totals), target, align=4)

    @intrinsic
    def tile(typing: Any, operands: Any) -> Any:
        return types.void(operands), emit

    return tile


_3_dots, _2_dots, _1_dots = map(_dot_tile, (3, 2, 1))


@subroutine
def add_dots(shape: tuple[int, int, int], left: Rows, right: Rows, out: Rows) -> None:
    """out += left @ right.T, for the shape (rows, depth, columns). Columns are rounded up to a multiple of 4."""
    (rows, inner, columns), (a, a_row), (b, b_row), (c, c_row) = shape, left, right, out
    for k in range(0, inner, _DOT_BLOCK):
        depth = min(_DOT_BLOCK, inner - k)
        for j in range(0, columns, _DOTS):
            panel, i = b + (j * b_row + k), 0
            while i < rows:
                ahead = panel + (_DOTS + i % _DOTS) * b_row  # a row of the next panel
                operands = depth, a + (i * a_row + k), a_row, panel, b_row, c + (i * c_row + j), c_row, ahead
                if rows - i >= 3 and rows - i != 4:
                    _3_dots(operands)
                    i += 3
                elif rows - i >= 2:
                    _2_dots(operands)
                    i += 2
                else:
                    _1_dots(operands)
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


@subroutine
def transpose(rows: int, columns: int, source: Rows, target: Rows) -> None:
    """Both sizes are whole vectors."""
    (a, a_row), (b, b_row) = source, target
    for j in range(0, columns, lanes(a)):
        for i in range(0, rows, lanes(a)):
            _transpose_square(a + (i * a_row + j), a_row, b + (j * b_row + i), b_row)


@subroutine
def fill(count: int, value: float, target: Pointer) -> None:
    for i in range(0, count, lanes(target)):
        store(target + i, splat(target, value))


@subroutine
def scale(count: int, factor: float, source: Pointer, target: Pointer) -> None:
    """target = factor * source"""
    for i in range(0, count, lanes(source)):
        store(target + i, splat(source, factor) * load(source + i))


@subroutine
def add_scaled(count: int, factor: float, source: Pointer, target: Pointer) -> None:
    """target += factor * source"""
    for i in range(0, count, lanes(source)):
        store(target + i, load(target + i) + splat(source, factor) * load(source + i))
