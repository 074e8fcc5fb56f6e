"""What only a real process shows: its imports, its streams and its exit."""

import os
import subprocess
import sys

import pytest

import pcfg_torch

PCFG = [sys.executable, "-m", "pcfg_torch"]


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, input="(S (A a) (B b))", capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "--help"], ["--version"], ["treebank"], ["draw"]]
)
def test_light_commands_do_not_import_torch(arguments):
    modules = imported("-m", "pcfg_torch", *arguments)
    assert "typer" in modules and "torch" not in modules


def test_the_library_loads_no_cli_plotting_or_jit_library():
    modules = imported("-c", "import pcfg_torch as pt; pt.Chart, pt.PCFG, pt.optim.EM")
    assert "torch" in modules and modules.isdisjoint({"typer", "matplotlib", "numba", "triton", "pooch"})


def test_a_tiny_score_loads_neither_training_nor_the_compiler(tmp_path):
    (tmp_path / "owls.pcfg").write_text("S -> N V [1]\nN -> 'owls' [1]\nV -> 'hoot' [1]\n")
    (tmp_path / "owls.txt").write_text("owls hoot\n")
    script = (
        "import atexit, sys, pcfg_torch.cli as cli; atexit.register(lambda: print(*sys.modules)); cli.main()"
    )
    command = [sys.executable, "-c", script, "score", "owls.pcfg", "owls.txt"]
    score, *modules = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert float(score) == 0 and {"numba", "scipy", "pcfg_torch.training"}.isdisjoint(modules)


def test_every_public_name_resolves():
    for name in pcfg_torch.__all__:
        assert getattr(pcfg_torch, name).__name__.rpartition(".")[2] == name
    assert not hasattr(pcfg_torch, "missing")


@pytest.mark.parametrize("arguments", [["treebank", "--to", "text"], ["draw"]])
def test_a_closed_pipe_ends_quietly(tmp_path, arguments):
    (tmp_path / "many.mrg").write_text("(S (A aaaaaaaaaaaaaaaaaaaa) (B bbbbbbbbbbbbbbbbbbbb))\n" * 20_000)
    command = [*PCFG, *arguments, tmp_path / "many.mrg"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_message():
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [*PCFG, "draw"], input=b"(S (A a) (B b))", stdout=full, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (1, b"error: No space left on device\n")


def test_output_is_utf8_whatever_the_locale():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(
        [*PCFG, "draw"], input="(S (N 学生))".encode(), capture_output=True, env=environment
    )
    assert "学生" in result.stdout.decode()
