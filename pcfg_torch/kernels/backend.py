"""The `backend` argument of a chart: which tuned path runs, and how exact its matrix products are."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from threading import Lock, get_ident
from typing import Any, NamedTuple

import torch
from torch import Tensor

_PATHS = ("auto", "reference", "tensor", "triton")
_PRODUCTS = ("tf32", "bfloat16")
_BUCKET = 4


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """On CUDA, torch compiles a kernel for a batch of outer products, which needs a C compiler."""
    return a * b if a.shape[-1] == 1 else a @ b


class Backend(NamedTuple):
    path: str = "auto"
    graphs: bool = False
    products: str = "full"

    @classmethod
    def parse(cls, text: str) -> "Backend":
        """A path, then any options: "triton+graphs+tf32"."""
        path, *options = text.split("+")
        if (
            path not in _PATHS
            or (options and path not in _PATHS[2:])
            or set(options) - {"graphs", *_PRODUCTS}
        ):
            raise ValueError(
                f"backend must be one of {', '.join(_PATHS)}, the last two with any of +graphs, +tf32 and "
                f"+bfloat16; got {text!r}"
            )
        return cls(path, "graphs" in options, next((o for o in options if o in _PRODUCTS), "full"))

    def name_on(self, path: str, device: torch.device, heeded: Collection[str]) -> str:
        """A path with those of the options that it heeds, and that act on this device."""
        cuda = device.type == "cuda"
        acting = {"graphs": self.graphs and cuda, "tf32": self.products == "tf32" and cuda}
        acting["bfloat16"] = self.products == "bfloat16"
        return "+".join([path, *(option for option, acts in acting.items() if acts and option in heeded)])

    def bucket(self, length: int) -> int:
        """The length that a pass runs at: rounded up with graphs, so that like lengths share one."""
        return -(-length // _BUCKET) * _BUCKET if self.graphs else length

    def _products(self, dtype: torch.dtype) -> str:
        return self.products if dtype == torch.float32 else "full"  # the guard redoes sentences in float64

    def epsilon(self, dtype: torch.dtype) -> float:
        return {"tf32": 2.0**-10, "bfloat16": 2.0**-7}.get(self._products(dtype), torch.finfo(dtype).eps)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """[B, m, k] x [1 or B, k, n]"""
        b = b[0] if len(b) == 1 else b  # one GEMM for the whole batch
        if self._products(a.dtype) == "bfloat16":
            return matmul(a.bfloat16(), b.bfloat16()).to(a.dtype)
        if self._products(a.dtype) == "tf32":
            with _ON_CUDA.set_to("tf32"):
                return matmul(a, b)
        return matmul(a, b)

    def add_matmul(self, sums: Tensor, a: Tensor, b: Tensor) -> None:
        """`sums += a @ b`, all with a first axis of 1 or all of B."""
        if self._products(a.dtype) != "full":
            sums += self.matmul(a, b)
        elif len(sums) == 1:
            sums[0].addmm_(a[0], b[0])
        else:
            sums.baddbmm_(a, b)


class _Precision:
    """One of torch's settings for float32 products.

    It holds for all threads, so the strictest request counts, and the last to leave restores the user's.
    """

    def __init__(self, settings: Any) -> None:
        self.settings, self.lock, self.users = settings, Lock(), "none"
        self.asked: dict[int, list[str]] = {}  # by thread, the nested precisions of its charts

    def may_differ(self) -> bool:
        """From full precision, for this thread. On a GPU, another thread may ask for TF32 at any time."""
        if own := self.asked.get(get_ident()):
            return own[-1] != "ieee"
        racing = bool(self.asked) or (self is _ON_CUDA and torch.cuda.is_initialized())
        return racing or self.settings.fp32_precision not in ("none", "ieee")

    @contextmanager
    def set_to(self, precision: str) -> Iterator[None]:
        with self.lock:
            if not self.asked:
                self.users = self.settings.fp32_precision
            self.asked.setdefault(thread := get_ident(), []).append(precision)
            self._settle()
        try:
            yield
        finally:
            with self.lock:
                self.asked[thread].pop()
                if not self.asked[thread]:
                    del self.asked[thread]
                self._settle()

    def _settle(self) -> None:
        requests = {stack[-1] for stack in self.asked.values()}
        wanted = "ieee" if "ieee" in requests else "tf32" if requests else self.users
        if wanted == "ieee" and self.users == "none":  # which means the same
            wanted = "none"
        if self.settings.fp32_precision != wanted:
            # Reading gives the value inherited from a wider setting, which it must go on following.
            self.settings.fp32_precision = "none"
            if self.settings.fp32_precision != wanted:
                self.settings.fp32_precision = wanted


_ON_CUDA, _ON_CPU = _Precision(torch.backends.cuda.matmul), _Precision(torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]


def full_precision() -> AbstractContextManager[object]:
    """Whatever the surrounding network uses: no autocast, no TF32 and no bfloat16."""
    stack = None
    for device, precision in (("cpu", _ON_CPU), ("cuda", _ON_CUDA)):
        if torch.is_autocast_enabled(device):
            (stack := stack or ExitStack()).enter_context(torch.autocast(device, enabled=False))
        if precision.may_differ():
            (stack := stack or ExitStack()).enter_context(precision.set_to("ieee"))
    return stack or nullcontext()
