"""Draw sentences, with their trees, from a lexicalized PCFG, whose rules are too many to list."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import accumulate

from pcfg_torch.chart.headed.tree import RIGHT
from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.grammar import Rule, Word
from pcfg_torch.corpus.transforms import untransform
from pcfg_torch.errors import InputError
from pcfg_torch.models.lexicalized.backoff import Backoff
from pcfg_torch.models.lexicalized.events import FACTORS, EventReader
from pcfg_torch.models.sampling import ATTEMPTS, tree_of
from pcfg_torch.models.treebank.model import TreebankPCFG

Context = dict[str, int]  # columns by name


class _Urn:
    """Outcomes to draw in proportion to their weights."""

    def __init__(self, weights: Mapping[int, float]) -> None:
        self.outcomes, self.cumulative = list(weights), list(accumulate(weights.values()))

    def draw(self, rng: random.Random) -> int:
        return rng.choices(self.outcomes, cum_weights=self.cumulative)[0]


def _levels(table: Backoff, name: str) -> list[dict[tuple[int, ...], _Urn]]:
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
        levels.append({key: _Urn({**seen, -1: table.strength * len(seen)}) for key, seen in counts.items()})
    return levels


class Sampler:
    """Draws from the model's distribution over the trees of at most `max_length` words.

    Backing off can end a phrase in another preterminal than the one that was drawn to head it. The chart
    has no such tree, so that draw is abandoned, like one that grows too long.
    """

    def __init__(
        self, coarse: TreebankPCFG, reader: EventReader, factors: Mapping[str, Backoff], rng: random.Random
    ) -> None:
        self.rng = rng
        self.names, self.words = coarse.inventory.names, coarse.lexicon.terminals.names
        self.phrases = len(coarse.inventory.phrases)
        self.rules, self.relations = reader.rules.index.tolist(), reader.rules.relations.tolist()
        self.tags, self.lower_case = reader.tag.tolist(), reader.lower_case.tolist()
        self.levels = {name: _levels(factors[name], name) for name in FACTORS}

        by_parent: dict[int, dict[int, float]] = defaultdict(dict)
        for rule, weight in enumerate(coarse.productions().exp().tolist()):
            by_parent[self.rules[rule][0]][rule] = weight
        self.coarse_rules = {parent: _Urn(weights) for parent, weights in by_parent.items()}
        self.roots = _Urn(dict(enumerate(coarse.root().exp().tolist())))
        self.any_preterminal = _Urn(dict.fromkeys(range(self.phrases, len(self.names)), 1.0))
        lexicon = coarse.lexicon().exp()
        self.coarse_words = cache(lambda tag: _Urn(dict(enumerate(lexicon[tag - self.phrases].tolist()))))

    def draw(self, max_length: int) -> Tree:
        for _ in range(ATTEMPTS):
            if derivation := self._derive(max_length):
                return untransform(tree_of(derivation))
        raise InputError(
            f"none of {ATTEMPTS:,} draws ended within {max_length} words; raise the maximum length"
        )

    def _derive(self, max_length: int) -> list[Rule] | None:
        """The rules of a leftmost derivation, or None if it is abandoned."""
        root = self.roots.draw(self.rng)
        pending = [self._dependent({"symbol": root, "relation": 0, "head_tag": 0, "head_word": 0})]
        derivation, length = [], 1
        while pending:
            symbol, preterminal, word = pending.pop()
            if length > max_length or (symbol >= self.phrases and symbol != preterminal):
                return None
            if symbol == preterminal:
                derivation.append(Rule(self.names[symbol], (Word(self.words[word]),)))
                continue
            head = {"head_word": self.lower_case[word], "head_tag": self.tags[preterminal]}
            context = head | {"parent": symbol, "head_preterminal": preterminal}
            rule = self._choose("rule", context, self.coarse_rules[symbol])
            _, head_child, other, side = self.rules[rule]
            dependent = self._dependent(head | {"symbol": other, "relation": self.relations[rule] + 1})
            children = [(head_child, preterminal, word), dependent][:: 1 if side == RIGHT else -1]
            derivation.append(Rule(self.names[symbol], tuple(self.names[child] for child, _, _ in children)))
            pending += reversed(children)
            length += 1
        return derivation

    def _dependent(self, context: Context) -> tuple[int, int, int]:
        """The context's symbol, with a preterminal and a word to head it."""
        preterminal = self._choose("preterminal", context, self.any_preterminal)
        word = self._choose("word", context | {"preterminal": preterminal}, self.coarse_words(preterminal))
        return context["symbol"], preterminal, word

    def _choose(self, name: str, context: Context, last_resort: _Urn) -> int:
        for columns, urns in zip(FACTORS[name].contexts, self.levels[name], strict=True):
            urn = urns.get(tuple(context[column] for column in columns))
            if urn and (outcome := urn.draw(self.rng)) >= 0:
                return outcome
        return last_resort.draw(self.rng)
