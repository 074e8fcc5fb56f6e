"""The little that training needs of torch.distributed. With one process, everything here does nothing."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from pcfg_torch.storage.models import find_device


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def process_group(device_name: str) -> Iterator[torch.device]:
    """Join the processes that torchrun started, if it did, and give this one's device."""
    device = find_device(device_name)
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if launched and device.type == "cuda":
        device = find_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        torch.cuda.set_device(device)
    if not launched or dist.is_initialized():
        yield device
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def add_up(numbers: Sequence[float]) -> list[float]:
    """Each number summed over the processes. It also serves as a barrier."""
    if world_size() == 1:
        return list(numbers)
    totals = torch.tensor(numbers, dtype=torch.float64, device=_device())
    dist.all_reduce(totals)
    return totals.tolist()


def add_up_gradients(model: nn.Module) -> None:
    """Sum gradients, or counts, over the processes; one that saw no data adds zeros."""
    if world_size() == 1:
        return
    parameters = list(model.parameters())
    holders = add_up([parameter.grad is not None for parameter in parameters])
    for parameter, held in zip(parameters, holders, strict=True):
        if held:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            dist.all_reduce(parameter.grad)


def share_parameters(model: nn.Module) -> None:
    """Give every process the first one's parameters."""
    if world_size() > 1:
        for parameter in model.parameters():
            dist.broadcast(parameter.data, 0)


def share_json(value: Any) -> Any:
    """Give every process the first one's value."""
    if world_size() == 1:
        return value
    text = json.dumps(value).encode() if rank() == 0 else b""
    (size,) = add_up([len(text)])
    buffer = torch.tensor(list(text.ljust(int(size))), dtype=torch.uint8, device=_device())
    dist.broadcast(buffer, 0)
    return json.loads(bytes(buffer.tolist()))


def _device() -> str:
    return "cuda" if dist.get_backend() == "nccl" else "cpu"
