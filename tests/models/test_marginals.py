"""Marginals, tables, n-best lists and scores speak of one distribution, over the trees that the user sees."""

import math
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch.grammars.formats.text import parse_grammar
from pcfg_torch.inference import inside_outside, labelled_marginals, span_marginals
from pcfg_torch.inference.language import surprisal
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.treebank.parser import FALLBACK_SHARE

TAGGED = [
    "(TOP (S (NP (N a)) (VP (V b) (NP (N c)) (NP (N a)))))",
    "(TOP (S (NP (N a) (N b) (N c)) (VP (V a))))",
    "(TOP (S (VP (V a) (NP (NP (N b) (N c)) (N a)))))",
    "(TOP (S (NP (NP (N a) (N b))) (VP (V c) (NP (N a)))))",
    "(TOP (S (NP (N c) (N c) (N b) (N a)) (VP (V b))))",
]
UNTAGGED = ["(S (NP a) b (NP c a))", "(S (NP a b c) a)", "(S (VP a (NP b c) a))", "(S a b (VP (NP c a)))"]
MARKOV = {"kind": "treebank", "vertical": 2, "horizontal": 1, "collapse_unary": True, "split_words": 1}
MODELS = {
    "mle": {"kind": "treebank"},
    "markov": MARKOV | {"refinements": ["tag_parent", "base"]},
    "parents": {"kind": "treebank", "vertical": 2, "horizontal": 0, "refinements": ["unary", "base"]},
    "fallback": MARKOV | {"fallback": True},
    "untagged": {"kind": "treebank"},
    "latent": {"kind": "latent", "rounds": 1, "split_epochs": 2, "merge_epochs": 1, "merge_fraction": 0.85},
    "lexicalized": {"kind": "lexicalized", "pruning": 1e-9, "refinements": ["base"], "split_words": 1},
    "tree_crf": {"kind": "tree_crf", "width": 4},
    "pcfg": {"kind": "pcfg", "constraints": "labels"},
}
GRAMMARS = {
    "long rules": """S -> A 'b' A A [0.5] | A A [0.3] | B [0.2]
        B -> 'a' A A [1]
        A -> 'a' [0.4] | 'b' 'c' [0.2] | 'c' [0.2] | 'a' 'b' 'c' [0.2]""",
    "empty rules": """S -> A B E [1]
        A -> 'a' [0.5] | 'a' 'b' [0.5]
        B -> 'b' 'c' [0.3] | 'c' 'a' [0.3] | 'b' 'c' 'a' [0.4]
        E -> [0.5] | 'a' [0.5]""",
    "cycles": """S -> A A [1]
        A -> B [0.2] | 'a' 'b' [0.4] | 'a' [0.4]
        B -> A [0.1] | 'c' 'a' [0.4] | 'b' 'c' 'a' [0.5]""",
}
SENTENCE = pt.Sentence(["a", "b", "c", "a"])


def trained(section, trees=TAGGED):
    data = {"train": [pt.Sentence.from_tree(pt.Tree.parse(text)) for text in trees]}
    return pt.train({"model": section, "training": {"epochs": 1}}, data=data).model


@pytest.fixture(scope="module", params=[*MODELS, *GRAMMARS])
def enumerated(request):
    """A model, and the probability of each tree of the sentence, from all derivations that weigh anything."""
    name = request.param
    if name in GRAMMARS:
        model = GrammarModel.from_grammar(parse_grammar(GRAMMARS[name]))
        return model, {each.sentence.tree: each.posterior for each in model.nbest([SENTENCE], 300)[0]}
    if name == "tree_crf":  # Every labelling is a derivation, so there must be few labels.
        model = trained(MODELS[name], ["(NP (N a) (NP (N b) (N c) (N a)))", "(S (NP (N a) (N b)))"])
    else:
        model = trained(MODELS[name], UNTAGGED if name == "untagged" else TAGGED)
    trees = Counter()
    with torch.no_grad():
        ((_, chart),) = model.charts([SENTENCE])
        (derivations,) = chart.topk(11_000 if name in ("tree_crf", "latent") else 1500)
        ((_, many),) = model.charts([SENTENCE] * min(len(derivations), 500))
        for first in range(0, len(derivations), 500):
            part = derivations[first : first + 500]
            logs = many.log_prob(part + [None] * (len(many.lengths) - len(part)))
            for derivation, share in zip(part, logs.exp().tolist(), strict=False):
                trees[model.annotate(SENTENCE, derivation).tree] += share
    return model, trees


def _retagger(tags):
    tags = iter(tags)
    return lambda node, below: pt.Tree(next(tags) if node.is_preterminal else node.label, below)


def brackets_of(trees):
    assert len(trees) > 1 and sum(trees.values()) == pytest.approx(1, abs=2e-3)
    brackets, spans = Counter(), torch.zeros(5, 5)
    for tree, share in trees.items():
        own = {bracket for bracket in tree.spans(preterminals=True) if bracket[1] < bracket[2]}
        brackets.update(dict.fromkeys(own, share))
        for span in {bracket[1:] for bracket in own}:
            spans[span] += share
    return brackets, spans


def test_marginals_equal_enumeration(enumerated):
    model, trees = enumerated
    brackets, spans = brackets_of(trees)
    assert_close(span_marginals(model, SENTENCE)[1].float(), spans, atol=2e-3, rtol=0)
    found = labelled_marginals(model, SENTENCE)[1]
    if isinstance(model, pt.models.TreeCRF):  # `annotate` was given no tags
        assert_close(sum(found.pop(tag) for tag in model.tags.tokens), torch.ones(4).diag(1))
        brackets = {key: share for key, share in brackets.items() if key[0] in found}
    expected = {label: torch.zeros(5, 5) for label in found}
    for (label, start, end), share in brackets.items():
        expected[label][start, end] = share
    assert_close(found, expected, atol=2e-3, rtol=0, check_dtype=False)


def test_the_tables_are_in_the_same_labels(enumerated):
    model, _ = enumerated
    tables, found = inside_outside(model, SENTENCE), labelled_marginals(model, SENTENCE)[1]
    shares = (tables.inside + tables.outside - tables.log_probability).exp()
    assert len(set(tables.symbols)) == len(tables.symbols) > 1
    for column, label in enumerate(tables.symbols):
        if not (label == "TOP" and isinstance(model, pt.PCFG)):  # which is in no chart
            assert_close(shares[..., column], found[label], atol=1e-4, rtol=0)


def test_a_batch_gives_each_sentence_its_own_marginals(enumerated):
    model, sentences = enumerated[0], [pt.Sentence(["a", "b"]), SENTENCE, pt.Sentence(["b"])]
    with torch.no_grad():
        together = model.span_marginals(sentences), model.labelled_marginals(sentences)
        for row, each in enumerate(sentences):
            place = slice(row, row + 1), slice(len(each) + 1), slice(len(each) + 1)
            assert_close(together[0][place], model.span_marginals([each]), atol=1e-4, rtol=0)
            for label, alone in model.labelled_marginals([each]).items():
                assert_close(together[1][label][place], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("enumerated", [name for name in MODELS if name != "pcfg"], indirect=True)
def test_a_ranked_tree_has_the_probability_of_all_its_derivations(enumerated):
    model, trees = enumerated
    (parses,), (total,) = pt.nbest(model, [SENTENCE], 4), pt.score(model, [SENTENCE])
    if isinstance(model, pt.models.TreeCRF):  # Its scores are given the words, and `trees` have no tags.
        total, (tags,) = 0.0, {each.sentence.tags for each in parses}
        trees = {tree.fold(_retagger(tags)): share for tree, share in trees.items()}
    posteriors = [each.posterior for each in parses]
    assert len(parses) > 1 and posteriors == sorted(posteriors, reverse=True)
    assert posteriors == pytest.approx([trees[each.sentence.tree] for each in parses], abs=1e-3)
    assert [math.exp(each.log_probability - total) for each in parses] == pytest.approx(posteriors, abs=1e-4)


@pytest.mark.parametrize(
    "enumerated", ["mle", "markov", "fallback", "tree_crf", "long rules", "cycles"], indirect=True
)
@pytest.mark.parametrize("span", [(1, 3), (1, 4), (2, 4)])
@torch.no_grad()
def test_a_helper_neither_makes_a_required_bracket_nor_breaks_a_forbidden_one(enumerated, span):
    model, trees = enumerated
    free, share = model(model.encode([SENTENCE])), brackets_of(trees)[1][span].item()
    for key, expected in ("required", share), ("forbidden", 1 - share):
        if isinstance(free, pt.SpanChart):
            chart = pt.SpanChart(free.weights["label_scores"], helpers=[0], **{key: [[span]]})
        else:
            chart = pt.Chart(free.rules, free.weights["emissions"], **{key: [[span]]})
        assert (chart.log_partition - free.log_partition).exp().item() == pytest.approx(expected, abs=2e-3)
        for best in chart.topk(3)[0]:
            held = {bracket[1:] for bracket in model.annotate(SENTENCE, best).tree.spans()}
            assert (span in held) == (key == "required")
            assert chart.span_marginals[0][span].item() == pytest.approx(float(key == "required"), abs=1e-4)


@pytest.mark.parametrize("kind", ["treebank", "lexicalized"])
def test_what_only_the_fallback_parses_has_a_score_a_ranking_and_marginals(kind):
    section, words = (
        {"kind": kind, "vertical": 3, "horizontal": None},
        ["a"] * 11 + ["b"],
    )
    assert list(pt.score(trained(section), [words])) == [-math.inf]
    model = trained(section | {"fallback": True})
    (total, _), (parsed, _), ((best,), _) = (
        list(ask(model, [words, SENTENCE]))
        for ask in (pt.score, pt.parse, lambda *given: pt.nbest(*given, 1))
    )
    assert total == pytest.approx(
        next(pt.score(model.fallback, [words])) + math.log(FALLBACK_SHARE), abs=1e-4
    )
    assert best.sentence.tree == parsed.tree == next(pt.parse(model.fallback, [words])).tree
    assert best.posterior == pytest.approx(math.exp(best.log_probability - total), abs=1e-5)
    assert_close(span_marginals(model, words)[1], span_marginals(model.fallback, words)[1], atol=1e-4, rtol=0)
    assert (
        next(pt.parse(model, [words], decoder="mbr")).tree
        == next(pt.parse(model.fallback, [words], decoder="mbr")).tree
    )
    if kind == "treebank":
        assert list(surprisal(model, [words]))[-1].log_prefix == pytest.approx(total, abs=1e-4)
        assert next(pt.score(GrammarModel.from_grammar(model.export()), [words])) == pytest.approx(
            total, abs=1e-4
        )
        assert model.language_model().log_total.item() == pytest.approx(0, abs=1e-4)
        (tree,) = model.language_model().sample(1, length=12, prefix=words[:11], trees=True).trees
        assert {node.label for node in tree.subtrees()} <= {"TOP", "S", "NP", "VP", "N", "V"}


def test_the_brackets_that_markov_is_sure_of_are_gold(data_dir):
    model = pt.train("markov", ["output=null", "data.dev=null", "data.test=null"]).model
    judged = Counter()
    short = pt.corpus.Cleaning(max_length=25)  # most of dev, in a fifth of the time
    for sentence in pt.corpus.read(f"{data_dir}/treebank/combined/wsj_{{0160..0179}}.mrg", short):
        gold = {span[1:] for span in sentence.tree.spans()}
        sure = (span_marginals(model, sentence.words)[1].triu(2) > 0.95).nonzero().tolist()
        judged.update((start, end) in gold for start, end in sure)
    assert judged.total() > 1000 and judged[True] >= 0.96 * judged.total()
