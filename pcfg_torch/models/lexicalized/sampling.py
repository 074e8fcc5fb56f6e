"""Draw sentences, with their trees, from a lexicalized PCFG, whose rules are too many to list."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from itertools import accumulate

import torch

from pcfg_torch.chart import SpanTree
from pcfg_torch.chart.headed_tree import RIGHT
from pcfg_torch.corpus import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.models.lexicalized.backoff import Backoff
from pcfg_torch.models.lexicalized.events import FACTORS, EventReader
from pcfg_torch.models.treebank.model import TreebankPCFG

Context = dict[str, int]  # columns by name

_ATTEMPTS = 100_000  # Draws in a row that may outgrow the cap before we give up.


class Urn:
    """Outcomes to draw in proportion to their weights."""

    def __init__(self, weighted: Collection[tuple[int, float]]) -> None:
        self.outcomes = [outcome for outcome, _ in weighted]
        self.cumulative = list(accumulate(weight for _, weight in weighted))

    def draw(self, rng: random.Random) -> int:
        return rng.choices(self.outcomes, cum_weights=self.cumulative)[0]


def _levels(table: Backoff, name: str) -> list[dict[tuple[int, ...], Urn]]:
    """For each length of context, an urn for each that was seen, in which -1 means backing off."""
    events = [
        (dict(zip(table.columns, row, strict=True)), count)
        for row, count in zip(table.events.tolist(), table().exp().tolist(), strict=True)
        if count > 0
    ]
    levels = []
    for columns in FACTORS[name].contexts:
        counts: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for event, count in events:
            counts[tuple(event[column] for column in columns)][event[name]] += count
        levels.append(
            {key: Urn([*seen.items(), (-1, table.strength * len(seen))]) for key, seen in counts.items()}
        )
    return levels


class LexicalizedSampler:
    """Draws from the model's distribution over the trees of at most `max_length` words.

    Backing off can end a phrase in another preterminal than the one that was drawn to head it. The chart
    has no such tree, so that draw is abandoned, like one that grows too long.
    """

    def __init__(
        self,
        coarse: TreebankPCFG,
        reader: EventReader,
        factors: Mapping[str, Backoff],
        max_length: int,
        generator: torch.Generator | None,
    ) -> None:
        self.max_length, device = max_length, generator.device if generator else None
        # Python's generator is far quicker than torch's at one draw a call.
        self.rng = random.Random(int(torch.randint(2**62, (), generator=generator, device=device)))
        self.names, self.words = coarse.inventory.names, coarse.lexicon.terminals.names
        self.phrases = len(coarse.inventory.phrases)
        self.rules, self.relations = reader.rules.index.tolist(), reader.rules.relations.tolist()
        self.tags, self.lower_case = reader.tag.tolist(), reader.lower_case.tolist()
        self.levels = {name: _levels(factors[name], name) for name in FACTORS}

        by_parent: dict[int, dict[int, float]] = defaultdict(dict)
        for rule, weight in enumerate(coarse.productions().exp().tolist()):
            by_parent[self.rules[rule][0]][rule] = weight
        self.coarse_rules = {parent: Urn(weights.items()) for parent, weights in by_parent.items()}
        self.roots = Urn(list(enumerate(coarse.root().exp().tolist())))
        self.any_preterminal = Urn([(symbol, 1.0) for symbol in range(self.phrases, len(self.names))])
        lexicon = coarse.lexicon().exp()
        self.coarse_words = cache(lambda tag: Urn(list(enumerate(lexicon[tag - self.phrases].tolist()))))

    def draw(self) -> Tree:
        for _ in range(_ATTEMPTS):
            if tree := self._derive():
                return tree
        raise InputError(
            f"none of {_ATTEMPTS:,} draws ended within {self.max_length} words; raise the maximum length"
        )

    def _derive(self) -> Tree | None:
        """None once it is sure to be too long, or of no use."""
        root = self.roots.draw(self.rng)
        pending = [self._dependent({"symbol": root, "relation": 0, "head_tag": 0, "head_word": 0})]
        nodes, words, length = [], list[str](), 1
        while pending:
            symbol, preterminal, word = pending.pop()
            if length > self.max_length or (symbol >= self.phrases and symbol != preterminal):
                return None
            nodes.append(
                (symbol, len(words), len(words) + 1, 2 * (symbol != preterminal))
            )  # Only leaves' spans count.
            if symbol == preterminal:
                words.append(self.words[word])
                continue
            head = {"head_word": self.lower_case[word], "head_tag": self.tags[preterminal]}
            context = head | {"parent": symbol, "head_preterminal": preterminal}
            rule = self._choose("rule", context, self.coarse_rules[symbol])
            _, head_child, other, side = self.rules[rule]
            dependent = self._dependent(head | {"symbol": other, "relation": self.relations[rule] + 1})
            children = [(head_child, preterminal, word), dependent][:: 1 if side == RIGHT else -1]
            pending += reversed(children)
            length += 1
        return SpanTree.from_preorder(nodes).to_tree(words, self.names)

    def _dependent(self, context: Context) -> tuple[int, int, int]:
        """The context's symbol, with a preterminal and a word to head it."""
        preterminal = self._choose("preterminal", context, self.any_preterminal)
        word = self._choose("word", context | {"preterminal": preterminal}, self.coarse_words(preterminal))
        return context["symbol"], preterminal, word

    def _choose(self, name: str, context: Context, last_resort: Urn) -> int:
        for columns, urns in zip(FACTORS[name].contexts, self.levels[name], strict=True):
            urn = urns.get(tuple(context[column] for column in columns))
            if urn and (outcome := urn.draw(self.rng)) >= 0:
                return outcome
        return last_resort.draw(self.rng)
