"""A random chart of each kind."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from pcfg_torch.chart import ChainChart, Chart, DependencyChart, SpanChart
from pcfg_torch.chart.lexicalized import BilexicalChart, LexicalizedChart
from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules


class Size(NamedTuple):
    batch: int
    length: int
    symbols: int  # nonterminals; there are twice as many preterminals

    def lengths(self) -> list[int]:
        """From the longest down to half of it."""
        return [max(2, self.length - row * self.length // (2 * self.batch)) for row in range(self.batch)]


class Workload(NamedTuple):
    shapes: list[tuple[int, ...]]  # of the weights
    chart: Callable[..., Any]  # (*weights, lengths=, backend=)


def _grammar(size: Size, rules: Callable[..., Any], *shapes: tuple[int, ...]) -> Workload:
    return Workload(
        [(size.batch, size.length, 2 * size.symbols), *shapes],
        lambda emissions, *weights, **options: Chart(rules(*weights), emissions, **options),
    )


def dense(size: Size) -> Workload:
    n = size.symbols
    return _grammar(size, DenseRules, (n, 3 * n, 3 * n), (n,))


def low_rank(size: Size) -> Workload:
    n, rank = size.symbols, 2 * size.symbols
    return _grammar(size, LowRankRules, (n, rank), (3 * n, rank), (3 * n, rank), (n,))


def simple(size: Size) -> Workload:
    n = size.symbols
    return _grammar(size, SimpleRules, (n, 3 * n), (n, 3 * n), (n,))


def sparse(size: Size) -> Workload:
    n = size.symbols
    drawn = torch.randperm(9 * n**3, generator=torch.Generator().manual_seed(0))[: 30 * n]
    binary = torch.stack(torch.unravel_index(drawn, (n, 3 * n, 3 * n)), 1)
    unary = torch.stack([torch.arange(n), torch.arange(n) + n], 1)

    def rules(*weights: torch.Tensor) -> SparseRules:
        return SparseRules(binary, weights[0], weights[1], unary, weights[2])

    return _grammar(size, rules, (len(binary),), (3 * n,), (n,))


def spans(size: Size) -> Workload:
    return Workload([(size.batch, size.length + 1, size.length + 1, size.symbols)], SpanChart)


def dependency(size: Size) -> Workload:
    return Workload([(size.batch, size.length, size.length), (size.batch, size.length)], DependencyChart)


def lexicalized(size: Size) -> Workload:
    words, n = (size.batch, size.length), -(-size.symbols // 4)  # fewer symbols, since the time is O(n⁴)
    return Workload([(*words, 2, n, 3 * n, 3 * n), (n,), (*words, 3 * n)], LexicalizedChart)


def bilexical(size: Size) -> Workload:
    words, n, rank = (size.batch, size.length), -(-size.symbols // 4), size.symbols
    shapes = [(*words, n, rank), (3 * n, rank), (2, 3 * n, rank), (*words, rank), (*words, n)]
    return Workload(shapes, BilexicalChart)


def chain(size: Size) -> Workload:
    tags = 2 * size.symbols
    return Workload([(tags, tags), (size.batch, size.length, tags)], ChainChart)


KINDS = (dense, low_rank, simple, sparse, spans, dependency, lexicalized, bilexical, chain)
