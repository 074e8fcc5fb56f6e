"""Time and peak memory of a piece of work, on a CPU or a GPU."""

import ctypes
import gc
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcfg_torch.kernels.runtime import cpu
from pcfg_torch.kernels.runtime.simd import pointer
from pcfg_torch.kernels.runtime.small_gemm import gemm


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds(work: Callable[[], Any], budget: float = 0.7) -> float:
    """The median of the runs that fit the budget, and of at least two. Warm the work up first."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < budget:
        _wait()
        start = time.perf_counter()
        work()
        _wait()
        times.append(time.perf_counter() - start)
    return statistics.median_low(times)


def with_peak_megabytes(work: Callable[[], Any], device: str) -> tuple[Any, float | None]:
    """The result, and how far the work raised the GPU's allocations or (on Linux) the resident memory."""
    gc.collect()
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return work(), (torch.cuda.max_memory_allocated() - before) / 1e6
    if sys.platform != "linux":
        return work(), None
    cpu.release_workspaces()  # so that they are counted
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    return work(), (_status("VmHWM") - before) / 1e6


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def processor(device: str = "cpu") -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    listing = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else []
    return f"{names[0] if names else platform.processor()}, {torch.get_num_threads()} thread(s)"


def gemm_rate(device: str) -> float:
    """Operations a second in float32 products: the better of torch's at a large size, and ours in the cache."""
    size = 2048 if device == "cpu" else 8192
    a = torch.rand(size, size, device=device)
    rate = 2 * size**3 / seconds(lambda: a @ a)
    if device != "cpu":
        return rate
    size, repeats, threads = 192, 200, torch.get_num_threads()
    operands = list(torch.rand(threads, 3, size, size).numpy())
    _multiply(operands[0], 1)
    work = partial(cpu.in_parallel, lambda own: _multiply(own, repeats), operands)
    taken = min(seconds(work, budget=0.2) for _ in range(5))  # A low rate would flatter us.
    return max(rate, 2 * size**3 * repeats * threads / taken)


@cpu.kernel
def _multiply(operands: np.ndarray, repeats: int) -> None:
    size, a, b, c = operands.shape[1], pointer(operands[0]), pointer(operands[1]), pointer(operands[2])
    for _ in range(repeats):
        gemm((size, size, size), (a, size, 1), (b, size), (c, size), False)
