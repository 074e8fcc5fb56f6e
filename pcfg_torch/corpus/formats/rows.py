"""What the formats of one word a line share: paragraphs of rows, and the meaning of their columns."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pcfg_torch.corpus.escapes import SPACE, escape, escape_label, escape_leaf, unescape
from pcfg_torch.corpus.formats.file import File, Items, are_lemmas, attempt, is_sgml_tag, most
from pcfg_torch.corpus.punctuation import is_punctuation
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree, parse_trees

Rows = list[tuple[int, str]]  # line number, text

is_chunk_tag = re.compile(r"O|[BIESLU]-\S+").fullmatch
is_tree_part = re.compile(r"(\([^()*\s]+)*\*([^()*\s]*\))*").fullmatch


def read_paragraphs(file: File, build: Callable[[File, Rows], Sentence | None]) -> Items:
    """Build a sentence from each run of rows. A blank line ends one, and so does a line such as ``</s>``."""
    rows: Rows = []
    for number, line in enumerate(file.lines, 1):
        if (text := line.strip(SPACE)) and not (text[0] == "<" and is_sgml_tag(text)):
            rows.append((number, text))
        elif rows and (not text or re.match(r"</?(s|p|sent\w*|seg|doc|text)\b", text, re.IGNORECASE)):
            yield from attempt(build, file, rows)
            rows = []
    if rows:
        yield from attempt(build, file, rows)


def values(column: Sequence[str]) -> tuple[str, ...]:
    joined = "".join(column)
    if " " in joined or "-U+" in joined:
        return tuple([unescape(value.strip(" ")) for value in column])
    return tuple(column)


def checked_words(file: File, column: Sequence[str], numbers: Sequence[int]) -> tuple[str, ...]:
    words = values(column)
    if "" in words:
        raise file.error("the word's column is empty", numbers[words.index("")])
    return words


def optional(column: Sequence[str]) -> tuple[str, ...] | None:
    cells = values(column)
    if "" in cells:
        cells = tuple([cell or "_" for cell in cells])
    return None if cells.count("_") == len(cells) else cells


def headed_sentence(file: File, numbers: Sequence[int], *columns: Sequence[str], **fields: Any) -> Sentence:
    """From the columns word, tag, head and relation. Punctuation with no head depends on the root word."""
    words, tags, heads, relations = columns
    if "_" in heads and heads.count("_") < len(heads):
        blank = [index for index, head in enumerate(heads) if head == "_"]
        if "0" in heads and all(is_punctuation(words[index]) for index in blank):
            what, root = "Punctuation marks with no head, attached to the root word", heads.index("0") + 1
            heads = [str(root) if head == "_" else head for head in heads]
        else:
            what, blank = "Sentences read without heads, as some of their words have none", blank[:1]
            heads = ["_"] * len(heads)
        for index in blank:
            file.note(what, words[index], numbers[index])
    checked = checked_words(file, words, numbers), optional(tags), None, checked_heads(file, heads, numbers)
    return Sentence(*checked, optional(relations), file=file.name, line=numbers[0], **fields)


def checked_heads(file: File, column: Sequence[str], numbers: Sequence[int]) -> tuple[int, ...] | None:
    if column.count("_") == len(column):
        return None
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


def tag_column(rows: Sequence[Sequence[str]], word: int, end: int) -> int | None:
    """The first column before ``end`` that holds parts of speech or, failing that, chunk tags."""
    chunks = None
    for index in range(word + 1, end):
        pairs = [(row[word], row[index]) for row in rows if len(row) > index]
        cells = [cell for _, cell in pairs]
        if most(cells, is_chunk_tag, 0.9):
            chunks = chunks or index
        elif not (are_lemmas(pairs) or most(cells, lambda cell: cell in "_-" or is_tree_part(cell), 0.9)):
            return index
    return chunks


def tree_of(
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


def cells(column: Sequence[object] | None, length: int) -> list[str]:
    if column is None:
        return ["_"] * length
    # CoNLL-U allows single spaces inside a word.
    return [
        escape(text, SPACE[1:] if text.strip(" ") == text and "  " not in text else SPACE)
        for text in map(str, column)
    ]


def paragraph(rows: Iterable[Sequence[str]]) -> str:
    return "".join("\t".join(row) + "\n" for row in rows) + "\n"
