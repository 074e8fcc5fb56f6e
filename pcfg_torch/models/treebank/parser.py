"""What treebank grammars and their latent refinements share: charts, decoding, export and the language model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pcfg_torch.base_model import Batch, Model
from pcfg_torch.chart import BaseChart, Chart, SpanTree
from pcfg_torch.corpus import Sentence, Tree, batch_by_length
from pcfg_torch.corpus.hidden_tags import own_word
from pcfg_torch.corpus.transforms import untransform
from pcfg_torch.grammars.export import rooted_grammar, rules_of
from pcfg_torch.grammars.grammar import Grammar, Rule, Word
from pcfg_torch.grammars.language_model import LanguageModel
from pcfg_torch.models.treebank.lexicon import Lexicon
from pcfg_torch.models.treebank.posteriors import LabelledMBR
from pcfg_torch.rules import SparseRules

_CHART_VALUES = 2_000_000  # spans times symbols in one chart


@dataclass(frozen=True)
class TaggedBatch(Batch):
    """`tags` holds the given tags (see `Lexicon.emissions`); None leaves all words free."""

    tags: Int[Tensor, "batch length"] | None = None


class TreebankParser(Model):
    """A subclass supplies `lexicon`, `rules`, `symbols`, and any `fallback` for what it cannot parse."""

    lexicon: Lexicon
    fallback: "TreebankParser | None"

    def rules(self) -> SparseRules:
        raise NotImplementedError

    def tokenize(self, sentences: Sequence[Sentence], lexicon: Lexicon) -> TaggedBatch:
        """Terminal numbers, with the tags of the sentences that have tags and no tree to learn from."""
        batch = Batch.pad(
            [lexicon.terminals.encode(each.words) for each in sentences], sentences, self.device
        )
        given = [each.tags if each.tags and each.tree is None else () for each in sentences]
        if not any(given):
            return TaggedBatch(batch.tokens, batch.lengths, sentences)
        longest = batch.tokens.shape[1]
        rows = [
            [lexicon.tag_ids.get(tag, -1) for tag in tags] + [-1] * (longest - len(tags)) for tags in given
        ]
        return TaggedBatch(batch.tokens, batch.lengths, sentences, torch.tensor(rows, device=self.device))

    def forward(self, batch: TaggedBatch) -> BaseChart:
        return Chart(self.rules(), self.lexicon.emissions(batch.tokens, batch.tags), batch.lengths)

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], BaseChart]]:
        """Charts of bounded size, each with the positions of its sentences."""
        rules, lengths = self.rules(), [len(sentence) for sentence in sentences]
        for rows in batch_by_length(lengths, max(1, _CHART_VALUES // rules.num_symbols)):
            batch = self.tokenize([sentences[row] for row in rows], self.lexicon)
            yield rows, Chart(rules, self.lexicon.emissions(batch.tokens, batch.tags), batch.lengths)

    def also_count(self, batch: Batch, losses: Tensor) -> Float[Tensor, " batch"]:
        """`losses`, whose gradient also holds the counts of the batch's gold trees under this model."""
        if not torch.is_grad_enabled():
            return losses
        extra = self.loss(self.encode(batch.sentences), "gold")
        return losses + (extra - extra.detach()).nan_to_num()

    def score(self, sentences: Sequence[Sentence]) -> Float[Tensor, " batch"]:
        """The log-probability of the words, and of any given tags. An unseen word stands for its class."""
        if not sentences:
            return super().score(sentences)
        parts = [(rows, chart.log_partition) for rows, chart in self.charts(sentences)]
        order = torch.tensor([row for rows, _ in parts for row in rows]).argsort()
        scores = torch.cat([scores for _, scores in parts])[order]
        batch = self.tokenize(sentences, self.lexicon)
        if batch.tags is None:
            return scores
        return scores.masked_fill(self.lexicon.rules_out(batch.tokens, batch.tags).any(1), -torch.inf)

    @torch.no_grad()
    def parse(
        self, sentences: Sequence[Sentence], decoder: str | None = None, *, fallback: bool = True
    ) -> list[Sentence | None]:
        """Trees in the treebank's own form. Tags, where a sentence has them, are kept."""
        sentences = [Sentence(sentence.words, sentence.tags) for sentence in sentences]
        trees = self.decode(sentences, decoder or self.decoders[0])
        if fallback and self.fallback is not None:
            failed = [row for row, tree in enumerate(trees) if tree is None]
            retried = self.fallback.decode([sentences[row] for row in failed], "viterbi")
            for row, tree in zip(failed, retried, strict=True):
                trees[row] = tree
        return [
            None if tree is None else self.with_tree(each, tree)
            for each, tree in zip(sentences, trees, strict=True)
        ]

    def annotate(self, sentence: Sentence, structure: SpanTree) -> Sentence:
        return self.with_tree(sentence, untransform(structure.to_tree(sentence.words, self.symbols())))

    def with_tree(self, sentence: Sentence, tree: Tree) -> Sentence:
        """The parsed sentence. A given tag is put back even if the treebank never had it."""
        if sentence.tags is not None and tuple(tree.tags()) != sentence.tags:
            tags = iter(sentence.tags)
            tree = tree.fold(
                lambda node, below: Tree(next(tags) if node.is_preterminal else node.label, below)
            )
        return Sentence(sentence.words, tree.tags(), tree)

    def decode(self, sentences: Sequence[Sentence], decoder: str) -> list[Tree | None]:
        if decoder not in self.decoders:
            raise ValueError(f"decoder must be one of {', '.join(self.decoders)}, not {decoder!r}")
        trees: dict[int, Tree | None] = {}
        names = self.symbols()
        for rows, chart in self.charts(sentences):
            words = [sentences[row].words for row in rows]
            if decoder == "mbr":
                trees.update(zip(rows, self.mbr.decode(chart, words), strict=True))
                continue
            for row, best, leaves in zip(rows, chart.viterbi(), words, strict=True):
                trees[row] = best and untransform(best.to_tree(leaves, names))
        return [trees[row] for row in range(len(sentences))]

    @cached_property
    def mbr(self) -> LabelledMBR:
        return LabelledMBR(self.symbols(), len(self.lexicon.tag_of), self.settings.mbr_threshold)

    @torch.no_grad()
    def export(self, top: int | None = None) -> Grammar:
        """Rules over transformed symbols. Classes of unseen words are terminals like `<unk:a:ing>`."""
        rules, names = self.rules(), self.symbols()
        own = {name: Word(word) for name in names if (word := own_word(unquote(name)))}
        by_parent: list[list[Rule]] = [[] for _ in names]
        for index, weights in ((rules.binary_index, rules.binary), (rules.unary_index, rules.unary)):
            probabilities = weights.double().exp().tolist()
            for (parent, *below), weight in zip(index.tolist(), probabilities, strict=True):
                children = tuple(own.get(names[child], names[child]) for child in below)
                by_parent[parent].append(Rule(names[parent], children, weight))
        kept = [
            sorted((r for r in group if r.weight), key=lambda rule: -rule.weight)[:top] for group in by_parent
        ]
        words = [Word(name) for name in self.vocabulary]
        emissions = self.lexicon()
        kept += [
            rules_of(name, row, words, top)
            for name, row in zip(names[-len(emissions) :], emissions, strict=True)
            if name not in own
        ]
        return rooted_grammar(rules.root, names, (rule for group in kept for rule in group), top)

    def language_model(self) -> LanguageModel:
        """A class of unseen words is one word of it. The fallback grammar takes no part."""
        terminals = self.lexicon.terminals
        return LanguageModel(
            self.rules(),
            self.lexicon(),
            self.vocabulary,
            self.symbols(),
            read=terminals.encode,
            unknown=range(len(terminals.words), len(terminals)),
            finish=untransform,
        )
