"""The tensor path in memory from NumPy, whose large pages are several times as quick to clear as torch's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.lexicalized import tensor
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.kernels.strided.recurrence import Recurrence


class HostPass(tensor.ScaledPass):
    def _zeros(self) -> Tensor:
        return torch.from_numpy(np.zeros((len(self.goal), self.recurrence.size)))


def inside_pass(weights: Weights, lengths: Tensor, backend: Any, recurrence: Recurrence) -> Pass:
    return tensor.inside_pass(weights, lengths, backend, recurrence, HostPass)
