"""Unlabelled brackets, by the protocols of the grammar-induction literature. Punctuation is already gone."""

from collections.abc import Callable, Iterable, Iterator
from math import fsum

from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.evaluation.scores import Match, Pair, Scores, harmonic_mean, percent


def _spans(sentence: Sentence) -> dict[tuple[int, int], str]:
    """Distinct spans of two words or more, with their lowest labels. A sentence with no tree counts as a flat one."""
    spans = sentence.tree.spans() if sentence.tree else [("", 0, len(sentence))]
    return {(start, end): label for label, start, end in spans if end - start > 1}


def match_spans(gold: Sentence, predicted: Sentence, whole: bool) -> Match | None:
    """Without the ``whole`` sentence's span, one of fewer than three words has none to score."""
    if not whole and len(gold) < 3:
        return None
    gold_spans, spans = _spans(gold), _spans(predicted)
    for side in () if whole else (gold_spans, spans):
        side.pop((0, len(gold)), None)
    right = [(label, *span) for span, label in gold_spans.items() if span in spans]
    missed = [(label, *span) for span, label in gold_spans.items() if span not in spans]
    extra = [("", *span) for span in spans if span not in gold_spans]
    return Match(gold.words, len(gold), right, [""] * len(right), missed, extra)


def sentence_scores(match: Match) -> tuple[float, float]:
    """One sentence's precision and recall."""
    right = len(match.right)
    if not right and not match.missed:
        return 0.0 if match.extra else 100.0, 100.0
    return percent(right, right + len(match.extra)), percent(right, right + len(match.missed))


def _scores(sentences: int, precision: float, recall: float, f1: float | None = None) -> Scores:
    f1 = harmonic_mean(precision, recall) if f1 is None else f1
    return {"sentences": sentences, "precision": precision, "recall": recall, "f1": f1}


def klein2004(pairs: Iterable[Pair]) -> Scores:
    """Klein and Manning (2004): the whole-sentence span counts, and counts are pooled over the corpus."""
    matches = [match for pair in pairs if (match := match_spans(*pair, whole=True))]
    right = sum(len(match.right) for match in matches)
    extra, missed = sum(len(match.extra) for match in matches), sum(len(match.missed) for match in matches)
    return _scores(len(matches), percent(right, right + extra), percent(right, right + missed))


def klein2002(pairs: Iterable[Pair]) -> Scores:
    """Klein and Manning (2002): no whole-sentence span; F1 of the mean precision and the mean recall."""
    rows = list(_per_sentence(pairs))
    return _scores(len(rows), _mean([row[0] for row in rows]), _mean([row[1] for row in rows]))


def kim2019(pairs: Iterable[Pair]) -> Scores:
    """Kim, Dyer and Rush (2019): no whole-sentence span; the mean of the sentences' F1."""
    rows = list(_per_sentence(pairs))
    f1 = _mean([harmonic_mean(*row) for row in rows])
    return _scores(len(rows), _mean([row[0] for row in rows]), _mean([row[1] for row in rows]), f1)


def _per_sentence(pairs: Iterable[Pair]) -> Iterator[tuple[float, float]]:
    return (sentence_scores(match) for pair in pairs if (match := match_spans(*pair, whole=False)))


def _mean(values: list[float]) -> float:
    return fsum(values) / max(len(values), 1)


UNLABELLED: dict[str, Callable[[Iterable[Pair]], Scores]] = {
    "klein2002": klein2002,
    "klein2004": klein2004,
    "kim2019": kim2019,
}
