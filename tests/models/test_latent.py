import math
from collections import Counter

import pytest
import torch

from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.kernels.dispatch import use_backend
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.latent import LatentPCFG, LatentSettings, split_merge
from pcfg_torch.models.latent.layout import NOTHING, Layout
from pcfg_torch.models.latent.max_rule import MaxRule
from pcfg_torch.models.latent.trees import GoldTrees, node_rows
from pcfg_torch.rules import SparseRules
from pcfg_torch.training import evaluate, fit, load, parse, save, score
from tests.simulated_device import counted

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


def gold(trees, layout):
    return GoldTrees.join([node_rows(tree, [0] * LENGTH, RULE_IDS) for tree in trees], layout)


def likelihoods(trees, layout, weights):
    return gold(trees, layout).chart(layout, weights).log_partition


@pytest.fixture(params=["auto", "tensor", "reference"])
def backend(request):
    with use_backend(request.param):
        yield


def test_all_trees_together_give_the_charts_partition_and_counts(coarse_trees, backend):
    layout, weights = random_grammar()
    weights.requires_grad_()
    total = likelihoods(coarse_trees, layout, weights).logsumexp(0)
    expected = plain_chart(layout, weights).log_partition[0]
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, weights) for value in (total, expected)))


def test_impossible_trees_leave_the_others_alone(coarse_trees, backend):
    layout, weights = random_grammar()
    weights[layout.blocks == RULE_IDS[0, 3, 0]] = -math.inf
    zero, good = (
        next(t for t in coarse_trees if ([c.label for c in t.children] == p)) for p in ([3, 0], [1, 2])
    )
    batch = gold([None, zero, good, SpanTree(1, 0, 1, (SpanTree(4, 0, 1),))], layout)
    assert batch.chart(layout, weights).log_partition.isfinite().tolist() == [False, False, True, False]
    assert not split_merge.expected_counts(layout, weights, [gold([None], layout)]).any()
    torch.testing.assert_close(
        *(split_merge.expected_counts(layout, weights, [b]) for b in (batch, gold([good], layout)))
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


def every_span(length):
    return torch.ones(length + 1, length + 1, dtype=torch.bool).triu(1)[..., None].repeat(1, 1, 5)


@pytest.mark.parametrize("seed", range(4))
def test_max_rule_agrees_with_enumeration_under_pruning(coarse_trees, seed, backend):
    layout, weights = random_grammar(seed=seed)
    allowed = every_span(LENGTH)
    allowed[1, 3], allowed[seed, seed + 1, 1] = seed % 2 == 0, seed == 0

    def survives(tree):  # pruning applies to the two ends of a chain
        chains = (rule[1:] for rule in anchored_rules(tree) if rule[0] == "chain")
        return all(allowed[span][labels[0]] and allowed[span][labels[-1]] for span, *labels in chains)

    trees = list(filter(survives, coarse_trees))
    scores = likelihoods(trees, layout, weights)
    posteriors = Counter()
    for tree, probability in zip(trees, scores.softmax(0).tolist(), strict=True):
        posteriors.update(dict.fromkeys(anchored_rules(tree), probability))
    emissions = weights[int(layout.starts[-3]) :].expand(LENGTH, -1)
    decoder = MaxRule(layout, weights, torch.zeros(len(KEYS)))
    batch = emissions.expand(2, -1, -1), torch.stack([allowed & False, allowed]), torch.tensor([LENGTH] * 2)
    (nothing, best), (chart, _) = decoder.parse(*batch), decoder.chart(*batch)
    assert nothing is None
    assert chart.log_partition.tolist() == pytest.approx([-math.inf, float(scores.logsumexp(0))])
    marginals = chart.edge_marginals[1]
    assert sorted(marginals[marginals > 0].tolist()) == pytest.approx(sorted(posteriors.values()))
    assert best == max(trees, key=lambda tree: math.prod(posteriors[rule] for rule in anchored_rules(tree)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_pruned_chart_equals_the_full_one_where_plain_floats_would_underflow(backend, dtype):
    layout, weights = random_grammar()
    emissions = torch.randn(12, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 200
    decoder, allowed = MaxRule(layout, weights.to(dtype), torch.zeros(len(KEYS))), every_span(12)
    batch = emissions[None].to(dtype), allowed[None], torch.tensor([12])
    expected = plain_chart(layout, weights, emissions).log_partition.to(dtype)
    torch.testing.assert_close(decoder.chart(*batch)[0].log_partition, expected)
    allowed[5, 6] = False
    assert decoder.parse(*batch) == [None]
    allowed[:] = False
    assert decoder.parse(*batch) == [None]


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


def test_the_n_best_are_distinct_trees_with_their_annotations_summed_out(model):
    sentences = [
        Sentence(["he", "saw", "the", "dog", "on", "the", "hill", "with", "her"]),
        Sentence(["the"]),
        Sentence(["met", "zorks"]),
    ]
    ambiguous, impossible, unknown = model.nbest(sentences, 1000)
    assert impossible == []
    for parses, best in zip((ambiguous, unknown), model.parse(sentences[::2]), strict=True):
        posteriors = [each.posterior for each in parses]
        assert posteriors == sorted(posteriors, reverse=True)
        assert sum(posteriors) == pytest.approx(1, abs=1e-3)
        assert [each.sentence for each in parses].count(best) == 1
    assert len(ambiguous) > 2
    assert model.nbest(sentences[:1], 2) == [ambiguous[:2]]


def test_another_device_trains_and_parses_as_the_cpu_does(treebank):
    settings, models = LatentSettings(rounds=1, split_epochs=4, merge_epochs=1, noise=1), []
    for device in "cpu", "sim":
        models.append(LatentPCFG.build(settings, treebank[:40]).double().to(device))
        fit(models[-1], treebank[:40])
    model, other = models
    assert other.symbols() == model.symbols() != model.coarse.symbols()
    torch.testing.assert_close(other.table().cpu(), model.table())
    with counted() as counts:
        other.loss(other.encode(treebank[:40])).sum().backward()
    assert counts.launches and counts.downloaded_bytes < 2000
    sentences = [Sentence(["he", "saw", "the", "dog", "on", "the", "hill", "with", "her"]), Sentence(["the"])]
    for decoder in model.decoders:
        assert other.parse(sentences, decoder) == model.parse(sentences, decoder)
    with counted() as counts:
        other.parse(sentences[:1])
    assert counts.downloaded_bytes < 500 * len(sentences[0])  # a few numbers for each level, and the tree
    assert other.cpu().parse(sentences) == model.parse(sentences)


def test_saving_and_exporting_keep_the_scores(model, tmp_path):
    save(model, tmp_path)
    grammar, sentences = model.export(), ["he saw the dog on the hill", "met her"]
    assert list(grammar.totals().values()) == pytest.approx([1] * len(grammar.totals()), abs=1e-4)
    for copy in load(tmp_path), GrammarModel.from_grammar(grammar):
        assert list(score(copy, sentences)) == pytest.approx(list(score(model, sentences)), rel=1e-5)
    assert model.sample(1, generator=torch.Generator().manual_seed(0))[0].label == "TOP"
