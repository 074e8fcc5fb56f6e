"""The guard, which says when a pass on scaled numbers was exact.

Entries far below their cell's largest underflow, which can only lower a total. If some entry was small enough for
that to matter, the pass runs again with the most that could have been lost added to every entry. That can only
raise the total, so when the two agree the first was exact. The second run's numbers are used for nothing else.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def floor_of(dtype: torch.dtype, products: float) -> float:
    """The most that underflow can take from an entry that sums so many products of numbers up to 1."""
    return 4 * torch.finfo(dtype).tiny * products


def inexact(
    near_underflow: Tensor, totals: Tensor, raised: Callable[[], Tensor], slack: Tensor | float
) -> Tensor:
    """Those of the sentences `near_underflow`, on the CPU, whose log totals the second run moves beyond rounding."""
    if True not in near_underflow.tolist():
        return near_underflow
    return near_underflow & ~(raised() <= totals + slack).cpu()
