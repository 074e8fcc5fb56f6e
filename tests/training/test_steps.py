"""Accumulation, parameter groups, schedules, step limits, dev checks, mixed precision and callbacks."""

import json
import math

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch.storage.tensor_files import read_tensor_file
from pcfg_torch.training import Callback, evaluate, fit, load_config, train
from pcfg_torch.training.precision import mixed_precision
from tests.training.toys import BY_STEPS, COUNTER, TOY, Counter, Toy, same_weights, splits, treebank

# Four steps an epoch.
SGD = {"model": TOY, "optimizer": {"kind": "sgd", "lr": 1.0}, "training": {"epochs": 2, "batch_size": 6}}
TRAIN = {"train": treebank()}


class Watch(Callback):
    def __init__(self, look):
        self.look, self.seen = look, []

    def on_step(self, event):
        self.seen.append(self.look(event))


def test_accumulated_batches_of_unequal_sizes_make_one_large_batch():
    whole = train(SGD, ["training.batch_size=24", "dtype=float64"], data=TRAIN)
    parts = train(SGD, ["training.batch_size=7", "training.accumulate=4", "dtype=float64"], data=TRAIN)
    assert_close(parts.model.state_dict(), whole.model.state_dict())
    steps = Watch(lambda event: event.epoch)
    train(SGD, ["training.accumulate=3"], data=TRAIN, callbacks=[steps])
    assert steps.seen == [1, 1, 2, 2]


def test_groups_have_their_own_options_or_are_frozen():
    groups = [{"match": "w*s", "lr": 0.5}, {"match": ["root", "tags"], "frozen": True}]
    start, plain, grouped = (
        train(SGD, {"training.max_steps": 1} | each, data=TRAIN).model
        for each in ({"training.epochs": 0}, {}, {"optimizer.parameter_groups": groups})
    )
    assert_close(grouped.binary, plain.binary)
    assert_close(grouped.words - start.words, (plain.words - start.words) / 2)
    assert torch.equal(grouped.tags, start.tags) and grouped.tags.requires_grad


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1]),
        ({"lr_decay": "linear"}, [1, 0.8, 0.6, 0.4, 0.2]),
        ({"scheduler": "CosineAnnealingLR"}, [(1 + math.cos(math.pi * k / 5)) / 2 for k in range(5)]),
        ({"scheduler": {"kind": "ExponentialLR", "gamma": 0.5, "every": "epoch"}}, [1, 1, 1, 1, 0.5]),
        (
            {"scheduler": {"kind": "ExponentialLR", "gamma": 0.5}, "warmup_steps": 2},
            [0.5, 0.5, 0.25, 0.125, 0.0625],
        ),
        (
            {
                "scheduler": {"kind": "ReduceLROnPlateau", "patience": 0, "threshold": 0.99},
                "dev_every_steps": 2,
            },
            [1, 1, 1, 1, 0.1],
        ),
    ],
)
def test_each_step_has_its_scheduled_rate(options, rates):
    watch, model = Watch(lambda event: event.row.get("lr") or event.optimizer.param_groups[0]["lr"]), fresh()
    options = options | {"batch_size": 6, "max_steps": 5, "optimizer": SGD["optimizer"]}
    fit(model, treebank(), treebank(2), callbacks=[watch], **options)
    assert watch.seen == pytest.approx(rates)


def fresh():
    return Toy.build(Toy.Settings(), treebank())


@pytest.mark.parametrize(("most", "steps", "stopped"), [(6, 6, "max_steps"), (100, 8, "epochs")])
def test_progress_runs_to_whichever_end_comes_first(most, steps, stopped):
    watch = Watch(lambda event: event.model.progress)
    run = train(SGD, {"training.max_steps": most}, data=TRAIN, callbacks=[watch])
    assert watch.seen == pytest.approx([step / steps for step in range(steps)]) and run.model.progress == 1
    assert (run.history[-1]["step"], run.metrics["train"]["stopped"]) == (steps, stopped)


def test_dev_is_checked_by_steps_and_at_the_end(tmp_path):
    run = train(BY_STEPS, {"output": tmp_path, "training.evaluate_every": 2}, data=splits())
    found = [(row["epoch"], row["step"], "within_epoch" in row, "dev_loss" in row) for row in run.history]
    assert found == [(1, 3, True, True), (1, 4, False, False), (2, 6, True, True), (2, 7, False, True)]
    assert [row["step"] for row in run.history if "dev_f1" in row] == [6]
    assert list(map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines())) == run.history


def test_patience_counts_checks_and_returns_to_the_best():
    model, backwards = fresh(), [pt.Sentence(each.words[::-1]) for each in treebank(4)]
    options = {"optimizer": {"kind": "adam", "lr": 0.5}, "batch_size": 1, "dev_every_steps": 1, "patience": 2}
    history = fit(model, treebank(), backwards, **options)
    perplexities = [row["dev_perplexity"] for row in history]
    assert min(perplexities) == perplexities[-3] == pytest.approx(evaluate(model, backwards)["perplexity"])
    assert history[-1]["epoch"] == 1 and history[-1]["sentences"] == len(history) < 24


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_recurrent_layers_escape_bfloat16_autocast(device, layer, monkeypatch):
    """cuDNN's would run in float16, with no loss scaling. Here the CPU's autocast stands in for CUDA's."""
    autocast, network, words = torch.autocast, layer(3, 4), torch.randn(5, 2, 3).bfloat16()
    monkeypatch.setattr(torch, "autocast", lambda _, *rest, **named: autocast("cpu", *rest, **named))
    with mixed_precision(torch.device(device), "bfloat16"):
        states = network(words)[0]
        packed = network(torch.nn.utils.rnn.pack_padded_sequence(words, [5, 5]))[0]
    assert torch.equal(states, network(words.float())[0])
    assert_close(packed.data, states.flatten(0, 1))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_under_mixed_precision_a_chart_is_exact_over_normalized_weights(dtype):
    model = fresh()
    batch = model.encode([pt.Sentence(each.words) for each in treebank(4)])
    with mixed_precision(model.device, dtype):
        logits, chart = model.tags @ model.words, model(batch)
        lexicon, total = logits.log_softmax(1), chart.log_partition
    assert logits.dtype == getattr(torch, dtype)
    assert_close(lexicon.exp().sum(1), torch.ones(3))
    assert torch.equal(total, pt.Chart(chart.rules, lexicon.T[batch.tokens], batch.lengths).log_partition)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_trains_much_as_float32_does(dtype):
    options = {"optimizer.lr": 0.1, "training.clip": 5.0, "training.epochs": 1}
    full, mixed = (
        train(SGD, options | {"training.mixed_precision": each}, data=TRAIN) for each in (None, dtype)
    )
    assert_close(mixed.model.words, full.model.words, atol=0.02, rtol=0)
    assert not same_weights(mixed.model, full.model)


def test_an_overflow_skips_its_step_and_the_lowered_scale_outlives_a_resume(tmp_path):
    weights = []

    def overflow_once_and_crash(event):
        weights.append(event.model.words.clone())
        if event.step == 1:
            event.model.words.register_hook(lambda gradient: gradient * math.inf)
        assert len(weights) not in (3, 5), "a crash"

    options = {"output": tmp_path, "training.mixed_precision": "float16", "training.checkpoint_seconds": 0}
    for steps in (2, 3):
        with pytest.raises(AssertionError, match="a crash"):
            train(SGD, options, data=TRAIN, callbacks=[Watch(overflow_once_and_crash)], resume=True)
        trial = read_tensor_file(tmp_path / "checkpoint.safetensors", "checkpoint")["state"]["trial"]
        assert (trial["steps"], trial["scaler"]["scale"]) == (steps, 2**9)
    assert torch.equal(weights[0], weights[1])


def test_another_device_takes_the_same_steps_but_has_no_mixed_precision():
    options = {"model.dropout": 0, "training.max_steps": 3}
    cpu, sim = (train(BY_STEPS, options | {"device": each}, data=splits()) for each in ("cpu", "sim"))
    assert sim.history[-1]["dev_loss"] == pytest.approx(cpu.history[-1]["dev_loss"], rel=1e-4)
    with pytest.raises(pt.InputError, match="works on cpu and cuda"):
        train(SGD, ["device=sim", "training.mixed_precision=bfloat16"], data=TRAIN)


def test_callbacks_add_to_the_history_and_may_stop_a_stage(capsys):
    named = {"training.callbacks": [{"kind": COUNTER, "stop_at": 6}]}
    run = train(
        SGD, named, data=splits(), callbacks=[watch := Watch(lambda event: event.step)], progress=True
    )
    assert [row["counted"] for row in run.history] == [4, 6] and watch.seen == [1, 2, 3, 4, 5, 6]
    assert run.metrics["train"]["stopped"] == "callback" and isinstance(run.history[0]["draw"], float)
    assert "counted 6" in capsys.readouterr().err


def test_a_callback_with_state_is_needed_to_resume(tmp_path):
    options, crash = {"output": tmp_path}, Watch(lambda event: 1 / (event.step - 2))
    with pytest.raises(ZeroDivisionError):
        train(SGD, options, data=TRAIN, callbacks=[Counter(), crash])
    with pytest.raises(pt.InputError, match="without the callback Counter"):
        train(SGD, options, data=TRAIN, resume=True)
    assert train(SGD, options, data=TRAIN, resume=True, callbacks=[Counter()]).history[-1]["counted"] == 8


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.parameter_groups={match: words}", "should be a list"),
        ("optimizer.parameter_groups=[{lr: 1}]", "each group matches names"),
        ("optimizer.parameter_groups=[{match: word}]", "'word' matches no parameter.*tags, words"),
        ("optimizer.parameter_groups=[{match: words, momentun: 1}]", "Did you mean .*groups.momentum"),
        ("optimizer.parameter_groups=[{match: words, lr: -1}]", "Invalid learning rate"),
        ("optimizer.parameter_groups=[{match: '*', frozen: true}]", "empty parameter list"),
        ("training.scheduler=CosineAnealingLR", "Did you mean CosineAnnealingLR"),
        ("training.scheduler=StepLR", "scheduler.step_size is missing"),
        ("training.scheduler={kind: StepLR, step_size: 1, gama: 1}", "Did you mean training.scheduler.gamma"),
        ("training.scheduler={kind: OneCycleLR, max_lr: 1, total_steps: 3}", "cannot run: Tried to step"),
        ("training.scheduler=ReduceLROnPlateau", "needs data.dev"),
        ("training.callbacks=Counter", "package.module:Class"),
        (f"training.callbacks={TOY}", "not a subclass of .*Callback"),
        (f"training.callbacks={{kind: '{COUNTER}', stop: 1}}", "Did you mean training.callbacks.stop_at"),
    ],
)
def test_a_mistaken_key_says_why(override, message):
    with pytest.raises(pt.InputError, match=message):
        train(SGD, [override], data=TRAIN)


def test_a_resolved_config_reads_back_and_a_new_scheduler_drops_the_old_ones_keys():
    config = load_config(BY_STEPS, ["training.scheduler={kind: StepLR, step_size: 2}"])
    assert load_config(config.resolved()).resolved() == config.resolved()
    assert load_config(config, ["training.scheduler.gamma=0.5"]).training.scheduler.options["step_size"] == 2
    assert load_config(config, ["training.scheduler.kind=LinearLR"]).training.scheduler.options == {}
