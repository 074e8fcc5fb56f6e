from collections import Counter

import pytest
import torch

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.text import parse_grammar
from pcfg_torch.grammars.sampling import sample_trees

pytestmark = pytest.mark.filterwarnings("ignore::pcfg_torch.grammars.checks.GrammarWarning")


def sample(text, count, max_length=100, seed=0):
    return list(sample_trees(parse_grammar(text), count, max_length, torch.Generator().manual_seed(seed)))


def test_a_grammar_that_need_not_terminate_is_sampled_exactly_under_the_cap():
    trees = Counter(sample("S -> S S [0.7] | 'a' [0.3]", 6000, max_length=4))
    assert len(trees) == 1 + 1 + 2 + 5
    weights = {tree: 0.7 ** (len(tree.words()) - 1) * 0.3 ** len(tree.words()) for tree in trees}
    expected = {tree: 6000 * weight / sum(weights.values()) for tree, weight in weights.items()}
    chi_square = sum((trees[tree] - mean) ** 2 / mean for tree, mean in expected.items())
    assert chi_square < 26.1  # p = 0.001 at 8 degrees of freedom


def test_trees_have_the_shape_of_the_rules():
    (tree,) = sample("S -> 'if' A 'then' B A\nA -> B\nB -> 'b' 'c'", 1)
    assert str(tree) == "(S if (A (B b c)) then (B b c) (A (B b c)))"


def test_a_generator_decides_the_samples():
    text = "S -> S S [0.4] | 'a' [0.3] | 'b' [0.3]"
    assert sample(text, 20) == sample(text, 20) != sample(text, 20, seed=1)


def test_dead_ends_and_zero_weights_are_never_sampled():
    trees = sample("S -> Trap [0.4] | Undefined [0.4] | 'z' [0] | 'a' [0.2]\nTrap -> Trap [1]", 50)
    assert {str(tree) for tree in trees} == {"(S a)"}


def test_deep_trees():
    trees = sample("S -> 'a' S [0.9995] | 'a' [0.0005]", 5, max_length=20_000)
    assert max(tree.depth() for tree in trees) > 1000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S -> S 'a'", "no sentences"),
        ("S -> 'a' 'a' 'a'", "shortest sentence has 3 words"),
        ("S -> 'a' 'a' 'a' [1] | 'a' [1e-30]", "draws ended within 2 words"),
        ("S -> S [1] | 'a' [1e-30]", "unary cycle through S"),
    ],
)
def test_a_hopeless_request_is_an_error(text, cause):
    with pytest.raises(InputError, match=cause):
        sample(text, 1, max_length=2)
