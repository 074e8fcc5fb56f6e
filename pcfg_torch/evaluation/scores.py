"""What all scorers share: their types, their arithmetic and their printed form."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pcfg_torch.corpus.escapes import printable
from pcfg_torch.corpus.sentence import Sentence

Pair = tuple[Sentence, Sentence]  # gold, predicted
Scores = dict[str, Any]  # numbers, but `label_recall` maps each label to one
Item = tuple[str, int, int]  # a label with a bracket's start and end, or with a word's place and its head


class Match(NamedTuple):
    """One sentence's gold items that were found (under the labels ``right_as``) or missed, and those in excess."""

    words: Sequence[str]
    length: int
    right: list[Item]
    right_as: list[str]
    missed: list[Item]
    extra: list[Item]
    right_tags: int = 0

    @classmethod
    def of(cls, words: Sequence[str], gold: Sequence[Item], predicted: Sequence[Item]) -> "Match":
        """The match of items that count only if equal."""
        both = set(gold) & set(predicted)
        right = [item for item in gold if item in both]
        missed, extra = ([item for item in side if item not in both] for side in (gold, predicted))
        return cls(words, len(words), right, [item[0] for item in right], missed, extra)

    def crosses(self, start: int, end: int) -> bool:
        """Whether a span overlaps a gold bracket that neither holds it nor lies within it."""
        return any(left < start < right < end or start < left < end < right for _, left, right in self.missed)


_EVALB_NAMES = {
    "sentences": "Number of sentence",
    "error_sentences": "Number of Error sentence",
    "skipped_sentences": "Number of Skip  sentence",
    "valid_sentences": "Number of Valid sentence",
    "recall": "Bracketing Recall",
    "precision": "Bracketing Precision",
    "f1": "Bracketing FMeasure",
    "complete_match": "Complete match",
    "average_crossing": "Average crossing",
    "no_crossing": "No crossing",
    "two_or_less_crossing": "2 or less crossing",
    "tag_accuracy": "Tagging accuracy",
}


def percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def recall_by_label(matches: Iterable[Match]) -> dict[str, tuple[int, float]]:
    """Each gold label's count and recall, commonest first."""
    right: Counter[str] = Counter()
    gold: Counter[str] = Counter()
    for match in matches:
        right.update(label for label, _, _ in match.right)
        gold.update(label for label, _, _ in match.right + match.missed)
    labels = sorted(filter(None, gold), key=lambda label: (-gold[label], label))
    return {label: (gold[label], percent(right[label], gold[label])) for label in labels}


def format_scores(scores: Scores) -> str:
    """One figure a line; EVALB's scores as the summary that EVALB prints."""
    if "cutoff_length" not in scores:
        figures = {key.replace("_", " "): value for key, value in scores.items() if key != "label_recall"}
        figures |= {f"recall of {printable(k)}": value for k, value in scores.get("label_recall", {}).items()}
        return "\n".join(_line(*figure) for figure in figures.items())
    names = {key: name for key, name in _EVALB_NAMES.items() if key in scores}
    blocks = [
        "\n".join([f"-- {title} --", *(_line(name, scores[key + suffix]) for key, name in names.items())])
        for title, suffix in (("All", ""), (f"len<={scores['cutoff_length']}", "_short"))
    ]
    shown = {"cutoff_length", *_EVALB_NAMES, *(key + "_short" for key in _EVALB_NAMES)}
    if others := {key: value for key, value in scores.items() if key not in shown}:
        blocks.append(format_scores(others))
    return "\n\n".join(blocks)


def format_table(rows: Sequence[dict[str, Any]]) -> str:
    """Rows under their keys, with numbers to the right."""
    columns = []
    for key, first in rows[0].items() if rows else ():
        digits = 4 if key == "p_value" else 2
        cells = [
            f"{row[key]:.{digits}f}" if isinstance(first, float) else printable(str(row[key])) for row in rows
        ]
        cells.insert(0, key.replace("_", " "))
        width, pad = max(map(len, cells)), str.ljust if isinstance(first, str) else str.rjust
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)) or "none"


def _line(name: str, value: float) -> str:
    return f"{name:<26}= {value:6d}" if isinstance(value, int) else f"{name:<26}= {value:6.2f}"
