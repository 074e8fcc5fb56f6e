"""Treebank trees into binary, markovized ones (Johnson 1998; Klein and Manning 2003), and exactly back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pcfg_torch.corpus import symbols
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.hidden_tags import with_hidden_tags, without_hidden_tags
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError

Binarization = Literal["left", "right", "head"]
Refinement = Literal["tag_parent", "unary", "only_child", "base", "right_recursive"]


class Transformed(NamedTuple):
    """A transformed subtree, with what its parent needs to know of it."""

    tree: Tree
    label: str
    is_tag: bool
    head_tag: str
    dominates: bool


@dataclass(frozen=True)
class Transform:
    """`transform(tree)` has at most two children a node, and `untransform` gives the tree back.

    Attributes:
        vertical: 1 leaves labels alone, 2 adds the parent's, 3 the grandparent's too.
        horizontal: how many siblings a part of a phrase remembers; None for all.
        binarization: `left` and `right` name the side that branches. `head` starts from the head child,
            which every part remembers, and adds the siblings to its right, then those to its left.
        collapse_unary: join each unary chain, down to the tag if it ends in one, into one symbol.
        refinements: `tag_parent` annotates tags with their parent. The others mark phrases with one child
            (`unary`), tags with no sibling (`only_child`), phrases over tags alone (`base`) and phrases whose
            last child has their own label (`right_recursive`).
        head_tags: phrases with these labels are marked with the tag of their head word.
        dominated_tags: phrases that hold any of these tags, at any depth, are marked.
        split_words: these words (in lower case) get tags of their own.
        head_rules: needed by `head` and `head_tags`.
        own_tags: None unless the treebank has no tags; see `with_hidden_tags`.
    """

    vertical: int = 1
    horizontal: int | None = None
    binarization: Binarization = "right"
    collapse_unary: bool = False
    refinements: frozenset[Refinement] = frozenset()
    head_tags: frozenset[str] = frozenset()
    dominated_tags: frozenset[str] = frozenset()
    split_words: frozenset[str] = frozenset()
    head_rules: HeadRules | None = None
    own_tags: frozenset[str] | None = None

    def __post_init__(self) -> None:
        if self.vertical < 1 or (self.horizontal or 0) < 0:
            raise ValueError("vertical must be at least 1, and horizontal at least 0")
        if self.head_rules is None and (self.binarization == "head" or self.head_tags):
            raise ValueError("head-outward binarization and head_tags need head_rules")

    def __call__(self, tree: Tree) -> Tree:
        def visit(node: Tree, children: list[Any], ancestors: list[Tree]) -> Transformed:
            above = tuple(each.label for each in ancestors[: -self.reach - 1 : -1])
            return self.step(
                node.label, above, bool(ancestors) and len(ancestors[-1].children) == 1, children
            )

        return with_hidden_tags(tree, self.own_tags).fold_with_ancestors(visit).tree

    @property
    def reach(self) -> int:
        """How many of a node's ancestors bear on its symbol."""
        return max(self.vertical - 1, "tag_parent" in self.refinements)

    def head_is_left(self, parent: str, left: str, right: str) -> bool:
        """Which child of a binary rule, given by its symbols, holds the head under `head` binarization."""
        if symbols.is_intermediate(left) or symbols.is_intermediate(right):
            return symbols.is_intermediate(left)
        if symbols.is_intermediate(parent):
            return symbols.remembered_by(parent)[0].startswith(">")
        children = [symbols.labels_of(child)[0] for child in (left, right)]
        return self._head(symbols.labels_of(parent)[-1], children) == 0

    def step(self, label: str, above: Sequence[str], is_only: bool, children: Sequence[Any]) -> Transformed:
        """One node, from its ancestors' labels (nearest first) and its word or its transformed children."""
        if not children:
            raise InputError(f"({label} ) holds no word; clean the tree first")
        if isinstance(word := children[0], str):
            marks = [word.lower()] * (word.lower() in self.split_words)
            marks += ["only"] * (is_only and "only_child" in self.refinements)
            symbol = symbols.annotated(label, marks, above[: "tag_parent" in self.refinements])
            return Transformed(Tree(symbol, word), label, True, label, label in self.dominated_tags)
        labels, subtrees = [child.label for child in children], [child.tree for child in children]
        head, dominates = self._head(label, labels), any(child.dominates for child in children)
        holds = {
            "unary": len(children) == 1,
            "base": all(child.is_tag for child in children),
            "right_recursive": labels[-1] == label,
        }
        head_tag = children[head].head_tag if self.head_tags else ""
        marks = [name for name, true in holds.items() if true and name in self.refinements]
        marks += [head_tag] * (label in self.head_tags) + ["dominates"] * dominates
        symbol = symbols.annotated(label, marks, above[: self.vertical - 1])
        if len(subtrees) == 1 and self.collapse_unary:
            tree = Tree(symbols.chained(symbol, subtrees[0].label), subtrees[0].children)
        else:
            tree = Tree(symbol, self._binarize(symbol, subtrees, labels, head))
        return Transformed(tree, label, False, head_tag, dominates)

    def _head(self, parent: str, children: Sequence[str]) -> int:
        return 0 if self.head_rules is None else self.head_rules.head_child(parent, children)

    def _binarize(self, symbol: str, subtrees: list[Tree], labels: list[str], head: int) -> list[Tree]:
        """Grows the phrase from one child outward; a part remembers the children that joined it last."""
        first = {"left": 0, "right": len(subtrees) - 1, "head": head}[self.binarization]
        order = [*range(first + 1, len(subtrees)), *range(first - 1, -1, -1)]
        joined = [] if self.binarization == "head" else [labels[first]]
        part = subtrees[first]
        pair = [part]
        for position in order:
            pair = [part, subtrees[position]] if position > first else [subtrees[position], part]
            joined.insert(0, labels[position])
            remembered = joined[: self.horizontal]
            if self.binarization == "head":
                remembered.insert(0, (">" if position > first else "<") + labels[first])
            part = Tree(symbols.intermediate(symbol, remembered), pair)
        return pair


def untransform(tree: Tree) -> Tree:
    """The treebank's own form of a tree that a `Transform` made, whatever its settings, or that NLTK binarized."""

    def restore(node: Tree, below: list[Any]) -> list[Any]:
        children = [part for each in below for part in ([each] if isinstance(each, str) else each)]
        for label in reversed(symbols.labels_of(node.label)):
            children = [Tree(label, children)]
        return children

    if symbols.is_intermediate(tree.label):
        raise InputError(f"{tree.label!r} is only part of a phrase, so it cannot be the top of a tree")
    return without_hidden_tags(tree.fold(restore)[0])
