import importlib
import sys

import pytest
from numba.core import caching

from pcfg_torch.kernels.runtime import compile_cache

KERNEL = "from pcfg_torch.kernels.runtime.cpu import kernel\n{}\n@kernel\ndef f(x):\n    return {}\n"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """`outer` calls `inner`, which reads a constant; `apart` has nothing to do with them."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    (folder := tmp_path / "toy_kernels").mkdir()
    (folder / "sizes.py").write_text("import os\nSTEP = int(os.environ.get('TOY_STEP', 1))")
    (folder / "inner.py").write_text(KERNEL.format("from toy_kernels.sizes import STEP", "x + STEP"))
    (folder / "outer.py").write_text(KERNEL.format("from toy_kernels import inner", "2 * inner.f(x)"))
    (folder / "apart.py").write_text(KERNEL.format("", "-x"))
    return folder


def in_a_new_run(module):
    """The kernel's value at 1, and whether it came from the cache."""
    for name in [name for name in sys.modules if name.startswith("toy_kernels")]:
        del sys.modules[name]
    compile_cache._read.cache_clear()
    function = importlib.import_module(f"toy_kernels.{module}").f
    return function(1), bool(function.stats.cache_hits)


def test_an_edit_recompiles_the_kernels_that_depend_on_it_and_no_others(package):
    assert [in_a_new_run(name) for name in ("outer", "apart", "outer")] == [
        (4, False),
        (-1, False),
        (4, True),
    ]
    (package / "inner.py").write_text((package / "inner.py").read_text().replace("+ STEP", "+ 5 * STEP"))
    assert [in_a_new_run(name) for name in ("outer", "apart")] == [(12, False), (-1, True)]


def test_each_value_of_a_constant_from_the_environment_has_its_own_entry(package, monkeypatch):
    for step, expected in [(1, (4, False)), (2, (6, False)), (1, (4, True))]:
        monkeypatch.setenv("TOY_STEP", str(step))
        assert in_a_new_run("outer") == expected


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:500] + bytes(99) + b[599:]]
)
def test_a_damaged_entry_is_compiled_again(package, damage):
    in_a_new_run("apart")
    (entry,) = (package / "__pycache__").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [in_a_new_run("apart") for _ in range(2)] == [(-1, False), (-1, True)]


def test_kernels_run_where_no_folder_can_be_written(package, monkeypatch, caplog):
    (package / "__pycache__").touch()  # Permissions would not stop root; a file in the way does.
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(package / "sizes.py"))
    compile_cache._warn_of_no_folder.cache_clear()
    assert in_a_new_run("outer") == (4, False)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
