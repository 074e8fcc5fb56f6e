"""The dense grammar on a CPU: each thread takes whole sentences, so that their cells stay in its cache."""

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.dense import loops
from pcfg_torch.kernels.dense.layout import Batch, Counts, Scratch, Sizes, Tables
from pcfg_torch.kernels.dense.slope_cpu import CpuDenseStep
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, deal, in_parallel, without_denormals, workspace
from pcfg_torch.kernels.scaled import ScaledPass, with_batch
from pcfg_torch.kernels.splits import resized
from pcfg_torch.kernels.width_pass import WidthSlope

#: Each thread keeps a copy of the rules; larger grammars go through whole-batch GEMMs.
MOST_RULES_IN_CACHE = 2**23


class DenseCpuPass(ScaledPass):
    def __init__(self, weights: Weights, lengths: Tensor, backend: Backend) -> None:
        binary = with_batch(weights["binary"], 3)
        self.grammars, size, symbols, _ = binary.shape
        self.binary = binary[:1] if binary.stride(0) == 0 else binary
        self.peaks = self.binary.amax((1, 2, 3)).nan_to_num_(torch.nan, neginf=0)
        self.sizes, self.posts = Sizes.of(size, symbols - size, binary.itemsize), int(lengths.max()) + 1
        with without_denormals():
            super().__init__(weights, lengths, backend, size, self.peaks.double(), symbols**2)

    def _inside(self) -> tuple[Tensor, Tensor]:
        words = self.inputs["words"]
        spans = self.inputs.get("spans", words.new_empty(0, 0, 0, dtype=torch.float64))
        labels = self.inputs.get("labels", words.new_empty(0, 0, 0, 0))
        inputs = self.binary, self.peaks, words, self.inputs["root"], spans, labels, self.lengths
        self.batch = Batch(*map(array, inputs))
        self.tables = self._fill(0.0, self.batch.lengths > 1)
        return torch.from_numpy(self.tables.totals), torch.from_numpy(self.tables.faintest)

    def _upper_bound(self, floor: float, wanted: Tensor) -> Tensor:
        return torch.from_numpy(self._fill(floor, wanted.numpy()).totals)

    def _fill(self, floor: float, wanted: np.ndarray) -> Tables:
        spans = len(wanted), self.posts, self.posts
        cells = self.binary.new_empty(*spans, self.sizes.P).numpy()  # torch aligns its memory
        tables = Tables(
            cells, np.empty(spans), np.empty(spans), np.full(len(wanted), -np.inf), np.ones(len(wanted))
        )

        def run(rows: np.ndarray) -> None:
            with workspace(cells.dtype, **self.sizes.scratch(self.posts, outside=False)) as scratch:
                loops.inside(rows, self.sizes, self.batch, tables, Scratch(**scratch), floor)

        in_parallel(run, deal(self.batch.lengths, wanted))
        return tables

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        batch, seeds, shared = self.batch, array(seed), self.grammars == 1
        shares = deal(batch.lengths, seeds != 0)
        copies = ("binary" in names) * (len(shares) if shared else self.grammars)
        counts = Counts(
            binary=seed.new_empty(copies, *batch.binary.shape[1:]).numpy(),
            words=np.zeros_like(batch.words),
            root=np.zeros_like(batch.root),
            nodes=np.zeros((*batch.spans.shape, self.size), seeds.dtype),
        )
        if copies:
            counts.binary[[not len(rows) for rows in shares] if shared else seeds == 0] = 0

        def run(thread: int) -> None:
            with workspace(seeds.dtype, **self.sizes.scratch(self.posts, outside=True)) as scratch:
                arguments = self.sizes, batch, self.tables, Scratch(**scratch), seeds, counts
                loops.outside(shares[thread], *arguments, thread if shared else -1)

        with without_denormals():
            in_parallel(run, range(len(shares)))
        return {name: torch.from_numpy(count) for name, count in counts._asdict().items()}

    def _cells(self) -> tuple[Tensor, Tensor]:
        edges = self.emissions.shape[1] + 1
        cells, exponents = (
            resized(torch.from_numpy(each), edges, 2) for each in (self.tables.cells, self.tables.exponents)
        )
        return cells[..., : self.size], exponents * math.log(2)

    def along(self, tangents: Weights) -> WidthSlope:
        rules = (self.binary - self.peaks[:, None, None, None]).exp_().expand(self.grammars, -1, -1, -1)
        return WidthSlope(self, CpuDenseStep, {"binary": rules}, tangents)


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend) -> DenseCpuPass | None:
    fits = weights["binary"].shape[-3:].numel() <= MOST_RULES_IN_CACHE
    return DenseCpuPass(weights, lengths, backend) if fits else None
