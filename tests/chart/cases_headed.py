"""The headed charts' cases for the contract suite."""

from functools import cache, partial
from itertools import groupby, product
from math import inf, log

import torch

from pcfg_torch.chart import DependencyChart, HeadedChart, HeadedParts, HeadedRules, HeadedTree
from pcfg_torch.chart.lexicalized import BilexicalChart, LexicalizedChart
from tests.chart.cases import Case, log_sum, random_weights, span_score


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


def forests(end):
    """The same for each way to cut the words into phrases, joined from the left."""
    joined = [
        HeadedTree(0, 0, end, -1, pair)
        for split in range(1, end)
        for pair in product(forests(split), derivations(split, end))
    ]
    return derivations(0, end) + joined


def labelled(tree, labels):
    children = tuple(labelled(child, labels) for child in tree.children)
    return tree._replace(label=0 if children else labels[tree.start], children=children)


def dependency_score(w, row, tree, order, valence=False):
    """None if the order does not allow the tree."""
    nodes = [node for node in tree.nodes() if node.head >= 0]
    label = [(node.label,) * (w["root"].dim() == 3) for node in nodes if not node.children]
    score = sum(span_score(w, row, n.start, n.end, n.head) for n in nodes)
    for head, its_head in enumerate(tree.heads()):
        spine = [node for node in nodes if node.head == head and node.children][::-1]
        dependents = [child.head for node in spine for child in node.children if child.head != head]
        sides = [int(dependent > head) for dependent in dependents]
        runs = [side for side, _ in groupby(sides)]
        allowed = {"right_first": runs == [1, 0], "left_first": runs == [0, 1], "either": len(runs) == 2}
        if len(runs) > 1 and not allowed.get(order, True):
            return None
        score = score + log(0.5) * (order == "either" and len(runs) == 2)
        for step, (dependent, side) in enumerate(zip(dependents, sides, strict=True)):
            has_one = int(side in sides[:step])
            arc = w["arcs"][row, head, dependent, *[has_one] * valence, *label[dependent]]
            score = score + arc + w["go"][row, head, side, has_one]
        score = score + sum(w["stop"][row, head, side, int(side in sides)] for side in (0, 1))
        score = score + (w["root"][row, head, *label[head]] if its_head == 0 else 0)
    return score


def dependency_case(generator, lengths, scale, zeros, order, scores=None, labels=(), **form):
    batch, n, valence = len(lengths), max(lengths), form.get("valence", False)
    shapes = {"arcs": (batch, n, n, *[2] * valence, *labels), "root": (batch, n, *labels)}
    shapes |= {"stop": (batch, n, 2, 2), "go": (batch, n, 2, 2)}
    spans = {scores: (batch, n + 1, n + 1) + (n,) * (scores == "label_scores")} if scores else {}

    def chart(w, **options):
        given = {name: w[name] for name in shapes} | form | options
        return DependencyChart(**given, lengths=lengths, span_scores=w.get(scores), order=order)

    def enumerate_trees(w, row):
        trees = forests(lengths[row]) if form.get("several_roots") else derivations(0, lengths[row])
        if labels:
            trees = [
                labelled(t, each) for t in trees for each in product(range(*labels), repeat=lengths[row])
            ]
        scored = [(tree, dependency_score(w, row, tree, order, valence)) for tree in trees]
        return [(tree, score) for tree, score in scored if score is not None]

    weights = random_weights(generator, scale, zeros / 3, **spans, **shapes)
    return Case(
        weights,
        chart,
        enumerate_trees,
        lambda tree: [(n.start, n.end, n.head) for n in tree.nodes() if n.head >= 0],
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


def pruned_case(generator, lengths, scale, zeros):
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


def dense_headed_case(generator, lengths, scale, zeros, factored):
    """Symbols 0 and 1 are phrases, 2 and 3 preterminals. Fixed zeros keep the trees few."""
    batch, n = len(lengths), max(lengths)
    if factored:
        shapes = {
            "parent": (batch, n, 2, 2),
            "head": (4, 2),
            "dependent": (batch, 2, 4, 2),
            "words": (batch, n, 2),
        }
        shapes |= {"root": (batch, n, 4), "arcs": (batch, n, n)}
    else:
        shapes = {"binary": (batch, n, 2, 2, 4, 4), "root": (4,), "emissions": (batch, n, 4)}
    labels = torch.zeros(batch, n + 1, n + 1, 4, dtype=torch.float64)
    labels[:, 1:, :, 0] = labels[:, :1, 2:4, 1] = labels[:, 2:, :, 2] = labels[:, :1, :, 3] = -inf
    weights = random_weights(generator, scale, zeros / 3, **shapes, label_scores=labels.shape)
    weights["label_scores"] += labels

    def chart(w, **options):
        given = {name: w[name] for name in shapes} | options
        kind = BilexicalChart if factored else LexicalizedChart
        return kind(**given, lengths=lengths, span_scores=w["label_scores"])

    def enumerate_trees(w, row):
        @cache
        def attach(h, d, side, parent, child, dependent):
            if not factored:
                return w["binary"][row, h, side, parent, child, dependent] + w["emissions"][row, d, dependent]
            ranks = w["parent"][row, h, parent] + w["head"][child] + w["dependent"][row, side, dependent]
            return log_sum(ranks + w["words"][row, d]) + w["arcs"][row, h, d]

        @cache
        def subtrees(start, end):
            found = [(HeadedTree(tag, start, end, start), 0) for tag in (2, 3) if end - start == 1]
            for split, parent, side in product(range(start + 1, end), (0, 1), (0, 1)):
                for pair in product(subtrees(start, split), subtrees(split, end)):
                    (child, a), (dependent, b) = pair[1 - side], pair[side]
                    rule = attach(child.head, dependent.head, side, parent, child.label, dependent.label)
                    tree = HeadedTree(parent, start, end, child.head, (pair[0][0], pair[1][0]))
                    found.append((tree, a + b + rule))
            own = w["label_scores"][row, start, end]
            return [(tree, score + own[tree.label]) for tree, score in found if own[tree.label] > -inf]

        def root(h, label):
            if factored:
                return w["root"][row, h, label] + w["arcs"][row, h, h]
            return w["root"][label] + w["emissions"][row, h, label]

        return [(tree, score + root(tree.head, tree.label)) for tree, score in subtrees(0, lengths[row])]

    return Case(
        weights, chart, enumerate_trees, lambda tree: [(n.start, n.end, n.label) for n in tree.nodes()]
    )


CASES = {
    "dependencies-cubic": partial(dependency_case, order="right_first"),
    "dependencies-left": partial(dependency_case, order="left_first", valence=True, several_roots=True),
    "dependencies-labelled": partial(dependency_case, order="right_first", labels=(2,)),
    "dependencies-either": partial(dependency_case, order="either", scores="span_scores"),
    "dependencies-interleaved": partial(
        dependency_case, order="interleaved", scores="label_scores", valence=True, several_roots=True
    ),
    "lexicalized": partial(dense_headed_case, factored=False),
    "bilexical": partial(dense_headed_case, factored=True),
    "headed": pruned_case,
}
