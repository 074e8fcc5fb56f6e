"""Scores with one decision a word: heads and tags."""

from collections import Counter
from collections.abc import Iterable
from math import fsum, log

from pcfg_torch.evaluation.scores import Pair, Scores, harmonic_mean, percent


def score_dependencies(pairs: Iterable[Pair]) -> Scores:
    """Directed and undirected accuracy, the root's arc included. A sentence with no heads has none right."""
    sentences = words = directed = reversed_arcs = 0
    for gold, predicted in pairs:
        sentences += 1
        words += len(gold)
        gold_heads = gold.heads or ()
        for word, (gold_head, head) in enumerate(zip(gold_heads, predicted.heads or (), strict=False), 1):
            directed += head == gold_head
            reversed_arcs += head > 0 and gold_heads[head - 1] == word
    return {
        "sentences": sentences,
        "directed": percent(directed, words),
        "undirected": percent(directed + reversed_arcs, words),
    }


def score_tags(pairs: Iterable[Pair]) -> Scores:
    """Accuracy and, for induced classes, many-to-one accuracy and V-measure."""
    joint: Counter[tuple[str, str]] = Counter()
    sentences = words = 0
    for gold, predicted in pairs:
        sentences += 1
        words += len(gold)
        predicted_tags = predicted.tags or (predicted.tree.tags() if predicted.tree else ())
        joint.update(zip(gold.tags or (), predicted_tags, strict=False))
    tags: Counter[str] = Counter()
    classes: Counter[str] = Counter()
    best: Counter[str] = Counter()
    for (tag, name), count in joint.items():
        tags[tag] += count
        classes[name] += count
        best[name] = max(best[name], count)
    entropies = _entropy(tags.values()), _entropy(classes.values())
    information = max(sum(entropies) - _entropy(joint.values()), 0.0)
    return {
        "sentences": sentences,
        "tag_accuracy": percent(sum(joint[tag, tag] for tag in tags), words),
        "many_to_one": percent(best.total(), words),
        "v_measure": harmonic_mean(
            *(percent(information, entropy) if entropy else 100.0 for entropy in entropies)
        ),
    }


def _entropy(counts: Iterable[int]) -> float:
    counts = list(counts)
    total = sum(counts)
    return -fsum(count / total * log(count / total) for count in counts)
