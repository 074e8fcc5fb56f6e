"""Two runs and one folder."""

import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import pcfg_torch as pt
from pcfg_torch.training import load, train
from tests.training.toys import TOY, Toy, same_weights, send, treebank


@pytest.fixture(autouse=True)
def no_trap():
    yield
    Toy.trap = None


def run(folder, seed=0, trap=None, **options):
    Toy.losses, Toy.trap = 0, trap
    config = {"model": TOY, "training": {"epochs": 2, "batch_size": 4}, "output": folder, "seed": seed}
    return train(config, data={"train": treebank(8)}, **options)


def contents(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}])
def test_a_second_run_is_refused_even_before_the_first_has_saved(tmp_path, options):
    def start_another(_):
        for _ in range(2):  # A refusal must not unlock the folder.
            with pytest.raises(pt.InputError, match="another run is using this folder"):
                train({"model": TOY, "output": tmp_path / "new"}, data={"train": ["a b"]}, **options)
        refusals.append(True)

    refusals = []
    first = run(tmp_path / "new", trap=(1, start_another))
    assert refusals and same_weights(load(tmp_path / "new"), first.model)


@pytest.mark.parametrize(("size", "file"), [(100, "config"), (2000, "checkpoint"), (12_000, "curves")])
def test_a_full_disk_leaves_the_old_run_whole(tmp_path, size, file):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(pt.InputError, match=f"{file}.*cannot be written"), files_of_at_most(size):
        run(tmp_path, seed=1, overwrite=True)
    assert before.items() <= contents(tmp_path).items()


def test_an_interrupted_overwrite_keeps_the_old_run_and_resumes(tmp_path, caplog):
    old, before = run(tmp_path), contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, seed=1, trap=(3, send(signal.SIGINT)), overwrite=True)
    assert before.items() < contents(tmp_path).items()
    assert same_weights(load(tmp_path), old.model) and "unfinished" in caplog.text
    new = run(tmp_path, seed=1, resume=True)
    assert Toy.losses == 1 and contents(tmp_path).keys() == before.keys()
    assert same_weights(load(tmp_path), new.model) and same_weights(new.model, run(None, seed=1).model)


@pytest.mark.parametrize("name", ["config.yaml", "model.safetensors", "metrics.json"])
def test_a_crash_while_the_new_run_moves_in_loses_nothing(tmp_path, monkeypatch, name):
    def replace(source, target):
        if target.name == name:
            raise SystemExit
        os.replace(source, target)

    run(tmp_path)
    names = contents(tmp_path).keys()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", replace)
        run(tmp_path, seed=1, overwrite=True)
    found = run(tmp_path, seed=1, resume=True)
    assert Toy.losses == 0 and contents(tmp_path).keys() == names
    assert same_weights(found.model, run(None, seed=1).model)
