"""The dense grammar on a CPU: each thread takes whole sentences, so that their cells stay in its cache."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.dense.inside import inside
from pcfg_torch.kernels.dense.layout import (
    Arrays,
    Batch,
    Counts,
    DenseCells,
    Scratch,
    Sizes,
    pack_rules,
    unpack_counts,
)
from pcfg_torch.kernels.dense.outside import outside
from pcfg_torch.kernels.jets import Jets
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import (
    array,
    in_parallel,
    rows_by_thread,
    thread_without_denormals,
    workspace,
)
from pcfg_torch.kernels.scaled import ScaledPass, ScaledSlope, with_batch
from pcfg_torch.kernels.splits import resized

#: Each thread keeps its own counts of the rules; larger grammars go through whole-batch GEMMs.
MOST_RULES_IN_CACHE = 2**23
_WORTH_THREADS = 2**17  # rules to pack
_GROUP_WORDS = 64  # that share one reading of the rules


class _Part(NamedTuple):
    """`Arrays`, less a thread's own memory."""

    batch: Batch
    rules: np.ndarray
    tables: DenseCells


def _distinct(binary: Tensor) -> Tensor:
    """[1 or B, N, S, S]"""
    binary = with_batch(binary, 3)
    return binary[:1] if binary.stride(0) == 0 else binary


def _by_parents(function: Callable[..., None], sizes: Sizes, dtype: np.dtype, *arguments: Any) -> None:
    """Pack or unpack a shared grammar."""
    threads = max(1, min(torch.get_num_threads(), sizes.rules // _WORTH_THREADS))

    def run(thread: int) -> None:
        parents = sizes.N * thread // threads, sizes.N * (thread + 1) // threads
        with thread_without_denormals():
            function(sizes, parents, np.empty((2, sizes.P, sizes.Q), dtype), *arguments)

    in_parallel(run, range(threads))


@contextmanager
def _with_scratch(sizes: Sizes, parts: list[_Part], outside: bool) -> Iterator[tuple[Arrays, Arrays]]:
    with thread_without_denormals(), ExitStack() as stack:
        arrays = []
        for batch, rules, tables in parts:
            shapes = sizes.scratch(own_rules=batch.binary.size > 0 and not rules.size, outside=outside)
            scratch = Scratch(**stack.enter_context(workspace(rules.dtype, **shapes)))
            arrays.append(Arrays(batch, rules, tables, scratch))
        yield arrays[0], arrays[-1]


def _fill(sizes: Sizes, parts: list[_Part], wanted: np.ndarray, floor: float = 0.0) -> None:
    def run(rows: np.ndarray) -> None:
        with _with_scratch(sizes, parts, outside=False) as arrays:
            inside(rows, sizes, arrays, len(parts) - 1, floor)

    in_parallel(run, rows_by_thread(parts[0].batch.lengths, wanted))


def _count(sizes: Sizes, parts: list[_Part], seed: Tensor, grammars: int) -> Weights:
    """The counts of the last part, with those of so many grammars' rules."""
    batch, seeds, each_own = parts[0].batch, array(seed), grammars > 1
    rules = [part.rules for part in parts if part.batch.binary.size]  # each is a term of the product rule
    shares, sizes = rows_by_thread(batch.lengths, seeds != 0), sizes._replace(group=1) if each_own else sizes
    # NumPy asks for huge pages, which are quicker to touch.
    binary = np.empty((len(rules), grammars, *batch.binary.shape[1:]), seeds.dtype)
    counts = Counts(
        binary=binary[: len(binary) * each_own],
        words=np.zeros_like(batch.words),
        root=np.zeros_like(batch.root),
        nodes=np.zeros((*batch.spans.shape, sizes.N), seeds.dtype),
    )

    def run(thread: int) -> None:
        with _with_scratch(sizes, parts, outside=True) as arrays:
            outside(shares[thread], sizes, arrays, len(parts) - 1, seeds, counts, copies[thread : thread + 1])

    shape = len(shares), len(rules) * sizes.rules * bool(grammars)
    with workspace(seeds.dtype, d_rules=shape) as space:
        copies = space["d_rules"]
        in_parallel(run, range(len(shares)))
        if each_own:
            binary[:, seeds == 0] = 0
        elif not seeds.any():
            binary[:] = 0
        elif grammars:
            for term, packed in enumerate(rules):
                _by_parents(
                    unpack_counts, sizes, seeds.dtype, packed, copies, term * sizes.rules, binary[term, 0]
                )
    found = {name: torch.from_numpy(count) for name, count in counts._asdict().items()}
    terms = torch.from_numpy(binary)
    return found | {"binary": terms[0] if len(terms) == 1 else terms.sum(0)}


class DenseCpuPass(ScaledPass):
    def __init__(self, weights: Weights, lengths: Tensor, backend: Backend) -> None:
        self.grammars, size, symbols, _ = with_batch(weights["binary"], 3).shape
        self.binary = _distinct(weights["binary"]).contiguous()
        self.peaks = self.binary.amax((1, 2, 3)).nan_to_num_(torch.nan, neginf=0)
        longest = int(lengths.max())
        group = 1 if len(self.binary) > 1 else min(len(lengths), -(-_GROUP_WORDS // longest))
        self.sizes = Sizes.of(size, symbols - size, self.binary.itemsize, longest, group)
        super().__init__(weights, lengths, backend, size, self.peaks.double(), symbols**2)

    def batch_of(self, binary: Tensor, inputs: Weights) -> Batch:
        words = inputs["words"]
        spans = inputs.get("spans", words.new_empty(0, 0, 0)).double()
        labels = inputs.get("labels", words.new_empty(0, 0, 0, 0))
        return Batch(*map(array, (binary, self.peaks, words, inputs["root"], spans, labels, self.lengths)))

    def packed(self, tangents: Tensor | None = None) -> np.ndarray:
        """The rules, or their slopes; empty if each sentence must pack its own."""
        shared = len(self.binary) == 1 and (tangents is None or len(tangents) == 1)
        rules = self.binary.new_empty(self.sizes.rules * shared).numpy()  # torch aligns it
        if shared:
            logs = array(self.binary[0])
            steps = logs[:0] if tangents is None else array(tangents[0])
            _by_parents(pack_rules, self.sizes, rules.dtype, logs, self.peaks.numpy()[0], steps, rules)
        return rules

    def new_tables(self) -> DenseCells:
        spans = len(self.lengths), self.sizes.edges, self.sizes.edges
        cells, (exponents, tops, gains) = self.binary.new_empty(*spans, self.sizes.P), np.empty((3, *spans))
        return DenseCells(
            cells.numpy(), exponents, tops, gains, np.full(spans[0], -np.inf), np.ones(spans[0])
        )

    def _inside(self) -> tuple[Tensor, Tensor]:
        batch, tables = self.batch_of(self.binary, self.inputs), self.new_tables()
        self.values = _Part(batch, self.packed(), tables)
        _fill(self.sizes, [self.values], batch.lengths > 1)
        return torch.from_numpy(tables.totals), torch.from_numpy(tables.least_entry)

    def _upper_bound(self, floor: float, wanted: Tensor) -> Tensor:
        raised = self.values._replace(tables=self.new_tables())
        _fill(self.sizes, [raised], wanted.numpy(), floor)
        return torch.from_numpy(raised.tables.totals)

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        return _count(self.sizes, [self.values], seed, self.grammars * ("binary" in names))

    def _cells(self) -> tuple[Tensor, Tensor]:
        edges = self.emissions.shape[1] + 1
        cells, exponents = (resized(torch.from_numpy(each), edges, 2) for each in self.values.tables[:2])
        return cells[..., : self.size], exponents * math.log(2)

    def along(self, tangents: Weights) -> "DenseCpuSlope":
        return DenseCpuSlope(self, tangents)


class DenseCpuSlope(ScaledSlope):
    def __init__(self, first: DenseCpuPass, tangents: Weights) -> None:
        self.first, self.tangents = first, tangents
        super().__init__(first, tangents)

    def _inside(self, inputs: Jets) -> Tensor:
        first, values, tangents = self.first, self.first.values, self.tangents
        slopes = {name: inputs[name].filled(True).parts()[1] for name in ("words", "root")}
        if "span_scores" in tangents:
            slopes["spans"] = tangents["span_scores"]
        if "label_scores" in tangents:
            slopes["labels"] = tangents["label_scores"][..., : first.size]
        binary = _distinct(tangents["binary"]) if "binary" in tangents else first.binary[:0]
        batch, rules = first.batch_of(binary, slopes), first.packed(binary)
        tables = values.tables._replace(cells=first.new_tables().cells, totals=np.zeros(len(batch.lengths)))
        self.parts = [values, _Part(batch, rules, tables)]
        self.sizes = first.sizes._replace(group=1) if len(binary) > 1 else first.sizes
        _fill(self.sizes, self.parts, values.tables.totals > -np.inf)
        return torch.from_numpy(tables.totals)

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        return _count(self.sizes, self.parts, seed, self.first.grammars * ("binary" in names))


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend) -> DenseCpuPass | None:
    fits = weights["binary"].shape[-3:].numel() <= MOST_RULES_IN_CACHE
    return DenseCpuPass(weights, lengths, backend) if fits else None
