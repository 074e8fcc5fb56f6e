"""Sparse rules on a CPU: each thread takes whole sentences.

Cells are scaled and guarded as in `scaled`, but in float64. Most entries are true zeros, so a sentence counts as
faint only when its least nonzero factors could underflow as they multiply.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, deal, in_parallel, without_denormals, workspace
from pcfg_torch.kernels.scaled import reduced, scaled, with_batch
from pcfg_torch.kernels.sparse import loops
from pcfg_torch.kernels.sparse.layout import Batch, Grammar, Layout
from pcfg_torch.kernels.sparse.loops import Adjoints, Scratch, Tables
from pcfg_torch.kernels.sparse.rule_list import Closure, RuleList, through_closure
from pcfg_torch.semirings import LOG

_SAFE = 1e-280  # leaves room for sums, and for adjoints, which reach the reciprocal


def _least(log_weights: Tensor, linear: Tensor) -> np.ndarray:
    """By batch row, the smallest of the weights that should not be zero."""
    return linear.masked_fill(log_weights == -inf, 1).flatten(1).numpy().min(1, initial=1)


class SparseCpuPass:
    """`close` takes unary log-weights [1 or B, U] to those of `chains` [1 or B, C], differentiably."""

    def __init__(
        self,
        rules: RuleList,
        chains: np.ndarray,
        close: Callable[[Tensor], Tensor],
        weights: Weights,
        lengths: Tensor,
    ) -> None:
        self.rules, self.close, self.weights = rules, close, weights
        if weights["unary"].dtype != torch.float64:
            close(weights["unary"])  # raises if a cycle weighs 1 to the precision that it was given in
        logs = {name: with_batch(weights[name], 1).double() for name in ("binary", "root")}
        logs["chains"] = close(with_batch(weights["unary"], 1).double())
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
            rules, chains, *(array(linear[name]) for name in ("binary", "chains", "root"))
        )
        labels = linear.get("labels", spans.new_empty(0, 0, 0, 0))
        self.batch = Batch(*map(array, (linear["words"], spans, labels, lengths)))

        self.tables: dict[int, Tables] = {}
        self.totals, self.scales, self.least = np.empty((3, len(lengths)))
        with without_denormals():
            in_parallel(self._inside, deal(self.batch.lengths))
        padding = torch.arange(word_peaks.shape[1], device="cpu") >= lengths[:, None]
        self.word_peaks = word_peaks.masked_fill(padding, 0)
        offset = self.word_peaks.sum(1) + root_peak
        values = torch.from_numpy(self.totals).log() + torch.from_numpy(self.scales) + offset
        self.log_partition = values.to(weights["root"].dtype)
        self._guard(logs)

    def _guard(self, logs: Weights) -> None:
        linear, grammar = self.linear, self.grammar
        least = {name: _least(logs[name], linear[name]) for name in logs}
        rest = least["chains"] * least.get("labels", 1)
        most = [linear[name].numpy().max(1, initial=1) for name in ("binary", "chains")]
        faintest = np.minimum(self.least * np.minimum(least["binary"], least["root"]), least["words"]) * rest
        self.faint = ~(faintest / most[0] / most[1] > _SAFE)
        inexact = self.faint.copy()
        if inexact.any():
            per_split = 4 * (len(grammar.parents) + self.rules.symbols) * (len(grammar.chains) + 1)
            with np.errstate(all="ignore"), without_denormals():
                floors = np.finfo(np.float64).tiny * per_split * self.batch.lengths * most[0] * most[1]
                bounds = in_parallel(
                    lambda row: self._upper_bound(row, floors[row]), np.flatnonzero(inexact).tolist()
                )
                slack = 64 * np.finfo(np.float64).eps * (1 + np.abs(self.scales))
                inexact[self.faint] = ~(bounds <= (np.log(self.totals) + self.scales + slack)[self.faint])
        self.inexact = torch.from_numpy(inexact)

    @contextmanager
    def _scratch(self, layout: Layout, outside: bool) -> Iterator[Scratch]:
        level, shares = (self.rules.symbols * layout.strides[1],), (len(layout.strides), layout.strides[1])
        shapes = {"direct": level, "shares": shares, "d_direct": level, "d_chart": (layout.size * outside,)}
        with workspace(np.dtype(np.float64), **shapes) as arrays:
            yield Scratch(**arrays)

    def _fill(self, row: int, floor: float) -> tuple[Tables, float, float, float]:
        """A sentence's tables, its total with the log scale of that, and the least product that it formed."""
        length, root = self.batch.lengths[row], self.grammar.root[row % len(self.grammar.root)]
        layout = Layout.of(length, len(root), root.itemsize)
        chart = self.linear["root"].new_empty(layout.size).numpy()  # torch aligns its memory
        scales, gains = np.empty((2, length + 1, layout.strides[1]))
        tables = Tables(chart, scales, gains, layout)
        with self._scratch(layout, outside=False) as scratch:
            least = loops.inside(self.grammar, self.batch, row, tables, scratch, floor)
        whole = chart[layout.offsets[length] : layout.offsets[length + 1] : layout.strides[length]]
        return tables, (whole * root).sum() + floor, scales[length, 0], least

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
        if self.faint.any():
            return None
        posts, symbols = self.batch.words.shape[1] + 1, self.rules.symbols
        values = self.weights["root"].new_full((len(self.tables), posts, posts, symbols), -inf)
        peaks = self.word_peaks.numpy()
        for row, tables in self.tables.items():
            loops.write_logs(tables, peaks[row, : self.batch.lengths[row]], values[row].numpy())
        return values

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        grammar, batch, seeds, count = self.grammar, self.batch, array(seed.double()), len(seed)
        shares = deal(batch.lengths, seeds != 0)
        own_rules = self.weights["binary"].dim() > 1
        binary = np.zeros((count if own_rules else len(shares), len(grammar.parents) * ("binary" in names)))
        chains = np.zeros((count, len(grammar.chains) * ("unary" in names)))
        root, words = np.zeros((count, self.rules.symbols)), np.zeros_like(batch.words)
        nodes = np.zeros(
            (count, *batch.spans.shape[1:], self.rules.symbols if "label_scores" in names else 1)
        )

        def run(thread: int) -> None:
            for row in shares[thread]:
                out = Adjoints(
                    binary[row if own_rules else thread], chains[row], root[row], words[row], nodes[row]
                )
                with self._scratch(self.tables[row].layout, outside=True) as scratch:
                    loops.outside(
                        grammar, batch, row, self.tables[row], scratch, seeds[row] / self.totals[row], out
                    )

        with without_denormals():
            in_parallel(run, range(len(shares)))
        counts = {"emissions": words, "root": root * grammar.root, "label_scores": nodes}
        if "span_scores" in names:
            counts["span_scores"] = nodes.sum(-1)
        if "binary" in names:
            counts["binary"] = np.empty_like(binary)
            counts["binary"][:, self.rules.by_children[0]] = _times(binary, grammar.binary)
        if "unary" in names:
            chain_counts = torch.from_numpy(_times(chains, grammar.chain_weights))
            counts["unary"] = through_closure(self.close, self.weights["unary"], chain_counts).numpy()
        return {
            name: reduced(torch.from_numpy(counts[name]), self.weights[name]).to(seed.dtype) for name in names
        }


def _times(adjoints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An overflowed weight has a zero adjoint, since its sentences were redone elsewhere."""
    return adjoints * np.minimum(weights, np.finfo(np.float64).max)


def inside_pass(
    weights: Weights, lengths: Tensor, backend: Backend, rules: RuleList, closure: Closure
) -> SparseCpuPass:
    return SparseCpuPass(rules, closure.pairs, partial(closure.weigh, LOG), weights, lengths)
