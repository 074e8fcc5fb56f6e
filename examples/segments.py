"""A semi-Markov model (Sarawagi and Cohen 2004): the ways to cut a sequence into segments, or to skip a position."""

import torch

import pcfg_torch as pt
from pcfg_torch.recurrence import Recurrence, over


def segments(n: int, widest: int) -> Recurrence:
    """`segment[start, width - 1]` weighs a segment, and `skip[position]` a position that is in none."""
    r = Recurrence(n, segment=(n, widest), skip=(n,))
    segment, skip = r.weights["segment"], r.weights["skip"]
    r.total[0] = r.one
    for j in range(1, n + 1):
        width = 1 + over(min(j, widest))
        r.total[j] = r.total[j - width] * segment[j - width, width - 1] + r.total[j - 1] * skip[j - 1]
    return r


if __name__ == "__main__":
    weights = {"segment": torch.randn(2, 6, 3), "skip": torch.zeros(6)}  # a batch of two, which shares `skip`
    chart = pt.RecurrenceChart(segments(6, 3), weights, lengths=[6, 4])
    print(chart.recurrence, chart.log_partition, chart.entropy, *chart.viterbi(), sep="\n")
