"""The chart never sees an empty rule. This puts the subtrees that cover no words back into its trees.

A binary rule with a child that may derive nothing also acts as a unary rule, a `Link`. Links between the same
two symbols are one rule to the chart, so a chart's tree stands for all choices of links and of empty subtrees.
"""

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.binarize import BinarizedGrammar, Link


class Option(NamedTuple):
    """Sibling subtrees and words, with their log-weight. Of two that tie, the one with fewer nodes is better."""

    score: float
    nodes: int
    items: tuple[Tree | str, ...]


class Restorer(ABC):
    """From a chart's tree to at most `k` trees in the grammar's own rules. `weights` are by source."""

    def __init__(self, grammar: BinarizedGrammar, weights: Sequence[float], k: int) -> None:
        self.grammar, self.weights, self.k = grammar, weights, k

    @abstractmethod
    def empty(self, symbol: int) -> list[Option]:
        """Ways for the symbol to derive nothing."""

    @abstractmethod
    def links(self, parent: int, child: int) -> Sequence[Link]:
        """Ways for the parent to cover the same words as its child."""

    def trees(
        self, skeleton: SpanTree | None, words: Sequence[str], tokens: Sequence[int] = ()
    ) -> list[tuple[Tree, float]]:
        """Best first, with log-weights that count the words' rules if the words' numbers are given.

        No skeleton stands for the sentence with no words.
        """
        stack = [self.empty(self.grammar.start)] if skeleton is None else []
        for node in reversed(list(skeleton.nodes())) if skeleton else ():
            below = [stack.pop() for _ in node.children] or [[Option(0.0, 0, (words[node.start],))]]
            children = [child.label for child in node.children]
            if len(children) == 1 and (links := self.links(node.label, children[0])):
                options = [option for link in links for option in self._linked(link, below[0])]
            else:  # an MBR tree may have a rule that the grammar lacks
                key = (node.label, *(children or tokens[node.start : node.end]))
                options = self.over(node.label, self.weights[self.grammar.sources.get(key, -1)], below)
            stack.append(options if len(options) == 1 else self.best(options))
        return [(tree, score) for score, _, items in stack[0] for tree in items if isinstance(tree, Tree)][
            : self.k
        ]

    def over(self, symbol: int, weight: float, children: Sequence[Sequence[Option]]) -> list[Option]:
        """The symbol over each choice of children. A helper gives way to its children."""
        label, options = self.grammar.label(symbol), []
        for chosen in itertools.product(*children):
            score, nodes, items = weight, 1, ()
            for child in chosen:
                score, nodes, items = score + child.score, nodes + child.nodes, items + child.items  # type: ignore[assignment]
            options.append(Option(score, nodes, items if label is None else (Tree(label, items),)))
        return options

    def best(self, options: Iterable[Option]) -> list[Option]:
        return heapq.nsmallest(self.k, options, key=lambda option: (-option.score, option.nodes))

    def _linked(self, link: Link, below: list[Option]) -> list[Option]:
        children = [below]
        if link.silent is not None:
            children.insert(0 if link.silent_first else 1, self.empty(link.silent))
        return self.over(link.parent, self.weights[link.source], children)


class BestTrees(Restorer):
    def __init__(self, grammar: BinarizedGrammar, weights: Sequence[float], k: int = 1) -> None:
        super().__init__(grammar, weights, k)
        self._empty: dict[int, list[Option]] = defaultdict(list)
        # Each round allows one more level, and no path in the k best trees repeats a symbol more than k times.
        for _ in range(k * len(grammar.nullable) + 1):
            changed = [symbol for symbol in grammar.nullable if self._improve(symbol)]
            if not changed:
                return
        raise InputError(
            f"{grammar.describe(changed[0])} derives nothing in ways that grow ever heavier, so no parse is "
            "best; lower the weights"
        )

    def empty(self, symbol: int) -> list[Option]:
        return self._empty[symbol]

    def links(self, parent: int, child: int) -> Sequence[Link]:
        return [link for link in self.grammar.links.get((parent, child), ()) if self._is_possible(link)]

    def _is_possible(self, link: Link) -> bool:
        return self.weights[link.source] > -math.inf and (
            link.silent is None or bool(self._empty[link.silent])
        )

    def _improve(self, symbol: int) -> bool:
        before = [option[:2] for option in self._empty[symbol]]
        self._empty[symbol] = self.best(
            option
            for children, source in self.grammar.nullable[symbol]
            if self.weights[source] > -math.inf
            for option in self.over(symbol, self.weights[source], [self._empty[child] for child in children])
        )
        return before != [option[:2] for option in self._empty[symbol]]


class RandomTrees(Restorer):
    """Draws one tree in proportion to its weight. `totals` holds each symbol's log-weight of deriving nothing."""

    def __init__(
        self, grammar: BinarizedGrammar, weights: Sequence[float], totals: Sequence[float], rng: Random
    ) -> None:
        super().__init__(grammar, weights, 1)
        self.totals, self.rng = totals, rng

    def empty(self, symbol: int) -> list[Option]:
        pending, derivation = [symbol], []
        while pending:
            rules = self.grammar.nullable[parent := pending.pop()]
            children, _ = rules[self._choose(rules)]
            derivation.append((parent, len(children)))
            pending += reversed(children)
        stack: list[list[Option]] = []
        for parent, count in reversed(derivation):
            stack.append(self.over(parent, 0.0, [stack.pop() for _ in range(count)]))
        return stack[0]

    def links(self, parent: int, child: int) -> Sequence[Link]:
        links = self.grammar.links[parent, child]
        ways = [(() if link.silent is None else (link.silent,), link.source) for link in links]
        return [links[self._choose(ways)]]

    def _choose(self, ways: Sequence[tuple[tuple[int, ...], int]]) -> int:
        if len(ways) == 1:
            return 0
        scores = [self.weights[source] + sum(self.totals[s] for s in silent) for silent, source in ways]
        return self.rng.choices(range(len(ways)), [math.exp(score - max(scores)) for score in scores])[0]
