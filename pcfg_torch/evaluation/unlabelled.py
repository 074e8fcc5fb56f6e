"""Unlabelled brackets, by the protocols of the grammar-induction literature. Punctuation is already gone."""

from collections.abc import Callable, Iterable, Iterator
from math import fsum

from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.evaluation.scores import Pair, Scores, harmonic_mean, percent


def _spans(sentence: Sentence) -> set[tuple[int, int]]:
    """Distinct spans of two words or more. A sentence with no tree counts as a flat one."""
    spans = sentence.tree.spans() if sentence.tree else [("", 0, len(sentence))]
    return {(start, end) for _, start, end in spans if end - start > 1}


def _scores(sentences: int, precision: float, recall: float, f1: float | None = None) -> Scores:
    f1 = harmonic_mean(precision, recall) if f1 is None else f1
    return {"sentences": sentences, "precision": precision, "recall": recall, "f1": f1}


def klein2004(pairs: Iterable[Pair]) -> Scores:
    """Klein and Manning (2004): the whole-sentence span counts, and counts are pooled over the corpus."""
    sentences = matched = gold_count = predicted_count = 0
    for gold, predicted in pairs:
        gold_spans, spans = _spans(gold), _spans(predicted)
        sentences += 1
        matched += len(gold_spans & spans)
        gold_count += len(gold_spans)
        predicted_count += len(spans)
    return _scores(sentences, percent(matched, predicted_count), percent(matched, gold_count))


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
    """Precision and recall of each sentence of three words or more; shorter ones have no span to score."""
    for gold, predicted in pairs:
        if len(gold) > 2:
            gold_spans, spans = (_spans(side) - {(0, len(gold))} for side in (gold, predicted))
            matched = len(gold_spans & spans)
            if gold_spans:
                yield percent(matched, len(spans)), percent(matched, len(gold_spans))
            else:
                yield 0.0 if spans else 100.0, 100.0


def _mean(values: list[float]) -> float:
    return fsum(values) / max(len(values), 1)


UNLABELLED: dict[str, Callable[[Iterable[Pair]], Scores]] = {
    "klein2002": klein2002,
    "klein2004": klein2004,
    "kim2019": kim2019,
}
