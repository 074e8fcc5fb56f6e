"""Immutable constituency trees of any depth: nothing here recurses."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from sys import intern
from typing import Any, NoReturn, TypeVar

from pcfg_torch.corpus.escapes import SPACE, escape, escape_label, escape_leaf, unescape, unescape_leaf
from pcfg_torch.errors import InputError

Value = TypeVar("Value")

TOP = "TOP"
ROOT_LABELS = frozenset({"", TOP, "ROOT", "VROOT", "S1"})
MAX_DEPTH = 100_000


class Tree:
    """A labelled node over subtrees and words. A preterminal has one child, a word."""

    __slots__ = ("children", "label")
    label: str
    children: "tuple[Tree | str, ...]"

    def __init__(self, label: str, children: "Iterable[Tree | str]") -> None:
        _set_label(self, label)
        _set_children(self, (children,) if isinstance(children, str) else tuple(children))

    @staticmethod
    def parse(text: str) -> "Tree":
        """Read one tree in Penn brackets."""
        trees = [tree for tree, _ in parse_trees(text.split("\n"))]
        if len(trees) != 1:
            raise InputError(f"expected one tree, found {len(trees)}")
        return trees[0]

    @property
    def is_preterminal(self) -> bool:
        return len(self.children) == 1 and isinstance(self.children[0], str)

    def subtrees(self) -> "Iterator[Tree]":
        """Every node, parents first, left to right."""
        stack: list[Tree | str] = [self]
        while stack:
            node = stack.pop()
            if not isinstance(node, str):
                yield node
                stack += node.children[::-1]

    def leaves(self) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
        """The words, the label above each, and whether each is alone under that label."""
        words, tags, all_tagged = [], [], True
        stack = [(self.label, iter(self.children))]
        while stack:
            label, children = stack[-1]
            for child in children:
                if isinstance(child, str):
                    words.append(child)
                    tags.append(label)
                    all_tagged = self.is_preterminal
                elif len(child.children) == 1 and isinstance(word := child.children[0], str):
                    words.append(word)
                    tags.append(child.label)
                else:
                    stack.append((child.label, iter(child.children)))
                    break
            else:
                stack.pop()
        return tuple(words), tuple(tags), all_tagged

    def tagged_words(self) -> list[tuple[str, str]]:
        """Each word with the label above it."""
        return list(zip(*self.leaves()[:2], strict=True))

    def words(self) -> list[str]:
        return list(self.leaves()[0])

    def tags(self) -> list[str]:
        return list(self.leaves()[1])

    def spans(self, preterminals: bool = False) -> list[tuple[str, int, int]]:
        """``(label, start, end)`` of each phrase, parents first; ``end`` is exclusive."""
        spans: list[tuple[str, int, int]] = []
        position = 0
        stack: list[Tree | str | int] = [self]  # an int closes the span with that index
        while stack:
            node = stack.pop()
            if isinstance(node, int):
                spans[node] = (*spans[node][:2], position)
            elif isinstance(node, str) or (not preterminals and node.is_preterminal):
                position += 1
            else:
                stack.append(len(spans))
                spans.append((node.label, position, position))
                stack += node.children[::-1]
        return spans

    def fold(self, combine: "Callable[[Tree, list[Any]], Value]") -> Value:
        """Compute ``combine(node, values of its children)`` bottom-up, in order; a word is its own value."""
        node, children = self, iter(self.children)
        values: list[Any] = []
        stack = []
        while True:
            for child in children:
                if isinstance(child, str):
                    values.append(child)
                elif len(child.children) == 1 and isinstance(word := child.children[0], str):
                    values.append(combine(child, [word]))
                else:
                    stack.append((node, children, values))
                    node, children, values = child, iter(child.children), []
                    break
            else:
                value = combine(node, values)
                if not stack:
                    return value
                node, children, values = stack.pop()
                values.append(value)

    def fold_with_ancestors(self, combine: "Callable[[Tree, list[Any], list[Tree]], Value]") -> Value:
        """Like `fold`, also passing the node's ancestors, root first, in a list that is reused."""
        ancestors = [self]
        stack: list[tuple[Iterator[Tree | str], list[Any]]] = [(iter(self.children), [])]
        while True:
            children, values = stack[-1]
            for child in children:
                if not isinstance(child, str):
                    ancestors.append(child)
                    stack.append((iter(child.children), []))
                    break
                values.append(child)
            else:
                stack.pop()
                value = combine(ancestors.pop(), values, ancestors)
                if not stack:
                    return value
                stack[-1][1].append(value)

    def relabel(self, rename: Callable[[str], str]) -> "Tree":
        """The same tree with every label, tags included, renamed."""
        return self.fold(lambda node, children: Tree(rename(node.label), children))

    def map_words(self, change: Callable[[int, str], str | None]) -> "Tree | None":
        """Replace each word by ``change(position, word)``; None removes it, and any node that it empties."""
        position = 0
        stack: list[tuple[str, Iterator[Tree | str], list[Tree | str]]] = [
            (self.label, iter(self.children), [])
        ]
        while True:
            label, children, kept = stack[-1]
            for child in children:
                if not isinstance(child, str):
                    if not child.children:
                        kept.append(child)
                        continue
                    stack.append((child.label, iter(child.children), []))
                    break
                if (word := change(position, child)) is not None:
                    kept.append(word)
                position += 1
            else:
                stack.pop()
                if not stack:
                    return Tree(label, kept) if kept else None
                if kept:
                    stack[-1][2].append(Tree(label, kept))

    def depth(self) -> int:
        """The number of nodes on the longest path from the root to a word."""
        return self.fold(lambda _, below: 1 + max((d for d in below if isinstance(d, int)), default=0))

    def _flatten(self) -> tuple[tuple[str, int | str] | str, ...]:
        """``(label, number of children)``, ``(tag, word)`` and bare words in prefix order: all of the tree."""
        items: list[tuple[str, int | str] | str] = []
        stack: list[Tree | str] = [self]
        while stack:
            node = stack.pop()
            if isinstance(node, str):
                items.append(node)
            elif len(children := node.children) == 1 and isinstance(word := children[0], str):
                items.append((node.label, word))
            else:
                items.append((node.label, len(children)))
                stack += children[::-1]
        return tuple(items)

    def __str__(self) -> str:
        """Penn brackets on one line."""
        parts: list[str] = []
        stack: list[Tree | str | None] = [self]
        while stack:
            node = stack.pop()
            if node is None:
                parts.append(" )" if parts[-1].endswith("\\") else ")")  # other readers take \) for a word
            elif isinstance(node, str):
                parts.append(" " + (escape(node, node) if node.isspace() else escape_leaf(node)))
            elif len(node.children) == 1 and isinstance(word := node.children[0], str):
                parts.append(_written(node.label, word))
            else:
                parts.append(_opening(node.label) if node.children else _opening(node.label) + " ")
                stack.append(None)
                stack += node.children[::-1]
        return "".join(parts)[1:]

    def __repr__(self) -> str:
        return f"Tree.parse({str(self)!r})"

    def _repr_svg_(self) -> str | None:
        from pcfg_torch.drawing import draw_tree, picture

        return draw_tree(self).svg() if len(self.words()) <= picture.MAX_WORDS else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._flatten() == other._flatten()

    def __hash__(self) -> int:
        return hash(self._flatten())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unflatten, (self._flatten(),)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Tree is immutable; build a new one, for instance with fold or relabel")


_set_label = Tree.__dict__["label"].__set__
_set_children = Tree.__dict__["children"].__set__


@lru_cache(maxsize=1 << 12)
def _opening(label: str) -> str:
    return " (" + escape_label(label)


@lru_cache(maxsize=1 << 16)
def _written(tag: str, word: str) -> str:
    leaf = escape_leaf(word)
    return _opening(tag) + " " + leaf + (" )" if leaf.endswith("\\") else ")")


@lru_cache(maxsize=1 << 16)
def _preterminal(tag: str, word: str) -> Tree:
    """Half of a treebank's nodes are these, and most repeat, so its trees share them."""
    return Tree(intern(str(tag)), intern(str(word)))


def _unflatten(items: Sequence[tuple[str, int | str] | str]) -> Tree | str:
    stack: list[Tree | str] = []
    for item in reversed(items):
        if isinstance(item, str):
            stack.append(item)
        elif isinstance(below := item[1], str):
            stack.append(_preterminal(item[0], below))
        else:
            stack[len(stack) - below :] = [Tree(item[0], stack[: -below - 1 : -1])]
    return stack[0]


_ATOM, _GAP = f"[^(){SPACE}]", f"[{SPACE}]"
# An opening bracket with its label, and with its word if it is a preterminal; else ")" or a bare word.
_tokens = re.compile(rf"\({_GAP}*+({_ATOM}*+)(?:{_GAP}++({_ATOM}++){_GAP}*+\))?|(\)|{_ATOM}++)").findall


def _is_empty_rule(label: str, above: list[tuple[str, Any]], line: str) -> bool:
    """A grammar's tree shows one as ``(Det )``. Under a treebank's unlabelled top, that is a lost word."""
    return bool(label and (not above or above[0][0]) and f"({escape_label(label)} )" in line)


def parse_trees(
    lines: Iterable[str], file: str | None = None, first_line: int = 1, max_depth: int = MAX_DEPTH
) -> Iterator[tuple[Tree, int]]:
    """Each tree with the line that it starts on. A failed parser's ``(())`` is a tree with no children."""
    stack: list[tuple[str, list[Tree | str]]] = []
    children: list[Tree | str] = []
    start = first_line
    for number, line in enumerate(lines, first_line):
        escaped = "RB-" in line or "-U+" in line
        for label, word, other in _tokens(line):
            if not word:
                label = label.strip()
            if escaped:
                label, word = unescape(label), unescape_leaf(word)
            if word:
                children.append(_preterminal(label, word))
                if not stack:
                    start = number
            elif not other:
                if not stack:
                    start = number
                elif len(stack) >= max_depth:
                    raise InputError(
                        f"brackets nest more than {max_depth:,} deep; raise max_depth", file, start
                    )
                stack.append((label, children))
                children = []
            elif other == ")":
                if not stack:
                    raise InputError("unbalanced brackets: this ')' closes nothing; remove it", file, number)
                label, siblings = stack.pop()
                if children or (not stack and label in ROOT_LABELS) or _is_empty_rule(label, stack, line):
                    siblings.append(Tree(label, children))
                elif label or len(stack) != 1 or siblings:
                    raise InputError(
                        f"the bracket {f'({label})'!r} holds no word; fill or remove it, "
                        "or write -LRB- and -RRB- for words",
                        file,
                        number,
                    )
                children = siblings
            elif other.isspace():  # indentation by no-break spaces, as in text from a web page
                continue
            elif not stack:
                raise InputError(
                    f"{other[:40]!r} stands outside any tree; check the brackets, "
                    "or give --skip-bad to pass over a header, or --format text",
                    file,
                    number,
                )
            elif stack[-1][0] or children:
                children.append(unescape_leaf(other))
            else:  # the label is on the line after its bracket
                stack[-1] = (unescape(other), stack[-1][1])
            if not stack and isinstance(tree := children.pop(), Tree):
                yield tree, start
    if stack:
        raise InputError(
            f"unbalanced brackets: the tree that starts here lacks {len(stack)} ')'. "
            "Is the file truncated, or is a bracket used as a word not spelt -LRB-?",
            file,
            start,
        )
