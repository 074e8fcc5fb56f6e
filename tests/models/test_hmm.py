"""The HMM tagger, against its definition summed over every tagging."""

from itertools import product

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch import optim
from pcfg_torch.corpus import Cleaning, Sentence, clean
from pcfg_torch.errors import InputError
from pcfg_torch.models.hmm import HMM

LINES = ["they/P can/M fish/V", "the/D fish/N can/M swim/V", "they/P fish/V", "the/D can/N", "swim/V"]
CORPUS = [Sentence(*zip(*(item.split("/") for item in line.split()), strict=True)) for line in LINES]


def counted(**settings):
    model = HMM.build(HMM.Settings(**settings), CORPUS).double()
    optimizer = optim.MLE(model.parameters())
    model.loss(model.encode(CORPUS), "gold").sum().backward()
    optimizer.step()
    return model


@pytest.mark.parametrize("order", [1, 2, 3])
def test_likelihood_and_marginals_equal_enumeration(order):
    model, sentences = counted(order=order), [*CORPUS, Sentence(["the", "unseen", "can"])]
    transitions, emissions = model.transitions().detach(), model.emissions().detach()
    assert_close(transitions.exp().sum(-1), torch.ones_like(transitions[..., 0]))
    batch = model.encode(sentences)
    chart = model(batch)
    for row, sentence in enumerate(sentences):
        words, places = model.terminals.encode(sentence.words), range(len(sentence))
        taggings = torch.tensor(list(product(range(model.edge), repeat=len(words))))
        ngrams = torch.nn.functional.pad(taggings, (order, 1), value=model.edge).unfold(1, order + 1, 1)
        joint = transitions[ngrams.unbind(-1)].sum(1) + emissions[taggings, words].sum(1)
        assert_close(chart.log_partition[row], joint.logsumexp(0))
        chosen = taggings[:, :, None] == batch.candidates[row, places]
        assert_close(chart.labelled_marginals[row, places], (chosen * joint.softmax(0)[:, None, None]).sum(0))


@pytest.mark.parametrize("decoder", ["viterbi", "mbr"])
def test_context_settles_ambiguous_words(decoder):
    parsed = counted(backoff=0.1).parse([Sentence(each.words) for each in CORPUS], decoder)
    assert [each.tags for each in parsed] == [each.tags for each in CORPUS]


def test_counts_become_relative_frequencies():
    model = counted(backoff=1e-9, smoothing=1e-9)
    verb, pronoun, modal = model.vocabulary.encode("VPM")
    assert model.emissions()[verb, model.terminals.encode(["fish"])[0]].exp().item() == pytest.approx(2 / 4)
    assert model.transitions()[model.edge, pronoun, modal].exp().item() == pytest.approx(1 / 2)


def test_em_raises_the_likelihood_and_keeps_to_the_dictionary():
    model = HMM.build(HMM.Settings(backoff=1e-9, smoothing=1e-9), CORPUS).double()
    optimizer, batch, losses = optim.EM(model.parameters()), model.encode(CORPUS), []
    for _ in range(5):
        losses.append(model.loss(batch).sum())
        losses[-1].backward()
        optimizer.step()
    assert torch.stack(losses).diff().max() < 1e-6 < losses[0] - losses[-1]
    assert model.emissions()[:, model.terminals.encode(["they"])].isfinite().sum() == 1


def test_only_the_allowed_sentences_enter_the_dictionary(tmp_path):
    assert set(HMM.build(HMM.Settings(tagged_sentences=1), CORPUS).vocabulary) == set("PMV")
    (tmp_path / "tags.txt").write_text("a/D b/N\n")
    settings = HMM.Settings(tagged_sentences=0, dictionary=str(tmp_path / "tags.txt"))
    assert set(HMM.build(settings, CORPUS).vocabulary) == set("DN")


def test_missing_tags_are_explained(tmp_path):
    with pytest.raises(InputError, match=r"set model\.dictionary"):
        HMM.build(HMM.Settings(), [Sentence(["a"])])
    (tmp_path / "words.txt").write_text("a b\n")
    with pytest.raises(InputError, match=r"words\.txt.*has no tags"):
        HMM.build(HMM.Settings(dictionary=str(tmp_path / "words.txt")), CORPUS)


def test_too_many_tags_for_the_order_are_refused():
    names = [str(number) for number in range(200)]
    with pytest.raises(InputError, match=r"lower model\.order"):
        HMM.build(HMM.Settings(order=3), [Sentence(names, names)])


def test_another_device_counts_and_tags_as_the_cpu_does():
    model, other = counted(), HMM.build(HMM.Settings(), CORPUS).double().to("sim")
    optimizer = optim.MLE(other.parameters())
    other.loss(other.encode(CORPUS), "gold").sum().backward()
    optimizer.step()
    assert_close(other.score(CORPUS).cpu(), model.score(CORPUS))
    for decoder in HMM.decoders:
        assert other.parse(CORPUS, decoder) == model.parse(CORPUS, decoder)


def test_the_n_best_are_distinct_taggings():
    model, sentence = counted(), Sentence(["they", "can", "fish"])
    (parses,) = model.nbest([sentence], 10)
    assert {each.sentence.tags for each in parses} == set(product("P", "MN", "NV"))
    assert parses[0].sentence == model.parse([sentence])[0]
    assert sum(each.posterior for each in parses) == pytest.approx(1)


def test_the_dictionary_is_cleaned_as_the_training_sentences_were(tmp_path):
    (tmp_path / "tags.txt").write_text("Owls/N Hoot/V\n")
    sentences = [clean(each, Cleaning(lowercase=True, max_length=1)) for each in CORPUS]
    model = HMM.build(HMM.Settings(tagged_sentences=0, dictionary=str(tmp_path / "tags.txt")), sentences)
    assert model.terminals.words == ["owls", "hoot"]
