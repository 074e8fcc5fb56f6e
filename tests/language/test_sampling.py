import itertools
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare
from torch.utils.data import DataLoader

from pcfg_torch.corpus import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.text import parse_grammar
from pcfg_torch.language import LanguageModel
from pcfg_torch.models.grammar_model import GrammarModel
from tests.chart.random_rules import KINDS, random_model
from tests.grammars.enumeration import awkward_grammar, grammar_of, heavy_trees, string_weights

pytestmark = pytest.mark.filterwarnings("ignore::pcfg_torch.grammars.checks.GrammarWarning")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def sample(text, count, max_length=100, seed=0):
    return GrammarModel.from_grammar(parse_grammar(text)).sample(count, max_length, seeded(seed))


def test_a_grammar_that_need_not_terminate_is_sampled_exactly_under_the_cap():
    trees = Counter(sample("S -> S S [0.7] | 'a' [0.3]", 6000, max_length=4))
    assert len(trees) == 1 + 1 + 2 + 5
    weights = {tree: 0.7 ** (len(tree.words()) - 1) * 0.3 ** len(tree.words()) for tree in trees}
    expected = {tree: 6000 * weight / sum(weights.values()) for tree, weight in weights.items()}
    chi_square = sum((trees[tree] - mean) ** 2 / mean for tree, mean in expected.items())
    assert chi_square < 26.1  # p = 0.001 at 8 degrees of freedom


@pytest.mark.parametrize(
    "text",
    [
        "S -> A [0.5] | B [0.5] | 'c' [0.1]\nA -> 'a' [0.9]\nB -> 'b' [0.1]",
        "S -> A | 'c'\nA -> 'a' | 'b'",
    ],
)
def test_samples_follow_the_scores(text):
    model = GrammarModel.from_grammar(parse_grammar(text))
    scores = model.score([Sentence([word]) for word in "abc"]).exp().tolist()
    assert_fits([tree.words()[0] for tree in sample(text, 2000)], dict(zip("abc", scores, strict=True)))
    assert not model.scores_are_probabilities
    assert model.normalize().scores_are_probabilities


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
        ("S -> S 'a' | 'a'", "diverges, so there is no distribution; .*export --normalize"),
        ("S -> 'a' 'a' 'a'", "shortest sentence has 3 words"),
        ("S -> 'a' 'a' 'a' [1] | 'a' [1e-30]", "draws ended within 2 words"),
        ("S -> S [0.9999999999] | 'a' [1e-10]", "unary cycle through S"),
        ("S -> S [1] | 'a' [1e-30]", "S -> S closes a cycle.*export --normalize"),
    ],
)
def test_a_hopeless_request_is_an_error(text, cause):
    with pytest.raises(InputError, match=cause):
        sample(text, 1, max_length=2)


def assert_fits(drawn, weights):
    """A chi-square test, with the outcomes that are expected less than five times taken together."""
    counts, total = Counter(drawn), sum(weights.values())
    assert counts.keys() <= weights.keys()
    common = [outcome for outcome, weight in weights.items() if weight / total * len(drawn) >= 5]
    observed, expected = [counts[o] for o in common], [weights[o] / total * len(drawn) for o in common]
    if len(common) < len(weights):
        observed, expected = [*observed, len(drawn) - sum(observed)], [*expected, len(drawn) - sum(expected)]
    assert len(common) > 2
    assert chisquare(observed, expected).pvalue > 0.001


REQUESTS = [{}, {"length": 3}, {"prefix": "a"}, {"prefix": "aba"}, {"prefix": "b", "length": 4}]


def check_request(model, weights, request):
    prefix, length = tuple(request.get("prefix", "")), request.get("length")
    tokens, lengths, _ = model.sample(20_000, 5, seeded(), prefix=prefix, length=length)
    assert ((tokens == len(model.words)) == (torch.arange(tokens.shape[1]) >= lengths[:, None])).all()
    allowed = {s: w for s, w in weights.items() if s[: len(prefix)] == prefix and length in (None, len(s))}
    assert_fits(list(map(tuple, model.decode(tokens, lengths))), allowed)


def test_words_fit_a_grammar_with_empty_rules_and_cycles():
    grammar = awkward_grammar(0)
    model, weights = LanguageModel.from_grammar(grammar), string_weights(grammar, 5, rounds=12)
    for request in REQUESTS:
        check_request(model, weights, request)


@pytest.mark.parametrize("kind", KINDS)
def test_words_fit_every_rule_set(kind):
    model = random_model(kind)
    strings = [words for n in range(1, 6) for words in itertools.product("ab", repeat=n)]
    tokens, lengths = model.encode(strings)
    weights = model.chart_of(model.lexicon.looked_up(tokens), lengths).log_partition.exp().tolist()
    for request in REQUESTS:
        check_request(model, dict(zip(strings, weights, strict=True)), request)
    drawn = model.sample(20, 5, seeded(), prefix=["b", "a"], trees=True)
    assert [tree.words() for tree in drawn.trees] == model.decode(drawn.tokens, drawn.lengths)


@pytest.mark.parametrize("request_", [{}, {"length": 2}, {"prefix": ["a"]}])
def test_trees_fit_with_their_empty_constituents(request_):
    grammar = grammar_of("S .5 A b A", "S .3 A A", "A .6 B", "A .5 a", "A .2", "B .3", "B .4 b")
    drawn = LanguageModel.from_grammar(grammar).sample(2000, generator=seeded(), trees=True, **request_)
    weights = {
        tree: weight
        for tree, weight in heavy_trees(grammar, 1e-9).items()
        if request_.get("length") in (None, len(tree.words()))
        and request_.get("prefix") in (None, tree.words()[:1])
    }
    assert_fits(drawn.trees, weights)


def test_a_length_needs_no_total_and_no_luck():
    model = LanguageModel.from_grammar(parse_grammar("S -> S S | 'a'"))
    assert_fits(
        model.sample(700, generator=seeded(), length=5, trees=True).trees,
        {tree: 1 for tree in heavy_trees(grammar_of("S .5 S S", "S .5 a"), 0.5**9) if len(tree.words()) == 5},
    )
    rare = LanguageModel.from_grammar(grammar_of("S .01 a S", "S .99 b"))
    assert rare.sample(2, length=300).lengths.tolist() == [300, 300]
    with pytest.raises(InputError, match="no sentence that starts with 'b a'"):
        rare.sample(1, prefix=["b", "a"])
    with pytest.raises(InputError, match="no sentence of 0 words"):
        rare.sample(1, length=0)


def test_a_stream_is_the_same_with_any_workers_and_batches():
    model = random_model("dense")

    def drawn(batch_size, batches, workers, seed=3):
        loader = DataLoader(model.stream(batch_size, batches, seed), batch_size=None, num_workers=workers)
        return [words for tokens, lengths, _ in loader for words in model.decode(tokens, lengths)]

    assert drawn(4, 3, 0) == drawn(4, 3, 2) == drawn(12, 1, 0) != drawn(12, 1, 0, seed=4)
