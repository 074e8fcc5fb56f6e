"""What a path owes the chart. Passes run on detached weights, and know nothing of autograd."""

from collections.abc import Collection
from typing import Protocol

from torch import Tensor

Weights = dict[str, Tensor]


class Slope(Protocol):
    """A pass's derivative in one direction."""

    slope: Tensor  # [B] in float64: each sentence's expected counts times the tangents; 0 with no parse

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        """The gradient of `seed @ slope` for the named log-weights, tangents held fixed: a Hessian product."""
        ...


class Pass(Protocol):
    """A finished inside pass, holding what its outside pass needs.

    It may also have `along(tangents) -> Slope | None`, where `tangents` are finite tensors in the shapes of some
    of the weights. Without it, second derivatives come from the reference. `OPTIONS`, if it has them, are the
    options of a backend that it heeds.
    """

    log_partition: Tensor  # [B], in float64 where the pass knows more digits than the weights' type holds
    inexact: Tensor  # [B] on the CPU, true where the guard cannot vouch for the value

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        """The gradient of `seed @ log_partition` for the named log-weights. May be called again.

        `seed` has the weights' type, and is zero for sentences that are inexact or have no parse.
        """
        ...
