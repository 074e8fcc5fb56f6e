"""Parsers that know no grammar, to set beside those that do."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import exp, lgamma

from pcfg_torch.corpus.cleaning import select
from pcfg_torch.corpus.punctuation import PUNCTUATION_TAGS, real_words
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.evaluation.evalb import EvalbParameters
from pcfg_torch.evaluation.protocols import Protocol, evaluate, resolve_protocol
from pcfg_torch.evaluation.scores import Scores

LABEL = "X"


def _binary_tree(sentence: Sentence, split: Callable[[int, int], int]) -> Tree:
    """The tree that divides each span at ``split(start, end)``."""
    tags = sentence.tags or [LABEL] * len(sentence)
    built: list[Tree] = []
    stack: list[tuple[int, int] | None] = [(0, len(sentence))]  # None joins the last two subtrees
    while stack:
        span = stack.pop()
        if span is None:
            built[-2:] = [Tree(LABEL, built[-2:])]
        elif span[1] - span[0] == 1:
            built.append(Tree(tags[span[0]], sentence.words[span[0]]))
        else:
            middle = split(*span)
            stack += [None, (middle, span[1]), (span[0], middle)]
    return built[0]


def left_branching(sentence: Sentence) -> Tree:
    return _binary_tree(sentence, lambda _, end: end - 1)


def right_branching(sentence: Sentence) -> Tree:
    return _binary_tree(sentence, lambda start, _: start + 1)


def random_tree(sentence: Sentence, generator: random.Random) -> Tree:
    """A tree drawn uniformly from all binary trees over the words."""
    # The log of the number of binary trees over n words, a Catalan number.
    log_trees = [0.0] + [lgamma(2 * n - 1) - lgamma(n) - lgamma(n + 1) for n in range(1, len(sentence) + 1)]

    def split(start: int, end: int) -> int:
        middles = range(start + 1, end)
        shares = [exp(log_trees[m - start] + log_trees[end - m] - log_trees[end - start]) for m in middles]
        return generator.choices(middles, shares)[0]

    return _binary_tree(sentence, split)


def binarized_gold(sentence: Sentence) -> Tree:
    """A binary tree that holds every gold span: no binary tree scores higher."""
    if sentence.tree is None:
        raise sentence.error("the binary upper bound needs a gold tree")
    ends: dict[int, list[int]] = {}
    for _, start, end in sentence.tree.spans():
        ends.setdefault(start, []).append(end)
    return _binary_tree(
        sentence, lambda start, end: max((e for e in ends.get(start, ()) if e < end), default=start + 1)
    )


def next_word_heads(sentence: Sentence) -> list[int]:
    return [*range(2, len(sentence) + 1), 0]


def previous_word_heads(sentence: Sentence) -> list[int]:
    return list(range(len(sentence)))


def baselines(
    gold: Iterable[Sentence],
    protocol: Protocol = "klein2004",
    seed: int = 0,
    *,
    punctuation_tags: Sequence[str] = PUNCTUATION_TAGS,
) -> dict[str, Scores]:
    """The scores of each baseline that the gold annotation can judge.

    Trees: ``left_branching``, ``right_branching``, ``random`` and ``upper_bound``; as they have no labels,
    EVALB scores them unlabelled. Heads: ``next_word_head`` and ``previous_word_head``.
    """
    protocol = resolve_protocol(protocol)
    gold = list(gold)
    unscored = punctuation_tags
    if isinstance(protocol, EvalbParameters):
        protocol = replace(protocol, labelled=False)
        unscored = tuple(protocol.delete_labels)
    generator = random.Random(seed)
    parsers: dict[str, Callable[[Sentence], Tree]] = {
        "left_branching": left_branching,
        "right_branching": right_branching,
        "random": lambda sentence: random_tree(sentence, generator),
        "upper_bound": binarized_gold,
    }
    results = {}
    if trees := _without(unscored, [sentence for sentence in gold if sentence.tree]):
        for name, parse in parsers.items():
            predicted = [Sentence(sentence.words, tree=parse(sentence)) for sentence in trees]
            results[name] = evaluate(
                trees, predicted, protocol, annotations=["tree"], punctuation_tags=unscored
            )
    if headed := _without(
        punctuation_tags, [replace(sentence, tree=None) for sentence in gold if sentence.heads]
    ):
        for name, attach in (
            ("next_word_head", next_word_heads),
            ("previous_word_head", previous_word_heads),
        ):
            predicted = [Sentence(sentence.words, heads=attach(sentence)) for sentence in headed]
            results[name] = evaluate(
                headed, predicted, annotations=["heads"], punctuation_tags=punctuation_tags
            )
    return results


def _without(tags: Sequence[str], sentences: list[Sentence]) -> list[Sentence]:
    return [select(sentence, kept) for sentence in sentences if (kept := real_words(sentence, tags))]
