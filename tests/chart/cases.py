"""Small random charts of every structure, each with all of its structures listed by brute force.

A case is a function `(generator, lengths, scale, zeros) -> Case`. Add one to CASES and the contract suite runs on it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import inf

import torch

from pcfg_torch.chart import Chart, SpanChart, SpanTree
from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules


@dataclass
class Case:
    weights: dict  # float64 log-weights, by the names that `expected_counts` uses
    chart: Callable  # (weights, **options) -> chart; options may hold `backend`
    enumerate: Callable  # (weights, row) -> [(hashable structure, differentiable score)], -inf ones included
    parts: Callable  # structure -> the indices at which it adds 1 to a sentence's `labelled_marginals`


def random_weights(generator, scale, zeros, **shapes):
    def draw(shape):
        values = scale * torch.randn(shape, generator=generator, dtype=torch.float64)
        return values.masked_fill(torch.rand(shape, generator=generator) < zeros, -inf)

    return {name: draw(shape) for name, shape in shapes.items()}


def log_sum(scores):
    """Like logsumexp, with zero gradients instead of NaN at -inf."""
    finite = scores[scores > -inf]
    return finite.logsumexp(0) if len(finite) else scores.new_tensor(-inf)


def all_trees(length, leaves, binary, unary, root, span):
    """Weights are dicts from symbols to scores; `unary` must be acyclic."""

    @cache
    def chains(start, end):
        if end - start == 1:
            found = [(SpanTree(tag, start, end), score) for tag, score in leaves(start).items()]
        else:
            found = [
                (SpanTree(parent, start, end, (left, right)), a + b + score)
                for split in range(start + 1, end)
                for (left, a), (right, b) in product(tops(start, split), tops(split, end))
                for (parent, first, second), score in binary.items()
                if (first, second) == (left.label, right.label)
            ]
        for tree, below in found:  # the list grows as chains do
            found += [
                (SpanTree(p, start, end, (tree,)), below + s)
                for (p, c), s in unary.items()
                if c == tree.label
            ]
        return found

    @cache
    def tops(start, end):
        return [(tree, score + span(start, end, tree.label)) for tree, score in chains(start, end)]

    return [(tree, score + root[tree.label]) for tree, score in tops(0, length) if tree.label < len(root)]


def labelled_spans(tree):
    return [(start, end, label) for label, start, end in tree.spans()]


def span_score(weights, row, start, end, label):
    if "label_scores" in weights:
        return weights["label_scores"][row, start, end, label]
    return weights["span_scores"][row, start, end] if "span_scores" in weights else 0


N, T, S, RANK = 2, 2, 4, 3
BINARY = [(0, 1, 2), (0, 0, 1), (1, 2, 3), (1, 3, 0), (0, 2, 2), (2, 3, 3), (1, 1, 3)]
UNARY = [(0, 1), (1, 2), (0, 3)]
GRAMMARS = {  # kind: (shapes, rules from weights, the score of a rule)
    "dense": ({"binary": (N, S, S)}, DenseRules, lambda w, a, b, c: w["binary"][a, b, c]),
    "low_rank": (
        {"parent": (N, RANK), "left": (S, RANK), "right": (S, RANK)},
        LowRankRules,
        lambda w, a, b, c: log_sum(w["parent"][a] + w["left"][b] + w["right"][c]),
    ),
    "simple": (
        {"left": (N, S), "right": (N, S)},
        SimpleRules,
        lambda w, a, b, c: w["left"][a, b] + w["right"][a, c],
    ),
    "sparse": (
        {"binary": (len(BINARY),), "unary": (len(UNARY),)},
        partial(SparseRules, binary_index=torch.tensor(BINARY), unary_index=torch.tensor(UNARY)),
        lambda w, *rule: w["binary"][BINARY.index(rule)],
    ),
}


def grammar_case(kind, generator, lengths, scale, zeros, per_sentence=False, scores=None, roots=S):
    shapes, make_rules, rule_score = GRAMMARS[kind]
    batch, n = len(lengths), max(lengths)
    shapes = {name: (batch,) * per_sentence + shape for name, shape in {**shapes, "root": (roots,)}.items()}
    spans = {scores: (batch, n + 1, n + 1) + (S,) * (scores == "label_scores")} if scores else {}
    weights = random_weights(generator, scale, zeros, **shapes, emissions=(batch, n, T), **spans)

    def chart(w, **options):
        return Chart(
            make_rules(**{name: w[name] for name in shapes}),
            w["emissions"],
            lengths,
            w.get(scores),
            **options,
        )

    def enumerate_trees(w, row):
        own = {name: w[name][row] if per_sentence else w[name] for name in shapes}
        triples = BINARY if kind == "sparse" else product(range(N), range(S), range(S))
        return all_trees(
            lengths[row],
            lambda position: {N + tag: w["emissions"][row, position, tag] for tag in range(T)},
            {rule: rule_score(own, *rule) for rule in triples},
            dict(zip(UNARY, own["unary"], strict=True)) if kind == "sparse" else {},
            own["root"],
            partial(span_score, w, row),
        )

    return Case(weights, chart, enumerate_trees, labelled_spans)


def span_case(generator, lengths, scale, zeros, labels=None):
    n, name, count = max(lengths), "label_scores" if labels else "span_scores", labels or 1
    shape = (len(lengths), n + 1, n + 1) + ((labels,) if labels else ())

    def enumerate_trees(w, row):
        leaves, rules = dict.fromkeys(range(count), 0), dict.fromkeys(product(range(count), repeat=3), 0)
        return all_trees(lengths[row], lambda _: leaves, rules, {}, [0] * count, partial(span_score, w, row))

    weights = random_weights(generator, scale, zeros / 2, **{name: shape})
    return Case(
        weights, lambda w, **options: SpanChart(w[name], lengths, **options), enumerate_trees, labelled_spans
    )


CASES = {
    "dense": partial(grammar_case, "dense", roots=N),
    "dense-per-sentence": partial(grammar_case, "dense", per_sentence=True, scores="span_scores"),
    "dense-labelled": partial(grammar_case, "dense", scores="label_scores"),
    "low-rank": partial(grammar_case, "low_rank", scores="span_scores"),
    "low-rank-per-sentence": partial(grammar_case, "low_rank", per_sentence=True, roots=N),
    "simple": partial(grammar_case, "simple"),
    "simple-labelled": partial(grammar_case, "simple", per_sentence=True, scores="label_scores"),
    "sparse": partial(grammar_case, "sparse", scores="span_scores"),
    "sparse-labelled": partial(grammar_case, "sparse", per_sentence=True, scores="label_scores"),
    "spans": span_case,
    "spans-labelled": partial(span_case, labels=2),
}
