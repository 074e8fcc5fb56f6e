"""One loss for whole structures, some parts of them, and raw text; and teachers."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch import InputError, Sentence, Tree
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.known import Known
from pcfg_torch.training.teachers import Teacher, Teachers
from tests.training.toys import same_weights, treebank

RULES = """S -> NP VP\nNP -> D N | D 'big' N\nN -> 'dog' | 'cat'\nD -> 'the'\nVP -> V NP | V\nV -> 'saw' | 'dog'"""
NEURAL = {"kind": "neural", "nonterminals": 2, "preterminals": 3, "width": 4}
CRF = {"kind": "tree_crf", "width": 4, "layers": 1, "dropout": 0}
DEPENDENCY = CRF | {"kind": "dependency_crf"}
TREES = treebank(8)
HEADED = [replace(each, heads=HeadRules.load("english").heads(each.tree)) for each in TREES]
RAW = [Sentence(each.words) for each in treebank(10, seed=3)]


def run(model, train=TREES, unlabelled=(), dev=(), **keys):
    keys = {"training.epochs": 1} | {key.replace("__", "."): value for key, value in keys.items()}
    return pt.train({"model": model}, keys, data={"train": train, "unlabelled": unlabelled, "dev": dev})


def of(*texts):
    return [Sentence.from_tree(Tree.parse(text)) for text in texts]


@pytest.fixture
def grammar(tmp_path):
    (file := tmp_path / "toy.pcfg").write_text(RULES)
    return {"kind": "grammar", "file": str(file)}


@pytest.mark.parametrize("optimizer", ["em", "mle"])
def test_a_grammar_file_learns_from_trees_only_when_asked(grammar, optimizer):
    trees = of(*["(S (NP (D the) (N dog)) (VP (V dog)))"] * 3, "(S (NP (D the) big (N cat)) (VP (V saw)))")
    result = run(grammar, trees, training__learn_from="tree", optimizer=optimizer)
    weights = {
        (rule.parent, len(rule.children)): rule.weight for rule in result.model.export().by_parent["NP"]
    }
    assert weights == pytest.approx({("NP", 2): 0.75, ("NP", 3): 0.25})
    assert result.metrics["annotation"] == "used trees (4); left none"
    assert run(grammar, trees).metrics["annotation"] == "used raw text (4); left trees (4)"


@pytest.mark.parametrize(
    "model", [{"kind": "treebank"}, {"kind": "treebank", "vertical": 2, "collapse_unary": True}]
)
@torch.no_grad()
def test_a_whole_tree_as_a_constraint_gives_the_supervised_loss(model):
    model = run(model).model
    held = [Sentence(each.words, known=Known.of_whole(each.tree)) for each in TREES]
    assert_close(model.loss(model.encode(held), "marginal"), model.loss(model.encode(TREES), "gold"))


@torch.no_grad()
def test_all_heads_as_a_constraint_give_the_supervised_loss():
    model = run(DEPENDENCY, HEADED).model
    held = [Sentence(each.words, each.tags, known=Known(heads=each.heads)) for each in HEADED]
    assert_close(model.loss(model.encode(held), "marginal"), model.loss(model.encode(HEADED), "gold"))


@pytest.mark.parametrize(
    "section", [NEURAL, {"kind": "ccm"}, {"kind": "dmv"}, NEURAL | {"kind": "neural_lexicalized"}]
)
@torch.no_grad()
def test_some_brackets_give_the_likelihood_of_the_trees_that_have_them(section):
    model, sentence = run(section).model, Sentence(TREES[0].words[:3], TREES[0].tags[:3])
    (every,), known = model.nbest([sentence], 4000), Known([(None, 1, 3)])
    share = sum(each.posterior for each in every if known.holds_in(each.sentence.tree))
    free, held = model.loss(model.encode([sentence, replace(sentence, known=known)]), "marginal").tolist()
    assert 0 < share < 1 and math.exp(free - held) == pytest.approx(share, abs=1e-4)


def test_an_induction_model_sees_brackets_only_when_asked():
    plain, blind = run(NEURAL), run(NEURAL, [Sentence(each.words) for each in TREES])
    bracketed = run(NEURAL, training__learn_from="brackets")
    assert same_weights(plain.model, blind.model) and not same_weights(plain.model, bracketed.model)
    assert bracketed.metrics["annotation"] == "used brackets (8); left labels (8)"
    with pytest.raises(InputError, match="takes only tree, brackets"):
        run(NEURAL, training__learn_from="heads")


def test_unlabelled_text_loses_its_trees_and_counts_by_its_weight(grammar):
    train, text = of("(S (NP (D the) (N dog)) (VP (V saw)))"), of("(ODD (ODD the cat) saw)")
    result = run(
        grammar, train, [*text, "no parse"], training__learn_from="tree", data__unlabelled_weight=0.25
    )
    assert [rule.weight for rule in result.model.export().by_parent["N"]] == pytest.approx([0.8, 0.2])
    assert result.metrics["annotation"] == "used trees (1), raw text (2); left trees (1)"


def test_a_treebank_grammar_counts_its_trees_and_then_takes_raw_text_by_em():
    result = run({"kind": "treebank"}, unlabelled=RAW, training__epochs=3)
    assert [row["stage"] for row in result.history] == ["train", "em", "em", "em"]
    losses = [row["loss"] for row in result.history[1:]]
    assert losses[-1] < losses[0] and result.history[-1]["sentences"] + result.history[-1]["skipped"] == 18


@pytest.mark.parametrize(
    "model", [CRF, {"kind": "latent", "rounds": 1, "split_epochs": 1, "merge_epochs": 1}]
)
def test_other_parsers_teach_themselves(model, tmp_path):
    result = run(model, unlabelled=RAW, output=tmp_path)
    assert result.metrics["annotation"] == "used trees (8), raw text, parsed by teachers (10); left none"
    assert same_weights(pt.load(tmp_path / "teachers/round1"), run(model, seed=1000).model)
    alone = run(model, unlabelled=RAW, training__rounds=1)
    assert alone.metrics["annotation"] == "used trees (8); left raw text (10)"


def test_a_file_of_partial_trees_stands_beside_whole_ones(tmp_path):
    pt.corpus.write(TREES, tmp_path / "whole.mrg")
    (tmp_path / "some.txt").write_text("(NP the dog) saw (X a (N cat))\nthe (ADJP big big) dog\n")
    files = [
        str(tmp_path / "whole.mrg"),
        {"path": str(tmp_path / "some.txt"), "partial": True},
    ]
    result = pt.train({"model": CRF, "data": {"train": files}, "training": {"epochs": 2}})
    assert result.metrics["annotation"] == "used trees (8), partial trees (2); left none"
    assert "ADJP" in result.model.labels and "X" not in result.model.labels


def test_a_file_may_know_only_some_heads(tmp_path):
    rows = [("1", "owls", "2", "nsubj"), ("2", "hunt", "_", "_"), ("3", "mice", "_", "_")]
    lines = ("\t".join([n, word, "_", "_", "_", "_", head, name, "_", "_"]) for n, word, head, name in rows)
    (file := tmp_path / "some.conllu").write_text("\n".join(lines) + "\n\n")
    config = {
        "model": DEPENDENCY,
        "optimizer": {"lr": 0.1},
        "training": {"epochs": 15},
        "data": {"train": str(file)},
    }
    result = pt.train(config)
    (parse,) = pt.parse(result.model, ["owls hunt mice"])
    assert (parse.heads[0], parse.relations[0]) == (2, "nsubj")
    assert result.metrics["annotation"] == "used partial heads (1); left none"


@pytest.mark.parametrize(("section", "train"), [(CRF, TREES), (DEPENDENCY, HEADED)])
def test_learning_from_marginals_is_the_cross_entropy(section, train):
    student, *teachers = (run(section, train, seed=seed).model for seed in range(3))
    taught = Teachers(list(map(Teacher, teachers)), type(student), True).annotate(
        [(s, s) for s in RAW], lambda: None
    )
    chart = student(student.encode(RAW))
    expected = sum(each(each.encode(RAW)).cross_entropy(chart) for each in teachers) / 2
    found = student.loss(student.encode(taught), "marginal")[student.term]
    assert_close(found, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("distil", ["marginals", "parses"])
def test_a_crf_learns_the_trees_of_grammars_that_it_has_induced(distil):
    teacher = {"model": NEURAL | {"biases": {"branching": {"weight": 9, "side": "end", "parsing": True}}}}
    teacher |= {"training": {"epochs": 0}}
    keys = {
        "teacher": [teacher] * 2,
        "training__distil": distil,
        "training__learn_from": [],
        "optimizer__lr": 0.05,
    }
    result = run(CRF | {"width": 8}, TREES, RAW, training__epochs=15, **keys)
    assert result.metrics["annotation"] == "used raw text, parsed by teachers (18); left trees (8)"
    for parse in pt.parse(result.model, RAW):
        assert parse.tree.spans() == [("X", start, len(parse)) for start in range(len(parse) - 1)]


def test_a_grammar_starts_from_one_teachers_brackets_and_anothers_heads(tmp_path):
    run({"kind": "dmv"}, output=tmp_path)
    teachers = [{"model": NEURAL, "training": {"epochs": 1}}, {"run": str(tmp_path), "gives": "heads"}]
    result = run(NEURAL | {"kind": "neural_lexicalized"}, teacher=teachers, training__teacher_epochs=2)
    assert Counter(row["stage"] for row in result.history) == {"taught": 2, "train": 1}
    assert result.history[0]["skipped"] == 0 and result.history[1]["loss"] > result.history[2]["loss"]


def test_a_mistaken_teacher_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match=r"teacher 1: unknown key model\.widht"):
        pt.training.load_config("neural", {"teacher": [{"extends": "neural", "model": {"widht": 1}}]})
    with pytest.raises(InputError, match="no such run folder"):
        run(CRF, unlabelled=RAW, teacher=str(tmp_path / "none"))
    run(NEURAL, data__cleaning={"remove_punctuation": True}, output=tmp_path)
    with pytest.raises(InputError, match="must be supervised"):
        run({"kind": "latent"}, unlabelled=RAW, teacher=str(tmp_path))


def test_a_sample_of_a_source_follows_the_seed(tmp_path):
    pt.corpus.write(treebank(40), file := tmp_path / "trees.mrg")
    config = {"model": {"kind": "treebank"}, "data": {"train": {"path": str(file), "sample": 5}}}
    first, again, other = (pt.train(config, {"seed": seed}) for seed in (0, 0, 1))
    assert first.metrics["train"]["sentences"] == first.metrics["data"]["train"]["sentences"] == 5
    assert first.model.export() == again.model.export() != other.model.export()


def test_an_overconfident_crf_gets_a_temperature_that_suits_dev(tmp_path):
    train, odd = of("(S (NP (N a) (N b)) (V c))"), of("(S (N a) (NP (N b) (V c)))")
    model = run(
        CRF, train, dev=train * 3 + odd, training__epochs=60, optimizer__lr=0.05, output=tmp_path
    ).model
    losses, fitted, dev = [], pt.load(tmp_path).temperature, model.encode(train * 3 + odd)
    for model.temperature in (fitted, 1, 0.8 * fitted, 1.2 * fitted):
        losses.append(model.loss(dev)["brackets"].sum().item())
    assert fitted > 1 and losses[0] == min(losses)
    assert run(CRF, train, dev=train, training__epochs=60, optimizer__lr=0.05).model.temperature == 1


def test_partial_text_is_tokenized_between_its_brackets(tmp_path):
    (file := tmp_path / "some.txt").write_text(
        "(NP The dog) (VP saw a cat).\nIt ran, (X far away).\nNo brackets.\n"
    )
    data = {"train": str(file), "partial": True, "cleaning": {"tokenize": "words"}}
    result = pt.train({"model": NEURAL, "data": data, "training": {"epochs": 1, "learn_from": "brackets"}})
    assert {"(", "NP", "ran,", "cat)."}.isdisjoint(result.model.vocabulary) and "," in result.model.vocabulary
    assert result.metrics["annotation"] == "used brackets (2), raw text (1); left labels (2)"
    (parse,) = pt.parse(result.model, ["It ran, (ADVP far away)."], given_brackets=True)
    assert ("ADVP", 3, 5) in parse.tree.spans()


def test_a_crf_learns_from_whole_brackets_that_there_are_no_others():
    flat = of("(S (N a) (NP (N b) (N c) (N d)))")
    model = run(CRF, flat, training__learn_from="brackets", training__epochs=40, optimizer__lr=0.05).model
    assert next(pt.parse(model, ["a b c d"])).tree.spans() == [("X", 0, 4), ("X", 1, 4)]


def test_the_line_names_what_only_a_teacher_or_a_tagger_took_from_trees():
    result = run(CRF, teacher={"model": {"kind": "treebank"}}, training__learn_from=[])
    assert result.metrics["annotation"].endswith("left trees (8); its teachers used trees")
    assert run({"kind": "hmm"}).metrics["annotation"] == "used tags (8); left trees (8)"


def test_resuming_never_takes_a_teacher_of_other_text(tmp_path):
    config = {"model": CRF, "teacher": {"model": NEURAL, "training": {"epochs": 1}}, "output": tmp_path}
    with pytest.raises(InputError, match="temperature"):
        pt.train(config, ["training.temperature=2"], data={"train": ["other words"]})
    pt.train(config, ["training.epochs=1"], data={"train": RAW}, resume=True)
    assert "other" not in pt.load(tmp_path / "teachers/1").vocabulary
