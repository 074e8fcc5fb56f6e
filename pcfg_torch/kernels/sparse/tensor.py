"""Sparse rules on any device: one width of the whole batch at a time. `logs` explains the first axis of the tables.

The outside pass forms each width's sums again, so memory grows with the square of the length and not its cube.
"""

from collections.abc import Collection
from math import inf

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.logs import (
    DUALS,
    LOWEST,
    Bins,
    LogPass,
    children,
    hand_down,
    picked,
    resized,
    spans_of,
    within_sentences,
)
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime import graphs
from pcfg_torch.kernels.sparse.rule_list import Closure, RuleList, chain_weights


class Splits:
    """The `sums` [rows, B, start, pair] over the splits of one width's spans, for each of the `pairs` [2, pair]."""

    def __init__(self, pairs: Tensor, table: Tensor, width: int) -> None:
        self.pairs, self.width = pairs, width
        left, right = (picked(side, own) for side, own in zip(children(table, width), pairs, strict=True))
        self.terms = left.add_(right)
        self.sums = DUALS.sum(self.terms, -2)

    def hand_down(self, counts: Tensor, nodes: Tensor) -> None:
        """Adds the counts of the sums to those of the children. It uses up the terms."""
        shares = self.terms.sub_(self.sums.clamp(min=LOWEST)[..., None, :])
        found = shares[:1].exp_() * counts[..., None, :]
        if len(found) > 1:
            found[1:].addcmul_(found[:1], shares[1:])
        for child, symbols in zip(children(nodes, self.width), self.pairs, strict=True):
            child.scatter_add_(-1, symbols.expand_as(found), found)


def _apply(tensors: Weights, name: str, sources: Tensor) -> Bins:
    """The named rules' sums for each symbol, from their sources [rows, B, start, ...]."""
    target, source = tensors[f"{name} index"]
    return Bins(picked(sources, source).add_(tensors[name][:, :, None]), target, tensors["root"].shape[-1])


def _gathered(tensors: Weights, name: str, sources: Tensor, counts: Tensor) -> Tensor:
    """The counts of the sources, from those of the named rules."""
    return torch.zeros_like(sources).scatter_add_(-1, tensors[f"{name} index"][1].expand_as(counts), counts)


def inside(kind: type[Splits], tensors: Weights) -> Weights:
    scores, direct = tensors["scores"], tensors["words"]
    table, found = scores.new_zeros(*scores.shape[:4], direct.shape[-1]), {}
    for width in range(1, table.shape[2]):
        if width > 1:
            direct = _apply(tensors, "binary", kind(tensors["pairs"], table, width).sums).totals()
        closed = direct
        if "chains" in tensors:
            found[f"direct {width}"], closed = direct, _apply(tensors, "chains", direct).totals()
        torch.add(closed, spans_of(scores, width), out=spans_of(table, width))
    whole = table[:, :, 0][:, tensors["sentences"], tensors["lengths"]] + tensors["root"]
    return found | {"table": table, "whole": whole, "total": DUALS.sum(whole, -1)}


def _count_unary(tensors: Weights, closed: Tensor, counts: Tensor) -> Tensor:
    """[B, U], from the counts of the tops of chains: first how often each symbol is in a chain, then each rule."""

    def follow(name: str, counts: Tensor) -> Tensor:
        above, below = tensors[f"{name} index"]
        ratios = closed[..., below].add_(tensors[name][:, :, None]).sub_(closed.clamp(min=LOWEST)[..., above])
        found = counts[..., above].mul_(ratios[:1].exp_())
        if len(found) > 1:
            found[1].addcmul_(found[0], ratios[1])
        return found

    return follow("unary", _gathered(tensors, "chains", closed, follow("chains", counts)))[-1].sum(1)


def outside(kind: type[Splits], count_binary: bool, count_unary: bool, tensors: Weights) -> Weights:
    table, root = tensors["table"], hand_down(tensors["whole"], -1, tensors["seeds"])
    nodes = torch.zeros_like(table)
    nodes[:, :, 0][:, tensors["sentences"], tensors["lengths"]] = root
    binary, unary = (table.new_zeros(table.shape[1], tensors[name].shape[-1]) for name in ("binary", "unary"))
    for width in range(table.shape[2] - 1, 0, -1):
        counts = spans_of(nodes, width)
        if "chains" in tensors:
            chains = _apply(tensors, "chains", direct := tensors[f"direct {width}"])
            if count_unary:
                unary += _count_unary(tensors, chains.totals(), counts)
            counts = _gathered(tensors, "chains", direct, chains.hand_down(counts))
        if width > 1:
            splits = kind(tensors["pairs"], table, width)
            by_rule = _apply(tensors, "binary", splits.sums).hand_down(counts)
            if count_binary:
                binary += by_rule[-1].sum(1)
            splits.hand_down(_gathered(tensors, "binary", splits.sums, by_rule), nodes)
    return {"root": root[-1], "binary": binary, "unary": unary, "nodes": nodes[-1:], "words": counts[-1:]}


class SparseWidthPass(LogPass):
    def __init__(
        self,
        weights: Weights,
        lengths: Tensor,
        backend: Backend,
        rules: RuleList,
        closure: Closure,
        kind: type[Splits] = Splits,
    ) -> None:
        pairs, pair_of_rule = rules.child_pairs
        indices = {
            "pairs": pairs.T,
            "binary index": np.stack([rules.rows[:, 0], pair_of_rule]),
            "sentences": np.arange(len(lengths)),
            "lengths": lengths.numpy(),
        }
        if len(closure.pairs):
            empty_chains = np.tile(np.arange(rules.symbols), (2, 1))
            indices["chains index"] = np.concatenate([closure.pairs.T, empty_chains], 1)
            indices["unary index"] = closure.pairs.T[:, : weights["unary"].shape[-1]]
        device = weights["root"].device
        self.indices = {name: torch.tensor(index, device=device) for name, index in indices.items()}
        self.closure, self.symbols, self.kind = closure, rules.symbols, kind
        super().__init__(weights, lengths, backend)

    def _inside(self) -> Tensor:
        longest, words = self.backend.bucket(int(self.lengths.max())), self._rows("emissions")
        scores = words.new_zeros(*words.shape[:2], longest + 1, longest + 1, 1)
        if "span_scores" in self.weights:
            scores = scores + resized(self._rows("span_scores"), longest + 1, 2)[..., None]
        if "label_scores" in self.weights:
            scores = scores + resized(self._rows("label_scores"), longest + 1, 2)
        words = pad(resized(words, longest, 1), (self.symbols - words.shape[-1], 0), value=-inf)
        tensors = self.indices | {"words": DUALS.convert(words), "scores": scores}
        for name in ("root", "binary", "unary"):
            rows = self._rows(name)
            tensors[name] = rows if rows.dim() == 3 else rows[:, None]
        if "chains index" in tensors:
            chains = chain_weights(self.closure, DUALS, tensors["unary"], self.weights["unary"])
            tensors["chains"] = pad(chains, (0, self.symbols))
        self.tensors = tensors | graphs.run(self.backend, inside, (self.kind,), tensors)
        return self.tensors["total"]

    def _outside(self, seeds: Tensor, names: Collection[str]) -> Weights:
        wanted = self.kind, "binary" in names, "unary" in names
        counts = graphs.run(self.backend, outside, wanted, self.tensors | {"seeds": seeds})
        _, longest, tags = self.weights["emissions"].shape
        counts["emissions"] = resized(counts["words"][..., -tags:], longest, 1)[0]
        if "span_scores" in names:
            counts["span_scores"] = resized(counts["nodes"].sum(-1), longest + 1, 2)[0]
        if "label_scores" in names:
            counts["label_scores"] = resized(counts["nodes"], longest + 1, 2)[0]
        return counts

    def inside_values(self) -> Tensor:
        """The cells as logs, [B, n + 1, n + 1, S]."""
        boundaries = self.weights["emissions"].shape[1] + 1
        return within_sentences(self.tensors["table"][0].to(self.dtype), self.indices["lengths"], boundaries)


inside_pass = SparseWidthPass
