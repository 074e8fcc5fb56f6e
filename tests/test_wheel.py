"""The package as a stranger gets it: built, installed elsewhere, and run outside the checkout."""

import json
import os
import random
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from pcfg_torch import __version__
from pcfg_torch.cli import _build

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


def needed(distribution, extras=frozenset(), found=None):
    """What pip would install for a distribution, as found in this environment, by name and extras."""
    found = {} if found is None else found
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": x}) for x in ("", *extras)):
            continue
        other = metadata.distribution(requirement.name)
        assert requirement.specifier.contains(other.version, prereleases=True), requirement
        if (key := (other.name, frozenset(requirement.extras))) not in found:
            found[key] = other
            needed(other, requirement.extras, found)
    return found


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The programs of a new environment that has the wheel, and links to only what the wheel declares."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    run(*PIP, "--python", home / "bin/python", "install", "--no-deps", "--no-index", "--no-compile", wheel)
    (packages,) = home.glob("lib/python*/site-packages")
    (ours,) = metadata.distributions(path=[str(packages)])
    for each in needed(ours).values():
        for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():  # a namespace that several share
                (packages / name).symlink_to(each.locate_file(name))
    # Kernels that other tests have compiled. Each entry holds a checksum of its sources.
    for entry in (CHECKOUT / "pcfg_torch").rglob("*.nbc"):
        copy = packages / entry.relative_to(CHECKOUT)
        if copy.parents[1].is_dir():
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(entry, copy)
    return home / "bin"


# Every command in one process, since importing torch takes longer than most of them.
DRIVER = """
import contextlib, io, json, shlex, sys
import pcfg_torch.cli

assert pcfg_torch.__file__.startswith(sys.prefix)
results = {}
for line in sys.argv[1:]:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            pcfg_torch.cli.main(shlex.split(line))
        except SystemExit as stop:
            results[line] = stop.code, out.getvalue(), err.getvalue()
print(json.dumps(results))
"""
LABELS = 320  # Past 300 unknowns, sums over a grammar take a sparse solver.
MODELS = ("runs/markov", "large.pcfg")
OWN_DATA = "data.train=large.mrg data.dev=null data.test=few.mrg"
ON_A_MODEL = [
    "parse {} few.txt --tokenize",
    "parse {} few.txt --nbest 2",
    "score {} few.txt",
    "surprisal {} few.txt --top 2",
    "inspect {} --json",
    "sample {} --seed 0",
    "sample {} --seed 0 --length 4",
    "chart {} few.txt --tsv",
    "export {} --tight",
    "draw few.txt --model {} --kind marginals -o heat.svg",
]
COMMANDS = [
    "demo --output demo",
    f"train markov {OWN_DATA}",
    *(line.format(model) for model in MODELS for line in ON_A_MODEL),
    "eval few.mrg few.mrg --by-label --compare few.mrg --samples 10",
    "treebank few.mrg --head-rules english -o few.conllu.gz",
    "check --backend reference --batch 1 --length 2 --symbols 2",
    "data list",
]
MISSING_EXTRAS = {
    "draw few.mrg -o tree.png": "pcfg_torch[plot]",
    f"train markov {OWN_DATA} output=other training.tensorboard=true": "pcfg_torch[tensorboard]",
}


def write_large_inputs(folder):
    """A treebank and a grammar whose labels all lead to each other."""
    draw, labels = random.Random(0), [f"X{number}" for number in range(LABELS)]
    pairs = list(zip(labels, [*labels[1:], labels[0]], strict=True))

    def tree(start, length):
        word = f"(W {draw.choice(['owls', 'mice', 'hoot'])})"
        rest = tree(start + 1, length - 1) if length > 2 else word
        return f"({labels[start % LABELS]} {word} {rest})"

    trees = [f"(S {tree(start, length)})\n" for start in range(LABELS) for length in (2, 4)]
    rules = [f"{label} -> W {following} [0.4] | W W [0.5]\n" for label, following in pairs]
    (folder / "large.pcfg").write_text("".join(rules) + "W -> 'owls' [0.5] | 'mice' [0.25] | 'hoot' [0.25]\n")
    (folder / "large.mrg").write_text("".join(trees))
    (folder / "few.mrg").write_text("".join(trees[:4]))
    (folder / "few.txt").write_text("owls hoot\nmice hoot owls hoot\n")


@pytest.fixture(scope="module")
def results(installed, tmp_path_factory):
    """Each command line's exit status, output and messages."""
    folder = tmp_path_factory.mktemp("elsewhere")
    write_large_inputs(folder)
    return json.loads(run(installed / "python", "-c", DRIVER, *COMMANDS, *MISSING_EXTRAS, folder=folder))


def test_the_wheel_holds_every_module_and_config(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    expected = {path.relative_to(CHECKOUT).as_posix() for path in sources("pcfg_torch")}
    expected |= {f"pcfg_torch/{path.relative_to(CHECKOUT).as_posix()}" for path in sources("configs")}
    assert {name for name in names if ".dist-info" not in name} == expected >= {"pcfg_torch/py.typed"}
    assert any(name.endswith("/LICENSE") for name in names)


def test_the_program_is_installed(installed, tmp_path):
    assert run(installed / "pcfg", "--version", folder=tmp_path) == f"pcfg_torch {__version__}\n"


def test_every_command_runs_with_no_extras(results):
    names = {each.name for each in (*_build().registered_commands, *_build().registered_groups)}
    assert {line.split()[0] for line in COMMANDS} == names
    assert {line: results[line][2] for line in COMMANDS if results[line][0]} == {}
    assert all(results[line][1] for line in COMMANDS if " -o " not in line)
    for model in MODELS:
        assert json.loads(results[f"inspect {model} --json"][1])["symbols"] > 300
        assert "Inf" not in results[f"surprisal {model} few.txt --top 2"][1]


@pytest.mark.parametrize("line", MISSING_EXTRAS)
def test_a_missing_extra_is_one_line_that_says_what_to_install(results, line):
    status, _, messages = results[line]
    (message,) = messages.splitlines()
    assert status == 1 and "pip install" in message and MISSING_EXTRAS[line] in message


def test_the_demo_learns(results):
    _, report, _ = results["demo --output demo"]
    rows = [
        [cell.strip() for cell in line.split("|")] for line in report.splitlines() if line.startswith("|")
    ]
    f1 = {row[1]: float(row[4]) for row in rows[2:]}
    perplexity = {row[1]: float(row[5]) for row in rows[2:] if row[5]}
    assert "synthetic" in report and "┴" in report
    assert f1["MLE, from trees"] > f1["true grammar"] - 3 > f1["right-branching"] + 20
    assert f1["EM, with brackets"] > f1["right-branching"] + 20
    assert perplexity["EM, from words"] < 1.1 * perplexity["true grammar"]
