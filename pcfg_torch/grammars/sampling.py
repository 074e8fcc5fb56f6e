"""Draw sentences, with their trees, from a PCFG."""

import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Generic, TypeVar

import torch

from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import Grammar, Rule, Word

_ATTEMPTS = 100_000  # Draws in a row that may outgrow the cap before we give up.
_UNARY_STEPS = 100_000  # The same for a unary cycle that is almost never left.

Outcome = TypeVar("Outcome")


def sample_trees(
    grammar: Grammar, count: int, max_length: int = 100, generator: torch.Generator | None = None
) -> Iterator[Tree]:
    """`count` independent trees from the distribution of those with at most `max_length` words.

    A draw is abandoned as soon as it cannot end within the cap, so grammars that need not terminate are
    safe, and no tree is cut short. Where a symbol's weights do not sum to 1, its rules are chosen in
    proportion to them.
    """
    return _GrammarSampler(grammar, max_length, generator).trees(count)


class Urn(Generic[Outcome]):
    """Outcomes to draw in proportion to their weights."""

    def __init__(self, weighted: Collection[tuple[Outcome, float]]) -> None:
        self.outcomes = [outcome for outcome, _ in weighted]
        self.cumulative = list(itertools.accumulate(weight for _, weight in weighted))

    def draw(self, rng: random.Random) -> Outcome:
        return rng.choices(self.outcomes, cum_weights=self.cumulative)[0]


class Sampler(ABC):
    """Draws derivations until one is not abandoned."""

    remedy = "raise the maximum length"

    def __init__(self, max_length: int, generator: torch.Generator | None) -> None:
        device = generator.device if generator else None
        self.max_length = max_length
        # Python's generator is far quicker than torch's at one draw a call.
        self.rng = random.Random(int(torch.randint(2**62, (), generator=generator, device=device)))

    @abstractmethod
    def _derive(self) -> list[Rule] | None:
        """The rules of a leftmost derivation, or None once it is sure to be too long or of no use."""

    def trees(self, count: int) -> Iterator[Tree]:
        if count < 0:
            raise InputError(f"the number of samples must be 0 or more, not {count}")
        return (self._draw() for _ in range(count))

    def _draw(self) -> Tree:
        for _ in range(_ATTEMPTS):
            if derivation := self._derive():
                return _tree_of(derivation)
        raise InputError(f"none of {_ATTEMPTS:,} draws ended within {self.max_length} words; {self.remedy}")


class _GrammarSampler(Sampler):
    remedy = "raise the maximum length, or give more weight to the rules that end a derivation"

    def __init__(self, grammar: Grammar, max_length: int, generator: torch.Generator | None) -> None:
        super().__init__(max_length, generator)
        self.grammar, self.shortest = grammar, _shortest_lengths(grammar)
        self.rules = {
            parent: Urn([(rule, rule.weight) for rule in rules])
            for parent, rules in grammar.by_parent.items()
        }
        shortest = self.shortest[grammar.start]
        if shortest == math.inf:
            raise InputError(f"the grammar has no sentences: no derivation from {grammar.start} ever ends")
        if shortest > max_length:
            raise InputError(
                f"the shortest sentence has {shortest} words; raise the maximum length ({max_length})"
            )

    def _derive(self) -> list[Rule] | None:
        derivation: list[Rule] = []
        pending = [self.grammar.start]
        least_length = self.shortest[self.grammar.start]
        unary_steps = 0
        while pending:
            symbol = pending.pop()
            rule = self.rules[symbol].draw(self.rng)
            least_length += _least_length(rule, self.shortest) - self.shortest[symbol]
            if least_length > self.max_length:
                return None
            unary_steps = unary_steps + 1 if rule.is_unary else 0
            if unary_steps > _UNARY_STEPS:
                raise InputError(f"a unary cycle through {symbol} is almost never left; lower its weights")
            derivation.append(rule)
            pending += [child for child in reversed(rule.children) if isinstance(child, str)]
        return derivation


def _shortest_lengths(grammar: Grammar) -> dict[str, float]:
    """The fewest words that each symbol derives; infinite if it derives none."""
    shortest = dict.fromkeys(grammar.symbols, math.inf)
    changed = True
    while changed:
        changed = False
        for rule in reversed(grammar.rules):  # Grammars are mostly written from the top down.
            if rule.weight > 0 and (length := _least_length(rule, shortest)) < shortest[rule.parent]:
                shortest[rule.parent], changed = length, True
    return shortest


def _least_length(rule: Rule, shortest: dict[str, float]) -> float:
    return sum(1 if isinstance(child, Word) else shortest[child] for child in rule.children)


def _tree_of(derivation: list[Rule]) -> Tree:
    """The tree of a leftmost derivation."""
    finished: list[Tree] = []  # Built from the right, so the next child is always on top.
    for rule in reversed(derivation):
        children = [child.text if isinstance(child, Word) else finished.pop() for child in rule.children]
        finished.append(Tree(rule.parent, children))
    return finished.pop()
