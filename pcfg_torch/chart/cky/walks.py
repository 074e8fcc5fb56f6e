"""Tuned walks down a CKY chart. None means that the reference forest must be walked."""

from functools import lru_cache
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart import execution
from pcfg_torch.chart.span_tree import SpanTree
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.walks.forms import Found, Lists, Pairs, Parsing, Ranks, summed_tables
from pcfg_torch.rules.base import Rules
from pcfg_torch.rules.dense import DenseRules
from pcfg_torch.rules.factored import LowRankRules
from pcfg_torch.rules.free import FreeRules
from pcfg_torch.rules.sparse import RuleLists, SparseRules
from pcfg_torch.semirings import MAX

if TYPE_CHECKING:
    from pcfg_torch.chart.cky.chart import Chart


@torch.no_grad()
def best(chart: "Chart") -> list[SpanTree | None] | None:
    weights = {name: weight.detach() for name, weight in chart.compact_weights().items()}
    if (
        own := chart.rules_with(weights).best_nodes(weights, chart.lengths, chart.parsed_backend)
    ) is not None:
        return [SpanTree.from_preorder(nodes.tolist()) if len(nodes) else None for nodes in own]
    found = ranked(chart, 1)
    return None if found is None else [trees[0] if trees else None for trees in found]


@torch.no_grad()
def ranked(chart: "Chart", k: int) -> list[list[SpanTree]] | None:
    if (parsing := parsing_of(chart, maxima=True)) is None:
        return None
    return trees_of(dispatch.run("walks", "ranked", chart.parsed_backend, parsing.root, parsing, k))


@torch.no_grad()
def drawn(chart: "Chart", k: int, seed: int) -> list[list[SpanTree]] | None:
    if (parsing := parsing_of(chart, maxima=False)) is None:
        return None
    if isinstance(parsing.rules, Lists) and parsing.rules.unary.numel() and parsing.scores is not None:
        cells, bare = _inside(_with_bare_symbols(chart, parsing, parsing.rules)).chunk(2, -1)
    else:
        cells = bare = _inside(chart)
    tables = summed_tables(parsing, cells, bare)
    return trees_of(
        dispatch.run("walks", "drawn", chart.parsed_backend, parsing.root, parsing, tables, k, seed)
    )


def trees_of(found: Found) -> list[list[SpanTree]]:
    """As `SpanTree.from_preorder`, for all trees in one loop, which is most of what a small chart's samples cost."""
    stack: list[SpanTree] = []
    push, pop, new = stack.append, stack.pop, tuple.__new__
    for label, start, end, count in zip(*found.nodes[:, ::-1].tolist(), strict=True):
        push(new(SpanTree, (label, start, end, (pop(), pop()) if count == 2 else (pop(),) if count else ())))
    trees = reversed(stack)
    return [list(islice(trees, count)) for count in found.counts]


def nodes_of(trees: list[SpanTree | None]) -> Found:
    nodes = [(*node[:3], len(node.children)) for tree in trees if tree for node in tree.nodes()]
    return Found(np.array(nodes, np.int64).reshape(-1, 4).T, [int(tree is not None) for tree in trees])


def parsing_of(chart: "Chart", maxima: bool) -> Parsing | None:
    """The chart as the kernels read it, unless the rules are of a user's kind."""
    weights = {name: weight.detach() for name, weight in chart.compact_weights().items()}
    if maxima and isinstance(chart.rules, FreeRules):  # cheap, and a large bonus for one span spoils no other
        weights = {name: weight.double() for name, weight in weights.items()}
    root = chart.root_with(weights)
    if (rules := form_of(chart.rules_with(weights), root, maxima)) is None:
        return None
    scores = weights["span_scores"][..., None] if "span_scores" in weights else None
    if "label_scores" in weights:
        scores = weights["label_scores"] if scores is None else weights["label_scores"] + scores
    return Parsing(
        rules, chart.rules.num_nonterminals, root, chart.emissions_with(weights), scores, chart.lengths
    )


def form_of(rules: Any, like: Tensor, maxima: bool) -> Pairs | Ranks | Lists | None:
    def reads_as(kind: type[Rules]) -> bool:  # a subclass with a recurrence of its own does not
        return type(rules).choices is kind.choices and type(rules).step is kind.step

    if reads_as(DenseRules):
        return Pairs(rules.batched("binary"))
    if reads_as(LowRankRules):  # as simple rules do
        parent, left, right = rules.factors()
        return Ranks(parent, torch.cat(torch.broadcast_tensors(left.mT, right.mT), 1))
    if reads_as(FreeRules):
        return Ranks(like.new_zeros(1, rules.num_symbols, 1), like.new_zeros(1, 2, rules.num_symbols))
    if not reads_as(SparseRules):
        return None
    index, unary = rules.lists, rules.batched("unary")
    lists = Lists(index.binary, rules.batched("binary"), index.unary, unary)
    if not maxima:
        return lists
    chains = index.closure.weigh(
        MAX, unary.cpu() if unary.numel() else unary
    )  # many small steps, some waiting
    return lists._replace(chains=index.closure.pairs, chain_weights=chains.to(like.device))


def _inside(chart: "Chart") -> Tensor:
    table = execution.inside_values(chart, every_entry=False)
    return chart.inside if table is None else table


def _with_bare_symbols(chart: "Chart", parsing: Parsing, rules: Lists) -> "Chart":
    """A chart in which symbol S + A is A before the span's score, which only the top of a unary chain takes."""
    assert isinstance(chart.rules, SparseRules)
    size, (binary, unary) = parsing.symbols, (rules.binary, pad(rules.unary, (0, parsing.symbols)))
    weights = {"binary": binary, "unary": unary, "root": pad(parsing.root, (0, size), value=-inf)}
    doubled = _doubled(chart.rules.lists).with_weights(**{name: w.squeeze(0) for name, w in weights.items()})
    assert parsing.scores is not None
    scores = pad(parsing.scores.expand(-1, -1, -1, size), (0, size))
    return chart.with_rules(doubled, {"emissions": parsing.words, "label_scores": scores})


@lru_cache(maxsize=2)
def _doubled(index: RuleLists) -> SparseRules:
    size = index.binary.symbols
    tops = np.arange(size)[:, None] + np.array([0, size])
    rows = index.binary.rows + np.array([size, 0, 0]), np.concatenate([index.unary.rows + size, tops])
    binary, unary = map(torch.from_numpy, rows)
    return SparseRules(
        binary, binary[:, 0].float(), binary.new_zeros(2 * size).float(), unary, unary[:, 0].float()
    )
