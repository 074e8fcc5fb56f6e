import itertools
import math
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from pcfg_torch import InputError, Sentence
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.neural import CompoundPCFG, LowRankPCFG, NeuralPCFG, SimplePCFG
from pcfg_torch.training import load, load_config, parse, save, score

EXTRA = {
    NeuralPCFG: {},
    CompoundPCFG: {"latent_size": 3, "encoder_width": 5},
    LowRankPCFG: {"rank": 5},
    SimplePCFG: {},
}
every_model = pytest.mark.parametrize("kind", EXTRA)


def build(kind, sentences, **settings):
    torch.manual_seed(0)
    settings = {"nonterminals": 3, "preterminals": 4, "width": 8} | EXTRA[kind] | settings
    return kind.build(kind.Settings(**settings), sentences).eval()


@every_model
@pytest.mark.parametrize("init", ["xavier", "distributional"])
def test_export_is_a_normalized_grammar_with_the_models_scores(kind, init, sentences):
    model = build(kind, sentences, init=init)
    grammar, some = model.export(), [*sentences[:4], Sentence(["cat"])]
    for rules in grammar.by_parent.values():
        assert sum(rule.weight for rule in rules) == pytest.approx(1, abs=1e-5)
    latent = model.typical_latent()
    chart = model(model.encode(some), None if latent is None else latent.expand(len(some), -1))
    exported = list(score(GrammarModel.from_grammar(grammar), some))
    assert exported == pytest.approx(chart.log_partition.tolist(), abs=1e-4)


def as_authors(kind):
    return {"root": "nonterminal"} | ({"networks": "authors"} if kind in (LowRankPCFG, SimplePCFG) else {})


@every_model
def test_the_authors_grammars_are_normalized_and_derive_no_single_word(kind, sentences):
    model = build(kind, sentences, **as_authors(kind))
    grammar = model.export()
    for rules in grammar.by_parent.values():
        assert sum(rule.weight for rule in rules) == pytest.approx(1, abs=1e-5)
    assert len(grammar.by_parent[grammar.start]) == 3
    word, *others = model.score([Sentence(["cat"]), *sentences[:4]])
    assert word == -math.inf and "model.root" in model.why_no_parse(Sentence(["cat"]))
    sum(others).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all() and (parameter.grad.any() or name.endswith("bias")), name
    assert_close(model.to("sim").score(sentences[:4]).cpu(), torch.stack(others))


def test_the_authors_starting_scales(sentences):
    sizes = {"nonterminals": 64, "preterminals": 128, "width": 64, "networks": "authors"}
    low_rank, simple = (
        build(LowRankPCFG, sentences, init="normal", **sizes),
        build(SimplePCFG, sentences, **sizes),
    )
    for table in (low_rank.nonterminals, low_rank.preterminals, low_rank.child_preterminals):
        assert table.std().item() == pytest.approx(1, rel=0.05)
    assert low_rank.word_network.first.weight.max().item() == pytest.approx(64**-0.5, rel=0.01)
    for table in (simple.nonterminals, simple.preterminals):
        assert table.max().item() == pytest.approx((6 / (64 + 128 + 64)) ** 0.5, rel=0.01)
    with pytest.raises(ValueError, match="use init=xavier or networks=common"):
        SimplePCFG.Settings(networks="authors", init="distributional")


@every_model
def test_export_keeps_each_symbols_most_probable_rules(kind, sentences):
    model = build(kind, sentences)
    whole = model.export().by_parent
    for parent, rules in model.export(top=2).by_parent.items():
        assert list(rules) == list(whole[parent][:2])


def test_a_huge_grammar_exports_only_its_best_rules(sentences):
    model = build(SimplePCFG, sentences, nonterminals=200, preterminals=100)
    with pytest.raises(InputError, match=r"18,000,000 binary rules.*--top"):
        model.export()
    assert len(model.export(top=1).rules) == 301


@every_model
def test_results_depend_neither_on_batch_mates_nor_on_saving(kind, sentences, tmp_path):
    model = build(kind, sentences, init="distributional", ending_bias=1)
    some = [*sentences[:20], Sentence(["unseen"])]
    save(model, tmp_path)
    loaded = load(tmp_path)
    assert list(score(loaded, some, window=1)) == pytest.approx(list(score(model, some)), abs=1e-4)
    assert all(map(math.isfinite, score(model, some)))
    assert_close(loaded.biases["edges"].scores, model.biases["edges"].scores)
    for decoder in kind.decoders:
        trees = [each.tree for each in parse(model, some, decoder=decoder)]
        assert [each.tree for each in parse(loaded, some, decoder=decoder)] == trees
        assert [tuple(tree.words()) for tree in trees] == [each.words for each in some]


@every_model
def test_every_parameter_gets_a_gradient(kind, sentences):
    model = build(kind, sentences, init="distributional", ending_bias=0.3, right_bias=0.1).train()
    model.loss(model.encode(sentences[:8])).sum().backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any() or name.endswith("bias"), name  # A softmax cancels some biases.


@pytest.mark.parametrize("kind", [NeuralPCFG, LowRankPCFG, SimplePCFG])
def test_samples_follow_the_models_probabilities(kind):
    model = build(kind, [Sentence(["x"])], nonterminals=3, preterminals=2)
    with torch.no_grad():  # Sharp enough that swapping left and right would show.
        model.nonterminals.mul_(3)
        model.preterminals.mul_(3)
    strings = [words for n in (1, 2, 3) for words in itertools.product(model.vocabulary, repeat=n)]
    expected = torch.tensor(list(score(model, strings)), dtype=torch.float64).softmax(0) * 2000
    drawn = Counter(tuple(tree.words()) for tree in model.sample(2000, 3, torch.Generator().manual_seed(0)))
    assert chisquare([drawn[words] for words in strings], expected).pvalue > 0.001


@every_model
def test_sampling_is_seeded_and_capped(kind, sentences):
    model = build(kind, sentences)
    first, second = (model.sample(20, 5, torch.Generator().manual_seed(1)) for _ in range(2))
    assert first == second
    assert len(set(map(str, first))) > 5
    assert max(len(tree.words()) for tree in first) <= 5


def test_sampling_gives_up_on_a_cap_that_is_never_met(sentences):
    model = build(NeuralPCFG, sentences)
    with torch.no_grad():
        model.root_network.last.bias[3:] = -1000
    with pytest.raises(InputError, match="raise the maximum length"):
        model.sample(1, max_length=1)


def test_the_compound_loss_is_the_variational_bound(sentences):
    model = build(CompoundPCFG, sentences).train()
    batch = model.encode(sentences[:3])
    mean, log_variance = model.encoder(batch)
    posterior = Normal(mean, (log_variance / 2).exp())
    torch.manual_seed(5)
    bound = model(batch, posterior.rsample()).log_partition - kl_divergence(posterior, Normal(0, 1)).sum(-1)
    torch.manual_seed(5)
    assert_close(model.loss(batch), -bound)
    assert_close(model.loss_terms(batch).logged, {"kl": kl_divergence(posterior, Normal(0, 1)).sum(-1)})


def test_biases_score_phrases_in_training_only(sentences):
    model, plain = build(NeuralPCFG, sentences, ending_bias=0.5, right_bias=0.2), build(NeuralPCFG, sentences)
    batch = model.encode([Sentence(["the", "cat", "sees", "a", "dog"]), Sentence(["near", "the", "cat"])])
    assert_close(model.loss(batch), plain.loss(batch))
    trees, chart = plain(batch).topk(30), model.train()(batch)
    for pair in zip(*trees, strict=True):
        added = [
            sum(
                0.5 * float(model.biases["edges"].scores[row[end - 1]]) + 0.2 * (end == tree.end)
                for _, start, end in tree.spans()
                if end - start > 1
            )
            for tree, row in zip(pair, batch.tokens, strict=True)
        ]
        assert_close(chart.score(pair) - plain(batch).score(pair), torch.tensor(added), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"edges": (0.3, "auto"), "branching": (0.1, "auto")}),
        ({"model.right_bias": 0}, {"edges": (0.3, "auto")}),
        ({"model.right_bias": 0.4, "model.ending_bias": 0}, {"branching": (0.4, "end")}),
    ],
)
def test_the_short_keys_replace_a_configs_biases_and_survive_storing(given, expected):
    settings = load_config("neural", given | {"model.biases.punctuation": None}).settings()
    for each in (settings, NeuralPCFG.Settings(**settings.model_dump())):
        assert {name: (bias.weight, bias.side) for name, bias in each.chosen_biases().items()} == expected


def test_the_distributional_start_gives_like_words_one_preterminal(sentences):
    model = build(NeuralPCFG, sentences, init="distributional", preterminals=8, width=32)
    posterior = model.lexicon().softmax(0).T
    the, a, cat, dog = posterior[model.vocabulary.encode(["the", "a", "cat", "dog"])]
    assert max((the - a).abs().sum(), (cat - dog).abs().sum()) < 0.2
    assert (the - cat).abs().sum() > 1.5


@every_model
def test_the_distributional_start_copes_with_fewer_words_than_symbols(kind):
    corpus = [Sentence(["x", "y"])]
    model = build(kind, corpus, init="distributional", preterminals=6, width=16)
    assert model.score(corpus).isfinite().all()
    assert len(model.preterminals.unique(dim=0)) == 6
