"""Treebank trees as the binary, numbered trees of a small dense grammar."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.tree import TOP
from pcfg_torch.models.treebank.inventory import numbered

_REST = " rest"  # Ends the name of the symbol for a phrase's later children. No treebank label has a space.


class GoldLabels:
    """Symbols named for a treebank's phrases, then its tags.

    A dense grammar has no unary rules, so a chain keeps only its lowest node; for a lossless grammar, see
    the treebank model.
    """

    def __init__(self, names: Sequence[str], nonterminals: int) -> None:
        self.names, self.nonterminals = list(names), nonterminals
        self._numbers = {(i >= nonterminals, name.rstrip(" ")): i for i, name in enumerate(names)}

    @classmethod
    def of(cls, trees: Iterable[Tree]) -> Self:
        nodes = {(node.label, node.is_preterminal) for tree in trees for node in _binarize(tree).subtrees()}
        tags = sorted(label for label, is_tag in nodes if is_tag)
        phrases = sorted(label for label, is_tag in nodes if not is_tag) or [TOP]
        # A label that is both a phrase and a tag needs two names.
        return cls([f"{label} " if label in tags else label for label in phrases] + tags, len(phrases))

    def encode(self, tree: Tree) -> SpanTree | None:
        """None if the tree has a label that the grammar lacks."""
        return numbered(_binarize(tree), self._numbers)

    @staticmethod
    def labels_of(symbol: str) -> tuple[str, ...]:
        return () if symbol.endswith(_REST) else (symbol.rstrip(" "),)

    @staticmethod
    def unbinarize(tree: Tree) -> Tree:
        def splice(node: Tree, children: list[Any]) -> list[Any]:
            flat = [item for child in children for item in ([child] if isinstance(child, str) else child)]
            return flat if node.label.endswith(_REST) else [Tree(node.label.rstrip(" "), flat)]

        top = tree.fold(splice)
        return top[0] if top[0].label == TOP and len(top) == 1 else Tree(TOP, top)


def _binarize(tree: Tree) -> Tree:
    def join(node: Tree, children: list[Any]) -> Tree:
        if node.is_preterminal:
            return node
        *others, joined = (Tree(node.label, child) if isinstance(child, str) else child for child in children)
        for index in reversed(range(len(others))):
            joined = Tree(node.label + _REST if index else node.label, [others[index], joined])
        return joined

    return tree.fold(join)
