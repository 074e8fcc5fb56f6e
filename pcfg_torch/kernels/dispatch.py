"""The one place that picks a path.

An operator is a folder here, and its paths are the modules `cpu`, `tensor` and `triton` that it has. A backend
names the paths to try, nearest first; where none serves, the chart runs its own recurrence, the reference.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from pcfg_torch.errors import InputError
from pcfg_torch.kernels.backend import Backend

Result = TypeVar("Result")

_default: ContextVar[str] = ContextVar("backend", default="auto")
_recorders: ContextVar[tuple[set[str], ...]] = ContextVar("recorders", default=())


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """The backend of every chart that this thread makes in the block, unless it names one other than "auto"."""
    Backend.parse(name)
    token = _default.set(name)
    try:
        yield
    finally:
        _default.reset(token)


def resolve(name: str) -> str:
    """The backend of a chart that asks for `name`."""
    return name if name != "auto" else _traced_default() if torch.compiler.is_compiling() else _default.get()


def _traced_default() -> str:
    return _default.get()


_traced_default._dynamo_marked_constant = True  # type: ignore[attr-defined]  # `assume_constant_result`, less its slow import


@contextmanager
def recording() -> Iterator[set[str]]:
    """Collects the paths that this thread's charts take in the block, such as "cpu" or "triton+graphs"."""
    taken: set[str] = set()
    token = _recorders.set((*_recorders.get(), taken))
    try:
        yield taken
    finally:
        _recorders.reset(token)


def record(path: str) -> None:
    for taken in _recorders.get():
        taken.add(path)


def paths(backend: Backend, device: torch.device) -> tuple[str, ...]:
    """The paths to try, nearest first."""
    if backend.path == "auto":
        return ("cpu", "tensor") if device.type == "cpu" else ("tensor",)
    return {"reference": (), "tensor": ("tensor",), "triton": ("triton", "tensor")}[backend.path]


def run(operator: str, entry: str, backend: Backend, like: Tensor, *arguments: Any) -> Any:
    """`entry(*arguments)` from the operator's nearest path for the device of `like`; None means the reference.

    A path that lacks the entry, or whose entry returns None, passes the work on to the next.
    """
    for path in paths(backend, like.device):
        function = getattr(_module(operator, path), entry, None)
        if function is not None and path == "triton":
            _require_triton(like.device)
        if function is not None and (result := function(*arguments)) is not None:
            record(backend.name_on(path, like.device, getattr(result, "OPTIONS", ())))
            return result
    record("reference")
    return None


def attempt(backend: Backend, tuned: Callable[[], Result | None]) -> Result | None:
    """Work that leads to `run`, and is not begun for a backend with no paths. None means the reference."""
    if (result := None if backend.path == "reference" else tuned()) is None:
        record("reference")
    return result


@cache
def _module(operator: str, path: str) -> ModuleType | None:
    name = f"{__package__}.{operator}.{path}"
    if find_spec(name) is None:
        return None
    if path == "triton" and find_spec("triton") is None:
        raise InputError("the backend triton needs the package triton; install it, or use the backend tensor")
    return import_module(name)


def _require_triton(device: torch.device) -> None:
    if device.type != "cuda" and not import_module("triton").knobs.runtime.interpret:
        raise InputError(
            f"the backend triton needs a CUDA device, not {device.type}; use the backend tensor, "
            "or set TRITON_INTERPRET=1 to run its kernels slowly in Python"
        )
