"""Trees in Penn brackets, on one line or indented, among comments, ids and SGML tags."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile, pairwise
from typing import NamedTuple

from pcfg_torch.corpus.escapes import SPACE, escape_label
from pcfg_torch.corpus.formats.file import File, Items, Sample, is_comment, most
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import ROOT_LABELS, TOP, Tree, parse_trees
from pcfg_torch.errors import InputError

ATOM = f"[^(){SPACE}]++"
LABEL = rf"[A-Z][^()a-z{SPACE}]*+(?![a-z])"  # what an aside in prose does not start with

_OPENING = rf"(?=\(\s*+(?:\(|$|{ATOM}\s*+(?:\(|$)|{LABEL}\s))"
_SGML = re.compile(rf"^\s*+(?:<[^<>]*+>\s*+)++{_OPENING}|(?<=\))\s*+(?:</[^<>]*+>\s*+)++$")
_id_before_tree = re.compile(rf"(?!\()({ATOM}\s|.*?(?:\t|\|\|\|))\s*+{_OPENING}").match
_is_id = re.compile(r"(\w++ )?(?=\S*\d)[^\s()]++\s*+").fullmatch  # on a line of its own
_has_empty_node = re.compile(rf"\({ATOM} \)").search
_opens_root = re.compile(r"\s*(\(\s*(\(|$)|\((TOP|V?ROOT)[\s(])").match
_is_nested = re.compile(r"\([^()]*+\(").search
_is_tuple = re.compile(r"""\(+(['"]).+?\1, \(?['"]""").match  # as Python prints one
# A label's bracket within another, as in "(S the (N" and "( S ( N"; or a tree of one bracket or of none.
_holds_tree = re.compile(
    rf"\((?:{ATOM}[^()]*+|\s*+)\((?=[^()\s]*[\w\s$]){ATOM}([\s(]|$)|(\(\s++[A-Z][^()\s]*+\s++){{2}}"
    rf"|^(\(\(\)\) ?)++$|^\({LABEL}([^()]*+\)( \(|$)|$)"
).search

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
    texts = [text for text in texts if not _is_id(text)]
    if not most(texts, lambda text: text[0] == "(" or text[-1] == ")") or _is_tuple(texts[0]):
        return []
    text = " ".join(dropwhile(lambda text: text[0] != "(", texts))[:5000]
    is_aside = any(text[0] != "(" for text in texts) and not _is_nested(text)
    return texts if _holds_tree(text) and not is_aside else []


def has_labels(sample: Sample) -> bool:
    """Whether capitals follow the brackets at once, as neither asides, unlabelled trees nor Lisp have them."""
    text = " ".join(tree_lines(sample))[:5000] + " "
    labels = [label for label in re.findall(rf"\(({ATOM})\s", text) if label.lower() != label.upper()]
    if not _is_nested(text):  # flat, as a (LOUD NOISE) is
        return most(labels, {"S", "N", *ROOT_LABELS}.__contains__)
    has_phrases = bool(re.search(rf"\({ATOM}\s+\(", text))
    return most(labels, str.isupper) or (
        has_phrases and most(labels, lambda each: not each[0].islower(), 0.7)
    )


def read_brackets(file: File) -> Items:
    tops: set[str] = set()  # the labels that have started trees
    is_flush = False  # whether the parts of a tree have stood unindented
    for block in _blocks(file):
        margin = _indent(block.lines[0])
        starts = [index for index, line in enumerate(block.lines) if index and _opens_at(line, margin)]
        try:
            yield from _sentences(file, block)
            is_flush = is_flush or bool(starts)
            tops.add(_label(block.lines[0]))
        except InputError as error:
            yield from _after_damage(file, block, error, starts, tops, is_flush)


def _after_damage(
    file: File, block: _Block, error: InputError, starts: list[int], tops: set[str], is_flush: bool
) -> Items:
    """An unclosed tree swallows those after it. They are read only where they cannot be its parts."""
    lines = ["" if is_comment(line) else line for line in block.lines]
    if _opens_root(lines[0]) or not _depth(lines):
        starts = []
    # A surplus of closing brackets may be the rest of a tree that closed too soon.
    tops = {*tops, *ROOT_LABELS, _label(lines[0]) if _depth(lines) >= 0 or not tops else ""}
    pieces = [_Block(lines[a:b], block.first_line + a) for a, b in pairwise([0, *starts, len(lines)])]
    if (starts and is_flush) or any(_depth(each) and _label(each[0]) not in tops for each, _, _ in pieces):
        raise file.error(
            f"{error.reason} (--skip-bad cannot tell this file's trees from their parts)", error.line
        )
    if not starts:
        yield error
    for piece in pieces if starts else ():
        try:
            if _label(piece.lines[0]) not in tops:
                raise file.error("this may be a part of the unclosed tree above it", piece.first_line)
            yield from _sentences(file, piece)
        except InputError as own_error:
            yield own_error


def _label(line: str) -> str:
    return found[1] if (found := re.match(r"\s*+\(\s*+([^()\s=-]*)", line)) else ""


def _depth(lines: list[str]) -> int:
    return sum(line.count("(") - line.count(")") for line in lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _opens_at(line: str, margin: int) -> bool:
    return line[: margin + 1].lstrip().startswith("(")


def _blocks(file: File) -> Iterator[_Block]:
    """Group lines by tree, so that a bad tree spoils no other, and leave out comments."""
    lines: list[str] = []
    first_line = depth = margin = 0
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
        else:
            starts_tree = not lines or (_indent(line) <= margin and not text.startswith(")"))
        if starts_tree:
            if lines:
                yield _Block(lines, first_line, block_id)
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
