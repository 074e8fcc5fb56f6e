"""The symbols and rules that occur in a set of transformed trees, numbered for the chart."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.symbols import labels_of, marked
from pcfg_torch.models.treebank.uses import START, Symbol, Use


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
        self._rule_ids = {rule: index for index, rule in enumerate(self.rules)}
        self.binary_count = sum(len(rule) == 3 for rule in self.rules)
        keys = [*((False, name) for name in phrases), *((True, name) for name in preterminals)]
        self.numbers = {key: index for index, key in enumerate(keys)}
        self.names = [
            marked(name, ["phrase"] * (not is_tag and (True, name) in self.numbers)) for is_tag, name in keys
        ]
        self.tags = [labels_of(name)[-1] for name in preterminals]

    @classmethod
    def collect(cls, uses: Collection[Use]) -> "Inventory":
        ids = {key: index for index, key in enumerate(sorted(set().union(*uses) - {START}))}
        return cls(
            [name for is_tag, name in ids if not is_tag],
            [name for is_tag, name in ids if is_tag],
            ([ids[key] for key in use] for use in uses if len(use) > 1 and use[0] != START),
            sorted(ids[use[1]] for use in uses if use[0] == START),
        )

    def place(self, use: Use) -> int:
        """Among the rules, then all symbols as roots, then the preterminals; -1 for one that is not listed."""
        symbols = tuple(self.numbers.get(key, -1) for key in use if key != START)
        if len(symbols) > 1 or symbols[0] < 0:
            return self._rule_ids.get(symbols, -1)
        return len(self.rules) + symbols[0] + (0 if use[0] == START else len(self.preterminals))

    def to_json(self) -> dict[str, Any]:
        """The arguments that rebuild the inventory."""
        rules = [list(rule) for rule in self.rules]
        return {
            "phrases": self.phrases,
            "preterminals": self.preterminals,
            "rules": rules,
            "roots": self.roots,
        }


def numbered(tree: Tree, numbers: Mapping[Symbol, int]) -> SpanTree | None:
    """A binary tree over symbol numbers; None if it has a symbol with none."""
    positions = count()

    def convert(node: Tree, below: list[Any]) -> SpanTree:
        if node.is_preterminal:
            return SpanTree(numbers[True, node.label], start := next(positions), start + 1)
        return SpanTree(numbers[False, node.label], below[0].start, below[-1].end, tuple(below))

    try:
        return tree.fold(convert)
    except KeyError:
        return None
