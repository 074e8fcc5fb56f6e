"""The forward weights on any device: the recurrence itself, with one wait for the whole batch."""

import torch

from pcfg_torch.kernels.prefixes.forms import Forward, Job
from pcfg_torch.kernels.prefixes.products import deferred_doubts


def forward(job: Job) -> Forward | None:
    inside = job.inside()
    if inside.is_cpu:  # where a doubt is best settled at once
        return job.recurrence(inside)
    with deferred_doubts() as doubts:
        found = job.recurrence(inside)
    return None if doubts and torch.stack(doubts).any() else found
