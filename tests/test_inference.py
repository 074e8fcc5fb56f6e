import itertools
import math

import pytest

import pcfg_torch as pt
from pcfg_torch.grammars import GrammarModel, parse_grammar
from pcfg_torch.inference import inside_outside, nbest
from pcfg_torch.training import Failures, evaluate, parse, score, span_marginals, train
from tests.training.toys import SMALL_PCFG, TOY, treebank


@pytest.fixture(scope="module")
def model():
    cleaning = {"lowercase": True, "remove_punctuation": True}
    config = {"model": TOY, "data": {"cleaning": cleaning}, "training": {"epochs": 1}}
    return train(config, data={"train": treebank()}).model


def test_results_come_in_input_order_whatever_the_window(model):
    sentences = treebank()
    assert list(parse(model, sentences, window=5)) == [next(parse(model, [each])) for each in sentences]
    assert list(score(model, sentences)) == pytest.approx(list(score(model, sentences, window=1)))


def test_an_endless_stream_is_read_a_window_at_a_time(model):
    read = itertools.count()
    stream = parse(model, ("the dog saw" for _ in read), window=4)
    assert len(list(itertools.islice(stream, 6))) == 6 and next(read) == 8


def test_text_is_cleaned_as_in_training_and_given_back_as_it_was(model):
    (found,) = parse(model, ["The Dog , saw !"])
    assert found.tree.words() == ["The", "Dog", ",", "saw", "!"]
    assert list(score(model, ["The Dog , saw !"])) == list(score(model, ["the dog saw"]))
    words, marginals = span_marginals(model, "The Dog , saw !")
    assert words == ("the", "dog", "saw") and marginals[0, 3].item() == pytest.approx(1)


def test_failures_get_flat_trees_and_a_counted_warning(model, caplog):
    lines = ["the dog", "owl", "", "a big big dog", ". !", "a cat"]
    found = list(parse(model, lines, max_length=3, failures=(failures := Failures())))
    assert [" ".join(each.tree.words() if each.tree else ()) for each in found] == lines
    assert str(found[3].tree) == "(TOP (X a) (X big) (X big) (X dog))"
    assert failures == Failures(sentences=6, no_parse=1, too_long=1)
    assert "sentence 4 has too many words (4): it is over the limit of 3; see --max-length" in caplog.text
    assert "2 of 6 sentences got flat structures" in caplog.text
    values = list(score(model, lines, max_length=3))
    assert values[1] == values[2] == -math.inf and math.isnan(values[3]) and math.isfinite(values[5])


def test_each_new_cause_is_named_however_late_it_comes(caplog):
    model = train({"model": SMALL_PCFG, "training": {"epochs": 1}}, data={"train": treebank()}).model
    list(score(model, ["the yak"] * 20 + ["the gnu"]))
    assert (caplog.text.count("'yak'"), caplog.text.count("'gnu'")) == (5, 1)


def test_a_chart_over_the_memory_limit_loses_only_its_own_sentence(model, monkeypatch, caplog):
    monkeypatch.setenv("PCFG_MAX_CHART_GB", "2e-5")
    values = list(score(model, ["the dog", "dog " * 60, "a cat"]))
    assert [math.isnan(value) for value in values] == [False, True, False]
    assert "PCFG_MAX_CHART_GB" in caplog.text


def test_sentences_before_bad_input_are_not_lost():
    model = train({"model": SMALL_PCFG | {"input": "tags"}}, data={"train": treebank()}).model
    stream = parse(model, [*treebank(2), pt.Sentence(["untagged"], file="a.txt", line=3)])
    assert next(stream).tree and next(stream).tree
    with pytest.raises(pt.InputError, match=r"a\.txt, line 3: this model reads tags"):
        next(stream)


def test_wrong_arguments_are_refused_at_once(model):
    with pytest.raises(pt.InputError, match="Did you mean mbr"):
        parse(model, [], decoder="mrb")
    with pytest.raises(TypeError, match="in a list"):
        parse(model, "the dog")


def test_evaluation_counts_a_failed_sentence_against_the_model():
    config = {"model": SMALL_PCFG | {"constraints": "labels"}, "optimizer": "mle"}
    run = train(config, data={"train": treebank(), "test": treebank()})
    model, baselines = run.model, run.metrics["baselines"]["test"]
    assert run.metrics["test"]["f1"] == 100 and all(name.endswith("_unlabelled") for name in baselines)
    scores = evaluate(model, treebank(), max_length=6)
    assert scores["too_long"] == sum(len(each) > 6 for each in treebank()) and scores["recall"] < 90


def test_a_string_is_split_as_a_line_of_a_file_is():
    model = GrammarModel.from_grammar(parse_grammar("S -> '10\xa0000' 'otters'"))
    assert list(score(model, ["10\xa0000 otters"])) == [0]


def test_a_blank_line_has_a_probability_if_the_grammar_derives_it():
    model = GrammarModel.from_grammar(parse_grammar("S -> 'x' S [0.25] | [0.75]"))
    assert list(score(model, ["", "x"])) == pytest.approx([math.log(0.75), math.log(0.1875)])


def test_the_n_best_start_with_the_parse_and_keep_the_words(model):
    text = "The Dog , saw a cat"
    found, none = nbest(model, [text, ""], 3)
    assert none == [] and found[0].sentence == next(parse(model, [text], decoder="viterbi"))
    assert len({each.sentence for each in found}) == 3 and found[2].sentence.tree.words() == text.split()
    (total,) = score(model, [text])
    assert [each.log_probability - math.log(each.posterior) for each in found] == pytest.approx([total] * 3)


def test_derivations_of_one_tree_are_listed_once(model, monkeypatch):
    def unlabelled(sentence, structure):
        return pt.Sentence(sentence.words, tree=structure.to_tree(sentence.words, ["X"] * 99))

    monkeypatch.setattr(model, "annotate", unlabelled)
    (found,) = nbest(model, ["the dog saw"], 5)
    assert len(found) == len({each.sentence.tree for each in found}) == 2


def test_inside_times_outside_over_any_word_is_the_sentence(model):
    tables = inside_outside(model, "The Dog , saw")
    assert tables.words == ("the", "dog", "saw")
    over_words = (tables.inside + tables.outside).logsumexp(-1).diagonal(1)
    assert over_words.tolist() == pytest.approx([tables.log_probability] * 3, rel=1e-5)


def test_a_tree_from_the_fallback_grammar_is_announced(caplog):
    trees = ["(S (A a) (B b) (C c))", "(S (B b) (S (A a) (C c)))"]
    data = {"train": [pt.Sentence.from_tree(pt.Tree.parse(tree)) for tree in trees]}
    model = train({"model": {"kind": "treebank", "vertical": 2, "fallback": True}}, data=data).model
    lines = [pt.Sentence(text.split(), text.upper().split()) for text in ("a b c", "a c")]
    found = list(parse(model, lines, given_tags=True, failures=(failures := Failures())))
    assert failures == Failures(sentences=2, fallback=1) and len(found) == 2
    assert "1 of 2 sentences got trees from the model's fallback grammar" in caplog.text
    assert -math.inf < list(score(model, lines, given_tags=True))[1] < -10
