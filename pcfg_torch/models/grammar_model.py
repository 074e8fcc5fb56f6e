"""Any weighted grammar on the chart: it parses, scores and samples as written, and can start EM."""

from __future__ import annotations

import bisect
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.base_model import Batch, Model, Settings, Stage, model_input
from pcfg_torch.chart import Chart, SpanTree
from pcfg_torch.corpus import Sentence, Tree, Vocabulary
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.binarize import BinarizedGrammar
from pcfg_torch.grammars.checks import GrammarWarning
from pcfg_torch.grammars.formats.text import format_grammar, format_item, parse_grammar, read_grammar
from pcfg_torch.grammars.grammar import Grammar, Rule, Word
from pcfg_torch.optim.tables import Table
from pcfg_torch.rules import SparseRules
from pcfg_torch.rules.closure import UnaryClosure
from pcfg_torch.semirings import LOG

_BATCH_VALUES = 20_000_000  # Spans times symbols in a batch: 160 MB for one table in float64.
_ROUNDING = 1e-12  # A cycle such as 0.1 + 0.2 + 0.7 diverges, though its floats may sum to just under 1.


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

    binary_source: Tensor
    unary_source: Tensor
    lexicon: Tensor  # [L, 3]: preterminal, word, source

    def __init__(self, settings: GrammarSettings, grammar: Grammar, normalized: bool = False) -> None:
        super().__init__(settings, Vocabulary(grammar.words, unknown=None))
        if not grammar.words:
            raise InputError("the grammar has no words; they go in quotes, as in N -> 'dog'", settings.file)
        self.start, self.normalized = grammar.start, normalized
        self.binarized = binarized = BinarizedGrammar(grammar)
        # Readers turn the word -LRB- into (, which must still find a grammar's '-LRB-'.
        self._words = {plain_brackets(w): i for w, i in binarized.word_index.items()} | binarized.word_index
        parents = {parent: i for i, parent in enumerate(grammar.by_parent)}
        groups = torch.tensor([parents[rule.parent] for rule in binarized.rules])
        self.table = Table(self._written_weights().log(), groups=groups)

        binary = torch.tensor(binarized.binary, dtype=torch.long).view(-1, 4)
        unary = torch.tensor(binarized.unary, dtype=torch.long).view(-1, 3)
        self.register_buffer("binary_source", binary[:, -1], persistent=False)
        self.register_buffer("unary_source", unary[:, -1], persistent=False)
        self.register_buffer("lexicon", torch.tensor(binarized.lexical), persistent=False)
        self._rules = SparseRules(
            binary_index=binary[:, :-1],
            unary_index=unary[:, :-1],
            **self._rule_weights(self._by_source().detach()),
        )
        self.batch_cells = max(1, min(self.batch_cells, _BATCH_VALUES // len(binarized.symbols)))
        self._refuse_divergence()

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
            return cls(settings, parse_grammar(description["grammar"]), description["normalized"])

    def normalize(self) -> Self:
        """From now on, give each rule its share of its parent's weight, so that gradients can train it."""
        self.normalized = True
        self._refuse_divergence()
        return self

    def stages(self) -> Sequence[Stage]:
        def prepare(_: object) -> None:
            self.normalize()

        return [Stage(prepare=prepare)]

    def log_weights(self) -> Float[Tensor, " rules"]:
        """In the order of the grammar's distinct rules."""
        return self.table() if self.normalized or self.table.claimed else self.table.logits.detach()

    def encode(self, sentences: Sequence[Sentence]) -> Batch:
        index, lacking = self._words, len(self.vocabulary)
        rows = [[index.get(word, lacking) for word in model_input(each, self.settings)] for each in sentences]
        return Batch.pad(rows, sentences, self.device)

    def forward(self, batch: Batch) -> Chart:
        weights = self._by_source()
        rules = self._rules.with_weights(**self._rule_weights(weights))
        return Chart(rules, self._emissions(batch, weights), batch.lengths)

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        chart = self(self.encode(sentences))
        trees = chart.mbr(labelled=True) if decoder == "mbr" else chart.viterbi()
        return [
            None if tree is None else Sentence(each.words, each.tags, self._own_tree(tree, each.words))
            for each, tree in zip(sentences, trees, strict=True)
        ]

    def why_no_parse(self, sentence: Sentence) -> str | None:
        tokens = dict.fromkeys(model_input(sentence, self.settings))
        lacking = [repr(token) for token in tokens if token not in self._words]
        noun = self.settings.input if len(lacking) > 1 else self.settings.input.removesuffix("s")
        return f"the grammar lacks the {noun} {', '.join(lacking)}" if lacking else None

    def export(self, top: int | None = None) -> Grammar:
        written, current = self._written_weights(), self.log_weights().detach().cpu().double()
        weights = torch.where(written.log() == current, written, current.exp())  # exp(log(0.1)) is not 0.1
        pairs = zip(self.binarized.rules, weights.tolist(), strict=True)
        grammar = Grammar(self.start, (Rule(r.parent, r.children, weight) for r, weight in pairs if weight))
        return grammar if top is None else grammar.heaviest(top)

    @cached_property
    def _text(self) -> str:
        return format_grammar(Grammar(self.start, self.binarized.rules))

    def _written_weights(self) -> Tensor:
        return torch.tensor([rule.weight for rule in self.binarized.rules], dtype=torch.float64)

    def _by_source(self) -> Tensor:
        """The rules' log-weights, then the 0 that all helpers share."""
        return pad(self.log_weights(), (0, 1))

    def _rule_weights(self, weights: Tensor) -> dict[str, Tensor]:
        root = weights.new_full((len(self.binarized.symbols),), -math.inf)
        root[self.binarized.start] = 0
        return {"binary": weights[self.binary_source], "unary": weights[self.unary_source], "root": root}

    def _emissions(self, batch: Batch, weights: Tensor) -> Float[Tensor, "batch n T"]:
        # Only the batch's words get a row: the whole lexicon can be too large to hold densely.
        words, rows = batch.tokens.unique(return_inverse=True)
        preterminal, word, source = self.lexicon[torch.isin(self.lexicon[:, 1], words)].T.contiguous()
        table = weights.new_full((len(words), self.binarized.preterminals), -math.inf)
        emissions = table.index_put((torch.searchsorted(words, word), preterminal), weights[source])[rows]
        if self.settings.reads_tags or all(each.tags is None for each in batch.sentences):
            return emissions
        return emissions.masked_fill(self._against_tags(batch), -math.inf)

    def _against_tags(self, batch: Batch) -> Tensor:
        """[B, n, T]: where a word's tag is a symbol that emits words, the grammar's other such symbols."""
        emitting = self.binarized.symbols[-self.binarized.preterminals :]
        numbers = {symbol: i + 1 for i, symbol in enumerate(emitting)}  # 0 leaves a word free
        rows = [[numbers.get(tag, 0) for tag in s.tags] if s.tags else [0] * len(s) for s in batch.sentences]
        given = Batch.pad(rows, device=self.device).tokens.unsqueeze(-1)
        own = torch.tensor([0 if isinstance(s, Word) else numbers[s] for s in emitting], device=self.device)
        return (given != own) & (given > 0) & (own > 0)

    def _own_tree(self, tree: SpanTree, words: Sequence[str]) -> Tree:
        """The tree in the grammar's own rules: each helper gives way to its children."""
        stack: list[list[Any]] = []
        for node in reversed(list(tree.nodes())):
            children = [child for _ in node.children for child in stack.pop()] or [words[node.start]]
            label = self.binarized.label(node.label)
            stack.append(children if label is None else [Tree(label, children)])
        return stack[0][0]

    def _refuse_divergence(self) -> None:
        """Name the first unary rule with which some cycle's weight reaches 1."""
        closure = UnaryClosure(self._rules.unary_index.cpu().numpy())
        weights = self.log_weights().detach()[self.unary_source] + _ROUNDING

        def diverges(last: int) -> bool:
            try:
                closure.weigh(LOG, weights[: last + 1])  # the rules left out weigh nothing
            except ValueError:
                return True
            return False

        if diverges(len(weights)):
            first = bisect.bisect(range(len(weights)), False, key=diverges)
            rule = self.binarized.rules[int(self.unary_source[first])]
            raise InputError(
                f"{format_item(rule.parent)} -> {format_item(rule.children[0])} closes a cycle of unary "
                "rules that weighs 1 or more, so the sum over parses diverges; lower its weight or remove it",
                self.settings.file,
                rule.line,
            )
