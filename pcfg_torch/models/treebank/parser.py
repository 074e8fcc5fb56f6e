"""What treebank grammars and their latent refinements share: charts, decoding, export and the language model."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import cast
from urllib.parse import unquote

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.base_model import Batch, Model, Parse
from pcfg_torch.chart import BaseChart, Chart, HeadedChart, SpanTree
from pcfg_torch.chart.cky.chains import top_marginals
from pcfg_torch.chart.cky.marking import origins, unmarked
from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.corpus.hidden_tags import is_hidden, own_word
from pcfg_torch.corpus.known import FREE
from pcfg_torch.corpus.symbols import is_intermediate, labels_of
from pcfg_torch.corpus.transforms import untransform
from pcfg_torch.grammars.export import rooted_grammar, rules_of
from pcfg_torch.grammars.grammar import Grammar, Rule, Word
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.language import LanguageModel
from pcfg_torch.models.treebank.lexicon import Lexicon, version_of
from pcfg_torch.models.treebank.posteriors import LabelledMBR
from pcfg_torch.models.treebank.tree_sums import TreeSums, headed_sums
from pcfg_torch.rules import SparseRules

_DERIVATIONS_A_TREE = 64  # how far to look for distinct trees
FALLBACK_SHARE = 1e-6

Candidates = tuple[int, float, list[tuple[Tree, float]]]


@dataclass(frozen=True)
class TaggedBatch(Batch):
    """`tags` holds the given tags (see `Lexicon.emissions`); None leaves all words free."""

    tags: Int[Tensor, "batch length"] | None = None


class TreebankParser(Model):
    """A subclass supplies a grammar of its own, as `lexicon`, `rules` and `own_symbols`, and any `fallback`.

    With a fallback the model is one grammar that holds both, and starts a tree in the fallback with the
    probability `FALLBACK_SHARE`. The fallback's symbols come last.
    """

    takes_tags = True
    lexicon: Lexicon
    fallback: "TreebankParser | None"
    _mixed: tuple[Tensor, SparseRules] | None = None  # with the index of the own rules that it holds
    _sums: tuple[object, TreeSums] | None = None  # with the versions of the weights

    def rules(self) -> SparseRules:
        raise NotImplementedError

    def own_symbols(self) -> Sequence[str]:
        raise NotImplementedError

    def symbols(self) -> Sequence[str]:
        if self.fallback is None:
            return self.own_symbols()
        return [*self.own_symbols(), *(f"{name}^FALLBACK" for name in self.fallback.symbols())]

    def labels_of(self, symbol: str) -> Sequence[str]:
        return list(_shown_labels(symbol))

    def phrase_labels(self) -> Collection[str]:
        return {
            label for name in self.symbols() for label in _shown_labels(name)
        } - self.lexicon.tag_ids.keys()

    def all_rules(self) -> SparseRules:
        """`rules`, and those of the fallback, which learns from gold trees alone."""
        own = self.rules()
        if self.fallback is None:
            return own
        with torch.no_grad():
            other = self.fallback.rules()
        binary, unary = torch.cat([own.binary, other.binary]), torch.cat([own.unary, other.unary])
        root = torch.cat([own.root + math.log1p(-FALLBACK_SHARE), other.root + math.log(FALLBACK_SHARE)])
        if self._mixed is None or self._mixed[0] is not own.binary_index:
            binary_index = torch.cat([own.binary_index, other.binary_index + own.num_symbols])
            unary_index = torch.cat([own.unary_index, other.unary_index + own.num_symbols])
            both = SparseRules(
                binary_index,
                binary.detach(),
                root.detach(),
                unary_index,
                unary.detach(),
                helpers=helpers_among(self.symbols()),
            )
            self._mixed = own.binary_index, both
        return self._mixed[1].with_weights(binary=binary, unary=unary, root=root)

    def all_emissions(self, batch: TaggedBatch) -> Float[Tensor, "batch n T"]:
        """For `all_rules`."""
        own = self.lexicon.emissions(batch.tokens, batch.tags)
        if self.fallback is None:
            return own
        lexicon, tags = self.fallback.lexicon, batch.tags
        if tags is not None:
            tags = tags.new_tensor([*(lexicon.tag_ids.get(tag, -1) for tag in self.lexicon.tag_ids), -1])[
                tags
            ]
        return self._joined(own, lexicon.emissions(batch.tokens, tags))

    def _all_words(self) -> Float[Tensor, "T V"]:
        own = self.lexicon()
        return own if self.fallback is None else self._joined(own.T, self.fallback.lexicon().T).T.contiguous()

    def _joined(self, own: Tensor, other: Tensor) -> Tensor:
        """Between the preterminals of the two grammars lie the fallback's phrases, which emit nothing."""
        phrases = len(self.fallback.symbols()) - other.shape[-1] if self.fallback else 0
        return torch.cat([own, pad(other.detach(), (phrases, 0), value=-math.inf)], -1)

    def emits_words(self) -> list[bool]:
        """For each of `symbols`."""
        count, tags = len(self.own_symbols()), len(self.lexicon.tag_of)
        return (
            [False] * (count - tags) + [True] * tags + (self.fallback.emits_words() if self.fallback else [])
        )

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
        return Chart(self.all_rules(), self.all_emissions(batch), batch.lengths)

    @torch.no_grad()
    def footprint(self, decoder: str | None = None) -> Footprint:
        """Sums are taken at each split for each pair of children; maxima, for few of them."""
        rules = self.all_rules()
        size, pairs = rules.num_symbols, len(rules.lists.binary.child_pairs[0])
        return Footprint(
            span=3 * size if decoder == "viterbi" else 12 * size + pairs, word=4 * len(rules.binary)
        )

    def chart(self, sentences: Sequence[Sentence]) -> BaseChart:
        return self(self.tokenize(sentences, self.lexicon))

    def charts(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[int], BaseChart]]:
        if sentences:
            yield list(range(len(sentences))), self.chart(sentences)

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
        return torch.cat([scores for _, scores in parts])[order].masked_fill(
            self._rules_out(sentences), -math.inf
        )

    def _rules_out(self, sentences: Sequence[Sentence]) -> Bool[Tensor, " batch"]:
        """Where some word cannot have its given tag. Such a sentence still has a parse."""
        batch = self.tokenize(sentences, self.lexicon)
        if batch.tags is None:
            return torch.zeros_like(batch.lengths, dtype=torch.bool)
        return self.lexicon.rules_out(batch.tokens, batch.tags).any(1)

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        """Trees in the treebank's own form. Tags, where a sentence has them, are kept."""
        return [parsed for parsed, _ in self.parse_noting_fallback(sentences, decoder or self.decoders[0])]

    @torch.no_grad()
    def parse_noting_fallback(
        self, sentences: Sequence[Sentence], decoder: str
    ) -> list[tuple[Sentence | None, bool]]:
        """Each parse, with whether the fallback grammar gave it."""
        if decoder not in self.decoders:
            raise ValueError(f"decoder must be one of {', '.join(self.decoders)}, not {decoder!r}")
        sentences = [Sentence(each.words, each.tags, known=each.known) for each in sentences]
        found = zip(sentences, self.decode(sentences, decoder) if sentences else (), strict=True)
        return [(self.with_tree(each, tree) if tree else None, noted) for each, (tree, noted) in found]

    @torch.no_grad()
    def nbest(self, sentences: Sequence[Sentence], k: int) -> list[list[Parse]]:
        """The trees of the best derivations, each with the probability of all the derivations that give it."""
        parses: list[list[Parse]] = [[] for _ in sentences]
        for row, total, scored in self.candidates(sentences, k):
            sentence, found = sentences[row], dict[Sentence, float]()
            for tree, score in scored:  # Trees may differ only in a tag that a given one replaces.
                parsed = self.with_tree(sentence, tree)
                found[parsed] = float(np.logaddexp(found.get(parsed, -math.inf), score))
            impossible = self._rules_out([sentence]).item()
            parses[row] = [
                Parse(parsed, -math.inf if impossible else score, math.exp(min(score - total, 0)))
                for parsed, score in sorted(found.items(), key=lambda pair: -pair[1])[:k]
                if score > -math.inf
            ]
        return parses

    def candidates(self, sentences: Sequence[Sentence], k: int) -> Iterator[Candidates]:
        """For `nbest`: each sentence's position, its log Z, and distinct trees with their log-probabilities."""
        labels = list(map(_shown_labels, self.symbols()))
        version = list(map(version_of, self.parameters()))
        for rows, chart in self.charts(sentences):
            trees = self._distinct_trees(chart, [sentences[row] for row in rows], labels, k)
            if isinstance(chart, HeadedChart):
                ranks = map(headed_sums(chart, labels), itertools.zip_longest(*trees))
                scores = list(zip(*ranks, strict=True)) or [()] * len(rows)
            else:
                free = unmarked(cast(Chart, chart))
                if self._sums is None or self._sums[0] != version:
                    self._sums = version, TreeSums(cast(SparseRules, free.rules), labels)
                emissions = (
                    own[:n] for own, n in zip(free.weights["emissions"], chart.lengths.tolist(), strict=True)
                )
                scores = [
                    tuple(map(self._sums[1].of(words), own))
                    for words, own in zip(emissions, trees, strict=True)
                ]
            for row, total, own, logs in zip(rows, chart.log_partition.tolist(), trees, scores, strict=True):
                yield row, total, list(zip(own, logs, strict=False))

    def _distinct_trees(
        self, chart: BaseChart, sentences: Sequence[Sentence], labels: Sequence[Sequence[str]], k: int
    ) -> list[list[Tree]]:
        """Those of the best derivations, until they make `k` parses."""
        names, asked, waiting = self.symbols(), k, list(range(len(sentences)))
        trees: list[dict[object, Tree]] = [
            {} for _ in sentences
        ]  # by their brackets, which are cheap to find
        parses: list[set[Sentence]] = [set() for _ in sentences]
        while waiting and asked <= k * _DERIVATIONS_A_TREE:
            ranked = chart.topk(asked)
            for row in waiting:
                for best in ranked[row]:
                    if len(parses[row]) == k:
                        break
                    key = tuple([(each, n.start, n.end) for n in best.nodes() for each in labels[n.label]])
                    if key not in trees[row]:
                        trees[row][key] = untransform(best.to_tree(sentences[row].words, names))
                        parses[row].add(self.with_tree(sentences[row], trees[row][key]))
            waiting = [row for row in waiting if len(parses[row]) < k and len(ranked[row]) == asked]
            asked *= 4
        return [list(each.values()) for each in trees]

    def annotate(self, sentence: Sentence, structure: SpanTree) -> Sentence:
        return self.with_tree(sentence, untransform(structure.to_tree(sentence.words, self.symbols())))

    def with_tree(self, sentence: Sentence, tree: Tree) -> Sentence:
        """The parsed sentence. A given tag is put back even if the treebank never had it."""
        if sentence.tags is not None and tuple(tree.tags()) != sentence.tags:
            tags = (own if tag == FREE else tag for tag, own in zip(sentence.tags, tree.tags(), strict=True))
            tree = tree.fold(
                lambda node, below: Tree(next(tags) if node.is_preterminal else node.label, below)
            )
        return Sentence(sentence.words, tree.tags(), tree)

    def decode(self, sentences: Sequence[Sentence], decoder: str) -> list[tuple[Tree | None, bool]]:
        trees: list[tuple[Tree | None, bool]] = [(None, False)] * len(sentences)
        names, own = self.symbols(), len(self.own_symbols())
        for rows, chart in self.charts(sentences):
            words = [sentences[row].words for row in rows]
            if decoder == "mbr":
                found = self.mbr.decode(chart, words)
                roots = top_marginals(chart)[range(len(rows)), 0, chart.lengths.tolist()]
                mine = [symbol for symbol, origin in enumerate(origins(chart)) if origin < own]
                is_own = (roots[:, mine].sum(1) >= 0.5).tolist()
            else:
                best = chart.viterbi()
                found = [t and untransform(t.to_tree(w, names)) for t, w in zip(best, words, strict=True)]
                is_own = [tree is not None and tree.label < own for tree in best]
            for row, tree, kept in zip(rows, found, is_own, strict=True):
                trees[row] = tree, not kept
        return trees

    @cached_property
    def mbr(self) -> LabelledMBR:
        return LabelledMBR(self.symbols(), self.emits_words(), self.settings.mbr_threshold)

    @torch.no_grad()
    def export(self, top: int | None = None) -> Grammar:
        """Rules over transformed symbols. Classes of unseen words are terminals like `<unk:a:ing>`."""
        rules, names = self.all_rules(), self.symbols()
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
        emissions = self._all_words()
        kept += [
            rules_of(name, row, words, top)
            for name, row in zip(names[-len(emissions) :], emissions, strict=True)
            if name not in own
        ]
        return rooted_grammar(rules.root, names, (rule for group in kept for rule in group), top)

    def language_model(self) -> LanguageModel:
        """A class of unseen words is one word of it."""
        terminals = self.lexicon.terminals
        return LanguageModel(
            self.all_rules(),
            self._all_words(),
            self.vocabulary,
            self.symbols(),
            read=terminals.encode,
            unknown=range(len(terminals.words), len(terminals)),
            finish=untransform,
        )


@lru_cache(maxsize=1 << 16)
def _shown_labels(symbol: str) -> tuple[str, ...]:
    return tuple(label for label in labels_of(symbol) if not is_hidden(label))


def helpers_among(names: Sequence[str]) -> list[int]:
    return [symbol for symbol, name in enumerate(names) if is_intermediate(name)]
