"""Each shipped config, made small, through the whole loop on a synthetic treebank."""

import signal
from dataclasses import replace

import pytest

from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.kernels import dispatch
from pcfg_torch.locations import shipped_configs
from pcfg_torch.training import Failures, load, load_config, parse, save, score, train
from pcfg_torch.training.steps import Learner
from tests import encoders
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


def smaller(config):
    small = {f"model.{key}": value for key, value in SMALL.items() if key in config.model}
    if config.model.get("encoder"):
        small |= {"model.encoder": encoders.folder(), "model.encoder_layers": None}
    small |= {"training.mixed_precision": None, "data.substitutes": min(4, config.data.substitutes)}
    if config.teacher:
        own = [load_config(each.model_extra) for each in config.teacher]
        small["teacher"] = [
            load_config(each, smaller(each)).model_dump(exclude_unset=True) | {"gives": entry.gives}
            for entry, each in list(zip(config.teacher, own, strict=True))[-2:]
        ]
        small["training.teacher_epochs"] = config.training.teacher_epochs and 1
    return small | {"training.epochs": 2, "training.restarts": 1, "data.unlabelled": None, "output": None}


def corpus(name, sentences):
    """With heads for a dependency parser, and as raw text too for the configs that take some."""
    config, rules = load_config(name), HeadRules.load("english")
    if config.model["kind"] == "dependency_crf":
        sentences = [replace(each, heads=rules.heads(each.tree), relations=each.tags) for each in sentences]
    return {"train": sentences, "test": []} | ({"unlabelled": sentences} if config.data.unlabelled else {})


def made_small(name, folder):
    small = smaller(shipped := load_config(name))
    if shipped.model["kind"] == "grammar":
        rules = "S -> NP VP\nNP -> D N\nN -> 'big' N | 'dog' | 'cat' | 'owl'\nD -> 'the' | 'a'\n"
        (file := folder / "toy.pcfg").write_text(rules + "VP -> V NP | V 'away'\nV -> 'saw' | 'led'\n")
        small["model.file"] = str(file)
    return load_config(shipped, small)


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", shipped_configs())
def test_it_trains_and_parses_on_another_device_as_on_the_cpu_and_never_on_the_reference(
    name, device, tmp_path
):
    config, text = made_small(name, tmp_path), sorted(treebank(), key=len)[:6]
    with dispatch.recording() as paths:
        model = train(config, {"device": device}, data=corpus(name, text) | {"dev": text[:2]}).model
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
    config, data = made_small(name, tmp_path), corpus(name, treebank(12)) | {"dev": treebank(3, seed=1)}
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
