"""A word a line, in the layouts of the CoNLL tasks and of taggers' and parsers' output. CoNLL-U has its own file."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from pcfg_torch.corpus.escapes import split_tokens
from pcfg_torch.corpus.formats.file import File, Items, Sample, are_lemmas, most, split_columns
from pcfg_torch.corpus.formats.rows import MANY, Layout, cells, is_tree_part, paragraph, read_rows
from pcfg_torch.corpus.sentence import Sentence

_is_chunk_tag = re.compile(r"O|[BIESLU]-\S+").fullmatch
_is_number = re.compile(r"(\d+_)?\d+").fullmatch


def _columns(sample: Sample) -> list[tuple[str, ...]]:
    return list(zip(*(row for row in sample.rows if len(row) >= sample.width), strict=False))


def _tag_column(columns: Sequence[Sequence[str]], word: int, end: int) -> int | None:
    """The first column before ``end`` that holds parts of speech or, failing that, chunk tags."""
    chunks = None
    for index in range(word + 1, end):
        column = columns[index]
        if most(column, _is_chunk_tag, 0.9):
            chunks = chunks or index
        elif not most(column, lambda cell: cell in "_-" or is_tree_part(cell), 0.9) and not are_lemmas(
            list(zip(columns[word], column, strict=True))
        ):
            return index
    return chunks


def has_chunks(sample: Sample) -> bool:
    """Whether some column holds chunks or brackets, which no text does. An ``E-mail`` is no chunk."""
    return sample.first.startswith("-DOCSTART-") or any(
        most(column, lambda cell: _is_chunk_tag(cell) or is_tree_part(cell), 0.8)
        and any(
            re.match(r"[BI]-[A-Z]{2}|\(\w", cell) or (cell[1:2] == "-" and "O" in column) for cell in column
        )
        for column in _columns(sample)[1:8]
        if len(sample.texts) > 1
    )


def is_columns(sample: Sample) -> bool:
    """Between spaces these might be short sentences, but for tags in capitals or a full stop that starts a row."""
    is_even = most(sample.rows, lambda row: len(row) == sample.width and " " not in "".join(row), 0.8)
    if not is_even or (not sample.tabbed and (len(sample.rows) < 3 or sample.width > 6)):
        return has_chunks(sample)
    columns = _columns(sample)
    tag = _tag_column(columns, 0, sample.width)
    words, tags = columns[0], columns[tag or 0]
    are_few = sample.tabbed and (len(columns) > 2 or 2 * len(set(tags)) <= len(set(words)))
    are_capitals = most(tags, lambda each: each.isupper() and each != "I") and not most(
        words, str.isupper, 0.9
    )
    has_stops = not {*".,。"}.isdisjoint(words) and any(map(str.isalpha, words))
    return bool(tag and (are_few or are_capitals)) or has_stops or has_chunks(sample)


def read_columns(file: File) -> Items:
    columns, width = _columns(file.sample), max(1, file.sample.width)
    tag = _tag_column(columns, 0, len(columns))
    # Clauses, names and roles are bracketed in the same way, but only a parse has such phrases.
    tree = next(
        (i for i, each in enumerate(columns) if i and re.search(r"\([NVP]P[*(]", " ".join(each))), None
    )
    has_roles = any(is_tree_part(cell) for column in columns[2:] for cell in column)  # a column for each verb
    widths = range(max(tag or 1, tree or 1) + 1, MANY) if has_roles else range(width, width + 1)
    return read_rows(file, Layout("the word first", widths, (0, tag, None, None, tree)))


def is_dependencies(sample: Sample) -> bool:
    rows = [row for row in sample.rows if len(row) in (3, 4) and re.fullmatch(r" *\d[\d.E+]*", row[2])]
    is_rooted = any(row[2] == "0" and row[1].isalnum() for row in rows)
    return 2 * len(rows) >= len(sample.rows) and (sample.tabbed or (is_rooted and len(rows) > 1))


def read_dependencies(file: File) -> Items:
    if file.sample.width == 2:
        return read_columns(file)
    return read_rows(file, Layout("word, tag, head and perhaps relation", range(3, 5), (0, 1, 2, 3)))


def format_dependencies(sentence: Sentence) -> str:
    if sentence.heads is None and sentence.words:
        raise sentence.error("this sentence has no heads to write as dependencies; choose another format")
    columns = (sentence.words, sentence.tags, sentence.heads)
    return paragraph(zip(*(cells(column, len(sentence), spaces=True) for column in columns), strict=True))


def is_numbered(sample: Sample) -> bool:
    numbers = [int(row[0][:9]) for row in sample.rows if row[0].isdecimal() and len(row) > 2]
    counts_up = most(list(pairwise(numbers)), lambda pair: pair[1] in (1, pair[0] + 1), 0.8)
    return counts_up and {1, 2} <= set(numbers) and 2 * len(numbers) > len(sample.rows)


def read_numbered(file: File) -> Items:
    """Number and word, then whichever columns look like tags and heads, and relations after the heads."""
    columns = _columns(file.sample)
    head = next((i for i in range(2, len(columns)) if most(columns[i], str.isdecimal, 0.7)), None)
    places = (1, _tag_column(columns, 1, head or len(columns)), head, head and head + 1)
    fewest = max(1, *(place or 0 for place in places[:3])) + 1
    return read_rows(file, Layout("number, word and more", range(fewest, MANY), places, 0))


def _fits(sample: Sample, width: int, test: Callable[[list[str]], object]) -> bool:
    def fits(row: list[str]) -> object:
        is_wide = len(row) >= width and (sample.tabbed or "_" in row)
        return is_wide and _is_number(row[0]) and not row[6].isdecimal() and test(row)

    return "global.columns" not in sample.first and most(
        [row for row in sample.rows if row[0][0] != "#"], fits
    )


def is_conll2008(sample: Sample) -> bool:
    return _fits(sample, 11, lambda row: row[8].isdecimal() and row[9] != "_" and not row[9].isdecimal())


def read_conll2008(file: File) -> Items:
    """Heads are between the split forms, in which a hyphenated word is several, with tags of their own."""

    def tagged(line: str) -> str:
        row = split_columns(line.strip())
        if len(row) > 7 and row[1] == row[5] and row[3] != "_":
            row[7] = row[3]
        return "\t".join(row)

    return read_rows(file.rewritten(tagged), Layout("CoNLL-2008", range(10, MANY), (5, 7, 8, 9), 0))


def is_conll2009(sample: Sample) -> bool:
    return _fits(sample, 12, lambda row: all(head.isdecimal() or head == "_" for head in row[8:10]))


def read_conll2009(file: File) -> Items:
    """Each gold column is followed by a predicted one, which fills its blanks."""

    def filled(line: str) -> str:
        row = split_columns(line.strip())
        for gold in (4, 8, 10) if len(row) > 11 else ():
            row[gold] = row[gold + (row[gold] == "_")]
        return "\t".join(row)

    return read_rows(file.rewritten(filled), Layout("CoNLL-2009", range(12, MANY), (1, 4, 8, 10), 0))


def is_conll2012(sample: Sample) -> bool:
    rows = [row for row in sample.rows if row[0][0] != "#"]
    has_parse = any("(" in part and is_tree_part(part) for row in rows for part in row[5:6])
    return (has_parse or sample.first.startswith("#begin document")) and most(
        rows, lambda row: len(row) > 3 and (row[1] + row[2]).isdecimal()
    )


def read_conll2012(file: File) -> Items:
    """OntoNotes, as the tasks of 2011 and 2012 gave it."""

    def spaced(line: str) -> str:
        row = [] if line.startswith("#") else split_tokens(line)
        if row[3:4] == ["[WORD]"]:
            raise file.error("this is a skeleton, with no words; make the _conll files from OntoNotes first")
        return " ".join(row[:6])

    tag = 4 if any(cell.isupper() for row in file.sample.rows for cell in row[4:5]) else None
    layout = Layout("document, part, number, word, tag and parse", range(4, 7), (3, tag, None, None, 5))
    return read_rows(file.rewritten(spaced), layout)
