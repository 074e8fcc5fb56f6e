"""The PCFG of a treebank: plain, or markovized and refined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus import Sentence, Tree, Vocabulary
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.hidden_tags import words_with_own_tags
from pcfg_torch.corpus.transforms import Transform
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import unused_name
from pcfg_torch.models.lexical.unknown_words import Terminals
from pcfg_torch.models.treebank.inventory import Inventory
from pcfg_torch.models.treebank.lexicon import Lexicon
from pcfg_torch.models.treebank.parser import TaggedBatch, TreebankParser, helpers_among
from pcfg_torch.models.treebank.settings import TreebankSettings
from pcfg_torch.optim.tables import Table
from pcfg_torch.rules import SparseRules


@dataclass(frozen=True)
class TreebankBatch(TaggedBatch):
    """`trees` are transformed; None where a sentence has no tree, or one with a symbol never seen."""

    trees: Sequence[SpanTree | None] = field(default=())


class TreebankPCFG(TreebankParser):
    """The rules that occur in a treebank's transformed trees, over a lexicon that takes any word.

    `build` lists the rules with equal weights, and one step of `MLE` on the gold trees estimates them.
    """

    Settings = TreebankSettings
    default_optimizer = "mle"

    def __init__(
        self,
        settings: TreebankSettings,
        transform: Transform,
        inventory: Inventory,
        terminals: Terminals,
        fallback: "TreebankPCFG | None" = None,
    ) -> None:
        # A corpus may have the word <unk>, which is not the class of that name.
        classes = (unused_name(name, terminals.counts) for name in terminals.names[len(terminals.words) :])
        super().__init__(settings, Vocabulary([*terminals.words, *classes], unknown=None))
        self.transform, self.inventory = transform, inventory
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
        cls, settings: TreebankSettings, sentences: Sequence[Sentence], is_fallback: bool = False
    ) -> Self:
        own_tags = None if is_fallback else words_with_own_tags(sentences, settings.min_count)
        head_rules = HeadRules.load(settings.head_rules)
        transform = settings.transform(settings.frequent_words(sentences), head_rules, own_tags)
        inventory = Inventory.collect(transformed(sentence, transform) for sentence in sentences)
        if not inventory.rules:
            raise InputError("the training data holds no phrase to learn a grammar from")
        terminals = Terminals.count(
            (sentence.words for sentence in sentences), settings.min_count, settings.word_classes
        )
        fallback = (
            TreebankPCFG.build(settings.barest(), sentences, is_fallback=True) if settings.fallback else None
        )
        return cls(settings, transform, inventory, terminals, fallback)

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
        return cls(settings, transform, inventory, Terminals.from_json(description["terminals"]), fallback)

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
        batch = self.tokenize(sentences, self.lexicon)
        trees = [self.span_tree(sentence) for sentence in sentences]
        return TreebankBatch(batch.tokens, batch.lengths, sentences, batch.tags, trees)

    def span_tree(self, sentence: Sentence) -> SpanTree | None:
        if sentence.tree is None:
            return None
        return self.inventory.span_tree(transformed(sentence, self.transform))

    def loss(self, batch: TreebankBatch, objective: str = "marginal") -> Float[Tensor, " batch"]:
        losses = super().loss(batch, objective)
        return self.fallback.also_count(batch, losses) if self.fallback and objective == "gold" else losses

    def why_no_parse(self, sentence: Sentence) -> str | None:
        own, words = self.transform.own_tags, self.lexicon.terminals.counts
        unseen = [word for word in sentence.words if word not in words]
        if unseen and not self.settings.word_classes and self.settings.min_count == 1:
            return f"the training trees lack {unseen[0]!r}, and model.word_classes is off"
        is_closed = own is not None and len(own) == len(words)
        return f"the training trees, which have no tags, lack {unseen[0]!r}" if is_closed and unseen else None

    def gold(self, batch: TreebankBatch) -> Sequence[SpanTree | None]:
        return batch.trees


def transformed(sentence: Sentence, transform: Transform) -> Tree:
    """The sentence's transformed tree, or an error that names its place in the corpus."""
    if sentence.tree is None:
        raise sentence.error("this sentence has no tree; a treebank grammar learns from bracketed trees")
    try:
        return transform(sentence.tree)
    except InputError as error:
        raise sentence.error(error.reason) from None
