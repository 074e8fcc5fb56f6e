"""The corpus formats: telling them apart, and writing them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from pcfg_torch.corpus.brackets import format_brackets, is_comment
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
# Text may start with a bracket too, so a tree must show a label's bracket within another bracket.
_TREE_START = re.compile(
    rf"(\(\s*+)*\({_ATOM}\s*+\({_ATOM}(\s|\(|$)"  # (S (NP
    rf"|\(\s*+\({_ATOM}(\s|$)"  # ( (S
    rf"|(\(\s*+)++([A-Z][^()\s]*+\s*+\(\s*+)++{_ATOM}\s++{_ATOM}\s*+\)"  # ( S ( N dogs )
    r"|\(\(\)\)$"
)
_TREE_LINE = re.compile(rf"\(({_ATOM})?$|(\([A-Z][^()\s]*+(\s++{_ATOM})++\)\s*+)++$")  # "(S", or "(N dogs)"
_CONLL_ID = re.compile(r"\d+([-.]\d+)?")
_TAGGED = re.compile(r".+/[^/\d][^/]*")
_MAX_TITLE_LINES = 10


def detect_format(lines: Sequence[str]) -> Format:
    """The format of a file that starts with these lines.

    A majority decides, so that a damaged line is reported and does not turn its file into plain text.
    """
    texts = [text for line in lines if (text := line.strip())]
    data = [text for text in texts if not text.startswith("# ")]
    rows = [split_columns(text) for text in data]
    tabbed = _most("\t" in text for text in data)
    if _most(_is_conll_row(row, tabbed) for row in rows):
        return "conllu"
    if _most(map(is_column_row, rows)) and (tabbed or any(row[2:3] == ["0"] for row in rows)):
        return "dependencies"
    if _has_trees([text for text in texts if not is_comment(text)]):
        return "brackets"
    if tabbed and len(rows) > 2 and _most(len(row) == 2 and row[1].isupper() for row in rows):
        return "dependencies"  # words and tags, with no column of heads
    tokens = [token for text in texts for token in split_tokens(text)]
    is_tagged = _most(map(_TAGGED.fullmatch, tokens), share=0.65)
    return "tagged" if is_tagged and (len(tokens) > 1 or tokens[0].rpartition("/")[2].isupper()) else "text"


def _is_conll_row(row: list[str], tabbed: bool) -> bool:
    if len(row) < 7 or not _CONLL_ID.fullmatch(row[0]):
        return False
    return (tabbed or len(row) == 10) and (row[6].isdecimal() or "_" in row)


def _has_trees(texts: list[str]) -> bool:
    first = next((index for index, text in enumerate(texts) if text.startswith("(")), None)
    if first is None or first > _MAX_TITLE_LINES:
        return False
    texts = texts[first:]
    opens = any(map(_TREE_START.match, texts)) or (
        _TREE_LINE.match(texts[0]) and any(re.match(r"\(\w", text) for text in texts)
    )
    return bool(opens) and _most(text.startswith("(") or text.endswith(")") for text in texts)


def _most(tests: Iterable[object], share: float = 0.5) -> bool:
    results = [bool(test) for test in tests]
    return any(results) and sum(results) >= share * len(results)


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
