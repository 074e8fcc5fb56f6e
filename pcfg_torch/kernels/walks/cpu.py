"""Walks on a CPU. Each thread takes whole sentences, and walks each chart while it is still in the cache."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.runtime.cpu import array, in_parallel, rows_by_thread, workspace
from pcfg_torch.kernels.sparse.layout import Grammar, Layout
from pcfg_torch.kernels.walks.fill_cpu import (
    Sentence,
    fill_pairs,
    fill_product,
    fill_ranks,
    in_whole_panels,
    panels,
)
from pcfg_torch.kernels.walks.forms import FilledChart, Found, Lists, Pairs, Parsing, Ranks
from pcfg_torch.kernels.walks.lists_cpu import fill_lists
from pcfg_torch.kernels.walks.walk_cpu import Chart, Rules, Sizes, Table, walk

Filled = tuple[Table, Table, Table]  # as in `FilledChart`
Filler = Callable[[int, Sentence], AbstractContextManager[Filled]]


def ranked(parsing: Parsing, k: int) -> Found:
    rules = parsing.rules
    if isinstance(rules, Lists):
        filler = _lists(parsing, rules)
    else:
        filler = _pairs(parsing, rules) if isinstance(rules, Pairs) else _ranks(parsing, rules)
    return _walk_all(parsing, filler, k, [-1] * len(parsing.lengths))


def drawn(parsing: Parsing, tables: FilledChart, k: int, seed: int) -> Found:
    cells, bare, parts = map(array, tables)
    seeds = np.random.default_rng(seed).integers(2**63, size=len(cells)).tolist()
    return _walk_all(
        parsing,
        lambda row, _: nullcontext((_table(cells[row]), _table(bare[row]), _table(parts[row]))),
        k,
        seeds,
    )


def max_product(a: Tensor, b: Tensor) -> Tensor:
    """[G, m, k] ⊗ [G, k, n]"""
    left, right = array(a), panels(b)
    out = np.empty((*left.shape[:2], right.shape[1] * right.shape[3]), left.dtype)
    shares = np.array_split(np.arange(left.shape[1]), min(torch.get_num_threads(), left.shape[1]))

    def run(rows: slice) -> None:
        for group in range(len(left)):
            fill_product(left[group, rows], right[group], out[group, rows])

    in_parallel(run, [slice(share[0], share[-1] + 1) for share in shares])
    return torch.from_numpy(out)[..., : b.shape[2]]


# The charts of maxima


def _table(values: np.ndarray) -> Table:
    return Table(values.ravel(), *_square_layout(*values.shape[1:]))


@lru_cache(maxsize=256)
def _square_layout(boundaries: int, entries: int) -> tuple[int, np.ndarray, np.ndarray]:
    return (boundaries + 1) * entries, np.arange(boundaries) * entries, np.ones(boundaries, np.int64)


def _pairs(parsing: Parsing, rules: Pairs) -> Filler:
    weights, size, symbols = panels(rules.binary.flatten(2).mT), parsing.size, parsing.symbols
    wide = in_whole_panels(size, weights.itemsize)

    @contextmanager
    def filled(row: int, sentence: Sentence) -> Iterator[Filled]:
        n = len(sentence[0])
        shapes = {"first": (n, symbols, wide), "last": (n, size, wide), "pairs": (n, size, wide)}
        with workspace(weights.dtype, cells=(n + 1, n + 1, symbols), **shapes, values=(n, wide)) as space:
            cells, *scratch = space.values()
            fill_pairs(weights[row % len(weights)], size, sentence, cells, tuple(scratch))
            yield (_table(cells),) * 3

    return filled


def _ranks(parsing: Parsing, rules: Ranks) -> Filler:
    picks, size, ranks = panels(rules.picks.mT), parsing.size, rules.picks.shape[1] // 2
    parent = picks[:, :0] if rules.parent is None else panels(rules.parent.mT)
    parts, joined, values = (in_whole_panels(count, picks.itemsize) for count in (2 * ranks, ranks, size))

    @contextmanager
    def filled(row: int, sentence: Sentence) -> Iterator[Filled]:
        n, own = len(sentence[0]), (parent[row % len(parent)], picks[row % len(picks)], ranks)
        shapes = {"parts": (n + 1, n + 1, parts), "joined": (n, joined), "values": (n, values)}
        with workspace(picks.dtype, cells=(n + 1, n + 1, parsing.symbols), **shapes) as space:
            cells, *scratch = space.values()
            fill_ranks(own, size, sentence, cells, tuple(scratch))
            yield _table(cells), _table(cells), _table(scratch[0])

    return filled


def _lists(parsing: Parsing, rules: Lists) -> Filler:
    assert rules.chains is not None and rules.chain_weights is not None
    weights = map(array, (rules.binary, rules.chain_weights, parsing.root))
    grammar, scored = Grammar.of(rules.binary_list, rules.chains, *weights), parsing.scores is not None

    @contextmanager
    def filled(row: int, sentence: Sentence) -> Iterator[Filled]:
        layout = Layout.of(len(sentence[0]), parsing.symbols, grammar.root.itemsize)
        shapes = {"bare": (layout.size * scored,), "direct": (parsing.symbols * layout.strides[1],)}
        with workspace(grammar.root.dtype, cells=(layout.size,), **shapes) as space:
            tables = space["cells"], space["bare" if scored else "cells"], space["direct"]
            fill_lists(grammar, sentence, row, layout, tables)
            cells, bare = (Table(values, 1, layout.offsets, layout.strides) for values in tables[:2])
            yield cells, bare, cells

    return filled


# The walk


def _listed(parsing: Parsing) -> tuple[list[np.ndarray], tuple[np.ndarray, ...]]:
    """Any rules as the walk reads them: the binary, unary and pick weights [G, ...], and their indices."""
    rules, size, lists = parsing.rules, parsing.size, np.zeros((parsing.symbols, 5), np.int64)
    binary = unary = picks = array(parsing.root)
    pairs = only = lists.ravel()
    if isinstance(rules, Pairs):
        binary, lists[:size, 0] = array(rules.binary), np.arange(size) * parsing.symbols**2
    elif isinstance(rules, Ranks):
        picks, ranks = array(rules.picks), rules.picks.shape[1] // 2
        pairs = np.arange(2 * ranks).reshape(2, ranks).T.ravel()
        if rules.parent is None:
            binary, lists[:size, 1], lists[:size, 2] = np.zeros((1, 1), picks.dtype), np.arange(size), 1
        else:
            binary, lists[:size, 0], lists[:size, 2] = array(rules.parent), np.arange(size) * ranks, ranks
    else:
        two, one = rules.binary_list, rules.unary_list
        binary, unary = array(rules.binary).take(two.by_parent, 1), array(rules.unary).take(one.by_parent, 1)
        pairs, only = two.rows.take(two.by_parent, 0)[:, 1:].ravel(), one.rows[one.by_parent, 1]
        lists[:, 0] = lists[:, 1] = two.parent_bounds[:-1]
        lists[:, 2], lists[:, 3] = np.diff(two.parent_bounds), one.parent_bounds[:-1]
        lists[:, 4] = np.diff(one.parent_bounds)
    weights = [each.reshape(len(each), -1) for each in (binary, unary, picks, array(parsing.root))]
    return weights, (lists, pairs, only)


def _walk_all(parsing: Parsing, filler: Filler, k: int, seeds: list[int]) -> Found:
    (weights, indices), words, lengths = _listed(parsing), array(parsing.words), array(parsing.lengths)
    scores = np.empty((len(words), 0, 0, 0), words.dtype) if parsing.scores is None else array(parsing.scores)
    picks = parsing.rules.picks.shape[1] if isinstance(parsing.rules, Ranks) else 0
    sizes = Sizes(parsing.symbols, parsing.size, words.shape[2], picks, isinstance(parsing.rules, Pairs))
    binary, unary = indices[0][:, 2].max(), indices[0][:, 4].max()
    choices = words.shape[1] * (sizes.phrases**2 if sizes.dense else binary) + unary
    choices += 2 * sizes.symbols**2 if sizes.dense else sizes.symbols
    found: dict[int, tuple[int, np.ndarray]] = {}

    def run(rows: np.ndarray) -> None:
        buffer = np.empty(choices + in_whole_panels(1, words.itemsize), words.dtype)
        queue, regrets = np.empty((k, 4), np.int64), np.empty(k)
        for row in rows.tolist():
            length, trees = int(lengths[row]), -1
            sentence, room = (words[row, :length], scores[row]), 4 * (k * length + 1)
            rules = Rules._make([*(each[row % len(each)] for each in weights), sentence[0], *indices])
            with filler(row, sentence) as tables:
                while trees < 0:  # unary chains can be of any length
                    agenda, nodes, room = (
                        np.empty((room, 4), np.int64),
                        np.empty((4, room), np.int64),
                        2 * room,
                    )
                    scratch = buffer, agenda, nodes, queue, regrets
                    trees, count = walk(Chart(rules, sizes, *tables), length, seeds[row], scratch)
            found[row] = trees, nodes[:, :count]

    in_parallel(run, rows_by_thread(lengths))
    counts, parts = zip(*(found[row] for row in range(len(lengths))), strict=True)
    return Found(np.concatenate(parts, 1), list(counts))
