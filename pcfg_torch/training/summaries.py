"""Results as Markdown tables."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

# The scores worth a column, in order.
MEASURES = (
    "precision",
    "recall",
    "f1",
    "corpus_f1",
    "directed",
    "undirected",
    "labelled",
    "tag_accuracy",
    "many_to_one",
    "perplexity",
    "perplexity_with_end",
    "perplexity_of_rest",
    "rest",
)


def measure(scores: Mapping[str, Any], key: str) -> float:
    """Files hold what is not finite as null: an infinite perplexity, unless sentences were only too long to score."""
    if scores[key] is not None:
        return scores[key]
    return math.nan if scores.get("unscored") == scores.get("too_long", 0) > 0 else math.inf


def format_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Keys are columns, padded to line up; a missing cell is blank."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """A run's likelihood, and its scores beside the baselines."""
    rows = []
    for split in ("dev", "test"):
        if split in metrics:
            for name, scores in {"model": metrics[split], **metrics["baselines"][split]}.items():
                measures = {key: measure(scores, key) for key in MEASURES if key in scores}
                rows.append({f"{metrics['protocol']}": f"{split}: {name.replace('_', ' ')}", **measures})
    train = metrics["train"]
    text = f"trained on {train['sentences']:,} sentences for {train.get('epochs', 0)} epoch(s)"
    if (loss := train.get("loss")) is not None:
        likelihood = train.get("log_likelihood")
        text += ":" if likelihood is None else f": log-likelihood {likelihood:,.1f},"
        text += (
            f" loss {loss:.4f} a word" if likelihood is None or "nll" in train else f" {loss:.4f} nats a word"
        )
        if skipped := train.get("skipped"):
            text += f", without the {skipped:,} that have no parse"
    if speed := metrics.get("words_per_second"):
        paths = f" (path: {', '.join(metrics['paths']['train'])})" if metrics["paths"]["train"] else ""
        text += f"\n{speed:,.0f} words a second on {metrics['device']}{paths}"
    for split in ("dev", "test"):
        if files := metrics.get("files", {}).get(split):
            counts = metrics["data"][split]
            origin = "held out of" if counts.get("held_out") else "from"
            named = (
                " and ".join(files) if len(files) < 3 else f"{len(files)} files, {files[0]} to {files[-1]}"
            )
            text += f"\n{split}: {counts['sentences']:,} sentence(s) {origin} {named}"
        if unscored := metrics.get(split, {}).get("unscored"):
            text += f"\n{split}: {unscored:,} sentence(s) have no probability, or are too long to score"
    return f"{text}\n\n{format_table(rows)}" if rows else text


def _cell(value: Any) -> str:
    text = "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
    return " ".join(text.split()).replace("|", r"\|")
