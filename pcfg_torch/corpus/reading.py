"""Streaming sentences from any source, in any format."""

import logging
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

from pcfg_torch.corpus.cleaning import Cleaning, clean_annotation, clean_words, kept_words
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.corpus.formats import find_format
from pcfg_torch.corpus.formats.discontinuous import DISCONTINUOUS
from pcfg_torch.corpus.formats.file import Notes, attempt
from pcfg_torch.corpus.formats.judging import Context
from pcfg_torch.corpus.formats.partial import as_partial
from pcfg_torch.corpus.opening import Opener
from pcfg_torch.corpus.punctuation import Marks
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import Source, is_typed, source_name
from pcfg_torch.corpus.tokenizing import Line, split_lines, warn_if_untokenized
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
    split_sentences: bool = False,
    vocabulary: Container[str] | None = None,
    annotated: bool = False,
    partial: bool = False,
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
        column: the column of a CSV, TSV or JSON table that holds the sentences. The others go in `Sentence.columns`.
        split_sentences: take plain text for running text, and cut it into sentences and words with `offsets`.
        vocabulary: a model's words, which settle a file that could be text or annotated.
        annotated: take such a file for annotated, where text would be of no use.
        partial: trees are not whole, and lines of text may have some brackets among their words.
        dependencies: dependency files of the same sentences, whose heads are joined to them.
        skip_bad: skip malformed sentences, and do not stop at the first.
        keep_empty: also yield blank lines of text and sentences with no word left, to align output.
        counts: filled in while reading. Without it, skipped sentences are logged as a warning.
    """
    format = None if format == "auto" else format
    if format is not None:
        find_format(format)
    tally, notes = ReadCounts() if counts is None else counts, Notes()
    context = Context(knows=_knowing(vocabulary, cleaning), annotated=annotated, partial=partial)
    opener = Opener(format, encoding, column, context, max_depth, notes)
    items: Iterable[Sentence | InputError] = opener.read(source)
    tokenizer, rest = cleaning.tokenize if cleaning else None, cleaning
    if partial and split_sentences:
        raise InputError(
            "brackets are given for one sentence a line, so the text cannot be split into sentences"
        )
    if partial:
        items = (
            each
            for item in items
            for each in (attempt(as_partial, item) if isinstance(item, Sentence) else [item])
        )
    if format is None and tokenizer is None:
        items = warn_if_untokenized(items, only_unspaced=split_sentences)
    if split_sentences:
        items = split_lines(items, tokenizer or "words", vocabulary)
        rest = cleaning and cleaning.model_copy(update={"tokenize": None})
    if rest is not None:
        items = (clean_annotation(item, rest) if isinstance(item, Sentence) else item for item in items)
    if dependencies is not None:
        items = _join(
            items, Opener(None, encoding, None, Context(annotated=True), max_depth, notes).read(dependencies)
        )
    found = False
    for item in (marks := Marks(items, 0) if is_typed(source) else Marks(items)):
        if isinstance(item, InputError):
            if not skip_bad:
                raise item
            tally.bad += 1
            tally.first_error = tally.first_error or str(item)
            continue
        if not item.words and not keep_empty:
            tally.too_short += item.tags is not None  # a tree with no words counts; a blank line does not
            continue
        object.__setattr__(item, "marks", marks)  # no one else holds it yet, and a copy is slow
        if type(item.offsets) is Line:  # Text that was not divided keeps none, and lets its line go.
            object.__setattr__(item, "offsets", None)
        if cleaning is not None:
            length = len(kept := kept_words(item, cleaning))
            if length < cleaning.min_length and (length or not keep_empty):
                tally.too_short += 1
                continue
            if cleaning.max_length is not None and length > cleaning.max_length:
                tally.too_long += 1
                continue
        found = found or bool(item.words) or item.tags is not None  # a failed parse is a result too
        tally.sentences += 1
        sentence = item if cleaning is None else clean_words(item, cleaning, kept)
        object.__setattr__(sentence, "cleaning", cleaning)
        yield sentence
    tally.discontinuous += notes.counts[DISCONTINUOUS]
    for note in notes:
        _log.warning("%s", note)
    if not found:
        left_out = f" ({tally})" if tally.bad or tally.too_long or tally.too_short else ""
        raise InputError(f"the corpus is empty: no sentences were found{left_out}", source_name(source))
    if counts is None and tally.bad:
        _log.warning("%s: %s", source_name(source), tally)


def _knowing(vocabulary: Container[str] | None, cleaning: Cleaning | None) -> Callable[[str], bool] | None:
    if vocabulary is None:
        return None
    if cleaning and cleaning.tokenize == "characters":
        return lambda token: all(each in vocabulary for each in token)
    return lambda token: token in vocabulary or token.lower() in vocabulary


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
