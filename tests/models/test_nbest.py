"""Every kind of model ranks its analyses."""

import math

import pytest

from pcfg_torch.errors import InputError
from pcfg_torch.inference import nbest, parse
from pcfg_torch.training import train
from tests.training.test_every_learner import NAMES, corpus, made_small
from tests.training.toys import treebank


@pytest.mark.parametrize("name", NAMES)
def test_the_n_best_are_distinct_and_ranked(name, tmp_path):
    text = sorted(treebank(12), key=len)
    model = train(made_small(name, tmp_path), data=corpus(name, text) | {"dev": []}).model
    text = text[:6:2]
    ranked = zip(parse(model, text), nbest(model, text, 3), strict=True)
    for best, found in ranked:
        logs = [each.log_probability for each in found]
        assert 1 <= len({each.sentence for each in found}) == len(found) <= 3
        assert logs == pytest.approx(sorted(logs, reverse=True), abs=1e-4) and math.isfinite(sum(logs))
        assert 0 < sum(each.posterior for each in found) < 1.001
        for each in found:
            assert each.sentence.words == best.words
            assert all(getattr(each.sentence, output) is not None for output in model.outputs)


def test_a_large_low_rank_grammar_says_why_it_cannot_rank(tmp_path, monkeypatch):
    text = treebank(3)
    model = train(made_small("low_rank", tmp_path), data={"train": text, "dev": [], "test": []}).model
    monkeypatch.setattr("pcfg_torch.rules.factored.MAX_IMPLICIT_DENSE", 1)
    with pytest.raises(InputError, match=r"cannot rank its trees: .* does not factor"):
        list(nbest(model, text, 2))
