"""Two functions of positive float64 vectors. The log is for arguments of at least 1, and is finite at 0."""

import math
from typing import Any

from llvmlite import ir

from pcfg_torch.kernels.runtime.cpu import intrinsic
from pcfg_torch.kernels.runtime.simd import emit_add, emit_multiply

_ROOT_HALF, _TWO_TO_52 = 0x3FE6A09E667F3BCD, 0x4330000000000000  # their bits


@intrinsic
def reciprocal(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: builder.fdiv(args[0].type(1.0), args[0])


@intrinsic
def log(typing: Any, vector: Any) -> Any:
    """For x = 2ⁿ m with m near 1: n log 2 + 2 artanh((m - 1) / (m + 1)), by its series."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        (x,) = args
        floats, integers = x.type, ir.VectorType(ir.IntType(64), vector.lanes)

        def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
            return emit_add(builder, emit_multiply(builder, a, b), c)

        bits = builder.bitcast(x, integers)
        n = builder.lshr(builder.sub(bits, integers(_ROOT_HALF)), integers(52))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, integers(52))), floats)
        power = builder.fsub(builder.bitcast(builder.or_(n, integers(_TWO_TO_52)), floats), floats(2.0**52))
        ratio = builder.fdiv(builder.fsub(m, floats(1.0)), builder.fadd(m, floats(1.0)))
        square, series = builder.fmul(ratio, ratio), floats(2 / 21)
        for odd in range(19, 0, -2):
            series = multiply_add(series, square, floats(2 / odd))
        return multiply_add(series, ratio, multiply_add(power, floats(math.log(2)), builder.fsub(x, x)))

    return vector(vector), emit
