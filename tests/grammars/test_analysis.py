import math

import pytest
import torch

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.analysis import tighten, total_weights
from pcfg_torch.grammars.export import dense_grammar
from pcfg_torch.grammars.grammar import Grammar
from pcfg_torch.language import LanguageModel
from pcfg_torch.language.inspection import inspect_grammar, inspect_language_model
from tests.chart.random_rules import random_model
from tests.grammars.enumeration import awkward_grammar, grammar_of, heavy_trees, string_weights


@pytest.mark.parametrize("branching", [0.1, 0.499, 0.5, 0.501, 0.9])
def test_the_total_weight_of_a_branching_process(branching):
    grammar = grammar_of(f"S {branching} S S", f"S {1 - branching} a")
    assert total_weights(grammar)["S"] == pytest.approx(min(1, (1 - branching) / branching), rel=1e-11)
    found = inspect_grammar(grammar)
    least = min(branching, 1 - branching)
    assert found.tight == (branching <= 0.5)
    assert found.expected_length == pytest.approx((1 - least) / (1 - 2 * least) if least < 0.5 else math.inf)


def stacked(depth, scale=1.0, bottom=0.5, paired=False):
    """Critical levels, each over the next. Level i has the total `scale`, or with `paired` two symbols."""
    rules = []
    for i in range(depth):
        below = f"0.5 S{i + 1}" if i + 1 < depth else f"{bottom * scale} a"
        rules += [f"S{i} {0.5 / scale} S{i} {'T' if paired else 'S'}{i}", f"S{i} {below}"]
        if paired:  # T has a child S on average, as S itself does
            rules += [f"T{i} {0.3 / scale} S{i} S{i}", f"T{i} 0.4 T{i} b", f"T{i} {0.3 * scale} a"]
    return grammar_of(*rules)


@pytest.mark.parametrize(
    ("depth", "scale", "paired"),
    [(3, 1, False), (60, 1, False), (3, 2, False), (12, 0.3, False), (8, 7, True)],
)
def test_stacked_critical_grammars_have_a_total(depth, scale, paired):
    grammar = stacked(depth, scale, paired=paired)
    assert list(total_weights(grammar).values()) == pytest.approx([scale] * len(grammar.symbols), rel=1e-10)
    found = inspect_grammar(grammar)
    assert (found.tight, found.expected_length) == (scale == 1, math.inf)


def test_a_sentence_under_stacked_critical_grammars():
    model = LanguageModel.from_grammar(stacked(3))
    assert model.start().advance("a").next_words.exp().tolist() == pytest.approx([7 / 8, 1 / 8], rel=1e-12)


@pytest.mark.parametrize("scale", [1, 3])
def test_a_stack_just_over_critical_diverges_and_one_just_under_is_exact(scale):
    with pytest.raises(InputError, match=r"trees of S4 diverges.*export --normalize"):
        total_weights(stacked(5, scale, bottom=0.5 + 1e-12))
    with pytest.raises(InputError, match="trees of Top diverges"):
        total_weights(Grammar("Top", grammar_of("Top 1 Top S0", "Top 1 a").rules + stacked(3, scale).rules))
    total = total_weights(stacked(3, scale, bottom=0.5 - 2**-33))["S0"]
    assert total == pytest.approx(scale * (1 - 2**-4), rel=1e-6)


def test_large_trees_are_no_divergence():
    grammar = grammar_of(*(f"S{i} 1 S{i + 1} S{i + 1}" for i in range(50)), "S50 1 a")
    assert total_weights(grammar)["S0"] == 1


def test_weights_of_any_size():
    grammar = grammar_of("S 1e299 S S", "S 1e-300 a")
    assert total_weights(grammar)["S"] == pytest.approx((1 - math.sqrt(0.6)) / 2e299, rel=1e-11, abs=0)


def test_a_large_grammar_goes_to_the_sparse_solver():
    size = 400
    grammar = grammar_of(
        *(r for i in range(size) for r in (f"S{i} .4 S{(i + 1) % size} S{i // 2}", f"S{i} .4 a"))
    )
    assert list(total_weights(grammar).values()) == pytest.approx([0.5] * size)
    assert inspect_grammar(grammar).expected_length == pytest.approx(4 / 3)


@pytest.mark.parametrize(
    "rules",
    [["S 1 S S", "S 1 a"], ["S 1 a S", "S 1 a"], ["S .5 S S", "S .500001 a"], ["S 1 a S", "S 1e-30 a"]],
)
def test_divergence_is_named(rules):
    grammar = grammar_of(*rules)
    for question in total_weights, tighten, lambda g: LanguageModel.from_grammar(g).start():
        with pytest.raises(InputError, match="trees of S diverges"):
            question(grammar)
    assert inspect_grammar(grammar).total_weight == math.inf


def test_the_tight_grammar_has_the_same_distribution():
    grammar = awkward_grammar(1)
    tight, total = tighten(grammar), total_weights(grammar)["S"]
    assert inspect_grammar(tight).tight
    assert list(tight.totals().values()) == pytest.approx([1, 1, 1])
    assert string_weights(tight, 2) == pytest.approx(
        {s: w / total for s, w in string_weights(grammar, 2).items()}
    )


def test_useless_symbols_are_found_and_do_no_harm():
    grammar = grammar_of("S .5 a", "S .5 a Trap", "Trap 1 Trap", "Lost 2 Lost Lost", "Lost 1 a")
    found = inspect_grammar(grammar)
    assert (found.unreachable, found.unproductive, found.total_weight) == (["Lost"], ["Trap"], 0.5)
    assert tighten(grammar) == grammar_of("S 1 a")


def test_length_and_entropy_equal_enumeration():
    grammar = grammar_of("S .5 A b A", "S .3 A A", "A .6 B", "A .5 a", "A .2", "B .3", "B .4 b")
    trees, found = heavy_trees(grammar, 1e-9), inspect_grammar(grammar)
    shares = {tree: weight / sum(trees.values()) for tree, weight in trees.items()}
    assert (found.symbols, found.rules, found.words, found.normalized) == (3, 7, 2, False)
    assert found.expected_length == pytest.approx(sum(p * len(tree.words()) for tree, p in shares.items()))
    assert found.entropy == pytest.approx(-sum(p * math.log2(p) for p in shares.values()))


@pytest.mark.parametrize("kind", ["dense", "low-rank", "simple"])
def test_tensors_give_what_their_listed_rules_give(kind):
    model = random_model(kind)
    dense = model.rules if kind == "dense" else model.rules.to_dense()
    expected = inspect_grammar(dense_grammar(dense.binary, dense.root, model.lexicon.logs, model.words))
    with torch.no_grad():
        found = inspect_language_model(model)
    for name in "total_weight", "expected_length", "entropy":
        assert getattr(found, name) == pytest.approx(getattr(expected, name))
    assert found.rules == expected.rules - 4  # those of the root
