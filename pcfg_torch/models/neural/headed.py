"""What the neural lexicalized grammars share: every phrase has a head word, so a parse has dependencies too."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor, nn

from pcfg_torch.base_model import Batch
from pcfg_torch.chart import HeadedTree
from pcfg_torch.corpus import Sentence, Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.models.neural import statistics
from pcfg_torch.models.neural.base import NeuralGrammar, beside

_NORM = 2.0  # Of the distributional start's words, phrases and parents.


class HeadedGrammar(NeuralGrammar):
    """A word is generated once, at the top of the phrases that it heads, so `lexicon` covers all symbols.

    A subclass's `forward` gives a lexicalized chart.
    """

    class Settings(NeuralGrammar.Settings):
        parts = ("spans", "arcs")
        nonterminals: PositiveInt = 15
        preterminals: PositiveInt = 30

    outputs = ("tree", "heads")
    max_length = 100  # Time grows as n⁴ and memory as n³.
    batch_cells = 2_000
    nonterminal_norm = _NORM

    def __init__(self, settings: Any, vocabulary: Vocabulary, latent_size: int = 0) -> None:
        super().__init__(settings, vocabulary, latent_size)
        self.phrases = nn.Parameter(torch.zeros(settings.nonterminals, settings.width))  # as they emit words
        self.words = nn.Embedding(len(vocabulary), settings.width)  # as they head rules

    def lexicon(self, latent: Tensor | None = None) -> Float[Tensor, "*batch S V"]:
        return self.word_network(beside(torch.cat([self.phrases, self.preterminals]), latent))

    def chart_options(self, batch: Batch) -> dict[str, Any]:
        """The lengths and the biases, as either chart takes them."""
        arcs = self.biases.arcs(batch)
        return {
            "lengths": batch.lengths,
            "span_scores": self.biases.spans(batch),
            "arcs": None if arcs is None else arcs[0].diagonal_scatter(arcs[1], 0, 1, 2),
        }

    @torch.no_grad()
    def _start_from_word_classes(self, vectors: Tensor, counts: Tensor) -> None:
        """Phrases too begin as clusters of words, and words with like neighbours head like rules."""
        super()._start_from_word_classes(vectors, counts)
        self.words.weight.copy_(_NORM * vectors)
        self.phrases.copy_(_NORM * statistics.cluster_centres(vectors, counts, len(self.phrases)))

    def footprint(self, decoder: str | None = None) -> Footprint:
        rank = getattr(self.settings, "rank", 0)
        word = 8 * self.settings.nonterminals * (rank + self.settings.width if rank else self.num_symbols**2)
        return super().footprint()._replace(span=8 * rank, word=word, headed_span=8 * self.num_symbols)

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        """The decoder `mbr` counts spans whatever their labels, which are arbitrary."""
        if (decoder or self.decoders[0]) != "mbr":
            return super().parse(sentences, decoder)
        trees = (tree for _, chart in self.charts(sentences) for tree in chart.mbr(labelled=False))
        return [tree and self.annotate(each, tree) for each, tree in zip(sentences, trees, strict=True)]

    def annotate(self, sentence: Sentence, structure: HeadedTree) -> Sentence:
        tree = structure.to_tree(sentence.words, self.symbols())
        return Sentence(sentence.words, sentence.tags, tree, structure.heads())

    def export(self, top: int | None = None) -> NoReturn:
        raise InputError(
            f"{type(self).__name__} is no plain context-free grammar: its rules differ for each of "
            f"{len(self.vocabulary):,} head words, so it has none to list, and no next words or samples"
        )

    def language_model(self, latent: Tensor | None = None) -> NoReturn:
        self.export()
