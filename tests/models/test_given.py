"""Given brackets and tags bind every parser, and confidence is the share of all its trees."""

import json
import math
import random
from dataclasses import replace
from functools import cache

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch import InputError, Sentence, Tree
from pcfg_torch.corpus import Cleaning
from pcfg_torch.corpus.known import Known, projective, read_partial
from pcfg_torch.grammars.formats.text import parse_grammar
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.storage.kinds import KINDS
from tests.fixtures.make_models import FOLDER, SENTENCES
from tests.models.test_marginals import SENTENCE, enumerated  # noqa: F401

PARSERS = [kind for kind in KINDS if kind not in ("hmm", "dependency_crf")]


@cache
def stored(kind):
    return pt.load(FOLDER / f"{kind}.safetensors")


def partial_tree(words, draw, labels, tags=None):
    def below(start, end):
        if end - start == 1:
            return [Tree(tags[start], words[start]) if tags else words[start]]
        split = draw.randrange(start + 1, end)
        children = below(start, split) + below(split, end)
        return [Tree(draw.choice(labels), children)] if draw.random() < 0.4 else children

    return Tree("X", below(0, len(words)))


def holds(given, parse):
    return read_partial(given, ())[0].holds_in(parse.tree)


@pytest.mark.parametrize("kind", PARSERS)
def test_given_brackets_are_always_in_the_output(kind):
    model, draw, sentence = stored(kind), random.Random(0), SENTENCES[2]
    tags = sentence.tags if model.settings.reads_tags else None
    trees = [partial_tree(sentence.words, draw, ["X", "X", "NP", "VP", "ODD"], tags) for _ in range(6)]
    for decoder in model.decoders:
        for tree, parse in zip(
            trees, pt.parse(model, trees, given_brackets=True, decoder=decoder), strict=True
        ):
            assert holds(tree, parse) and parse.tree.words() == tree.words()


def test_they_hold_around_punctuation_that_the_model_never_sees(monkeypatch):
    model, draw = stored("neural"), random.Random(1)
    monkeypatch.setattr(model, "cleaning", Cleaning(remove_punctuation=True, lowercase=True))
    rows = [draw.choices(["Kim", "saw", "a", ",", '"'], k=draw.randrange(2, 9)) for _ in range(200)]
    trees = [partial_tree(words, draw, ["X", "NP", "S"]) for words in rows]
    for tree, parse in zip(trees, pt.parse(model, trees, given_brackets=True), strict=True):
        assert holds(tree, parse) and parse.tree.words() == tree.words(), (tree, parse.tree)


def test_constraints_leave_the_trees_that_agree(enumerated):  # noqa: F811
    """Also where the label is in the middle of a unary chain, or the span could be a helper's."""
    model, trees = enumerated
    is_crf, draw = isinstance(model, pt.models.TreeCRF), random.Random(0)
    cases = []
    for tree in draw.choices(list(trees), [share**0.3 for share in trees.values()], k=8):
        spans = [x for x in tree.spans(not is_crf) if x[1] < x[2] and x[0] != "TOP" and draw.random() < 0.5]
        chosen = {x[1:]: x if draw.random() < 0.7 or x[2] - x[1] in (1, 4) else (None, *x[1:]) for x in spans}
        cases.append(Known(list(chosen.values())))
    with torch.no_grad():
        ((_, free),) = model.charts([SENTENCE] * len(cases))
        shares = (
            model.agreeing(free, [replace(SENTENCE, known=each) for each in cases]).log_partition
            - free.log_partition
        )
    expected = [sum(share for tree, share in trees.items() if each.holds_in(tree)) for each in cases]
    assert shares.exp().tolist() == pytest.approx(expected, abs=2e-3)


def test_confidence_is_the_share_of_the_trees(enumerated):  # noqa: F811
    model, trees = enumerated
    (parse,) = pt.parse(model, [SENTENCE], confidence=True)
    same = (lambda a, b: a.spans() == b.spans()) if isinstance(model, pt.models.TreeCRF) else Tree.__eq__
    own = sum(share for tree, share in trees.items() if same(tree, parse.tree))
    assert parse.confidence.posterior == pytest.approx(own, abs=2e-3)
    assert [each[:3] for each in parse.confidence.brackets] == parse.tree.spans()
    for *bracket, probability in parse.confidence.brackets:
        expected = sum(share for tree, share in trees.items() if tuple(bracket) in tree.spans())
        assert probability == pytest.approx(expected, abs=2e-3) or bracket[1] == bracket[2]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_confidence_and_an_entropy(kind):
    model = stored(kind)
    for parse in pt.parse(model, [*SENTENCES, ""], confidence=True):
        posterior, brackets, arcs = parse.confidence
        assert len(arcs) == len(parse.heads or ()) and len(brackets) == len(
            parse.tree.spans() if parse.tree else ()
        )
        assert 0 <= posterior <= min([1, *arcs, *(each.probability for each in brackets)]) + 1e-4
        assert posterior > 0 or not parse.words or model.decoders[0] == "mbr"
    assert all(value >= 0 for value in pt.entropy(model, SENTENCES))


@pytest.mark.parametrize("kind", ["dmv", "neural_lexicalized", "dependency_crf"])
def test_some_heads_leave_the_trees_that_have_them(kind):
    model = stored(kind)
    sentence = Sentence(SENTENCES[1].words[:3], SENTENCES[1].tags[:3] if model.settings.reads_tags else None)
    with torch.no_grad():
        (every,) = model.nbest([sentence], 5000)
        ((_, free),) = model.charts([sentence])
        ((_, held),) = model.charts([replace(sentence, known=Known(heads=[None, 0, 2]))])
    expected = sum(each.posterior for each in every if each.sentence.heads[1:] == (0, 2))
    assert (held.log_partition - free.log_partition).exp().item() == pytest.approx(expected, abs=1e-4)
    (parse,) = pt.parse(model, [sentence], confidence=True, decoder="viterbi")
    for word, (head, probability) in enumerate(zip(parse.heads, parse.confidence.arcs, strict=True)):
        assert probability == pytest.approx(
            sum(x.posterior for x in every if x.sentence.heads[word] == head), abs=1e-4
        )


def test_some_tags_leave_the_paths_that_have_them():
    data = [Sentence(["a", "b", "a"], tags) for tags in (["N", "V", "N"], ["V", "N", "V"], ["N", "N", "V"])]
    model = pt.train({"model": {"kind": "hmm"}, "training": {"epochs": 0}}, data={"train": data}).model
    (every,), some = pt.nbest(model, ["a b a"], 8), Sentence(["a", "b", "a"], [None, "V", "_"])
    expected = sum(math.exp(each.log_probability) for each in every if each.sentence.tags[1] == "V")
    assert math.exp(next(pt.score(model, [some], given_tags=True))) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "kind", ["treebank", "latent", "lexicalized", "tree_crf", "dependency_crf", "grammar", "hmm"]
)
@pytest.mark.parametrize("free", ["_", None])
def test_tags_may_be_given_for_only_some_words(kind, free):
    sentence = Sentence(SENTENCES[1].words, [free, free, free, "DT", "NN"])
    (parse,) = pt.parse(stored(kind), [sentence], given_tags=True)
    assert parse.tags[3:] == ("DT", "NN") and "_" not in parse.tags
    assert parse.tree is None or tuple(parse.tree.tags()) == parse.tags


def test_constraints_that_cannot_all_hold_are_named(caplog):
    model = GrammarModel.from_grammar(parse_grammar("S -> A 'c' 'd' | 'a' 'b' B\nA -> 'a' 'b'\nB -> 'c' 'd'"))
    (parse,) = pt.parse(model, ["(S (A a b) (X c d))"], given_brackets=True)
    assert "no tree of the model has (A a b) together with (X c d)" in caplog.text
    assert {("A", 0, 2), ("X", 2, 4)} < set(parse.tree.spans())
    assert str(next(pt.parse(model, ["a b (X c d)"], given_brackets=True)).tree) == "(S a b (B c d))"
    with pytest.raises(InputError, match="balance"):
        next(pt.parse(model, ["a (X b c"], given_brackets=True))
    with pytest.raises(InputError, match="gives no brackets"):
        pt.parse(stored("hmm"), ["(X a b) c"], given_brackets=True)


def test_crossing_arcs_are_lifted():
    draw = random.Random(0)
    assert projective([2, 0, 2]) == [2, 0, 2] and projective([3, 0, 2, 1]) == [2, 0, 2, 2]
    for _ in range(100):
        order = draw.sample(range(1, 9), 8)
        heads = {word: draw.choice([0, *order[:place]]) for place, word in enumerate(order)}
        assert pt.HeadedTree.from_heads(projective([heads[word] for word in range(1, 9)])) is not None


def test_an_induced_grammar_shows_given_tags_in_its_tree():
    (parse,) = pt.parse(
        stored("neural"), [Sentence(["the", "dog", "saw"], ["DT", "T1", None])], given_tags=True
    )
    assert parse.tree.tags()[:2] == ["DT", "T1"] and list(parse.tags) == parse.tree.tags()


def test_the_commands(pcfg):
    model, lines = (
        FOLDER / "treebank.safetensors",
        "(NP the dog) (VP saw a duck)\n\nKim saw (X a duck\nKim slept\n",
    )
    first, blank, last = pcfg(
        "parse", model, "--given-brackets", "--confidence", "--skip-bad", stdin=lines
    ).out.splitlines()
    assert {"label": "VP", "start": 2, "end": 5, "probability": pytest.approx(1)} in json.loads(first)[
        "brackets"
    ]
    assert json.loads(blank)["words"] == [] and json.loads(last)["posterior"] > 0.5
    text = "Kim slept\nLee chased the small child in the park\n"
    rows = [
        line.split("\t")
        for line in pcfg("parse", model, "--by-entropy", "--to", "brackets", stdin=text).out.splitlines()
    ]
    assert [row[0] for row in rows] == ["sentence", "2", "1"] and float(rows[1][2]) == pytest.approx(
        float(rows[1][1]) / 8
    )
