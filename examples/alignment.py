"""The alignments of two strings (Needleman and Wunsch 1970), filled one antidiagonal at a time."""

import torch

import pcfg_torch as pt
from pcfg_torch.recurrence import Recurrence, over


def alignments(n: int, m: int) -> Recurrence:
    """A chart's lengths are those of the first strings. `end[j]` is 0 at the second one's length, or else -inf."""
    r = Recurrence(n, match=(n, m), delete=(n, m + 1), insert=(n + 1, m), end=(m + 1,))
    match, delete, insert, end = r.weights.values()
    upto = r.table("upto", n + 1, m + 1)
    upto[0, 0] = r.one
    for i in range(n):
        upto[i + 1, 0] = upto[i, 0] * delete[i, 0]
    for j in range(m):
        upto[0, j + 1] = upto[0, j] * insert[0, j]
    for diagonal in range(n + m - 1):
        first = max(0, diagonal - m + 1)
        i = first + over(min(diagonal + 1, n) - first)
        j = diagonal - i
        gaps = upto[i, j + 1] * delete[i, j + 1] + upto[i + 1, j] * insert[i + 1, j]
        upto[i + 1, j + 1] = upto[i, j] * match[i, j] + gaps
    i, j = over(n + 1), over(m + 1)
    r.total[i] = upto[i, j] * end[j]
    return r


if __name__ == "__main__":
    a, b = torch.tensor(list(b"kitten")), torch.tensor(list(b"sitting"))
    weights = {"match": -(a[:, None] != b).float(), "delete": -torch.ones(6, 8), "insert": -torch.ones(7, 7)}
    chart = pt.RecurrenceChart(alignments(6, 7), weights | {"end": torch.eye(8)[7].log()})
    print("edit distance:", -chart.max_score.item(), *chart.viterbi())
