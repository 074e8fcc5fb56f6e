"""Training on other devices and backends."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.kernels import dispatch
from pcfg_torch.training import fit, train
from pcfg_torch.training.seeds import own_random_state, seed_all
from tests.training.toys import TOY, Toy, neural_losses, send, splits, treebank

BRIEF = {"model": TOY, "training": {"epochs": 2, "batch_size": 12}}


def test_metrics_say_where_and_how_fast_a_run_went():
    run = train(BRIEF, ["backend=tensor", "device=sim"], data=splits())
    assert (run.metrics["device"], run.metrics["backend"]) == ("sim:0", "tensor")
    assert run.metrics["paths"]["train"] == ["tensor"] and "tensor" in run.metrics["paths"]["scoring"]
    words, seconds = 2 * sum(map(len, treebank())), sum(row["seconds"] for row in run.history)
    assert run.metrics["words_per_second"] == pytest.approx(words / seconds)
    assert "words a second on sim:0 (path: tensor)" in str(run)


def test_a_config_that_names_no_backend_takes_the_surrounding_one():
    with pt.use_backend("reference"):
        silent, named = (train(BRIEF, each, data=splits()) for each in ([], ["backend=tensor"]))
        history = fit(Toy.build(Toy.Settings(), treebank()), treebank(), epochs=1)
    assert silent.metrics["paths"]["train"] == history[0]["paths"] == ["reference"]
    assert named.metrics["paths"]["train"] == ["tensor"]
    assert train(BRIEF, data=splits()).metrics["paths"]["train"] == ["cpu"]


def test_resuming_may_change_the_backend_and_the_device(tmp_path, monkeypatch):
    expected = train(BRIEF, data=splits())
    monkeypatch.setattr(Toy, "trap", (Toy.losses + 1, send(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        train(BRIEF, {"output": tmp_path, "backend": "reference"}, data=splits())
    run = train(BRIEF, {"output": tmp_path, "backend": "tensor", "device": "sim"}, data=splits(), resume=True)
    assert [row["paths"] for row in run.history] == [["reference", "tensor"], ["tensor"]]
    assert run.history[-1]["loss"] == pytest.approx(expected.history[-1]["loss"], rel=1e-5)


def test_neural_has_the_cpus_loss_on_the_simulated_device():
    losses, paths = neural_losses("sim", "tensor")
    assert paths == ["tensor"] and losses == pytest.approx(neural_losses("cpu", "auto")[0], rel=1e-4)


def test_neural_has_the_cpus_loss_in_tritons_interpreter(pytestconfig):
    pytest.importorskip("triton")
    script = (
        "import json; from tests.training.toys import *; print(json.dumps(neural_losses('cpu', 'triton')))"
    )
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # It is read as kernels are defined.
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=pytestconfig.rootpath, env=environment
    )
    losses, paths = json.loads(printed)
    assert paths == ["triton"] and losses == pytest.approx(neural_losses("cpu", "auto")[0], rel=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("backend", ["tensor", "tensor+graphs", "triton", "triton+graphs"])
def test_neural_has_the_cpus_loss_on_cuda(backend):
    losses, paths = neural_losses("cuda", backend)
    assert paths == [backend] and losses == pytest.approx(neural_losses("cpu", "auto")[0], rel=1e-3)


def test_every_gpu_is_seeded_and_then_restored(monkeypatch):
    states = {0: "first", 1: "second"}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", states.get)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, index: states.update({index: state}))
    monkeypatch.setattr(
        torch.cuda, "manual_seed_all", lambda seed: states.update(dict.fromkeys(states, seed))
    )
    with own_random_state(device := torch.device("cuda:1")):
        seed_all(7, device)
        assert states == {0: 7, 1: 7}
    assert states == {0: "first", 1: "second"}


def test_mps_is_refused():
    with pytest.raises(pt.InputError, match=r"mps.*float64; use cpu"):
        train(BRIEF, ["device=mps:0"], data=splits())


@pytest.mark.parametrize("backend", ["reference", "tensor"])
def test_commands_take_a_backend(pcfg, backend):
    pt.corpus.write(treebank(4), "trees.mrg")
    config = ["em", "data.train=trees.mrg", "data.test=null", "training={epochs: 1, restarts: 1}"]
    assert f"(path: {backend})" in pcfg("train", *config, "--backend", backend).out
    with dispatch.recording() as paths:
        pcfg("score", "runs/em", "trees.mrg", "--backend", backend)
    assert paths == {backend}
    for command in (["train", *config], ["parse", "runs/em"], ["check"]):
        assert "must be one of auto" in pcfg(*command, "--backend", "cuda", status=1).err


def run_out_of_gpu_memory(_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    "trap", [run_out_of_gpu_memory, lambda _: torch.empty(2**60), lambda _: bytes(2**60)]
)
def test_running_out_of_memory_is_one_message(pcfg, monkeypatch, trap):
    pt.corpus.write(treebank(4), "trees.mrg")
    monkeypatch.setattr(Toy, "trap", (Toy.losses + 1, trap))
    error = pcfg(
        "train", "em", f"model={TOY}", "optimizer=adam", "data={train: trees.mrg, test: null}", status=1
    ).err
    assert error.splitlines()[-1].startswith("error: out of memory") and "training.batch_cells" in error
