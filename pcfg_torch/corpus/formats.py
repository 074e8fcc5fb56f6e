"""The corpus formats: telling them apart, and writing them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from pcfg_torch.corpus.brackets import COMMENT_MARKS, format_brackets
from pcfg_torch.corpus.dependencies import format_columns, format_conllu, is_column_row, split_columns
from pcfg_torch.corpus.escapes import SPACE, split_tokens
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import open_text
from pcfg_torch.corpus.text import format_tagged, format_text
from pcfg_torch.errors import InputError

Format = Literal["brackets", "conllu", "dependencies", "tagged", "text"]

_FORMATTERS: dict[str, Callable[[Sentence], str]] = {
    "brackets": format_brackets,
    "conllu": format_conllu,
    "dependencies": format_columns,
    "tagged": format_tagged,
    "text": format_text,
}
SUFFIX_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".mrg", ".tree", ".trees", ".psd", ".ptb", ".penn", ".gld", ".tst"), "brackets"),
    ".conllu": "conllu",
    ".dp": "dependencies",
}

_ATOM = f"[^(){SPACE}]++"
# Text may start with a bracket too, so a tree must show a bracket within a bracket or be nothing else.
_TREE_START = re.compile(
    rf"(\(\s*+)++{_ATOM}\s*+\({_ATOM}(\s|\(|$)"  # (S (NP
    rf"|\(\s*+\({_ATOM}(\s|$)"  # ( (S
    rf"|(\(\s*+({_ATOM})?\s*+){{2,}}+{_ATOM}\s*+\)(.*\))?$"  # ( S ( N dogs ) )
    r"|\(\(\)\)$"
)
_TREE_PIECE = re.compile(rf"\(({_ATOM})?$|(\({_ATOM}(\s++{_ATOM})++\)\s*+)++$")
_CONLL_ID = re.compile(r"\d+([-.]\d+)?")
_TAGGED = re.compile(r".+/[^/\d][^/]*")


def detect_format(lines: Sequence[str]) -> Format:
    """The format of a file that starts with these lines."""
    texts = [text for line in lines if (text := line.strip(SPACE))]
    body = [text for text in texts if not text.startswith(COMMENT_MARKS)]
    rows = [split_columns(text) for text in texts if not text.startswith("# ")]
    tabbed = sum("\t" in text for text in texts) * 2 >= len(rows)
    if _most(
        len(row) == 10 and _CONLL_ID.fullmatch(row[0]) and re.fullmatch(r"\d+|_", row[6]) for row in rows
    ):
        return "conllu"
    if _most(map(is_column_row, rows)) and (tabbed or any(row[2:3] == ["0"] for row in rows)):
        return "dependencies"
    openings = [text for text in body if text.startswith("(")]
    if (
        openings
        and any(map(_TREE_START.match, openings))
        and _most(_is_bracketed(text) for text in body[body.index(openings[0]) :])
    ):
        return "brackets"
    if (
        body
        and _TREE_PIECE.match(body[0])
        and _most(map(_is_bracketed, body))
        and re.search(r"\(\w", "".join(body))
    ):
        return "brackets"
    tokens = [token for text in texts for token in split_tokens(text)]
    if _most(map(_TAGGED.fullmatch, tokens)) and (len(tokens) > 1 or tokens[0].rpartition("/")[2].isupper()):
        return "tagged"
    return "text"


def _is_bracketed(text: str) -> bool:
    return text.startswith("(") or text.endswith(")")


def _most(tests: Iterable[object]) -> bool:
    """A majority decides, so that a damaged line is reported and does not turn its file into plain text."""
    results = [bool(test) for test in tests]
    return 2 * sum(results) >= len(results) + (len(results) > 2) and any(results)


def check_format(format: str) -> None:
    if format not in _FORMATTERS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(_FORMATTERS)}")


def richest_format(sentence: Sentence) -> Format:
    """The format that keeps most of a sentence's annotation."""
    if sentence.tree is not None:
        return "brackets"
    if sentence.heads is not None:
        return "conllu"
    return "text" if sentence.tags is None else "tagged"


def format_sentence(sentence: Sentence, format: str | None = None) -> str:
    """A sentence as it stands in a file, with its final newline."""
    format = format or richest_format(sentence)
    check_format(format)
    return _FORMATTERS[format](sentence)


def write(
    sentences: Iterable[Sentence],
    path: str | os.PathLike[str],
    format: str | None = None,
    encoding: str = "utf-8",
) -> int:
    """Write sentences to a file (``-`` is standard output), by default in the first one's richest format.

    A file is replaced only once all is written, so it may be the one being read. Returns the number written.
    """
    folder, name = os.path.split(os.path.realpath(path))
    is_stream = str(path) == "-" or (os.path.exists(path) and not os.path.isfile(path))
    target = path if is_stream else os.path.join(folder, f".{os.getpid()}.{name}")
    count = 0
    try:
        with open_text(target, "w", encoding) as file:
            for sentence in sentences:
                format = format or richest_format(sentence)
                file.write(format_sentence(sentence, format))
                count += 1
        if not is_stream:
            os.replace(target, os.path.join(folder, name))
    except UnicodeEncodeError as error:
        raise InputError(f"{encoding} cannot hold {error.object[error.start]!r}; write utf-8", path) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror or error}", path) from None
    finally:
        if not is_stream and os.path.exists(target):
            os.remove(target)
    return count
