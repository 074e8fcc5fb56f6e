"""A weighted context-free grammar as plain data: what grammar files hold and what models export."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from pcfg_torch.errors import InputError

TOLERANCE = 1e-4  # of a sum to 1: room for weights that were float32, or printed with six digits


@dataclass(frozen=True, slots=True)
class Word:
    """A terminal. Symbols are plain strings, so `Word("the")` and the symbol `"the"` stay apart."""

    text: str


@dataclass(frozen=True, slots=True)
class Rule:
    """`parent -> children`, with a weight that is a probability or any other factor, not a logarithm.

    A rule with no children is empty: its parent derives nothing.
    `line` is where a grammar file gave the rule. It serves messages and takes no part in comparisons.
    """

    parent: str
    children: tuple[str | Word, ...]
    weight: float = 1.0
    line: int | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "children", tuple(self.children))
        object.__setattr__(self, "weight", float(self.weight))
        if not 0 <= self.weight < math.inf:
            raise InputError(
                f"a rule for {self.parent} weighs {self.weight}; weights are finite and not negative"
            )

    @property
    def is_unary(self) -> bool:
        """Whether the rule rewrites its parent as one symbol (not as one word)."""
        return len(self.children) == 1 and isinstance(self.children[0], str)


@dataclass(frozen=True, init=False)
class Grammar:
    """Rules of any length that mix words and symbols. A tree weighs the product of its rules' weights."""

    start: str
    rules: tuple[Rule, ...]

    def __init__(self, start: str, rules: Iterable[Rule]) -> None:
        object.__setattr__(self, "start", start)
        object.__setattr__(self, "rules", tuple(rules))

    def __repr__(self) -> str:
        return f"<Grammar of {len(self.rules)} rules from {self.start!r}>"

    @cached_property
    def by_parent(self) -> dict[str, list[Rule]]:
        """The rules of each symbol that has any, in the grammar's order."""
        groups: dict[str, list[Rule]] = {}
        for rule in self.rules:
            groups.setdefault(rule.parent, []).append(rule)
        return groups

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """Every symbol, the start first, then in order of appearance."""
        items = (item for rule in self.rules for item in (rule.parent, *rule.children))
        return tuple(dict.fromkeys([self.start, *(item for item in items if isinstance(item, str))]))

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Every terminal, in order of appearance."""
        children = (child for rule in self.rules for child in rule.children)
        return tuple(dict.fromkeys(child.text for child in children if isinstance(child, Word)))

    @cached_property
    def is_unweighted(self) -> bool:
        """Whether this is a plain CFG: distinct rules of weight 1, among which some symbol has a choice."""
        rules = self.rules
        return all(r.weight == 1 for r in rules) and len(self.by_parent) < len(set(rules)) == len(rules)

    @property
    def is_normalized(self) -> bool:
        """Whether each symbol's weights sum to 1, so that a tree's weight is a probability."""
        return all(abs(total - 1) <= TOLERANCE for total in self.totals().values())

    def totals(self) -> dict[str, float]:
        """The summed weight of each symbol's rules: 1 throughout for a PCFG."""
        return {parent: sum(rule.weight for rule in rules) for parent, rules in self.by_parent.items()}

    def heaviest(self, top: int) -> Grammar:
        """The `top` heaviest rules of each symbol, heaviest first."""
        groups = (sorted(rules, key=lambda rule: -rule.weight)[:top] for rules in self.by_parent.values())
        return Grammar(self.start, (rule for rules in groups for rule in rules))

    def normalized(self) -> Grammar:
        """The PCFG in which each rule has its share of its parent's weight."""
        totals = self.totals()
        rules = (Rule(r.parent, r.children, r.weight / (totals[r.parent] or 1.0), r.line) for r in self.rules)
        return Grammar(self.start, rules)


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, lengthened until it differs from all that are `taken`."""
    while name in taken:
        name += "_"
    return name
