"""Finite masks, such as -1e9 or `finfo.min`.

One that some structure avoids acts as -inf does. One that every structure pays leaves the distribution as it was,
but rounds the other weights out of every sum. Such sentences are answered in float64, with lighter masks.
"""

from math import inf

import torch
from torch import Tensor

from pcfg_torch.chart.inputs import largest_finite
from pcfg_torch.kernels.passes import Weights

HEAVY = 2.0**12  # beyond this size, a float32 has under four decimals
_LIGHTEST = 2.0**20  # still outweighs any sum of ordinary weights, and leaves float64 nine decimals
_MOST_RATIO = 2.0**8  # of one mask to the next lighter one


def outweighed(totals: Tensor, weights: Weights) -> Tensor | None:
    """The sentences, if any, whose log Z may hold a mask. A sum of masks may have overflowed to -inf."""
    rows = [row for row, total in enumerate(totals.tolist()) if total < -HEAVY or HEAVY < total < inf]
    if not rows or all(size <= HEAVY for size in largest_finite(weights).values()):
        return None
    return torch.tensor(rows, device="cpu")


def lightened(weights: Weights) -> Weights:
    """The same distribution in float64, with the same gradients.

    Heavy weights that lie close together are one mask plus ordinary weights, and keep their differences.
    """
    plain = {name: weight.detach().double() for name, weight in weights.items()}
    heavy = {name: (weight.abs() > HEAVY) & weight.isfinite() for name, weight in plain.items()}
    sizes, places = torch.cat([plain[name][heavy[name]].abs() for name in plain]).unique(return_inverse=True)
    first = sizes.diff(prepend=sizes[:1] * 0) > HEAVY
    masks, mask_of = sizes[first], first.cumsum(0) - 1
    ratios = torch.cat([masks[:1].clamp(max=_LIGHTEST), (masks[1:] / masks[:-1]).clamp(max=_MOST_RATIO)])
    if not len(masks) or (masks[0] <= _LIGHTEST and (ratios[1:] < _MOST_RATIO).all()):
        return {name: weight.double() for name, weight in weights.items()}
    lighter = (ratios.cumprod(0)[mask_of] + (sizes - masks[mask_of]))[places]
    found = {}
    for name, own in zip(plain, lighter.split([int(each.sum()) for each in heavy.values()]), strict=True):
        light = plain[name].masked_scatter(heavy[name], own).copysign(plain[name])
        found[name] = torch.where(heavy[name], light + (weights[name] - plain[name]), weights[name])
    return found


def restored(light: Tensor, heavy: Tensor, totals: Tensor) -> Tensor:
    """A difference from log Z that holds a mask of its own has its true size under the masks as given."""
    return torch.where((heavy - light).abs() > 2.0**-16 * totals.abs(), heavy, light)
