"""Any recurrence in one launch: a program takes a sentence through all the steps, with barriers between them.

Steps that do not read each other's cells make one stage. A stage with much work gets a launch of its own, in which
several programs share a sentence. Numbers are float64 logs, as in `tensor`. Not yet run on a GPU.
"""

from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.recurrence import programs
from pcfg_torch.kernels.recurrence.buffer import Buffer
from pcfg_torch.kernels.recurrence.listing import Derivations, Listing, is_small, kept_if_small, on_device
from pcfg_torch.kernels.recurrence.tensor import LogPass
from pcfg_torch.kernels.recurrence.walks import Walk, Walker
from pcfg_torch.recurrence import Recurrence

_WORTH_A_LAUNCH = 32  # tiles
_ENOUGH_PROGRAMS = 1024  # to fill a GPU


class _Plan(NamedTuple):
    listing: Listing[Tensor]
    stages: Tensor  # (first row, last row + 1, most terms)
    launches: list[tuple[int, int, int]]  # (first stage, last stage + 1, most programs a sentence)


def _depths(recurrence: Recurrence) -> list[int]:
    """For each step, a number above those of all the steps that it reads from."""
    if not is_small(recurrence):  # its steps are large, and gain nothing by merging
        return list(range(len(recurrence.steps)))
    by_cell, depths = np.zeros(recurrence.size, np.int32), []
    for step in recurrence.steps:
        depths.append(1 + int(max(step.view(window, by_cell).max() for window in (step.left, step.right))))
        step.view(step.target, by_cell)[...] = depths[-1]
    return depths


@kept_if_small
def _plan(recurrence: Recurrence, device: torch.device) -> _Plan:
    keys = [
        (depth, programs.tile(step.terms))
        for depth, step in zip(_depths(recurrence), recurrence.steps, strict=True)
    ]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    stages: list[tuple[int, int, int]] = []
    launches: list[tuple[int, int, int]] = []
    row = 0
    for (_, (tile_rows, tile_terms)), numbers in groupby(order, keys.__getitem__):
        steps = [recurrence.steps[number] for number in numbers]
        rows, terms = sum(step.rows for step in steps), max(step.terms for step in steps)
        tiles = -(-rows // tile_rows)
        shared_by = tiles if tiles * -(-terms // tile_terms) >= _WORTH_A_LAUNCH else 1
        first = launches.pop()[0] if launches and launches[-1][2] == shared_by == 1 else len(stages)
        stages.append((row, row := row + rows, terms))
        launches.append((first, len(stages), shared_by))
    listing = on_device(recurrence, [recurrence.steps[number] for number in order], device)
    return _Plan(listing, torch.from_numpy(np.array(stages, np.int32)).to(device), launches)


class TritonPass(LogPass):
    def walker(self) -> Walker:
        return Walker(descend, self.plan.listing, self.values.cells, self.lengths[:, 0], self.recurrence)

    def _fill(self, best: bool) -> None:
        self.plan = _plan(self.recurrence, self.lengths.device)
        self._launch(programs.MAXIMA if best else programs.SUMS)

    def _push(self, slopes: Buffer) -> None:
        self._launch(programs.SLOPES, slopes)

    def _share_out(
        self, names: Collection[str], counts: Buffer, slopes: Buffer | None, changes: Buffer
    ) -> None:
        if torch.are_deterministic_algorithms_enabled():  # atomic sums come in any order
            return super()._share_out(names, counts, slopes, changes)
        self._launch(
            programs.COUNTS if slopes is None else programs.CHANGES, slopes or counts, counts, changes
        )

    def _launch(self, work: int, *buffers: Buffer) -> None:
        (listing, stages, launches), (batch, size) = self.plan, self.values.cells.shape
        cells = [buffer.cells for buffer in (self.values, *buffers, *[self.values] * 3)[:4]]
        with torch.cuda.device_of(stages):
            for first, last, shared_by in launches[:: -1 if work >= programs.COUNTS else 1]:
                grid = batch, min(shared_by, -(-_ENOUGH_PROGRAMS // batch))
                programs.pass_kernel[grid](
                    *cells,
                    listing.rows,
                    listing.terms,
                    stages,
                    first,
                    last,
                    size,
                    work,
                    num_warps=programs.WARPS,
                )


def descend(listing: Listing[Tensor], values: Tensor, walk: Walk) -> None:
    drawing, ranking = walk.uniforms is not None, walk.losses is not None
    tensors = [values if each is None else each for each in walk]
    with torch.cuda.device_of(values):
        programs.descend_kernel[(len(walk.cells),)](
            values, *listing[:3], *tensors, values.shape[1], walk.cells.shape[1], drawing, ranking
        )


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend, recurrence: Recurrence) -> TritonPass:
    return TritonPass(weights, lengths, recurrence)


def ranked(weights: Weights, lengths: Tensor, recurrence: Recurrence, k: int) -> Derivations:
    return TritonPass(weights, lengths, recurrence, best=True).walker().ranked(k)


def drawn(weights: Weights, lengths: Tensor, recurrence: Recurrence, k: int, seed: int) -> Derivations:
    return TritonPass(weights, lengths, recurrence).walker().drawn(k, seed)
