"""The rules that a treebank's trees use once they are transformed, found without building those trees."""

from collections.abc import Iterator
from typing import Any

from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.corpus.hidden_tags import with_hidden_tags
from pcfg_torch.corpus.transforms import Transform, Transformed
from pcfg_torch.errors import InputError

Symbol = tuple[bool, str]  # (is a preterminal, name): a treebank may use one label for tags and phrases
Use = tuple[Symbol, ...]  # a parent and its children; `START` and a root; or a preterminal over any word

START: Symbol = False, "|"  # no symbol has this name
_ANY_WORD, _LISTED_WORD = " ", ""


class UseReader:
    """Few nodes differ in all that bears on their rules, so `Transform.step` runs once for each kind.

    Attributes:
        uses: the number of each that has been met.
    """

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.uses: dict[Use, int] = {}
        self._tops: list[Transformed] = []  # subtrees, less all whose uses have been listed
        self._top_numbers: dict[Transformed, int] = {}
        self._known: dict[tuple[Any, ...], tuple[int, list[int]]] = {}

    def __call__(self, sentence: Sentence) -> list[int]:
        """The numbers of its tree's uses; those of preterminals are in the order of the words."""
        if (tree := sentence.tree) is None:
            raise sentence.error("this sentence has no tree; a treebank grammar learns from bracketed trees")
        own = self.transform.own_tags
        try:
            return (own is None and self._read(tree)) or self._read(with_hidden_tags(tree, own))
        except InputError as error:
            raise sentence.error(error.reason) from None

    def _read(self, tree: Tree) -> list[int]:
        """None at all if a word has no tag."""
        known, reach, split_words = self._known, self.transform.reach, self.transform.split_words
        found: list[int] = []
        stack: list[Any] = []
        children: Iterator[Tree | str] = iter([tree])
        key: list[Any] = []  # the arguments of `Transform.step`, with children as numbers of tops
        above: tuple[str, ...] = ()
        is_only = False
        while True:
            for child in children:
                if isinstance(child, str):
                    return []
                if len(below := child.children) != 1 or not isinstance(word := below[0], str):
                    stack.append((children, key, above, is_only))
                    children, key = iter(below), [child.label, above, is_only]
                    above, is_only = (child.label, *above)[:reach], len(below) == 1
                    break
                node = child.label, above, is_only, word if word.lower() in split_words else _ANY_WORD
                top, uses = known.get(node) or self._learn(node)
                key.append(top)
                found += uses
            else:
                if not stack:
                    return [*found, self._number(START, _symbol(self._tops[key[0]].tree))]
                top, uses = known.get(node := tuple(key)) or self._learn(node)
                children, key, above, is_only = stack.pop()
                key.append(top)
                found += uses

    def _learn(self, node: tuple[Any, ...]) -> tuple[int, list[int]]:
        label, above, is_only, *below = node
        children = [each if isinstance(each, str) else self._tops[each] for each in below]
        top, uses = self.transform.step(label, above, is_only, children), []
        if not (is_only and self.transform.collapse_unary):  # or else its parent takes its rules over
            for each in top.tree.subtrees():
                if each.children and each.children[0] != _LISTED_WORD:
                    parts = (_symbol(child) for child in each.children if isinstance(child, Tree))
                    uses.append(self._number(_symbol(each), *parts))
            top = top._replace(tree=Tree(top.tree.label, _LISTED_WORD if top.tree.is_preterminal else ()))
        if (number := self._top_numbers.setdefault(top, len(self._tops))) == len(self._tops):
            self._tops.append(top)
        self._known[node] = number, uses
        return number, uses

    def _number(self, *use: Symbol) -> int:
        return self.uses.setdefault(use, len(self.uses))


def _symbol(node: Tree) -> Symbol:
    return node.is_preterminal, node.label
