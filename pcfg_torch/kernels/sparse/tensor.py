"""Sparse rules on any device: one width of the whole batch at a time, as logs, so there is no guard.

The outside pass forms each width's sums again, so memory grows with the square of the length and not its cube.
"""

from collections.abc import Callable, Collection
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime import graphs
from pcfg_torch.kernels.scaled import reduced, with_batch
from pcfg_torch.kernels.spans.tensor import within_sentences
from pcfg_torch.kernels.sparse.rule_list import Closure, RuleList, through_closure
from pcfg_torch.kernels.splits import children, resized, spans_of
from pcfg_torch.semirings import LOG


class _Sums(NamedTuple):
    """Weighted entries of `sources`, summed into `totals`. All but the indices are [B, start, ...]."""

    sources: Tensor
    source: Tensor  # where each term comes from
    terms: Tensor
    target: Tensor  # and where it goes
    totals: Tensor

    @classmethod
    def of(cls, sources: Tensor, tensors: Weights, name: str) -> "_Sums":
        target, source = tensors[f"{name} index"]
        terms = sources[..., source] + tensors[name][:, None]
        return cls(sources, source, terms, target, LOG.scatter(terms, target, tensors["root"].shape[1]))

    def hand_down(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """From the counts of the totals to those of the sources, and of the weights [B, terms]."""
        shares = _shares(self.terms, self.totals[..., self.target]) * counts[..., self.target]
        return torch.zeros_like(self.sources).index_add_(-1, self.source, shares), shares.sum(1)


def _shares(terms: Tensor, totals: Tensor) -> Tensor:
    return (terms - totals.masked_fill(totals == -inf, 0)).exp_()


def _splits(tensors: Weights, table: Tensor, width: int) -> Tensor:
    """[B, start, split, pair of children]"""
    (left, right), (first, second) = children(table, width), tensors["pairs"]
    return left[..., first].add_(right[..., second])


def inside(tensors: Weights) -> Weights:
    scores = tensors["scores"]
    table = scores.new_full((*scores.shape[:3], tensors["root"].shape[1]), -inf)
    direct = tensors["words"]
    for width in range(1, table.shape[1]):
        if width > 1:
            direct = _Sums.of(_splits(tensors, table, width).logsumexp(2), tensors, "binary").totals
        closed = _Sums.of(direct, tensors, "chains").totals
        torch.add(closed, spans_of(scores, width), out=spans_of(table, width))
    whole = table[tensors["rows"], 0, tensors["lengths"]] + tensors["root"]
    return {"table": table, "whole": whole, "log_total": whole.logsumexp(1)}


def outside(tensors: Weights) -> Weights:
    table, rows = tensors["table"], tensors["rows"]
    root = _shares(tensors["whole"], tensors["log_total"][:, None]) * tensors["seed"][:, None]
    nodes = torch.zeros_like(table)
    nodes[:, 0][rows, tensors["lengths"]] = root
    binary = table.new_zeros(len(rows), tensors["binary"].shape[1])
    chains = table.new_zeros(len(rows), tensors["chains"].shape[1])
    for width in range(table.shape[1] - 1, 1, -1):
        splits = _splits(tensors, table, width)
        rules = _Sums.of(splits.logsumexp(2), tensors, "binary")
        direct, by_chain = _Sums.of(rules.totals, tensors, "chains").hand_down(spans_of(nodes, width))
        pairs, by_rule = rules.hand_down(direct)
        binary += by_rule
        chains += by_chain
        splits = _shares(splits, rules.sources[:, :, None]).mul_(pairs[:, :, None])
        for child, symbols in zip(children(nodes, width), tensors["pairs"], strict=True):
            child.index_add_(-1, symbols, splits)
    words, by_chain = _Sums.of(tensors["words"], tensors, "chains").hand_down(spans_of(nodes, 1))
    return {"root": root, "nodes": nodes, "binary": binary, "chains": chains + by_chain, "words": words}


class SparseWidthPass:
    """`close` takes unary log-weights [1 or B, U] to those of `chains` [1 or B, C], differentiably."""

    def __init__(
        self,
        rules: RuleList,
        chains: np.ndarray,
        close: Callable[[Tensor], Tensor],
        weights: Weights,
        lengths: Tensor,
        backend: Backend,
    ) -> None:
        self.close, self.weights, self.backend = close, weights, backend
        words, symbols = weights["emissions"], rules.symbols
        longest = backend.bucket(int(lengths.max()))
        pairs, pair_of_rule = rules.child_pairs
        indices = {
            "pairs": pairs.T,
            "binary index": np.stack([rules.rows[:, 0], pair_of_rule]),
            "chains index": np.concatenate([chains.T, np.tile(np.arange(symbols), (2, 1))], 1),
            "rows": np.arange(len(lengths)),
            "lengths": lengths.numpy(),
        }
        scores = words.new_zeros(len(words), longest + 1, longest + 1, 1)
        if "span_scores" in weights:
            scores = scores + resized(weights["span_scores"], longest + 1, 2)[..., None]
        if "label_scores" in weights:
            scores = scores + resized(weights["label_scores"], longest + 1, 2)
        self.tensors = {name: torch.tensor(index, device=words.device) for name, index in indices.items()} | {
            "words": pad(resized(words, longest, 1), (symbols - words.shape[2], 0), value=-inf),
            "scores": scores,
            "root": with_batch(weights["root"], 1),
            "binary": with_batch(weights["binary"], 1),
            "chains": pad(close(with_batch(weights["unary"], 1)), (0, symbols)),  # then the empty chains
        }
        self.tensors |= graphs.run(backend, inside, (), self.tensors)
        self.log_partition = self.tensors["log_total"]
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)

    def inside_values(self) -> Tensor:
        """The cells as logs, [B, n + 1, n + 1, S]."""
        return within_sentences(
            self.tensors["table"], self.tensors["lengths"], self.weights["emissions"].shape[1] + 1
        )

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        counts = graphs.run(self.backend, outside, (), self.tensors | {"seed": seed})
        _, longest, tags = self.weights["emissions"].shape
        counts["emissions"] = resized(counts["words"][..., -tags:], longest, 1)
        if "span_scores" in names:
            counts["span_scores"] = resized(counts["nodes"].sum(-1), longest + 1, 2)
        if "label_scores" in names:
            counts["label_scores"] = resized(counts["nodes"], longest + 1, 2)
        if "unary" in names:
            chains = counts["chains"][:, : -counts["root"].shape[1]]
            counts["unary"] = through_closure(self.close, self.weights["unary"], chains)
        return {name: reduced(counts[name], self.weights[name]) for name in names}


def inside_pass(
    weights: Weights, lengths: Tensor, backend: Backend, rules: RuleList, closure: Closure
) -> SparseWidthPass:
    return SparseWidthPass(rules, closure.pairs, partial(closure.weigh, LOG), weights, lengths, backend)
