"""The one way that a file is written, and the record of a command's inputs that keeps it from replacing them."""

import bz2
import errno
import glob
import gzip
import io
import lzma
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from pcfg_torch.errors import InputError

PathLike = str | os.PathLike[str]

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

_STANDARD = "-"
_inputs: ContextVar[dict[str, str | None] | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this, a file given to `note_input` can be replaced only by one of its own kind."""
    token = _inputs.set({})
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: PathLike, kind: str | None = None) -> None:
    """Say that a file is read, and as what: "model", say, or a corpus format. With no kind, nothing replaces it."""
    if (inputs := _inputs.get()) is None:
        return
    name = os.fspath(path)
    inputs[name] = kind or inputs.get(name)
    if _same_file(_as_input(name), 1):  # Appending to it would never end.
        place = "standard input" if name == _STANDARD else name
        raise InputError("this input is also standard output; send the output to another file", place)


def check_replaceable(path: PathLike, kind: str | None = None) -> None:
    """Refuse if `path` is an input, under any name, that is not of this kind."""
    for name, held in (_inputs.get() or {}).items():
        if (kind is None or held != kind) and _same_file(_as_input(name), path):
            change = f"turn it from {held} into {kind}" if held and kind else "destroy it"
            raise InputError(f"this file is an input, and writing would {change}; name another output", path)


def write_file(path: PathLike, content: bytes | str, kind: str | None = None) -> None:
    """Write all at once; see `replacing`. Text is UTF-8."""
    with replacing(path, kind) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing_text(path: PathLike, kind: str | None = None, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """`replacing` for text, compressed if the suffix says so."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; write utf-8", path) from None
    if os.fspath(path) == _STANDARD and not hasattr(sys.stdout, "buffer"):  # as in a notebook
        yield sys.stdout
        return
    try:
        with replacing(path, kind) as file:
            if compressed := COMPRESSIONS.get(Path(path).suffix.lower()):
                with compressed(file, "wt", encoding=encoding, newline="\n") as text:
                    yield text
                return
            text = io.TextIOWrapper(file, encoding=encoding, newline="\n")
            try:
                yield text
            finally:
                text.detach()  # flushes, and leaves the file open
    except UnicodeEncodeError as error:
        raise InputError(f"{encoding} cannot hold {error.object[error.start]!r}; write utf-8", path) from None


@contextmanager
def replacing(path: PathLike, kind: str | None = None) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` in one step, once all is written, so a failure leaves the old one whole.

    The old one's permissions stay, and a symbolic link is followed. `-`, a pipe or a device is written as it goes.
    """
    try:
        if os.fspath(path) == _STANDARD:
            sys.stdout.flush()
            yield sys.stdout.buffer
        elif is_stream(path):
            sys.stdout.flush()
            descriptor = _descriptor(path)  # Opened anew, it would lose its place in a redirected file.
            with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
                yield file
        else:
            with _beside(path) as file:
                yield file
                check_replaceable(path, kind)  # Only now are all inputs known.
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror or error}", path) from None


def is_stream(path: PathLike) -> bool:
    """Whether this is `-`, a pipe, a device or an open descriptor, and so cannot be replaced."""
    special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return special or os.fspath(path) == _STANDARD or _descriptor(path) is not None


def copy_permissions(old: PathLike, new: PathLike) -> None:
    """The owner, group, mode and access list, as far as there are any and we may set them."""
    for owner in (True, False):  # Only root gives a file away.
        with suppress(OSError, AttributeError):
            found = os.stat(old)
            os.chown(new, found.st_uid if owner else -1, found.st_gid)
    with suppress(OSError):
        own = os.stat(new)
        shutil.copystat(old, new)
        os.utime(new, ns=(own.st_atime_ns, own.st_mtime_ns))


def remove_partial(path: Path) -> None:
    """Remove what processes that were killed while writing `path` left beside it."""
    with suppress(OSError):
        for partial in path.parent.glob(_partial_name(glob.escape(path.name), "*")):
            partial.unlink()


def _partial_name(name: str, mark: str) -> str:
    return f".{name[:40]}.{mark}.partial"  # The whole name may be as long as a name can be.


@contextmanager
def _beside(path: PathLike) -> Iterator[IO[bytes]]:
    folder, name = os.path.split(target := os.path.realpath(path))
    mode = 0o666
    with suppress(FileNotFoundError):
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode) or not os.access(target, os.W_OK):
            code = errno.EISDIR if stat.S_ISDIR(mode) else errno.EACCES
            raise OSError(code, os.strerror(code))
    partial = os.path.join(folder, _partial_name(name, secrets.token_hex(4)))
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        with open(os.open(partial, flags, mode & 0o777), "wb") as file:
            copy_permissions(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def _descriptor(path: PathLike) -> int | None:
    folder, name = os.path.split(path)
    if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
        return int(name)
    return next((each for each in (1, 2) if _same_file(each, path, regular=False)), None)


def _as_input(name: str) -> str | int:
    return 0 if name == _STANDARD else name


def _same_file(first: PathLike | int, second: PathLike | int, regular: bool = True) -> bool:
    try:
        found = os.stat(first)
        return os.path.samestat(found, os.stat(second)) and (stat.S_ISREG(found.st_mode) or not regular)
    except OSError:
        return False
