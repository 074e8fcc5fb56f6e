"""Walks down a filled chart: the best derivations, and random ones."""

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

Structure = TypeVar("Structure")

#: The ways to build an item: the log-weight of each (the children's chart values included, -inf if impossible, up
#: to a constant), and a function from a position in that flat array to the child items.
Choices = tuple[np.ndarray, Callable[[int], Sequence[Hashable]]]
#: Each item used, with its children, in preorder.
Derivation = list[tuple[Any, Sequence[Any]]]


class Forest(NamedTuple, Generic[Structure]):
    """One sentence's chart, seen from the top. Distinct derivations must build distinct structures."""

    root: Hashable
    choices: Callable[[Any], Choices]
    build: Callable[[Derivation], Structure]


def _derive(root: Hashable, expand: Callable[[Any], Sequence[Hashable]]) -> Derivation:
    derivation, agenda = [], [root]
    while agenda:
        item = agenda.pop()
        children = expand(item)
        derivation.append((item, children))
        agenda.extend(reversed(children))
    return derivation


def best(forest: Forest[Structure]) -> Structure:
    """The best structure of a forest filled in the max semiring."""

    def expand(item: Hashable) -> Sequence[Hashable]:
        scores, children = forest.choices(item)
        return children(int(scores.argmax()))

    return forest.build(_derive(forest.root, expand))


def samples(forest: Forest[Structure], random: np.random.Generator) -> Iterator[Structure]:
    """Independent exact samples from a forest filled in the log semiring."""

    @cache
    def distribution(item: Hashable) -> Choices:
        scores, children = forest.choices(item)
        return np.exp(scores - scores.max()).cumsum(dtype=np.float64), children

    def expand(item: Hashable) -> Sequence[Hashable]:
        cumulative, children = distribution(item)
        return children(int(cumulative.searchsorted(random.random() * cumulative[-1], side="right")))

    while True:
        yield forest.build(_derive(forest.root, expand))


def ranked(forest: Forest[Structure], k: int) -> list[Structure]:
    """The k best structures of a forest filled in the max semiring, best first (Lawler 1972).

    A derivation is named by the rank of the choice made at each step, zeros at the end left out. Its regret, the
    distance to the best score, is the sum of the regrets of those choices.
    """

    @cache
    def options(item: Hashable) -> list[tuple[float, Sequence[Hashable]]]:
        scores, children = forest.choices(item)
        order = np.argsort(-scores, kind="stable")[:k]
        return [(float(scores[order[0]] - scores[i]), children(int(i))) for i in order if scores[i] > -np.inf]

    def follow(ranks: tuple[int, ...]) -> Derivation:
        remaining = iter(ranks)
        return _derive(forest.root, lambda item: options(item)[next(remaining, 0)][1])

    found: list[Structure] = []
    arrival = count()  # first come, first served among ties
    queue: list[tuple[float, int, tuple[int, ...]]] = [(0.0, next(arrival), ())]
    while queue and len(found) < k:
        regret, _, ranks = heapq.heappop(queue)
        derivation = follow(ranks)
        found.append(forest.build(derivation))
        padded = ranks + (0,) * (len(derivation) - len(ranks))
        for step in range(max(len(ranks) - 1, 0), len(derivation)):
            rank, alternatives = padded[step], options(derivation[step][0])
            if rank + 1 < len(alternatives):
                extra = alternatives[rank + 1][0] - alternatives[rank][0]
                heapq.heappush(queue, (regret + extra, next(arrival), (*padded[:step], rank + 1)))
    return found
