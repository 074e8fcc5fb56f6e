import math
from collections import Counter

import pytest
import torch

from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.latent import LatentPCFG, LatentSettings, split_merge
from pcfg_torch.models.latent.layout import NOTHING, Layout
from pcfg_torch.models.latent.max_rule import MaxRule
from pcfg_torch.models.latent.trees import GoldTrees, node_rows
from pcfg_torch.rules import SparseRules
from pcfg_torch.training import evaluate, fit, load, parse, save, score

# Three phrases over the tags 3 and 4, with unary chains but no cycle.
KEYS = [
    (0, 1, 2),
    (0, 3, 0),
    (1, 3, 4),
    (1, 1, 4),
    (2, 4, 3),
    (2, 1, 2),
    (2, 3, 4),
    (0, 1),
    (1, 3),
    (0, 2),
    (2, 4),
]
PHRASE_RULES = [(*key, NOTHING)[:3] for key in KEYS]
RULES = torch.tensor([*PHRASE_RULES, (NOTHING, 0, NOTHING), (3, NOTHING, NOTHING), (4, NOTHING, NOTHING)])
RULE_IDS = {key: index for index, key in enumerate([*KEYS, (0,), (3, NOTHING, 0), (4, NOTHING, 0)])}
LENGTH = 4


def random_grammar(sizes=(2, 3, 1, 2, 3), seed=0):
    layout = Layout(RULES, torch.tensor(sizes))
    return layout, torch.randn(
        len(layout), dtype=torch.float64, generator=torch.Generator().manual_seed(seed)
    )


def plain_chart(layout, weights, emissions=None, span_scores=None):
    """The annotated rules one by one, on the reference path."""
    index = torch.stack(layout.symbols(), 1)
    parent, left, right = (index != len(layout.coarse) - 1).T
    root = torch.full((len(layout.coarse) - 1,), -math.inf, dtype=weights.dtype)
    root, unary = root.index_put((index[~parent, 1],), weights[~parent]), parent & left & ~right
    rules = SparseRules(index[right], weights[right], root, index[unary, :2], weights[unary])
    emissions = weights[~left].expand(LENGTH, -1) if emissions is None else emissions
    return Chart(rules, emissions[None], span_scores=span_scores, backend="reference")


@pytest.fixture(scope="module")
def coarse_trees():
    (trees,) = plain_chart(*random_grammar((1,) * 5)).topk(1000)
    assert 20 < len(trees) < 1000
    return trees


def gold(trees):
    return GoldTrees.join([node_rows(tree, [0] * LENGTH, RULE_IDS) for tree in trees])


def test_all_trees_together_give_the_charts_partition_and_counts(coarse_trees):
    layout, weights = random_grammar()
    weights.requires_grad_()
    total = gold(coarse_trees).log_likelihood(layout, weights)[0].logsumexp(0)
    expected = plain_chart(layout, weights).log_partition[0]
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, weights) for value in (total, expected)))


def test_impossible_trees_leave_the_others_alone(coarse_trees):
    layout, weights = random_grammar()
    weights[layout.blocks == RULE_IDS[0, 3, 0]] = -math.inf
    zero, good = (
        next(t for t in coarse_trees if ([c.label for c in t.children] == p)) for p in ([3, 0], [1, 2])
    )
    batch = gold([None, zero, good, SpanTree(1, 0, 1, (SpanTree(4, 0, 1),))])
    assert batch.log_likelihood(layout, weights)[0].isfinite().tolist() == [False, False, True, False]
    torch.testing.assert_close(
        *(split_merge.expected_counts(layout, weights, [b]) for b in (batch, gold([good])))
    )


def anchored_rules(tree):
    """Binary rules with their split points, each span's unary chain, the tags and the root."""
    chains = {}
    for label, start, end, children in tree.nodes():
        chains.setdefault((start, end), []).append(label)
        if len(children) != 1:
            yield "rule", label, start, end, *(child[:3] for child in children)
    yield from (("chain", span, *labels) for span, labels in chains.items())
    yield "root", tree.label


@pytest.mark.parametrize("seed", range(4))
def test_max_rule_agrees_with_enumeration_under_pruning(coarse_trees, seed):
    layout, weights = random_grammar(seed=seed)
    allowed = torch.ones(LENGTH + 1, LENGTH + 1, 5, dtype=torch.bool)
    allowed[1, 3], allowed[seed, seed + 1, 1] = seed % 2 == 0, seed == 0

    def survives(tree):  # pruning applies to the two ends of a chain
        chains = (rule[1:] for rule in anchored_rules(tree) if rule[0] == "chain")
        return all(allowed[span][labels[0]] and allowed[span][labels[-1]] for span, *labels in chains)

    trees = list(filter(survives, coarse_trees))
    scores = gold(trees).log_likelihood(layout, weights)[0]
    posteriors = Counter()
    for tree, probability in zip(trees, scores.softmax(0).tolist(), strict=True):
        posteriors.update(dict.fromkeys(anchored_rules(tree), probability))
    emissions = weights[int(layout.starts[-3]) :].expand(LENGTH, -1)
    best, log_partition = MaxRule(layout, weights, torch.zeros(len(KEYS))).parse(emissions, allowed)
    assert log_partition == pytest.approx(float(scores.logsumexp(0)))
    assert best == max(trees, key=lambda tree: math.prod(posteriors[rule] for rule in anchored_rules(tree)))


def test_the_pruned_kernel_equals_the_chart_where_plain_floats_would_underflow():
    layout, weights = random_grammar()
    emissions = torch.randn(12, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 200
    decoder, allowed = (
        MaxRule(layout, weights, torch.zeros(len(KEYS))),
        torch.ones(13, 13, 5, dtype=torch.bool),
    )
    expected = float(plain_chart(layout, weights, emissions).log_partition)
    assert decoder.parse(emissions, allowed)[1] == pytest.approx(expected, abs=1e-8)
    allowed[5, 6] = False
    assert decoder.parse(emissions, allowed) == (None, -math.inf)


def test_merging_every_split_gives_the_counts_back():
    layout, weights = random_grammar()
    finer, counts = split_merge.split(layout, weights.exp(), noise=0)
    assert finer.sizes[:-1].tolist() == [4, 6, 2, 4, 6]
    merged, counts = split_merge.merge(finer, counts, torch.zeros(6, 3), fraction=1)
    assert torch.equal(merged.sizes, layout.sizes)
    torch.testing.assert_close(counts, weights.exp())


def trained(treebank, **settings):
    model = LatentPCFG.build(LatentSettings(split_epochs=25, merge_epochs=3, noise=0.5, **settings), treebank)
    return model, fit(model, treebank)


@pytest.fixture(scope="module")
def model(treebank):
    return trained(treebank, rounds=2)[0]


def test_unsmoothed_em_never_lowers_the_likelihood(treebank):
    _, history = trained(treebank, rounds=1, rule_smoothing=0, word_smoothing=0, training_prior=1e-9)
    values = [row["log_likelihood"] for row in history if row["stage"] == "split 1"]
    assert values == pytest.approx(sorted(values), abs=1e-2)
    assert values[-1] > values[0] + 100


def test_merging_keeps_the_splits_that_matter(treebank):
    model, _ = trained(treebank, rounds=1)
    sizes = Counter(name.split("~")[0] for name in model.symbols())
    assert (sizes["TOP"], sizes["DT"], sizes["NP"], sizes["PRP"]) == (1, 1, 2, 2)


def test_annotations_tell_subjects_from_objects(model):
    sentences = ["he met him", "him met he"]
    (good, bad), (coarse_good, coarse_bad) = score(model, sentences), score(model.coarse, sentences)
    assert coarse_good == pytest.approx(coarse_bad)
    assert good > bad + 2


@pytest.mark.parametrize("decoder", LatentPCFG.decoders)
def test_every_decoder_gives_the_treebanks_form(model, treebank, decoder):
    assert evaluate(model, treebank[:40], decoder=decoder)["f1"] > 95
    sentence = Sentence(["zorked", "the"], ["VBD", "PRP"])
    (parsed,) = parse(model, [sentence], decoder=decoder, given_tags=True)
    assert parsed.tree == Tree.parse("(TOP (S (VP (VBD zorked) (NP (PRP the)))))")
    assert model.parse([Sentence(["the"])], decoder) == [None]


def test_the_coarse_tree_stands_in_when_pruning_leaves_none(treebank):
    model, _ = trained(treebank, rounds=0, pruning=0.999)
    sentence = Sentence(["he", "saw", "him", "with", "her", "on", "her"])
    assert model.parse([sentence]) == model.coarse.parse([sentence]) != [None]


def test_saving_and_exporting_keep_the_scores(model, tmp_path):
    save(model, tmp_path)
    grammar, sentences = model.export(), ["he saw the dog on the hill", "met her"]
    assert list(grammar.totals().values()) == pytest.approx([1] * len(grammar.totals()), abs=1e-4)
    for copy in load(tmp_path), GrammarModel.from_grammar(grammar):
        assert list(score(copy, sentences)) == pytest.approx(list(score(model, sentences)), rel=1e-5)
    assert model.sample(1, generator=torch.Generator().manual_seed(0))[0].label == "TOP"
