"""Models stored in format version 1 must load, and behave as they did, in every later release."""

import json

import pytest

import pcfg_torch as pt
from pcfg_torch.storage.kinds import KINDS, find_model_class
from tests.fixtures.make_models import FOLDER, SENTENCES


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_gives_its_stored_scores_and_still_parses(kind):
    model = pt.load(FOLDER / f"{kind}.safetensors")
    expected = json.loads((FOLDER / f"{kind}.json").read_text())
    assert type(model) is find_model_class(kind)
    assert list(pt.score(model, SENTENCES)) == pytest.approx(expected, rel=1e-4)

    failures = pt.training.Failures()
    for parse, sentence in zip(pt.parse(model, SENTENCES, failures=failures), SENTENCES, strict=True):
        assert parse.words == sentence.words and all(getattr(parse, name) for name in model.outputs)
    assert failures.no_parse == 0
