"""CoNLL-U, and the CoNLL-X of 2006 and 2007. A sentence keeps its lines, so writing it back loses nothing."""

import re
from collections.abc import Sequence
from functools import partial

from pcfg_torch.corpus.escapes import SPACE, escape
from pcfg_torch.corpus.formats.file import File, Items, Sample, most, split_columns
from pcfg_torch.corpus.formats.numbered import is_number, word_rows
from pcfg_torch.corpus.formats.rows import Rows, cells, headed_sentence, optional, paragraph, read_paragraphs
from pcfg_torch.corpus.punctuation import UNIVERSAL_TAGS
from pcfg_torch.corpus.sentence import Sentence

_is_universal = frozenset(UNIVERSAL_TAGS.split()).__contains__
_sentence_id = re.compile(r"#\s*sent_id\s*=?\s*(.*\S)").match
_COLUMNS = 10
_FORM, _UPOS, _XPOS, _HEAD, _RELATION, _ENHANCED = 1, 3, 4, 6, 7, 8


def is_conllu(sample: Sample) -> bool:
    def fits(row: list[str]) -> bool:
        if len(row) < 8 or not is_number(row[0]):
            return False
        if sample.tabbed:
            return row[_HEAD].isdecimal() or row[_HEAD] == "_" or (len(row) == _COLUMNS and "_" in row)
        return len(row) == _COLUMNS and (row[_HEAD].isdecimal() or "_" in row)

    return most(sample.rows, fits)


def read_conllu(file: File) -> Items:
    """Multiword ranges and empty nodes are not words. A whole file may lack the last two columns, or add some."""
    widths = sorted(len(row) for row in file.sample.rows if is_number(row[0])) or [_COLUMNS]
    usual = widths[len(widths) // 2]
    fewest, at_most = usual if usual in (8, 9) else _COLUMNS, float("inf") if usual > _COLUMNS else _COLUMNS
    return read_paragraphs(file, partial(_sentence, fewest=fewest, at_most=at_most))


def _sentence(file: File, rows: Rows, fewest: int = 8, at_most: float = float("inf")) -> Sentence | None:
    table, numbers = word_rows(file, rows, fewest, at_most, "CoNLL-U")
    if not table:
        return None
    _, words, _, upos, xpos, _, heads, relations, *_ = zip(*table, strict=False)
    tags, specific = (upos, optional(xpos)) if optional(upos) else (xpos, None)
    lines = tuple([text for _, text in rows])
    names = [found[1] for text in lines if text[0] == "#" and (found := _sentence_id(text))]
    name = names[-1] if names else None
    return headed_sentence(file, numbers, words, tags, heads, relations, xpos=specific, id=name, conllu=lines)


def format_conllu(sentence: Sentence) -> str:
    if not sentence.words:
        return "\n"
    source = sentence.original or sentence
    kept = sentence.kept or range(len(sentence))
    lines = source.conllu or ()
    as_read = _sentence(File("", (), Sample(())), list(enumerate(lines)))
    if as_read is None or len(as_read) != len(source):  # the lines, if any, are of other words
        return paragraph(
            _comments([], sentence) + _word_rows(sentence, [["_"] * _COLUMNS for _ in sentence.words])
        )
    rows = [[text] if text[0] == "#" else [*split_columns(text), "_", "_"][:_COLUMNS] for text in lines]
    comments = _comments([row for row in rows if len(row) == 1], sentence)
    rows = [row for row in rows if len(row) > 1]
    if sentence == as_read:
        return paragraph(comments + rows)
    if (sentence.heads, sentence.relations) != (as_read.heads, as_read.relations) or len(kept) < len(source):
        # The enhanced graph no longer fits.
        rows = [[*row[:_ENHANCED], "_", row[-1]] for row in rows if "." not in row[0]]
    if len(kept) < len(source):
        comments = [row for row in comments if not re.match(r"#\s*text\s*=", row[0])]
        rows = _renumbered(rows, kept)
    _word_rows(sentence, [row for row in rows if row[0].isdecimal()])
    return paragraph(comments + rows)


def _comments(rows: list[list[str]], sentence: Sentence) -> list[list[str]]:
    if not sentence.id or any((found := _sentence_id(row[0])) and found[1] == sentence.id for row in rows):
        return rows
    return [
        [f"# sent_id = {escape(sentence.id, SPACE[1:])}"],
        *(row for row in rows if not _sentence_id(row[0])),
    ]


def _renumbered(rows: list[list[str]], kept: Sequence[int]) -> list[list[str]]:
    """The rows of the kept words, and of the ranges that lost none."""
    numbers = {index + 1: number for number, index in enumerate(kept, 1)}
    renumbered = []
    for row in rows:
        ends = [int(end[:9]) for end in row[0].split("-")]
        if all(end in numbers for end in ends) and numbers[ends[-1]] - numbers[ends[0]] == ends[-1] - ends[0]:
            renumbered.append(["-".join(str(numbers[end]) for end in ends), *row[1:]])
    return renumbered


def _word_rows(sentence: Sentence, rows: list[list[str]]) -> list[list[str]]:
    """Write the sentence's own annotation into its words' rows."""
    relations = sentence.relations
    if relations is None and sentence.heads is not None:
        relations = ["dep" if head else "root" for head in sentence.heads]
    columns = {0: range(1, len(rows) + 1), _FORM: sentence.words, _HEAD: sentence.heads, _RELATION: relations}
    if sentence.xpos is not None or sentence.tags is None:
        columns |= {_UPOS: sentence.tags, _XPOS: sentence.xpos}
    else:
        columns[_UPOS if all(map(_is_universal, sentence.tags)) else _XPOS] = sentence.tags
    for index, column in columns.items():
        for row, cell in zip(rows, cells(column, len(rows)), strict=True):
            row[index] = cell
    return rows
