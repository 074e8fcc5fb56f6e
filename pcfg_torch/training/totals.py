"""Losses summed over sentences and processes, and the figures that are reported from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pcfg_torch.corpus import Sentence
from pcfg_torch.training import distributed


@dataclass
class Totals:
    """The loss of some sentences. Those whose loss is not finite count only as `skipped`."""

    loss: float = 0.0
    words: int = 0
    sentences: int = 0
    skipped: int = 0
    nll: float = 0.0  # NaN once any loss has come without a likelihood.
    terms: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        sentences: Sequence[Sentence],
        losses: Sequence[float],
        nll: Sequence[float] | None,
        terms: Mapping[str, Sequence[float]] | None = None,
    ) -> Self:
        rows = [row for row, loss in enumerate(losses) if math.isfinite(loss)]

        def total(values: Sequence[float]) -> float:
            return sum((values[row] for row in rows), 0.0)

        return cls(
            total(losses),
            sum(len(sentences[row]) for row in rows),
            len(rows),
            len(sentences) - len(rows),
            math.nan if nll is None else total(nll),
            {name: total(values) for name, values in (terms or {}).items()},
        )

    def __iadd__(self, other: "Totals") -> Self:
        self.loss += other.loss
        self.words += other.words
        self.sentences += other.sentences
        self.skipped += other.skipped
        self.nll += other.nll
        for name, value in other.terms.items():
            self.terms[name] = self.terms.get(name, 0.0) + value
        return self

    def over_processes(self) -> "Totals":
        if distributed.world_size() == 1:
            return self
        own = [self.loss, self.nll, len(self.terms), self.words, self.sentences, self.skipped]
        loss, nll, named, words, sentences, skipped = distributed.add_up(own)
        totals = Totals(loss, int(words), int(sentences), int(skipped), nll)
        if named:  # A process with no sentences does not know the names.
            for terms in distributed.gather(self.terms):
                totals += Totals(terms=terms)
        return totals

    @property
    def per_word(self) -> float:
        return self.loss / self.words if self.words else math.inf

    def figures(self) -> dict[str, float]:
        """The loss and its terms, each per word."""
        sums = {"loss": self.loss, **self.terms}
        return {name: value / self.words if self.words else math.inf for name, value in sums.items()}

    def likelihood(self) -> dict[str, float]:
        """The log-likelihood, if the loss gave one."""
        return {} if math.isnan(self.nll) else {"log_likelihood": -self.nll}

    def of_corpus(self, impossible: bool = True) -> dict[str, float]:
        """The log-likelihood and perplexities of all the sentences, and if any were skipped, of the `rest` too.

        Perplexity is over the words, and as papers count, over the words and an end for each sentence. It is
        infinite if a skipped sentence is `impossible`, and unknown if all were only too long to try.
        """
        if math.isnan(self.nll):
            return {}
        events = {"perplexity": self.words, "perplexity_with_end": self.words + self.sentences}
        figures = self.likelihood() | {
            name: math.exp(self.nll / count) if count and self.nll < 700 * count else math.inf
            for name, count in events.items()
        }
        if not self.skipped:
            return figures
        worst = math.inf if impossible else math.nan
        rest = {f"{name}_of_rest": value for name, value in figures.items() if self.sentences}
        return {"log_likelihood": -worst, **dict.fromkeys(events, worst), **rest, "rest": self.sentences}
