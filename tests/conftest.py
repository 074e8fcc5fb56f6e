import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import simulated_device

pytest_plugins = ["tests.cli.running", "tests.synthetic"]

# HYPOTHESIS_PROFILE=long searches at random, for much longer; the default is the same on every run.
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run the tests that need a GPU, and only those")


def pytest_configure(config):
    """Torch has one accelerator a process: with the simulated one registered, a backward pass on CUDA fails."""
    config.addinivalue_line("markers", "cuda: needs a GPU, and runs only with --cuda")
    if not config.getoption("cuda"):
        simulated_device.register()  # before any backward pass


def pytest_collection_modifyitems(config, items):
    wanted, others = [], []
    for item in items:
        (wanted if bool(item.get_closest_marker("cuda")) == config.getoption("cuda") else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = wanted


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public corpora; a test that needs it is skipped without one."""
    folder = os.environ.get("PCFG_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set PCFG_DATA to a folder of corpora")
    return Path(folder).resolve()
