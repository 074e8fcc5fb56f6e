"""Dense rules on any device, as products of plain float64 numbers with one scale for each position.

No factor exceeds 1, so underflow takes under 1e-300 from a sum. The guard vouches for sums far above that.
"""

from math import inf

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

_FAINT = 1e-200


def dense_forward(
    inside: Float[Tensor, "batch start end S"],
    lengths: Int[Tensor, " batch"],
    first: Float[Tensor, " S"],
    binary: Float[Tensor, "N S S"],
    corners: Float[Tensor, "S S"],
) -> tuple[Float[Tensor, "batch n+1 S"], Bool[Tensor, " batch"]]:
    """The forward weights, and the sentences for which they are in doubt."""
    (batch, boundaries, _, symbols), n = inside.shape, len(binary)
    possible = ((binary > -inf).flatten(0, 1).any(0)[:, None] & (corners > -inf)).any(0)
    (binary, binary_peak), (corners, corners_peak) = _scaled(binary), _scaled(corners)
    over_phrase, over_word = binary[:, :n].flatten(0, 1), binary[:, n:].flatten(0, 1)
    values, scales = first.new_empty(batch, boundaries, symbols), first.new_empty(batch, boundaries, 1)
    values[:, 0], scales[:, 0] = _scaled(first)
    parents, levels = torch.empty_like(values[..., :n]), torch.empty_like(scales)  # with a peak of 1
    for k in range(1, boundaries):
        top = values[:, k - 1, :n].amax(1, keepdim=True).clamp_(min=_FAINT)
        parents[:, k - 1], levels[:, k - 1] = values[:, k - 1, :n] / top, scales[:, k - 1] + top.log()
        word = inside[:, k - 1, k, n:] + levels[:, k - 1]
        phrases = inside[:, :k, k, :n] + levels[:, :k]
        peak = torch.maximum(word.amax(1), phrases.amax((1, 2))).nan_to_num_(neginf=0.0)[:, None]
        pairs = parents[:, :k].mT @ phrases.sub_(peak[..., None]).exp_()
        with_word = parents[:, k - 1, :, None] * word.sub_(peak).exp_()[:, None]
        values[:, k] = torch.addmm(pairs.flatten(1) @ over_phrase, with_word.flatten(1), over_word) @ corners
        scales[:, k] = peak + (binary_peak + corners_peak)
    within = (torch.arange(1, boundaries, device="cpu") <= lengths[:, None]).to(values.device)
    faint = (((values[:, 1:] < _FAINT) & possible).any(2) & within).any(1)
    faint |= ((values[0, 0] < _FAINT) & (first > -inf)).any()
    return values.log_().add_(scales), faint


def _scaled(logs: Tensor) -> tuple[Tensor, Tensor]:
    peak = logs.max().nan_to_num(neginf=0.0)
    return (logs - peak).exp_(), peak
