"""A word and then its annotation on each line, as in the CoNLL tasks of 2000 to 2005 and in taggers' output."""

import re
from functools import partial

from pcfg_torch.corpus.formats.file import File, Items, Sample, are_lemmas, most, split_columns
from pcfg_torch.corpus.formats.rows import (
    Rows,
    checked_words,
    is_chunk_tag,
    is_tree_part,
    optional,
    read_paragraphs,
    tag_column,
    tree_of,
)
from pcfg_torch.corpus.sentence import Sentence

_DOCUMENT = "-DOCSTART-"
_LONGEST = 500


def _word_rows(sample: Sample) -> list[list[str]]:
    return [row for row in sample.rows if row[0] != _DOCUMENT]


def _width(rows: list[list[str]]) -> int:
    """How many columns most rows have, at least."""
    return sorted(map(len, rows))[(len(rows) - 1) // 2] if rows else 0


def has_columns(sample: Sample) -> bool:
    return _has_chunks(sample) or _has_tags(sample)


def _has_chunks(sample: Sample) -> bool:
    """Whether some column holds chunks or brackets, which no text does."""
    if sample.first.startswith(_DOCUMENT):
        return True
    rows = _word_rows(sample)
    for index in range(1, min(_width(rows), 8)):
        column = [row[index] if len(row) > index else "" for row in rows]
        if most(column, lambda cell: is_chunk_tag(cell) or is_tree_part(cell), 0.8):
            return any(len(cell) > 2 for cell in column) or len(rows) > 4
    return False


def _has_tags(sample: Sample) -> bool:
    rows = _word_rows(sample)
    width = _width(rows)
    if len(rows) < 3 or not 2 <= width <= 6 or not most(rows, lambda row: len(row) == width, 0.8):
        return False
    rows = [row for row in rows if len(row) == width]
    index = tag_column(rows, 0, width)
    if index is None or not most(rows, lambda row: " " not in "".join(row).strip(), 0.8):
        return False
    tags = [row[index] for row in rows]
    if sample.tabbed and any(are_lemmas([(row[0], row[other]) for row in rows]) for other in range(1, width)):
        return True
    if not most(tags, str.isupper):
        return False
    # Between spaces these might be very short sentences, unless the words and the tags are unlike throughout.
    return sample.tabbed or (
        not any(map(str.islower, tags))
        and most(rows, lambda row: not row[0].isupper())
        and most(tags, lambda tag: len(tag) > 1)
        and len(set(tags)) > 2
    )


def read_columns(file: File) -> Items:
    rows = _word_rows(file.sample)
    width = _width(rows)
    tag = 1 if width == 2 and not are_lemmas([row for row in rows if row[1:]]) else tag_column(rows, 0, width)
    # Clauses, names and roles are bracketed in the same way, but only a parse has such phrases.
    trees = [i for row in rows for i, cell in enumerate(row) if i and re.match(r"\(.*\([NVP]P[*(]", cell)]
    has_roles = any(is_tree_part(cell) for row in rows for cell in row[2:])  # a column for each verb
    needed = max(2, (tag or 0) + 1, *(index + 1 for index in trees[:1])) if has_roles else width
    return read_paragraphs(file, partial(_sentence, needed=needed, tag=tag, tree=trees[0] if trees else None))


def _is_comment(text: str) -> bool:
    """``#`` is also a word, and starts a hashtag."""
    fields = split_columns(text)[1:]
    is_prose = "=" in fields or not any(is_chunk_tag(last) or not last.islower() for last in fields[-1:])
    return text.startswith(_DOCUMENT) or ("\t" not in text and is_prose)


def _sentence(file: File, rows: Rows, needed: int, tag: int | None, tree: int | None) -> Sentence | None:
    rows = [(n, text) for n, text in rows if not (text.startswith(("#", _DOCUMENT)) and _is_comment(text))]
    if not rows:
        return None
    table, numbers = [split_columns(text) for _, text in rows], [number for number, _ in rows]
    width = max(needed, _width(table))
    for fields, number in zip(table, numbers, strict=True):
        if len(fields) != width:
            raise file.error(
                f"expected {width} columns, the word first, and found {len(fields)}; "
                "is the file truncated? For plain text give --format text",
                number,
            )
    if len(table) > _LONGEST:
        file.note(f"Sentences of over {_LONGEST} words, which may lack blank lines", table[0][0], numbers[0])
    columns = list(zip(*table, strict=True))
    words, tags = checked_words(file, columns[0], numbers), None if tag is None else optional(columns[tag])
    if tree is not None and tags:
        return Sentence.from_tree(
            tree_of(file, words, tags, columns[tree], numbers), None, file.name, numbers[0]
        )
    return Sentence(words, tags, file=file.name, line=numbers[0])
