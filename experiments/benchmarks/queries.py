"""Each query's time in units of log Z forward and backward, for each kind of chart, beside torch-struct.

python -m experiments.benchmarks.queries [--backend tensor] [--device cuda] [--only dense]

Every run builds a new chart, so no query profits from another's cache. Ratios are of times taken in turn.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import typer
from torch import Tensor

from experiments.benchmarks.measuring import processor, with_peak_megabytes
from experiments.benchmarks.workloads import Workload, Workloads
from experiments.report import Report, Row


class Query(NamedTuple):
    target: float | None
    ours: Callable[[Any], Any]
    theirs: Callable[[Any], Any] | None


def _backward(values: Tensor) -> None:
    values.square().sum().backward()


UNIT = "log Z, forward and backward"
QUERIES = {
    UNIT: Query(None, lambda c: c.log_partition.sum().backward(), lambda d: d.partition.sum().backward()),
    "backward through span_marginals": Query(
        5, lambda c: _backward(c.span_marginals), lambda d: _backward(_span_marginals(d))
    ),
    "backward through entropy": Query(5, lambda c: _backward(c.entropy), lambda d: _backward(d.entropy)),
    "sample(1)": Query(2, lambda c: c.sample(1), lambda d: d.sample((1,))),
    "sample(16)": Query(5, lambda c: c.sample(16), lambda d: d.sample((16,))),
    "topk(5)": Query(8, lambda c: c.topk(5), lambda d: d.topk(5)),
    "viterbi": Query(2.5, lambda c: c.viterbi(), lambda d: d.argmax),
    "best_derivation": Query(None, lambda c: c.best_derivation(), None),
}
FACTORING = (UNIT, "backward through span_marginals", "sample(1)", "sample(16)", "best_derivation")


def _span_marginals(distribution: Any) -> Tensor:
    marginals = distribution.marginals
    return marginals[-1] if isinstance(marginals, tuple) else marginals


class Kind(NamedTuple):
    workload: Workload
    queries: tuple[str, ...] = tuple(QUERIES)[:-1]
    peer: Callable[..., Any] | None = None  # torch-struct's distribution, from the weights
    peer_batch: int = 0
    peer_queries: tuple[str, ...] = tuple(QUERIES)[:-1]


def kinds(device: str, B: int, n: int) -> list[Kind]:
    make = Workloads(device, None)
    peer = make.torch_struct

    def grammar(binary: Tensor, root: Tensor, emissions: Tensor) -> Any:
        """One sentence: a batch would take minutes and gigabytes. Its samples and top-k do not run on grammars."""
        return peer.SentCFG((emissions[:1], binary[None], root[None]))

    def dependencies(arcs: Tensor, root: Tensor) -> Any:
        return peer.DependencyCRF(arcs.diagonal_scatter(root, 0, 1, 2), multiroot=False)

    return [
        Kind(
            make.dense(B, n, 32, 48), peer=grammar, peer_batch=1, peer_queries=(*list(QUERIES)[:3], "viterbi")
        ),
        Kind(make.low_rank(B, n, 32, 48, 128), tuple(QUERIES)),
        Kind(make.low_rank(B, n, 250, 500, 128), FACTORING),
        Kind(make.simple(B, n, 128, 256)),
        Kind(make.sparse(B, n, 100, 2000)),
        Kind(make.spans(B, n), peer=lambda scores: peer.TreeCRF(scores[:, :-1, 1:, None]), peer_batch=B),
        Kind(make.headed(B, n), peer=dependencies, peer_batch=B),
    ]


def milliseconds(
    query: Callable[[Any], Any], build: Callable[..., Any], weights: list[Tensor], clock: Callable[[], float]
) -> float:
    wait = torch.cuda.synchronize if weights[0].is_cuda else lambda: None
    weights = [weight.detach().requires_grad_() for weight in weights]
    wait()
    start = clock()
    query(build(*weights))
    wait()
    return 1000 * (clock() - start)


def measure(
    kind: Kind, backend: str, with_peer: bool, budget: float, clock: Callable[[], float]
) -> list[Row]:
    weights = kind.workload.weights
    run = partial(
        milliseconds, build=lambda *w: kind.workload.chart(*w, backend), weights=weights, clock=clock
    )
    times: dict[str, list[float]] = {name: [] for name in kind.queries}
    while len(times[UNIT]) < 3 or sum(sum(each[1:]) for each in times.values()) < 1000 * budget:
        for name, each in times.items():
            each.append(run(QUERIES[name].ours))
    ours = {name: statistics.median_low(each[1:]) for name, each in times.items()}  # the first run warms up
    rows = []
    for name, taken in ours.items():
        target, _, theirs = QUERIES[name]
        row = {
            "chart": kind.workload.name,
            "query": name,
            "ms": taken,
            "ratio": taken / ours[UNIT],
            "target": target,
            "MB": with_peak_megabytes(partial(run, QUERIES[name].ours), weights[0].device.type)[1],
        }
        if with_peer and kind.peer and theirs and name in kind.peer_queries:
            runs = 1 if kind.peer_batch == 1 else 2
            their_time = min(milliseconds(theirs, kind.peer, weights, clock) for _ in range(runs))
            row["torch-struct, ms"], row["for sentences"] = their_time, kind.peer_batch
            row["speed-up a sentence"] = their_time / kind.peer_batch / (taken / len(weights[-1]))
        rows.append(row)
    return rows


def main(
    backend: str = "auto",
    device: str = "cpu",
    only: str = typer.Option("", help="Only the charts whose name has this text."),
    batch: int = 8,
    length: int = 25,
    torch_struct: bool = True,
    budget: float = typer.Option(2.0, help="Seconds for each chart."),
    cpu_time: bool = typer.Option(
        False, help="Count the process's time, as suits one thread on a busy machine."
    ),
    output: str | None = None,
) -> None:
    torch.manual_seed(0)
    print(f"{processor(device)}; backend {backend}\n")
    clock = time.process_time if cpu_time else time.perf_counter
    chosen = [kind for kind in kinds(device, batch, length) if only in kind.workload.name]
    rows = [row for kind in chosen for row in measure(kind, backend, torch_struct, budget, clock)]
    Report("queries", output).table(rows)


if __name__ == "__main__":
    typer.run(main)
