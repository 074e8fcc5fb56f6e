import math

import pytest
import torch

from pcfg_torch.corpus import Sentence, Tree, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.pcfg import PCFG
from pcfg_torch.optim import EM
from tests.grammars.enumeration import awkward_grammar, grammar_of, heavy_trees, string_weights, weight_of

OPTIONAL_DETERMINER = ["S 1 NP see NP", "NP .75 Det otters", "NP .25 Det herons", "Det .5 the", "Det .5"]


def model_of(*rules):
    return GrammarModel.from_grammar(grammar_of(*rules))


def sentences(*texts):
    return [Sentence(text.split()) for text in texts]


@pytest.mark.parametrize("seed", range(2))
def test_scores_equal_enumeration(seed):
    grammar = awkward_grammar(seed)
    expected = string_weights(grammar, 3)
    scores = GrammarModel.from_grammar(grammar).score([Sentence(words) for words in expected])
    assert () in expected
    assert scores.exp().tolist() == pytest.approx(list(expected.values()), rel=1e-10)


def test_a_parse_shows_its_empty_constituents():
    model, batch = model_of(*OPTIONAL_DETERMINER), sentences("otters see the herons")
    subject = Tree("NP", [Tree("Det", ()), "otters"])
    expected = Tree("S", [subject, "see", Tree("NP", [Tree("Det", "the"), "herons"])])
    assert model.parse(batch)[0].tree == model.parse(batch, "mbr")[0].tree == expected
    assert model.score(batch).item() == pytest.approx(math.log(0.046875))


def test_the_best_parses_equal_enumeration():
    grammar = grammar_of("S .5 A S B", "S .4 a", "S .1", "A .3", "A .2 A A", "A .45 a", "B .6 A", "B .35 b")
    model, trees = GrammarModel.from_grammar(grammar), heavy_trees(grammar, 5e-6)
    batch = sentences("", "a", "a b", "a a")
    for sentence, parses, best in zip(batch, model.nbest(batch, 6), model.parse(batch), strict=True):
        expected = sorted(
            (w for tree, w in trees.items() if tuple(tree.words()) == sentence.words), reverse=True
        )
        assert [math.exp(each.log_probability) for each in parses] == pytest.approx(expected[:6])
        assert [trees[each.sentence.tree] for each in parses] == pytest.approx(expected[:6])
        assert len({each.sentence.tree for each in parses}) == 6
        assert weight_of(best.tree, grammar) == pytest.approx(expected[0])


def test_em_counts_empty_rules():
    model = model_of(*OPTIONAL_DETERMINER)
    optimizer = EM(model.parameters())
    model.loss(model.encode(sentences("otters see the herons", "otters see otters"))).sum().backward()
    optimizer.step()
    assert [rule.weight for rule in model.export().rules] == pytest.approx([1, 0.75, 0.25, 0.25, 0.75])


def test_gradients_pass_through_recursive_empty_rules():
    model = model_of("S .2 S S", "S .3", "S .5 a").normalize()
    batch = model.encode(sentences("a", "a a"))

    def scores(logits):
        return torch.func.functional_call(model, {"table.logits": logits}, batch).log_partition

    assert torch.autograd.gradcheck(scores, model.table.logits)
    assert torch.autograd.gradgradcheck(scores, model.table.logits)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (["S 1 N", "N 1 S", "N 1 a"], "N -> S closes a cycle of unary rules"),
        (["S 1 N E", "N 1 S E", "N 1 a", "E 1"], "closes a cycle of unary and empty rules"),
        (["S 1 N E", "N 1 a", "E 1 E E", "E 1"], "E derives nothing diverges"),
    ],
)
def test_a_best_parse_needs_no_sum(rules, cause):
    model, batch = model_of(*rules), sentences("a")
    (parses,) = model.nbest(batch, 3)
    assert model.parse(batch)[0].tree == parses[0].sentence.tree
    assert parses[0].sentence.tree.depth() == 2
    assert [(each.log_probability, math.isnan(each.posterior)) for each in parses] == [(0, True)] * 3
    with pytest.raises(InputError, match=cause):
        model.score(batch)


@pytest.mark.parametrize("rules", [["S 2 S", "S 1 a"], ["S 1 a E", "E 2 E", "E 1"]])
def test_no_parse_is_best_where_a_cycle_gains_weight(rules):
    with pytest.raises(InputError, match="no parse is best"):
        model_of(*rules).parse(sentences("a"))


def test_a_dense_grammar_starts_from_one_with_empty_rules():
    model = PCFG(6, 6, 4)
    model.vocabulary = Vocabulary(["otters", "herons", "see", "the"], unknown=None)
    model.start_from(grammar_of(*OPTIONAL_DETERMINER), noise=0)
    assert model.score(sentences("otters see the herons")).exp().item() == pytest.approx(0.046875, rel=1e-5)


def test_symbols_are_those_of_the_chart():
    model = model_of(*OPTIONAL_DETERMINER)
    inside = model(model.encode(sentences("the otters"))).inside[0, 0, 2].exp()
    assert dict(zip(model.symbols(), inside.tolist(), strict=True))["NP"] == pytest.approx(0.375)
