"""Draw sentences, with their trees, from a PCFG."""

import itertools
import math
import random
from collections.abc import Iterator

import torch

from pcfg_torch.corpus.grammar import Grammar, Rule, Word
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError

ATTEMPTS = 100_000  # Draws in a row that may outgrow the cap before we give up.
_UNARY_STEPS = 100_000  # The same for a unary cycle that is almost never left.


def sample_trees(
    grammar: Grammar, count: int, max_length: int = 100, generator: torch.Generator | None = None
) -> Iterator[Tree]:
    """`count` independent trees from the distribution of those with at most `max_length` words.

    A draw is abandoned as soon as it cannot end within the cap, so grammars that need not terminate are
    safe, and no tree is cut short. Where a symbol's weights do not sum to 1, its rules are chosen in
    proportion to them.
    """
    check_count(count)
    sampler = _Sampler(grammar, max_length, seeded_by(generator))
    return (sampler.draw() for _ in range(count))


def check_count(count: int) -> None:
    if count < 0:
        raise InputError(f"the number of samples must be 0 or more, not {count}")


def seeded_by(generator: torch.Generator | None) -> random.Random:
    """Python's generator, which is far quicker than torch's at one draw a call."""
    device = generator.device if generator else None
    return random.Random(int(torch.randint(2**62, (), generator=generator, device=device)))


class _Sampler:
    def __init__(self, grammar: Grammar, max_length: int, rng: random.Random) -> None:
        self.grammar, self.max_length, self.rng = grammar, max_length, rng
        self.shortest = _shortest_lengths(grammar)
        self.cumulative = {
            parent: list(itertools.accumulate(rule.weight for rule in rules))
            for parent, rules in grammar.by_parent.items()
        }
        shortest = self.shortest[grammar.start]
        if shortest == math.inf:
            raise InputError(f"the grammar has no sentences: no derivation from {grammar.start} ever ends")
        if shortest > max_length:
            raise InputError(
                f"the shortest sentence has {shortest} words; raise the maximum length ({max_length})"
            )

    def draw(self) -> Tree:
        for _ in range(ATTEMPTS):
            if derivation := self._derive():
                return tree_of(derivation)
        raise InputError(
            f"none of {ATTEMPTS:,} draws ended within {self.max_length} words; raise the maximum length, "
            "or give more weight to the rules that end a derivation"
        )

    def _derive(self) -> list[Rule] | None:
        """The rules of a leftmost derivation, or None once it is sure to be too long."""
        derivation: list[Rule] = []
        pending = [self.grammar.start]
        least_length = self.shortest[self.grammar.start]
        unary_steps = 0
        while pending:
            symbol = pending.pop()
            (rule,) = self.rng.choices(self.grammar.by_parent[symbol], cum_weights=self.cumulative[symbol])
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


def tree_of(derivation: list[Rule]) -> Tree:
    """The tree of a leftmost derivation."""
    finished: list[Tree] = []  # Built from the right, so the next child is always on top.
    for rule in reversed(derivation):
        children = [child.text if isinstance(child, Word) else finished.pop() for child in rule.children]
        finished.append(Tree(rule.parent, children))
    return finished.pop()
