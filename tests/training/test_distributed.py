import os
import socket
import subprocess
import sys

import pytest
import torch

from pcfg_torch.training import distributed, load
from tests.training.toys import same_weights
from tests.training.two_processes import CASES, run

pytestmark = pytest.mark.xdist_group("torchrun")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("torchrun")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [
        sys.executable,
        *launcher,
        f"--master-port={port}",
        "-m",
        "tests.training.two_processes",
        folder,
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with open(folder / "stderr", "w") as log:
        launch = subprocess.run(
            command, cwd=pytestconfig.rootpath, env=os.environ | loopback, stderr=log, timeout=900
        )
    assert launch.returncode == 0, (folder / "stderr").read_text()
    return folder


@pytest.mark.parametrize(
    ("backend", "device"),
    [("nccl", "cuda"), ("cuda:nccl", "cuda"), ("cpu:gloo,cuda:nccl", "cpu"), ("gloo", "cpu")],
)
def test_numbers_are_sent_from_a_device_that_the_group_has(backend, device, monkeypatch):
    monkeypatch.setattr(
        torch.distributed, "get_backend_config", lambda _: str(torch.distributed.BackendConfig(backend))
    )
    assert distributed._device() == device


@pytest.mark.parametrize("name", CASES)
def test_two_processes_equal_one(folder, name):
    alone = run(name)
    first, second = (load(folder / f"{name}-{rank}", model_class=type(alone.model)) for rank in (0, 1))
    assert same_weights(first, second)
    torch.testing.assert_close(first.state_dict(), alone.model.state_dict(), rtol=1e-8, atol=1e-8)
    assert float((folder / f"{name}-1" / "dev").read_text()) == pytest.approx(
        alone.metrics["train"]["dev_loss"]
    )


@pytest.mark.parametrize("name", ["adam", "by_steps"])
def test_a_signal_to_one_process_stops_both_and_they_resume(folder, name):
    assert all((folder / f"interrupted-{name}-{rank}").exists() for rank in (0, 1))
    assert same_weights(load(folder / f"resumed-{name}"), load(folder / f"{name}-0"))


def test_a_bad_sentence_in_one_process_stops_both(folder):
    messages = sorted((folder / f"error-{rank}").read_text() for rank in (0, 1))
    assert '"lonely"' in messages[0] and "another process" in messages[1]


def both(folder, name):
    return [(folder / f"{name}-{rank}").read_text() for rank in (0, 1)]


def test_an_idle_process_keeps_up_with_the_terms_and_the_scaler(folder):
    first, second = both(folder, "terms")
    assert first == second and float(first) > 0
    assert same_weights(load(folder / "float16-0"), load(folder / "float16-1"))


def test_no_group_outlives_training_since_its_threads_could_abort_the_exit(folder):
    assert both(folder, "survivors") == ["0", "0"]


def test_nothing_warns(folder):
    assert "warning" not in (folder / "stderr").read_text().lower()


def test_a_used_folder_stops_both(folder):
    assert all("--overwrite" in message for message in both(folder, "refused"))


def test_scoring_may_outlast_the_default_groups_timeout(folder):
    first, second = both(folder, "waited")
    assert first == second
