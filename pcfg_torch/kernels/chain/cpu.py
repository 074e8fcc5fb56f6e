"""Chains on a CPU: each thread takes whole sentences, and skips the states that cannot be reached."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.chain.tensor import SAFE, ChainPass, suits_gemms
from pcfg_torch.kernels.logs import LOWEST
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, kernel, rows_by_thread, without_denormals
from pcfg_torch.kernels.runtime.simd import exp, lanes, load, padded, pointer, splat, store
from pcfg_torch.kernels.scaled import scaled


class Chain(NamedTuple):
    steps: np.ndarray  # [rows, 1 or B, 1 or n - 1, state, T]
    linear: np.ndarray  # [1 or B, state, T]: the steps over their peak, or empty if each word has its own
    linear_peaks: np.ndarray
    emissions: np.ndarray
    lengths: np.ndarray
    table: np.ndarray


class Scratch(NamedTuple):
    """One position's steps. The last axis is the new label, padded to whole vectors."""

    terms: np.ndarray  # [state, ...], each over the exponential of its peak; unset for unreachable states
    peaks: np.ndarray  # [rest, ...]
    sums: np.ndarray
    factors: np.ndarray  # [3, rest, ...]

    @classmethod
    def of(cls, states: int, labels: int) -> "Scratch":
        shape = states // labels, padded(labels, 8)
        return cls(np.zeros((states, shape[1])), np.zeros(shape), np.zeros(shape), np.zeros((3, *shape)))


@kernel
def _multiply(chain: Chain, row: int, before: np.ndarray, scratch: Scratch) -> bool:
    """Fill the scratch with one exponential a state, and say whether that was exact."""
    (terms, peaks, sums, _), own, peak = scratch, row % len(chain.linear), LOWEST
    linear, labels = chain.linear[own], chain.linear.shape[2]
    for old in range(len(before)):
        peak = max(peak, before[old])
    sums[:], peaks[:] = 0, peak + chain.linear_peaks[own]
    for old in range(len(before)):
        weight, rest = np.exp(before[old] - peak), old % len(sums)
        for new in range(labels):
            terms[old, new] = weight * linear[old, new]
            sums[rest, new] += weight * linear[old, new]
    exact = True
    for rest in range(len(sums)):
        for new in range(labels):
            exact &= sums[rest, new] > SAFE
    return exact


@kernel
def _sum(chain: Chain, row: int, position: int, scratch: Scratch) -> None:
    """Fill the scratch with the steps into a position."""
    (terms, peaks, sums, _), before = scratch, chain.table[0, row, position - 1]
    if chain.linear.size and _multiply(chain, row, before, scratch):
        return
    step = chain.steps[0, row % chain.steps.shape[1], (position - 1) % chain.steps.shape[2]]
    sums[:], peaks[:] = 0, LOWEST
    for old in range(len(before)):
        rest = old % len(sums)
        for new in range(step.shape[1] if before[old] != -np.inf else 0):
            terms[old, new] = before[old] + step[old, new]
            peaks[rest, new] = max(peaks[rest, new], terms[old, new])
    width, minus = terms.shape[1], splat(pointer(terms), -1.0)
    for old in range(len(before)):
        own, place = pointer(terms) + old * width, old % len(sums) * width
        for new in range(0, width if before[old] != -np.inf else 0, lanes(own)):
            term = exp(load(own + new) + minus * load(pointer(peaks) + (place + new)))
            store(own + new, term)
            store(pointer(sums) + (place + new), load(pointer(sums) + (place + new)) + term)


@kernel
def _inside(rows: np.ndarray, chain: Chain, scratch: Scratch) -> None:
    (terms, peaks, sums, factors), table, emissions = scratch, chain.table, chain.emissions
    dual, labels, means = len(table) > 1, emissions.shape[3], factors[0]
    for row in rows:
        for position in range(1, chain.lengths[row]):
            _sum(chain, row, position, scratch)
            if dual:
                tangents = chain.steps[1, row % chain.steps.shape[1], (position - 1) % chain.steps.shape[2]]
                means[:] = 0
                for old in range(len(terms)):
                    rest, mean = old % len(sums), table[1, row, position - 1, old]
                    for new in range(labels if table[0, row, position - 1, old] != -np.inf else 0):
                        means[rest, new] += terms[old, new] * (mean + tangents[old, new])
            for rest in range(len(sums)):
                for new in range(labels):
                    state, total, value = (
                        rest * labels + new,
                        sums[rest, new],
                        emissions[0, row, position, new],
                    )
                    if total != 0 and value != -np.inf:
                        table[0, row, position, state] = np.log(total) + peaks[rest, new] + value
                        if dual:
                            table[1, row, position, state] = (
                                means[rest, new] / total + emissions[1, row, position, new]
                            )


@kernel(fastmath={"reassoc"})
def _outside(rows: np.ndarray, chain: Chain, scratch: Scratch, counts: np.ndarray, out: np.ndarray) -> None:
    (terms, _, sums, factors), table, emissions = scratch, chain.table, chain.emissions
    dual, labels = len(table) > 1, emissions.shape[3]
    per_term, t_per_term, means = factors[0], factors[1], factors[2]
    for row in rows:
        for position in range(chain.lengths[row] - 1, 0, -1):
            _sum(chain, row, position, scratch)
            for rest in range(len(sums)):
                for new in range(labels):
                    state, share = rest * labels + new, 1 / max(sums[rest, new], SAFE)
                    per_term[rest, new] = counts[0, row, position, state] * share
                    t_per_term[rest, new] = counts[-1, row, position, state] * share
                    if dual:
                        means[rest, new] = table[1, row, position, state] - emissions[1, row, position, new]
            place = (position - 1) % chain.steps.shape[2]
            tangents = chain.steps[-1, row % chain.steps.shape[1], place]
            for old in range(len(terms)):
                if table[0, row, position - 1, old] == -np.inf:
                    continue
                rest, mean, count, tangent = old % len(sums), table[-1, row, position - 1, old], 0.0, 0.0
                if dual:
                    for new in range(labels):
                        own, deviation = (
                            terms[old, new] * per_term[rest, new],
                            mean + tangents[old, new] - means[rest, new],
                        )
                        terms[old, new] = terms[old, new] * t_per_term[rest, new] + own * deviation
                        count, tangent = count + own, tangent + terms[old, new]
                    counts[1, row, position - 1, old] = tangent
                else:
                    for new in range(labels):
                        terms[old, new] *= per_term[rest, new]
                        count += terms[old, new]
                counts[0, row, position - 1, old] = count
                for new in range(labels if out.size else 0):
                    out[row, place, old, new] += terms[old, new]


class ChainCpuPass(ChainPass):
    def _fill(self, first: Tensor) -> Tensor:
        table = first.new_zeros(*self.emissions.shape[:3], first.shape[-1])
        table[0], table[:, :, 0] = -torch.inf, first
        shared = self.steps[0, :, 0] if self.steps.shape[2] == 1 else first.new_empty(0, 1, 1)
        self.chain = Chain(*map(array, (self.steps, *scaled(shared, 2), self.emissions, self.lengths, table)))
        self._run(_inside)
        return table

    def _count(self, counts: Tensor, count_steps: bool) -> tuple[Tensor, Tensor]:
        steps = np.zeros((len(self.lengths) * count_steps, *self.steps.shape[2:]))
        self._run(_outside, counts.numpy(), steps)
        return counts, torch.from_numpy(steps)

    def _run(self, function: Callable[..., None], *arguments: np.ndarray) -> None:
        chain, sizes = self.chain, self.steps.shape[3:]
        with without_denormals():
            in_parallel(
                lambda rows: function(rows, chain, Scratch.of(*sizes), *arguments),
                rows_by_thread(chain.lengths),
            )


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend, order: int) -> ChainCpuPass | None:
    return None if suits_gemms(weights, order) else ChainCpuPass(weights, lengths, backend, order)
