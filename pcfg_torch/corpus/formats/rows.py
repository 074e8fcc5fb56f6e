"""What the formats of one word a line share: paragraphs of rows, and the meaning of their columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pcfg_torch.corpus.escapes import SPACE, escape, escape_label, escape_leaf, unescape
from pcfg_torch.corpus.formats.file import File, Items, attempt, is_sgml_tag, split_columns
from pcfg_torch.corpus.punctuation import is_punctuation
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree, parse_trees

Rows = list[tuple[int, str]]  # line number, text

MANY = 10_000  # columns
is_tree_part = re.compile(r"(\([^()*\s]+)*\*([^()*\s]*\))*").fullmatch
_is_no_word = re.compile(r"\d+[-.][1-9]\d*").fullmatch  # 1.0 is a spreadsheet's word 1, not an empty node
_ends_sentence = re.compile(r"</?(s|p|sent\w*|seg|doc|text)\b", re.IGNORECASE).match
_LONGEST = 500


class Layout(NamedTuple):
    """A row's columns. ``places`` are those of its word, tag, head, relation, part of a tree and second tag."""

    name: str
    widths: range
    places: Sequence[int | None]
    number: int | None = None  # the column that counts words from 1


def paragraphs(lines: Iterable[str], numbered: bool) -> Iterator[Rows]:
    """Runs of rows. A blank line or ``</s>`` ends one, unless it holds only comments or its numbers go on."""
    rows: Rows = []
    ended = False
    for number, line in enumerate(lines, 1):
        if not (text := line.strip(SPACE)) or (text[0] == "<" and is_sgml_tag(text)):
            ended = ended or not text or bool(_ends_sentence(text))
            continue
        if ended and rows and not (numbered and _goes_on(rows[-1][1], text)):
            yield rows
            rows = []
        rows.append((number, line.strip("\t\n") if numbered and line[0] == "#" else text))
        ended = False
    if rows:
        yield rows


def _goes_on(before: str, after: str) -> bool:
    last, first = (re.match(r"\d{1,9}\b", text) for text in (before, after))
    return int(first[0]) == int(last[0]) + 1 if last and first else not last and before.startswith("#")


def read_rows(file: File, layout: Layout) -> Items:
    for rows in paragraphs(file.lines, layout.number is not None):
        yield from attempt(sentence_of, file, rows, layout)


def _is_comment(text: str, layout: Layout) -> bool:
    """``#`` is also a word, and starts a hashtag."""
    fields = split_columns(text)
    is_prose = (
        len(fields) not in layout.widths or "=" in fields[1:] or (text[1:2] == " " and text[-1].islower())
    )
    return text[0] == "#" and (layout.number is not None or ("\t" not in text and is_prose))


def _table(file: File, rows: Rows, layout: Layout) -> tuple[list[list[str]], list[int]]:
    """The fields of each word, and its line. Multiword ranges and empty nodes are not words."""
    table: list[list[str]] = []
    numbers, widths, at = [], layout.widths, layout.number
    for number, text in rows:
        if text[0] in "#-" and (text.startswith("-DOCSTART-") or _is_comment(text, layout)):
            continue
        fields = split_columns(text)
        counter = fields[at] if at is not None and at < len(fields) else ""
        is_next = at is None or counter.rpartition("_")[2] == str(len(table) + 1)  # TIGER's 7_1 is a word 1
        if not is_next and _is_no_word(counter) and len(fields) > 1:
            continue
        if len(fields) not in widths:
            raise file.error(
                f"expected {widths.start} columns ({layout.name}), and found {len(fields)}; "
                "is the file truncated, or is there a stray tab? For plain text give --format text",
                number,
            )
        if not is_next:
            raise file.error(
                f"expected word number {len(table) + 1}, not {counter[:20]!r}; "
                "number the words from 1 and put a blank line between sentences",
                number,
            )
        if widths.stop == MANY:  # each verb may add a column, but one sentence's rows are alike
            widths = range(len(fields), len(fields) + 1)
        table.append(fields)
        numbers.append(number)
    return table, numbers


def sentence_of(file: File, rows: Rows, layout: Layout, **fields: Any) -> Sentence | None:
    table, numbers = _table(file, rows, layout)
    if not table:
        return None
    if len(table) > _LONGEST and layout.number is None:
        file.note(f"Sentences of over {_LONGEST} words, which may lack blank lines", table[0][0], numbers[0])
    columns = list(zip(*table, strict=False))
    words, *others = [
        () if at is None or at >= len(columns) else _values(columns[at]) for at in layout.places
    ]
    tags, heads, relations, parts, specific = [*map(_optional, others), None, None, None, None][:5]
    if "" in words:
        raise file.error("the word's column is empty", numbers[words.index("")])
    if parts and tags and "(" in "".join(parts):
        return Sentence.from_tree(_tree(file, words, tags, parts, numbers), None, file.name, numbers[0])
    checked = heads and _heads(file, words, list(heads), numbers, layout.number is not None)
    if heads and not checked:
        some = checked_heads(file, ["0" if head == "_" else head for head in heads], numbers)
        fields["some_heads"] = tuple(None if text == "_" else n for text, n in zip(heads, some, strict=True))
    columns_read = (tags or specific, None, checked or None, relations, specific if tags else None)
    return Sentence(words, *columns_read, file=file.name, line=numbers[0], **fields)


def _values(column: Sequence[str]) -> tuple[str, ...]:
    joined = "".join(column)
    if " " in joined or "-U+" in joined:
        return tuple([unescape(value.strip(" ")) for value in column])
    return tuple(column)


def _optional(column: tuple[str, ...]) -> tuple[str, ...] | None:
    if "" in column:
        column = tuple([cell or "_" for cell in column])
    return None if column.count("_") == len(column) else column


def _heads(
    file: File, words: Sequence[str], heads: list[str], numbers: Sequence[int], numbered: bool
) -> tuple[int, ...] | None:
    if numbered and "0" not in heads:  # spaCy's root heads itself. With no numbers, heads may count from 0.
        own = [index for index, head in enumerate(heads) if head == str(index + 1)]
        heads = ["0" if [index] == own else head for index, head in enumerate(heads)]
    blank = [index for index, head in enumerate(heads) if head == "_"] if "_" in heads else []
    if blank and not ("0" in heads and all(is_punctuation(words[index]) for index in blank)):
        file.note("Sentences read without heads, as some words have none", words[blank[0]], numbers[blank[0]])
        return None
    for index in blank:
        file.note("Punctuation marks with no head, attached to the root word", words[index], numbers[index])
        heads[index] = str(heads.index("0") + 1)
    return checked_heads(file, heads, numbers)


def checked_heads(file: File, column: Sequence[str], numbers: Sequence[int]) -> tuple[int, ...]:
    heads = []
    for number, text in zip(numbers, column, strict=True):
        if len(text) > 9 or not text.strip().isdecimal():
            raise file.error(f"the head {text[:20]!r} is not a word's number, or 0 for the root", number)
        heads.append(int(text))
        if heads[-1] > len(column):
            raise file.error(
                f"the head {text} is beyond the sentence's {len(column)} words; "
                "is the file truncated, or is there a blank line within the sentence?",
                number,
            )
    if cycle := find_cycle(heads):
        path = " -> ".join(map(str, [*cycle, cycle[0]]))
        raise file.error(
            f"the heads form a cycle ({path}); every word must lead to the root, 0", numbers[cycle[0] - 1]
        )
    return tuple(heads)


def find_cycle(heads: Sequence[int]) -> list[int]:
    """The words (from 1) of a cycle among the heads; empty if all lead to the root."""
    reached_from = [-1] + [0] * len(heads)
    for start in range(1, len(heads) + 1):
        word = start
        while not reached_from[word]:
            reached_from[word] = start
            word = heads[word - 1]
        if reached_from[word] == start:
            cycle = [word]
            while heads[cycle[-1] - 1] != word:
                cycle.append(heads[cycle[-1] - 1])
            return cycle
    return []


def _tree(
    file: File, words: Sequence[str], tags: Sequence[str], parts: Sequence[str], numbers: Sequence[int]
) -> Tree:
    """The tree of a column such as ``(S(NP*``, where the star is the row's word."""
    lines = []
    for word, tag, part, number in zip(words, tags, parts, numbers, strict=True):
        if not is_tree_part(part):
            raise file.error(f"{part[:40]!r} is not part of a tree, such as (S(NP* or *))", number)
        opening, _, closing = part.partition("*")
        lines.append(f"{opening}({escape_label(tag)} {escape_leaf(word)}){')' * closing.count(')')}")
    trees = [tree for tree, _ in parse_trees(lines, file.name, numbers[0], file.max_depth)]
    return trees[0] if len(trees) == 1 else Tree("", trees)


def cells(column: Sequence[object] | None, length: int, spaces: bool = False) -> list[str]:
    """CoNLL-U allows white space only in words, and there only single spaces between other characters."""
    texts = ["_"] * length if column is None else list(map(str, column))
    return [
        text
        if spaces and "-U+" not in text and text.isprintable() and " ".join(text.split()) == text
        else escape(text, "".join(filter(str.isspace, text)))
        for text in texts
    ]


def paragraph(rows: Iterable[Sequence[str]]) -> str:
    return "".join("\t".join(row) + "\n" for row in rows) + "\n"
