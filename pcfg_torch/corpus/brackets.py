"""Files of trees in Penn brackets, in all their dialects."""

import re
from collections.abc import Iterable, Iterator

from pcfg_torch.corpus.escapes import SPACE
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import MAX_DEPTH, ROOT_LABELS, Tree, parse_trees
from pcfg_torch.errors import InputError

COMMENT_MARKS = ("*x*", "#", "%", ";", "//", "/*", "<", "==", "--")
_opens_root = re.compile(r"\(\s*(\(|$)|\((TOP|ROOT)[\s(]").match


def read_brackets(
    lines: Iterable[str], file: str, max_depth: int = MAX_DEPTH
) -> Iterator[Sentence | InputError]:
    """Each tree of a file, or the error in it."""
    for first_line, block in _blocks(lines):
        try:
            yield from _sentences(block, file, first_line, max_depth)
        except InputError:
            # An unclosed tree has swallowed those after it; each of them starts in the first column.
            starts = [0, *(index for index, line in enumerate(block) if index and line.startswith("("))]
            if _opens_root(block[0]):
                starts = [0]
            for start, end in zip(starts, [*starts[1:], len(block)], strict=True):
                try:
                    yield from _sentences(block[start:end], file, first_line + start, max_depth)
                except InputError as error:
                    yield error


def _blocks(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Group lines by tree, so that a bad tree spoils no other, and leave out headers and comments."""
    block: list[str] = []
    first_line = depth = margin = 0
    for number, line in enumerate(lines, 1):
        if depth <= 0:
            text = line.lstrip(SPACE)
            is_title = not first_line and not text.startswith("(") and "))" not in text
            if not text.strip() or is_title or text.startswith(COMMENT_MARKS):
                if block:
                    yield first_line, block
                block = []
                continue
            indent = len(line) - len(text)
            starts_tree = not block or (indent <= margin and not text.startswith(")"))
        else:
            indent, starts_tree = 0, line[0:1] == "(" and bool(_opens_root(line))
        if starts_tree:
            if block:
                yield first_line, block
            block, first_line, depth, margin = [], number, 0, indent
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
