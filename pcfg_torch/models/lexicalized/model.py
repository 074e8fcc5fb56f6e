"""A PCFG whose rules know their head words (Charniak 1997; Collins 1999), over a treebank grammar."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, log, log1p
from typing import Any, Literal, NoReturn, Self, cast

import torch
from jaxtyping import Float
from pydantic import Field
from torch import Tensor, nn

from pcfg_torch.chart import Chart, HeadedChart, HeadedParts, HeadedTree
from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.transforms import untransform
from pcfg_torch.errors import InputError
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.models.lexicalized.backoff import Backoff, Events
from pcfg_torch.models.lexicalized.events import FACTORS, EventReader, Parts
from pcfg_torch.models.lexicalized.sampling import LexicalizedSampler
from pcfg_torch.models.treebank.lexicon import Lexicon
from pcfg_torch.models.treebank.model import TreebankBatch, TreebankPCFG
from pcfg_torch.models.treebank.parser import FALLBACK_SHARE, TaggedBatch, TreebankParser
from pcfg_torch.models.treebank.settings import TreebankSettings


@dataclass(frozen=True, kw_only=True)
class HeadedBatch(TreebankBatch):
    trees: Sequence[HeadedTree | None]


class LexicalizedSettings(TreebankSettings):
    binarization: Literal["head"] = "head"
    collapse_unary: Literal[True] = True
    horizontal: int | None = Field(default=1, ge=0)
    backoff: float = Field(default=5.0, ge=0)  # see `Backoff.strength`
    pruning: float = Field(default=1e-4, gt=0, lt=1)  # the least coarse marginal that a constituent needs


class LexicalizedPCFG(TreebankParser):
    """A phrase picks a rule given its head word; the dependent then picks a preterminal and a word of its own.

    Each of the three choices backs off to the `coarse` grammar, whose marginals also prune the chart. So a
    sentence's score is a lower bound, the sum over the trees that pruning leaves. It leaves those of a fallback
    grammar only where there are no others.
    """

    Settings = LexicalizedSettings
    default_optimizer = "mle"
    outputs = ("tree", "heads")
    whole_trees_only = True
    batch_cells = 100_000

    def __init__(self, settings: LexicalizedSettings, coarse: TreebankPCFG) -> None:
        super().__init__(settings)
        self.coarse, self.reader = coarse, EventReader(coarse)
        self.factors: Any = nn.ModuleDict()

    @property
    def lexicon(self) -> Lexicon:  # type: ignore[override]
        return self.coarse.lexicon

    @property
    def fallback(self) -> TreebankParser | None:  # type: ignore[override]
        return self.coarse.fallback

    def own_symbols(self) -> Sequence[str]:
        return self.coarse.own_symbols()

    def _list_events(self, events: Mapping[str, Tensor]) -> Self:
        for name, factor in FACTORS.items():
            self.factors[name] = Backoff(events[name], factor.columns, factor.contexts, self.settings.backoff)
        return self

    @classmethod
    def build(cls, settings: LexicalizedSettings, sentences: Sequence[Sentence]) -> Self:
        model = cls(settings, TreebankPCFG.build(settings, sentences))
        batch = model.encode(sentences)
        events = model._events(batch.tokens, model.reader.tree_parts(model.gold(batch)))
        tables = {name: torch.stack([events[name][c] for c in FACTORS[name].columns], 1) for name in FACTORS}
        return model._list_events({name: table.unique(dim=0) for name, table in tables.items()})

    def describe(self) -> dict[str, Any]:
        return self.coarse.describe()

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        model = cls(settings, TreebankPCFG.restore(settings, description, {}))
        return model._list_events({name: tensors[f"factors.{name}.events"] for name in FACTORS})

    def encode(self, sentences: Sequence[Sentence]) -> HeadedBatch:
        batch = self.coarse.encode(sentences)
        return HeadedBatch(**vars(batch), trees=list(map(self.reader.headed, self.coarse.gold(batch))))

    def gold(self, batch: HeadedBatch) -> Sequence[HeadedTree | None]:
        return batch.trees

    def _events(self, words: Tensor, parts: Mapping[str, Parts]) -> dict[str, Events]:
        dependents = self.reader.dependent_events(words, parts)
        return {
            "rule": self.reader.rule_events(words, parts["binary"]),
            "preterminal": dependents,
            "word": dependents,
        }

    def _weigh(self, batch: TaggedBatch, parts: Mapping[str, Parts]) -> dict[str, Tensor]:
        """The log-probability of each part."""
        coarse, events = self.coarse, self._events(batch.tokens, parts)
        arcs, root = parts["arcs"], parts["root"]
        emissions = coarse.lexicon.emissions(batch.tokens, batch.tags)
        rows = torch.cat([arcs.rows, root.rows])
        positions = torch.cat([arcs.columns[:, 2], root.columns[:, 0]])
        words = emissions[rows, positions, events["word"]["preterminal"] - len(coarse.inventory.phrases)]
        unlexicalized = {
            "rule": coarse.productions()[events["rule"]["rule"]],
            "preterminal": torch.full_like(words, -log(emissions.shape[-1])),
            "word": words,
        }
        rule, preterminal, word = (self.factors[n].log_prob(events[n], unlexicalized[n]) for n in FACTORS)
        of_arcs, of_roots = (preterminal + word).split([len(arcs.rows), len(root.rows)])
        roots = coarse.root().detach() + log1p(-FALLBACK_SHARE if self.fallback else 0)
        return {"binary": rule, "arcs": of_arcs, "root": of_roots + roots[root.columns[:, 2]]}

    @torch.no_grad()
    def prune(self, batch: TaggedBatch) -> HeadedParts:
        """The parts within the coarse grammar's likely constituents, and within its best tree if need be."""
        coarse, allowed = self.coarse.prune(batch, self.settings.pruning)
        parts = HeadedParts(self.reader.rules, allowed, coarse.lengths)
        (lost,) = (~parts.real["root"].any(1)).cpu().nonzero(as_tuple=True)
        if not len(lost):
            return parts
        for row, best in zip(lost.tolist(), coarse.of_rows(lost).viterbi(), strict=True):
            for symbol, start, end in best.spans() if best else ():
                allowed[row, start, end, symbol] = True
        return HeadedParts(self.reader.rules, allowed, coarse.lengths)

    def forward(self, batch: TaggedBatch) -> HeadedChart:  # type: ignore[override]
        parts = self.prune(batch)
        real = {kind: parts.real[kind] for kind in ("binary", "arcs", "root")}
        flat = {kind: Parts(mask.nonzero()[:, 0], parts.index[kind][mask]) for kind, mask in real.items()}
        weights = self._weigh(batch, flat)
        return HeadedChart(
            parts, *(w.new_zeros(real[k].shape).masked_scatter(real[k], w) for k, w in weights.items())
        )

    def footprint(self, decoder: str | None = None) -> Footprint:
        return self.coarse.footprint()._replace(
            batch=sum(len(each.events) for each in self.factors.values()) * 32
        )

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], Any]]:
        for rows, chart in super().charts(sentences):
            totals = chart.log_partition.tolist() if self.fallback else [0.0] * len(rows)
            if lost := [row for row in rows if totals[row] == -inf]:
                batch = self.tokenize([sentences[row] for row in lost], self.lexicon)
                emissions = self.all_emissions(batch)
                emissions[..., : len(self.lexicon.tag_of)] = -inf
                yield (
                    lost,
                    self.agreeing(Chart(self.coarse.all_rules(), emissions, batch.lengths), batch.sentences),
                )
                if not (rows := [row for row in rows if row not in lost]):
                    return
                chart = self.chart([sentences[row] for row in rows])
            yield rows, chart

    def with_tree(self, sentence: Sentence, tree: Tree) -> Sentence:
        """With the dependencies that the head rules read off the tree."""
        parsed, rules = super().with_tree(sentence, tree), cast(HeadRules, self.coarse.transform.head_rules)
        return replace(parsed, heads=rules.heads(cast(Tree, parsed.tree)))

    @torch.no_grad()
    def sample(
        self, count: int, max_length: int = 100, generator: torch.Generator | None = None
    ) -> list[Tree]:
        if count < 0:
            raise InputError(f"the number of samples must be 0 or more, not {count}")
        sampler = LexicalizedSampler(self.coarse, self.reader, self.factors, max_length, generator)
        trees = [untransform(sampler.draw()) for _ in range(count)]
        for row in range(count):
            if self.fallback is not None and sampler.rng.random() < FALLBACK_SHARE:
                (trees[row],) = self.fallback.sample(1, max_length, generator)
        return trees

    def language_model(self) -> NoReturn:
        raise InputError(
            "a lexicalized grammar has a symbol for every head word, too many to sum over for the next word; "
            "for the grammar that it backs off to, train a model of kind treebank with the same settings"
        )

    def export(self, top: int | None = None) -> NoReturn:
        raise InputError(
            "a lexicalized grammar has a rule for every pair of words, too many to list; "
            "for the grammar that it backs off to, train a model of kind treebank with the same settings"
        )

    def loss(self, batch: Any, objective: str = "marginal") -> Float[Tensor, " batch"]:
        if objective != "gold" and self.factors["rule"].claimed:
            raise InputError("a lexicalized grammar counts the events of gold trees; use the optimizer mle")
        if objective != "gold":
            return super().loss(batch, objective)
        coarse, parts = self.coarse.loss(batch, "gold"), self.reader.tree_parts(self.gold(batch))
        # The value is this model's own; the gradient also holds the coarse grammar's counts.
        total = (coarse - coarse.detach()).masked_fill(coarse == inf, inf)
        for kind, weights in self._weigh(batch, parts).items():
            total = total.index_add(0, parts[kind].rows, -weights)
        return total
