"""Parsing and scoring streams of sentences: in input order, in bounded memory, one result a sentence."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch

from pcfg_torch.base_model import model_input
from pcfg_torch.corpus import Sentence, batch_by_length, clean, flat_tree, restore
from pcfg_torch.corpus.restoring import UNKNOWN_TAG
from pcfg_torch.errors import InputError
from pcfg_torch.models import Model
from pcfg_torch.spelling import suggestion

SentenceLike = Sentence | str | Sequence[str]

_log = logging.getLogger(__name__)

_WINDOW = 1024  # Sentences read ahead, to be batched by length.
# The first few failures get a warning each, then only those with a new cause; the rest are just counted.
_NAMED, _CAUSES = 5, 100


@dataclass
class Failures:
    """How many of the sentences so far had no parse, or were too long to try."""

    sentences: int = 0
    no_parse: int = 0
    too_long: int = 0


def parse(
    model: Model,
    sentences: Iterable[SentenceLike],
    *,
    decoder: str | None = None,
    given_tags: bool = False,
    max_length: int | None = None,
    window: int = _WINDOW,
    failures: Failures | None = None,
) -> Iterator[Sentence]:
    """Each sentence with the model's tree, heads or tags, and every input word as it was spelt.

    A sentence that has no parse, or is too long, gets a flat structure and a counted warning.

    Args:
        sentences: `Sentence`s, lists of words, or strings of words between spaces.
        decoder: one of `model.decoders`; by default the one that the model's config chose.
        given_tags: hold a model of words to the input's tags.
        max_length: the longest sentence to try, in place of `model.max_length`.
        window: how many sentences to read ahead; 1 answers each as it comes.
        failures: filled in as parsing goes.
    """
    runner = Runner(model, given_tags, max_length, window, failures or Failures())
    pairs = runner.parse(_cleaned(model, sentences), choose_decoder(model, decoder))
    return (restore(sentence, predicted) for sentence, predicted in pairs)


def score(
    model: Model,
    sentences: Iterable[SentenceLike],
    *,
    given_tags: bool = False,
    max_length: int | None = None,
    window: int = _WINDOW,
    failures: Failures | None = None,
) -> Iterator[float]:
    """Each sentence's log-probability: `-inf` with no parse, `nan` if too long. See `parse`."""
    runner = Runner(model, given_tags, max_length, window, failures or Failures())
    return runner.score(_cleaned(model, sentences))


def span_marginals(model: Model, sentence: SentenceLike) -> tuple[Sequence[str], torch.Tensor]:
    """The words that the model reads after its cleaning, and their span marginals `[n + 1, n + 1]`."""
    if "tree" not in model.outputs:
        raise InputError("this model gives no trees, so it has no span marginals")
    runner = Runner(model, False, None, 1, Failures(), warn=False)
    ((cleaned, found),) = runner.stream(_cleaned(model, [sentence]), model.span_marginals)
    if not isinstance(found, torch.Tensor):
        raise cleaned.error(f"the sentence has no span marginals: {found or 'it has no words to parse'}")
    if not found.any():
        cause = model.why_no_parse(visible(cleaned, ["tags"])) or "the model gives it no probability"
        _log.warning("%s", cleaned.error(f"the sentence has no parse, so its marginals are zero: {cause}"))
    return cleaned.words, found.cpu()


def choose_decoder(model: Model | type[Model], decoder: str | None) -> str:
    decoder = decoder or getattr(model, "default_decoder", None) or model.decoders[0]
    if decoder not in model.decoders:
        raise InputError(
            f"this model has no decoder {decoder!r}.{suggestion(decoder, model.decoders)} "
            f"It has {', '.join(model.decoders)}."
        )
    return decoder


def visible(sentence: Sentence, annotations: Collection[str]) -> Sentence:
    """The sentence with no annotation but what is named, so that a model cannot see the rest."""
    kept = {name: getattr(sentence, name) for name in annotations}
    return Sentence(sentence.words, **kept, id=sentence.id, file=sentence.file, line=sentence.line)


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

    def parse(self, sentences: Iterable[Sentence], decoder: str) -> Iterator[tuple[Sentence, Sentence]]:
        for sentence, result in self.stream(sentences, lambda batch: self.model.parse(batch, decoder)):
            yield sentence, result if isinstance(result, Sentence) else self._flat(sentence)
        self._summarize("got flat structures")

    def score(self, sentences: Iterable[Sentence]) -> Iterator[float]:
        def scores(batch: Sequence[Sentence]) -> list[float | None]:
            return [None if value == -math.inf else value for value in self.model.score(batch).tolist()]

        for _, result in self.stream(sentences, scores):
            yield -math.inf if result is None else math.nan if isinstance(result, MemoryError) else result
        self._summarize("scored -inf (no parse) or nan (too long)")

    def stream(
        self, sentences: Iterable[Sentence], run: Callable[[Sequence[Sentence]], Iterable[Any]]
    ) -> Iterator[tuple[Sentence, Any]]:
        """Each sentence with its result: None for no parse, and a `MemoryError` if it was too long."""
        limit, stream = self.max_length or self.model.max_length, iter(sentences)
        too_long = MemoryError(f"it is over the limit of {limit}; see --max-length (training.length_limit)")
        while True:
            chunk, error = self._read_window(stream)
            results: list[Any] = [too_long if len(sentence) > limit else None for sentence, _ in chunk]
            tried = [index for index, (sentence, _) in enumerate(chunk) if 0 < len(sentence) <= limit]
            for group in batch_by_length([len(chunk[index][0]) for index in tried], self.model.batch_cells):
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
        annotations = ["tags"] if self.given_tags or self.model.settings.reads_tags else []
        chunk = []
        try:
            for sentence in islice(stream, self.window):
                if sentence.words:
                    model_input(sentence, self.model.settings)
                    if self.given_tags and sentence.tags is None:
                        raise sentence.error("tags were to be given, but this sentence has none")
                chunk.append((sentence, visible(sentence, annotations)))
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
        cause = str(result or self.model.why_no_parse(sentence) or "")
        if failures.no_parse + failures.too_long <= _NAMED or cause not in self._causes:
            self._causes.add(cause)
            problem = "has no parse" if result is None else f"has too many words ({len(sentence)})"
            message = f"sentence {failures.sentences} {problem}" + (f": {cause}" if cause else "")
            _log.warning("%s", sentence.error(message))

    def _summarize(self, outcome: str) -> None:
        failures = self.failures
        if self.warn and (count := failures.no_parse + failures.too_long):
            causes = f"{failures.no_parse:,} with no parse, {failures.too_long:,} too long"
            _log.warning("%s", f"{count:,} of {failures.sentences:,} sentences {outcome}: {causes}")

    def _flat(self, sentence: Sentence) -> Sentence:
        outputs, flat = self.model.outputs, Sentence(sentence.words)
        if not sentence.words:
            return flat
        return replace(
            flat,
            tree=flat_tree(sentence) if "tree" in outputs else None,
            heads=[0, *[1] * (len(flat) - 1)] if "heads" in outputs else None,
            tags=[UNKNOWN_TAG] * len(flat) if outputs == ("tags",) else None,
        )


def _cleaned(model: Model, sentences: Iterable[SentenceLike]) -> Iterator[Sentence]:
    if isinstance(sentences, str | Sentence):
        raise TypeError("expected several sentences; put a single one in a list")
    return (clean(as_sentence(each), model.cleaning) for each in sentences)


def as_sentence(sentence: SentenceLike) -> Sentence:
    if isinstance(sentence, Sentence):
        return sentence
    return Sentence(sentence.split() if isinstance(sentence, str) else sentence)
