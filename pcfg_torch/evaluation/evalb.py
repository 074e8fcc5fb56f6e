"""Labelled brackets as Sekine and Collins's EVALB scores them, and its parameter files."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from typing import Any

from pcfg_torch.corpus.escapes import plain_brackets, split_tokens
from pcfg_torch.corpus.punctuation import OTHER_TAGS, PENN_PUNCTUATION, real_words
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import read_lines
from pcfg_torch.corpus.tree import ROOT_LABELS, TOP
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation.scores import Item, Match, Pair, Scores, harmonic_mean, percent
from pcfg_torch.spelling import suggestion

_log = logging.getLogger(__name__)

_NUMBERS = {"MAX_ERROR": "max_errors", "CUTOFF_LEN": "cutoff_length", "LABELED": "labelled", "DEBUG": None}
_LABELS = {
    "DELETE_LABEL": "delete_labels",
    "DELETE_LABEL_FOR_LENGTH": "delete_labels_for_length",
    "QUOTE_LABEL": "quote_labels",
}
_PAIRS = {"EQ_LABEL": "equal_labels", "EQ_WORD": "equal_words"}


@dataclass(frozen=True)
class EvalbParameters:
    """The contents of a ``.prm`` file."""

    labelled: bool = True
    cutoff_length: int = 40
    max_errors: int | None = None
    delete_labels: frozenset[str] = frozenset()
    delete_labels_for_length: frozenset[str] = frozenset()
    quote_labels: frozenset[str] = frozenset()
    equal_labels: frozenset[tuple[str, str]] = frozenset()
    equal_words: frozenset[tuple[str, str]] = frozenset()
    top_labels: frozenset[str] = frozenset()  # taken for TOP, but only at the top: S1 may also be a phrase

    @classmethod
    def read(cls, path: str | os.PathLike[str], encoding: str = "utf-8") -> "EvalbParameters":
        settings: dict[str, Any] = defaultdict(frozenset)
        for number, line in enumerate(read_lines(path, encoding), 1):
            key, *values = split_tokens(line) or ["#"]
            if key.startswith("#"):
                continue
            if key in _NUMBERS and len(values) == 1 and re.fullmatch(r"\d{1,9}", values[0]):
                if name := _NUMBERS[key]:
                    settings[name] = int(values[0]) != 0 if key == "LABELED" else int(values[0])
            elif key in _LABELS and len(values) == 1:
                settings[_LABELS[key]] |= {values[0]}
            elif key in _PAIRS and len(values) == 2:
                settings[_PAIRS[key]] |= {tuple(values)}
            elif key in _NUMBERS | _LABELS | _PAIRS:
                wanted = (
                    "a whole number" if key in _NUMBERS else "one label" if key in _LABELS else "two values"
                )
                raise InputError(f"{key} takes {wanted}", path, number)
            else:
                hint = suggestion(key.upper(), [*_NUMBERS, *_LABELS, *_PAIRS])
                raise InputError(f"{key[:40]!r} is not an EVALB parameter.{hint}", path, number)
        if not settings:
            raise InputError("holds no EVALB parameters", path)
        return cls(**settings)

    def same_label(self, first: str, second: str) -> bool:
        return _equal(first, second, self.equal_labels)

    def deleted_labels(self) -> frozenset[str]:
        """The labels to delete, with those declared equal to them."""
        equal = (pair for pair in self.equal_labels if not self.delete_labels.isdisjoint(pair))
        return self.delete_labels.union(*equal)


# COLLINS.prm, except that other top labels go like TOP and that no number of errors stops the scoring.
COLLINS = EvalbParameters(
    delete_labels=frozenset({TOP, "ROOT", "-NONE-", ",", ":", "``", "''", "."}),
    delete_labels_for_length=frozenset({"-NONE-"}),
    equal_labels=frozenset({("ADVP", "PRT")}),
    top_labels=ROOT_LABELS | {"Root", "root", "Top", "top"},
)
_WORDS_TO_EVALB = {*PENN_PUNCTUATION, "HYPH", "NFP"}  # English tags that go only if the parameters say so


def _equal(first: str, second: str, pairs: frozenset[tuple[str, str]]) -> bool:
    return first == second or (first, second) in pairs or (second, first) in pairs


def score_evalb(
    pairs: Iterable[Pair],
    parameters: EvalbParameters = COLLINS,
    gold_punctuation: Sequence[str] | None = None,
) -> Scores:
    """EVALB's summary; the keys that end in ``_short`` are for sentences up to the cutoff length.

    A sentence with no predicted tree is skipped, and one whose words differ is an error: both are counted and
    left out of the other figures.
    """
    totals: Counter[str] = Counter()
    short: Counter[str] = Counter()
    first_error = None
    for gold, predicted in pairs:
        try:
            counts = _counts(match_brackets(gold, predicted, parameters, gold_punctuation))
        except InputError as error:
            counts, first_error = {"errors": 1}, first_error or error
        totals.update(counts, sentences=1)
        if _length(gold, parameters) <= parameters.cutoff_length:
            short.update(counts, sentences=1)
        if first_error and parameters.max_errors is not None and totals["errors"] > parameters.max_errors:
            raise InputError(f"{first_error}; more than MAX_ERROR ({parameters.max_errors}) sentences differ")
    if first_error and not totals["valid"]:
        raise InputError(
            f"{first_error}; no sentence can be scored. Check that the files belong together; "
            "if only their tags differ give --gold-punctuation, and for induced trees an unlabelled protocol, "
            "such as klein2004"
        )
    if first_error:
        _log.warning(
            "Sentences left out as their words differ from gold's: %d (the first: %s)%s",
            totals["errors"],
            first_error,
            "; if only their tags differ, give --gold-punctuation" * (gold_punctuation is None),
        )
    short_scores = {f"{key}_short": value for key, value in _summary(short).items()}
    return _summary(totals) | {"cutoff_length": parameters.cutoff_length} | short_scores


def _summary(totals: Counter[str]) -> Scores:
    precision = percent(totals["matched"], totals["predicted"])
    recall = percent(totals["matched"], totals["gold"])
    valid = totals["valid"]
    return {
        "sentences": totals["sentences"],
        "error_sentences": totals["errors"],
        "skipped_sentences": totals["skipped"],
        "valid_sentences": valid,
        "recall": recall,
        "precision": precision,
        "f1": harmonic_mean(precision, recall),
        "complete_match": percent(totals["complete"], valid),
        "average_crossing": totals["crossing"] / max(valid, 1),
        "no_crossing": percent(totals["no_crossing"], valid),
        "two_or_less_crossing": percent(totals["few_crossing"], valid),
        "tag_accuracy": percent(totals["right_tags"], totals["words"]),
    }


def _length(gold: Sentence, parameters: EvalbParameters) -> int:
    return len(gold) - sum(tag in parameters.delete_labels_for_length for tag in gold.tags or ())


def _counts(match: Match | None) -> dict[str, int]:
    if match is None:
        return {"skipped": 1}
    crossing = sum(match.crosses(start, end) for _, start, end in match.extra)
    return {
        "valid": 1,
        "gold": len(match.right) + len(match.missed),
        "predicted": len(match.right) + len(match.extra),
        "matched": len(match.right),
        "complete": not (match.missed or match.extra),
        "crossing": crossing,
        "no_crossing": crossing == 0,
        "few_crossing": crossing <= 2,
        "words": len(match.words),
        "right_tags": match.right_tags,
    }


def match_brackets(
    gold: Sentence,
    predicted: Sentence,
    parameters: EvalbParameters,
    gold_punctuation: Sequence[str] | None = None,
) -> Match | None:
    """None for a sentence that EVALB skips. Given punctuation tags, both trees lose the words that gold does."""
    if predicted.tree is None:
        return None
    deleted = parameters.deleted_labels()
    tagged = [sentence.tree.tagged_words() if sentence.tree else [] for sentence in (gold, predicted)]
    keep = [[tag not in deleted for _, tag in side] for side in tagged]
    if gold_punctuation is not None:
        keep = _kept_by_gold(gold, tagged, deleted, gold_punctuation)
    elif sum(keep[0]) != sum(keep[1]):
        _keep_quotes(tagged, keep, parameters.quote_labels)
    gold_words, words = (
        [pair for pair, kept in zip(side, flags, strict=True) if kept]
        for side, flags in zip(tagged, keep, strict=True)
    )
    if not words:
        return None
    if len(gold_words) != len(words):
        raise predicted.error(f"{len(words)} words without punctuation, where gold has {len(gold_words)}")
    right_tags = 0
    for (gold_word, gold_tag), (word, tag) in zip(gold_words, words, strict=True):
        if not _equal(plain_brackets(gold_word), plain_brackets(word), parameters.equal_words):
            raise predicted.error(f"the word {word!r} stands where gold has {gold_word!r}")
        right_tags += parameters.same_label(gold_tag, tag)

    match = Match([word for word, _ in gold_words], _length(gold, parameters), [], [], [], [], right_tags)
    unmatched = defaultdict(list)
    for label, start, end in _brackets(predicted, keep[1], deleted, parameters.top_labels):
        unmatched[start, end].append(label)
    for bracket in _brackets(gold, keep[0], deleted, parameters.top_labels):
        labels = unmatched[bracket[1:]]
        for label in labels:
            if not parameters.labelled or parameters.same_label(bracket[0], label):
                labels.remove(label)
                match.right.append(bracket)
                match.right_as.append(label)
                break
        else:
            match.missed.append(bracket)
    match.extra.extend((label, *span) for span, labels in unmatched.items() for label in labels)
    return match


def _kept_by_gold(
    gold: Sentence,
    tagged: list[list[tuple[str, str]]],
    deleted: frozenset[str],
    punctuation_tags: Sequence[str],
) -> list[list[bool]]:
    """The prediction may hold gold's punctuation or not, and each side may have empty elements of its own."""
    real, usual = set(real_words(gold, punctuation_tags)), OTHER_TAGS in punctuation_tags
    keep = [
        (index in real or tag in _WORDS_TO_EVALB) and tag not in deleted if usual else index in real
        for index, (_, tag) in enumerate(tagged[0])
    ]
    is_word = [[tag != "-NONE-" or tag not in deleted for _, tag in side] for side in tagged]
    keep = [kept and word for kept, word in zip(keep, is_word[0], strict=True)]
    if sum(is_word[0]) != sum(is_word[1]):
        return [keep, is_word[1]]
    flags = compress(keep, is_word[0])
    return [keep, [word and next(flags) for word in is_word[1]]]


def _keep_quotes(tagged: list[list[tuple[str, str]]], keep: list[list[bool]], labels: frozenset[str]) -> None:
    """Keep a quotation mark on both sides where one side tags it as a word, such as a possessive."""
    gold, predicted = (
        [index for index, (word, tag) in enumerate(side) if word in ("'", '"', "/") and tag in labels]
        for side in tagged
    )
    if len(gold) == len(predicted):
        for first, second in zip(gold, predicted, strict=True):
            keep[0][first] = keep[1][second] = keep[0][first] or keep[1][second]


def _brackets(
    sentence: Sentence, keep: list[bool], deleted: frozenset[str], tops: frozenset[str]
) -> list[Item]:
    position = list(accumulate(keep, initial=0))
    brackets = []
    for index, (full_label, start, end) in enumerate(sentence.tree.spans() if sentence.tree else []):
        is_top = not full_label or (index == 0 and full_label in tops)
        label = TOP if is_top else re.split("[-=]", full_label)[0]
        if position[start] < position[end] and label not in deleted:
            brackets.append((label, position[start], position[end]))
    return brackets
