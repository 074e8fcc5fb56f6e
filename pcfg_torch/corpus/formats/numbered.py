"""Numbered words in columns: the CoNLL tasks of 2008 and 2009, and the shorter tables that parsers print."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from pcfg_torch.corpus.formats.file import File, Items, Sample, most, split_columns
from pcfg_torch.corpus.formats.rows import (
    Rows,
    checked_heads,
    checked_words,
    optional,
    read_paragraphs,
    tag_column,
)
from pcfg_torch.corpus.punctuation import is_punctuation
from pcfg_torch.corpus.sentence import Sentence

Pick = Callable[[list[str]], tuple[str, str, str, str]]  # a row's word, tag, head and relation

is_number = re.compile(r"\d+([-.]\d+)?").fullmatch  # of a word, a range of words or an empty node


def word_rows(
    file: File, rows: Rows, fewest: int, at_most: float, name: str
) -> tuple[list[list[str]], list[int]]:
    """The fields of each word, and its line."""
    table, numbers = [], []
    for number, text in rows:
        if text[0] == "#":
            continue
        fields = split_columns(text)
        if not fewest <= len(fields) <= at_most:
            raise file.error(
                f"{name} needs {fewest} tab-separated columns, not {len(fields)}; is the file truncated?",
                number,
            )
        if fields[0].rpartition("_")[2] == str(len(table) + 1):  # TIGER's 7_1 is word 1 of sentence 7
            table.append(fields)
            numbers.append(number)
        elif fields[0].isdecimal() or not is_number(fields[0]):
            raise file.error(
                f"expected word number {len(table) + 1}, not {fields[0][:20]!r}; "
                "number the words from 1 and put a blank line between sentences",
                number,
            )
    return table, numbers


def some_heads(
    file: File, words: Sequence[str], column: Sequence[str], numbers: list[int]
) -> tuple[int, ...] | None:
    """Heads from a column that may have blanks. Punctuation with none depends on the root word."""
    if "_" not in column or column.count("_") == len(column):
        return checked_heads(file, column, numbers)
    headless = [index for index, head in enumerate(column) if head == "_"]
    if "0" not in column or not all(is_punctuation(words[index]) for index in headless):
        file.note(
            "Sentences read without heads, as some of their words have none",
            words[headless[0]],
            numbers[headless[0]],
        )
        return None
    for index in headless:
        file.note("Punctuation marks with no head, attached to the root word", words[index], numbers[index])
    root = str(column.index("0") + 1)
    return checked_heads(file, [root if head == "_" else head for head in column], numbers)


def _read(file: File, name: str, width: int, pick: Pick) -> Items:
    def sentence(file: File, rows: Rows) -> Sentence | None:
        table, numbers = word_rows(file, rows, width, float("inf"), name)
        if not table:
            return None
        words, tags, heads, relations = zip(*map(pick, table), strict=True)
        return Sentence(
            checked_words(file, words, numbers),
            optional(tags),
            heads=some_heads(file, words, heads, numbers),
            relations=optional(relations),
            file=file.name,
            line=numbers[0],
        )

    return read_paragraphs(file, sentence)


def _either(gold: str, predicted: str) -> str:
    return predicted if gold == "_" else gold


def _fits(sample: Sample, width: int, test: Callable[[list[str]], object]) -> bool:
    def fits(row: list[str]) -> object:
        return (
            len(row) >= width and re.fullmatch(r"(\d+_)?\d+", row[0]) and not row[6].isdecimal() and test(row)
        )

    return most(sample.rows, fits)


def is_conll2008(sample: Sample) -> bool:
    return _fits(sample, 11, lambda row: row[8].isdecimal() and row[9] != "_" and not row[9].isdecimal())


def read_conll2008(file: File) -> Items:
    """Heads are between the split forms, in which a hyphenated word is several."""
    return _read(
        file,
        "CoNLL-2008",
        10,
        lambda row: (row[5], _either(row[3] if row[1] == row[5] else "_", row[7]), row[8], row[9]),
    )


def is_conll2009(sample: Sample) -> bool:
    return _fits(sample, 12, lambda row: all(head.isdecimal() or head == "_" for head in row[8:10]))


def read_conll2009(file: File) -> Items:
    return _read(
        file,
        "CoNLL-2009",
        12,
        lambda row: (row[1], _either(*row[4:6]), _either(*row[8:10]), _either(*row[10:12])),
    )


def _head_column(rows: list[list[str]], width: int) -> int | None:
    return next((i for i in range(2, width) if most(rows, lambda row, i=i: row[i].isdecimal(), 0.7)), None)  # type: ignore[misc]


def _numbered_rows(sample: Sample) -> tuple[list[list[str]], int]:
    rows = [row for row in sample.rows if row[0].isdecimal() and len(row) > 2]
    width = sorted(map(len, rows))[len(rows) // 2] if rows else 0
    return [row for row in rows if len(row) >= width], width


def is_numbered(sample: Sample) -> bool:
    rows, width = _numbered_rows(sample)
    if 2 * len(rows) <= len(sample.rows) or [row[0] for row in rows[:2]] not in (["1", "2"], ["1", "1"]):
        return False
    if sample.tabbed:
        return most(rows, lambda row: " " not in "".join(row), 0.8)
    head = _head_column(rows, width)
    return head is not None and head > 2 and any(row[head] == "0" for row in rows)


def read_numbered(file: File) -> Items:
    """Number and word, then whichever columns look like tags and heads, and relations after the heads."""
    rows, width = _numbered_rows(file.sample)
    head = _head_column(rows, width)
    places = (1, tag_column(rows, 1, head or width), head, head + 1 if head and head + 1 < width else None)
    return _read(file, "this table", max(width, 2), partial(_at, places))


def _at(places: Sequence[int | None], row: list[str]) -> tuple[str, str, str, str]:
    word, tag, head, relation = ("_" if place is None else row[place] for place in places)
    return word, tag, head, relation
