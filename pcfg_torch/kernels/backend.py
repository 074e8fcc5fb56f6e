"""The `backend` argument of a chart: which tuned path runs, and how exact its matrix products are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock, get_ident
from typing import NamedTuple

import torch
from torch import Tensor

_PATHS = ("auto", "reference", "tensor", "triton")
_PRODUCTS = ("tf32", "bfloat16")
_BUCKET = 4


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

    def name_on(self, path: str, device: torch.device) -> str:
        """A path with those of the options that act on this device."""
        cuda = device.type == "cuda"
        acting = {"graphs": self.graphs and cuda, "tf32": self.products == "tf32" and cuda}
        acting["bfloat16"] = self.products == "bfloat16"
        return "+".join([path, *(option for option, acts in acting.items() if acts)])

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
            return (a.bfloat16() @ b.bfloat16()).to(a.dtype)
        if self._products(a.dtype) == "tf32":
            with _cuda_products("tf32"):
                return a @ b
        return a @ b

    def add_matmul(self, sums: Tensor, a: Tensor, b: Tensor) -> None:
        """`sums += a @ b`, all with a first axis of 1 or all of B."""
        if self._products(a.dtype) != "full":
            sums += self.matmul(a, b)
        elif len(sums) == 1:
            sums[0].addmm_(a[0], b[0])
        else:
            sums.baddbmm_(a, b)


_lock = Lock()
_asked: dict[int, list[str]] = {}  # by thread, the nested precisions of its charts
_users_precision = "none"


@contextmanager
def _cuda_products(precision: str) -> Iterator[None]:
    """Torch has one setting for all threads: the strictest request holds, and the last to leave restores it."""
    global _users_precision
    settings, thread = torch.backends.cuda.matmul, get_ident()

    def settle() -> None:
        requests = {stack[-1] for stack in _asked.values()}
        settings.fp32_precision = "ieee" if "ieee" in requests else "tf32" if requests else _users_precision

    with _lock:
        if not _asked:
            _users_precision = settings.fp32_precision
        _asked.setdefault(thread, []).append(precision)
        settle()
    try:
        yield
    finally:
        with _lock:
            _asked[thread].pop()
            if not _asked[thread]:
                del _asked[thread]
            settle()


@contextmanager
def full_precision() -> Iterator[None]:
    """Whatever the surrounding network uses: no autocast, and no TF32."""
    with ExitStack() as stack:
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        if _asked.get(get_ident(), [None])[-1] != "ieee":
            stack.enter_context(_cuda_products("ieee"))
        yield
