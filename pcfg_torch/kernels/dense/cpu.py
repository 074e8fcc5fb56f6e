"""The dense grammar on a CPU: each thread takes whole sentences, so that their cells stay in its cache."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.dense import loops
from pcfg_torch.kernels.dense.layout import Batch, Counts, Scratch, Sizes, Tables, pack_rules, unpack_counts
from pcfg_torch.kernels.dense.slope_cpu import CpuDenseStep
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, rows_by_thread, without_denormals, workspace
from pcfg_torch.kernels.scaled import ScaledPass, with_batch
from pcfg_torch.kernels.splits import resized
from pcfg_torch.kernels.width_pass import WidthSlope

#: Each thread keeps its own counts of the rules; larger grammars go through whole-batch GEMMs.
MOST_RULES_IN_CACHE = 2**23
_WORTH_THREADS = 2**17  # rules to pack
_GROUP_WORDS = 64  # that share one reading of the rules


class DenseCpuPass(ScaledPass):
    def __init__(self, weights: Weights, lengths: Tensor, backend: Backend) -> None:
        binary = with_batch(weights["binary"], 3)
        self.grammars, size, symbols, _ = binary.shape
        self.binary = binary[:1] if binary.stride(0) == 0 else binary
        self.peaks = self.binary.amax((1, 2, 3)).nan_to_num_(torch.nan, neginf=0)
        longest = int(lengths.max())
        group = 1 if len(self.binary) > 1 else min(len(lengths), -(-_GROUP_WORDS // longest))
        self.sizes = Sizes.of(size, symbols - size, binary.itemsize, longest, group)
        with without_denormals():
            super().__init__(weights, lengths, backend, size, self.peaks.double(), symbols**2)

    def _inside(self) -> tuple[Tensor, Tensor]:
        words = self.inputs["words"]
        spans = self.inputs.get("spans", words.new_empty(0, 0, 0, dtype=torch.float64))
        labels = self.inputs.get("labels", words.new_empty(0, 0, 0, 0))
        inputs = self.binary, self.peaks, words, self.inputs["root"], spans, labels, self.lengths
        self.batch = Batch(*map(array, inputs))
        self.rules = self.binary.new_empty(
            self.sizes.rules * (len(self.binary) == 1)
        ).numpy()  # torch aligns it
        if self.rules.size:
            self._by_parents(pack_rules, self.batch.binary[0], self.batch.peaks[0], self.rules)
        self.tables = self._fill(0.0, self.batch.lengths > 1)
        return torch.from_numpy(self.tables.totals), torch.from_numpy(self.tables.least_entry)

    def _upper_bound(self, floor: float, wanted: Tensor) -> Tensor:
        return torch.from_numpy(self._fill(floor, wanted.numpy()).totals)

    def _by_parents(self, function: Callable[..., None], *arguments: Any) -> None:
        """Pack or unpack a shared grammar."""
        sizes = self.sizes
        threads = max(1, min(torch.get_num_threads(), sizes.rules // _WORTH_THREADS))

        def run(thread: int) -> None:
            parents = sizes.N * thread // threads, sizes.N * (thread + 1) // threads
            function(sizes, parents, np.empty((2, sizes.P, sizes.Q), self.rules.dtype), *arguments)

        in_parallel(run, range(threads))

    def _fill(self, floor: float, wanted: np.ndarray) -> Tables:
        sizes, spans = self.sizes, (len(wanted), self.sizes.edges, self.sizes.edges)
        cells = self.binary.new_empty(*spans, sizes.P).numpy()
        tables = Tables(cells, *np.empty((3, *spans)), np.full(len(wanted), -np.inf), np.ones(len(wanted)))

        def run(rows: np.ndarray) -> None:
            with workspace(cells.dtype, **sizes.scratch(not self.rules.size, outside=False)) as scratch:
                loops.inside(rows, sizes, self.batch, self.rules, tables, Scratch(**scratch), floor)

        in_parallel(run, rows_by_thread(self.batch.lengths, wanted))
        return tables

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        batch, seeds, wanted = self.batch, array(seed), "binary" in names
        shares, each_own = rows_by_thread(batch.lengths, seeds != 0), wanted and self.grammars > 1
        sizes = self.sizes._replace(group=1) if each_own else self.sizes
        binary = seed.new_empty(wanted * self.grammars, *batch.binary.shape[1:]).numpy()
        counts = Counts(
            binary=binary[: len(binary) * each_own],
            words=np.zeros_like(batch.words),
            root=np.zeros_like(batch.root),
            nodes=np.zeros((*batch.spans.shape, self.size), seeds.dtype),
        )

        def run(thread: int) -> None:
            with workspace(seeds.dtype, **sizes.scratch(not self.rules.size, outside=True)) as scratch:
                arguments = sizes, batch, self.rules, self.tables, Scratch(**scratch), seeds, counts
                loops.outside(shares[thread], *arguments, space["d_rules"][thread : thread + 1])

        with (
            without_denormals(),
            workspace(seeds.dtype, d_rules=(len(shares), wanted * sizes.rules)) as space,
        ):
            in_parallel(run, range(len(shares)))
            if each_own:
                binary[seeds == 0] = 0
            elif not seeds.any():
                binary[:] = 0
            elif wanted:
                self._by_parents(unpack_counts, self.rules, space["d_rules"], binary[0])
        counts = counts._replace(binary=binary)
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
