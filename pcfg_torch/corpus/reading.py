"""Streaming sentences from any source, in any format."""

import logging
import os
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path

from pcfg_torch.corpus.cleaning import Cleaning, clean_annotation, clean_words, kept_words
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.corpus.formats import SUFFIX_FORMATS, detect_format, find_format
from pcfg_torch.corpus.formats.discontinuous import DISCONTINUOUS
from pcfg_torch.corpus.formats.file import SAMPLE_LINES, File, Items, Notes, Sample, is_comment
from pcfg_torch.corpus.formats.text import read_guessed_text
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import (
    STDIN,
    Source,
    display_name,
    find_files,
    format_suffix,
    not_text,
    read_lines,
)
from pcfg_torch.corpus.tokenizing import warn_if_untokenized
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.errors import InputError

_log = logging.getLogger(__name__)

_DEFAULT_CLEANING = Cleaning()


@dataclass
class ReadCounts:
    """What `read` has yielded and left out so far."""

    sentences: int = 0
    too_short: int = 0
    too_long: int = 0
    bad: int = 0
    first_error: str | None = None
    discontinuous: int = 0  # phrases that were made continuous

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
    column: str | None = None,
    vocabulary: Container[str] | None = None,
    dependencies: Source | None = None,
    skip_bad: bool = False,
    keep_empty: bool = False,
    max_depth: int = MAX_DEPTH,
    counts: ReadCounts | None = None,
) -> Iterator[Sentence]:
    """Stream the sentences of a file, folder, glob, range (``wsj_{0001..0159}.mrg``), list or ``-``.

    Args:
        cleaning: by default, empty elements and function tags go. None gives trees as they are written.
        format: a name in `formats.FORMATS`, such as ``brackets`` or ``text``; by default each file's own.
        dependencies: dependency files of the same sentences, whose heads are joined to them.
        skip_bad: skip malformed sentences, and do not stop at the first.
        keep_empty: also yield blank lines of text and sentences with no word left, to align output.
        counts: filled in while reading. Without it, skipped sentences are logged as a warning.
    """
    format = None if format == "auto" else format
    if format is not None:
        find_format(format)
    tally, notes = ReadCounts() if counts is None else counts, Notes()
    items: Iterable[Sentence | InputError] = _read_source(source, format, encoding, max_depth, notes)
    if format is None and not (cleaning and cleaning.tokenize):
        items = warn_if_untokenized(items)
    if cleaning is not None:
        items = (clean_annotation(item, cleaning) if isinstance(item, Sentence) else item for item in items)
    if dependencies is not None:
        items = _join(items, _read_source(dependencies, None, encoding, max_depth, notes))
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
        found = found or bool(item.words) or item.tags is not None  # a failed parse is a result too
        tally.sentences += 1
        yield item if cleaning is None else clean_words(item, cleaning)
    tally.discontinuous += notes.counts[DISCONTINUOUS]
    for note in notes:
        _log.warning("%s", note)
    if not found:
        left_out = f" ({tally})" if tally.bad or tally.too_long or tally.too_short else ""
        raise InputError(f"the corpus is empty: no sentences were found{left_out}", source_name(source))
    if counts is None and tally.bad:
        _log.warning("%s: %s", source_name(source), tally)


def _parts(source: Source) -> Sequence[str | os.PathLike[str]]:
    return [source] if isinstance(source, str | os.PathLike) else source


def source_name(source: Source) -> str:
    return ", ".join(map(display_name, _parts(source)))


def _read_source(source: Source, format: str | None, encoding: str, max_depth: int, notes: Notes) -> Items:
    # Find every file first, so that a missing one is reported before any work is done.
    for part, paths in [(part, find_files(part)) for part in _parts(source)]:
        is_treebank = Path(part).is_dir() and any(format_suffix(path) in SUFFIX_FORMATS for path in paths)
        for path in paths:
            lines = read_lines(path, encoding)
            typed = str(path) == STDIN and sys.stdin.isatty()
            head = _head(
                lines, 1 if typed or format == "text" else SAMPLE_LINES, display_name(path), encoding
            )
            file = File(display_name(path), chain(head, lines), Sample(head), max_depth, notes)
            name = format or detect_format(file.sample)
            if name == "text" and format is None:  # the file is too damaged to tell, or really is text
                name = SUFFIX_FORMATS.get(format_suffix(path), name)
            if name != "text" or format is not None:
                yield from find_format(name).read(file)
            elif is_treebank:
                _log.warning("%s: not read, as it is plain text in a folder of trees", file.name)
            else:
                yield from read_guessed_text(file)


def _head(lines: Iterator[str], wanted: int, name: str, encoding: str) -> list[str]:
    """The first lines, up to the one that makes ``wanted`` lines of data."""
    head: list[str] = []
    for line in lines:
        head.append(line)
        if "\0" in line:
            raise not_text(name, encoding, len(head))
        wanted -= not line.isspace() and not is_comment(line)
        if not wanted or len(head) >= 100 * SAMPLE_LINES:
            break
    return head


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
