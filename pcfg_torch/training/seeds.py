"""Seeding torch for a run, on the CPU and every GPU, without disturbing the caller's random numbers."""

from contextlib import AbstractContextManager

import torch


def seed_all(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":  # The model's GPU need not be the current one.
        torch.cuda.manual_seed_all(seed)


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Afterwards, every generator that `seed_all` touches is as it was."""
    gpus = range(torch.cuda.device_count()) if device.type == "cuda" else []
    return torch.random.fork_rng(gpus, device_type="cuda")
