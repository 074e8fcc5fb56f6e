"""Lines of text with some brackets among their words: `I saw (NP the man with (X a hat))`."""

import re
from dataclasses import replace

from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt
from pcfg_torch.corpus.formats.lines import read_text
from pcfg_torch.corpus.known import UNLABELLED, Known
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError

_opens_bracket = re.compile(r"\([^\s()]").match


def is_partial(sample: Sample) -> bool:
    """Whether some line has brackets, and is neither one tree nor part of one."""
    depth = 0
    for text in sample.texts:
        if depth == 0 and text[0] != "#" and re.search(r"\([^\s()]+\s", text):
            closed = [place for place, level in _levels(text) if level == 0]
            if text[0] != "(" or (closed and closed[0] < len(text.rstrip()) - 1):
                return True
        depth += text.count("(") - text.count(")")
    return (
        depth == 0
        and any(text[0] == "(" for text in sample.texts)
        and any(
            "(" not in text and ")" not in text and text[0] != "#" and " " in text for text in sample.texts
        )
    )


def _levels(text: str) -> list[tuple[int, int]]:
    """The depth after each closing bracket, with its place."""
    depth, found = 0, []
    for mark in re.finditer(r"[()]", text):
        depth += 1 if mark[0] == "(" else -1
        found += [(mark.start(), depth)] * (mark[0] == ")")
    return found


def read_partial_lines(file: File) -> Items:
    for line in read_text(file):
        yield from attempt(_with_inline_tree, line)


def as_partial(sentence: Sentence) -> Sentence:
    """An empty `known` beside a tree says that the tree is not whole."""
    sentence = _with_inline_tree(sentence)
    return replace(sentence, known=Known()) if sentence.tree else sentence


def _with_inline_tree(sentence: Sentence) -> Sentence:
    """The sentence with the brackets among its words as its tree, if it has some."""
    if sentence.tree is not None or not any(map(_opens_bracket, sentence.words)):
        return sentence
    try:
        tree = Tree.parse(f"({UNLABELLED} {' '.join(sentence.words)})")
    except InputError:
        raise sentence.error("cannot read the brackets; balance them, and spell ( as a word -LRB-") from None
    tree = only if len(tree.children) == 1 and isinstance(only := tree.children[0], Tree) else tree
    own = Sentence.from_tree(tree)
    return replace(sentence, words=own.words, tags=own.tags, tree=tree, offsets=None)
