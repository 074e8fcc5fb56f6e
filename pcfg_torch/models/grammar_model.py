"""Any weighted grammar on the chart: it parses, scores and samples as written, and can start EM."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.base_model import Batch, Model, Parse, Settings, Stage, model_input
from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.corpus import Sentence, Tree, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.checks import GrammarWarning
from pcfg_torch.grammars.compiled import CompiledGrammar, by_source
from pcfg_torch.grammars.empties import BestTrees
from pcfg_torch.grammars.formats.text import format_grammar, parse_grammar, read_grammar
from pcfg_torch.grammars.grammar import Grammar, Rule, Word
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.language.model import GrammarLanguageModel, LanguageModel
from pcfg_torch.optim.tables import Table
from pcfg_torch.rules import SparseRules

_BATCH_VALUES = 20_000_000  # Spans times symbols in a batch: 160 MB for one table in float64.


class GrammarSettings(Settings):
    file: str | None = None
    encoding: str = "utf-8"
    input: Literal["words", "tags"] = "words"
    noise: float = pydantic.Field(default=0.0, ge=0)

    @property
    def reads_tags(self) -> bool:
        return self.input == "tags"


class GrammarModel(Model):
    """A `Grammar`, binarized for the chart, with one weight for each of its own rules.

    The weights count as written, in float64, until training makes the model a PCFG: `pt.optim.EM` and the
    training loop do so by themselves, and `normalize` does it for a gradient optimizer.
    """

    Settings = GrammarSettings
    default_optimizer = "em"
    takes_tags = True

    def __init__(self, settings: GrammarSettings, grammar: Grammar, normalized: bool = False) -> None:
        super().__init__(settings, Vocabulary(grammar.words, unknown=None))
        if not grammar.words:
            raise InputError("the grammar has no words; they go in quotes, as in N -> 'dog'", settings.file)
        self.start, self.normalized = grammar.start, normalized
        self.compiled = CompiledGrammar(grammar, settings.file)
        self.binarized = binarized = self.compiled.binarized
        self.derives_empty = binarized.start in binarized.nullable
        parents = {parent: i for i, parent in enumerate(grammar.by_parent)}
        groups = torch.tensor([parents[rule.parent] for rule in binarized.rules])
        self.table = Table(self.compiled.written_weights().log(), groups=groups)
        self.batch_cells = max(1, min(self.batch_cells, _BATCH_VALUES // len(binarized.symbols)))

    @classmethod
    def from_grammar(cls, grammar: Grammar) -> Self:
        return cls(GrammarSettings(), grammar)

    @classmethod
    def from_file(cls, path: str | Path, encoding: str = "utf-8") -> Self:
        return cls(GrammarSettings(file=str(path), encoding=encoding), read_grammar(path, encoding))

    @classmethod
    def build(cls, settings: GrammarSettings, sentences: Sequence[Sentence]) -> Self:
        if settings.file is None:
            raise InputError("a model of kind grammar needs model.file, the grammar to start from")
        model = cls(settings, read_grammar(settings.file, settings.encoding), normalized=True)
        with torch.no_grad():
            model.table.logits.add_(torch.randn_like(model.table.logits), alpha=settings.noise)
        return model

    def describe(self) -> dict[str, Any]:
        return {"grammar": self._text, "normalized": self.normalized}

    @classmethod
    def restore(cls, settings: Any, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        with warnings.catch_warnings(action="ignore", category=GrammarWarning):
            return cls(settings, parse_grammar(description["grammar"], "nltk"), description["normalized"])

    def normalize(self) -> Self:
        """From now on, give each rule its share of its parent's weight, so that gradients can train it."""
        self.normalized = True
        return self

    def stages(self) -> Sequence[Stage]:
        def prepare(_: object) -> None:
            self.normalize()

        return [Stage(prepare=prepare)]

    @property
    def scores_are_probabilities(self) -> bool:
        return self.export().is_normalized

    def footprint(self, decoder: str | None = None) -> Footprint:
        return Footprint(span=8 * len(self.binarized.symbols) + len(self.binarized.binary))

    def log_weights(self) -> Float[Tensor, " rules"]:
        """In the order of the grammar's distinct rules."""
        return self.table() if self.normalized or self.table.claimed else self.table.logits.detach()

    def encode(self, sentences: Sequence[Sentence]) -> Batch:
        rows = [self.compiled.read(model_input(each, self.settings)) for each in sentences]
        return Batch.pad(rows, sentences, self.device)

    def forward(self, batch: Batch) -> Chart:
        weights = by_source(self.log_weights())
        return self._chart(batch, self.compiled.rules(weights, self.compiled.empty_totals(weights)), weights)

    def score(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        if all(each.words for each in sentences):
            return super().score(sentences)
        scores = iter(super().score([each for each in sentences if each.words]))
        empty = self.compiled.empty_totals(by_source(self.log_weights()))[self.binarized.start]
        return torch.stack([next(scores) if each.words else empty for each in sentences])

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        def skeletons(batch: Batch) -> list[list[SpanTree]]:
            found = self(batch).mbr(labelled=True) if decoder == "mbr" else self._best_chart(batch).viterbi()
            return [[] if tree is None else [tree] for tree in found]

        trees = zip(sentences, self._own_trees(sentences, 1, skeletons), strict=True)
        return [Sentence(each.words, each.tags, found[0][0]) if found else None for each, found in trees]

    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """A posterior is NaN where the sum over parses diverges."""
        try:
            totals = self.score(sentences).tolist()
        except InputError:
            totals = [math.nan] * len(sentences)
        found = self._own_trees(sentences, k, lambda batch: self._best_chart(batch).topk(k))
        return [
            [
                Parse(Sentence(each.words, each.tags, tree), score, math.exp(score - total))
                for tree, score in trees
            ]
            for each, trees, total in zip(sentences, found, totals, strict=True)
        ]

    def annotate(self, sentence: Sentence, structure: SpanTree) -> Sentence:
        ((tree, _),) = self._restorer(1).trees(structure, sentence.words)
        return Sentence(sentence.words, sentence.tags, tree)

    def symbols(self) -> Sequence[str]:
        """The helpers that binarization adds have the empty name."""
        return [self.binarized.label(symbol) or "" for symbol in range(len(self.binarized.symbols))]

    def why_no_parse(self, sentence: Sentence) -> str | None:
        tokens = list(dict.fromkeys(model_input(sentence, self.settings)))
        numbers = zip(tokens, self.compiled.read(tokens), strict=True)
        lacking = [repr(token) for token, number in numbers if number == len(self.vocabulary)]
        noun = self.settings.input if len(lacking) > 1 else self.settings.input.removesuffix("s")
        return f"the grammar lacks the {noun} {', '.join(lacking)}" if lacking else None

    def language_model(self) -> LanguageModel:
        return GrammarLanguageModel(self.compiled, self.log_weights())

    def export(self, top: int | None = None) -> Grammar:
        written, current = self.compiled.written_weights(), self.log_weights().detach().cpu().double()
        weights = torch.where(written.log() == current, written, current.exp())  # exp(log(0.1)) is not 0.1
        pairs = zip(self.binarized.rules, weights.tolist(), strict=True)
        grammar = Grammar(self.start, (Rule(r.parent, r.children, weight) for r, weight in pairs if weight))
        return grammar if top is None else grammar.heaviest(top)

    @cached_property
    def _text(self) -> str:
        return format_grammar(Grammar(self.start, self.binarized.rules))

    def _chart(self, batch: Batch, rules: SparseRules, weights: Tensor) -> Chart:
        emissions = self.compiled.lexicon(weights).looked_up(batch.tokens).to(weights)
        if not self.settings.reads_tags and any(each.tags is not None for each in batch.sentences):
            emissions = emissions.masked_fill(self._against_tags(batch), -math.inf)
        return Chart(rules, emissions, batch.lengths)

    def _best_chart(self, batch: Batch) -> Chart:
        """One for best parses alone, which need no sum to converge."""
        weights, restorer = by_source(self.log_weights().detach()), self._restorer(1)
        empty = [-math.inf] * len(self.binarized.symbols)
        for symbol in self.binarized.nullable:
            empty[symbol] = max((option.score for option in restorer.empty(symbol)), default=-math.inf)
        chart = self._chart(batch, self.compiled.best_rules(weights, weights.new_tensor(empty)), weights)
        return self.agreeing(chart, batch.sentences)

    def _restorer(self, k: int) -> BestTrees:
        return BestTrees(self.binarized, by_source(self.log_weights()).tolist(), k)

    def _own_trees(
        self, sentences: Sequence[Sentence], k: int, decode: Callable[[Batch], Sequence[Sequence[SpanTree]]]
    ) -> list[list[tuple[Tree, float]]]:
        """Each sentence's `k` best trees in the grammar's own rules, among those that the chart's stand for."""
        with_words, restorer = [each for each in sentences if each.words], self._restorer(k)
        batch = self.encode(with_words) if with_words else None
        decoded = zip(decode(batch), batch.tokens.tolist(), strict=True) if batch else iter(())
        found = []
        for each in sentences:
            skeletons, tokens = next(decoded) if each.words else ((), ())
            restored = (restorer.trees(tree, each.words, tokens) for tree in skeletons)
            trees = itertools.chain(*restored) if each.words else restorer.trees(None, ())
            found.append(sorted(trees, key=lambda pair: -pair[1])[:k])
        return found

    def _against_tags(self, batch: Batch) -> Tensor:
        """[B, n, T]: where a word's tag is a symbol that emits words, the grammar's other such symbols."""
        emitting = self.binarized.symbols[-self.binarized.preterminals :]
        numbers = {symbol: i + 1 for i, symbol in enumerate(emitting)}  # 0 leaves a word free
        rows = [[numbers.get(tag, 0) for tag in s.tags] if s.tags else [0] * len(s) for s in batch.sentences]
        given = Batch.pad(rows, device=self.device).tokens.unsqueeze(-1)
        own = torch.tensor([0 if isinstance(s, Word) else numbers[s] for s in emitting], device=self.device)
        return (given != own) & (given > 0) & (own > 0)
