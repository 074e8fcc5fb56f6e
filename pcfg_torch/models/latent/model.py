"""A PCFG with latent annotations (Matsuzaki and others 2005), refined by splitting and merging."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.base_model import Data, Stage
from pcfg_torch.chart import BaseChart, SpanTree
from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.corpus.known import Known
from pcfg_torch.corpus.symbols import marked
from pcfg_torch.corpus.transforms import untransform
from pcfg_torch.kernels import budget
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.models.latent import split_merge
from pcfg_torch.models.latent.layout import Layout
from pcfg_torch.models.latent.max_rule import MaxRule
from pcfg_torch.models.latent.settings import LatentSettings
from pcfg_torch.models.latent.table import AnnotatedTable
from pcfg_torch.models.latent.trees import GoldTrees, coarse_rules, node_rows
from pcfg_torch.models.lexical.unknown_words import word_shape
from pcfg_torch.models.treebank import TreebankPCFG
from pcfg_torch.models.treebank.lexicon import Lexicon, version_of
from pcfg_torch.models.treebank.parser import (
    FALLBACK_SHARE,
    Candidates,
    TaggedBatch,
    TreebankParser,
    helpers_among,
)
from pcfg_torch.models.treebank.posteriors import LabelledMBR
from pcfg_torch.rules import SparseRules

# Annotated rules with a lower log-probability are left out of the full chart and the export.
_NEGLIGIBLE = -20.0
_SURVIVORS = 100  # a generous count of the edges that pruning leaves to a span
_CANDIDATES = 50  # the fewest coarse trees that `nbest` chooses among


@dataclass(frozen=True)
class LatentBatch(TaggedBatch):
    gold: GoldTrees | None = None


class LatentPCFG(TreebankParser):
    """Each symbol of a coarse treebank grammar has annotations that EM learns from the gold trees.

    Training follows Petrov and others 2006. The default decoder prunes with the coarse grammar; `viterbi`
    (the best annotated tree), `mbr` and `score` put the whole annotated grammar on the chart.

    Args:
        words: the pairs (preterminal, terminal) of the training trees.
        sizes: the number of annotations of each coarse symbol.
    """

    Settings = LatentSettings
    default_optimizer = "em"
    decoders = ("max_rule", "viterbi", "mbr")
    whole_trees_only = True
    batch_cells = 3_000_000  # training fills no chart

    def __init__(
        self,
        settings: LatentSettings,
        coarse: TreebankPCFG,
        words: Sequence[Sequence[int]],
        sizes: Sequence[int],
    ) -> None:
        super().__init__(settings, coarse.vocabulary)
        self.coarse, self.words = coarse, [(tag, word) for tag, word in words]
        self._rule_ids, rules = coarse_rules(coarse.inventory, self.words)
        names = coarse.lexicon.terminals.names
        pools: dict[tuple[int, str], int] = {}
        self._pools = [
            pools.setdefault((tag, word_shape(names[word])), len(pools)) for tag, word in self.words
        ]
        layout = Layout(rules, torch.tensor(sizes))
        self.table = AnnotatedTable(layout, torch.tensor(self._pools), settings)
        self._derived: _Derived | None = None
        # Every stage encodes the corpus anew. Holding the sentence keeps its id from being reused.
        self._encoded: dict[int, tuple[Sentence, np.ndarray]] = {}

    @classmethod
    def build(cls, settings: LatentSettings, sentences: Sequence[Sentence]) -> Self:
        coarse = TreebankPCFG.build(settings.coarse(), sentences)
        words: set[tuple[int, int]] = set()
        for sentence in sentences:
            terminals, tree = coarse.lexicon.terminals.encode(sentence.words), coarse.span_tree(sentence)
            words.update(
                (n.label, terminals[n.start]) for n in (tree.nodes() if tree else ()) if not n.children
            )
        return cls(settings, coarse, sorted(words), [1] * len(coarse.symbols()))

    def describe(self) -> dict[str, Any]:
        sizes = self.table.layout.sizes[:-1].tolist()
        return {
            "coarse": self.coarse.describe(),
            "words": [list(pair) for pair in self.words],
            "sizes": sizes,
        }

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        coarse = TreebankPCFG.restore(settings.coarse(), description["coarse"], tensors)
        return cls(settings, coarse, description["words"], description["sizes"])

    # Training

    def stages(self) -> Sequence[Stage]:
        settings = self.settings
        stages = [Stage("count", "count", {"kind": "mle"})]
        for number in range(1, settings.rounds + 1):
            stages.append(Stage(f"split {number}", "gold", epochs=settings.split_epochs, prepare=self.split))
            stages.append(Stage(f"merge {number}", "gold", epochs=settings.merge_epochs, prepare=self.merge))
        return [*stages, Stage("words", epochs=0, prepare=self.count_words)]

    def split(self, data: Data) -> None:
        """Double the annotations of every symbol."""
        layout = self.table.layout
        counts = split_merge.expected_counts(layout, self.table(), self._gold_batches(data))
        self._lay_out(*split_merge.split(layout, counts, self.settings.noise))

    def merge(self, data: Data) -> None:
        """Undo the least useful of the latest splits."""
        layout, weights, batches = self.table.layout, self.table(), self._gold_batches(data)
        if layout.width > 1:
            counts = split_merge.expected_counts(layout, weights, batches)
            losses = split_merge.merge_losses(layout, weights, counts, batches)
            self._lay_out(*split_merge.merge(layout, counts, losses, self.settings.merge_fraction))

    def count_words(self, data: Data) -> None:
        """Give the lexicon the whole corpus's counts, whichever optimizer ran."""
        counts = split_merge.expected_counts(self.table.layout, self.table(), self._gold_batches(data))
        self.table.word_counts.copy_(counts[self.table.first_word :])
        self._derived, self._encoded = None, {}

    def _lay_out(self, layout: Layout, counts: Tensor) -> None:
        pools = torch.tensor(self._pools, device=self.device)
        self.table = AnnotatedTable(layout, pools, self.settings).to(self.table.logits)
        self.table.fit(counts)

    def _gold_batches(self, data: Data) -> list[GoldTrees]:
        return [self._gold_trees(batch) for batch in data.batches(data.train)]

    def _gold_trees(self, sentences: Sequence[Sentence]) -> GoldTrees:
        for sentence in sentences:
            if id(sentence) not in self._encoded:
                terminals = self.coarse.lexicon.terminals.encode(sentence.words)
                rows = node_rows(self.coarse.span_tree(sentence), terminals, self._rule_ids)
                self._encoded[id(sentence)] = sentence, rows
        return GoldTrees.join([self._encoded[id(sentence)][1] for sentence in sentences], self.table.layout)

    def encode(self, sentences: Sequence[Sentence]) -> LatentBatch:
        batch = self.tokenize(sentences, self.coarse.lexicon)
        return LatentBatch(batch.tokens, batch.lengths, sentences, batch.tags, self._gold_trees(sentences))

    def loss(self, batch: LatentBatch, objective: str = "gold") -> Float[Tensor, " batch"]:
        """`gold` sums over the annotations of the gold tree, and `count` also counts the coarse grammar."""
        if objective == "marginal":
            groups = budget.batches(batch.lengths.tolist(), self.footprint(), self.device)
            scores = torch.cat([self.score([batch.sentences[row] for row in rows]) for rows in groups])
            return -scores[torch.tensor([row for rows in groups for row in rows]).argsort()]
        if objective not in ("gold", "count") or batch.gold is None:
            return super().loss(batch, objective)
        losses = -batch.gold.chart(self.table.layout, self.table()).log_partition
        return self.coarse.also_count(batch, losses) if objective == "count" else losses

    # Parsing

    @property
    def derived(self) -> "_Derived":
        if self._derived is None or not self._derived.is_current(self.table):
            self._derived = _Derived(self)
        return self._derived

    @property
    def lexicon(self) -> Lexicon:  # type: ignore[override]
        return self.derived.lexicon

    @property
    def fallback(self) -> TreebankPCFG | None:  # type: ignore[override]
        return self.coarse if self.settings.fallback else None

    @property
    def mbr(self) -> LabelledMBR:  # type: ignore[override]
        if self.derived.mbr is None:
            self.derived.mbr = LabelledMBR(self.symbols(), self.emits_words(), self.settings.mbr_threshold)
        return self.derived.mbr

    def own_symbols(self) -> Sequence[str]:
        return self.derived.names

    def rules(self) -> SparseRules:
        return self.derived.rules

    def footprint(self, decoder: str | None = None) -> Footprint:
        if decoder != "max_rule":
            return super().footprint(decoder)
        return Footprint(span=self.coarse.footprint().span + _SURVIVORS * self.table.layout.width)

    def decode(self, sentences: Sequence[Sentence], decoder: str) -> list[tuple[Tree | None, bool]]:
        if decoder != "max_rule":
            return super().decode(sentences, decoder)
        coarse, _, own = self._max_rule(sentences)
        # Pruning, or the annotations, may leave no tree.
        others = coarse.viterbi() if self.fallback and None in own else own
        return [
            (self._finished(best or other, sentence), best is None)
            for sentence, best, other in zip(sentences, own, others, strict=True)
        ]

    def candidates(self, sentences: Sequence[Sentence], k: int) -> Iterator[Candidates]:
        """The coarse grammar's best trees and the max-rule tree, with annotations summed out."""
        if not sentences:
            return
        totals, (coarse, emissions, own) = (
            self.chart(sentences).log_partition.tolist(),
            self._max_rule(sentences),
        )
        for row, others in enumerate(coarse.topk(max(_CANDIDATES, 2 * k))):
            if not (trees := [tree for tree in dict.fromkeys([own[row], *others]) if tree]):
                continue
            sentence, scores = sentences[row], self._summed(trees, emissions[row, : len(sentences[row])])
            if self.fallback is not None:
                plain = self.coarse.chart([sentence] * len(trees)).score(trees) + math.log(FALLBACK_SHARE)
                scores = torch.logaddexp(scores + math.log1p(-FALLBACK_SHARE), plain)
            finished = (cast(Tree, self._finished(tree, sentence)) for tree in trees)
            yield row, totals[row], list(zip(finished, scores.tolist(), strict=True))

    def _finished(self, tree: SpanTree | None, sentence: Sentence) -> Tree | None:
        return tree and untransform(tree.to_tree(sentence.words, self.coarse.symbols()))

    def _max_rule(
        self, sentences: Sequence[Sentence]
    ) -> tuple[BaseChart, Float[Tensor, "batch n T"], list[SpanTree | None]]:
        """The coarse chart, the annotated emissions, and the trees."""
        batch = self.tokenize(sentences, self.lexicon)
        coarse, allowed = self.coarse.prune(batch, self.settings.pruning)
        emissions = self.lexicon.emissions(batch.tokens, batch.tags)
        trees = self.derived.max_rule.parse(emissions, allowed, coarse.lengths)
        for row, each in enumerate(
            sentences
        ):  # Symbols that survive may yet make a chain without a given label.
            if each.known and not (
                (tree := self._finished(trees[row], each)) and self._obeys(tree, each.known)
            ):
                trees[row] = coarse.viterbi()[row]
        return coarse, emissions, trees

    def _obeys(self, tree: Tree, known: Known) -> bool:
        own = self.coarse.phrase_labels()
        return Known([span for span in known.brackets if span[0] is None or span[0] in own]).holds_in(tree)

    def _summed(self, trees: Sequence[SpanTree | None], emissions: Float[Tensor, "n T"]) -> Tensor:
        """The log-probabilities of one sentence's coarse trees. Its positions stand in for words."""
        inventory, table, places = self.coarse.inventory, self.table, range(len(emissions))
        words = [
            (tag, place) for place in places for tag in range(len(inventory.phrases), len(inventory.names))
        ]
        rule_ids, rules = coarse_rules(inventory, words)
        layout = Layout(rules.to(self.device), table.layout.sizes[:-1])
        weights = torch.cat([self.derived.max_rule.weights[: table.first_word], emissions.flatten()])
        graph = GoldTrees.join([node_rows(tree, places, rule_ids) for tree in trees], layout)
        return graph.chart(layout, weights).log_partition


class _Derived:
    """What parsing needs, made from the table on first use and kept until the table changes."""

    def __init__(self, model: LatentPCFG) -> None:
        self.table = model.table
        self.layout = model.table.layout
        self.version = version_of(model.table.logits)
        self.coarse, self.settings, self.words = model.coarse, model.settings, model.words
        pairs = zip(self.layout.coarse[:-1].tolist(), self.layout.annotations[:-1].tolist(), strict=True)
        self.names = [marked(model.coarse.symbols()[symbol], [str(number)]) for symbol, number in pairs]
        self.mbr: LabelledMBR | None = None

    def is_current(self, table: AnnotatedTable) -> bool:
        return (
            table is self.table and table.layout is self.layout and version_of(table.logits) == self.version
        )

    @cached_property
    def lexicon(self) -> Lexicon:
        layout, inventory, table = self.layout, self.coarse.inventory, self.table
        first_tag, terminals = int(layout.offsets[len(inventory.phrases)]), self.coarse.lexicon.terminals
        tags = [
            inventory.tags[symbol - len(inventory.phrases)] for symbol in layout.coarse[first_tag:-1].tolist()
        ]
        lexicon = Lexicon(terminals, tags, self.settings.word_prior, self.settings.refinement_prior)
        lexicon.to(table.logits).requires_grad_(False)
        words = torch.tensor([word for _, word in self.words], device=table.logits.device)
        words = words[layout.blocks[table.first_word :] - len(layout.rules)]
        counts = torch.zeros_like(lexicon.logits)
        counts[cast(Tensor, table.groups)[table.first_word :] - first_tag, words] = table.word_counts
        lexicon.fit(counts)
        return lexicon

    @cached_property
    def max_rule(self) -> MaxRule:
        return MaxRule(self.layout, self.table(), self.coarse.productions().detach())

    @cached_property
    def rules(self) -> SparseRules:
        weights, nothing = self.table().detach(), len(self.names)
        index = torch.stack(self.layout.symbols(), 1)
        has_parent, has_left, has_right = (index != nothing).T
        binary, unary = (
            mask & (weights > _NEGLIGIBLE) for mask in (has_right, has_parent & has_left & ~has_right)
        )
        root = weights.new_full((nothing,), -torch.inf).index_put_(
            (index[~has_parent, 1],), weights[~has_parent]
        )
        return SparseRules(
            index[binary],
            weights[binary],
            root,
            index[unary, :2],
            weights[unary],
            helpers=helpers_among(self.names),
        )
