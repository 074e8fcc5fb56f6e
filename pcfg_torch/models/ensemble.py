"""Parsing with the average of several models' marginals."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pcfg_torch.base_model import Model
from pcfg_torch.chart import DependencyChart, SpanChart
from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.known import FREE
from pcfg_torch.errors import InputError
from pcfg_torch.kernels.budget import Footprint
from pcfg_torch.models.ccm.model import unlabelled_tree

_MAY_DIFFER = ("min_length", "max_length", "punctuation_tags")  # The first member's tags count.


class Ensemble(Model):
    """Gives the brackets, and the heads, that its members expect to be most often right.

    Runs that differ in their seed go wrong in different places, so their average is steadier than any one.
    The members may be of different kinds, but must clean text alike. Phrases are labelled `X`, and brackets
    and heads are chosen independently. It parses and does nothing else: store the members.
    """

    decoders = ("mbr",)

    def __init__(self, members: Iterable[Model]) -> None:
        if not (models := list(members)):
            raise InputError("an ensemble needs at least one model")
        super().__init__(max((each.settings for each in models), key=lambda settings: settings.reads_tags))
        self.members: Any = nn.ModuleList(models)
        self.cleaning = models[0].cleaning
        for key, value in self.cleaning:
            if key not in _MAY_DIFFER and any(getattr(each.cleaning, key) != value for each in models):
                raise InputError(f"these models cannot be averaged, since they differ in data.cleaning.{key}")
        outputs = tuple(name for name in ("tree", "heads") if all(name in each.outputs for each in models))
        if not outputs:
            raise InputError("models can be averaged only if all give trees, or all give heads")
        self.outputs = outputs  # type: ignore[misc, assignment]
        self.max_length = min(each.max_length for each in models)

    def footprint(self, decoder: str | None = None) -> Footprint:
        return Footprint(*map(max, zip(*(each.footprint() for each in self.members), strict=True)))

    def span_marginals(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch start end"]:
        return torch.stack([each.span_marginals(sentences).float() for each in self.members]).mean(0)

    def phrase_labels(self) -> set[str]:
        return {label for each in self.members for label in each.phrase_labels()}

    def arc_marginals(self, sentences: Sequence[Sentence]) -> Float[Tensor, "batch head dependent"]:
        return torch.stack([each.arc_marginals(sentences).float() for each in self.members]).mean(0)

    def parse(self, sentences: Sequence[Sentence], decoder: str | None = None) -> list[Sentence | None]:
        """A sentence has a parse if any member gives it one."""
        if not sentences:
            return []
        lengths, parses = list(map(len, sentences)), [Sentence(each.words, each.tags) for each in sentences]
        if "tree" in self.outputs:
            marginals = self.span_marginals(sentences)
            for row, spans in enumerate(SpanChart(marginals, lengths).viterbi()):
                words, tags = (
                    parses[row].words,
                    ["X" if tag == FREE else tag for tag in parses[row].tags or [FREE] * lengths[row]],
                )
                parses[row] = replace(parses[row], tree=spans and unlabelled_tree(spans, words, tags))
        if "heads" in self.outputs:
            marginals = self.arc_marginals(sentences)
            chart = DependencyChart(marginals, marginals.diagonal(0, 1, 2), lengths)
            for row, arcs in enumerate(chart.viterbi()):
                parses[row] = replace(parses[row], heads=arcs and arcs.heads())
        found = marginals.flatten(1).any(1).tolist()
        return [each if parsed else None for each, parsed in zip(parses, found, strict=True)]

    def encode(self, sentences: Sequence[Sentence]) -> Any:
        raise InputError("an ensemble gives one parse a sentence; for scores or rankings, ask a member")

    def describe(self) -> dict[str, Any]:
        raise InputError("an ensemble is not stored; save its members")
