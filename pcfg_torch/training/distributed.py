"""The little that training needs of torch.distributed. With one process, everything here does nothing."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pcfg_torch.errors import InputError
from pcfg_torch.storage.models import find_device

# The others wait while the first process scores, however long that takes; torchrun ends them if it dies.
_PATIENCE = timedelta(days=20)
_group: Any = None  # Training's own, since the caller may have set up the default one with any timeout.


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def process_group(device_name: str) -> Iterator[torch.device]:
    """Join the processes that torchrun started, if it did, and give this one's device."""
    global _group
    device = find_device(device_name)
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if launched and device.type == "cuda":
        device = find_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        torch.cuda.set_device(device)
    with ExitStack() as stack:
        if launched and not dist.is_initialized():
            # Optimizers import this module, whose default arguments hold any group that exists by then. That
            # group's threads would outlive it, and abort Python if one freed a tensor during the exit.
            import_module("torch.distributed.nn")
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        if world_size() > 1 and _group is None:
            _group = dist.new_group(timeout=_PATIENCE)
            stack.callback(_leave_group)
        yield device


def _leave_group() -> None:
    global _group
    dist.destroy_process_group(_group)
    _group = None


def add_up(numbers: Sequence[float]) -> list[float]:
    """Each number summed over the processes."""
    if world_size() == 1:
        return list(numbers)
    totals = torch.tensor(numbers, dtype=torch.float64, device=_device())
    dist.all_reduce(totals, group=_group)
    return totals.tolist()


def gather(value: Any) -> list[Any]:
    """Every process's value, in order."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value, group=_group)
    return values


def wait_for_all() -> None:
    add_up([0])


def add_up_gradients(model: nn.Module) -> None:
    """Sum gradients, or counts, over the processes. A parameter that none of them used keeps no gradient."""
    if world_size() == 1:
        return
    parameters, sums = list(model.parameters()), []
    holders = add_up([parameter.grad is not None for parameter in parameters])
    for parameter, held in zip(parameters, holders, strict=True):
        if held:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            sums.append(dist.all_reduce(parameter.grad, group=_group, async_op=True))
    for pending in sums:
        pending.wait()


def share_tensors(tensors: Iterable[Tensor]) -> None:
    """Give every process the first one's values."""
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor.data, 0, group=_group)


def share_json(value: Any) -> Any:
    """Give every process the first one's value."""
    if world_size() == 1:
        return value
    text = json.dumps(value).encode() if rank() == 0 else b""
    (size,) = add_up([len(text)])
    buffer = torch.tensor(list(text.ljust(int(size))), dtype=torch.uint8, device=_device())
    share_tensors([buffer])
    return json.loads(bytes(buffer.tolist()))


def in_first(action: Callable[[], object]) -> None:
    """Act in the first process while the others wait. Bad input there stops them all."""
    try:
        if rank() == 0:
            action()
    except InputError as error:
        share_json([error.reason, error.file, error.line])
        raise
    if failure := share_json(None):
        raise InputError(*failure)


def _device() -> str:
    """One that the group can send from. Its backend's name need not say: it may be "cuda:nccl", or "undefined"."""
    devices = [pair.partition(":")[0] for pair in dist.get_backend_config(_group).split(",")]
    return "cpu" if "cpu" in devices else devices[0]
