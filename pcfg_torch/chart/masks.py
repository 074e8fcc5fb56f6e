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
_TOO_HEAVY = 2.0**32  # and a float64 under six
_LEAST_MASK = 2.0**26  # of those that are lightened together with one that is too heavy
_LIGHTEST = 2.0**20  # still outweighs any sum of ordinary weights, and leaves float64 nine decimals
_RATIO = 2.0**8  # by which a lightened mask outweighs all that is lighter


def outweighed(totals: Tensor, weights: Weights) -> Tensor | None:
    """The sentences, if any, whose log Z may hold a mask. A sum of masks may have overflowed to -inf."""
    rows = [row for row, total in enumerate(totals.tolist()) if total < -HEAVY or HEAVY < total < inf]
    if not rows or all(size <= HEAVY for size in largest_finite(weights).values()):
        return None
    return torch.tensor(rows, device="cpu")


def lightened(weights: Weights) -> Weights:
    """The same distribution in float64, with the same gradients.

    Heavy weights of about one size are one mask plus lighter weights, and keep their differences.
    """
    plain = {name: weight.detach().double() for name, weight in weights.items()}
    heavy = {name: (weight.abs() > _LEAST_MASK) & weight.isfinite() for name, weight in plain.items()}
    sizes, places = torch.cat([plain[name][heavy[name]].abs() for name in plain]).unique(return_inverse=True)
    if not len(sizes) or sizes[-1] <= _TOO_HEAVY:
        return {name: weight.double() for name, weight in weights.items()}
    first = sizes.diff(prepend=sizes[:1] * 0) > sizes / 16
    masks, mask_of = sizes[first], first.cumsum(0) - 1
    others = {name: weight.masked_fill(heavy[name], 0).nan_to_num(0, 0, 0) for name, weight in plain.items()}
    rest = max(float((sizes - masks[mask_of]).max()), *largest_finite(others).values())
    lightest = masks[:1].clamp(max=max(_LIGHTEST, _RATIO * rest))
    ratios = torch.cat([lightest, (masks[1:] / masks[:-1]).clamp(max=_RATIO)])
    lighter = (ratios.cumprod(0)[mask_of] + (sizes - masks[mask_of]))[places]
    found = {}
    for name, own in zip(plain, lighter.split([int(each.sum()) for each in heavy.values()]), strict=True):
        light = plain[name].masked_scatter(heavy[name], own).copysign(plain[name])
        found[name] = torch.where(heavy[name], light + (weights[name] - plain[name]), weights[name])
    return found


def restored(light: Tensor, heavy: Tensor, totals: Tensor) -> Tensor:
    """A difference from log Z that holds a mask of its own has its true size under the masks as given."""
    return torch.where((heavy - light).abs() > 2.0**-16 * totals.abs(), heavy, light)
