"""Trees in Penn brackets, on one line or indented, among headers, comments, ids and SGML tags."""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from pcfg_torch.corpus.escapes import SPACE, escape_label
from pcfg_torch.corpus.formats.file import File, Items, Sample, has_tag, is_comment, most
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import ROOT_LABELS, TOP, Tree, parse_trees
from pcfg_torch.errors import InputError

_log = logging.getLogger(__name__)

ATOM = f"[^(){SPACE}]++"
LABEL = rf"[A-Z][^()a-z{SPACE}]*+(?![a-z])"  # what an aside in prose does not start with

_MAX_TITLE_LINES = 10
_OPENING = rf"(?=\(\s*+(?:\(|$|{ATOM}\s*+(?:\(|$)|{LABEL}\s))"
_SGML = re.compile(rf"^\s*+(?:<[^<>]*+>\s*+)++{_OPENING}|(?<=\))\s*+(?:</[^<>]*+>\s*+)++$")
_id_before_tree = re.compile(rf"(?!\()({ATOM}\s|.*?(?:\t|\|\|\|))\s*+{_OPENING}").match
_is_id = re.compile(r"(\w++ )?(?=\S*\d)[^\s()]++\s*+").fullmatch  # on a line of its own
_has_empty_node = re.compile(rf"\({ATOM} \)").search
_opens_root = re.compile(r"\s*(\(\s*(\(|$)|\((TOP|V?ROOT)[\s(])").match
# Text may start with a bracket too, so a tree must show a label's bracket within another bracket.
_starts_tree = re.compile(
    rf"(\(\s*+)*\({ATOM}\s*+\({ATOM}(\s|\(|$)"  # (S (NP
    rf"|\(\s*+\({ATOM}(\s|$)"  # ( (S
    rf"|(\(\s*+)++([A-Z][^()\s]*+\s*+\(\s*+)++{ATOM}\s++{ATOM}\s*+\)"  # ( S ( N dogs )
    rf"|\({LABEL}(\s++{ATOM})++\s*+\({LABEL}\s"  # (S the (N
    rf"|\(\(\)\)$|\({LABEL} \)$"
).match
# "(S", or "(N dogs)"
_is_flat_tree = re.compile(rf"\(({ATOM})?$|(\([A-Z][^()\s]*+(\s++{ATOM})++\)\s*+)++$").match

# Tried only on a tree that does not read as it stands, where brackets that are words are not spelt -LRB-.
_TAG = rf"\(({ATOM}|\$\(|[()])[ \t]++"
_REPAIRS = [
    (
        re.compile(rf"{_TAG}((?:\\[()]|[^(){SPACE}])++)\)"),
        lambda leaf: _leaf(leaf[1], leaf[2].replace("\\(", "(").replace("\\)", ")")),
    ),
    (re.compile(rf"{_TAG}([()])\)"), lambda leaf: _leaf(leaf[1], leaf[2])),
    (re.compile(r"\(([^\w\s()*]{1,3})\)"), lambda mark: _leaf(mark[1], mark[1])),  # Floresta's (,)
]


class _Block(NamedTuple):
    lines: list[str]
    first_line: int
    id: str | None = None


@lru_cache(maxsize=1)  # each dialect asks in turn
def tree_lines(sample: Sample) -> list[str]:
    """The lines of trees in a sample, without what stands around them; none unless it is a file of trees."""
    texts = [_SGML.sub("", text) if "<" in text else text for text in sample.texts]
    texts = [text for text in texts if not is_comment(text)]
    if most(texts, _id_before_tree):
        texts = [text[name.end() :] if (name := _id_before_tree(text)) else text for text in texts]
    first = next((index for index, text in enumerate(texts) if text.startswith("(")), len(texts))
    titles, texts = texts[:first], texts[first:]
    if first > _MAX_TITLE_LINES or not most(texts, lambda text: text[0] == "(" or text[-1] == ")"):
        return []
    if re.match(r"""\(+(['"]).+?\1, """, texts[0]):  # Python's tuples
        return []
    if any(map(_starts_tree, texts)):
        is_aside = titles and not re.match(rf"\(\s*+(\(|$|{LABEL})", texts[0]) and len(texts) <= len(titles)
        return [] if is_aside or _lack_labels(" ".join(texts[:10])) else texts
    flat = not titles and _is_flat_tree(texts[0]) and all(text[0] == "(" or text[-1] == ")" for text in texts)
    return texts if flat and any(re.match(rf"\({LABEL}", text) for text in texts) else []


def _lack_labels(text: str) -> bool:
    """In ``((old owls) hoot)`` the first word of each bracket would be lost as its label."""
    if not re.search(r"\(\s*\(", text) or most(re.findall(rf"\(({ATOM})", text), str.isupper, 0.3):
        return False
    return bool(re.search(rf"\)\s*{ATOM}", text) or not re.search(rf"\({ATOM}\s*+\(|\(\(\)\)", text))


def read_brackets(file: File) -> Items:
    words = [token[:60].rstrip(")]") for token in file.sample.tokens[:200] if token[0] not in "([)]"]
    if len(words) > 2 and most(words, lambda word: has_tag(word) and "##" not in word):
        file.warn("the trees' words seem to carry tags", " ".join(words[:5]), "write each as (TAG word)")
    for block in _blocks(file):
        try:
            yield from _sentences(file, block)
        except InputError as error:
            lines = block.lines
            if _opens_root(lines[0]):
                yield error
                continue
            # With no root label to show where trees start, an unclosed one has swallowed those after it.
            margin = _indent(lines[0])
            lines = ["" if is_comment(line) else line for line in lines]
            starts = [0, *(index for index, line in enumerate(lines) if index and _opens_at(line, margin))]
            for start, end in pairwise([*starts, len(lines)]):
                try:
                    yield from _sentences(file, _Block(lines[start:end], block.first_line + start))
                except InputError as own_error:
                    yield own_error


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _opens_at(line: str, margin: int) -> bool:
    return line[: margin + 1].lstrip().startswith("(")


def _blocks(file: File) -> Iterator[_Block]:
    """Group lines by tree, so that a bad tree spoils no other, and leave out headers and comments."""
    lines: list[str] = []
    first_line = depth = margin = title_line = 0
    block_id, own_line_id, has_ids = None, None, False
    for number, line in enumerate(file.lines, 1):
        if "<" in line:
            line = _SGML.sub("", line)
        name = None
        if has_ids or not first_line:
            text = line if depth > 0 else line.lstrip()  # within a tree, only the margin can hold an id
            if not (text[:1].isspace() or is_comment(text)) and (name := _id_before_tree(text)):
                line, has_ids = text[name.end() :], True
        if depth > 0:
            starts_tree = bool(name or (_opens_at(line, margin) and _opens_root(line)))
        elif not (text := line.lstrip()) or is_comment(text):
            if lines:
                yield _Block(lines, first_line, block_id)
            lines = []
            continue
        elif (block_id or not first_line) and _is_id(text):
            own_line_id = text.strip()
            continue
        elif not first_line and not text.startswith("(") and "))" not in text:
            title_line = number
            continue
        else:
            starts_tree = not lines or (_indent(line) <= margin and not text.startswith(")"))
        if starts_tree:
            if lines:
                yield _Block(lines, first_line, block_id)
            if title_line and not first_line:
                _log.warning("%s: took the text up to line %d for a header", file.name, title_line)
            lines, first_line, depth, margin = [], number, 0, _indent(line)
            block_id, own_line_id = name[1].strip(SPACE + ":|") if name else own_line_id, None
        lines.append(line)
        depth += line.count("(") - line.count(")")
    if lines:
        yield _Block(lines, first_line, block_id)


def _sentences(file: File, block: _Block) -> list[Sentence]:
    sentences, has_empty_nodes = [], any(map(_has_empty_node, block.lines))
    for tree, line in _trees(file, block):
        tree, name = _split_id(tree)
        if block.id and not name and not tree.label:
            tree = Tree(TOP, tree.children)  # an id beside no label would mark a CorpusSearch tree
        if tree.label and has_empty_nodes:
            for node in tree.subtrees():
                if not node.children and node is not tree:
                    file.note("Brackets with no word, taken for empty rules", str(node), line)
        sentences.append(Sentence.from_tree(tree, name or block.id, file.name, line))
    return sentences


def _trees(file: File, block: _Block) -> list[tuple[Tree, int]]:
    lines, first_error = block.lines, None
    for repair in (None, *_REPAIRS):
        if repair:
            lines = [repair[0].sub(repair[1], line) for line in lines]
        try:
            return list(parse_trees(lines, file.name, block.first_line, file.max_depth))
        except InputError as error:
            first_error = first_error or error
    raise first_error  # type: ignore[misc]


def _leaf(tag: str, word: str) -> str:
    return f"({escape_label(tag) if tag[-1] in '()' else tag} {word.replace('(', '-LRB-').replace(')', '-RRB-')})"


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
