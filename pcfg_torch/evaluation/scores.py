"""What all scorers share: their types, their arithmetic and their printed form."""

from pcfg_torch.corpus.sentence import Sentence

Pair = tuple[Sentence, Sentence]  # gold, predicted
Scores = dict[str, float]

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


def format_scores(scores: Scores) -> str:
    """One figure a line; EVALB's scores as the summary that EVALB prints."""
    if "cutoff_length" not in scores:
        return "\n".join(_line(key.replace("_", " "), value) for key, value in scores.items())
    blocks = [
        "\n".join(
            [f"-- {title} --", *(_line(name, scores[key + suffix]) for key, name in _EVALB_NAMES.items())]
        )
        for title, suffix in (("All", ""), (f"len<={scores['cutoff_length']}", "_short"))
    ]
    shown = {"cutoff_length", *_EVALB_NAMES, *(key + "_short" for key in _EVALB_NAMES)}
    if others := {key: value for key, value in scores.items() if key not in shown}:
        blocks.append(format_scores(others))
    return "\n\n".join(blocks)


def _line(name: str, value: float) -> str:
    return f"{name:<26}= {value:6d}" if isinstance(value, int) else f"{name:<26}= {value:6.2f}"
