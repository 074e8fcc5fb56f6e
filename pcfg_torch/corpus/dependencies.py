"""Dependency files: CoNLL-U (and CoNLL-X), and the three columns word, tag, head."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from pcfg_torch.corpus.escapes import SPACE, escape, split_tokens, unescape
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError

_UNIVERSAL_TAGS = re.compile(
    "ADJ|ADP|ADV|AUX|C?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SCONJ|SYM|VERB|X"
)
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=?\s*(.*\S)")
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")

Rows = list[tuple[int, str]]  # line number, text


def read_conllu(lines: Iterable[str], file: str) -> Iterator[Sentence | InputError]:
    """Each sentence of a file, or the error in it. Multiword ranges and empty nodes are not words."""
    return _read_paragraphs(lines, file, _conllu_sentence)


def read_columns(lines: Iterable[str], file: str) -> Iterator[Sentence | InputError]:
    """Each sentence of a file of word, tag, head and perhaps relation, or the error in it.

    If no row of the first sentence has a head, the file is one of words and tags.
    """
    widths: list[int] = []

    def build(rows: Rows, file: str) -> Sentence | None:
        rows = [row for row in rows if not _is_column_comment(row[1])]
        if rows and not widths:
            widths.extend([2] if all(len(split_columns(text)) == 2 for _, text in rows) else [3, 4])
        return _column_sentence(rows, file, widths) if rows else None

    return _read_paragraphs(lines, file, build)


def _paragraphs(lines: Iterable[str]) -> Iterator[Rows]:
    rows: Rows = []
    for number, line in enumerate(lines, 1):
        if text := line.strip(SPACE):
            rows.append((number, text))
        elif rows:
            yield rows
            rows = []
    if rows:
        yield rows


def _read_paragraphs(
    lines: Iterable[str], file: str, build: Callable[[Rows, str], Sentence | None]
) -> Iterator[Sentence | InputError]:
    for rows in _paragraphs(lines):
        try:
            if (sentence := build(rows, file)) is not None:
                yield sentence
        except InputError as error:
            yield error


def split_columns(text: str) -> list[str]:
    return text.split("\t") if "\t" in text else split_tokens(text)


def _conllu_sentence(rows: Rows, file: str) -> Sentence | None:
    name = None
    table: list[list[str]] = []
    numbers = []
    for number, text in rows:
        if text[0] == "#":
            if match := _SENTENCE_ID.match(text):
                name = match[1]
            continue
        fields = split_columns(text)
        if len(fields) != 10:
            raise InputError(
                f"CoNLL-U needs 10 tab-separated columns, not {len(fields)}; is the file truncated?",
                file,
                number,
            )
        if fields[0] == str(len(table) + 1):
            table.append(fields)
            numbers.append(number)
        elif not _RANGE_OR_EMPTY_NODE.fullmatch(fields[0]):
            raise InputError(
                f"expected word number {len(table) + 1}, not {fields[0][:20]!r}; "
                "number the words from 1 and put a blank line between sentences",
                file,
                number,
            )
    if not table:
        return None
    _, words, _, upos, xpos, _, heads, relations, _, _ = zip(*table, strict=True)
    universal, specific = _optional(upos), _optional(xpos)
    return Sentence(
        _words(words, file, numbers),
        universal or specific,
        heads=_heads(heads, file, numbers),
        relations=_optional(relations),
        xpos=specific if universal else None,
        id=name,
        file=file,
        line=numbers[0],
    )


def is_column_row(fields: Sequence[str]) -> bool:
    return len(fields) in (3, 4) and fields[2].strip().isdecimal()


def _is_column_comment(text: str) -> bool:
    """``#`` is also a word, and starts a hashtag."""
    return text[0] == "#" and "\t" not in text and not is_column_row(split_tokens(text))


def _column_sentence(rows: Rows, file: str, widths: Sequence[int]) -> Sentence:
    table = []
    for number, text in rows:
        fields = split_columns(text)
        if len(fields) not in widths:
            columns = "word and tag" if 2 in widths else "word, tag and head"
            raise InputError(
                f"expected the columns {columns}, found {len(fields)}; is the file truncated?", file, number
            )
        table.append([*fields, "_", "_"][:4])
    numbers = [number for number, _ in rows]
    words, tags, heads, relations = zip(*table, strict=True)
    return Sentence(
        _words(words, file, numbers),
        _optional(tags),
        heads=_heads(heads, file, numbers),
        relations=_optional(relations),
        file=file,
        line=numbers[0],
    )


def _values(column: Sequence[str]) -> tuple[str, ...]:
    return tuple([unescape(value.strip(" ")) for value in column])


def _words(column: Sequence[str], file: str, numbers: list[int]) -> tuple[str, ...]:
    words = _values(column)
    if "" in words:
        raise InputError("the word's column is empty", file, numbers[words.index("")])
    return words


def _optional(column: Sequence[str]) -> tuple[str, ...] | None:
    values = tuple([value or "_" for value in _values(column)])
    return None if values.count("_") == len(values) else values


def _heads(column: Sequence[str], file: str, numbers: list[int]) -> tuple[int, ...] | None:
    if column.count("_") == len(column):
        return None
    heads = []
    for number, text in zip(numbers, column, strict=True):
        if len(text) > 9 or not text.strip().isdecimal():
            raise InputError(
                f"the head {text[:20]!r} is not a word's number, or 0 for the root", file, number
            )
        heads.append(int(text))
        if heads[-1] > len(column):
            raise InputError(
                f"the head {text} is beyond the sentence's {len(column)} words; is the file truncated?",
                file,
                number,
            )
    if cycle := find_cycle(heads):
        path = " -> ".join(map(str, [*cycle, cycle[0]]))
        raise InputError(
            f"the heads form a cycle ({path}); every word must lead to the root, 0",
            file,
            numbers[cycle[0] - 1],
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


def _cells(column: Sequence[object] | None, length: int) -> list[str]:
    if column is None:
        return ["_"] * length
    # CoNLL-U allows single spaces inside a word.
    return [
        escape(text, SPACE[1:] if text.strip(" ") == text and "  " not in text else SPACE)
        for text in map(str, column)
    ]


def format_conllu(sentence: Sentence) -> str:
    upos, xpos = sentence.tags, sentence.xpos
    if upos and xpos is None and not all(map(_UNIVERSAL_TAGS.fullmatch, upos)):
        upos, xpos = None, upos
    relations = sentence.relations
    if relations is None and sentence.heads is not None:
        relations = ["dep" if head else "root" for head in sentence.heads]
    length = len(sentence)
    columns = (
        range(1, length + 1),
        sentence.words,
        None,
        upos,
        xpos,
        None,
        sentence.heads,
        relations,
        None,
        None,
    )
    comment = f"# sent_id = {escape(sentence.id, SPACE[1:])}\n" if sentence.id and length else ""
    return comment + _table(columns, length)


def format_columns(sentence: Sentence) -> str:
    if sentence.heads is None and sentence.words:
        raise sentence.error("this sentence has no heads to write as dependencies; choose another format")
    return _table((sentence.words, sentence.tags, sentence.heads), len(sentence))


def _table(columns: Iterable[Sequence[object] | None], length: int) -> str:
    rows = zip(*(_cells(column, length) for column in columns), strict=True)
    return "".join("\t".join(row) + "\n" for row in rows) + "\n"
