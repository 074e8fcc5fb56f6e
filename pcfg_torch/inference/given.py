"""Brackets that a user gives with a sentence, and which of them a model cannot have together."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from pcfg_torch.base_model import Model
from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.corpus.cleaning import clean_annotation, clean_words
from pcfg_torch.corpus.known import FREE, UNLABELLED, Known, Span, read_partial
from pcfg_torch.errors import InputError

_log = logging.getLogger(__name__)

_opens_bracket = re.compile(r"\([^\s()]").match
_SHOWN_WORDS = 6


def with_inline_tree(sentence: Sentence) -> Sentence:
    """Text with some brackets among its words, `I saw (NP the man)`, as a tree."""
    if sentence.tree is not None or not any(map(_opens_bracket, sentence.words)):
        return sentence
    try:
        tree = Tree.parse(f"({UNLABELLED} {' '.join(sentence.words)})")
    except InputError:
        raise sentence.error(
            "cannot read the given brackets; balance them, and spell ( as a word -LRB-"
        ) from None
    return replace(sentence, words=tree.words(), tags=None, tree=tree, offsets=None)


class BracketReader:
    """Cleans a sentence for a model, and turns its tree into what is `known` of it."""

    def __init__(self, model: Model) -> None:
        if "tree" not in model.outputs:
            raise InputError("this model gives no brackets, so it cannot be held to any")
        self.model, self.phrases = model, model.phrase_labels()
        self._strangers: set[str] = set()

    def __call__(self, sentence: Sentence) -> Sentence:
        cleaning = self.model.cleaning
        sentence = clean_annotation(with_inline_tree(sentence), cleaning)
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


def conflict(sentence: Sentence, parses: Callable[[Sentence], bool], tags: bool) -> str | None:
    """Names a set of constraints that leaves no parse, though any fewer would. None if they are not to blame."""
    brackets = list(sentence.known.brackets) if sentence.known else []
    tagged = [(tag, i, i + 1) for i, tag in enumerate(sentence.tags or ()) if tags and tag != FREE]
    given = [(span, False) for span in brackets] + [(span, True) for span in tagged]

    def hold(chosen: list[tuple[Span, bool]]) -> bool:
        by_place = {start: tag or FREE for (tag, start, _), is_tag in chosen if is_tag}
        own = [by_place.get(place, FREE) for place in range(len(sentence))] if by_place else None
        known = Known([span for span, is_tag in chosen if not is_tag])
        return parses(replace(sentence, tags=own if tags else sentence.tags, known=known))

    if not given or not hold([]):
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
