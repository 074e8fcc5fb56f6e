"""Pointers and vector registers for Numba, whose loops neither keep tiles in registers nor skip reference counts.

`pointer(array) + offset` is an address, `load` and `store` move one vector, and vectors have `+` and `*`.
"""

import math
import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import models, overload, register_model

from pcfg_torch.errors import InputError
from pcfg_torch.kernels.runtime.cpu import intrinsic


def _vector_bytes() -> int:
    """The processor's widest, unless PCFG_VECTOR_BYTES names one. LLVM splits vectors that are too wide."""
    widest = "64" if binding.get_host_cpu_features().get("avx512f") else "32"
    if (chosen := os.environ.get("PCFG_VECTOR_BYTES") or widest) not in ("32", "64"):
        raise InputError(f"PCFG_VECTOR_BYTES must be 32 or 64, not {chosen!r}")
    return int(chosen)


VECTOR_BYTES = _vector_bytes()
_LN2_PARTS = 0.693359375, -2.121944400546905827679e-4  # the first is short, so its multiples are exact


def padded(count: int, itemsize: int) -> int:
    """`count` rounded up to whole vectors."""
    width = VECTOR_BYTES // itemsize
    return -(-count // width) * width


class Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype, self.lanes = dtype, VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(
            manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        )


# Emitters: these run at compile time, on LLVM values.


def vector_type(address: ir.Value) -> ir.VectorType:
    element = address.type.pointee
    return ir.VectorType(element, VECTOR_BYTES // (4 if element == ir.FloatType() else 8))


def emit_load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(builder.bitcast(address, vector_type(address).as_pointer()), align=4)


def emit_store(builder: ir.IRBuilder, address: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)


def emit_shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks))


def emit_splat(builder: ir.IRBuilder, scalar: ir.Value, vector: ir.VectorType) -> ir.Value:
    first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
    return emit_shuffle(builder, first, first, [0] * vector.count)


def emit_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fadd(a, b, flags=["contract"])


def emit_multiply(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fmul(a, b, flags=["contract"])


def _emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


# Intrinsics: these are called from kernels.


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """Numba frees an array after its last use, so point only into arrays that the caller owns."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def _advance(typing: Any, address: Any, offset: Any) -> Any:
    return address(address, types.intp), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@intrinsic
def lanes(typing: Any, address: Any) -> Any:
    return types.intp(address), lambda *_: cgutils.intp_t(Vector(address.dtype).lanes)


@intrinsic
def load(typing: Any, address: Any) -> Any:
    return Vector(address.dtype)(address), lambda _, builder, __, args: emit_load(builder, *args)


@intrinsic
def store(typing: Any, address: Any, vector: Any) -> Any:
    return types.void(address, Vector(address.dtype)), lambda _, builder, __, args: emit_store(builder, *args)


def _emit_masked(
    builder: ir.IRBuilder, name: str, count: ir.Value, vector: ir.Value, address: ir.Value
) -> ir.Value:
    """LLVM's masked load or store of the first `count` lanes."""
    floats, numbers = vector.type, ir.VectorType(ir.IntType(32), vector.type.count)
    limit = emit_splat(builder, builder.trunc(count, numbers.element), numbers)
    mask = builder.icmp_signed("<", ir.Constant(numbers, list(range(floats.count))), limit)
    place = [builder.bitcast(address, floats.as_pointer()), ir.IntType(32)(4), mask]
    arguments, result = ([*place, vector], floats) if name == "load" else ([vector, *place], ir.VoidType())
    signature = ir.FunctionType(result, [each.type for each in arguments])
    full_name = f"llvm.masked.{name}.v{floats.count}{floats.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), arguments)


@intrinsic
def load_some(typing: Any, address: Any, count: Any, other: Any) -> Any:
    """Reads at most `count` numbers, and fills the rest of the vector with `other`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return _emit_masked(
            builder, "load", args[1], emit_splat(builder, args[2], vector_type(args[0])), args[0]
        )

    return Vector(address.dtype)(address, types.intp, address.dtype), emit


@intrinsic
def store_some(typing: Any, address: Any, count: Any, vector: Any) -> Any:
    """Writes at most `count` numbers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        target, room, value = args
        with builder.if_else(builder.icmp_signed(">=", room, room.type(vector.lanes)), likely=True) as (
            whole,
            part,
        ):
            with whole:  # a masked store is slow on some processors
                emit_store(builder, target, value)
            with part:
                _emit_masked(builder, "store", room, value, target)

    return types.void(address, types.intp, vector), emit


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    """A vector of one value, of the type that `like` points to."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return emit_splat(builder, args[1], vector_type(args[0]))

    return Vector(like.dtype)(like, like.dtype), emit


@intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """For arguments up to 0: 2ⁿ times a Taylor series in the remainder, and 0 where that would be denormal."""
    bits = vector.dtype.bitwidth
    mantissa, bias, degree = (23, 127, 7) if bits == 32 else (52, 1023, 13)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        (x,) = args
        floats, integers = x.type, ir.VectorType(ir.IntType(bits), vector.lanes)

        def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
            return emit_add(builder, emit_multiply(builder, a, b), c)

        rounder = floats(1.5 * 2.0**mantissa + bias)  # adding it leaves n + bias in the lowest bits
        shifted = multiply_add(x, floats(1 / math.log(2)), rounder)
        n, remainder = builder.fsub(shifted, rounder), x
        for part in _LN2_PARTS:
            remainder = multiply_add(n, floats(-part), remainder)
        series = floats(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = multiply_add(series, remainder, floats(1 / math.factorial(power)))
        two_to_n = builder.bitcast(
            builder.shl(builder.bitcast(shifted, integers), integers(mantissa)), floats
        )
        underflows = builder.fcmp_ordered("<", x, floats((1 - bias) * math.log(2)))
        return builder.select(underflows, floats(0.0), builder.fmul(series, two_to_n))

    return vector(vector), emit


@intrinsic
def if_nonzero(typing: Any, test: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.select(builder.fcmp_unordered("!=", args[0], args[0].type(None)), args[1], args[2])

    return test(test, test, test), emit


def _lanewise(emit: Callable[..., ir.Value]) -> Any:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _, builder, __, args: emit(builder, *args)

    return apply


def _across_lanes(emit: Callable[..., ir.Value]) -> Any:
    def fold(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        (vector,) = args
        while (half := vector.type.count // 2) > 0:
            low, high = (emit_shuffle(builder, vector, vector, [*range(i, i + half)]) for i in (0, half))
            vector = emit(builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    @intrinsic
    def apply(typing: Any, vector: Any) -> Any:
        return vector.dtype(vector), fold

    return apply


_add, _multiply, maximum, minimum = map(_lanewise, (emit_add, emit_multiply, _emit_maximum, _emit_minimum))
total, largest, smallest = map(_across_lanes, (emit_add, _emit_maximum, _emit_minimum))


@overload(operator.add)
def _overload_add(a, b):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambdas
    if isinstance(a, types.CPointer) and isinstance(b, types.Integer):
        return lambda a, b: _advance(a, b)
    return (lambda a, b: _add(a, b)) if isinstance(a, Vector) else None


@overload(operator.mul)
def _overload_multiply(a, b):  # type: ignore[no-untyped-def]
    return (lambda a, b: _multiply(a, b)) if isinstance(a, Vector) else None
