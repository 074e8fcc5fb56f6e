"""Draw sentences, with their trees, from a lexicalized PCFG, whose rules are too many to list."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

import torch

from pcfg_torch.chart.headed_tree import RIGHT
from pcfg_torch.grammars.grammar import Rule, Word
from pcfg_torch.models.lexicalized.backoff import Backoff
from pcfg_torch.models.lexicalized.draws import Sampler, Urn
from pcfg_torch.models.lexicalized.events import FACTORS, EventReader
from pcfg_torch.models.treebank.model import TreebankPCFG

Context = dict[str, int]  # columns by name


def _levels(table: Backoff, name: str) -> list[dict[tuple[int, ...], Urn[int]]]:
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


class LexicalizedSampler(Sampler):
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
        super().__init__(max_length, generator)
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

    def _derive(self) -> list[Rule] | None:
        root = self.roots.draw(self.rng)
        pending = [self._dependent({"symbol": root, "relation": 0, "head_tag": 0, "head_word": 0})]
        derivation, length = [], 1
        while pending:
            symbol, preterminal, word = pending.pop()
            if length > self.max_length or (symbol >= self.phrases and symbol != preterminal):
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

    def _choose(self, name: str, context: Context, last_resort: Urn[int]) -> int:
        for columns, urns in zip(FACTORS[name].contexts, self.levels[name], strict=True):
            urn = urns.get(tuple(context[column] for column in columns))
            if urn and (outcome := urn.draw(self.rng)) >= 0:
                return outcome
        return last_resort.draw(self.rng)
