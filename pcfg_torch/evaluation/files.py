"""Scoring one file against another."""

import os
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from pcfg_torch.corpus.cleaning import Cleaning
from pcfg_torch.corpus.punctuation import PUNCTUATION_TAGS
from pcfg_torch.corpus.reading import read
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import Source, read_lines
from pcfg_torch.corpus.tree import MAX_DEPTH, TOP, Tree
from pcfg_torch.evaluation.evalb import LABELLED, EvalbParameters
from pcfg_torch.evaluation.protocols import Protocol, evaluate, resolve_protocol
from pcfg_torch.evaluation.scores import Scores


def evaluate_files(
    gold: Source,
    predicted: Source,
    protocol: Protocol = "labelled",
    *,
    encoding: str = "utf-8",
    punctuation_tags: Sequence[str] = PUNCTUATION_TAGS,
    max_depth: int = MAX_DEPTH,
    gold_punctuation: bool = False,
    format: str | None = None,
) -> Scores:
    """`evaluate` two corpora."""
    protocol = resolve_protocol(protocol)
    gold_sentences, sentences = (
        read_scored(each, protocol, format, encoding, max_depth) for each in (gold, predicted)
    )
    pair = line_up(gold_sentences, sentences, encoding)
    return evaluate(*pair, protocol, punctuation_tags=punctuation_tags, gold_punctuation=gold_punctuation)


def read_scored(
    source: Source, protocol: str | EvalbParameters, format: str | None, encoding: str, max_depth: int
) -> list[Sentence]:
    """Empty elements go first, unless a ``.prm`` file says what to remove."""
    cleaning = (
        None if isinstance(protocol, EvalbParameters) and protocol not in LABELLED.values() else Cleaning()
    )
    options: dict[str, Any] = {"format": format, "encoding": encoding, "max_depth": max_depth}
    return list(read(source, cleaning, keep_empty=True, annotated=True, **options))


def line_up(
    gold_sentences: list[Sentence], sentences: list[Sentence], encoding: str
) -> tuple[list[Sentence], list[Sentence]]:
    """Both corpora, with a sentence of no words kept only where it stands for a failed parse."""
    gold_words = [sentence for sentence in gold_sentences if sentence.words]
    with_words = [sentence for sentence in sentences if sentence.words]
    if len(with_words) == len(gold_words):
        gold_sentences, sentences = gold_words, with_words
    elif len(sentences) != len(gold_sentences):
        gold_sentences = gold_words
        sentences = _by_line(gold_sentences, sentences, encoding) or sentences
    return gold_sentences, sentences


def _by_line(gold: list[Sentence], predicted: list[Sentence], encoding: str) -> list[Sentence] | None:
    """Predictions as EVALB reads them: a blank line is a failed parse, and one line's trees are one parse.

    None unless both files have one sentence a line and equally many lines.
    """
    if not gold or [sentence.line for sentence in gold] != list(range(1, len(gold) + 1)):
        return None
    file = predicted[0].file
    if any(sentence.file != file or (sentence.words and sentence.tree is None) for sentence in predicted):
        return None
    # A pipe cannot be read twice, so blank lines at its end go unseen.
    length = (
        sum(1 for _ in read_lines(file, encoding)) if file and os.path.isfile(file) else predicted[-1].line
    )
    if length != len(gold):
        return None
    lines = {line: list(group) for line, group in groupby(predicted, lambda sentence: sentence.line)}
    joined = []
    for line in range(1, len(gold) + 1):
        trees = [sentence.tree for sentence in lines.get(line, []) if sentence.tree]
        joined.append(Sentence.from_tree(trees[0] if len(trees) == 1 else Tree(TOP, trees), None, file, line))
    return joined
