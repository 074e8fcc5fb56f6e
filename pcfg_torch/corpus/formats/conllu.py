"""CoNLL-U, CoNLL-U Plus and CoNLL-X. A sentence keeps its lines, so writing it back loses nothing."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from pcfg_torch.corpus.escapes import escape, plain_brackets
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt, most, split_columns, usual_width
from pcfg_torch.corpus.formats.rows import Layout, Rows, cells, paragraph, paragraphs, sentence_of
from pcfg_torch.corpus.punctuation import UNIVERSAL_TAGS
from pcfg_torch.corpus.sentence import Sentence

Row = dict[str, str]

_NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_is_universal = frozenset(UNIVERSAL_TAGS.split()).__contains__
_is_number = re.compile(r"\d+([-.]\d+)?").fullmatch  # of a word, a range of words or an empty node
_sentence_id = re.compile(r"#\s*sent_id\s*=?\s*(.*\S)").match
_header = re.compile(r"#\s*global\.columns\s*=(.*)").match


def is_conllu(sample: Sample) -> bool:
    def fits(row: list[str]) -> object:
        is_wide = len(row) > 7 if sample.tabbed else len(row) == len(_NAMES) and "_" in row
        return is_wide and _is_number(row[0]) and (row[6].isdecimal() or "_" in row)

    return any(map(_header, sample.texts)) or most([row for row in sample.rows if row[0][0] != "#"], fits)


def _names(lines: Sequence[str]) -> tuple[str, ...] | None:
    headers = [found[1] for text in lines if text[0] == "#" and (found := _header(text))]
    return tuple(headers[0].split()) if headers else None


def read_conllu(file: File) -> Items:
    """Where no header names the columns, a whole file may lack the last two, or add some."""
    width = usual_width([row for row in file.sample.rows if _is_number(row[0])])
    widths = range(width if width in (8, 9) else 10, 1000 if width > 10 else 11)
    header: Rows = []
    for rows in paragraphs(file.lines, numbered=True):
        own = [row for row in rows if row[1][0] == "#" and _header(row[1])]
        header = own or header
        yield from attempt(_sentence, file, rows if own else header + rows, widths)


def _sentence(file: File, rows: Rows, widths: range = range(8, 1000)) -> Sentence | None:
    lines = tuple([text for _, text in rows])
    comments = [text for text in lines if text[0] == "#"]
    layout = _layout(_names(comments), widths)
    if layout.number is None or layout.places[0] is None:
        raise file.error("global.columns must name ID and FORM; add them", rows[0][0])
    name = next((found[1] for text in reversed(comments) if (found := _sentence_id(text))), None)
    return sentence_of(file, rows, layout, id=name, conllu=lines)


@cache
def _layout(names: tuple[str, ...] | None, widths: range) -> Layout:
    at = {name: index for index, name in enumerate(names or _NAMES)}.get
    places = [at(name) for name in ("FORM", "UPOS", "HEAD", "DEPREL", "", "XPOS")]
    return Layout("CoNLL-U", range(len(names), len(names) + 1) if names else widths, places, at("ID"))


class Writer:
    """One output: its columns are those of its first sentence, and no id stands twice in it."""

    def __init__(self) -> None:
        self.names: Sequence[str] = ()
        self.ids: Counter[str] = Counter()
        self.first_file: str | None = None

    def __call__(self, sentence: Sentence, /, **figures: object) -> str:
        if not sentence.words:
            return ""
        source = sentence.original or sentence
        as_read = _sentence(File(""), list(enumerate(source.conllu or ())))
        as_read = (
            as_read if as_read and len(as_read) == len(source) else None
        )  # or they are other words' lines
        lines = (as_read and as_read.conllu) or ()
        names, is_first = _names(lines) or _NAMES, not self.names
        if is_first:
            self.names, self.first_file = names, sentence.file
        is_raw = not figures and (sentence.cleaning is None or sentence.cleaning.is_raw)
        if is_raw and names == self.names and _values(sentence) == _values(as_read):
            return paragraph(_padded(text, len(names)) for text in lines if is_first or not _header(text))

        rows = [dict(zip(names, split_columns(text), strict=False)) for text in lines if text[0] != "#"]
        rows = _updated(rows or [{"ID": str(n + 1)} for n in range(len(source))], sentence, as_read)
        needed = dict.fromkeys(name for row in rows for name, cell in row.items() if cell != "_")
        if lacking := [name for name in needed if name not in self.names]:
            if not is_first:
                raise sentence.error(f"the output has no column {lacking[0]}; write this file by itself")
            self.names = (*names, *lacking)
        comments = [text for text in lines if text[0] == "#" and not _header(text)]
        notes = {"sent_id": self._id(sentence, figures.get("rank")), "text": _text(rows), **figures}
        notes |= {f"meta::{name}": value for name, value in (sentence.columns or {}).items()}
        if "text" in map(_key, comments) and _values(sentence)[:1] == _values(as_read)[:1]:
            del notes["text"]
        header = [f"# global.columns = {' '.join(self.names)}"] * (is_first and self.names is not _NAMES)
        table = ([row.get(name) or "_" for name in self.names] for row in rows)
        return paragraph([*([text] for text in header + _noted(comments, notes)), *table])

    def _id(self, sentence: Sentence, rank: object) -> str:
        """The sentence's own, or its line. The format allows no white space, and one slash."""
        file = "" if sentence.file in (None, self.first_file) else f"{os.path.basename(sentence.file or '')}:"
        name = sentence.id or f"{file}{sentence.line or len(self.ids) + 1}"
        name = escape(name, "".join(filter(str.isspace, name)) + "/" * (name.count("/") > 1))
        unique = name = f"{name}.{rank}" if rank else name
        while unique in self.ids:
            self.ids[name] += 1
            unique = f"{name}-{self.ids[name]}"
        self.ids[unique] = 1
        return unique


def _values(each: Sentence | None) -> tuple[object, ...]:
    """The words, and then the annotation."""
    if each is None:
        return ()
    return list(map(plain_brackets, each.words)), each.tags, each.heads, each.relations, each.xpos, each.id


def _padded(text: str, width: int) -> list[str]:
    return [text] if text[0] == "#" else (row := split_columns(text)) + ["_"] * (width - len(row))


def _key(comment: str) -> str:
    return "sent_id" if _sentence_id(comment) else comment[1:].partition("=")[0].strip()


def _noted(comments: Sequence[str], notes: Mapping[str, object]) -> list[str]:
    """Each note takes the place of the comment of its name, or follows the comments."""
    new = {key: " ".join(re.split(r"[^\S\u00a0 ]+", f"# {key} = {value}")) for key, value in notes.items()}
    return [*(new.pop(_key(text), text).rstrip() for text in comments), *new.values()]


def _text(rows: Sequence[Row]) -> str:
    parts, covered = [], 0
    for row in rows:
        if "." not in row["ID"] and (last := int(row["ID"].rpartition("-")[2][:9])) > covered:
            parts += [row["FORM"], "" if "SpaceAfter=No" in row.get("MISC", "").split("|") else " "]
            covered = last
    return "".join(parts[:-1])


def _updated(rows: list[Row], sentence: Sentence, as_read: Sentence | None) -> list[Row]:
    """The rows, with the sentence's own annotation, and the rest wherever it still holds."""
    source = sentence.original or sentence
    if as_read and (source.heads, source.relations) != (as_read.heads, as_read.relations):
        # The enhanced graph no longer fits.
        rows = [row | {"DEPS": "_"} for row in rows if "." not in row["ID"]]
    if sentence.kept is not None and len(sentence) < len(source):
        rows = _renumbered(rows, sentence.kept)
    relations = sentence.relations or (
        sentence.heads and ["dep" if head else "root" for head in sentence.heads]
    )
    if relations and all(each.islower() or each == "ROOT" for each in relations):
        relations = [each.lower() for each in relations]
    columns = {"FORM": sentence.words, "HEAD": sentence.heads, "DEPREL": relations}
    if sentence.xpos is not None or sentence.tags is None:
        columns |= {"UPOS": sentence.tags, "XPOS": sentence.xpos}
    elif not as_read or sentence.tags != as_read.tags:
        columns["UPOS" if all(map(_is_universal, sentence.tags)) else "XPOS"] = sentence.tags
    words = [row for row in rows if row["ID"].isdecimal()]
    for name, column in columns.items():
        for row, cell in zip(words, cells(column, len(words), spaces=name == "FORM"), strict=True):
            if name != "FORM" or plain_brackets(row.get(name, "")) != cell:
                row[name] = cell
    return [
        row | {"DEPS": f"{row['HEAD']}:{row['DEPREL']}"} if row.get("DEPS") == "" else row for row in rows
    ]


def _renumbered(rows: list[Row], kept: Sequence[int]) -> list[Row]:
    """The rows of the kept words, and of the ranges that lost none. Enhanced edges that lost an end become ""."""
    numbers = {"0": 0} | {str(index + 1): number for number, index in enumerate(kept, 1)}
    renumbered = []
    for row in rows:
        first, last = (row["ID"].split("-") * 2)[:2]
        if first in numbers and last in numbers and numbers[last] - numbers[first] == int(last) - int(first):
            new = row | {"ID": "-".join(str(numbers[end]) for end in row["ID"].split("-"))}
            if str(int(last) + 1) not in numbers:  # what followed with no space is gone
                new["MISC"] = "|".join(
                    each for each in row.get("MISC", "_").split("|") if each != "SpaceAfter=No"
                )
            if row.get("DEPS", "_") != "_":
                edges = [edge.partition(":") for edge in row["DEPS"].split("|")]
                is_whole = all(head in numbers for head, _, _ in edges)
                new["DEPS"] = "|".join(f"{numbers[head]}:{label}" for head, _, label in edges if is_whole)
            renumbered.append(new)
    return renumbered
