"""Looking behind a score: by label, by length, at the commonest errors, and against another system's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pcfg_torch.corpus.punctuation import PUNCTUATION_TAGS
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation.evalb import EvalbParameters, match_brackets
from pcfg_torch.evaluation.protocols import (
    Protocol,
    align,
    as_predicted,
    pair_up,
    resolve_protocol,
    shared_annotations,
)
from pcfg_torch.evaluation.scores import Match, Pair, harmonic_mean, percent, recall_by_label
from pcfg_torch.evaluation.unlabelled import UNLABELLED
from pcfg_torch.evaluation.words import match_arcs, match_tags

Row = dict[str, Any]

_EXAMPLE_WORDS = 6


@dataclass(frozen=True)
class Analysis:
    """What one system got right and wrong in each sentence. `analyze` makes one.

    ``matches`` has None for a sentence that the protocol leaves out.
    """

    annotation: str
    protocol: str | EvalbParameters
    matches: Sequence[Match | None]

    @property
    def measure(self) -> str:
        """The key of `evaluate`'s result that `by_length` and `compare` report."""
        return {"tree": "f1", "heads": "directed", "tags": "tag_accuracy"}[self.annotation]

    def by_label(self) -> list[Row]:
        """Precision, recall and F1 of each label, commonest first. Without predicted labels, only recall."""
        matches = [match for match in self.matches if match]
        recalled = recall_by_label(matches)
        right_as = Counter(label for match in matches for label in match.right_as)
        predicted = right_as + Counter(label for match in matches for label, _, _ in match.extra)
        labelled = any(predicted.keys())
        rows = []
        for label in [*recalled, *sorted(filter(None, predicted.keys() - recalled.keys()))]:
            gold, recall = recalled.get(label, (0, 0.0))
            precision = percent(right_as[label], predicted[label])
            row = {"predicted": predicted[label], "precision": precision} if labelled else {}
            f1 = {"f1": harmonic_mean(precision, recall)} if labelled else {}
            rows.append({"label": label, "gold": gold, **row, "recall": recall, **f1})
        return rows

    def by_length(self, step: int = 10) -> list[Row]:
        """The score of the sentences of 1 to ``step`` words, and so on."""
        groups = defaultdict(list)
        for match in filter(None, self.matches):
            groups[max(match.length - 1, 0) // step].append(self._terms(match))
        return [
            {
                "length": f"{group * step + 1}-{(group + 1) * step}",
                "sentences": len(terms),
                self.measure: self._score([sum(column) for column in zip(*terms, strict=True)]),
            }
            for group, terms in sorted(groups.items())
        ]

    def errors(self, count: int = 10) -> list[Row]:
        """The commonest errors, each with its first example.

        A bracket is ``missing``, ``extra``, ``crossing`` (extra, and across a gold one) or ``mislabelled``.
        """
        counts: Counter[tuple[str, str, str]] = Counter()
        examples: dict[tuple[str, str, str], Row] = {}
        for number, match in enumerate(self.matches, 1):
            for *error, start, end in self._errors(match) if match else ():
                key = (error[0], error[1], error[2])
                counts[key] += 1
                if key not in examples and match:
                    examples[key] = {"sentence": number, "example": _shortened(match.words[start:end])}
        return [
            {"count": times, "error": key[0], "gold": key[1], "predicted": key[2], **examples[key]}
            for key, times in counts.most_common(count)
        ]

    def compare(self, other: "Analysis", samples: int = 10_000, seed: int = 0) -> Row:
        """A paired bootstrap over sentences (Efron and Tibshirani 1993).

        ``low`` and ``high`` bound the middle 95% of the resampled differences. ``p_value`` is two-sided: how
        often one lies as far from the observed difference as that does from zero.
        """
        import numpy as np

        size = len(self.matches)
        if (self.annotation, self.protocol, size) != (other.annotation, other.protocol, len(other.matches)):
            raise InputError("the two systems must give the same annotation of the same sentences")
        if samples < 1:
            raise InputError(f"the bootstrap needs at least 1 sample, not {samples}")
        terms = np.array([[self._terms(match) for match in each.matches] for each in (self, other)], float)
        first, second = map(self._score, terms.sum(1).tolist())
        generator = np.random.default_rng(seed)
        differences = np.empty(samples)
        for sample in range(samples):
            ours, theirs = (np.bincount(generator.integers(size, size=size), minlength=size) @ terms).tolist()
            differences[sample] = self._score(ours) - self._score(theirs)
        observed = first - second
        as_far = int((abs(differences - observed) >= abs(observed) - 1e-9).sum())  # with ties
        low, high = np.percentile(differences, [2.5, 97.5]).tolist()
        return {
            self.measure: first,
            f"other_{self.measure}": second,
            "difference": observed,
            "low": low,
            "high": high,
            "p_value": (as_far + 1) / (samples + 1),
            "samples": samples,
        }

    def _terms(self, match: Match | None) -> tuple[float, float, float, float]:
        """What a sentence adds to the numerators and denominators of precision and of recall."""
        if match is None:
            return 0, 0, 0, 0
        if self.annotation == "tree" and isinstance(self.protocol, str):
            return UNLABELLED[self.protocol].terms(match)
        right = len(match.right)
        if self.annotation == "tree":
            return right, right + len(match.extra), right, right + len(match.missed)
        if self.annotation == "heads":  # a head counts whatever its label
            right += len({item[1:] for item in match.missed} & {item[1:] for item in match.extra})
        return right, match.length, right, match.length

    @staticmethod
    def _score(sums: Sequence[float]) -> float:
        return harmonic_mean(percent(sums[0], sums[1]), percent(sums[2], sums[3]))

    def _errors(self, match: Match) -> Iterable[tuple[str, str, str, int, int]]:
        """Kind, gold label, predicted label, and the words' start and end."""
        place = (lambda item: item[1:]) if self.annotation == "tree" else (lambda item: item[1:2])
        extra = {key: list(items) for key, items in groupby(sorted(match.extra, key=place), place)}
        for item in match.missed:
            label, start, end = item
            others = extra.get(place(item))
            other = others.pop() if others else None
            kind = "missing" if other is None else "mislabelled" if other[1:] == item[1:] else "wrong head"
            end = end if self.annotation == "tree" else start + 1
            yield kind, label, other[0] if other else "", start, end
        for label, start, end in (item for items in extra.values() for item in items):
            yield "crossing" if match.crosses(start, end) else "extra", "", label, start, end


def _shortened(words: Sequence[str]) -> str:
    half = _EXAMPLE_WORDS // 2
    return " ".join(words if len(words) <= _EXAMPLE_WORDS else [*words[:half], "...", *words[-half:]])


def analyze(
    gold: Iterable[Sentence],
    predicted: Iterable[Sentence],
    protocol: Protocol = "labelled",
    *,
    punctuation_tags: Sequence[str] = PUNCTUATION_TAGS,
    gold_punctuation: bool = False,
) -> Analysis:
    """Compare trees, or else heads, or else tags, exactly as `evaluate` does."""
    resolved, pairs = resolve_protocol(protocol), pair_up(list(gold), list(predicted))
    annotation = shared_annotations(pairs)[0]
    if annotation == "tree" and isinstance(resolved, EvalbParameters):
        marks = punctuation_tags if gold_punctuation else None
        outcomes = match_brackets([as_predicted(*pair) for pair in pairs if pair[0].tree], resolved, marks)
        return Analysis(
            annotation, resolved, [next(outcomes).match if each.tree else None for each, _ in pairs]
        )

    def match(pair: Pair) -> Match | None:
        if getattr(pair[0], annotation) is None:
            return None
        if annotation == "tags":
            return match_tags(*align(*pair, punctuation_tags, keep_punctuation=True))
        if annotation == "heads":
            return match_arcs(*align(*pair, punctuation_tags))
        return UNLABELLED[str(resolved)].match(*align(*pair, punctuation_tags))

    return Analysis(annotation, resolved, list(map(match, pairs)))
