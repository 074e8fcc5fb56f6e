"""Compiled kernels on disk. An entry that is stale, damaged or cannot be written costs only a compilation.

Numba's own cache watches only the file of a kernel, not those of its callees, and trusts what it reads.
"""

import ast
import hashlib
import logging
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core import caching, serialize

_log = logging.getLogger(__name__)


def cache_for(function: Callable[..., Any]) -> Any:
    """A cache in the first of Numba's folders that can be written, or none."""
    try:
        found = caching.FunctionCache(function)
    except RuntimeError:
        _warn_of_no_folder()
        return caching.NullCache()
    stem = Path(found.cache_path, f"{function.__module__}.{function.__name__}")
    modules = _with_imports(function.__module__)
    variant = (
        function.__code__.co_firstlineno,
        sys.version,
        numba.__version__,
        [each.constants for each in modules],
    )
    found._cache_file = _Entries(stem, repr(variant), b"".join(each.digest for each in modules))
    return found


class _Entries:
    """A file for each signature and variant: a checksum of the sources and the code, then the code."""

    def __init__(self, stem: Path, variant: str, sources: bytes) -> None:
        self.stem, self.variant, self.sources = stem, variant, sources

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._file(key).read_bytes()
            if content[:32] == self._checksum(content[32:]):
                return pickle.loads(content[32:])
        _say_why_it_waits()
        return None

    def save(self, key: Any, compiled: Any) -> None:
        code = serialize.dumps(compiled)
        with suppress(OSError):  # A reader of half a file sees a wrong checksum.
            self._file(key).write_bytes(self._checksum(code) + code)

    def _file(self, key: Any) -> Path:
        name = hashlib.sha256(repr((key, self.variant)).encode()).hexdigest()[:16]
        return self.stem.with_name(f"{self.stem.name}.{name}.nbc")

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self.sources + code).digest()


class _Module(NamedTuple):
    digest: bytes  # of the source
    constants: dict[
        str, int
    ]  # These are compiled in, and some come from the environment, as VECTOR_BYTES does.
    imports: list[str]  # from its own package


def _with_imports(module: str) -> list[_Module]:
    """A module, and all that it imports from its own package, directly or not."""
    found, waiting = {}, [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = _read(name)
            waiting += found[name].imports
    return list(found.values())


@cache
def _read(module: str) -> _Module:
    names = getattr(sys.modules.get(module), "__dict__", {})
    source = Path(names["__file__"]).read_bytes() if names.get("__file__") else b""
    package = module.partition(".")[0]
    return _Module(
        hashlib.sha256(source).digest(),
        {name: value for name, value in names.items() if name.isupper() and isinstance(value, int)},
        [name for name in _imports(ast.parse(source)) if name.partition(".")[0] == package],
    )


def _imports(module: ast.Module) -> Iterator[str]:
    for statement in module.body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            for alias in statement.names:
                submodule = f"{statement.module}.{alias.name}"
                yield submodule if submodule in sys.modules else statement.module


@cache
def _say_why_it_waits() -> None:
    """Shown to programs that have set up no logging too, for which only warnings get through."""
    level = logging.INFO if _log.isEnabledFor(logging.INFO) else logging.WARNING
    _log.log(
        level, "compiling kernels for this CPU, which can take half a minute; later runs find them on disk"
    )


@cache
def _warn_of_no_folder() -> None:
    _log.warning("kernels are compiled anew in each run; set NUMBA_CACHE_DIR to a folder that can be written")
