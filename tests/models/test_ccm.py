"""Both constituent-context models, against their definition summed over every tree."""

import math
from collections import Counter
from itertools import combinations_with_replacement

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch import optim
from pcfg_torch.corpus import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.models.ccm.loglinear import LogLinearCCM
from pcfg_torch.models.ccm.model import CCM
from pcfg_torch.models.ccm.span_events import UNSEEN


def tagged(*lines):
    return [Sentence(line.lower().split(), line.split()) for line in lines]


CORPUS = tagged("D N V D N", "N V", "V", "D A N V", "D N V N")


def trees(start, end):
    """Each binary tree's spans, with its chance under uniform splitting."""
    if end - start == 1:
        return [({(start, end)}, 1.0)]
    return [
        ({(start, end)} | left | right, p * q / (end - start - 1))
        for split in range(start + 1, end)
        for left, p in trees(start, split)
        for right, q in trees(split, end)
    ]


def events(sentence):
    padded = ["#", *sentence.tags, "#"]
    spans = combinations_with_replacement(range(len(sentence) + 1), 2)
    return {(i, j): (sentence.tags[i:j], (padded[i], padded[j + 1])) for i, j in spans}


def random_model(kind, **settings):
    torch.manual_seed(0)
    model = kind.build(kind.Settings(**settings), CORPUS).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    return model


def test_equal_events_and_no_others_share_a_number():
    batch = CCM.build(CCM.Settings(), CORPUS).encode(CORPUS)
    expected = [event for sentence in CORPUS for event in events(sentence).values()]
    for names, numbers in zip(zip(*expected, strict=True), (batch.yields, batch.contexts), strict=True):
        pairs = set(zip(names, numbers.tolist(), strict=True))
        assert len(pairs) == len(set(names)) == len(numbers.unique())
        assert UNSEEN not in numbers


@pytest.mark.parametrize("kind", [CCM, LogLinearCCM])
def test_likelihood_and_marginals_equal_enumeration(kind):
    model = random_model(kind)
    sentences = CORPUS + tagged("N X D D")
    chart = model(model.encode(sentences))
    for row, sentence in enumerate(sentences):
        log_probs = dict(zip(events(sentence), model.log_probs(model.encode([sentence])).T, strict=True))
        every = [spans for spans, _ in trees(0, len(sentence))]
        joint = torch.stack(
            [sum(pair[int(span in tree)] for span, pair in log_probs.items()) for tree in every]
        )
        assert_close(chart.log_partition[row], joint.logsumexp(0) - math.log(len(every)))
        marginals = torch.zeros_like(chart.span_marginals[row])
        for tree, chance in zip(every, joint.softmax(0), strict=True):
            for span in tree:
                marginals[span] += chance
        assert_close(chart.span_marginals[row], marginals)


def test_the_first_step_smooths_the_counts_of_uniform_splitting():
    counts = [Counter(), Counter()]
    for sentence in CORPUS:
        for tree, chance in trees(0, len(sentence)):
            for span, (tags, _) in events(sentence).items():
                counts[span in tree][tags] += chance
    model = CCM.build(CCM.Settings(), CORPUS).double()
    optimizer = optim.CCM(model.parameters(), constituent=3, distituent=7)
    batch = model.encode(CORPUS)
    model.loss(batch, "split").sum().backward()
    optimizer.step()
    yields = [tags for sentence in CORPUS for tags, _ in events(sentence).values()]
    for row, pseudo in enumerate((7, 3)):
        total = counts[row].total() + pseudo * (len(set(yields)) + 1)
        expected = [(counts[row][tags] + pseudo) / total for tags in yields]
        assert model.yields()[row, batch.yields].exp().tolist() == pytest.approx(expected)


def test_em_never_lowers_the_smoothed_likelihood():
    model = random_model(CCM)
    optimizer, batch, values = optim.CCM(model.parameters()), model.encode(CORPUS), []
    for _ in range(8):
        likelihood = model(batch).log_partition.sum()
        prior = sum(8 * table()[0].sum() + 2 * table()[1].sum() for table in (model.yields, model.contexts))
        values.append((likelihood + prior).item())
        (-likelihood).backward()
        optimizer.step()
    assert values[-1] > values[0]
    assert torch.tensor(values, dtype=torch.float64).diff().min() > -1e-9


@pytest.mark.parametrize("features", [("whole", "pair", "left", "right"), ("pair", "left"), ()])
def test_log_linear_distributions_sum_to_one_over_seen_events(features):
    model = random_model(LogLinearCCM, yield_features=features, context_features=features)
    batch = model.encode(CORPUS)
    for table, numbers, pairs in (
        (model.yields, batch.yields, batch.inner),
        (model.contexts, batch.contexts, batch.outer),
    ):
        distinct = torch.stack([numbers, pairs]).unique(dim=1)
        assert table(*distinct).exp().sum(1).tolist() == pytest.approx([1, 1])


def test_unseen_yields_keep_their_boundary_features():
    model = random_model(LogLinearCCM, context_features=())
    one, alike, unlike = (
        model.log_probs(model.encode(tagged(line)))[:, 3].tolist() for line in ("N D A", "N N A", "A N N")
    )
    assert one == alike != unlike


@pytest.mark.parametrize("kind", [CCM, LogLinearCCM])
def test_parses_sentences_with_unseen_tags(kind):
    sentences = tagged("Q", "D Q Z N V V V")
    for sentence, parsed in zip(sentences, random_model(kind).parse(sentences), strict=True):
        assert parsed.tree.tagged_words() == list(zip(sentence.words, sentence.tags, strict=True))
        assert len(parsed.tree.spans()) == len(sentence) - 1


def test_untagged_text_names_the_remedy():
    with pytest.raises(InputError, match=r"model\.tags=induced"):
        CCM.build(CCM.Settings(), [Sentence(["a", "b"])])


def test_pseudo_counts_must_be_positive():
    with pytest.raises(ValueError, match="above 0"):
        optim.CCM(random_model(CCM).parameters(), distituent=0)
