"""Walks on any device. The chart of maxima is filled one width of the whole batch at a time."""

from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.logs import picked
from pcfg_torch.kernels.splits import children, spans_of
from pcfg_torch.kernels.walks.forms import FilledChart, Found, Lists, Pairs, Parsing, Ranks
from pcfg_torch.kernels.walks.walkers import Product, Walkers
from pcfg_torch.semirings import LOG, MAX, Semiring

Join = Callable[[int], Tensor]  # the spans of a width [B, start, N], before unary rules and scores
ListJoin = Callable[[Lists, Tensor], Join]

_FLOAT64_RANGE = 650  # nats, with room for the digits of the faintest number


def max_product(a: Tensor, b: Tensor) -> Tensor:
    """[..., m, k] ⊗ [..., k, n]"""
    return a + b if a.shape[-1] == 1 else MAX.matmul(a, b)


def join_listed(rules: Lists, cells: Tensor) -> Join:
    """A child that spans only single words settles the split, as it does in most of a treebank's rules."""
    (pairs, pair_of_rule), parents = rules.binary_list.child_pairs, rules.binary_list.rows[:, 0]
    is_wide = np.isin(pairs, np.append(parents, rules.unary_list.rows[:, 0]))
    kinds = np.where(is_wide[:, 0], 1 + is_wide[:, 1], 0)
    places = kinds.argsort(kind="stable").argsort()[pair_of_rule]
    first, last, any_split, pair, parent = (
        torch.as_tensor(array, device=cells.device)
        for array in (*(pairs[kinds == kind].T for kind in range(3)), places, parents)
    )

    def join(width: int) -> Tensor:
        left, right = children(cells, width)
        terms = [
            picked(left[:, :, splits], own[0]).add_(picked(right[:, :, splits], own[1]))
            for splits, own in ((0, first), (-1, last), (slice(None), any_split))
        ]
        best = torch.cat([*terms[:2], terms[2].amax(2)], -1)
        return MAX.scatter(picked(best, pair).add_(rules.binary[:, None]), parent, cells.shape[3])

    return join


def ranked(parsing: Parsing, k: int, product: Product = max_product, listed: ListJoin = join_listed) -> Found:
    return Walkers(parsing, _fill(parsing, product, listed), product, k, None).walk()


def drawn(parsing: Parsing, tables: FilledChart, k: int, seed: int) -> Found:
    product: Product = partial(Semiring.matmul, LOG)  # sums logs, and never waits
    if isinstance(parsing.rules, Pairs):
        spread = _spread(tables.cells) + _spread(parsing.rules.binary.flatten(2))
        product = _float64_product if spread < _FLOAT64_RANGE else product
    return Walkers(parsing, tables, product, k, seed).walk()


def _spread(logs: Tensor) -> Tensor:
    """The greatest distance between two finite entries of a row."""
    return (logs.amax(-1) - logs.nan_to_num(neginf=inf).amin(-1)).amax()


def _float64_product(a: Tensor, b: Tensor) -> Tensor:
    """The product of logs, up to a constant for each matrix of `b`. Exact if nothing underflows."""
    peak = a.amax(-1, keepdim=True)
    rows = (a.double() - peak.nan_to_num(neginf=0)).exp_()
    return (rows @ b.flatten(-2).softmax(-1, torch.float64).view(b.shape)).log_() + peak


def _fill(parsing: Parsing, product: Product, listed: ListJoin) -> FilledChart:
    rules, scores, longest = parsing.rules, parsing.scores, int(parsing.lengths.max())
    words, symbols = parsing.words[:, :longest], parsing.tags
    cells = bare = parts = words.new_full((len(words), longest + 1, longest + 1, parsing.symbols), -inf)
    if isinstance(rules, Pairs):
        join = _join_pairs(rules, cells, product)
    elif isinstance(rules, Ranks):
        parts = cells.new_full((*cells.shape[:3], rules.picks.shape[1]), -inf)
        join = partial(_join_ranks, rules, parts, product)
    else:
        join, bare = listed(rules, cells), cells if scores is None else cells.clone()
        words, symbols = pad(words, (symbols.start, 0), value=-inf), slice(None)
        top, bottom = torch.as_tensor(rules.chains, device=cells.device).T
    for width in range(1, longest + 1):
        values = words if width == 1 else join(width)
        if isinstance(rules, Lists) and rules.chain_weights is not None and len(top):
            by_chain = values[..., bottom] + rules.chain_weights[:, None]
            values = values.scatter_reduce(2, top.expand_as(by_chain), by_chain, "amax")
        if bare is not cells:
            spans_of(bare, width).copy_(values)
        if scores is not None:
            own = spans_of(scores, width)[:, : values.shape[1]]
            values = values + own.expand(-1, -1, parsing.symbols)[..., symbols]
        spans_of(cells, width)[..., symbols] = values
        if isinstance(rules, Ranks):
            spans_of(parts, width).copy_(product(values, rules.picks[..., symbols].mT))
        symbols = slice(parsing.size)
    return FilledChart(cells, bare, parts)


def _join_ranks(rules: Ranks, parts: Tensor, product: Product, width: int) -> Tensor:
    (left, right), ranks = children(parts, width), parts.shape[3] // 2
    best = (left[..., :ranks] + right[..., ranks:]).amax(2)
    return best if rules.parent is None else product(best, rules.parent.mT)


def _join_pairs(rules: Pairs, cells: Tensor, product: Product) -> Join:
    """As in the reference, a word becomes a matrix [parent, sibling] once, and phrases meet their rules by pair."""
    binary, size, words = (
        rules.binary,
        rules.binary.shape[1],
        spans_of(cells, 1)[..., rules.binary.shape[1] :],
    )
    inner, matrices = binary[:, :, :size, :size].flatten(2), []

    def join(width: int) -> Tensor:
        left, right = children(cells, width)
        if width == 2:
            for block in (binary[:, :, size:].mT, binary[:, :, :size, size:]):
                matrices.append(product(words, block.flatten(1, 2).mT).unflatten(2, (size, -1)))
            return (matrices[0][:, :-1, :, size:] + words[:, 1:, None]).amax(3)
        first, last = matrices[0][:, : 1 - width, :, :size], matrices[1][:, width - 1 :]
        best = torch.maximum(first + right[:, :, :1, :size], last + left[:, :, -1:, :size]).amax(3)
        if width == 3:
            return best
        pairs = product(left[:, :, 1:-1, :size].mT, right[:, :, 1:-1, :size])
        return torch.maximum(best, product(pairs.flatten(2), inner.mT))

    return join
