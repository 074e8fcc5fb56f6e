"""The examples' recurrences as cases for the contract suite. Each lists its structures in a way of its own."""

from functools import partial
from itertools import product

from examples.alignment import alignments
from examples.rna_folding import foldings
from examples.segments import segments
from pcfg_torch.chart import RecurrenceChart, Uses
from tests.chart.cases import Case, random_weights

WIDEST, SECOND = 3, 2


def cuts(length, start=0):
    if start == length:
        yield []
        return
    yield from ([("skip", start), *rest] for rest in cuts(length, start + 1))
    for width in range(1, min(WIDEST, length - start) + 1):
        yield from ([("segment", start, width - 1), *rest] for rest in cuts(length, start + width))


def edits(i, j):
    if i == j == 0:
        yield []
    if i and j:
        yield from ([*rest, ("match", i - 1, j - 1)] for rest in edits(i - 1, j - 1))
    if i:
        yield from ([*rest, ("delete", i - 1, j)] for rest in edits(i - 1, j))
    if j:
        yield from ([*rest, ("insert", i, j - 1)] for rest in edits(i, j - 1))


def folds(symbol, i, j):
    def branches():
        return [a + b for k in range(i + 1, j) for a, b in product(folds("L", i, k), folds("S", k, j))]

    stems = [[("pair", i, j - 1), *rest] for rest in folds("F", i + 1, j - 1)] if j - i > 2 else []
    if symbol == "S":
        choices = branches(), folds("L", i, j)
    else:
        choices = stems, branches() if symbol == "F" else [[("single", i)]] * (j - i == 1)
    return [[("rules", "SLF".index(symbol), n), *rest] for n, ways in enumerate(choices) for rest in ways]


def case(recurrence, listed, shared, generator, lengths, scale, zeros):
    r = recurrence(max(lengths))
    shapes = {name: (len(lengths),) * (name not in shared) + t.shape for name, t in r.weights.items()}

    def enumerate_uses(w, row):
        own = {name: weight if name in shared else weight[row] for name, weight in w.items()}
        return [
            (
                Uses({name: [use[1:] for use in uses if use[0] == name] for name in shapes}),
                sum(own[use[0]][use[1:]] for use in uses),
            )
            for uses in listed(lengths[row])
        ]

    weights = random_weights(generator, scale, zeros / 4, **shapes)
    return Case(
        weights,
        lambda w, **options: RecurrenceChart(r, w, lengths, **options),
        enumerate_uses,
        lambda uses: uses[next(iter(shapes))],
    )


def aligned(length):
    return [[*rest, ("end", j)] for j in range(SECOND + 1) for rest in edits(length, j)]


CASES = {
    "segments": partial(case, partial(segments, widest=WIDEST), cuts, {"skip"}),
    "alignment": partial(case, partial(alignments, m=SECOND), aligned, {"insert"}),
}
# Folds need more bases than the suite's lengths, which are stretched to make room for two pairs.
CASES["rna"] = lambda generator, lengths, *rest: case(
    foldings, partial(folds, "S", 0), {"rules"}, generator, [2 * n - (n < 3) for n in lengths], *rest
)
