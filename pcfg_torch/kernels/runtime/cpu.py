"""What all Numba kernels share: compiler options, threads, and the floating-point mode."""

import ctypes
import math
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, TypeVar

import numba.extending
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils, types
from torch import Tensor

from pcfg_torch.kernels.runtime.compile_cache import cache_for

intrinsic: Any = numba.extending.intrinsic  # Any, because Numba's types are not Python's

Task = TypeVar("Task")
Result = TypeVar("Result")

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_X86 = platform.machine().lower() in ("x86_64", "amd64")
_NO_DENORMALS = 0x9FC0  # MXCSR: the default mode, with "flush to zero" and "denormals are zero"
_MOST_IDLE_BYTES = 2**27  # for each thread
_idle_memory: list[np.ndarray] = []
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp = ctypes.CDLL(torch._C.__file__)  # finds the runtime that torch was linked with

# A forked child would wait for ever on OpenMP threads that it does not inherit, so they end before each fork.
if hasattr(_openmp, "omp_pause_resource_all"):
    os.register_at_fork(before=partial(_openmp.omp_pause_resource_all, 1))  # omp_pause_soft
elif hasattr(_openmp, "GOMP_parallel"):
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def kernel(function: Any = None, /, **options: Any) -> Any:
    """`@kernel`, or `@kernel(...)` with more of Numba's options. Full fastmath would assume there is no -inf."""
    if function is None:
        return partial(kernel, **options)
    compiled: Any = numba.njit(function, nogil=True, **_OPTIONS, **options)
    compiled._cache = cache_for(function)
    return compiled


def subroutine(function: Any = None, /, **options: Any) -> Any:
    """What only kernels may call, and allocates nothing. With no wrapper for Python, it compiles far sooner."""
    if function is None:
        return partial(subroutine, **options)
    options.update(_OPTIONS, no_cpython_wrapper=True, _nrt=False)
    return numba.njit(function, **options)


def array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy()


@contextmanager
def workspace(dtype: np.dtype, **shapes: tuple[int, ...]) -> Iterator[dict[str, np.ndarray]]:
    """Aligned, uninitialized arrays in memory that is used again: first touches cost more than a small kernel."""
    sizes = [-(-math.prod(shape) * dtype.itemsize // 64) * 64 for shape in shapes.values()]
    try:
        memory = _idle_memory.pop()
    except IndexError:
        memory = np.empty(0, np.uint8)
    if len(memory) < sum(sizes):
        memory = torch.empty(sum(sizes), dtype=torch.uint8, device="cpu").numpy()
    starts = accumulate(sizes, initial=0)
    yield {name: np.ndarray(shape, dtype, memory, next(starts)) for name, shape in shapes.items()}
    if len(memory) <= _MOST_IDLE_BYTES:
        _idle_memory.append(memory)


def release_workspaces() -> None:
    _idle_memory.clear()


def rows_by_thread(lengths: np.ndarray, wanted: np.ndarray | None = None) -> list[np.ndarray]:
    """The numbers of the (wanted) sentences, shared out evenly among torch's threads."""
    rows = (-lengths).argsort(kind="stable")
    rows = rows if wanted is None else rows[wanted[rows]]
    threads = max(1, min(torch.get_num_threads(), len(rows)))
    return [rows[turns] for turns in _turns(len(rows), threads)]


@lru_cache(maxsize=256)
def _turns(count: int, threads: int) -> list[np.ndarray]:
    turn = np.arange(count) % (2 * threads)
    owner = np.minimum(turn, 2 * threads - 1 - turn)  # there and back again
    return [np.flatnonzero(owner == thread) for thread in range(threads)]


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map a function that spends its time in kernels, on torch's own threads.

    A second pool, such as Numba's, would share the cores with torch's threads as they spin after each operation.
    """
    if len(tasks) < 2:
        return [work(task) for task in tasks]
    if not hasattr(_openmp, "GOMP_parallel"):
        with ThreadPoolExecutor(len(tasks)) as pool:
            return list(pool.map(work, tasks))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def run_share(_: Any) -> None:
        try:
            for i in range(_openmp.omp_get_thread_num(), len(tasks), _openmp.omp_get_num_threads()):
                results[i] = work(tasks[i])
        except BaseException as error:  # it cannot pass through C
            errors.append(error)

    _openmp.GOMP_parallel(_Callback(run_share), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return [results[i] for i in range(len(tasks))]


@contextmanager
def without_denormals() -> Iterator[None]:
    """On all of torch's threads: each denormal can cost an x86 core a hundred cycles."""
    modes = in_parallel(set_float_mode, [_NO_DENORMALS] * torch.get_num_threads())
    try:
        yield
    finally:
        in_parallel(set_float_mode, modes)


@contextmanager
def thread_without_denormals() -> Iterator[None]:
    """Cheaper, for work that runs in kernels alone."""
    mode = set_float_mode(_NO_DENORMALS)
    try:
        yield
    finally:
        set_float_mode(mode)


def _mxcsr(builder: ir.IRBuilder, name: str, slot: ir.Value) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.sse.{name}")
    builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])


@intrinsic
def _swap_mode(typing: Any, mode: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        old, new = (cgutils.alloca_once_value(builder, args[0]) for _ in range(2))
        if _X86:
            _mxcsr(builder, "stmxcsr", old)
            _mxcsr(builder, "ldmxcsr", new)
        return builder.load(old)

    return types.int32(types.int32), emit


@kernel
def set_float_mode(mode: int) -> int:
    """Set this thread's floating-point mode and return the old one."""
    return _swap_mode(np.int32(mode))
