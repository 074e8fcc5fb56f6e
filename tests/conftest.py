import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import simulated_device

pytest_plugins = ["tests.cli.running", "tests.synthetic"]

simulated_device.register()  # before any backward pass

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


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public corpora; a test that needs it is skipped without one."""
    folder = os.environ.get("PCFG_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set PCFG_DATA to a folder of corpora")
    return Path(folder).resolve()
