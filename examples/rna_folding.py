"""RNA folding by the grammar of Knudsen and Hein (1999):  S -> L S | L,  L -> a F a' | a,  F -> a F a' | L S."""

import torch

import pcfg_torch as pt
from pcfg_torch.recurrence import Recurrence, over, starts


def foldings(n: int) -> Recurrence:
    """`pair[i, j]` weighs the bases i and j as a pair, and `rules[symbol, choice]` the rules in the order above."""
    r = Recurrence(n, pair=(n, n), single=(n,), rules=(3, 2))
    pair, single, rules = r.weights.values()
    S, L, F = (r.table(name, n + 1, n + 1) for name in "SLF")
    i = starts(n)
    L[i, i + 1] = rules[1, 1] * single[i]
    S[i, i + 1] = rules[0, 1] * L[i, i + 1]
    for width in range(2, n + 1):
        i = starts(n - width + 1)
        j, k = i + width, i + 1 + over(width - 1)
        stem, branch = (pair[i, j - 1] * F[i + 1, j - 1]).stored(), (L[i, k] * S[k, j]).sum(k)
        L[i, j] = rules[1, 0] * stem
        F[i, j] = rules[2, 0] * stem + rules[2, 1] * branch
        S[i, j] = rules[0, 0] * branch + rules[0, 1] * L[i, j]
    j = 1 + starts(n)
    r.total[j] = S[0, j]
    return r


if __name__ == "__main__":
    bases = torch.tensor(["ACGU".index(base) for base in "GGGAAAUCCC"])
    pair = torch.where(bases[:, None] + bases == 3, 2.0, -torch.inf)  # A with U, and C with G
    chart = pt.RecurrenceChart(
        foldings(10), {"pair": pair, "single": torch.zeros(10), "rules": torch.zeros(3, 2)}
    )
    print(chart.viterbi()[0]["pair"], chart.span_marginals[0].round(decimals=2), sep="\n")
