"""Running a model over a stream of sentences: in input order, in bounded memory, counting the failures."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

import torch

from pcfg_torch.base_model import Model, Parse, model_input
from pcfg_torch.corpus import Sentence, flat_tree
from pcfg_torch.corpus.confidence import Confidence
from pcfg_torch.corpus.punctuation import real_words
from pcfg_torch.corpus.restoring import UNKNOWN_TAG
from pcfg_torch.errors import InputError
from pcfg_torch.inference.confidence import entropies, with_confidence
from pcfg_torch.inference.given import conflict
from pcfg_torch.kernels import budget
from pcfg_torch.models.treebank.parser import TreebankParser

_log = logging.getLogger(__name__)

# The first few failures get a warning each, then only those with a new cause; the rest are just counted.
_NAMED, _CAUSES = 5, 100
_annotation = attrgetter("tags", "tree", "heads", "relations", "xpos", "conllu", "columns", "some_heads")
_DERIVATIONS_A_PARSE = 64  # How far to look for distinct analyses where derivations repeat them.


@dataclass
class Failures:
    """How many of the sentences so far had no parse, were too long to try, or needed the fallback grammar."""

    sentences: int = 0
    no_parse: int = 0
    too_long: int = 0
    fallback: int = 0


def visible(sentence: Sentence, annotations: Collection[str]) -> Sentence:
    """The sentence with no annotation but what is named, so that a model cannot see the rest."""
    if not any(_annotation(sentence)) and not any(_annotation(sentence.original or sentence)):
        return sentence
    shown = {name: getattr(sentence, name) for name in annotations}
    if sentence.original is not None:  # Its words say where the punctuation was.
        shown |= {"original": Sentence(sentence.original.words), "kept": sentence.kept}
    shown |= {name: getattr(sentence, name) for name in ("id", "file", "line", "cleaning", "known")}
    return Sentence(sentence.words, **shown)


@dataclass
class Runner:
    """Runs a model over sentences that are already cleaned."""

    model: Model
    given_tags: bool
    max_length: int | None
    window: int
    failures: Failures
    warn: bool = True

    def __post_init__(self) -> None:
        self._causes: set[str] = set()
        if self.window < 1:
            raise InputError(f"the window must hold at least 1 sentence, not {self.window}")

    def parse(
        self, sentences: Iterable[Sentence], decoder: str, confidence: bool = False
    ) -> Iterator[tuple[Sentence, Sentence]]:
        failures, footprint = self.failures, self.model.footprint(None if confidence else decoder)
        run = partial(self._parses, decoder=decoder, confidence=confidence)
        for sentence, result in self.stream(sentences, run, footprint):
            parsed, by_fallback = result if isinstance(result, tuple) else (self._flat(sentence), False)
            if confidence and parsed.confidence is None:
                parsed = replace(parsed, confidence=Confidence(0.0, arcs=[0.0] * len(parsed.heads or ())))
            failures.fallback += by_fallback
            yield sentence, parsed
        self._summarize("got flat structures")
        if self.warn and failures.fallback:
            count = f"{failures.fallback:,} of {failures.sentences:,} sentences"
            _log.warning("%s got trees from the model's fallback grammar, which are often poor", count)

    def _parses(
        self, batch: Sequence[Sentence], decoder: str, confidence: bool
    ) -> list[tuple[Sentence, bool] | None]:
        """Each parse, with whether the fallback grammar made it."""
        if isinstance(self.model, TreebankParser):
            found = self.model.parse_noting_fallback(batch, decoder)
        else:
            found = [(each, False) for each in self.model.parse(batch, decoder)]
        if confidence:
            parses, noted = zip(*found, strict=True)
            found = list(zip(with_confidence(self.model, batch, parses), noted, strict=True))
        return [None if each is None else (each, by_fallback) for each, by_fallback in found]

    def nbest(self, sentences: Iterable[Sentence], k: int) -> Iterator[tuple[Sentence, list[Parse]]]:
        for sentence, result in self.stream(sentences, lambda batch: self._ranked(batch, k)):
            yield sentence, result if isinstance(result, list) else []
        self._summarize("got no analyses")

    def _ranked(self, batch: Sequence[Sentence], k: int) -> Iterator[list[Parse] | None]:
        """Derivations that give one analysis, as those of a refined grammar can, count as the best of them."""
        try:
            ranked = self.model.nbest(batch, k)
        except ValueError as error:
            if "viterbi" in self.model.decoders:
                raise
            raise InputError(f"this model cannot rank its trees: {str(error).partition(';')[0]}") from None
        for sentence, found in zip(batch, ranked, strict=True):
            asked = k
            while len(distinct := _distinct(found)) < k and len(found) == asked < k * _DERIVATIONS_A_PARSE:
                asked *= 4
                (found,) = self.model.nbest([sentence], asked)
            yield distinct[:k] or None

    def score(self, sentences: Iterable[Sentence]) -> Iterator[float]:
        def scores(batch: Sequence[Sentence]) -> list[float | None]:
            return [None if value == -math.inf else value for value in self.model.score(batch).tolist()]

        for _, result in self.stream(sentences, scores):
            yield -math.inf if result is None else math.nan if isinstance(result, MemoryError) else result
        self._summarize("scored -inf (no parse) or nan (too long)")

    def entropy(self, sentences: Iterable[Sentence]) -> Iterator[float]:
        for _, result in self.stream(sentences, partial(entropies, self.model)):
            yield result if isinstance(result, float) else math.nan

    def stream(
        self,
        sentences: Iterable[Sentence],
        run: Callable[[Sequence[Sentence]], Iterable[Any]],
        footprint: budget.Footprint | None = None,
    ) -> Iterator[tuple[Sentence, Any]]:
        """Each sentence with its result: None for no parse, and a `MemoryError` if it was too long.

        This is the one place where inference forms batches. `footprint` is that of `run`, if not the model's.
        """
        limit, stream = self.max_length or self.model.max_length, iter(sentences)
        shortest = 0 if getattr(self.model, "derives_empty", False) else 1
        too_long = MemoryError(f"it is over the limit of {limit}; see --max-length (training.length_limit)")
        footprint = footprint or self.model.footprint()
        while True:
            chunk, error = self._read_window(stream)
            results: list[Any] = [too_long if len(sentence) > limit else None for sentence, _ in chunk]
            tried = [index for index, (sentence, _) in enumerate(chunk) if shortest <= len(sentence) <= limit]
            for group in budget.batches(
                [len(chunk[index][0]) for index in tried], footprint, self.model.device
            ):
                batch = [chunk[tried[index]][1] for index in group]
                for index, result in zip(group, self._attempt(batch, run), strict=True):
                    results[tried[index]] = result
            for (sentence, seen), result in zip(chunk, results, strict=True):
                self._count(seen, result)
                yield sentence, result
            if error:
                raise error
            if len(chunk) < self.window:
                return

    def _read_window(
        self, stream: Iterator[Sentence]
    ) -> tuple[list[tuple[Sentence, Sentence]], InputError | None]:
        """Sentences, each with what the model may see of it. Those before a bad one are not lost."""
        shows_tags, chunk = self.given_tags or self.model.settings.reads_tags, []
        try:
            for sentence in islice(stream, self.window):
                if sentence.words:
                    model_input(sentence, self.model.settings)
                    if self.given_tags and sentence.tags is None and sentence.known is None:
                        raise sentence.error("tags were to be given, but this sentence has none")
                chunk.append(
                    (sentence, visible(sentence, ["tags"] * (shows_tags or sentence.known is not None)))
                )
        except InputError as error:
            return chunk, error
        return chunk, None

    def _attempt(self, batch: Sequence[Sentence], run: Callable[..., Iterable[Any]]) -> list[Any]:
        training = self.model.training
        try:
            self.model.eval()
            with torch.no_grad():
                return list(run(batch))
        except (MemoryError, torch.OutOfMemoryError) as error:
            if len(batch) == 1:
                return [MemoryError(str(error))]
        finally:
            self.model.train(training)
        middle = len(batch) // 2
        return self._attempt(batch[:middle], run) + self._attempt(batch[middle:], run)

    def _count(self, sentence: Sentence, result: Any) -> None:
        failures = self.failures
        failures.sentences += 1
        if not sentence.words or not (result is None or isinstance(result, MemoryError)):
            return
        failures.no_parse += result is None
        failures.too_long += result is not None
        if not self.warn or len(self._causes) >= _CAUSES:
            return
        cause = str(result or self._conflict(sentence) or self.model.why_no_parse(sentence) or "")
        if failures.no_parse + failures.too_long <= _NAMED or cause not in self._causes:
            self._causes.add(cause)
            problem = "has no parse" if result is None else f"has too many words ({len(sentence)})"
            message = f"sentence {failures.sentences} {problem}" + (f": {cause}" if cause else "")
            _log.warning("%s", sentence.error(message))

    def _conflict(self, sentence: Sentence) -> str | None:
        def parses(trial: Sentence) -> bool:
            return self._attempt([trial], lambda batch: self.model.parse(batch, None))[0] is not None

        return conflict(sentence, parses, tags=not self.model.settings.reads_tags)

    def _summarize(self, outcome: str) -> None:
        failures = self.failures
        if self.warn and (count := failures.no_parse + failures.too_long):
            causes = f"{failures.no_parse:,} with no parse, {failures.too_long:,} too long"
            _log.warning("%s", f"{count:,} of {failures.sentences:,} sentences {outcome}: {causes}")

    def _flat(self, sentence: Sentence) -> Sentence:
        outputs, flat = self.model.outputs, Sentence(sentence.words)
        if not sentence.words:
            return flat
        if sentence.tags and not (
            self.given_tags or sentence.known is not None or self.model.settings.reads_tags
        ):
            # Tags that the model never saw are not its answers. Those of punctuation keep the tree aligned.
            words = set(real_words(sentence, self.model.cleaning.punctuation_tags))
            tags = [UNKNOWN_TAG if place in words else tag for place, tag in enumerate(sentence.tags)]
            sentence = Sentence(sentence.words, tags)
        return replace(
            flat,
            tree=flat_tree(sentence) if "tree" in outputs else None,
            heads=[0, *[1] * (len(flat) - 1)] if "heads" in outputs else None,
            tags=[UNKNOWN_TAG] * len(flat) if outputs == ("tags",) else None,
        )


def _distinct(parses: Iterable[Parse]) -> list[Parse]:
    firsts: dict[Sentence, Parse] = {}
    return [each for each in parses if firsts.setdefault(each.sentence, each) is each]
