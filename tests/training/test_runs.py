import json
import os
import statistics

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.training import evaluate, fit, load, sweep, train
from tests.training.toys import SMALL_PCFG, TOY, Toy, same_weights, splits, treebank

EM = {"model": SMALL_PCFG, "training": {"epochs": 3}}


def test_a_run_folder_is_whole_and_its_config_repeats_it(tmp_path, capsys):
    pt.corpus.write(treebank(), tmp_path / "trees.mrg", "brackets")
    (tmp_path / "more.txt").write_text("The dog saw a cat .\nowl\n")
    sources = [tmp_path / "trees.mrg", {"path": str(tmp_path / "more.txt"), "cleaning": {"min_length": 2}}]
    data = {"train": sources, "dev": tmp_path / "trees.mrg"}
    run = train(EM | {"data": data, "output": tmp_path / "run"}, ["training.evaluate_every=2"], progress=True)

    files = ["config.yaml", "curves.png", "history.jsonl", "metrics.json", "model.safetensors"]
    assert sorted(os.listdir(run.folder)) == files
    assert json.loads((run.folder / "metrics.json").read_text()) == run.metrics
    assert list(map(json.loads, (run.folder / "history.jsonl").read_text().splitlines())) == run.history
    assert ["dev_f1" in row for row in run.history] == [False, True, False]
    counts = {"sentences": 25, "too_short": 1, "too_long": 0, "bad": 0, "discontinuous": 0}
    assert run.metrics["data"]["train"] == counts
    assert run.metrics["dev"] == evaluate(load(run.folder), treebank())
    assert f"{run.metrics['baselines']['dev']['right_branching']['f1']:.2f}" in str(run)
    printed = capsys.readouterr()
    assert "epoch 3" in printed.err and not printed.out
    assert same_weights(train(run.folder / "config.yaml", ["output=null"]).model, run.model)


def test_a_run_is_replaced_only_when_asked_and_only_by_one_that_starts(tmp_path):
    first = train(EM, {"output": tmp_path}, data=splits())
    with pytest.raises(pt.InputError, match="--overwrite"):
        train(EM, {"output": tmp_path}, data=splits())
    with pytest.raises(pt.InputError, match="smoothing must be"):
        train(EM, {"output": tmp_path, "optimizer.smoothing": -1}, data=splits(), overwrite=True)
    kept = train(EM, {"output": tmp_path}, resume=True)
    assert kept.metrics == first.metrics and same_weights(kept.model, first.model)
    second = train(EM, {"output": tmp_path, "seed": 1}, data=splits(), overwrite=True)
    assert same_weights(load(tmp_path), second.model) and not same_weights(second.model, first.model)
    assert len((tmp_path / "history.jsonl").read_text().splitlines()) == 3


def test_training_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    train(EM, data=splits())
    assert torch.equal(before, torch.get_rng_state())


def test_fit_trains_a_class_that_no_import_could_find():
    class Local(Toy):
        pass

    model = Local.build(Local.Settings(), treebank())
    history = fit(model, treebank(), treebank(seed=1), optimizer={"kind": "adam", "lr": 0.1}, epochs=3)
    assert history[-1]["dev_loss"] < history[0]["dev_loss"]


def test_training_stops_on_convergence():
    run = train(EM, ["training.epochs=500", "training.tolerance=1e-3"], data=splits())
    *_, before, previous, last = (row["loss"] for row in run.history)
    assert previous - last < 1e-3 * last < before - previous
    assert run.metrics["train"]["stopped"] == "converged"


def test_restarts_keep_the_likeliest():
    run = train(EM, ["training.restarts=4"], data=splits())
    values = [each["log_likelihood"] for each in run.metrics["restarts"]]
    assert len(set(values)) == 4
    assert evaluate(run.model, treebank())["log_likelihood"] == pytest.approx(max(values))


def test_the_best_trial_on_dev_goes_on_as_if_it_had_never_stopped():
    config = {
        "model": TOY,
        "optimizer": {"kind": "adam", "lr": 0.1},
        "training": {"epochs": 3, "restarts": 3},
    }
    whole = train(config, data=splits())
    run = train(config, ["training.trial_epochs=1"], data=splits())
    best = min(run.metrics["restarts"], key=lambda each: each["dev_perplexity"])["restart"]
    assert [row["restart"] for row in run.history] == [0, 1, 2, best, best]
    losses = [[row["loss"] for row in each.history if row["restart"] == best] for each in (run, whole)]
    assert losses[0] == losses[1]


def test_early_stopping_returns_to_the_best_epoch():
    backwards = [each.words[::-1] for each in treebank()]
    run = train(
        EM, ["training.epochs=100", "training.patience=2"], data={"train": treebank(), "dev": backwards}
    )
    perplexities = [row["dev_perplexity"] for row in run.history]
    assert min(perplexities) == perplexities[-3] == pytest.approx(run.metrics["dev"]["perplexity"])
    assert run.metrics["train"]["stopped"] == "patience"


def test_a_curriculum_lets_longer_sentences_in():
    options = {
        "training.curriculum": {"start": 4, "step": 2},
        "training.tolerance": 0.9,
        "data.train_max_length": 7,
    }
    run = train({"model": TOY}, options, data=splits())
    expected = [sum(len(each) <= limit for each in treebank()) for limit in (4, 6, 7, 7)]
    assert [row["sentences"] for row in run.history] == expected


def test_clipping_bounds_a_step():
    config = {
        "model": TOY,
        "optimizer": {"kind": "sgd", "lr": 1.0},
        "training": {"batch_size": 99, "clip": 0.01},
    }
    start, end = (train(config, {"training.epochs": epochs}, data=splits()).model for epochs in (0, 1))
    moved = torch.cat([(a - b).flatten() for a, b in zip(start.parameters(), end.parameters(), strict=True)])
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)


def test_a_sentence_with_no_parse_is_named_or_skipped():
    data = {"train": [*treebank(), pt.Sentence(["Hello"], file="a.txt", line=7)]}
    with pytest.raises(pt.InputError, match=r'a\.txt, line 7: the loss is inf for the sentence "Hello"'):
        train({"model": TOY}, data=data)
    run = train({"model": TOY}, ["training.skip_unparsable=true", "training.epochs=2"], data=data)
    assert (run.history[-1]["sentences"], run.history[-1]["skipped"]) == (24, 1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": TOY, "optimizer": "em"}, "not tables"),
        ({"model.constraints": "brackets"}, "learns from gold trees, but data.train has none"),
        ({"model.input": "tags"}, "reads tags"),
        ({"optimizer": "mle"}, "model.constraints=labels"),
        ({"training.length_limit": 2}, "3 words.*data.train_max_length"),
        ({"data.train_min_length": 9}, "no training sentences"),
        ({"training.restarts": 2, "training.choose_by": "dev"}, "needs data.dev"),
        ({"training.objective": "vitebri"}, "no objective 'vitebri'"),
    ],
)
def test_what_cannot_train_says_why_and_leaves_no_run(overrides, message, tmp_path):
    with pytest.raises(pt.InputError, match=message):
        train(EM | {"output": tmp_path}, overrides, data={"train": ["a b c"]})
    assert not os.listdir(tmp_path)


def test_tensorboard_gets_each_epoch(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = train(EM, {"output": tmp_path, "training.tensorboard": True}, data=splits())
    scalars = events.EventAccumulator(str(tmp_path / "tensorboard" / "start-0")).Reload().Scalars("loss")
    assert [each.value for each in scalars] == pytest.approx([row["loss"] for row in run.history])


def test_a_grid_gives_means_and_deviations_over_seeds(tmp_path):
    overrides = [f"output={tmp_path}", "seed=0,1", "grid.model.nonterminals=[1,2]", "training.epochs=1"]
    result = sweep(EM, overrides, data=splits())
    values = [
        json.loads((tmp_path / f"model.nonterminals=2,seed={seed}" / "metrics.json").read_text())["dev"]["f1"]
        for seed in (0, 1)
    ]
    assert [row["settings"] for row in result.rows] == [{"model.nonterminals": size} for size in (1, 2)]
    assert result.rows[1]["scores"]["dev f1"]["values"] == values
    assert f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}" in str(result)
    assert (tmp_path / "sweep.md").read_text(encoding="utf-8") == f"{result}\n"
    assert sweep(EM, overrides, resume=True).rows == result.rows
    with pytest.raises(pt.InputError, match=r"model\.nonterminals is 0"):
        sweep(EM, {"grid.model.nonterminals": [1, 0], "output": tmp_path / "bad"}, data=splits())
    assert not (tmp_path / "bad").exists()
