"""The symbols and rules that occur in a set of transformed trees, numbered for the chart."""

from collections.abc import Iterable, Sequence
from typing import Any

from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.symbols import labels_of, marked

_Key = tuple[bool, str]  # (is a preterminal, name): a treebank may use one label for tags and phrases


class Inventory:
    """Symbols, phrases first; `rules` as (parent, left, right), then as (parent, child); and the `roots`."""

    def __init__(
        self,
        phrases: Sequence[str],
        preterminals: Sequence[str],
        rules: Iterable[Sequence[int]],
        roots: Sequence[int],
    ) -> None:
        self.phrases, self.preterminals, self.roots = list(phrases), list(preterminals), list(roots)
        self.rules = sorted((tuple(rule) for rule in rules), key=lambda rule: (-len(rule), rule))
        self.binary_count = sum(len(rule) == 3 for rule in self.rules)
        keys = [*((False, name) for name in phrases), *((True, name) for name in preterminals)]
        self._ids = {key: index for index, key in enumerate(keys)}
        self.names = [
            marked(name, ["phrase"] * (not is_tag and (True, name) in self._ids)) for is_tag, name in keys
        ]
        self.tags = [labels_of(name)[-1] for name in preterminals]

    @classmethod
    def collect(cls, trees: Iterable[Tree]) -> "Inventory":
        roots: set[_Key] = set()
        rules: set[tuple[_Key, ...]] = set()

        def visit(node: Tree, below: list[Any]) -> _Key:
            key = (node.is_preterminal, node.label)
            if not node.is_preterminal:
                rules.add((key, *below))
            return key

        roots.update(tree.fold(visit) for tree in trees)
        ids = {key: index for index, key in enumerate(sorted(roots.union(*rules)))}
        return cls(
            [name for is_tag, name in ids if not is_tag],
            [name for is_tag, name in ids if is_tag],
            ([ids[key] for key in rule] for rule in rules),
            sorted(ids[key] for key in roots),
        )

    def to_json(self) -> dict[str, Any]:
        """The arguments that rebuild the inventory."""
        rules = [list(rule) for rule in self.rules]
        return {
            "phrases": self.phrases,
            "preterminals": self.preterminals,
            "rules": rules,
            "roots": self.roots,
        }

    def span_tree(self, tree: Tree) -> SpanTree | None:
        """A transformed tree over symbol numbers; None if it has a symbol that the inventory lacks."""
        position = 0

        def convert(node: Tree, below: list[Any]) -> SpanTree:
            nonlocal position
            if node.is_preterminal:
                position += 1
                return SpanTree(self._ids[True, node.label], position - 1, position)
            return SpanTree(self._ids[False, node.label], below[0].start, below[-1].end, tuple(below))

        try:
            return tree.fold(convert)
        except KeyError:
            return None
