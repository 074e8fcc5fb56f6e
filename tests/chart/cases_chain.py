"""The chain chart's cases for the contract suite."""

from functools import partial
from itertools import product

from pcfg_torch.chart.chain import ChainChart
from tests.chart.cases import Case, random_weights

LABELS = 3


def chain_case(generator, lengths, scale, zeros, order=1, leading=0):
    """`leading` counts the transitions' axes of sentence and position."""
    batch, n = len(lengths), max(lengths)
    own = (batch,) if leading else ()
    weights = random_weights(
        generator,
        scale,
        zeros / 2,
        transitions=(batch, n - 1)[:leading] + (LABELS,) * (order + 1),
        emissions=(batch, n, LABELS),
        start=(*own, LABELS),
        end=own + (LABELS,) * order,
    )

    def score(w, row, labels):
        padded, mine = (0,) * (order - 1) + labels, (row,) if leading else ()
        moves = ((row, i)[:leading] + padded[i : i + order + 1] for i in range(len(labels) - 1))
        return (
            w["start"][mine + labels[:1]]
            + sum(w["emissions"][row, i, label] for i, label in enumerate(labels))
            + sum(w["transitions"][move] for move in moves)
            + w["end"][mine + padded[-order:]]
        )

    return Case(
        weights,
        lambda w, **options: ChainChart(**w, lengths=lengths, order=order, **options),
        lambda w, row: [(y, score(w, row, y)) for y in product(range(LABELS), repeat=lengths[row])],
        lambda labels: list(enumerate(labels)),
    )


CASES = {
    "chain": chain_case,
    "chain-trigram": partial(chain_case, order=2),
    "chain-trigram-per-word": partial(chain_case, order=2, leading=2),
}
