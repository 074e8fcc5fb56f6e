"""Scoring predictions by a named protocol, after lining them up with the gold sentences."""

import os
from collections.abc import Collection, Iterable, Sequence

from pcfg_torch.corpus.cleaning import NUMBER, select
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.corpus.punctuation import PUNCTUATION_TAGS, real_words
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.vocabulary import UNKNOWN
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation.evalb import LABELLED, EvalbParameters, score_evalb
from pcfg_torch.evaluation.scores import Pair, Scores
from pcfg_torch.evaluation.unlabelled import UNLABELLED
from pcfg_torch.evaluation.words import score_dependencies, score_tags
from pcfg_torch.spelling import suggestion

Protocol = str | os.PathLike[str] | EvalbParameters

PROTOCOLS = (*LABELLED, *UNLABELLED)


def resolve_protocol(protocol: Protocol) -> str | EvalbParameters:
    """The name of an unlabelled protocol, or EVALB's parameters."""
    if isinstance(protocol, EvalbParameters):
        return protocol
    name = os.fspath(protocol)
    if name in PROTOCOLS:
        return LABELLED.get(name, name)
    if name.endswith(".prm") or os.path.isfile(name):
        return EvalbParameters.read(name)
    raise InputError(
        f"unknown protocol {name!r}.{suggestion(name, PROTOCOLS)} "
        f"Choose from {', '.join(PROTOCOLS)}, or give an EVALB .prm file."
    )


def evaluate(
    gold: Iterable[Sentence],
    predicted: Iterable[Sentence],
    protocol: Protocol = "labelled",
    *,
    annotations: Collection[str] | None = None,
    punctuation_tags: Sequence[str] = PUNCTUATION_TAGS,
    gold_punctuation: bool = False,
) -> Scores:
    """Score predictions, from 0 to 100.

    Under ``labelled`` a failed parse, or one of other words, counts against recall; ``evalb`` leaves it out.
    Trees give ``precision``, ``recall`` and ``f1`` under ``protocol``, and under an unlabelled one also
    ``corpus_f1`` and ``label_recall``, a mapping from gold labels. Heads give ``directed`` and ``undirected``;
    tags ``tag_accuracy``, ``many_to_one`` and ``v_measure``. ``annotations`` chooses among ``tree``,
    ``heads`` and ``tags``: by default trees and heads where both sides have them, and otherwise tags.
    Unlabelled brackets and heads are scored without gold's punctuation; predictions may hold it or not. With
    ``gold_punctuation`` so are labelled brackets, where EVALB goes by each tree's own tags.
    """
    protocol = resolve_protocol(protocol)
    pairs = pair_up(list(gold), list(predicted))
    scores: Scores = {}
    for annotation in shared_annotations(pairs) if annotations is None else annotations:
        if annotation not in ("tree", "heads", "tags"):
            raise ValueError(f"cannot score {annotation!r}; choose from tree, heads and tags")
        annotated = [pair for pair in pairs if getattr(pair[0], annotation) is not None]
        if not annotated:
            continue
        if annotation == "tags":
            part = score_tags(align(*pair, punctuation_tags, keep_punctuation=True) for pair in annotated)
        elif annotation == "tree" and isinstance(protocol, EvalbParameters):
            marks = punctuation_tags if gold_punctuation else None
            part = score_evalb([as_predicted(*pair) for pair in annotated], protocol, marks)
        else:
            scorer = score_dependencies if annotation == "heads" else UNLABELLED[str(protocol)]
            part = scorer(align(*pair, punctuation_tags) for pair in annotated)
        scores |= {key: value for key, value in part.items() if key not in scores}
    return scores


def pair_up(gold: list[Sentence], predicted: list[Sentence]) -> list[Pair]:
    if not gold:
        raise InputError("there are no gold sentences to score against")
    if len(gold) == len(predicted):
        return list(zip(gold, predicted, strict=True))
    totals = f"gold has {len(gold):,} sentences and the prediction has {len(predicted):,}"
    for number, (first, second) in enumerate(zip(gold, predicted, strict=False), 1):
        if second.words and not {word.lower() for word in second.words} <= {w.lower() for w in first.words}:
            raise second.error(f"{totals}; they first differ at sentence {number:,}")
    unpaired = max(gold, predicted, key=len)[min(len(gold), len(predicted))]
    raise unpaired.error(f"{totals}; this is the first with no partner")


def shared_annotations(pairs: list[Pair]) -> list[str]:
    gold, predicted = (
        [name for name in ("tree", "heads", "tags") if any(getattr(pair[side], name) for pair in pairs)]
        for side in (0, 1)
    )
    if not any(pair[1].words for pair in pairs):  # every parse failed
        predicted = gold
    shared = [name for name in gold if name in predicted]
    if structures := [name for name in shared if name != "tags"]:
        return structures
    # A parser's tags say nothing about its trees, which is what the user meant to score.
    if not shared or (gold != ["tags"] and predicted != ["tags"]):
        held = [", ".join(names).replace("tree", "trees") or "only words" for names in (gold, predicted)]
        raise InputError(
            f"nothing to compare: gold has {held[0]}; the prediction has {held[1]}", pairs[0][1].file
        )
    return shared


def as_predicted(gold: Sentence, predicted: Sentence) -> Pair:
    """EVALB compares words exactly, so a restored prediction meets the gold sentence as it was."""
    return gold.original if gold.original and predicted.words != gold.words else gold, predicted


def align(
    gold: Sentence, predicted: Sentence, punctuation_tags: Sequence[str], keep_punctuation: bool = False
) -> Pair:
    """The two sentences over the same words."""
    if not predicted.words:  # a parser's failure
        predicted = Sentence(gold.words)
    if gold.original and gold.kept is not None and len(predicted) == len(gold.original) != len(gold):
        predicted = select(predicted, gold.kept)
    if not keep_punctuation or len(predicted) != len(gold):
        kept = real_words(gold, punctuation_tags)
        if len(predicted) not in (len(gold), len(kept)):
            raise predicted.error(
                f"{len(predicted)} words, where the gold sentence{_place(gold)} has {len(gold)}, "
                f"or {len(kept)} without punctuation"
            )
        if len(kept) < len(gold):
            predicted = select(predicted, kept) if len(predicted) == len(gold) else predicted
            gold = select(gold, kept)
    for index, (gold_word, word) in enumerate(zip(gold.words, predicted.words, strict=True)):
        if word != gold_word and not _stands_for(word, gold_word, gold.tags[index] if gold.tags else None):
            raise predicted.error(
                f"the word {word!r} stands where the gold sentence{_place(gold)} has {gold_word!r}"
            )
    return gold, predicted


def _stands_for(word: str, gold_word: str, gold_tag: str | None) -> bool:
    """Induction systems print words lower-cased, as placeholders or as tags."""
    if word in (NUMBER, UNKNOWN, gold_tag) or gold_word == NUMBER:
        return True
    return plain_brackets(word).lower() == plain_brackets(gold_word).lower()


def _place(sentence: Sentence) -> str:
    return f" ({sentence.file}, line {sentence.line})" if sentence.file else ""
