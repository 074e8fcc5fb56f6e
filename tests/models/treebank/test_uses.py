"""Counting adds up rule numbers, and must agree with the chart's score of the transformed tree."""

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.models.treebank import TreebankPCFG, TreebankSettings
from tests.training.toys import treebank

ODD = ["(TOP (S (VP (V saw))))", "(TOP (S (NP a (N owl) and (N cat)) (VP (N (V led)))))", "(TOP (N (N owl)))"]
UNSEEN = ["(TOP (Q (N owl)))", "(TOP (NP (V saw) (N owl)))"]
EVERY_REFINEMENT = ("tag_parent", "unary", "only_child", "base", "right_recursive")


@pytest.mark.parametrize("collapse_unary", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"vertical": 3, "horizontal": 1, "binarization": "left", "fallback": True},
        {"refinements": EVERY_REFINEMENT, "split_words": 3},
        {"binarization": "head", "head_tags": ("VP", "S"), "dominated_tags": ("A",)},
    ],
)
def test_the_gold_loss_and_its_gradient_are_those_of_the_charts_score(settings, collapse_unary):
    odd, unseen = ([Sentence.from_tree(Tree.parse(text)) for text in texts] for texts in (ODD, UNSEEN))
    text = [*treebank(), *odd]
    model = TreebankPCFG.build(TreebankSettings(collapse_unary=collapse_unary, **settings), text)
    torch.manual_seed(0)
    own = [table.logits for table in (model.productions, model.root, model.lexicon)]
    for logits in own:
        logits.data.normal_()
    batch = model.encode([*text, *unseen])
    found, expected = model.loss(batch, "gold"), -model(batch).score(model.gold(batch))
    assert_close(found, expected)
    assert found[:-2].isfinite().all() and found[-2:].isposinf().all()
    assert_close(
        *(torch.autograd.grad(each[:-2].sum(), own) for each in (found, expected)), atol=1e-4, rtol=1e-4
    )
