"""The chart of the structures that agree with what is known: some brackets, some heads, or a whole tree."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart import inputs
from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.cky.chains import has_chains
from pcfg_torch.chart.cky.marking import BANNED, Demand, MarkedChart, Variants
from pcfg_torch.chart.dependency import DependencyChart
from pcfg_torch.chart.lexicalized.chart import LexicalizedBase
from pcfg_torch.corpus.known import Known
from pcfg_torch.corpus.tree import ROOT_LABELS
from pcfg_torch.errors import InputError

Labels = Sequence[Sequence[str]]

_ANYTHING = Demand((), exact=False)


def agreeing(chart: BaseChart[Any], known: Sequence[Known], labels: Callable[[], Labels | None]) -> Any:
    """Other structures weigh `-inf`. A label that no symbol has binds as a bracket with no label.

    Args:
        known: for each sentence.
        labels: gives those that each symbol shows in a tree, from the top down; None if spans have no symbols.
    """
    if any(each.heads for each in known):
        chart = _with_heads(chart, known)
    if not any(each.brackets or each.whole for each in known):
        return chart
    if len(shape := chart.marginal_shape(labelled=False)) != 3 or shape[1] != shape[2]:
        raise InputError("this model's structures have no brackets")
    spans = [[span[1:] for span in each.brackets] for each in known]
    like = chart._zeros(shape[0], shape[1] - 1)
    crossing = inputs.span_weights(None, spans, None, chart.lengths, like, 1)["span_scores"]
    if any(end - start > 1 for each in spans for start, end in each):  # Span weights may slow a chart.
        chart = _added(chart, "span_scores", crossing)
    if (by_symbol := labels()) is None:
        return chart
    demands, table = _demands(chart, known, by_symbol, shape)
    if len(demands) == 1:
        return chart
    variants = Variants(by_symbol, chart.rules if has_chains(chart) else None)
    usable = variants.of(demands)
    if variants.copies:
        chart = MarkedChart.of(chart, variants, usable, _neighbours(table, crossing, chart.lengths))  # type: ignore[arg-type]
    banned = np.ones((len(demands), len(by_symbol) + len(variants.copies)), bool)
    rows, symbols = np.nonzero(usable != BANNED)
    banned[rows, usable[rows, symbols]] = False
    scores = like.new_zeros(banned.shape).masked_fill(torch.from_numpy(banned).to(like.device), -inf)
    return _added(chart, "label_scores", scores[torch.from_numpy(table).to(like.device)])


def _added(chart: BaseChart[Any], name: str, scores: Tensor) -> BaseChart[Any]:
    own = chart.weights.get(name)
    return chart.with_weights(chart.weights | {name: scores if own is None else own + scores})


def _demands(
    chart: BaseChart[Any], known: Sequence[Known], labels: Labels, shape: Sequence[int]
) -> tuple[list[Demand], np.ndarray]:
    """The distinct demands on a span's unary chain, of which the first is none, and each span's [B, n + 1, n + 1]."""
    own = {label for each in set(map(tuple, labels)) for label in each}
    has_helpers = not all(labels)
    numbers, table = {_ANYTHING: 0}, np.zeros(shape, np.int64)
    for row, each in enumerate(known):
        brackets = [span for span in each.brackets if span[0] in own or span[0] not in ROOT_LABELS]
        exact = each.whole and (has_helpers or has_chains(chart))
        chains: dict[tuple[int, int], list[str | None]] = {}
        for label, start, end in brackets:
            if label in own or exact:
                chains.setdefault((start, end), []).append(label if label in own else None)
            elif has_helpers and end - start > 1:
                chains.setdefault((start, end), [])
        if exact:
            table[row] = numbers.setdefault(Demand((), exact), len(numbers))
        for span, chain in chains.items():
            table[row, *span] = numbers.setdefault(Demand(tuple(chain) or (None,), exact), len(numbers))
    return list(numbers), table


def _neighbours(table: np.ndarray, crossing: Tensor, lengths: Tensor) -> set[tuple[int, int]]:
    """The pairs of demands on two spans that can be siblings."""
    possible, pairs = (crossing == 0).cpu().numpy(), set()
    for own, allowed, length in zip(table, possible, lengths.tolist(), strict=True):
        for split in range(1, length):
            after = slice(split + 1, length + 1)
            lefts, rights = (
                own[:split, split][allowed[:split, split]],
                own[split, after][allowed[split, after]],
            )
            pairs |= {(left, right) for left in set(lefts.tolist()) for right in set(rights.tolist())}
    return pairs


def _with_heads(chart: BaseChart[Any], known: Sequence[Known]) -> BaseChart[Any]:
    if not isinstance(chart, DependencyChart | LexicalizedBase):
        raise InputError("this model's chart has no heads to hold to")
    banned = np.zeros((len(known), chart.longest, chart.longest), bool)  # roots are on the diagonal
    for row, each in enumerate(known):
        for word, head in enumerate(each.heads):
            if head is not None:
                banned[row, :, word] = True
                banned[row, head - 1 if head else word, word] = False
    scores = chart._zeros(*banned.shape).masked_fill(torch.from_numpy(banned).to(chart.device), -inf)
    by_name = {"arcs": scores}
    if isinstance(chart, DependencyChart):
        by_name["root"] = scores.diagonal(0, 1, 2)
    for name, each_score in by_name.items():
        labels = chart.weights.get(name, each_score).dim() - each_score.dim()
        chart = _added(chart, name, each_score[(..., *[None] * labels)])
    return chart
