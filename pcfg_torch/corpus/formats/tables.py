"""Tables as spreadsheets save them, with commas, semicolons or tabs, of which one column holds the sentences."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pcfg_torch.corpus.formats.file import File, Sample, most
from pcfg_torch.errors import InputError
from pcfg_torch.spelling import suggestion

Record = tuple[int, str, dict[str, str]]  # a row's line, its sentence, and its other cells

_DELIMITERS = "\t;,"
_named_delimiter = re.compile(r'"?sep=(.)"?[\s,;]*').fullmatch
_USUAL = "id|index|item|cond|condition|sent|sentence|text|sequence|word|token|form|lemma|tag|pos|label|tree"
_is_usual_name = re.compile(rf"(.*[ _.])?({_USUAL})s?\d?", re.IGNORECASE).fullmatch


def _split(sample: Sample, delimiter: str) -> list[list[str]]:
    lines = (line[:100_000] for line in sample.lines if not (line.startswith("# ") or _named_delimiter(line)))
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows += (row for row in csv.reader(lines, delimiter=delimiter) if "".join(row).strip())
    return rows


def _is_header(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is of names, one of them a usual one, that do not recur beneath it."""
    names = [cell.strip() for cell in rows[0]]
    cells = [pair for row in rows[1:] if row != rows[0] for pair in zip(names, row, strict=False)]
    are_names = all(re.fullmatch(r"((?!\d)\w\S*( \S+){0,2})?", name) for name in names)
    return are_names and any(map(_is_usual_name, names)) and not any(a and a == b for a, b in cells)


def first_row(sample: Sample, named: bool = False) -> list[str]:
    """The first row, if the sample is a table of several columns. With ``named``, only if that is a header."""
    for delimiter in (each for each in _DELIMITERS if each in "".join(sample.data[:5])):
        rows = _split(sample, delimiter)
        title = next((index for index, row in enumerate(rows[:5]) if sum(map(bool, row)) > 1), len(rows))
        if len(rows := rows[title:]) < 2:
            continue
        names = [cell.strip() for cell in rows[0]]
        is_even = most(list(map(len, rows)), len(names).__eq__, 0.6)
        # Prose has commas too, but beside a space or within a number.
        is_tight = names == rows[0] and not all(re.match(r"\d{3}\b", name) for name in names[1:])
        is_table = is_even and (delimiter == "\t" or is_tight)
        if _is_header(rows) and (is_table or sum(bool(_is_usual_name(name)) for name in names) > 1):
            return names
        if is_table and not (named or title) and (delimiter == "\t" or len(rows) * len(names) > 4):
            return names
    return []


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:20] if name)


def choose_a_column(names: Sequence[str]) -> str:
    return (
        f"this is a table, with the columns {_listed(names)}; name the one that holds the sentences with "
        "--column (data.column in a config), or give its number if there is no header"
    )


def _rows(file: File, lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row that has anything in it, with its first line."""
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    rows, start, problem = [], 1, None
    try:
        for row in reader:
            rows.append((start, row))
            start = reader.line_num + 1
    except csv.Error as error:
        problem = error
    # Programs write TSV with no quoting. Then every line is a row, and a quotation mark is itself.
    tabs = {line.count("\t") for line in lines if line.strip()}
    if delimiter == "\t" and len(tabs) == 1 and (problem or (len(rows) < len(lines) and tabs != {0})):
        rows = [(number, line.rstrip("\n").split("\t")) for number, line in enumerate(lines, 1)]
    elif problem:
        advice = 'a cell that starts with " must end with it, with any " inside it doubled'
        raise file.error(f"not a table ({problem}); {advice}", start)
    return [(number, [cell.strip() for cell in row]) for number, row in rows if "".join(row).strip()]


def records(file: File, column: str) -> Iterator[Record | InputError]:
    """A header may follow a title. A number that is no column's name counts the columns of a table with no header."""
    lines = list(file.lines)
    heads = {each: _split(file.sample, each)[:5] for each in _DELIMITERS}
    spellings = [cell.strip() for rows in heads.values() for row in rows[:1] for cell in row]
    column = next(
        (each for each in spellings if each.lower() == column.lower() and column not in spellings), column
    )

    def width(delimiter: str) -> tuple[bool, int]:
        rows = heads[delimiter] or [[]]
        named = [row for row in rows if column in map(str.strip, row)]
        return bool(named), len(named[0]) if named else len(rows[-1]) * (len(rows[0]) > 1)

    delimiter = max(_DELIMITERS, key=width)
    if found := _named_delimiter(file.sample.first):
        delimiter, lines[next(index for index, line in enumerate(lines) if line.strip())] = found[1], "\n"
    if not (rows := _rows(file, lines, delimiter)):
        return
    top = next((i for i, (_, row) in enumerate(rows[:10]) if column in row or sum(map(bool, row)) > 1), 0)
    number, header = rows[top]
    if header.count(column) > 1:
        raise file.error(f"several columns are named {column!r}; rename all but one", number)
    if column in header:
        place, rows = header.index(column), [row for row in rows[top:] if row[1] != header]
    elif (
        column.isdecimal()
        and 0 < int(column[:9]) <= len(header)
        and not _is_header([r for _, r in rows[top:]])
    ):
        place, header = int(column) - 1, [""] * len(header)
    else:
        hint = suggestion(column, header)
        raise file.error(f"there is no column {column!r}; the first row has {_listed(header)}.{hint}", number)
    names = {
        index: name if name and header.index(name) == index else f"{name or 'column'}_{index + 1}"
        for index, name in enumerate(header)
        if index != place and (name or any(row[index : index + 1] not in ([], [""]) for _, row in rows))
    }
    for number, row in rows:
        if len(row) <= place or any(row[len(header) :]):
            message = (
                f"expected {len(header)} cells, and found {len(row)}; quote any cell that holds {delimiter!r}"
            )
            yield file.error(message, number)
        else:
            cells = row + [""] * len(header)
            yield number, row[place], {name: cells[index] for index, name in names.items()}
