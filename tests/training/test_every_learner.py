"""Each shipped config, made small, through the whole loop on a synthetic treebank."""

import signal

import pytest

from pcfg_torch.kernels import dispatch
from pcfg_torch.locations import shipped_configs
from pcfg_torch.training import Failures, load, load_config, parse, save, score, train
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


NAMES = [name for name in shipped_configs() if not name.endswith("_ptb")]


def made_small(name, folder):
    shipped = load_config(name)
    small = {f"model.{key}": value for key, value in SMALL.items() if key in shipped.model}
    if shipped.model["kind"] == "grammar":
        rules = "S -> NP VP\nNP -> D N\nN -> 'big' N | 'dog' | 'cat' | 'owl'\nD -> 'the' | 'a'\n"
        (file := folder / "toy.pcfg").write_text(rules + "VP -> V NP | V 'away'\nV -> 'saw' | 'led'\n")
        small["model.file"] = str(file)
    return load_config(shipped, small | {"training.epochs": 2, "training.restarts": 1, "output": None})


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", shipped_configs())
def test_it_trains_and_parses_on_another_device_as_on_the_cpu_and_never_on_the_reference(
    name, device, tmp_path
):
    config, text = made_small(name, tmp_path), sorted(treebank(), key=len)[:6]
    with dispatch.recording() as paths:
        model = train(config, {"device": device}, data={"train": text, "dev": text[:2], "test": []}).model
        for decoder in model.decoders:
            words = [each.words for each in parse(model, text, decoder=decoder)]
    assert paths and "reference" not in paths
    assert model.device.type == device
    failures = Failures()
    assert words == [each.words for each in text]
    scores = list(score(model, text, failures=failures))
    assert failures.no_parse == 0 and model.score([]).shape == (0,)
    save(model, tmp_path)
    if name.startswith("compound"):  # Its score is a sampled bound.
        return
    assert scores == pytest.approx(list(score(load(tmp_path), text)), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupted_run_ends_the_same_and_its_model_parses(name, tmp_path, monkeypatch):
    config, data = made_small(name, tmp_path), {"train": treebank(12), "dev": treebank(3, seed=1), "test": []}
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
