"""A program written against any release keeps working."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from pcfg_torch.moved import MOVED
from tests.released import describe

RELEASES = sorted((Path(__file__).parent / "fixtures/releases").glob("*.json"))


def accepts_old_calls(old, new):
    """Old parameters keep their names, positions and defaults, and new ones are optional."""
    positional = [name.strip("=") for name in old if not name.startswith("*")]
    bare = {name.strip("*="): name for name in new}
    required = {name.strip("*") for name in old if not name.endswith("=")}
    return (
        [name.strip("=") for name in new[: len(positional)]] == positional
        and all(name.strip("*=") in bare for name in old)
        and all(name.endswith("=") or each in required for each, name in bare.items())
    )


def breaks(name, old, new):
    if isinstance(old, dict):
        for member, was in old.items():
            yield from breaks(f"{name}.{member}", was, new[member]) if member in new else [f"{name}.{member}"]
    elif old is not None and (new is None or not accepts_old_calls(old, new)):
        yield f"{name} took {old}, and takes {new}"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_released_names_keep_their_members_and_arguments(release):
    found = []
    for name, old in json.loads(release.read_text()).items():
        module, _, attribute = name.partition(":")
        found += breaks(name, old, describe(getattr(import_module(module), attribute)))
    assert found == []


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_module_is_the_same_under_both_paths(old):
    assert import_module(f"pcfg_torch.{old}") is import_module(f"pcfg_torch.{MOVED[old]}")
