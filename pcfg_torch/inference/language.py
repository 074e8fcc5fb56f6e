"""A model as a language model, over streams of sentences: next words and surprisal."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.base_model import Model, model_input
from pcfg_torch.corpus import Sentence
from pcfg_torch.inference import _WINDOW, SentenceLike, _cleaned
from pcfg_torch.inference.runner import Failures, Runner
from pcfg_torch.language.model import LanguageModel


class _End(str):
    """Tells a sentence's end from the word that is spelt like it."""


END = _End("</s>")

_log = logging.getLogger(__name__)

_NAMED = 5  # Sentences that get a warning for an impossible word.


class Prediction(NamedTuple):
    """What the model made of one word, or of a sentence's end. Sentences and positions count from 1.

    Attributes:
        read_as: the model's own word, tag or class for it; empty if the model has none.
        unknown: whether the model does not know the word itself.
        log_prefix: the natural log of the probability of a sentence starting with the words up to this one.
        surprisal: in bits.
        entropy: in bits, of the next word given those before this one.
        top: the likeliest words in this one's place, with their probabilities.
    """

    sentence: int
    position: int
    word: str
    read_as: str
    unknown: bool
    log_prefix: float
    surprisal: float
    entropy: float
    top: Sequence[tuple[str, float]] = ()

    @property
    def end(self) -> bool:
        """Whether this row is the sentence's end. Its word is then `END`, the very object."""
        return isinstance(self.word, _End)


def next_words(
    model: Model, sentences: Iterable[SentenceLike], *, max_length: int | None = None, window: int = _WINDOW
) -> Iterator[Float[Tensor, "n+1 V+1"]]:
    """For each sentence, log-probabilities after each number of words: of `model.vocabulary.tokens`, then the end.

    The n words are those left by the model's cleaning. Rows after an impossible word are all `-inf`.
    For padded batches and gradients, use `model.language_model()`. The arguments are those of `parse`.
    """
    stream = _Stream(model, sentences, max_length, window)

    def rows(sentence: Sentence, found: Tensor | MemoryError) -> Tensor:
        if isinstance(found, MemoryError):
            raise sentence.error(f"the sentence has too many words ({len(sentence)}): {found}")
        return found

    return (rows(*pair) for pair in stream)


def surprisal(
    model: Model,
    sentences: Iterable[SentenceLike],
    *,
    top: int = 0,
    max_length: int | None = None,
    window: int = _WINDOW,
) -> Iterator[Prediction]:
    """A row for each word that the model's cleaning keeps, and one for each sentence's end.

    A sentence that is too long gets a warning and no rows. One with no words gets a row if the model allows it.
    """
    return _predictions(_Stream(model, sentences, max_length, window), top)


class _Stream:
    """Cleaned sentences with their next words. A window holds only preterminals, as words take far more room."""

    def __init__(
        self, model: Model, sentences: Iterable[SentenceLike], max_length: int | None, window: int
    ) -> None:
        self.model, self.sentences = model, _cleaned(model, sentences)
        self.runner = Runner(model, False, max_length or sys.maxsize, window, Failures())
        with torch.no_grad():
            self.language: LanguageModel = model.language_model()
            self.first = self.language.start().next_words[None]

    def __iter__(self) -> Iterator[tuple[Sentence, Tensor | MemoryError]]:
        for sentence, found in self.runner.stream(
            self.sentences, self._next_preterminals, self.language.footprint
        ):
            if not sentence.words:
                found = self.first.clone()
            elif isinstance(found, Tensor):
                with torch.no_grad():
                    found = self.language.words_after(found)
            yield sentence, found

    def tokens(self, sentence: Sentence) -> Sequence[str]:
        return model_input(sentence, self.model.settings) if sentence.words else ()

    def _next_preterminals(self, sentences: Sequence[Sentence]) -> list[Tensor]:
        found = self.language.prefixes(*self.language.encode([self.tokens(each) for each in sentences]))
        return [rows[: len(each) + 1] for rows, each in zip(found.next_preterminals, sentences, strict=True)]


def _predictions(stream: _Stream, top: int) -> Iterator[Prediction]:
    language, impossible = stream.language, 0
    names, end = [*language.words, END], len(language.words)
    for number, (sentence, logs) in enumerate(stream, 1):
        if isinstance(logs, MemoryError) or not (sentence.words or language.empty > -math.inf):
            continue
        tokens = language.read(stream.tokens(sentence)) if sentence.words else []
        seen = logs[range(len(logs)), [*tokens, end]].tolist()
        probabilities = logs.exp()
        entropies = (torch.special.entr(probabilities).sum(1).clamp(min=0) / math.log(2) + 0.0).tolist()
        likeliest = zip(*(each.tolist() for each in probabilities.topk(min(top, len(names)))), strict=True)
        original, log_prefix = sentence.original or sentence, 0.0
        places = [*(range(len(sentence)) if sentence.kept is None else sentence.kept), len(original)]
        for place, token, log, entropy, best in zip(
            places, [*tokens, None], seen, entropies, likeliest, strict=True
        ):
            word, log = END if token is None else original.words[place], -math.inf if token == end else log
            if log == -math.inf < log_prefix and (impossible := impossible + 1) <= _NAMED:
                event = "end" if token is None else f"go on with {word!r}"
                cause = ", which the model lacks" * (token == end)
                _log.warning(
                    "%s",
                    sentence.error(f"sentence {number} cannot {event}{cause}: the surprisal is infinite"),
                )
            log_prefix += log
            yield Prediction(
                number,
                place + 1,
                word,
                END if token is None else "" if token == end else names[token],
                token == end or token in language.unknown,
                log_prefix,
                max(0.0, -log / math.log(2)),
                entropy,
                [
                    (names[index], probability)
                    for probability, index in zip(*best, strict=True)
                    if probability
                ],
            )
    if impossible > _NAMED:
        _log.warning("%s", f"{impossible:,} sentences have a word or an end of infinite surprisal")
