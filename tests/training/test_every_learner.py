"""Each shipped config, made small, through the whole loop on a synthetic treebank."""

import signal

import pytest

from pcfg_torch.locations import shipped_configs
from pcfg_torch.training import load, load_config, parse, train
from pcfg_torch.training.steps import Learner
from tests.training.toys import same_weights, treebank

SMALL = {
    "nonterminals": 2,
    "preterminals": 3,
    "width": 8,
    "rank": 4,
    "dictionary": None,
    "tagged_sentences": 4,
    "rounds": 1,
    "split_epochs": 2,
    "merge_epochs": 1,
}


@pytest.mark.parametrize("name", [name for name in shipped_configs() if not name.endswith("_ptb")])
def test_an_interrupted_run_ends_the_same_and_its_model_parses(name, tmp_path, monkeypatch):
    shipped, data = load_config(name), {"train": treebank(12), "dev": treebank(3, seed=1), "test": []}
    small = {f"model.{key}": value for key, value in SMALL.items() if key in shipped.model}
    config = load_config(shipped, small | {"training.epochs": 2, "training.restarts": 1, "output": None})
    step, steps, stop_at = Learner.step, [], None

    def counted_step(*arguments):
        steps.append(totals := step(*arguments))
        if len(steps) == stop_at:
            signal.raise_signal(signal.SIGINT)
        return totals

    monkeypatch.setattr(Learner, "step", counted_step)
    expected = train(config, data=data)
    stop_at = len(steps) + max(1, len(steps) - 1)
    if steps:  # A model may need no steps, if building it does all.
        with pytest.raises(KeyboardInterrupt):
            train(config, {"output": tmp_path}, data=data)
    resumed = train(config, {"output": tmp_path}, data=data, resume=True)
    assert resumed.metrics["dev"] == expected.metrics["dev"]
    model, text = load(tmp_path), treebank(3, seed=2)
    assert same_weights(model, expected.model)
    assert list(parse(model, text)) == list(parse(expected.model, text))
