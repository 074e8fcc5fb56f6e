import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.chart import SpanTree

TREES = [
    pt.Tree.parse(text)
    for text in [
        "(TOP (S (NP (D the) (A big) (A old) (N dog)) (VP (V ran) (PP (P to) (NP (NP (N Kim))))) (. .)))",
        "(S (VP (V go)))",
        "(A+B (@C (X a) (X b)) (X c) (D|E (X d)))",
        "( (S (X a) (X b)) (S (X c)))",
        "(N word)",
    ]
]
LABELS = SpanTree.labels_of(TREES)


@pytest.mark.parametrize("tree", TREES, ids=str)
def test_a_tree_comes_back_whole(tree):
    spans = SpanTree.from_treebank(tree, LABELS)
    assert len(spans.spans()) == 2 * len(tree.words()) - 1
    assert spans.to_treebank(tree.words(), LABELS, tree.tags()) == tree


def test_chains_are_joined_and_wide_phrases_branch_to_the_right():
    tree = pt.Tree.parse("(TOP (S (NP (N a)) (V b) c))")
    labels = SpanTree.labels_of([tree])
    assert labels == ["@", "NP", "TOP+S"]
    assert SpanTree.from_treebank(tree, labels).spans() == [
        (2, 0, 3),
        (1, 0, 1),
        (0, 1, 3),
        (0, 1, 2),
        (0, 2, 3),
    ]


def test_any_prediction_gives_a_tree_over_its_words():
    chart = pt.SpanChart(torch.zeros(1, 4, 4, 2))
    trees = [each.to_treebank("abc", ["@", "S+VP"]) for each in chart.topk(64)[0]]
    assert len(trees) == 64 and all(tree.words() == ["a", "b", "c"] for tree in trees)
    assert {tree.label for tree in trees} == {"TOP", "S"}


def test_a_tree_crf_learns_a_treebank():
    gold, lengths = [SpanTree.from_treebank(tree, LABELS) for tree in TREES], [len(t.words()) for t in TREES]
    scores = torch.zeros(len(TREES), max(lengths) + 1, max(lengths) + 1, len(LABELS), requires_grad=True)
    pt.SpanChart(scores, lengths).log_prob(gold).sum().backward()
    best = pt.SpanChart(scores.grad, lengths).viterbi()
    assert [b.to_treebank(t.words(), LABELS, t.tags()) for b, t in zip(best, TREES, strict=True)] == TREES


def test_mistakes_are_named():
    with pytest.raises(pt.InputError, match="'S\\+VP' is not in the list"):
        SpanTree.from_treebank(TREES[1], ["@", "S", "VP"])
    with pytest.raises(pt.InputError, match="needs 1 words"):
        SpanTree.from_treebank(TREES[1], LABELS).to_treebank(["a", "b"], LABELS)
