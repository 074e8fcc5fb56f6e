"""Viterbi with a treebank grammar (v=2, h=1), against NLTK's parser and a plain Numba CKY loop.

python -m experiments.benchmarks.viterbi
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import nltk
import torch
import typer

from experiments.benchmarks.measuring import seconds
from experiments.benchmarks.plain_cky import PlainCKY
from experiments.report import Report, Row
from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus import Cleaning, Sentence, read
from pcfg_torch.grammars import Grammar, Rule, Word, to_nltk
from pcfg_torch.kernels import budget
from pcfg_torch.locations import data_folder
from pcfg_torch.models.treebank import TreebankPCFG, TreebankSettings
from pcfg_torch.training import fit

_TIE = 1e-4  # Scores this close, in nats, differ only by the rounding of float32 sums.


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result of a run that warms the work up, and the time of later ones."""
    return work(), seconds(work)


def our_trees(model: TreebankPCFG, sentences: Sequence[Sentence]) -> list[SpanTree | None]:
    """From words, so our time includes the look-up of emissions, which the peers are spared."""
    trees: dict[int, SpanTree | None] = {}
    for rows in budget.batches(list(map(len, sentences)), model.footprint("viterbi"), model.device):
        trees.update(zip(rows, model.chart([sentences[row] for row in rows]).viterbi(), strict=True))
    return [trees[row] for row in range(len(sentences))]


def for_nltk(grammar: Grammar, needed: set[Word]) -> Any:
    """The same PCFG, with each tag's other words merged into one: NLTK tries every rule at every span."""
    rules = [
        rule for rule in grammar.rules if isinstance(rule.children[0], str) or rule.children[0] in needed
    ]
    totals = dict.fromkeys(grammar.by_parent, 0.0) | Grammar(grammar.start, rules).totals()
    rules += [Rule(tag, (Word("other words"),), 1 - total) for tag, total in totals.items() if total < 0.999]
    return to_nltk(Grammar(grammar.start, rules))


def against_nltk(model: TreebankPCFG, sentences: Sequence[Sentence]) -> Row:
    terminals = model.lexicon.terminals
    texts = [[terminals.names[token] for token in terminals.encode(each.words)] for each in sentences]
    grammar = for_nltk(model.export(), {Word(word) for text in texts for word in text})
    parser = nltk.ViterbiParser(grammar, max_time=None)
    start = time.perf_counter()
    theirs = [next(parser.parse(text)) for text in texts]
    their_time = time.perf_counter() - start  # Too slow to repeat, and it has nothing to warm up.
    ours, our_time = timed(partial(our_trees, model, sentences))
    scores = model(model.encode(sentences)).score(ours).tolist()
    gaps = [abs(score - math.log(tree.prob())) for score, tree in zip(scores, theirs, strict=True)]
    agreement = f"{sum(gap < _TIE for gap in gaps)} equal best scores (largest gap {max(gaps):.0e})"
    return _row("NLTK `ViterbiParser`", sentences, their_time, our_time, agreement)


def against_plain_loop(model: TreebankPCFG, sentences: Sequence[Sentence]) -> Row:
    chart, plain = model(model.encode(sentences)), PlainCKY(model.rules())
    emissions = [row[: len(each)] for row, each in zip(chart.weights["emissions"], sentences, strict=True)]
    theirs, their_time = timed(lambda: [plain.parse(each) for each in emissions])
    ours, our_time = timed(partial(our_trees, model, sentences))
    differ = torch.tensor([a != b for a, b in zip(ours, theirs, strict=True)])
    ties = int(((chart.score(ours) - chart.score(theirs))[differ].abs() < _TIE).sum())
    agreement = f"{int((~differ).sum())} identical trees, {ties} ties, {int(differ.sum()) - ties} others"
    return _row("plain Numba CKY", sentences, their_time, our_time, agreement)


def _row(peer: str, sentences: Sequence[Sentence], theirs: float, ours: float, agreement: str) -> Row:
    lengths = [len(sentence) for sentence in sentences]
    return {
        "peer": peer,
        "sentences": f"{len(lengths)}, of {min(lengths)} to {max(lengths)} words",
        "peer, ms": 1000 * theirs,
        "ours, ms": 1000 * ours,
        "ratio": theirs / ours,
        "agreement": agreement,
    }


def main(nltk_sentences: int = 4, nltk_length: int = 10, output: str | None = None) -> None:
    """NLTK gets the first NLTK_SENTENCES test sentences of at most NLTK_LENGTH words."""
    folder = data_folder() / "treebank" / "combined"
    train = list(read(folder / "wsj_{0001..0159}.mrg", Cleaning()))
    test = [Sentence(each.words) for each in read(folder / "wsj_{0180..0199}.mrg", Cleaning())]
    model = TreebankPCFG.build(TreebankSettings(vertical=2, horizontal=1), train)
    fit(model, train)
    rules = model.eval().requires_grad_(False).rules()
    print(f"{rules.num_symbols:,} symbols, {len(rules.binary):,} binary rules\n")
    rows = [against_plain_loop(model, test)]
    if nltk_sentences:
        rows.append(against_nltk(model, [each for each in test if len(each) <= nltk_length][:nltk_sentences]))
    Report("viterbi", output).table(rows)


if __name__ == "__main__":
    typer.run(main)
