"""Random choices one at a time, for a model whose rules are too many to list."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Generic, TypeVar

import torch

from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import Rule, Word

_ATTEMPTS = 100_000  # Draws in a row that may outgrow the cap before we give up.

Outcome = TypeVar("Outcome")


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


def _tree_of(derivation: list[Rule]) -> Tree:
    """The tree of a leftmost derivation."""
    finished: list[Tree] = []  # Built from the right, so the next child is always on top.
    for rule in reversed(derivation):
        children = [child.text if isinstance(child, Word) else finished.pop() for child in rule.children]
        finished.append(Tree(rule.parent, children))
    return finished.pop()
