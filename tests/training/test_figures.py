"""What a run reports when sentences fail, and what a model of the user's own class must not lose."""

import json
import math

import pytest

import pcfg_torch as pt
from pcfg_torch.corpus import Cleaning
from pcfg_torch.training import evaluate, fit, sweep, train
from tests.training.toys import Toy, treebank

OWLS = "S -> N V [1]\nN -> 'owls' [0.5] | 'mice' [0.5]\nV -> 'hoot' [0.5] | 'run' [0.5]\n"
POSSIBLE = ["owls hoot", "mice run"]
MOSTLY_IMPOSSIBLE = ["owls hoot", "hoot owls", "run run run", "mice"]
THREE_TREES = ["(S (N owls) (V hoot))", "(S (N owls) (V hunt))", "(S (N mice) (V hunt))"]


def trees(texts):
    return [pt.Sentence.from_tree(pt.Tree.parse(text)) for text in texts]


def trained(name, sentences, *overrides, **held_out):
    return train(
        name, ["output=null", *overrides], data={"train": sentences, "dev": [], "test": [], **held_out}
    )


@pytest.fixture
def owls(tmp_path):
    (tmp_path / "owls.pcfg").write_text(OWLS)
    return [f"model.file={tmp_path / 'owls.pcfg'}", f"output={tmp_path / 'run'}"]


def test_a_sentence_with_no_parse_makes_the_perplexity_infinite(owls, capsys):
    data = {"train": POSSIBLE, "dev": MOSTLY_IMPOSSIBLE, "test": MOSTLY_IMPOSSIBLE}
    run = train("grammar", [*owls, "training.patience=2"], data=data, progress=True)
    scores, row = run.metrics["test"], run.history[-1]
    assert scores["perplexity"] == scores["perplexity_with_end"] == -scores["log_likelihood"] == math.inf
    assert (scores["perplexity_of_rest"], scores["rest"], scores["unscored"]) == (pytest.approx(2), 1, 3)
    assert (row["dev_perplexity"], row["dev_perplexity_of_rest"], row["dev_rest"]) == (
        math.inf,
        pytest.approx(2),
        1,
    )
    printed = capsys.readouterr().err
    assert "dev_perplexity inf" in printed and "3 dev sentence(s) have no parse" in printed
    stored = json.loads((run.folder / "metrics.json").read_text(), parse_constant=pytest.fail)["test"]
    assert stored["perplexity"] is None and stored["perplexity_of_rest"] == pytest.approx(2)
    again = train("grammar", [*owls, "training.patience=2"], data=data, resume=True)
    assert "| inf " in str(run) and str(again) == str(run)


def test_a_sweep_shows_an_infinite_perplexity(owls):
    found = sweep("grammar", [*owls, "seed=0,1"], data={"train": POSSIBLE, "test": MOSTLY_IMPOSSIBLE})
    means = {name: score["mean"] for name, score in found.rows[0]["scores"].items()}
    assert (means["test perplexity"], means["test perplexity_of_rest"]) == (math.inf, pytest.approx(2))


def test_a_sentence_too_long_to_try_leaves_the_perplexity_unknown():
    model = Toy.build(Toy.Settings(), sentences := treebank())
    scores = evaluate(model, sentences, max_length=6)
    assert math.isnan(scores["perplexity"]) and 1 < scores["perplexity_of_rest"] < math.inf


def test_weights_that_are_no_probabilities_give_no_perplexity(tmp_path, caplog):
    (tmp_path / "owls.cfg").write_text("S -> 'owls' 'hoot' | 'owls' V\nV -> 'hoot'\n")
    scores = evaluate(pt.load(tmp_path / "owls.cfg"), [pt.Sentence(["owls", "hoot"])], likelihood=True)
    assert "perplexity" not in scores and "--normalize" in caplog.text


def test_counts_gives_the_textbook_estimate(tmp_path, caplog):
    pt.save(trained("counts", trees(THREE_TREES)).model, tmp_path)
    model = pt.load(tmp_path)
    scores = pt.score(model, ["owls hoot", "mice hunt", "Owls hoot", "hoot owls"])
    assert list(scores) == pytest.approx([math.log(2 / 9), math.log(2 / 9), -math.inf, -math.inf])
    assert "the training trees lack 'Owls'" in caplog.text
    words = {(r.parent, r.children[0].text): r.weight for r in model.export().rules if r.parent in "NV"}
    assert words == pytest.approx(
        {("N", "owls"): 2 / 3, ("N", "mice"): 1 / 3, ("V", "hunt"): 2 / 3, ("V", "hoot"): 1 / 3}
    )


def test_counts_can_pool_rare_words():
    model = trained("counts", trees(THREE_TREES), "model.min_count=2").model
    assert next(pt.score(model, ["voles hunt"])) == pytest.approx(math.log(1 / 3 * 2 / 3))


def test_with_no_word_prior_a_seen_word_keeps_to_its_own_tags():
    model = trained("mle", trees(THREE_TREES), "model.word_prior=0").model
    backwards, unseen = pt.score(model, ["hoot owls", "voles hunt"])
    assert backwards == -math.inf < unseen


def test_a_failed_parse_counts_against_recall_and_earns_no_tags():
    test = trees([f"(TOP {text})" for text in (THREE_TREES[0], "(S (N voles) (V dig) (. .))")])
    metrics = trained("counts", trees(f"(TOP {text})" for text in THREE_TREES), test=test).metrics
    assert metrics["protocol"] == "labelled"
    assert [metrics["test"][key] for key in ("precision", "recall", "tag_accuracy")] == [100, 50, 50]


class Rebuilt(Toy):
    @classmethod
    def build(cls, settings, sentences):
        return cls(settings, pt.Vocabulary.build(each.words for each in sentences))


@pytest.mark.parametrize("way", ["build", "own build", "fit"])
def test_a_model_of_your_own_keeps_the_cleaning_of_its_sentences(way, tmp_path):
    (path := tmp_path / "text.txt").write_text("The Owl hoots .\nA Mouse runs , too .\n")
    cleaned = list(pt.corpus.read(path, cleaning := Cleaning(lowercase=True, remove_punctuation=True)))
    if way == "fit":
        fit(
            model := Toy(Toy.Settings(), pt.Vocabulary.build(each.words for each in cleaned)),
            cleaned,
            epochs=1,
        )
    else:
        model = (Toy if way == "build" else Rebuilt).build(Toy.Settings(), cleaned)
    pt.save(model, tmp_path)
    loaded = pt.load(tmp_path)
    assert loaded.cleaning == cleaning
    assert evaluate(loaded, pt.corpus.read(path))["perplexity"] == pytest.approx(
        evaluate(model, cleaned)["perplexity"]
    )


def test_word_classes_are_induced_from_words_as_the_model_meets_them(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(" ".join(each.words).upper() for each in treebank()))
    section = {"kind": "ccm", "tags": "induced", "classes": 3, "class_text": str(tmp_path / "text.txt")}
    config = {"model": section, "training": {"epochs": 1}, "data": {"cleaning": {"lowercase": True}}}
    members = train(config, data={"train": treebank()}).model.classes.members()
    assert "owl" in {word for words in members.values() for word in words}


class Lowered(Toy):
    cleaning = Cleaning(lowercase=True)


def test_a_class_may_declare_its_cleaning():
    run = train(
        {"model": {"kind": f"{__name__}:Lowered"}, "training": {"epochs": 1}}, data={"train": ["The Owl"]}
    )
    assert run.model.cleaning.lowercase and "owl" in run.model.vocabulary.tokens


class Bracketed(pt.models.Model):
    """It says that it learns from trees, but does not name its symbols."""

    class Settings(Toy.Settings):
        @property
        def supervision(self):
            return ("tree",)

    def __init__(self, settings, vocabulary):
        super().__init__(settings, vocabulary)
        self.toy = Toy(settings, vocabulary)

    def forward(self, batch):
        return self.toy(pt.models.Batch(batch.tokens, batch.lengths))


def test_trees_with_none_of_golds_labels_are_scored_without_labels(caplog):
    config = {"model": {"kind": f"{__name__}:Bracketed"}, "training": {"epochs": 1}}
    run = train(config, data={"train": treebank(), "dev": treebank(4, seed=2), "test": treebank(6, seed=1)})
    assert run.metrics["protocol"] == "klein2004" and run.metrics["test"]["f1"] > 0
    assert "upper_bound" in run.metrics["baselines"]["test"] and "scored without labels" in caplog.text
    assert evaluate(run.model, treebank(6), "labelled")["f1"] == 0 and "finds no bracket right" in caplog.text
