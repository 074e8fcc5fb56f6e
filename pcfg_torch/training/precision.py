"""Mixed precision for the network. Charts turn autocast off themselves; this keeps what they are given exact."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pcfg_torch.errors import InputError

_FIRST_SCALE = 2.0**10  # Below torch's, which would skip the first steps of a loss that is a sum over words.
_HALF = (torch.float16, torch.bfloat16)
_EXACT = {
    "log_softmax",
    "softmax",
    "logsumexp",
    "log_sigmoid",
    "softplus",
    "exp",
    "log",
    "log1p",
    "pow",
    "sum",
}


_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


def _widened(value: Any) -> Any:
    if isinstance(value, tuple):  # an LSTM's two states
        return tuple(map(_widened, value))
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALF else value


class _Float32Normalizers(TorchFunctionMode):
    """Autocast runs these in float32 only on CUDA. In bfloat16, a word's probability would be off by 3%."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        _: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "").removeprefix("special_")
        # Torch has none in half precision for many processors, and cuDNN's take float16 whatever autocast's type.
        if name in _RECURRENT:
            with torch.autocast(args[0].device.type, enabled=False):
                return func(*map(_widened, args), **(kwargs or {}))
        if name in _EXACT and args:
            args = (_widened(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))


def make_scaler(device: torch.device, dtype: str | None) -> torch.amp.GradScaler:
    """Small gradients vanish in float16 unless the loss is scaled up. For other types it does nothing."""
    if dtype and device.type not in ("cpu", "cuda"):  # Charts turn autocast off on these alone.
        raise InputError(f"training.mixed_precision works on cpu and cuda, not {device.type}; set it to null")
    return torch.amp.GradScaler(device.type, _FIRST_SCALE, enabled=dtype == "float16")


@contextmanager
def mixed_precision(device: torch.device, dtype: str | None) -> Iterator[None]:
    """Run products in `dtype`, if one is named, and normalizers and recurrent layers in float32."""
    with ExitStack() as stack:
        if dtype:
            stack.enter_context(torch.autocast(device.type, getattr(torch, dtype)))
            if device.type != "cuda" or dtype == "bfloat16":  # In float16 the loss is scaled.
                stack.enter_context(_Float32Normalizers())
        yield
