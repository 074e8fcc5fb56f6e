"""The package as a stranger gets it: built, installed elsewhere, and run outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, folder=None):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


def sources(folder):
    return [
        path for path in (CHECKOUT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("pcfg_torch", "configs"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, CHECKOUT.iterdir()):
        shutil.copy(file, copy)
    run(*PIP, "wheel", "--no-deps", "--no-index", "--no-build-isolation", ".", folder=copy)
    (built,) = copy.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """A new environment with the wheel. It borrows the dependencies, but not the editable install."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    run(*PIP, "--python", python, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert run(python, "-c", "import pcfg_torch; print(pcfg_torch.__file__)", folder=home).startswith(
        str(home)
    )
    return home / "bin" / "pcfg"


def test_the_wheel_holds_every_module_and_config(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    expected = {path.relative_to(CHECKOUT).as_posix() for path in sources("pcfg_torch")}
    expected |= {f"pcfg_torch/{path.relative_to(CHECKOUT).as_posix()}" for path in sources("configs")}
    assert {name for name in names if ".dist-info" not in name} == expected >= {"pcfg_torch/py.typed"}
    assert any(name.endswith("/LICENSE") for name in names)


def test_the_demo_and_a_shipped_config_run_from_another_folder(installed, tmp_path):
    report = run(installed, "demo", "--output", "demo", folder=tmp_path)
    rows = [
        [cell.strip() for cell in line.split("|")] for line in report.splitlines() if line.startswith("|")
    ]
    f1 = {row[1]: float(row[4]) for row in rows[2:]}
    perplexity = {row[1]: float(row[5]) for row in rows[2:] if row[5]}
    assert "synthetic" in report and "┴" in report
    assert f1["MLE, from trees"] > f1["true grammar"] - 3 > f1["right-branching"] + 20
    assert f1["EM, with brackets"] > f1["right-branching"] + 20
    assert perplexity["EM, from words"] < 1.1 * perplexity["true grammar"]

    data = ["data.train=demo/train.mrg", "data.dev=null", "data.test=demo/test.mrg"]
    assert "test: model" in run(installed, "train", "mle", *data, folder=tmp_path)
    assert (tmp_path / "runs/mle/model.safetensors").is_file()
