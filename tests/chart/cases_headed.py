"""The headed charts' cases for the contract suite."""

from functools import cache, partial
from itertools import groupby, product
from math import log

import torch

from pcfg_torch.chart.headed import DependencyChart, HeadedChart, HeadedParts, HeadedRules, HeadedTree
from tests.chart.cases import Case, random_weights, span_score


@cache
def derivations(start, end):
    """Every binary tree with every choice of heads."""
    if end - start == 1:
        return [HeadedTree(0, start, end, start)]
    return [
        HeadedTree(0, start, end, child.head, pair)
        for split in range(start + 1, end)
        for pair in product(derivations(start, split), derivations(split, end))
        for child in pair
    ]


def dependency_score(w, row, tree, order):
    """None if the order does not allow the tree."""
    score = w["root"][row, tree.head] + sum(span_score(w, row, n.start, n.end, n.head) for n in tree.nodes())
    for head in range(tree.end):
        spine = [node for node in tree.nodes() if node.head == head and node.children][::-1]
        dependents = [child.head for node in spine for child in node.children if child.head != head]
        sides = [int(dependent > head) for dependent in dependents]
        runs = [side for side, _ in groupby(sides)]
        allowed = {"right_first": runs == [1, 0], "left_first": runs == [0, 1], "either": len(runs) == 2}
        if len(runs) > 1 and not allowed.get(order, True):
            return None
        score = score + log(0.5) * (order == "either" and len(runs) == 2)
        for step, (dependent, side) in enumerate(zip(dependents, sides, strict=True)):
            score = (
                score + w["arcs"][row, head, dependent] + w["go"][row, head, side, int(side in sides[:step])]
            )
        score = score + sum(w["stop"][row, head, side, int(side in sides)] for side in (0, 1))
    return score


def dependency_case(generator, lengths, scale, zeros, order, scores=None):
    batch, n = len(lengths), max(lengths)
    shapes = {"arcs": (batch, n, n), "root": (batch, n), "stop": (batch, n, 2, 2), "go": (batch, n, 2, 2)}
    spans = {scores: (batch, n + 1, n + 1) + (n,) * (scores == "label_scores")} if scores else {}

    def chart(w, **options):
        given = {name: w[name] for name in shapes}
        return DependencyChart(**given, lengths=lengths, span_scores=w.get(scores), order=order, **options)

    def enumerate_trees(w, row):
        scored = [(tree, dependency_score(w, row, tree, order)) for tree in derivations(0, lengths[row])]
        return [(tree, score) for tree, score in scored if score is not None]

    weights = random_weights(generator, scale, zeros / 3, **spans, **shapes)
    return Case(
        weights, chart, enumerate_trees, lambda tree: [(n.start, n.end, n.head) for n in tree.nodes()]
    )


# parent, head child, dependent, side; 0 and 1 are phrases, 2 and 3 preterminals
RULES = [
    (0, 2, 3, 1),
    (0, 3, 2, 0),
    (1, 2, 2, 0),
    (1, 3, 0, 1),
    (0, 0, 3, 0),
    (0, 1, 1, 1),
    (1, 1, 2, 1),
    (0, 2, 1, 0),
]
RELATIONS = [0, 1, 0, 1, 0, 0, 1, 1]


def lexicalized_case(generator, lengths, scale, zeros):
    batch, n = len(lengths), max(lengths)
    allowed = torch.zeros(batch, n + 1, n + 1, 4, dtype=torch.bool)
    for start, end in product(range(n + 1), repeat=2):
        allowed[:, start, end] = torch.tensor([end - start != 1] * 2 + [end - start == 1] * 2)
    allowed[:, 1:2, 3:4, 1] = allowed[:, 3:4, 4:5, 2] = False
    parts = HeadedParts(HeadedRules(torch.tensor(RULES), 4, torch.tensor(RELATIONS)), allowed, lengths)
    shapes = {kind: real.shape for kind, real in parts.real.items()}

    def enumerate_trees(w, row):
        def weight(kind, *part):
            return w[kind][row, parts.index[kind][row].tolist().index(list(part))]

        @cache
        def subtrees(start, end):
            """(tree, its head's position and preterminal, score)"""
            found = [
                (HeadedTree(tag, start, end, start), (start, tag), 0) for tag in (2, 3) if end - start == 1
            ]
            for split, (rule, (parent, *labels, side)) in product(range(start + 1, end), enumerate(RULES)):
                for pair in product(subtrees(start, split), subtrees(split, end)):
                    (child, head, a), (dependent, other, b) = pair[1 - side], pair[side]
                    if [child.label, dependent.label] == labels and allowed[row, start, end, parent]:
                        arc = weight("arcs", *head, *other, RELATIONS[rule], dependent.label)
                        tree = HeadedTree(parent, start, end, head[0], (pair[0][0], pair[1][0]))
                        found.append((tree, head, a + b + arc + weight("binary", *head, rule)))
            return [
                (
                    tree,
                    head,
                    score
                    + weight("constituents", start, end, tree.label)
                    + w["span_scores"][row, start, end],
                )
                for tree, head, score in found
                if allowed[row, start, end, tree.label]
            ]

        return [
            (tree, score + weight("root", *head, tree.label))
            for tree, head, score in subtrees(0, lengths[row])
        ]

    return Case(
        random_weights(generator, scale, zeros / 3, **shapes, span_scores=(batch, n + 1, n + 1)),
        lambda w, **options: HeadedChart(parts, **w, **options),
        enumerate_trees,
        lambda tree: [(node.start, node.end, node.label) for node in tree.nodes()],
    )


CASES = {
    "dependencies-cubic": partial(dependency_case, order="right_first"),
    "dependencies-left": partial(dependency_case, order="left_first"),
    "dependencies-either": partial(dependency_case, order="either", scores="span_scores"),
    "dependencies-interleaved": partial(dependency_case, order="interleaved", scores="label_scores"),
    "lexicalized": lexicalized_case,
}
