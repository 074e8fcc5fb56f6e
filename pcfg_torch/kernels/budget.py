"""The one memory budget: how much work a device is given at once."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch

from pcfg_torch.corpus.batching import batch_by_length, chart_cells

CACHED_NUMBERS = 2**24  # for each thread of a CPU, which is no faster for larger batches
_DEFAULT_CPU_GB, _UNKNOWN_DEVICE_GB = 16.0, 4.0
_BYTES = 8  # for each number: float32, and as much again to spare


class Footprint(NamedTuple):
    """About how many numbers a query holds at its peak, for each of these."""

    span: int = 0
    word: int = 0
    sentence: int = 0
    headed_span: int = 0  # a span with a choice of any word
    batch: int = 0  # weights that are computed anew for every batch

    def of(self, length: int) -> int:
        """For one sentence."""
        spans = chart_cells(length)
        return max(1, self.sentence + length * self.word + spans * (self.span + length * self.headed_span))


def free_bytes(device: torch.device) -> float:
    """For a CPU, whose system would swap or kill before it refused, this is PCFG_MAX_CHART_GB."""
    if device.type == "cpu":
        return float(os.environ.get("PCFG_MAX_CHART_GB", _DEFAULT_CPU_GB)) * 1e9
    if device.type == "cuda":  # Torch reuses what it has reserved and let go.
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    return _UNKNOWN_DEVICE_GB * 1e9


def most_numbers(device: torch.device, shared: int = 0) -> int:
    """How many to work on at once, beside `shared` ones. A CPU takes enough to repay computing those."""
    fitting = free_bytes(device) / _BYTES - shared
    useful = CACHED_NUMBERS * torch.get_num_threads() + 2 * shared if device.type == "cpu" else fitting
    return max(1, int(min(fitting, useful)))


def batches(lengths: Sequence[int], footprint: Footprint, device: torch.device) -> list[list[int]]:
    """The indices of `lengths` in batches that suit the device, shortest first. One too large goes alone."""
    return batch_by_length(lengths, most_numbers(device, footprint.batch), cells=footprint.of)
