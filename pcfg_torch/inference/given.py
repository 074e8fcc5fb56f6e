"""Brackets that a user gives with a sentence, and which of them a model cannot have together."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from pcfg_torch.base_model import Model
from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.cleaning import clean_annotation, clean_words
from pcfg_torch.corpus.formats.partial import as_partial
from pcfg_torch.corpus.known import FREE, UNLABELLED, Known, Span, read_partial
from pcfg_torch.errors import InputError

_log = logging.getLogger(__name__)

_SHOWN_WORDS = 6


class BracketReader:
    """Cleans a sentence for a model, and turns its tree into what is `known` of it."""

    def __init__(self, model: Model) -> None:
        if "tree" not in model.outputs:
            raise InputError("this model gives no brackets, so it cannot be held to any")
        self.model, self.phrases = model, model.phrase_labels()
        self._strangers: set[str] = set()

    def __call__(self, sentence: Sentence) -> Sentence:
        cleaning = self.model.cleaning
        sentence = clean_annotation(as_partial(sentence), cleaning)
        if sentence.tree is not None:
            known, tags = read_partial(sentence.tree, self.phrases)
            own: Sequence[str] | None = tags if set(tags) != {FREE} else None
            own = sentence.tags if self.model.settings.reads_tags and sentence.tags else own
            sentence = replace(sentence, tree=None, tags=own, known=known)
            self._warn_of_strangers(sentence, known)
        return replace(clean_words(sentence, cleaning), cleaning=cleaning)

    def _warn_of_strangers(self, sentence: Sentence, known: Known) -> None:
        """An induced grammar knows no label, so there it goes without saying."""
        for label, _, _ in known.brackets if "tree" in self.model.settings.supervision else ():
            if label and label not in self.phrases and label not in self._strangers:
                self._strangers.add(label)
                message = (
                    f"the model has no phrase {label!r}, so only the place of that bracket steers the parse"
                )
                _log.warning("%s", sentence.error(message))


def with_tags_as_brackets(sentence: Sentence) -> Sentence:
    """For a model whose only tags are its symbols: those that it has steer it, and all are written into its tree."""
    known = Known.of_tags(sentence.tags)
    return replace(sentence, tree=None, known=known) if known else sentence


def conflict(sentence: Sentence, parses: Callable[[Sentence], bool], tags: bool) -> str | None:
    """Names a set of constraints that leaves no parse, though any fewer would. None if they are not to blame."""
    brackets = list(sentence.known.brackets) if sentence.known else []
    tagged = Known.of_tags(sentence.tags).brackets if tags else ()
    given = [(span, False) for span in brackets] + [(span, True) for span in tagged]

    def hold(chosen: list[tuple[Span, bool]]) -> bool:
        by_place = {start: tag or FREE for (tag, start, _), is_tag in chosen if is_tag}
        own = [by_place.get(place, FREE) for place in range(len(sentence))] if by_place else None
        known = Known([span for span, is_tag in chosen if not is_tag])
        return parses(replace(sentence, tags=own if tags else sentence.tags, known=known))

    if not given or hold(given) or not hold([]):
        return None
    for each in list(given):
        if not hold(fewer := [other for other in given if other is not each]):
            given = fewer
    named = [_spelt(sentence, *span) for span, _ in given]
    return f"no tree of the model has {' together with '.join(named)}"


def _spelt(sentence: Sentence, label: str | None, start: int, end: int) -> str:
    words = list(sentence.words[start:end])
    words = words if len(words) <= _SHOWN_WORDS else [*words[:3], "...", *words[-2:]]
    return f"({label or UNLABELLED} {' '.join(words)})"
