from collections import Counter
from itertools import product
from math import log

import pytest
import torch
from scipy.stats import chisquare
from torch.testing import assert_close

from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.errors import InputError
from pcfg_torch.models.lexicalized import LexicalizedPCFG
from pcfg_torch.models.lexicalized.backoff import Backoff
from pcfg_torch.optim import EM, MLE
from pcfg_torch.training import load, load_config, parse, train


def clause(verb, noun, preposition, other):
    """Synthetic: "into" attaches to the verb and "of" to the noun, which their shared tag cannot say."""
    thing, place = f"(NP (DT the) (NN {noun}))", f"(PP (IN {preposition}) (NP (DT the) (NN {other})))"
    complements = f"{thing} {place}" if preposition == "into" else f"(NP {thing} {place})"
    return Sentence.from_tree(Tree.parse(f"(TOP (S (NP (PRP she)) (VP (VBD {verb}) {complements})))"))


TREEBANK = [
    *(clause(*words) for words in product(["threw"], ["ball", "box"], ["into", "of"], ["lake", "box"])),
    clause("saw", "owl", "of", "lake"),
    clause("saw", "owl", "of", "lake"),
    Sentence.from_tree(Tree.parse("(TOP (UH oh))")),
]


def trained(**settings):
    model = LexicalizedPCFG.build(LexicalizedPCFG.Settings(**settings), TREEBANK).double()
    optimizer = MLE(model.parameters())
    for sentences in (TREEBANK[:5], TREEBANK[5:]):
        model.loss(model.encode(sentences), "gold").sum().backward()
    optimizer.step()
    optimizer.release()
    return model


@pytest.fixture(scope="module")
def model():
    return trained()


def words(*sentences):
    return [Sentence(sentence.words) for sentence in sentences]


def test_witten_bell_by_hand_with_counts_from_mle():
    columns = ["phrase", "word", "outcome"]
    seen = torch.tensor([[0, 0, 0]] * 3 + [[0, 0, 1], [0, 1, 1], [0, 1, 2]])
    table = Backoff(seen.unique(dim=0), columns, [["phrase", "word"], ["phrase"]], strength=1.0)

    def log_prob(rows):
        return table.log_prob(dict(zip(columns, rows.T, strict=True)), torch.full((len(rows),), log(1 / 4)))

    optimizer = MLE(table.parameters())
    (-log_prob(seen).sum()).backward()
    optimizer.step()
    assert table().exp().tolist() == pytest.approx([3, 1, 1, 1])
    shorter = [6 / 9 * count / 6 + 3 / 9 / 4 for count in (3, 2, 1, 0)]
    longer = [4 / 6 * count / 4 + 2 / 6 * p for count, p in zip((3, 1, 0, 0), shorter, strict=True)]
    for context, expected in (([0, 0], longer), ([0, 9], shorter), ([9, 0], [1 / 4] * 4)):
        found = log_prob(torch.tensor([[*context, outcome] for outcome in range(4)]))
        assert found.exp().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("backoff", [0.0, 5.0])
def test_every_distribution_sums_to_one(backoff):
    model = trained(backoff=backoff)
    coarse, phrases = model.coarse, len(model.coarse.inventory.phrases)
    rules, lexicon = coarse.productions(), coarse.lexicon()
    for name, table in model.factors.items():
        unseen = [
            row.index_fill(0, torch.tensor(table.columns.index("head_word")), 999) for row in table.events
        ]
        for row in [*table.events, *unseen]:
            context = dict(zip(table.columns, row, strict=True))
            if name == "rule":
                outcomes = (model.reader.parent == context["parent"]).nonzero()[:, 0]
                last_resort = rules[outcomes]
            elif name == "word":
                outcomes, last_resort = (
                    torch.arange(lexicon.shape[1]),
                    lexicon[context["preterminal"] - phrases],
                )
            else:
                outcomes = phrases + torch.arange(len(lexicon))
                last_resort = torch.full((len(lexicon),), -log(len(lexicon)))
            events = {column: value.expand_as(outcomes) for column, value in context.items()} | {
                name: outcomes
            }
            assert table.log_prob(events, last_resort).exp().sum().item() == pytest.approx(1)


def test_unseen_pairs_keep_mass_only_with_backoff(model):
    seen, unseen = TREEBANK[0], clause("saw", "ball", "into", "owl")
    scores = model.score(words(seen, unseen))
    assert scores.isfinite().all() and scores[0] > scores[1]
    assert trained(backoff=0).score(words(seen, unseen)).isfinite().tolist() == [True, False]


@pytest.mark.parametrize("decoder", ["viterbi", "mbr"])
def test_head_words_decide_attachments(model, decoder):
    gold = [clause("threw", "owl", preposition, "ball") for preposition in ("into", "of")] + TREEBANK[-1:]
    parses = model.parse(words(*gold), decoder)
    assert [each.tree for each in parses] == [each.tree for each in gold]
    assert [each.heads for each in parses] == [(2, 0, 4, 2, 2, 7, 5), (2, 0, 4, 2, 4, 7, 5), (0,)]
    assert [each.tree for each in model.coarse.parse(words(*gold))] != [each.tree for each in gold]


def test_the_gold_loss_is_the_charts_score(model):
    batch = model.encode(TREEBANK)
    assert_close(model.loss(batch, "gold"), -model(batch).score(model.gold(batch)))


def test_pruning_lowers_the_score_but_keeps_a_parse(model):
    sentences = words(TREEBANK[0])
    pruned = trained(pruning=0.99)
    assert pruned.parse(sentences)[0].tree == model.coarse.parse(sentences)[0].tree
    assert pruned.score(sentences) < model.score(sentences)


def test_em_is_refused():
    model = trained()
    optimizer = EM(model.parameters())
    with pytest.raises(InputError, match="optimizer mle"):
        model.loss(model.encode(TREEBANK))
    optimizer.release()


def test_given_tags_are_kept(model):
    given = Sentence(["she", "owl", "the", "saw", "of", "the", "threw"], TREEBANK[0].tags)
    assert model.parse([given])[0].tree.tags() == list(given.tags)


@pytest.mark.parametrize("backoff", [0.5, 5.0])
def test_sentences_are_drawn_as_often_as_they_score(backoff):
    model, nouns = trained(backoff=backoff, pruning=1e-12), ["ball", "box", "lake", "owl"]
    sentences = words(*(clause(*each) for each in product(["threw", "saw"], nouns, ["into", "of"], nouns)))
    sentences.append(Sentence(["oh"]))
    drawn = Counter(tuple(tree.words()) for tree in model.sample(8000, 7, torch.Generator().manual_seed(0)))
    observed = torch.tensor([drawn[sentence.words] for sentence in sentences], dtype=torch.float64)
    expected = model.score(sentences).softmax(0) * observed.sum()
    rare = expected < 5
    pooled = [[*each[~rare].tolist(), each[rare].sum().item()] for each in (observed, expected)]
    assert observed.sum() > 1000 and max(map(len, drawn)) == 7
    assert chisquare(*pooled).pvalue > 1e-3


def test_samples_are_seeded_and_in_the_form_of_the_treebank(model):
    first, second = (model.sample(200, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert first == second and {sentence.tree for sentence in TREEBANK} & set(first)


def test_no_parse_and_no_export(model):
    assert model.parse([Sentence(["she", "she"]), *words(TREEBANK[0])])[0] is None
    with pytest.raises(InputError, match="kind treebank"):
        model.export()


def test_the_config_trains_and_the_model_keeps_its_head_rules(tmp_path):
    table = tmp_path / "heads.txt"
    table.write_text("* left\n")
    config = load_config("lexicalized", {"output": str(tmp_path / "run"), "model.head_rules": str(table)})
    run = train(config, data={"train": TREEBANK, "dev": [], "test": TREEBANK})
    table.unlink()
    loaded, sentences = load(tmp_path / "run"), words(clause("hurled", "owl", "into", "pond"))
    assert run.metrics["test"]["f1"] == 100
    assert_close(loaded.score(sentences), run.model.score(sentences))
    assert next(parse(loaded, sentences)).heads[:2] == (0, 1)  # the subject heads the clause
