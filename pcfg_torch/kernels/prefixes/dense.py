"""Dense rules on a CPU, straight from the scaled cells of the inside pass, with one scale for each position.

No factor exceeds 1, so underflow takes next to nothing from a sum. The guard vouches for sums far above that.
"""

from math import exp, inf, log

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.dense.cpu import DenseCpuPass
from pcfg_torch.kernels.passes import Pass
from pcfg_torch.kernels.prefixes.forms import Forward
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, kernel, rows_by_thread, without_denormals
from pcfg_torch.kernels.runtime.simd import padded, pointer
from pcfg_torch.kernels.runtime.small_gemm import gemm
from pcfg_torch.kernels.scaled import scaled

_GROUP = 24  # sentences that share one reading of the rules
_LN2 = log(2)


def dense_forward(
    inside: Pass | None, corners: Float[Tensor, "S S"], first: Float[Tensor, " S"]
) -> Forward | None:
    if not isinstance(inside, DenseCpuPass):
        return None
    words, lengths, size = inside.inputs["words"], inside.values.batch.lengths, inside.size
    (batch, longest, _), symbols, limits = words.shape, len(first), torch.finfo(words.dtype)
    spare = padded(symbols, words.itemsize) - symbols
    possible = (corners[inside.binary[0].amax((0, 1)) > -inf] > -inf).any(0)
    rules = pad((inside.binary[0] - inside.peaks).exp_(), (0, spare, 0, spare)).flatten(0, 1)
    (corners, corners_peak), (start, start_peak) = scaled(corners, 2), scaled(first, 1)
    corners = pad(corners.to(rules), (0, spare))

    values, scales = words.new_zeros(batch, longest + 1, symbols), first.new_zeros(batch, longest + 1)
    values[:, 0] = start
    cells, exponents = inside.values.tables[:2]
    arrays = cells, exponents, *map(array, (words, rules, corners, values, scales))
    with without_denormals():
        in_parallel(lambda rows: _fill(rows, lengths, *arrays, float(corners_peak)), rows_by_thread(lengths))

    # The scales of the words and of the rules are the same in every term of a sum.
    ends, word_peaks = torch.arange(longest + 1, device="cpu"), pad(inside.word_peaks.cumsum(1), (1, 0))
    scales += word_peaks + ends * inside.rule_peak + start_peak
    within = ends <= inside.lengths[:, None]
    floor = limits.tiny / limits.eps * size * symbols**2 * longest
    doubtful = inside.near_underflow | ((values[:, 1:, possible] > floor).all(2) < within[:, 1:]).any(1)
    doubtful |= ((start < floor) & (first > -inf)).any()

    wholes, last = first.new_full((batch, longest, symbols), -inf), lengths.max() + 1
    tops = torch.from_numpy(cells[:, 0, 2:last, :size]).masked_fill(~within[:, 2:last, None], 1)
    levels = torch.from_numpy(exponents[:, 0, 2:last]) * _LN2 + word_peaks[:, 2:last]
    wholes[:, 1 : last - 1, :size] = tops.log() + (levels + ends[1 : last - 1] * inside.rule_peak)[..., None]
    wholes[:, 0, size:] = inside.emissions[:, 0]
    doubtful |= (tops < floor).flatten(1).any(1)
    beyond = ~within[..., None]
    forward = (
        values.masked_fill_(beyond, 1).log_().double().add_(scales[..., None]).masked_fill_(beyond, -inf)
    )
    return Forward(forward, wholes.masked_fill_(beyond[:, 1:], -inf), doubtful)


@kernel
def _fill(
    rows: np.ndarray,
    lengths: np.ndarray,
    cells: np.ndarray,
    exponents: np.ndarray,
    words: np.ndarray,
    rules: np.ndarray,
    corners: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    corners_peak: float,
) -> None:
    """`rules` are [parent × left, right], with children padded to W. Sentences come longest first."""
    (S, W), (_, edges, _, P), N = corners.shape, cells.shape, len(rules) // corners.shape[1]
    parents, levels = np.empty((_GROUP, edges, N), rules.dtype), np.empty((_GROUP, edges))  # with a peak of 1
    weighted, pairs = np.empty((edges, N), rules.dtype), np.empty((_GROUP, N, W), rules.dtype)
    rights, starting = np.empty((_GROUP, W), rules.dtype), np.empty((_GROUP, W), rules.dtype)
    for first in range(0, len(rows), _GROUP):
        count = min(_GROUP, len(rows) - first)
        for k in range(1, lengths[rows[first]] + 1):
            while lengths[rows[first + count - 1]] < k:
                count -= 1
            for g in range(count):
                row, top = rows[first + g], np.finfo(rules.dtype).tiny
                for a in range(N):
                    top = max(top, values[row, k - 1, a])
                for a in range(N):
                    parents[g, k - 1, a] = values[row, k - 1, a] / top
                peak = levels[g, k - 1] = scales[row, k - 1] + log(top)
                for i in range(k - 1):
                    peak = max(peak, levels[g, i] + exponents[row, i, k] * _LN2)
                for i in range(k - 1):
                    weight = exp(levels[g, i] + exponents[row, i, k] * _LN2 - peak)
                    for a in range(N):
                        weighted[i, a] = parents[g, i, a] * weight
                pairs[g] = 0
                column = pointer(cells) + (row * edges * edges + k) * P, edges * P
                gemm((N, k - 1, P), (pointer(weighted), 1, N), column, (pointer(pairs[g]), W), False)
                weight, scales[row, k] = exp(levels[g, k - 1] - peak), peak + corners_peak
                for a in range(N):
                    share, out, word = (
                        rules.dtype.type(parents[g, k - 1, a] * weight),
                        pairs[g, a, N:],
                        words[row, k - 1],
                    )
                    for t in range(S - N):
                        out[t] = share * word[t]
            gemm(
                (count, N * W, W),
                (pointer(pairs), N * W, 1),
                (pointer(rules), W),
                (pointer(rights), W),
                False,
            )
            gemm((count, S, W), (pointer(rights), W, 1), (pointer(corners), W), (pointer(starting), W), False)
            for g in range(count):
                for symbol in range(S):
                    values[rows[first + g], k, symbol] = starting[g, symbol]
