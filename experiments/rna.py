"""Knudsen and Hein's grammar on transfer RNAs: beside TORNADO, and then trained in three ways.

    python -m experiments.rna [--data TSV]

Every other sequence is one half. Each half is folded by grammars that were trained on the other.
"""

import csv
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer
from torch import Tensor, nn

import pcfg_torch as pt
from examples.rna_folding import foldings
from experiments.report import Report
from pcfg_torch.locations import data_folder
from pcfg_torch.models import Table

BASES = "ACGU"
# The counts that TORNADO trained (Rivas, Lang and Eddy 2012).
TORNADO = {
    "rules": [[356549, 60948], [55594, 417497], [163195, 55594]],
    "single": [151434, 72253, 91385, 102307],
    "pair": [
        [241, 200, 343, 33496],
        [289, 103, 58602, 189],
        [308, 61719, 218, 13026],
        [36252, 194, 13199, 354],
    ],
}
ADAM_STEP = 0.05

recurrence = cache(foldings)


class Batch(NamedTuple):
    """Sequences of one length."""

    bases: Tensor  # [batch, n]
    trusted: Tensor  # [batch, n, n], true at the pairs
    best_scores: Tensor  # TORNADO's


class Grammar(nn.Module):
    def __init__(self, logits: dict[str, Tensor]) -> None:
        super().__init__()
        self.rules, self.single = Table(logits["rules"]), Table(logits["single"])
        self.pair = Table(logits["pair"], dims=2)

    def forward(self, batch: Batch, trusted: bool = False) -> pt.RecurrenceChart:
        """With `trusted`, only the trusted structure is left: annotation is a constraint."""
        bases = batch.bases
        pair, single = self.pair()[bases[..., None], bases[:, None]], self.single()[bases]
        if trusted:
            pair, single = (
                pair.where(batch.trusted, -inf),
                single.where(~(batch.trusted | batch.trusted.mT).any(2), -inf),
            )
        return pt.RecurrenceChart(
            recurrence(bases.shape[1]), {"pair": pair, "single": single, "rules": self.rules()}
        )


def pairs_of(structure: str) -> Tensor:
    found, opened = torch.zeros(len(structure), len(structure), dtype=torch.bool), []
    for place, mark in enumerate(structure):
        if mark in "(<":
            opened.append(place)
        elif mark in ")>":
            found[opened.pop(), place] = True
    return found


def batches_of(rows: Sequence[dict[str, str]]) -> list[Batch]:
    def length(row: dict[str, str]) -> int:
        return len(row["sequence"])

    return [
        Batch(
            torch.tensor([[BASES.index(base) for base in row["sequence"]] for row in group]),
            torch.stack([pairs_of(row["structure"]) for row in group]),
            torch.tensor([float(row["best_score"]) for row in group]),
        )
        for group in (list(group) for _, group in groupby(sorted(rows, key=length), length))
    ]


@torch.no_grad()
def accuracy(grammar: Grammar, batches: Sequence[Batch]) -> dict[str, float]:
    """Of the pairs in the best structures."""
    right = found = trusted = 0
    for batch in batches:
        for best, gold in zip(grammar(batch).viterbi(), batch.trusted.numpy(), strict=True):
            right, found = right + sum(gold[pair] for pair in best["pair"]), found + len(best["pair"])
        trusted += int(batch.trusted.sum())
    return {
        "recall": 100 * right / trusted,
        "precision": 100 * right / max(found, 1),
        "F1": 200 * right / (found + trusted),
    }


def trained(method: str, batches: Sequence[Batch], seed: int, epochs: int) -> Grammar:
    torch.manual_seed(seed)
    grammar = Grammar(
        {name: 0.5 * torch.randn(torch.tensor(counts).shape) for name, counts in TORNADO.items()}
    )
    conditional = method == "conditional likelihood"
    optimizer = (
        torch.optim.Adam(grammar.parameters(), ADAM_STEP)
        if conditional
        else pt.optim.EM(grammar.parameters())
    )
    for _ in range({"no learning": 0, "counting": 1}.get(method, epochs)):
        for batch in batches:
            totals = grammar(batch, trusted=method != "EM").log_partition
            if conditional:
                totals = totals - grammar(batch).log_partition
            (-totals[totals > -inf].sum()).backward()  # The grammar has no loop of under two bases.
            if conditional:
                optimizer.step()
                optimizer.zero_grad()
        if not conditional:
            optimizer.step()
    return grammar


def held_apart(rows: Sequence[dict[str, str]], seeds: int, epochs: int) -> Iterator[dict[str, Any]]:
    halves = batches_of(rows[::2]), batches_of(rows[1::2])
    for method in ("no learning", "EM", "counting", "conditional likelihood"):
        for seed in range(1 if method == "counting" else seeds):
            scores = [
                accuracy(trained(method, own, seed, epochs), other) for own, other in (halves, halves[::-1])
            ]
            yield {"training": method, "seed": seed} | {
                key: (scores[0][key] + scores[1][key]) / 2 for key in scores[0]
            }


def main(data: Path | None = None, output: Path | None = None, seeds: int = 3, epochs: int = 20) -> None:
    with (data or data_folder() / "rna" / "trna.tsv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if set(row["sequence"]) <= set(BASES)]
    report, batches = Report("rna", output), batches_of(rows)
    theirs = Grammar({name: torch.tensor(counts).double().log() for name, counts in TORNADO.items()})
    gap = max(float((theirs(batch).max_score.detach() - batch.best_scores).abs().max()) for batch in batches)
    report.table(
        [
            {"sequences": len(rows), "largest gap to TORNADO's best score": f"{gap:.5f}"}
            | accuracy(theirs, batches)
        ],
        "tornado",
        2,
    )
    report.table(results := list(held_apart(rows, seeds, epochs)), "training")
    with report.figure() as axes:
        axes.plot([row["F1"] for row in results], [row["training"] for row in results], "o")
        axes.set(xlabel="F1 of base pairs on the other half, by seed", xlim=(0, 100))


if __name__ == "__main__":
    typer.run(main)
