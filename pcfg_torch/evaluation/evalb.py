"""Labelled brackets as Sekine and Collins's EVALB scores them, and its parameter files."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from typing import Any, Literal, NamedTuple

from pcfg_torch.corpus.escapes import plain_brackets, split_tokens
from pcfg_torch.corpus.punctuation import OTHER_TAGS, PENN_PUNCTUATION, real_words
from pcfg_torch.corpus.restoring import UNKNOWN_TAG
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import read_lines
from pcfg_torch.corpus.tree import ROOT_LABELS, TOP, Tree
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
_DEFAULT_MAX_ERRORS = 10
_LAPSES = 0.1  # the share of a tagged treebank's trees that may have a word with no tag

Keep = list[int]  # how often each word of a tree counts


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
    counts_failures: bool = False  # where EVALB leaves a sentence out, its gold brackets are missed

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
        return cls(**{"max_errors": _DEFAULT_MAX_ERRORS, **settings})

    def same_label(self, first: str, second: str) -> bool:
        return _equal(first, second, self.equal_labels)

    def deleted_labels(self) -> frozenset[str]:
        """The labels of the phrases to delete, with those declared equal to them."""
        equal = (pair for pair in self.equal_labels if not self.delete_labels.isdisjoint(pair))
        return self.delete_labels.union(*equal)


# COLLINS.prm, except that other top labels go like TOP and that no number of errors stops the scoring.
COLLINS = EvalbParameters(
    delete_labels=frozenset({TOP, "ROOT", "-NONE-", ",", ":", "``", "''", "."}),
    delete_labels_for_length=frozenset({"-NONE-"}),
    equal_labels=frozenset({("ADVP", "PRT")}),
    top_labels=ROOT_LABELS | {"Root", "root", "Top", "top"},
)
LABELLED = {"labelled": replace(COLLINS, counts_failures=True), "evalb": COLLINS}
_WORDS_TO_EVALB = {*PENN_PUNCTUATION, "HYPH", "NFP"}  # English tags that go only if the parameters say so


def _equal(first: str, second: str, pairs: frozenset[tuple[str, str]]) -> bool:
    return first == second or (first, second) in pairs or (second, first) in pairs


class Outcome(NamedTuple):
    """``match`` is None for a sentence that is left out; ``error`` says how its words differ from gold's."""

    status: Literal["valid", "skipped", "errors"]
    match: Match | None
    error: InputError | None = None


def score_evalb(
    pairs: Sequence[Pair],
    parameters: EvalbParameters = COLLINS,
    gold_punctuation: Sequence[str] | None = None,
) -> Scores:
    """EVALB's summary; the keys that end in ``_short`` are for sentences up to the cutoff length."""
    totals: Counter[str] = Counter()
    short: Counter[str] = Counter()
    first_error = None
    for (gold, _), outcome in zip(pairs, match_brackets(pairs, parameters, gold_punctuation), strict=True):
        counts, first_error = _counts(outcome), first_error or outcome.error
        totals.update(counts)
        if _length(gold, parameters) <= parameters.cutoff_length:
            short.update(counts)
        # EVALB lets one more pass than MAX_ERROR says.
        if parameters.max_errors is not None and totals["errors"] > parameters.max_errors + 1:
            raise InputError(
                f"{first_error}; {totals['errors']} sentences differ, "
                f"where MAX_ERROR ({parameters.max_errors}) stops EVALB"
            )
    by_own_tags = gold_punctuation is None and not parameters.counts_failures
    hint = "; if only their tags differ, give --gold-punctuation" * by_own_tags
    if first_error and not totals["valid"]:
        raise InputError(
            f"{first_error}; no sentence can be scored. Check that the files belong together{hint}; "
            "for induced trees give an unlabelled protocol, such as klein2004"
        )
    if first_error:
        _log.warning(
            "Sentences %s as their words differ from gold's: %d (the first: %s)%s",
            "counted as failed" if parameters.counts_failures else "left out",
            totals["errors"],
            first_error,
            hint,
        )
    short_scores = {f"{key}_short": value for key, value in _summary(short).items()}
    scores = _summary(totals) | {"cutoff_length": parameters.cutoff_length} | short_scores
    if not _have_tags([gold.tree for gold, _ in pairs if gold.tree]):
        del scores["tag_accuracy"], scores["tag_accuracy_short"]
    return scores


def _summary(totals: Counter[str]) -> Scores:
    precision = percent(totals["matched"], totals["predicted"])
    recall = percent(totals["matched"], totals["gold"])
    valid, scored = totals["valid"], totals["scored"]
    return {
        "sentences": totals["sentences"],
        "error_sentences": totals["errors"],
        "skipped_sentences": totals["skipped"],
        "valid_sentences": valid,
        "recall": recall,
        "precision": precision,
        "f1": harmonic_mean(precision, recall),
        "complete_match": percent(totals["complete"], scored),
        "average_crossing": totals["crossing"] / max(valid, 1),
        "no_crossing": percent(totals["no_crossing"], scored),
        "two_or_less_crossing": percent(totals["few_crossing"], scored),
        "tag_accuracy": percent(totals["right_tags"], totals["words"]),
    }


def _length(gold: Sentence, parameters: EvalbParameters) -> int:
    return len(gold) - sum(tag in parameters.delete_labels_for_length for tag in gold.tags or ())


def _counts(outcome: Outcome) -> dict[str, int]:
    counts, match = {"sentences": 1, outcome.status: 1}, outcome.match
    if match is None:
        return counts
    valid = outcome.status == "valid"
    crossing = sum(match.crosses(start, end) for _, start, end in match.extra)
    return counts | {
        "scored": 1,
        "gold": len(match.right) + len(match.missed),
        "predicted": len(match.right) + len(match.extra),
        "matched": len(match.right),
        "complete": valid and not (match.missed or match.extra),
        "crossing": crossing,
        "no_crossing": valid and crossing == 0,
        "few_crossing": valid and crossing <= 2,
        "words": len(match.words),
        "right_tags": match.right_tags,
    }


def match_brackets(
    pairs: Sequence[Pair], parameters: EvalbParameters, gold_punctuation: Sequence[str] | None = None
) -> Iterator[Outcome]:
    """Each pair's outcome. Given punctuation tags, both trees lose the words that gold does."""
    is_tag = _tag_labels([gold.tree for gold, _ in pairs if gold.tree])
    is_tag |= dict.fromkeys(parameters.delete_labels, True)
    for gold, predicted in pairs:
        sides = _Side.of(gold, is_tag), _Side.of(predicted, is_tag)
        keep = [[int(tag not in parameters.delete_labels) for tag in side.tags] for side in sides]
        if gold_punctuation is not None:
            keep = _by_gold(sides, _gold_words(gold, sides[0], parameters, gold_punctuation), parameters)
        elif sum(keep[1]) not in (0, sum(keep[0])):
            _keep_quotes(sides, keep, parameters)
        difference = _difference(sides, keep, parameters)
        if difference and parameters.counts_failures:
            by_gold = _by_gold(sides, keep[0], parameters)
            if not _difference(sides, by_gold, parameters):
                keep, difference = by_gold, None
        if any(keep[1]) and not difference:
            yield Outcome("valid", _match(sides, keep, _length(gold, parameters), parameters))
            continue
        failure = None
        if parameters.counts_failures and any(keep[0]):
            missed = sides[0].brackets(keep[0], parameters)
            failure = Match(_kept(sides[0].words, keep[0]), _length(gold, parameters), [], [], missed, [])
        if any(keep[1]):
            yield Outcome("errors", failure, predicted.error(str(difference)))
        else:
            yield Outcome("skipped", failure)


def _have_tags(trees: Sequence[Tree]) -> bool:
    """The corpus decides, since a tree of one-word phrases looks tagged, and a treebank may have lapses."""
    return sum(not tree.leaves()[2] for tree in trees) <= _LAPSES * len(trees)


def _tag_labels(trees: Sequence[Tree]) -> dict[str, bool]:
    """Whether the gold trees' labels are tags where they stand over one word."""
    nodes = [node for tree in trees for node in tree.subtrees()]
    over_one_word = {node.label for node in nodes if node.is_preterminal}
    if _have_tags(trees):
        return dict.fromkeys(over_one_word, True)
    return dict.fromkeys(over_one_word | ({node.label for node in nodes} - {UNKNOWN_TAG}), False)


class _Side(NamedTuple):
    """One tree's words, their tags ("" for a word with none), and its phrases, parents first."""

    words: Sequence[str]
    tags: Sequence[str]
    phrases: Sequence[Item]

    @classmethod
    def of(cls, sentence: Sentence, is_tag: Mapping[str, bool]) -> "_Side":
        if sentence.tree is None:
            return cls((), (), ())
        words, _, all_tagged = sentence.tree.leaves()
        tags, phrases = [""] * len(words), []
        for node, span in zip(sentence.tree.subtrees(), sentence.tree.spans(preterminals=True), strict=True):
            if node.is_preterminal and is_tag.get(node.label, all_tagged):
                tags[span[1]] = node.label
            else:
                phrases.append(span)
        return cls(words, tags, phrases)

    def brackets(self, keep: Keep, parameters: EvalbParameters) -> list[Item]:
        position, deleted = list(accumulate(keep, initial=0)), parameters.deleted_labels()
        brackets = []
        for index, (full_label, start, end) in enumerate(self.phrases):
            is_top = full_label in parameters.top_labels and (index == 0 or not full_label)
            label = TOP if is_top else re.split("[-=]", full_label)[0]
            if position[start] < position[end] and label not in deleted:
                brackets.append((label, position[start], position[end]))
        return brackets


def _kept(column: Sequence[str], keep: Keep) -> list[str]:
    return [entry for entry, times in zip(column, keep, strict=True) for _ in range(times)]


def _difference(sides: Sequence[_Side], keep: list[Keep], parameters: EvalbParameters) -> str | None:
    gold_words, words = (_kept(side.words, kept) for side, kept in zip(sides, keep, strict=True))
    if len(gold_words) != len(words):
        return f"{len(words)} words without punctuation, where gold has {len(gold_words)}"
    for gold_word, word in zip(gold_words, words, strict=True):
        if not _equal(plain_brackets(gold_word), plain_brackets(word), parameters.equal_words):
            return f"the word {word!r} stands where gold has {gold_word!r}"
    return None


def _match(sides: Sequence[_Side], keep: list[Keep], length: int, parameters: EvalbParameters) -> Match:
    gold, predicted = sides
    tags = zip(_kept(gold.tags, keep[0]), _kept(predicted.tags, keep[1]), strict=True)
    right_tags = sum(parameters.same_label(*pair) for pair in tags if pair[0])
    match = Match(_kept(gold.words, keep[0]), length, [], [], [], [], right_tags)
    unmatched = defaultdict(list)
    for label, start, end in predicted.brackets(keep[1], parameters):
        unmatched[start, end].append(label)
    for bracket in gold.brackets(keep[0], parameters):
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


def _gold_words(
    gold: Sentence, side: _Side, parameters: EvalbParameters, punctuation_tags: Sequence[str]
) -> Keep:
    real, usual = set(real_words(gold, punctuation_tags)), OTHER_TAGS in punctuation_tags
    return [
        (index in real or tag in _WORDS_TO_EVALB) and tag not in parameters.delete_labels
        if usual
        else index in real
        for index, tag in enumerate(side.tags)
    ]


def _by_gold(sides: Sequence[_Side], keep: Keep, parameters: EvalbParameters) -> list[Keep]:
    """The prediction may hold gold's punctuation or not, and each side may have empty elements of its own."""
    empty = parameters.delete_labels & {"-NONE-"}
    is_word: list[Keep] = [[tag not in empty for tag in side.tags] for side in sides]
    keep = [kept and word for kept, word in zip(keep, is_word[0], strict=True)]
    if sum(is_word[0]) != sum(is_word[1]):
        return [keep, is_word[1]]
    flags = compress(keep, is_word[0])
    return [keep, [word and next(flags) for word in is_word[1]]]


def _keep_quotes(sides: Sequence[_Side], keep: list[Keep], parameters: EvalbParameters) -> None:
    """Put back a quotation mark where the other tree has one as a word, such as a possessive, in its place.

    As in EVALB, a mark that was put back moves on by one place, where it may be put back once more.
    """
    quotes = [  # each one's index in the tree, and its place among the words that are kept
        {
            index: place
            for index, (word, tag, place) in enumerate(
                zip(side.words, side.tags, accumulate(kept, initial=0), strict=False)
            )
            if word in ("'", '"', "/") and tag in parameters.quote_labels
        }
        for side, kept in zip(sides, keep, strict=True)
    ]
    for predicted, place in quotes[1].items():
        for gold in quotes[0]:
            pair = gold, predicted
            deleted = [sides[side].tags[pair[side]] in parameters.delete_labels for side in (0, 1)]
            if quotes[0][gold] == place and deleted[0] != deleted[1]:
                side = deleted.index(True)
                keep[side][pair[side]] += 1
                for index in quotes[side]:
                    quotes[side][index] += index >= pair[side]
