import itertools
import math
import random
import re

import nltk
import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.chart import Chart
from pcfg_torch.corpus import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.export import dense_grammar
from pcfg_torch.grammars.formats.text import format_grammar, parse_grammar
from pcfg_torch.grammars.grammar import Grammar, Rule, Word
from pcfg_torch.grammars.nltk_objects import from_nltk, to_nltk
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.optim import EM
from pcfg_torch.rules import DenseRules
from tests.grammars.enumeration import weight_of

pytestmark = pytest.mark.filterwarnings("ignore::pcfg_torch.grammars.checks.GrammarWarning")


def model_of(text):
    return GrammarModel.from_grammar(parse_grammar(text))


def sentences(*texts):
    return [Sentence(text.split()) for text in texts]


def random_grammar(rng):
    """Long and mixed rules with shared tails, symbols spelt like words, and unary chains with no cycle."""
    symbols, words = ["S", "a", "B"], [Word("a"), Word("b")]
    sides = [("S", (Word("a"),)), ("a", (Word("b"),)), ("B", (Word("a"),)), ("S", ("a",)), ("a", ("B",))]
    sides += [
        (rng.choice(symbols), tuple(rng.choices(symbols + words, k=rng.randint(2, 4)))) for _ in range(7)
    ]
    return Grammar("S", [Rule(*side, rng.uniform(0.1, 2)) for side in dict.fromkeys(sides)])


@pytest.mark.parametrize("seed", range(8))
def test_binarization_keeps_every_tree_and_its_weight(seed):
    grammar = random_grammar(random.Random(seed))
    parser = nltk.ChartParser(to_nltk(Grammar("S", [Rule(r.parent, r.children) for r in grammar.rules])))
    batch = [Sentence(words) for n in range(1, 5) for words in itertools.product("ab", repeat=n)]
    model = GrammarModel.from_grammar(grammar)
    for sentence, score, parsed in zip(batch, model.score(batch), model.parse(batch), strict=True):
        weights = {tree: weight_of(tree, grammar) for tree in map(from_nltk, parser.parse(sentence.words))}
        assert score.exp().item() == pytest.approx(sum(weights.values()))
        assert (weights[parsed.tree] if parsed else 0) == pytest.approx(max(weights.values(), default=0))


def test_a_grammar_with_no_weights_counts_parses():
    scores = model_of("S -> S S | 'a'\nS -> 'a'").score(sentences("a", "a a a a", "a " * 12))
    assert scores.exp().tolist() == pytest.approx([1, 5, 58786])


def test_repeated_weighted_rules_add_up():
    assert model_of("S -> 'a' [0.25] | 'a' [0.5]").score(sentences("a")).exp().item() == pytest.approx(0.75)


@pytest.mark.parametrize("decoder", ["viterbi", "mbr"])
def test_trees_come_in_the_grammars_own_rules(decoder):
    model = model_of("S -> 'if' S 'then' S | N V N\nN -> 'x'\nV -> 'is'")
    (parsed,) = model.parse(sentences("if x is x then x is x"), decoder)
    assert str(parsed.tree) == "(S if (S (N x) (V is) (N x)) then (S (N x) (V is) (N x)))"


def test_unary_cycles_are_summed():
    model = model_of("S -> A [0.5] | 'a' [0.5]\nA -> S [0.4] | A [0.2] | 'b' [0.4]")
    assert model.score(sentences("a", "b")).exp().tolist() == pytest.approx([2 / 3, 1 / 3])
    assert str(model.parse(sentences("b"))[0].tree) == "(S (A b))"


@pytest.mark.parametrize(
    "cycle",
    [
        "A -> S\nB -> A\n",
        "A -> S [0.1] | A [0.2] | B [0.7]\nB -> A [1]\n",
        "A -> B [2]\nB -> A [0.6] | 'b' [1]\n",
    ],
)
def test_a_divergent_cycle_is_named(tmp_path, cycle):
    path = tmp_path / "g.cfg"
    path.write_text(f"S -> A | 'a'\n{cycle}C -> S\n")
    with pytest.raises(InputError, match=r"g\.cfg, line (2: A -> S|3: B -> A) closes a cycle.*diverges"):
        GrammarModel.from_file(path).score(sentences("a"))


def test_a_word_that_the_grammar_lacks_is_named():
    model, batch = model_of("S -> 'a' 'b'"), sentences("a zebra", "a b", "b a")
    assert model.score(batch).tolist() == [-math.inf, 0, -math.inf]
    assert [parsed is None for parsed in model.parse(batch)] == [True, False, True]
    assert [model.why_no_parse(each) for each in batch] == ["the grammar lacks the word 'zebra'", None, None]
    with pytest.raises(InputError, match="no words"):
        model_of("%format nltk\nS -> a b")


def test_a_bracket_finds_its_penn_spelling():
    assert model_of("S -> '-LRB-' ')'").score(sentences("( )", "-LRB- )")).tolist() == [0, 0]


def test_given_tags_choose_among_a_words_symbols():
    model = model_of("S -> N '!' [0.9] | V '!' [0.1]\nN -> 'duck' [1]\nV -> 'duck' [1]")
    batch = [Sentence(["duck", "!"], tags) for tags in (["V", "N"], ["other", "other"], None)]
    assert [parsed.tree.tags()[0] for parsed in model.parse(batch)] == ["V", "N", "N"]


def test_em_learns_the_weights_of_the_grammars_own_rules():
    model, batch = model_of("S -> 'a' S 'b' | 'a' 'b' | 'c'"), sentences("a b", "a a a b b b", "a a b b")
    optimizer = EM(model.parameters())
    model.loss(model.encode(batch)).sum().backward()
    optimizer.step()
    optimizer.release()
    assert [rule.weight for rule in model.export().rules] == pytest.approx([0.5, 0.5])
    exported = model_of(format_grammar(model.export()))
    assert_close(exported.score(batch), model.score(batch))


def test_gradients_train_only_a_normalized_grammar():
    model, batch = model_of("S -> 'a' | 'b'"), sentences("a", "a", "a", "b")
    assert not model.score(batch).requires_grad
    optimizer = torch.optim.SGD(model.normalize().parameters(), lr=0.5)
    for _ in range(20):
        optimizer.zero_grad()
        model.loss(model.encode(batch)).sum().backward()
        optimizer.step()
    assert [rule.weight for rule in model.export().rules] == pytest.approx([0.75, 0.25])


def test_export_gives_back_the_grammar():
    grammar = random_grammar(random.Random(0))
    model = GrammarModel.from_grammar(grammar)
    assert model.export() == grammar
    best = [max(rules, key=lambda rule: rule.weight) for rules in grammar.by_parent.values()]
    assert list(model.export(top=1).rules) == best


@pytest.mark.parametrize("roots", [2, 5])
def test_a_dense_grammar_reads_back_with_the_same_scores(roots):
    generator = torch.Generator().manual_seed(0)
    binary, root, emissions = (
        10 * torch.randn(shape, generator=generator, dtype=torch.float64)
        for shape in [(2, 5, 5), roots, (3, 2)]
    )
    binary[0, 1] = -math.inf
    names, words = ["ROOT", "''", ",", "PRP$", "-LRB-"], ["'\"", "#"]
    tokens, lengths = torch.tensor([[0, 1, 1, 0], [1, 0, 0, 0]]), [4, 1]
    expected = Chart(DenseRules(binary, root), emissions.T[tokens], lengths).log_partition
    batch = [Sentence([words[i] for i in row[:n]]) for row, n in zip(tokens, lengths, strict=True)]
    model = model_of(format_grammar(dense_grammar(binary, root, emissions, words, names)))
    assert_close(model.score(batch), expected)
    short = dense_grammar(iter(binary), root, emissions, words, top=2)
    assert short == dense_grammar(binary, root, emissions, words).heaviest(2)


def test_atis_has_the_published_numbers_of_parses(data_dir):
    model = GrammarModel.from_file(data_dir / "grammars/atis.cfg", "latin-1")
    text = (data_dir / "grammars/atis_sentences.txt").read_text("latin-1")
    cases = sorted(re.findall(r"^(\d+) : (.*)", text, re.MULTILINE), key=lambda case: len(case[1].split()))
    assert len(cases) == 98
    for start in range(0, 98, 7):
        counts, texts = zip(*cases[start : start + 7], strict=True)
        assert model.score(sentences(*texts)).exp().tolist() == pytest.approx(
            list(map(int, counts)), rel=1e-9
        )


@pytest.mark.parametrize("name", ["basque1", "basque2", "spanish1", "spanish2"])
def test_best_parses_are_those_of_nltk(data_dir, name):
    path = data_dir / f"grammars/{name}.pcfg"
    model = GrammarModel.from_file(path)
    parser = nltk.ViterbiParser(nltk.PCFG.fromstring(path.read_text("utf-8")))
    drawn = [tuple(tree.words()) for tree in model.sample(40, 7, torch.Generator().manual_seed(0))]
    batch = [Sentence(words) for words in dict.fromkeys(drawn + [words[::-1] for words in drawn[:5]])]
    chart = model(model.encode(batch))
    ranked = chart.topk(2)
    runner_up = chart.score([trees[1] if len(trees) > 1 else None for trees in ranked])
    for sentence, parsed, best, second in zip(
        batch, model.parse(batch), chart.max_score, runner_up, strict=True
    ):
        theirs = next(parser.parse(sentence.words), None)
        assert best.exp().item() == pytest.approx(theirs.prob() if theirs else 0, rel=1e-9, abs=0)
        if theirs:
            assert weight_of(parsed.tree, model.export()) == pytest.approx(theirs.prob(), rel=1e-9, abs=0)
            assert parsed.tree == from_nltk(theirs) or best - second < 1e-9  # ties may fall either way
