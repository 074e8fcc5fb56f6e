"""Scores with one decision a word: heads and tags."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import fsum, log

from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.evaluation.scores import Item, Match, Pair, Scores, harmonic_mean, percent


def score_dependencies(pairs: Iterable[Pair]) -> Scores:
    """Directed and undirected accuracy, the root's arc included. A sentence with no heads has none right.

    Where both sides name their relations, ``labelled`` counts the words whose head and relation are right.
    """
    sentences = words = directed = reversed_arcs = labelled = 0
    has_labels = False
    for gold, predicted in pairs:
        sentences += 1
        words += len(gold)
        gold_heads = gold.heads or ()
        for word, (gold_head, head) in enumerate(zip(gold_heads, predicted.heads or (), strict=False), 1):
            directed += head == gold_head
            reversed_arcs += head > 0 and gold_heads[head - 1] == word
        if gold.relations and predicted.relations:
            has_labels = True
            labelled += len(match_arcs(gold, predicted).right)
    return {
        "sentences": sentences,
        "directed": percent(directed, words),
        "undirected": percent(directed + reversed_arcs, words),
    } | ({"labelled": percent(labelled, words)} if has_labels else {})


def match_arcs(gold: Sentence, predicted: Sentence) -> Match:
    """A prediction with no relations is given gold's, so that only its heads count."""

    def arcs(heads: Sequence[int] | None, labels: Sequence[str] | None) -> list[Item]:
        return [(labels[word] if labels else "", word, head) for word, head in enumerate(heads or ())]

    labels = predicted.relations if gold.relations and predicted.relations else None
    match = Match.of(
        gold.words, arcs(gold.heads, gold.relations), arcs(predicted.heads, labels or gold.relations)
    )
    if labels:
        return match
    return match._replace(right_as=[""] * len(match.right), extra=[("", *arc[1:]) for arc in match.extra])


def match_tags(gold: Sentence, predicted: Sentence) -> Match:
    sides = gold.tags or (), predicted.tags or (predicted.tree.tags() if predicted.tree else ())
    return Match.of(gold.words, *([(tag, word, 0) for word, tag in enumerate(tags)] for tags in sides))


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
