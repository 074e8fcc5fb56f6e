"""From a file, folder, glob, range or list to files, and from a file to its lines."""

import glob
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pcfg_torch.errors import InputError
from pcfg_torch.files import COMPRESSIONS, note_input

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

STDIN = "-"
_NOT_CORPUS = re.compile(
    r"readme\b.*|(licen[cs]e|copying|copyright|changelog)([-_]\w+)?(\.txt|\.rst)?|thumbs\.db|desktop\.ini"
    r"|.*(\.(md|html?|xml|json|ya?ml|pdf|log|py|sh|zip|bak|prm|rsl)|~)",
    re.IGNORECASE,
)
_BRACES = re.compile(r"\{(?:(\d{1,6})\.\.(\d{1,6})|([^{}]*,[^{}]*))\}")


class MissingCorpusError(InputError):
    """Nothing is at a path that should hold a corpus; ``file`` is that path."""


def find_files(source: Source) -> list[Path]:
    """The files of a source, in order. ``wsj_{0001..0159}.mrg`` and ``{dev,test}`` expand as in a shell."""
    if not isinstance(source, str | os.PathLike):
        return [file for part in source for file in find_files(part)]
    name = os.path.expanduser(source)
    if name == STDIN:
        return [Path(STDIN)]
    if os.path.isdir(name):
        return _folder_files(Path(name))
    if os.path.exists(name):
        return [Path(name)]
    if braces := _BRACES.search(name):
        first, last, choices = braces.groups()
        members = (
            choices.split(",")
            if choices
            else [f"{n:0{len(first)}}" for n in range(int(first), int(last) + 1)]
        )
        if not members:
            raise InputError(f"the range {braces[0]} is empty; put the smaller number first", name)
        return find_files([name[: braces.start()] + part + name[braces.end() :] for part in members])
    matches = [Path(match) for match in sorted(glob.glob(name, recursive=True))]
    if not matches:
        raise MissingCorpusError("no such file or folder", name)
    files = [file for match in matches for file in (_folder_files(match) if match.is_dir() else [match])]
    return [file for file in dict.fromkeys(files) if not _NOT_CORPUS.fullmatch(file.name)] or files


def _folder_files(folder: Path) -> list[Path]:
    files = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link back to a folder already read
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    # XML and JSON beside other files describe them; alone, they are the corpus.
    others = [file for file in files if not _NOT_CORPUS.fullmatch(file.name)]
    return sorted(others or (file for file in files if file.suffix.lower() in (".xml", ".json")))


def display_name(path: str | os.PathLike[str]) -> str:
    return "standard input" if str(path) == STDIN else str(path)


def parts(source: Source) -> Sequence[str | os.PathLike[str]]:
    return [source] if isinstance(source, str | os.PathLike) else source


def source_name(source: Source) -> str:
    return ", ".join(map(display_name, parts(source)))


def is_typed(source: Source) -> bool:
    """Whether someone types it, and wants each answer at once."""
    return STDIN in map(str, parts(source)) and sys.stdin.isatty()


def format_suffix(path: str | os.PathLike[str]) -> str:
    """A file's suffix, under that of its compression."""
    path = Path(str(path).lower())
    return path.with_suffix("").suffix if path.suffix in COMPRESSIONS else path.suffix


@contextmanager
def open_text(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[IO[str]]:
    """Open a plain or compressed file, or standard input for ``-``. Any failure to read it is an `InputError`."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"unknown --encoding {encoding!r}; try utf-8, latin-1 or utf-16") from None
    note_input(path)
    try:
        if str(path) != STDIN:
            with COMPRESSIONS.get(Path(path).suffix.lower(), open)(path, "rt", encoding=encoding) as file:
                yield file
        elif not hasattr(sys.stdin, "buffer"):  # already text, as in a notebook
            yield sys.stdin
        else:
            wrapper = io.TextIOWrapper(sys.stdin.buffer, encoding=encoding)
            try:
                yield wrapper
            finally:
                if not wrapper.closed:
                    wrapper.detach()  # leaves standard input open
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise InputError(
            f"the compressed file is truncated or damaged ({error})", display_name(path)
        ) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", display_name(path)) from None


def read_lines(
    path: str | os.PathLike[str], encoding: str = "utf-8", key: str | None = None
) -> Iterator[str]:
    """Stream a file's lines. `key` is the setting that names this file's encoding, if not the corpus's."""
    with open_text(path, encoding) as file:
        yield from decoded(file, display_name(path), encoding, key)


def decoded(file: IO[str], name: str, encoding: str, key: str | None = None) -> Iterator[str]:
    """An open file's lines, without byte-order marks."""
    count = 0
    try:
        for count, line in enumerate(file, 1):  # noqa: B007
            yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # the decoder reads ahead of the lines
            count += error.object[: error.start].count(b"\n")
        raise not_text(name, encoding, count + 1, key) from None


def not_text(file: str, encoding: str, line: int, key: str | None = None) -> InputError:
    key = key or "--encoding (data.encoding in a config)"
    return InputError(
        f"not {encoding} text; name the file's encoding with {key}, such as latin-1, cp1252, "
        "or utf-16 for a spreadsheet's Unicode text",
        file,
        line,
    )
