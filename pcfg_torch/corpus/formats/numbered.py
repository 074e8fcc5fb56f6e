"""Numbered words in columns: the CoNLL tasks of 2008 and 2009, and the shorter tables that parsers print."""

import re
from collections.abc import Callable, Sequence

from pcfg_torch.corpus.formats.file import File, Items, Sample, most, split_columns
from pcfg_torch.corpus.formats.rows import Rows, headed_sentence, read_paragraphs, tag_column
from pcfg_torch.corpus.sentence import Sentence

Pick = Callable[[list[str]], Sequence[str]]  # a row's word, tag, head and relation

is_number = re.compile(r"\d+([-.]\d+)?").fullmatch  # of a word, a range of words or an empty node
_is_no_word = re.compile(r"\d+[-.][1-9]\d*").fullmatch  # 1.0 is a spreadsheet's word 1, not an empty node


def word_rows(
    file: File, rows: Rows, fewest: int, at_most: float, name: str
) -> tuple[list[list[str]], list[int]]:
    """The fields of each word, and its line."""
    table: list[list[str]] = []
    numbers = []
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
        elif not _is_no_word(fields[0]):
            raise file.error(
                f"expected word number {len(table) + 1}, not {fields[0][:20]!r}; "
                "number the words from 1 and put a blank line between sentences",
                number,
            )
    return table, numbers


def _read(file: File, name: str, width: int, pick: Pick) -> Items:
    def sentence(file: File, rows: Rows) -> Sentence | None:
        table, numbers = word_rows(file, rows, width, float("inf"), name)
        if len(set(map(len, table))) > 1:
            file.note(
                "Sentences whose rows differ in length, so a column may be shifted", table[0][1], numbers[0]
            )
        return headed_sentence(file, numbers, *zip(*map(pick, table), strict=True)) if table else None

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
        file, "CoNLL-2008", 10, lambda r: (r[5], _either(r[3] if r[1] == r[5] else "_", r[7]), *r[8:10])
    )


def is_conll2009(sample: Sample) -> bool:
    return _fits(sample, 12, lambda row: all(head.isdecimal() or head == "_" for head in row[8:10]))


def read_conll2009(file: File) -> Items:
    return _read(file, "CoNLL-2009", 12, lambda r: (r[1], *(_either(r[i], r[i + 1]) for i in (4, 8, 10))))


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
    return _read(file, "this table", max(width, 2), lambda row: [row[i] if i else "_" for i in places])
