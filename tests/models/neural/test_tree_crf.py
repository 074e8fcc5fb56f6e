import math
from itertools import product

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch import InputError, Sentence, Tree
from pcfg_torch.models.neural import TreeCRF
from tests.fixtures.make_models import FOLDER, SENTENCES
from tests.training.toys import treebank

TEXT = [
    Sentence.from_tree(Tree.parse(tree))
    for tree in (
        "(S (NP (N owls)) (V hunt) (N mice))",
        "(NP (N owls))",
        "(S (NP (A old) (N owls)) (V hoot) (R on))",
    )
]


@pytest.fixture
def model():
    torch.manual_seed(0)
    return TreeCRF.build(TreeCRF.Settings(width=4), TEXT).double().eval()


def tree_scores(scores, start, end):
    """Of every binary tree with every labelling."""
    below = [
        left + right
        for split in range(start + 1, end)
        for left, right in product(tree_scores(scores, start, split), tree_scores(scores, split, end))
    ]
    return [own + rest for own in scores[start][end] for rest in below or [0]]


@torch.no_grad()
def test_the_loss_is_the_gold_trees_share_of_all_trees(model):
    terms, batch = model.loss(model.encode(TEXT)), model.encode(TEXT[:1])
    scores = model(batch).weights["label_scores"][0].tolist()
    every = torch.tensor(tree_scores(scores, 0, 3), dtype=torch.float64)
    spans = [(0, 3, "S"), (0, 1, "NP"), (1, 3, "@"), (1, 2, "@"), (2, 3, "@")]
    gold = sum(scores[start][end][model.labels.index(label)] for start, end, label in spans)
    tags = model.tagger(model.read(batch))[0].log_softmax(-1)[range(3), model.tags.encode("NVN")].sum()
    assert len(every) == 2 * 3**5
    assert_close(terms["brackets"][0], every.logsumexp(0) - gold)
    assert_close(terms["loss"][0], every.logsumexp(0) - gold - tags)
    assert model.score(TEXT)[0].item() == pytest.approx(model.nbest(TEXT, 1)[0][0].log_probability)
    assert model.score(TEXT)[0] >= every.max() - every.logsumexp(0) - 1e-9


def test_it_learns_a_synthetic_treebank_and_reports_no_perplexity():
    settings = {
        "model.width": 16,
        "model.dropout": 0,
        "optimizer.lr": 0.03,
        "training.epochs": 25,
        "output": None,
        "training.batch_size": 8,
    }
    run = pt.train("tree_crf", settings, data={"train": treebank(32), "dev": treebank(8, seed=1), "test": []})
    assert run.metrics["dev"]["f1"] == run.metrics["dev"]["tag_accuracy"] == 100
    assert not any("perplexity" in key for row in (*run.history, run.metrics["dev"]) for key in row)


def test_given_tags_are_kept(model):
    sentence = Sentence(["unseen", "owls"], ["X", "Y"])
    assert next(pt.parse(model, [sentence], given_tags=True)).tree.tags() == ["X", "Y"]
    assert set(next(pt.parse(model, [sentence])).tree.tags()) <= set(model.tags)


def test_given_tags_steer_the_tree_and_count_in_its_score():
    readings = ["(S (NP (N time)) (VP (V flies) (R by)))", "(S (NP (N time) (N flies)) (VP (V by)))"]
    sentences = [Sentence.from_tree(Tree.parse(each)) for each in readings]
    config = {
        "model": {"kind": "tree_crf", "width": 16, "dropout": 0},
        "optimizer": {"kind": "adam", "lr": 0.02},
        "training": {"epochs": 50, "batch_size": 32},
    }
    model = pt.train(config, data={"train": sentences * 16}).model
    assert [each.tree for each in pt.parse(model, sentences, given_tags=True)] == [
        each.tree for each in sentences
    ]
    odd = Sentence(sentences[0].words, ["V", "R", "N"])
    likely, unlikely = pt.score(model, [sentences[0], odd], given_tags=True)
    assert unlikely < likely - 5
    assert next(pt.nbest(model, [odd], 1, given_tags=True))[0].log_probability == pytest.approx(
        unlikely, abs=1e-4
    )


def test_a_stored_model_that_cannot_read_tags_says_so(caplog):
    model = pt.load(FOLDER / "tree_crf.safetensors")
    assert next(pt.parse(model, SENTENCES, given_tags=True)).tags == SENTENCES[0].tags
    assert "train it again" in caplog.text


def test_a_tree_with_an_unseen_label_has_no_probability(model):
    losses = model.loss(model.encode([Sentence.from_tree(Tree.parse("(VP (V hunt))")), TEXT[0]]))["loss"]
    assert losses[0] == math.inf > losses[1]


def test_what_it_cannot_do_is_refused_with_a_reason(model):
    for ask in (model.export, lambda: model.sample(1), lambda: pt.next_words(model, ["owls"])):
        with pytest.raises(InputError, match="is no grammar"):
            ask()
    with pytest.raises(InputError, match="only objective is gold"):
        model.loss(model.encode(TEXT), "marginal")
    with pytest.raises(InputError, match="tree"):
        pt.train({"model": {"kind": "tree_crf"}}, data={"train": ["owls hunt"]})


def test_its_lstm_trains_under_mixed_precision():
    config = {"model": {"kind": "tree_crf", "width": 4, "dropout": 0}, "training": {"epochs": 2}}
    full, mixed = (
        pt.train(config, {"training.mixed_precision": dtype}, data={"train": TEXT}).history[-1]["loss"]
        for dtype in (None, "bfloat16")
    )
    assert mixed == pytest.approx(full, rel=0.02)
