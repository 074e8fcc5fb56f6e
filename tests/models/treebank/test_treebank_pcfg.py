import math
from collections import Counter

import pytest
import torch

from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.corpus.transforms import untransform
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.text import format_grammar, parse_grammar
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.treebank import TreebankPCFG, TreebankSettings
from pcfg_torch.training import evaluate, fit, load, parse, save, score, train

REFINED = {
    "vertical": 2,
    "horizontal": 1,
    "binarization": "head",
    "refinements": ["tag_parent"],
    "split_words": 2,
}
AMBIGUOUS = Sentence(["he", "saw", "the", "dog", "on", "the", "hill"])


def trained(sentences, **settings):
    model = TreebankPCFG.build(TreebankSettings(**settings), sentences)
    fit(model, sentences)
    return model


@pytest.fixture(
    scope="module", params=[{}, REFINED, {"collapse_unary": True}], ids=["plain", "refined", "collapsed"]
)
def model(request, treebank):
    return trained(treebank, **request.param)


def test_rules_have_their_relative_frequencies(model, treebank):
    nodes = [
        node for each in treebank for node in model.transform(each.tree).subtrees() if not node.is_preterminal
    ]
    parents = Counter(node.label for node in nodes)
    counts = Counter((node.label, tuple(child.label for child in node.children)) for node in nodes)
    weights = {
        (rule.parent, rule.children): rule.weight for rule in model.export().rules if rule.parent in parents
    }
    assert weights == pytest.approx(
        {rule: count / parents[rule[0]] for rule, count in counts.items()}, rel=1e-5
    )


@pytest.mark.parametrize("decoder", ["viterbi", "mbr"])
def test_parses_are_in_the_treebanks_form_and_take_unseen_words(model, treebank, decoder):
    (parsed,) = parse(model, ["she zorked the big old saw"], decoder=decoder)
    assert parsed.tree == Tree.parse(
        "(TOP (S (NP (PRP she)) (VP (VBD zorked) (NP (DT the) (JJ big) (JJ old) (NN saw)))))"
    )
    (chain,) = parse(model, ["met him"], decoder=decoder)
    assert chain.tree == Tree.parse("(TOP (S (VP (VBD met) (NP (PRP him)))))")
    assert evaluate(model, treebank[:40], decoder=decoder)["f1"] > 95


@pytest.mark.parametrize("decoder", ["viterbi", "mbr"])
def test_given_tags_are_kept(model, decoder):
    sentences = [
        Sentence(["the", "the", "saw"], ["PRP", "VBD", "PRP"]),
        Sentence(["met", "him"], ["NEW", "PRP"]),
    ]
    forced, unseen = parse(model, sentences, decoder=decoder, given_tags=True)
    assert forced.tree == Tree.parse("(TOP (S (NP (PRP the)) (VP (VBD the) (NP (PRP saw)))))")
    assert unseen.tree == Tree.parse("(TOP (S (VP (NEW met) (NP (PRP him)))))")


@pytest.mark.parametrize("decoder", ["viterbi", "mbr"])
def test_a_sentence_with_no_parse_leaves_the_others_alone(model, decoder):
    alone, parsed = model.parse([Sentence(["the"]), Sentence(["met", "him"])], decoder)
    assert alone is None
    assert parsed.tree.words() == ["met", "him"]


@torch.no_grad()
def test_marginals_and_mbr_agree_with_enumeration(model):
    sentence = Sentence(AMBIGUOUS.words, ["PRP", "VBD", "DT", "NN", "IN", "DT", "NN"])
    chart = model(model.encode([sentence]))
    size, (trees,) = len(sentence) + 1, chart.topk(200)
    assert 1 < len(trees) < 200
    expected, brackets = torch.zeros(size, size, len(model.symbols())), Counter()
    for tree in trees:
        probability = float(chart.log_prob([tree]).exp())
        for label, start, end in tree.spans():
            expected[start, end, label] += probability
        for bracket in untransform(tree.to_tree(sentence.words, model.symbols())).spans():
            brackets[bracket] += probability
    torch.testing.assert_close(chart.labelled_marginals[0], expected, atol=1e-4, rtol=0)
    chosen = set(model.parse([sentence], "mbr")[0].tree.spans())
    assert {b for b, p in brackets.items() if p > 0.6} <= chosen
    assert chosen <= {b for b, p in brackets.items() if p > model.settings.mbr_threshold}


def test_the_export_is_a_pcfg_that_reads_back_with_the_same_scores(model):
    grammar = parse_grammar(format_grammar(model.export()))
    assert list(grammar.totals().values()) == pytest.approx([1] * len(grammar.totals()), abs=1e-4)
    (own,), (read_back,) = (score(each, [AMBIGUOUS]) for each in (model, GrammarModel.from_grammar(grammar)))
    assert math.isfinite(own)
    assert read_back == pytest.approx(own, rel=1e-5)
    assert {len(rules) for rules in model.export(top=1).by_parent.values()} == {1}


def test_samples_have_the_treebanks_labels(model, treebank):
    labels = {node.label for each in treebank for node in each.tree.subtrees()}
    samples = model.sample(20, generator=torch.Generator().manual_seed(0))
    assert {tree.label for tree in samples} == {"TOP"}
    assert {node.label for tree in samples for node in tree.subtrees()} <= labels


def test_a_saved_model_is_the_same(model, treebank, tmp_path):
    save(model, tmp_path)
    loaded = load(tmp_path)
    assert loaded.export() == model.export()
    assert loaded.transform(treebank[0].tree) == model.transform(treebank[0].tree)


def test_scores_with_given_tags_are_joint_probabilities(model):
    words = ["met", "the", "saw"]
    sentences = [Sentence(words, tags) for tags in (["VBD", "DT", "NN"], ["VBD", "PRP", "NN"])]
    possible, impossible = score(model, sentences, given_tags=True)
    assert -math.inf == impossible < possible <= next(score(model, [words])) + 1e-5


def test_the_fallback_parses_what_the_refined_grammar_cannot(treebank, tmp_path):
    sentence = Sentence(["met", "the", *["big"] * 4, "dog"], ["VBD", "DT", *["JJ"] * 4, "NN"])
    assert trained(treebank).parse([sentence]) == [None]
    save(trained(treebank, fallback=True), tmp_path)
    assert ("NP", 1, 7) in load(tmp_path).parse([sentence])[0].tree.spans()


def test_em_goes_on_from_the_supervised_grammar(treebank):
    history = fit(trained(treebank), treebank[:40], optimizer="em", epochs=2)
    assert history[1]["log_likelihood"] > history[0]["log_likelihood"]


def test_a_label_may_name_both_a_tag_and_a_phrase():
    tree = Tree.parse("(A|B (X (X a) (X b)) (X c))")
    model = trained([Sentence.from_tree(tree)])
    assert len(set(model.symbols())) == len(model.symbols()) == 3
    assert [model.parse([Sentence(tree.words())], name)[0].tree for name in model.decoders] == [tree, tree]


def test_a_sentence_with_no_tree_and_no_parse_is_named(treebank):
    with pytest.raises(InputError, match=r"notes\.txt, line 3: the loss is inf"):
        trained([*treebank[:2], Sentence(["words"], file="notes.txt", line=3)])


def test_the_plain_grammar_parses_the_penn_sample(data_dir):
    overrides = ["output=null", "data.dev=null", "data.cleaning.max_length=20"]
    assert train("mle", overrides).metrics["test"]["f1"] > 70


@pytest.mark.parametrize("decoder", TreebankPCFG.decoders)
def test_another_device_and_a_batch_give_the_same_trees(treebank, decoder):
    model = trained(treebank[:60], fallback=True)
    other = TreebankPCFG.build(model.settings, treebank[:60]).to("sim")
    fit(other, treebank[:60])
    sentences = [Sentence(["the"]), AMBIGUOUS, Sentence(["met", "zorks"], ["VBD", "PRP"])]
    expected = [model.parse([sentence], decoder)[0] for sentence in sentences]
    assert expected[0] is None and None not in expected[1:]
    assert other.parse(sentences, decoder) == expected
    torch.testing.assert_close(other.score(sentences).cpu(), model.score(sentences))
    assert [rule.weight for rule in other.export().rules] == pytest.approx(
        [rule.weight for rule in model.export().rules]
    )


def test_the_n_best_start_with_the_parse_and_share_all_the_probability(model):
    sentence = Sentence(AMBIGUOUS.words, ["PRP", "VBD", "DT", "NN", "IN", "DT", "NN"])
    (parses,) = model.nbest([sentence], 200)
    assert parses[0].sentence == model.parse([sentence])[0]
    assert len({parse.sentence.tree for parse in parses}) == len(parses) > 1
    assert sum(parse.posterior for parse in parses) == pytest.approx(1, abs=1e-4)
