"""The PCFG of a treebank: plain, or markovized and refined."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.chart.cky.marking import origins
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.hidden_tags import words_with_own_tags
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import unused_name
from pcfg_torch.models.lexical.unknown_words import Terminals
from pcfg_torch.models.treebank.inventory import Inventory, numbered
from pcfg_torch.models.treebank.lexicon import Lexicon
from pcfg_torch.models.treebank.parser import FALLBACK_SHARE, TaggedBatch, TreebankParser, helpers_among
from pcfg_torch.models.treebank.settings import TreebankSettings
from pcfg_torch.models.treebank.uses import UseReader
from pcfg_torch.optim.tables import Table
from pcfg_torch.rules import SparseRules


@dataclass(frozen=True, kw_only=True)
class TreebankBatch(TaggedBatch):
    """The `Inventory.place` of all that its trees use, and how many each has. A tree with no probability has -1."""

    places: Int[Tensor, " uses"]
    sizes: Int[Tensor, " batch"]


class TreebankPCFG(TreebankParser):
    """The rules that occur in a treebank's transformed trees, over a lexicon that takes any word.

    `build` lists the rules with equal weights, and one step of `MLE` on the gold trees estimates them.
    """

    Settings = TreebankSettings
    default_optimizer = "mle"

    def __init__(
        self,
        settings: TreebankSettings,
        reader: UseReader,
        inventory: Inventory,
        terminals: Terminals,
        fallback: "TreebankPCFG | None" = None,
    ) -> None:
        # A corpus may have the word <unk>, which is not the class of that name.
        classes = (unused_name(name, terminals.counts) for name in terminals.names[len(terminals.words) :])
        super().__init__(settings, Vocabulary([*terminals.words, *classes], unknown=None))
        self.reader, self.transform, self.inventory = reader, reader.transform, inventory
        self._places = np.zeros(0, np.int64)  # of the reader's uses
        parents = torch.tensor([rule[0] for rule in inventory.rules], dtype=torch.long)
        self.productions = Table(torch.zeros(len(parents)), groups=parents)
        is_root = torch.zeros(len(inventory.names), dtype=torch.bool)
        is_root[inventory.roots] = True
        self.root = Table(torch.zeros(len(is_root)), allowed=is_root)
        self.lexicon = Lexicon(terminals, inventory.tags, settings.word_prior, settings.refinement_prior)
        self.fallback = fallback
        self._rules: SparseRules | None = None

    @classmethod
    def build(
        cls, settings: TreebankSettings, sentences: Sequence[Sentence], terminals: Terminals | None = None
    ) -> Self:
        """A fallback is given the `terminals` of the grammar that it serves."""
        if not all(each.tree for each in sentences):  # Other sentences only weigh the rules that trees have.
            sentences = [each for each in sentences if each.tree]
        own_tags = None if terminals else words_with_own_tags(sentences, settings.min_count)
        head_rules = HeadRules.load(settings.head_rules)
        reader = UseReader(settings.transform(settings.frequent_words(sentences), head_rules, own_tags))
        used = set(chain.from_iterable(map(reader, sentences)))
        inventory = Inventory.collect([use for use, number in reader.uses.items() if number in used])
        if not inventory.rules:
            raise InputError("the training data holds no phrase to learn a grammar from")
        terminals = terminals or Terminals.count(
            (sentence.words for sentence in sentences), settings.min_count, settings.word_classes
        )
        fallback = TreebankPCFG.build(settings.barest(), sentences, terminals) if settings.fallback else None
        return cls(settings, reader, inventory, terminals, fallback)

    def describe(self) -> dict[str, Any]:
        return {
            "head_rules": self.transform.head_rules and self.transform.head_rules.text,
            "split_words": sorted(self.transform.split_words),
            "own_tags": None if self.transform.own_tags is None else sorted(self.transform.own_tags),
            "inventory": self.inventory.to_json(),
            "terminals": self.lexicon.terminals.to_json(),
            "fallback": self.fallback and self.fallback.describe(),
        }

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        head_rules = HeadRules(description["head_rules"])
        transform = settings.transform(description["split_words"], head_rules, description["own_tags"])
        inventory = Inventory(**description["inventory"])
        fallback = description["fallback"] and TreebankPCFG.restore(
            settings.barest(), description["fallback"], tensors
        )
        terminals = Terminals.from_json(description["terminals"])
        return cls(settings, UseReader(transform), inventory, terminals, fallback)

    def own_symbols(self) -> Sequence[str]:
        return self.inventory.names

    def rules(self) -> SparseRules:
        count, weights, root = self.inventory.binary_count, self.productions(), self.root()
        if self._rules is None or self._rules.root.device != root.device:
            binary, unary = (
                torch.tensor(rows, dtype=torch.long, device=root.device).view(-1, width)
                for rows, width in ((self.inventory.rules[:count], 3), (self.inventory.rules[count:], 2))
            )
            detached = weights.detach()
            self._rules = SparseRules(
                binary,
                detached[:count],
                root.detach(),
                unary,
                detached[count:],
                helpers=helpers_among(self.inventory.names),
            )
        return self._rules.with_weights(binary=weights[:count], unary=weights[count:], root=root)

    def encode(self, sentences: Sequence[Sentence]) -> TreebankBatch:
        uses = [np.array(self.reader(each) if each.tree else [], np.int32) for each in sentences]
        if new := [self.inventory.place(use) for use in islice(self.reader.uses, len(self._places), None)]:
            self._places = np.append(self._places, new)
        found = (self._places[each] for each in uses)
        places = [each if len(each) and each.min() >= 0 else np.array([-1]) for each in found]
        return TreebankBatch(
            **vars(self.tokenize(sentences, self.lexicon)),
            places=torch.from_numpy(np.concatenate(places, dtype=np.int32)).to(self.device),
            sizes=torch.tensor(list(map(len, places)), device=self.device),
        )

    def span_tree(self, sentence: Sentence) -> SpanTree | None:
        """Its transformed tree; None if it has no tree, or one with a symbol never seen."""
        return numbered(self.transform(sentence.tree), self.inventory.numbers) if sentence.tree else None

    def loss(self, batch: TreebankBatch, objective: str = "marginal") -> Float[Tensor, " batch"]:
        if objective != "gold":
            return super().loss(batch, objective)
        root = self.root() + math.log1p(-FALLBACK_SHARE if self.fallback else 0)
        weights = torch.cat([self.productions(), root, root.new_full((1,), -math.inf)])
        is_word = batch.places >= len(weights) - 1
        owners = torch.repeat_interleave(batch.sizes, output_size=len(batch.places))
        rows = owners[is_word]
        positions = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        words = self.lexicon.log_probs(
            batch.places[is_word] - len(weights) + 1, batch.tokens[rows, positions]
        )
        losses = weights.new_zeros(len(batch.tokens)).index_add(0, rows, -words)
        losses = losses.index_add(0, owners[~is_word], -weights[batch.places[~is_word]])
        return self.fallback.also_count(batch, losses) if self.fallback else losses

    def prune(self, batch: TaggedBatch, least: float) -> tuple[Chart, Bool[Tensor, "batch n+1 n+1 S"]]:
        """For a finer grammar: the chart without any fallback, and where a symbol's marginal is above `least`."""
        chart = Chart(self.rules(), self.lexicon.emissions(batch.tokens, batch.tags), batch.lengths)
        chart = self.agreeing(chart, batch.sentences)
        marginals, size = chart.labelled_marginals, len(self.inventory.names)
        if copied := list(origins(chart)[size:]):
            index = torch.tensor(copied, device=marginals.device)
            marginals = marginals[..., :size].index_add(-1, index, marginals[..., size:])
        return chart, marginals > least

    def why_no_parse(self, sentence: Sentence) -> str | None:
        own, words = self.transform.own_tags, self.lexicon.terminals.counts
        unseen = [word for word in sentence.words if word not in words]
        if unseen and not self.settings.word_classes and self.settings.min_count == 1:
            return f"the training trees lack {unseen[0]!r}, and model.word_classes is off"
        is_closed = own is not None and len(own) == len(words)
        return f"the training trees, which have no tags, lack {unseen[0]!r}" if is_closed and unseen else None

    def gold(self, batch: TreebankBatch) -> Sequence[SpanTree | None]:
        return list(map(self.span_tree, batch.sentences))
