"""Labelled brackets as Sekine and Collins's EVALB scores them, and its parameter files."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from pcfg_torch.corpus.escapes import plain_brackets, split_tokens
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import read_lines
from pcfg_torch.corpus.tree import TOP
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation.scores import Pair, Scores, harmonic_mean, percent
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


# COLLINS.prm, except that ROOT is deleted like TOP and that no number of errors stops the scoring.
COLLINS = EvalbParameters(
    delete_labels=frozenset({TOP, "ROOT", "-NONE-", ",", ":", "``", "''", "."}),
    delete_labels_for_length=frozenset({"-NONE-"}),
    equal_labels=frozenset({("ADVP", "PRT")}),
)


def _equal(first: str, second: str, pairs: frozenset[tuple[str, str]]) -> bool:
    return first == second or (first, second) in pairs or (second, first) in pairs


def score_evalb(pairs: Iterable[Pair], parameters: EvalbParameters = COLLINS) -> Scores:
    """EVALB's summary; the keys that end in ``_short`` are for sentences up to the cutoff length.

    A sentence with no predicted tree is skipped, and one whose words differ is an error: both are counted and
    left out of the other figures.
    """
    totals: Counter[str] = Counter()
    short: Counter[str] = Counter()
    first_error = None
    for gold, predicted in pairs:
        try:
            counts = _compare(gold, predicted, parameters)
        except InputError as error:
            counts, first_error = {"errors": 1}, first_error or error
        totals.update(counts, sentences=1)
        length = sum(tag not in parameters.delete_labels_for_length for tag in gold.tags or ())
        if length <= parameters.cutoff_length:
            short.update(counts, sentences=1)
        if first_error and parameters.max_errors is not None and totals["errors"] > parameters.max_errors:
            raise InputError(f"{first_error}; more than MAX_ERROR ({parameters.max_errors}) sentences differ")
    if first_error and not totals["valid"]:
        raise InputError(
            f"{first_error}; no sentence can be scored. Check that the files belong together; "
            "for induced trees choose an unlabelled protocol, such as klein2004"
        )
    if first_error:
        _log.warning(
            "Sentences left out as their words differ from gold's: %d (the first: %s)",
            totals["errors"],
            first_error,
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


def _compare(gold: Sentence, predicted: Sentence, parameters: EvalbParameters) -> dict[str, int]:
    if predicted.tree is None:
        return {"skipped": 1}
    deleted = parameters.deleted_labels()
    tagged = [sentence.tree.tagged_words() if sentence.tree else [] for sentence in (gold, predicted)]
    keep = [[tag not in deleted for _, tag in side] for side in tagged]
    if sum(keep[0]) != sum(keep[1]):
        _keep_quotes(tagged, keep, parameters.quote_labels)
    gold_words, words = (
        [pair for pair, kept in zip(side, flags, strict=True) if kept]
        for side, flags in zip(tagged, keep, strict=True)
    )
    if not words:
        return {"skipped": 1}
    if len(gold_words) != len(words):
        raise predicted.error(f"{len(words)} words without punctuation, where gold has {len(gold_words)}")
    right_tags = 0
    for (gold_word, gold_tag), (word, tag) in zip(gold_words, words, strict=True):
        if not _equal(plain_brackets(gold_word), plain_brackets(word), parameters.equal_words):
            raise predicted.error(f"the word {word!r} stands where gold has {gold_word!r}")
        right_tags += parameters.same_label(gold_tag, tag)

    gold_brackets, brackets = _brackets(gold, keep[0], deleted), _brackets(predicted, keep[1], deleted)
    gold_count, count = (sum(map(len, side.values())) for side in (gold_brackets, brackets))
    matched = sum(
        _matches(labels, brackets.get(span, []), parameters) for span, labels in gold_brackets.items()
    )
    crossing = sum(
        len(labels)
        for (start, end), labels in brackets.items()
        if (start, end) not in gold_brackets
        and any(left < start < right < end or start < left < end < right for left, right in gold_brackets)
    )
    return {
        "valid": 1,
        "gold": gold_count,
        "predicted": count,
        "matched": matched,
        "complete": gold_count == count == matched,
        "crossing": crossing,
        "no_crossing": crossing == 0,
        "few_crossing": crossing <= 2,
        "words": len(words),
        "right_tags": right_tags,
    }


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
    sentence: Sentence, keep: list[bool], deleted: frozenset[str]
) -> dict[tuple[int, int], list[str]]:
    position = list(accumulate(keep, initial=0))
    brackets = defaultdict(list)
    for full_label, start, end in sentence.tree.spans() if sentence.tree else []:
        label = re.split("[-=]", full_label)[0] if full_label else TOP
        if position[start] < position[end] and label not in deleted:
            brackets[position[start], position[end]].append(label)
    return brackets


def _matches(gold_labels: list[str], labels: list[str], parameters: EvalbParameters) -> int:
    """How many of one span's gold labels find a predicted label of their own."""
    unmatched = list(labels)
    for gold_label in gold_labels:
        for label in unmatched:
            if not parameters.labelled or parameters.same_label(gold_label, label):
                unmatched.remove(label)
                break
    return len(labels) - len(unmatched)
