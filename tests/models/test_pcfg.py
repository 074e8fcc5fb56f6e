import itertools
import math
from collections import Counter

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.training import fit, load, parse, save, score, train
from tests.training.toys import SMALL_PCFG, treebank

GRAMMAR = """
S -> NP VP [0.9] | VP [0.1]
NP -> 'the' 'big' N [0.3] | N [0.7]
VP -> 'saw' NP [0.6] | 'saw' [0.4]
N -> 'dog' [0.5] | 'cat' [0.3] | NP [0.2]
"""
TEXT = ["saw", "dog saw", "the big cat saw dog", "saw the big the big dog"]


def run(model, sentences=None, optimizer="em", **training):
    config = {"model": SMALL_PCFG | model, "optimizer": optimizer, "training": training, "dtype": "float64"}
    return train(config, data={"train": sentences or treebank()})


@pytest.mark.parametrize("objective", ["marginal", "viterbi"])
@pytest.mark.parametrize("model", [{}, {"input": "tags"}, {"constraints": "brackets"}])
def test_full_batch_likelihood_never_falls(model, objective):
    result = run(model, epochs=12, objective=objective, batch_size=7)
    values = [row["log_likelihood"] for row in result.history] + [result.metrics["train"]["log_likelihood"]]
    assert all(later >= earlier - 1e-9 for earlier, later in itertools.pairwise(values))
    assert values[-1] > values[0]


def test_em_on_gold_labelled_trees_equals_mle_and_relative_frequency():
    em, mle = (run({"constraints": "labels"}, optimizer=kind, epochs=1).model for kind in ("em", "mle"))
    for name in ("root", "binary", "emissions"):
        torch.testing.assert_close(getattr(em, name)().exp(), getattr(mle, name)().exp())
    objects = Counter(sentence.tree.children[0].children[1].children[1].label for sentence in treebank())
    rules = {rule.children: rule.weight for rule in mle.export().by_parent["VP"]}
    assert rules == pytest.approx({("V", label): count / 24 for label, count in objects.items()})
    assert [each.tree for each in parse(mle, treebank())] == [each.tree for each in treebank()]


def test_partial_brackets_constrain_training_but_not_parsing():
    sentence = pt.Sentence.from_tree(pt.Tree.parse("(S (X (W a) (W b) (W c)) (W d))"))
    model = run({"constraints": "brackets"}, [sentence, pt.Sentence(["a", "d"])], epochs=0).model
    marginals = model(model.encode([sentence])).span_marginals[0]
    assert marginals[0, 3].item() == pytest.approx(1) and marginals[2, 4] == 0 and 0 < marginals[1, 3] < 1
    assert next(score(model, [sentence])) > -model.loss(model.encode([sentence]))


def test_the_uniform_start_never_breaks_symmetry():
    model = run({"init": "uniform"}, epochs=4).model
    torch.testing.assert_close(model.binary()[0], model.binary()[1])
    torch.testing.assert_close(model.emissions()[0], model.emissions()[2])


@pytest.mark.parametrize(
    "optimizer", [{"kind": "em", "stepwise": True}, {"kind": "adam", "lr": 0.1}, "lbfgs"]
)
def test_other_optimizers_learn_the_same_model(optimizer):
    history = run({}, optimizer=optimizer, epochs=3, batch_size=8).history
    assert history[-1]["loss"] < history[0]["loss"] - 0.1


def test_a_start_from_a_grammar_file_keeps_its_probabilities(tmp_path):
    (file := tmp_path / "start.pcfg").write_text(GRAMMAR)
    model = run({"init": str(file), "noise": 0, "nonterminals": 5, "preterminals": 7}, TEXT, epochs=0).model
    assert list(score(model, TEXT)) == pytest.approx(list(score(load(file), TEXT)), abs=1e-5)
    assert {"S", "NP", "VP"} <= set(model.names)


def test_a_start_from_an_earlier_model_goes_on_where_it_ended(tmp_path):
    earlier = run({}, epochs=5)
    save(earlier.model, tmp_path)
    later = run({"init": str(tmp_path), "noise": 0}, epochs=1)
    assert later.history[0]["loss"] == pytest.approx(earlier.metrics["train"]["loss"], abs=1e-5)


@pytest.mark.parametrize("tokens", ["words", "tags"])
def test_a_supervised_start_is_merged_to_fit_and_beats_a_random_one(tmp_path, tokens):
    train({"model": "treebank", "output": tmp_path}, data={"train": treebank()})
    model = {"nonterminals": 3, "preterminals": 5, "input": tokens}
    informed, random = (
        run(model | {"init": init}, epochs=1).history[0] for init in (str(tmp_path), "random")
    )
    assert informed["loss"] < 0.6 * random["loss"]


def test_bad_starts_are_named(tmp_path):
    with pytest.raises(pt.InputError, match=r"model\.init must be random, uniform.*unifrom"):
        run({"init": "unifrom"})
    (file := tmp_path / "other.pcfg").write_text("S -> 'x' 'y' [1.0]")
    with pytest.raises(pt.InputError, match="none of the corpus's words"):
        run({"init": str(file)})


def test_unseen_words_parse_but_have_no_probability(caplog):
    model = run({}, epochs=3).model
    assert next(parse(model, ["the yak saw a dog"])).tree.label.startswith("N")
    assert list(score(model, ["the yak saw a dog"])) == [-math.inf]
    assert "'yak'" in caplog.text
    ((best,),) = pt.nbest(model, ["the yak saw a dog"], 1)
    assert best.log_probability == -math.inf and 0 < best.posterior <= 1


def test_raw_tokens_may_have_any_padding_and_bad_ones_are_named():
    model = pt.PCFG(2, 3, 4)
    padded = model(torch.tensor([[1, 2, 3], [2, -100, 99]]), [3, 1]).log_partition
    torch.testing.assert_close(padded, model([[1, 2, 3], [2]]).log_partition)
    with pytest.raises(ValueError, match="token 4 is outside"):
        model([[1, 4]])


def test_a_model_built_by_hand_fits_saves_and_samples(tmp_path):
    vocabulary = pt.Vocabulary.build(text.split() for text in TEXT)
    model = pt.PCFG(2, 3, len(vocabulary))
    model.vocabulary = vocabulary
    history = fit(model, TEXT, epochs=4)
    assert history[-1]["loss"] < history[0]["loss"] and not model.binary.claimed
    save(model, tmp_path)
    assert {word for tree in load(tmp_path).sample(20) for word in tree.words()} <= set(
        " ".join(TEXT).split()
    )
