"""Streaming sentences from any source, in any format."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path

from pcfg_torch.corpus.brackets import is_comment, read_brackets
from pcfg_torch.corpus.cleaning import Cleaning, clean_annotation, clean_words, kept_words
from pcfg_torch.corpus.dependencies import read_columns, read_conllu
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.corpus.formats import SUFFIX_FORMATS, check_format, detect_format
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import Source, display_name, find_files, format_suffix, not_text, read_lines
from pcfg_torch.corpus.text import read_tagged, read_text
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.errors import InputError

_log = logging.getLogger(__name__)

_DETECTION_LINES = 40
_DEFAULT_CLEANING = Cleaning()
_READERS = {"conllu": read_conllu, "dependencies": read_columns, "tagged": read_tagged, "text": read_text}


@dataclass
class ReadCounts:
    """What `read` has yielded and left out so far."""

    sentences: int = 0
    too_short: int = 0
    too_long: int = 0
    bad: int = 0
    first_error: str | None = None

    def __str__(self) -> str:
        parts = [f"{self.sentences:,} sentence{'' if self.sentences == 1 else 's'}"]
        if self.too_short:
            parts.append(f"left out {self.too_short:,} under min_length")
        if self.too_long:
            parts.append(f"left out {self.too_long:,} over max_length")
        if self.bad:
            parts.append(f"skipped {self.bad:,} bad (the first: {self.first_error})")
        return "; ".join(parts)


def read(
    source: Source,
    cleaning: Cleaning | None = _DEFAULT_CLEANING,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    dependencies: Source | None = None,
    skip_bad: bool = False,
    keep_empty: bool = False,
    max_depth: int = MAX_DEPTH,
    counts: ReadCounts | None = None,
) -> Iterator[Sentence]:
    """Stream the sentences of a file, folder, glob, range (``wsj_{0001..0159}.mrg``), list or ``-``.

    Args:
        cleaning: by default, empty elements and function tags go. None gives trees as they are written.
        format: ``brackets``, ``conllu``, ``dependencies``, ``tagged`` or ``text``; else each file's own.
        dependencies: dependency files of the same sentences, whose heads are joined to them.
        skip_bad: skip malformed sentences, and do not stop at the first.
        keep_empty: also yield blank lines of text and sentences with no word left, to align output.
        counts: filled in while reading. Without it, skipped sentences are logged as a warning.
    """
    if format not in (None, "auto"):
        check_format(format or "")
    tally = ReadCounts() if counts is None else counts
    items = _read_source(source, None if format == "auto" else format, encoding, max_depth)
    if cleaning is not None:
        items = (clean_annotation(item, cleaning) if isinstance(item, Sentence) else item for item in items)
    if dependencies is not None:
        items = _join(items, _read_source(dependencies, None, encoding, max_depth))
    found = False
    for item in items:
        if isinstance(item, InputError):
            if not skip_bad:
                raise item
            tally.bad += 1
            tally.first_error = tally.first_error or str(item)
            continue
        if not item.words and not keep_empty:
            tally.too_short += item.tags is not None  # a tree with no words counts; a blank line does not
            continue
        if cleaning is not None:
            length = len(kept_words(item, cleaning))
            if length < cleaning.min_length and (length or not keep_empty):
                tally.too_short += 1
                continue
            if cleaning.max_length is not None and length > cleaning.max_length:
                tally.too_long += 1
                continue
        found = found or bool(item.words)
        tally.sentences += 1
        yield item if cleaning is None else clean_words(item, cleaning)
    if not found:
        left_out = f" ({tally})" if tally.bad or tally.too_long or tally.too_short else ""
        raise InputError(f"the corpus is empty: no sentences were found{left_out}", source_name(source))
    if counts is None and tally.bad:
        _log.warning("%s: %s", source_name(source), tally)


def _parts(source: Source) -> Sequence[str | os.PathLike[str]]:
    return [source] if isinstance(source, str | os.PathLike) else source


def source_name(source: Source) -> str:
    return ", ".join(map(display_name, _parts(source)))


def _read_source(
    source: Source, format: str | None, encoding: str, max_depth: int
) -> Iterator[Sentence | InputError]:
    parts = _parts(source)
    # Find every file first, so that a missing one is reported before any work is done.
    for part, files in [(part, find_files(part)) for part in parts]:
        is_treebank = Path(part).is_dir() and any(format_suffix(file) in SUFFIX_FORMATS for file in files)
        for file in files:
            file_format, lines = _open(file, format, encoding)
            name = display_name(file)
            if file_format == "brackets":
                yield from read_brackets(lines, name, max_depth)
            elif file_format == "text" and is_treebank and format is None:
                _log.warning("%s: not read, as it is plain text in a folder of trees", name)
            else:
                yield from _READERS[file_format](lines, name)


def _open(file: Path, format: str | None, encoding: str) -> tuple[str, Iterable[str]]:
    lines = read_lines(file, encoding)
    head: list[str] = []
    informative = 0
    for line in lines:
        head.append(line)
        if "\0" in line:
            raise not_text(display_name(file), encoding, len(head))
        informative += not line.isspace() and not is_comment(line)
        if format or informative >= _DETECTION_LINES or len(head) >= 100 * _DETECTION_LINES:
            break
    if format is None:
        format = detect_format(head)
        # Nothing shows a structure, so the file is too damaged to tell or really is text.
        if format == "text":
            format = SUFFIX_FORMATS.get(format_suffix(file), format)
    return format, chain(head, lines)


def _join(
    sentences: Iterable[Sentence | InputError], dependencies: Iterable[Sentence | InputError]
) -> Iterator[Sentence | InputError]:
    """Give each sentence the heads of the dependency tree in the same place."""
    sentences = (item for item in sentences if isinstance(item, InputError) or item.words)
    for number, (sentence, other) in enumerate(zip_longest(sentences, dependencies), 1):
        if isinstance(sentence, InputError) or isinstance(other, InputError):
            yield sentence if isinstance(sentence, InputError) else other
        elif other is None:
            raise sentence.error(f"sentence {number:,} has no partner: the dependency files end before it")
        elif sentence is None:
            raise other.error(f"dependency tree {number:,} has no partner: the corpus ends before it")
        elif other.heads is None:
            raise other.error("these sentences have no heads; dependencies must be CoNLL-U or three columns")
        elif difference := word_difference(sentence, other):
            raise sentence.error(
                f"the dependency tree at {other.file}, line {other.line} differs: {difference}"
            )
        else:
            yield replace(
                sentence, tags=sentence.tags or other.tags, heads=other.heads, relations=other.relations
            )


def word_difference(first: Sentence, second: Sentence) -> str | None:
    """Where two sentences' words first differ, if they do."""
    if first.words != second.words:
        for number, (word, other) in enumerate(zip(first.words, second.words, strict=False), 1):
            if plain_brackets(word) != plain_brackets(other):
                return f"word {number} is {word!r} against {other!r}"
    return None if len(first) == len(second) else f"{len(first)} words against {len(second)}"
