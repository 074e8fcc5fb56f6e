"""Trying backends in another process, since a faulty kernel may crash or hang, or spoil its CUDA context."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from math import inf, log
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch
from torch import Tensor

from pcfg_torch.chart.self_check.workloads import Size, Workload
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend

Kind = Callable[[Size], Workload]

_TOLERANCE = {"full": 1e-3, "tf32": 2e-2, "bfloat16": 1e-1}  # by the precision of matrix products
_TIMED_RUNS, _TIMED_SECONDS = 10, 0.3


class Result(NamedTuple):
    """Errors are against the reference in float64, as fractions of its largest value."""

    kind: str
    backend: str
    failure: str | None = None
    paths: tuple[str, ...] = ()
    forward_error: float | None = None
    backward_error: float | None = None
    seconds: float = inf


def backends_for(device: torch.device) -> list[str]:
    """The reference, and every exact backend that can run on the device."""
    names = ["reference", "auto", "tensor"] if device.type == "cpu" else ["reference", "tensor"]
    if find_spec("triton") and (device.type == "cuda" or import_module("triton").knobs.runtime.interpret):
        names.append("triton")
    return names + [f"{name}+graphs" for name in names[1:] if device.type == "cuda"]


def fastest(results: Sequence[Result]) -> str | None:
    """Of the backends that never failed, the one with the least geometric mean of times."""
    failed = {each.backend for each in results if each.failure}
    sound = [each.backend for each in results if each.backend not in failed]
    return min(
        sound, key=lambda name: sum(log(r.seconds) for r in results if r.backend == name), default=None
    )


def try_all(
    kinds: Iterable[Kind], backends: Sequence[str], device: torch.device, size: Size, timeout: float
) -> Iterator[Result]:
    """Each kind on each backend. A process serves until a trial fails in it."""
    waiting = [(kind, backend) for kind in kinds for backend in backends]
    context = multiprocessing.get_context("spawn")
    while waiting:
        results, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_serve, args=(theirs, list(waiting), device, size), daemon=True)
        worker.start()
        theirs.close()
        try:
            while waiting:
                kind, backend = waiting.pop(0)
                result = Result(kind.__name__, backend, f"no answer in {timeout:g} s")
                try:
                    result = results.recv() if results.poll(timeout) else result
                except EOFError:
                    worker.join()
                    result = result._replace(failure=f"crashed ({_ending(worker.exitcode or 0)})")
                yield result
                if result.failure:
                    break
        finally:
            worker.kill()
            worker.join()
            results.close()


def try_one(kind: Kind, backend: str, device: torch.device, size: Size) -> Result:
    """Log Z and its gradients in float32, in this process."""
    workload = kind(size)
    # A first run on other weights compiles and captures, and shows up a graph that ignores its inputs.
    _run(workload, _weights(workload, 0, device, torch.float32), size, backend)
    weights = _weights(workload, 1, device, torch.float32)
    times: list[float] = []
    with dispatch.recording() as paths:
        while not times or (len(times) < _TIMED_RUNS and sum(times) < _TIMED_SECONDS):
            started = time.perf_counter()
            found = _run(workload, weights, size, backend)
            found[-1].sum().item()  # waits for the device
            times.append(time.perf_counter() - started)
    errors = torch.stack(list(map(_error, found, _expected(kind, device, size)))).nan_to_num(inf, inf)
    failure = None
    if errors.max() > _TOLERANCE[Backend.parse(backend).products]:
        failure = "disagrees"
    elif workload.chart(*weights, lengths=size.lengths(), backend=backend).recomputed.any():
        failure = "the guard had to redo ordinary sentences"
    forward, backward = float(errors[0]), float(errors[1:].max())
    return Result(kind.__name__, backend, failure, tuple(sorted(paths)), forward, backward, min(times))


def _serve(results: Connection, trials: Sequence[tuple[Kind, str]], device: torch.device, size: Size) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    for kind, backend in trials:
        try:
            result = try_one(kind, backend, device, size)
        except Exception as error:
            result = Result(
                kind.__name__, backend, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            )
        results.send(result)


def _ending(code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit status {code}"


def _weights(workload: Workload, seed: int, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    drawn = (torch.randn(shape, generator=generator) for shape in workload.shapes)
    return [weight.to(device, dtype).requires_grad_() for weight in drawn]


def _run(workload: Workload, weights: list[Tensor], size: Size, backend: str) -> list[Tensor]:
    """Log Z, then each weight's gradient."""
    log_partition = workload.chart(*weights, lengths=size.lengths(), backend=backend).log_partition
    seed = torch.linspace(1, 2, size.batch, dtype=log_partition.dtype, device=log_partition.device)
    return [log_partition.detach(), *torch.autograd.grad(log_partition, weights, seed)]


@cache
def _expected(kind: Kind, device: torch.device, size: Size) -> list[Tensor]:
    workload = kind(size)
    return _run(workload, _weights(workload, 1, device, torch.float64), size, "reference")


def _error(found: Tensor, expected: Tensor) -> Tensor:
    return ((found - expected).abs().max() / expected.abs().max()).cpu()
