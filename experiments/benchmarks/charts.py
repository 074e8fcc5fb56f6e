"""Every chart's forward and backward pass, beside its peers and its GEMM floor.

python -m experiments.benchmarks.charts [--tn-pcfg CHECKOUT] [--device cuda --backend triton+graphs] [--only PART]
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
import typer

from experiments.benchmarks import real_corpus
from experiments.benchmarks.measuring import gemm_rate, processor, seconds, with_peak_megabytes
from experiments.benchmarks.workloads import Workload, Workloads
from experiments.report import Report, grouped_bars

SHAPES = [(4, 20, 30, 60), (16, 30, 30, 60), (8, 40, 30, 60), (256, 10, 16, 32)]  # batch, length, N, T
PEERS = ("TN-PCFG", "torch-struct")
PARTS = ("dense", "per-sentence", "factored", "others", "growth", "precision", "corpus")
GROWTH = {"batch": (2, 4, 16, 64), "length": (10, 20, 40, 80), "nonterminals": (16, 32, 64, 96)}


def workloads(make: Workloads, part: str) -> Iterator[Workload]:
    if part == "dense":
        yield from (make.dense(*shape) for shape in SHAPES)
        yield make.dense(8, 30, 64, 128, torch_struct=False)
    elif part == "per-sentence":
        yield from (make.dense(*shape, own=True, torch_struct=False) for shape in SHAPES)
    elif part == "factored":
        yield from (make.low_rank(*shape) for shape in ((8, 30, 1024, 2048, 512), (16, 30, 256, 512, 128)))
        yield make.simple(8, 30, 512, 1024)
    elif part == "others":
        yield from (make.sparse(16, 30, 1000, 5000), make.spans(64, 30), make.headed(64, 30))


def difference(found: tuple[torch.Tensor, ...], expected: tuple[torch.Tensor, ...]) -> str:
    """The largest in the values and in the gradients, each relative to the largest expected."""
    errors = [float((a - b).abs().max() / b.abs().max()) for a, b in zip(found, expected, strict=True)]
    return f"{errors[0]:.0e}, {max(errors[1:]):.0e}"


def compare(workload: Workload, device: str, backend: str, rate: float) -> dict[str, Any]:
    ours = partial(workload.ours, backend)
    ours()
    expected, memory = with_peak_megabytes(ours, device)
    time = seconds(ours)
    row: dict[str, Any] = {"chart": workload.name, "ms": 1000 * time, "MB": memory}
    row["× floor"] = workload.operations and time * rate / workload.operations
    for name, peer in workload.peers.items():
        found, memory = with_peak_megabytes(partial(workload.step, peer), device)
        row[f"{name} ×"], row[f"{name} MB"] = seconds(partial(workload.step, peer)) / time, memory
        row[f"{name} differs"] = difference(found, expected)
    return row


def growth(make: Workloads, backend: str) -> Iterator[dict[str, Any]]:
    for varied, sizes in GROWTH.items():
        times = []
        for size in sizes:
            batch, length, symbols = (
                {"batch": 16, "length": 20, "nonterminals": 32} | {varied: size}
            ).values()
            ours = partial(make.dense(batch, length, symbols, 2 * symbols).ours, backend)
            ours()
            times.append(1000 * seconds(ours, budget=0.3))
        yield {"varied": varied, "sizes": sizes, "ms": times}


def precision(make: Workloads) -> Iterator[dict[str, Any]]:
    for workload in (make.dense(*SHAPES[0]), make.low_rank(4, 20, 256, 512, 128)):
        exact = workload.step(
            lambda *w, chart=workload.chart: chart(*(x.double() for x in w), "auto").log_partition
        )
        options = ["auto", "tensor+bfloat16"] + ["tensor+tf32"] * (make.device != "cpu")
        yield {"chart": workload.name} | {
            option: difference(workload.ours(option), exact) for option in options
        }


def plot(report: Report, rows: list[dict[str, Any]], curves: list[dict[str, Any]]) -> None:
    with report.figure(columns=2, width=8) as (bars, lines):
        rows = [row for row in rows if any(f"{peer} ×" in row for peer in PEERS)]
        grouped_bars(
            bars, [row["chart"] for row in rows], {p: [row.get(f"{p} ×") for row in rows] for p in PEERS}
        )
        bars.set(yscale="log", ylabel="times our time")
        bars.set_xticklabels(bars.get_xticklabels(), rotation=35, ha="right", fontsize="x-small")
        for curve in curves:
            lines.loglog(curve["sizes"], curve["ms"], "o-", label=curve["varied"])
        lines.set(xlabel="size", ylabel="ms", title="dense, from batch 16, length 20, N = 32")
        lines.legend(frameon=False)


def main(
    tn_pcfg: Path | None = None,
    device: str = "cpu",
    backend: str = "auto",
    only: list[str] | None = None,
    peers: bool = True,
) -> None:
    if unknown := set(only or ()) - set(PARTS):
        raise typer.BadParameter(f"--only takes {', '.join(PARTS)}, not {', '.join(unknown)}")
    torch.manual_seed(0)
    report = Report(f"charts-{device}-{backend}")
    make = Workloads(device, tn_pcfg)
    rate = gemm_rate(device)
    parts = only or PARTS
    print(f"torch {torch.__version__}, {processor(device)}, {rate / 1e9:.0f} GFLOP/s in a GEMM\n")
    rows = []
    for part in parts:
        chosen = (each if peers else replace(each, peers={}) for each in workloads(make, part))
        found = [compare(workload, device, backend, rate) for workload in chosen]
        if part in ("dense", "per-sentence"):
            ratios = {f"{p} ×": [row[f"{p} ×"] for row in found[:4]] for p in PEERS if f"{p} ×" in found[0]}
            found.insert(
                4, {"chart": "geometric mean"} | {key: geometric_mean(r) for key, r in ratios.items()}
            )
        if found:
            report.table(found, part)
        rows += [row for row in found if "ms" in row]
    curves = list(growth(make, backend)) if "growth" in parts else []
    if curves:
        report.table(curves, "growth")
    if "precision" in parts:
        report.table(list(precision(make)), "precision")
    if "corpus" in parts:
        report.table(list(real_corpus.rows(device, backend)), "corpus", digits=2)
    if rows and curves:
        plot(report, rows, curves)


if __name__ == "__main__":
    typer.run(main)
