"""Sparse rules on a CPU: each thread takes whole sentences.

Cells are scaled and guarded as in `scaled`, but in float64. Most entries are true zeros, so a sentence is near
underflow only when its least nonzero factors could underflow as they multiply.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from math import inf

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels import guard
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, rows_by_thread, without_denormals, workspace
from pcfg_torch.kernels.scaled import reduced, scaled, with_batch
from pcfg_torch.kernels.sparse import loops, tangents
from pcfg_torch.kernels.sparse.layout import Batch, Grammar, Layout
from pcfg_torch.kernels.sparse.loops import Adjoints, Scratch, SparseCells
from pcfg_torch.kernels.sparse.rule_list import Closure, RuleList, chain_weights
from pcfg_torch.kernels.sparse.tangents import Direction, Tangents
from pcfg_torch.semirings import LOG

_SAFE = 1e-280  # leaves room for sums, and for adjoints, which reach the reciprocal


def _least(log_weights: Tensor, linear: Tensor) -> np.ndarray:
    """By batch row, the smallest of the weights that should not be zero."""
    return linear.masked_fill(log_weights == -inf, 1).flatten(1).numpy().min(1, initial=1)


def _whole(chart: np.ndarray, layout: Layout) -> np.ndarray:
    """The cell of the whole sentence."""
    return chart[layout.offsets[-2] : layout.offsets[-1] : layout.strides[-2]]


class SparseCpuPass:
    def __init__(
        self, weights: Weights, lengths: Tensor, backend: Backend, rules: RuleList, closure: Closure
    ) -> None:
        self.rules, self.weights = rules, weights
        logs = {name: with_batch(weights[name], 1).double() for name in ("binary", "root")}
        unary = with_batch(weights["unary"], 1).double()
        logs["chains"], self.unary = chain_weights(closure, LOG, unary, weights["unary"]), array(unary.exp())
        logs["words"] = weights["emissions"].double()
        self.linear = linear = {name: logs[name].exp() for name in ("binary", "chains")}
        linear["root"], root_peak = scaled(logs["root"], 1)
        linear["words"], word_peaks = scaled(logs["words"], 1)
        spans = weights.get("span_scores", root_peak.new_empty(0, 0, 0)).double()
        if (scores := weights.get("label_scores")) is not None:
            # One score for all symbols, like the zeros that marginals are the gradient of.
            if scores.stride(-1) == 0:
                peaks = scores[..., 0].double()
            else:
                logs["labels"] = scores.double()
                linear["labels"], peaks = scaled(logs["labels"], 1)
            spans = spans + peaks if spans.numel() else peaks
        self.grammar = Grammar.of(
            rules, closure.pairs, *(array(linear[name]) for name in ("binary", "chains", "root"))
        )
        labels = linear.get("labels", spans.new_empty(0, 0, 0, 0))
        self.batch = Batch(*map(array, (linear["words"], spans, labels, lengths)))

        self.tables: dict[int, SparseCells] = {}
        self.totals, self.scales, self.least = np.empty((3, len(lengths)))
        with without_denormals():
            in_parallel(self._inside, rows_by_thread(self.batch.lengths))
        padding = torch.arange(word_peaks.shape[1], device="cpu") >= lengths[:, None]
        self.word_peaks = word_peaks.masked_fill(padding, 0)
        offset = self.word_peaks.sum(1) + root_peak
        self.log_partition = torch.from_numpy(self.totals).log() + torch.from_numpy(self.scales) + offset
        self._guard(logs)

    def _guard(self, logs: Weights) -> None:
        linear, grammar = self.linear, self.grammar
        least = {name: _least(logs[name], linear[name]) for name in logs}
        rest = least["chains"] * least.get("labels", 1)
        most = [linear[name].numpy().max(1, initial=1) for name in ("binary", "chains")]
        least_entry = (
            np.minimum(self.least * np.minimum(least["binary"], least["root"]), least["words"]) * rest
        )
        self.near_underflow = torch.from_numpy(~(least_entry / most[0] / most[1] > _SAFE))

        def raised() -> Tensor:
            per_split = (len(grammar.parents) + self.rules.symbols) * (len(grammar.chains) + 1)
            bounds, rows = np.zeros_like(self.totals), np.flatnonzero(self.near_underflow.numpy()).tolist()
            with np.errstate(all="ignore"), without_denormals():
                floors = guard.floor_of(torch.float64, per_split) * self.batch.lengths * most[0] * most[1]
                bounds[rows] = in_parallel(lambda row: self._upper_bound(row, floors[row]), rows)
            return torch.from_numpy(bounds)

        totals, scales = torch.from_numpy(self.totals), torch.from_numpy(self.scales)
        slack = 64 * torch.finfo(torch.float64).eps * (1 + scales.abs())
        self.inexact = guard.inexact(self.near_underflow, totals.log() + scales, raised, slack)

    @contextmanager
    def scratch(self, layout: Layout, outside: bool) -> Iterator[Scratch]:
        level, shares = (self.rules.symbols * layout.strides[1],), (len(layout.strides), layout.strides[1])
        shapes = {"direct": level, "shares": shares, "d_direct": level, "d_chart": (layout.size * outside,)}
        with workspace(np.dtype(np.float64), **shapes) as arrays:
            yield Scratch(**arrays)

    def _fill(self, row: int, floor: float) -> tuple[SparseCells, float, float, float]:
        """A sentence's tables, its total with the log scale of that, and the least product that it formed."""
        length, root = self.batch.lengths[row], self.grammar.root[row % len(self.grammar.root)]
        layout = Layout.of(length, len(root), root.itemsize)
        chart = self.linear["root"].new_empty(layout.size).numpy()  # torch aligns its memory
        unscored = self.linear["root"].new_zeros(layout.size).numpy() if self.batch.labels.size else chart
        scales, gains = np.empty((2, length + 1, layout.strides[1]))
        tables = SparseCells(chart, unscored, scales, gains, layout)
        with self.scratch(layout, outside=False) as scratch:
            least = loops.inside(self.grammar, self.batch, row, tables, scratch, floor)
        return tables, (_whole(chart, layout) * root).sum() + floor, scales[length, 0], least

    def _inside(self, rows: np.ndarray) -> None:
        for row in rows:
            self.tables[row], self.totals[row], self.scales[row], self.least[row] = self._fill(row, 0.0)

    def _upper_bound(self, row: int, floor: float) -> float:
        if not floor < 1:  # a weight overflowed
            return inf
        _, total, scale, _ = self._fill(row, floor)
        return np.log(total) + scale

    def inside_values(self) -> Tensor | None:
        """The cells as logs, [B, n + 1, n + 1, S]; None if any may have underflowed."""
        if self.near_underflow.any():
            return None
        boundaries, symbols = self.batch.words.shape[1] + 1, self.rules.symbols
        values = self.weights["root"].new_full((len(self.tables), boundaries, boundaries, symbols), -inf)
        peaks = self.word_peaks.numpy()
        for row, tables in self.tables.items():
            loops.write_logs(tables, peaks[row, : self.batch.lengths[row]], values[row].numpy())
        return values

    def along(self, tangents: Weights) -> "_Slope":
        return _Slope(self, tangents)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        return self.counts(seed, names, self._outside)

    def _outside(self, row: int, seed: float, out: Adjoints) -> None:
        with self.scratch(self.tables[row].layout, outside=True) as scratch:
            loops.outside(self.grammar, self.batch, row, self.tables[row], scratch, seed, out)

    def counts(
        self, seed: Tensor, names: Collection[str], outside: Callable[[int, float, Adjoints], None]
    ) -> Weights:
        """Run `outside` for each sentence, with the adjoint of its scaled total, and make counts of what it finds."""
        grammar, batch, seeds, count = self.grammar, self.batch, array(seed.double()), len(seed)
        shares = rows_by_thread(batch.lengths, seeds != 0)
        own_rules = self.weights["binary"].dim() > 1
        binary = np.zeros((count if own_rules else len(shares), len(grammar.parents) * ("binary" in names)))
        unary = np.zeros((count, self.unary.shape[1] * ("unary" in names)))
        root, words = np.zeros((count, self.rules.symbols)), np.zeros_like(batch.words)
        labels = self.rules.symbols if "label_scores" in names else int("span_scores" in names)
        nodes = np.zeros((count, *batch.spans.shape[1:], labels))

        def run(thread: int) -> None:
            for row in shares[thread]:
                out = Adjoints(
                    binary[row if own_rules else thread], unary[row], root[row], words[row], nodes[row]
                )
                outside(row, seeds[row] / self.totals[row], out)

        with without_denormals():
            in_parallel(run, range(len(shares)))
        counts = {"emissions": words, "root": root * grammar.root, "label_scores": nodes}
        if "span_scores" in names:
            counts["span_scores"] = nodes.sum(-1)
        if "binary" in names:
            counts["binary"] = np.empty_like(binary)
            counts["binary"][:, self.rules.by_children[0]] = _times(binary, grammar.binary)
        if "unary" in names:
            counts["unary"] = _times(unary, self.unary)
        dtype = self.weights["root"].dtype
        return {name: reduced(torch.from_numpy(counts[name]), self.weights[name]).to(dtype) for name in names}


class _Slope:
    def __init__(self, first: SparseCpuPass, given: Weights) -> None:
        def tangent(name: str, axes: int) -> np.ndarray:
            zero = np.zeros(with_batch(first.weights[name], axes).shape if axes == 1 else (1, *[0] * axes))
            return array(with_batch(given[name], axes).double()) if name in given else zero

        self.first, self.unary = first, tangent("unary", 1)
        with np.errstate(over="ignore"):  # in sentences that are inexact
            self.directions = Direction(
                tangent("binary", 1).take(first.rules.by_children[0], axis=1),
                _times(self.unary, first.unary),
                tangent("root", 1),
                tangent("emissions", 2) if "emissions" in given else np.zeros_like(first.batch.words),
                tangent("span_scores", 2),
                tangent("label_scores", 3),
            )
        self.tables: dict[int, Tangents] = {}
        self.slopes = np.zeros(len(first.totals))
        wanted = array((first.log_partition != -inf) & ~first.inexact)
        with without_denormals():
            in_parallel(self._inside, rows_by_thread(first.batch.lengths, wanted))
        self.slope = torch.from_numpy(self.slopes)

    def _inside(self, rows: np.ndarray) -> None:
        first = self.first
        for row in rows:
            tables, direction = (
                first.tables[row],
                Direction(*(each[row % len(each)] for each in self.directions)),
            )
            apart = bool(first.batch.labels.size or direction.labels.size)
            charts = first.linear["root"].new_zeros(1 + apart, tables.layout.size).numpy()
            self.tables[row] = found = Tangents(charts[0], charts[-1], direction)
            with first.scratch(tables.layout, outside=False) as scratch:
                tangents.inside(first.grammar, first.batch, row, tables, found, scratch)
            whole = _whole(found.chart, tables.layout) + _whole(tables.chart, tables.layout) * direction.root
            root = first.grammar.root[row % len(first.grammar.root)]
            self.slopes[row] = (whole * root).sum() / first.totals[row]

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        return self.first.counts(seed, names, self._outside)

    def _outside(self, row: int, seed: float, out: Adjoints) -> None:
        first, d_unary = self.first, np.zeros_like(out.unary)
        arguments = first.grammar, first.batch, row, first.tables[row], self.tables[row]
        layout = first.tables[row].layout
        with first.scratch(layout, outside=True) as scratch, first.scratch(layout, outside=True) as t_scratch:
            tangents.outside(*arguments, (scratch, t_scratch), (seed, -seed * self.slopes[row]), out, d_unary)
        if d_unary.size:
            out.unary[:] += d_unary * self.unary[row % len(self.unary)]


def _times(adjoints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An overflowed weight has a zero adjoint, since its sentences were redone elsewhere."""
    return adjoints * np.minimum(weights, np.finfo(np.float64).max)


inside_pass = SparseCpuPass
