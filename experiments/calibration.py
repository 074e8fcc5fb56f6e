"""Are a parser's brackets right as often as it says?"""

import time
from collections.abc import Sequence
from itertools import pairwise
from statistics import mean

from experiments.plan import Plan, main
from pcfg_torch import load, parse
from pcfg_torch.corpus import Sentence, read
from pcfg_torch.corpus.tree import ROOT_LABELS
from pcfg_torch.training.config.schema import expand

_EDGES = [0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0]
_SURE = 0.95


def judged(gold: Sequence[Sentence], parses: Sequence[Sentence]) -> list[tuple[float, bool, bool]]:
    """Each bracket's probability, whether gold has it, and whether gold has a phrase there at all."""
    found = []
    for truth, own in zip(gold, parses, strict=True):
        brackets = set(truth.tree.spans())
        spans = {bracket[1:] for bracket in brackets}
        found += [
            (probability, (label, start, end) in brackets, (start, end) in spans)
            for label, start, end, probability in own.confidence.brackets
            if label not in ROOT_LABELS
        ]
    return found


def experiment(plan: Plan) -> None:
    """Reliability diagrams of trained runs on each corpus. Labels and punctuation count, and the top does not."""
    rows = []
    with plan.report.figure(columns=len(plan["corpora"])) as panels:
        for (corpus, path), axes in zip(plan["corpora"].items(), panels, strict=True):
            for name, folder in plan["runs"].items():
                model = load(folder)
                gold = [
                    each for each in read(expand(path), model.cleaning) if len(each) <= plan["max_length"]
                ]
                gold = gold[:: 1 + len(gold) // plan["most_sentences"]]
                started = time.process_time()
                brackets = judged(gold, list(parse(model, gold, confidence=True)))
                sure = [each for each in brackets if each[0] > _SURE]
                rows.append(
                    {"corpus": corpus, "run": name, "sentences": len(gold), "brackets": len(brackets)}
                    | {f"% above {_SURE}": 100 * len(sure) / len(brackets)}
                    | {"% of those gold": 100.0 * mean(each[1] for each in sure)}
                    | {"but for the label": 100.0 * mean(each[2] for each in sure)}
                    | {"CPU seconds": round(time.process_time() - started)}
                )
                pairs = pairwise(_EDGES)
                bins = ([each for each in brackets if low < each[0] <= high] for low, high in pairs)
                points = [
                    (mean(x[0] for x in each), mean(x[1] for x in each)) for each in bins if len(each) > 9
                ]
                axes.plot(*zip(*points, strict=True), "o-", label=name)
            axes.plot([0, 1], [0, 1], ":", color="grey")
            axes.set(xlabel="a bracket's probability", ylabel="share that are gold", title=corpus)
            axes.legend(frameon=False)
    plan.report.table(rows)


if __name__ == "__main__":
    main(experiment, "calibration")
