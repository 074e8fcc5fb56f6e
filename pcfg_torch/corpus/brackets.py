"""Files of trees in Penn brackets, in all their dialects."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import MAX_DEPTH, ROOT_LABELS, Tree, parse_trees
from pcfg_torch.errors import InputError

_log = logging.getLogger(__name__)

is_comment = re.compile(r"\*x\*|[#%;]|//|/\*|<.*>\s*$").match
_opens_root = re.compile(r"\s*(\(\s*(\(|$)|\((TOP|ROOT)[\s(])").match


def read_brackets(
    lines: Iterable[str], file: str, max_depth: int = MAX_DEPTH
) -> Iterator[Sentence | InputError]:
    """Each tree of a file, or the error in it."""
    for first_line, block in _blocks(lines, file):
        try:
            yield from _sentences(block, file, first_line, max_depth)
        except InputError as error:
            if _opens_root(block[0]):
                yield error
                continue
            # With no root label to show where trees start, an unclosed one has swallowed those after it.
            margin = _indent(block[0])
            starts = [0, *(index for index, line in enumerate(block) if index and _opens_at(line, margin))]
            for start, end in pairwise([*starts, len(block)]):
                try:
                    yield from _sentences(block[start:end], file, first_line + start, max_depth)
                except InputError as own_error:
                    yield own_error


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _opens_at(line: str, margin: int) -> bool:
    return line[: margin + 1].lstrip().startswith("(")


def _blocks(lines: Iterable[str], file: str) -> Iterator[tuple[int, list[str]]]:
    """Group lines by tree, so that a bad tree spoils no other, and leave out headers and comments."""
    block: list[str] = []
    first_line = depth = margin = title_line = 0
    for number, line in enumerate(lines, 1):
        if depth > 0:
            starts_tree = _opens_at(line, margin) and bool(_opens_root(line))
        elif not (text := line.lstrip()) or is_comment(text):
            if block:
                yield first_line, block
            block = []
            continue
        elif not first_line and not text.startswith("(") and "))" not in text:
            title_line = number
            continue
        else:
            starts_tree = not block or (_indent(line) <= margin and not text.startswith(")"))
        if starts_tree:
            if block:
                yield first_line, block
            if title_line and not first_line:
                _log.warning("%s: took the text up to line %d for a header", file, title_line)
            block, first_line, depth, margin = [], number, 0, _indent(line)
        block.append(line)
        depth += line.count("(") - line.count(")")
    if block:
        yield first_line, block


def _sentences(lines: list[str], file: str, first_line: int, max_depth: int) -> list[Sentence]:
    sentences = []
    for tree, line in parse_trees(lines, file, first_line, max_depth):
        tree, name = _split_id(tree)
        sentences.append(Sentence.from_tree(tree, name, file, line))
    return sentences


def _split_id(tree: Tree) -> tuple[Tree, str | None]:
    """Take out the ``(ID name)`` that CorpusSearch files put beside each tree."""
    nodes = [child for child in tree.children if isinstance(child, Tree)]
    if tree.label in ROOT_LABELS and (not tree.label or not all(node.is_preterminal for node in nodes)):
        for node in nodes:
            if node.label == "ID":
                rest = [child for child in tree.children if child is not node]
                return Tree(tree.label, rest), " ".join(node.words())
    return tree, None


def format_brackets(sentence: Sentence) -> str:
    tree = sentence.tree
    if tree is None:
        if not sentence.words:
            return "(())\n"
        raise sentence.error("this sentence has no tree to write as brackets; choose another format")
    if sentence.id and not tree.label:
        tree = Tree("", [*tree.children, Tree("ID", sentence.id)])
    return f"{tree}\n"
