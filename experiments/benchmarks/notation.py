"""What the special kernels earn: each beside the same structure written in the notation, or on the tensor path.

python -m experiments.benchmarks.notation
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from experiments.benchmarks.measuring import processor, seconds
from experiments.benchmarks.workloads import Workload, Workloads
from experiments.report import Report
from pcfg_torch.chart import BilexicalChart, ChainChart, LexicalizedChart, RecurrenceChart
from pcfg_torch.recurrence import Recurrence, over, starts


def spans(n: int) -> Recurrence:
    r = Recurrence(n, scores=(n + 1, n + 1))
    inside, scores, i = r.table("inside", n + 1, n + 1), r.weights["scores"], starts(n)
    inside[i, i + 1] = scores[i, i + 1]
    for width in range(2, n + 1):
        i = starts(n - width + 1)
        j, k = i + width, i + 1 + over(width - 1)
        inside[i, j] = (inside[i, k] * inside[k, j]).sum(k) * scores[i, j]
    r.total[n] = inside[0, n]
    return r


def chains(n: int, labels: int) -> Recurrence:
    r = Recurrence(n, transitions=(labels, labels), emissions=(n, labels))
    (transitions, emissions), forward, a, b = (
        r.weights.values(),
        r.table("forward", n, labels),
        over(labels),
        over(labels),
    )
    forward[0, b] = emissions[0, b]
    for i in range(1, n):
        forward[i, b] = (forward[i - 1, a] * transitions[a, b]).sum(a) * emissions[i, b]
    r.total[n] = forward[n - 1, b]
    return r


def random(name: str, chart: Any, *shapes: tuple[int, ...]) -> Workload:
    return Workload(name, [torch.randn(shape) for shape in shapes], lambda *w: chart(*w[:-1], backend=w[-1]))


def in_notation(workload: Workload, r: Recurrence) -> Callable[[], Any]:
    return partial(
        workload.step, lambda *w: RecurrenceChart(r, dict(zip(r.weights, w, strict=True))).log_partition
    )


def pairs(make: Workloads) -> Iterator[tuple[Workload, str, Callable[[], Any]]]:
    for batch, n in ((64, 30), (8, 100), (1, 300)):
        yield (work := make.spans(batch, n)), "notation", in_notation(work, spans(n))
    for batch, n, labels in ((64, 30, 17), (32, 100, 45)):
        work = random(f"chain: {batch}, {n}, {labels}", ChainChart, (labels, labels), (batch, n, labels))
        yield work, "notation", in_notation(work, chains(n, labels))
    for work in (
        make.dense(16, 30, 30, 60),
        make.low_rank(16, 30, 256, 512, 128),
        make.sparse(8, 25, 100, 2000),
        random("lexicalized: 4, 20, 15, 30", LexicalizedChart, (4, 20, 2, 15, 45, 45), (15,), (4, 20, 45)),
        random(
            "bilexical, rank 300",
            BilexicalChart,
            (4, 20, 15, 300),
            (45, 300),
            (2, 45, 300),
            (4, 20, 300),
            (4, 20, 15),
        ),
    ):
        yield work, "tensor", partial(work.ours, "tensor")


def main() -> None:
    torch.manual_seed(0)
    rows = []
    for workload, name, other in pairs(Workloads("cpu", None)):
        own = partial(workload.ours, "auto")
        torch.testing.assert_close(other()[0], own()[0])
        time = seconds(own)
        rows.append(
            {
                "chart": workload.name,
                "ms": 1000 * time,
                "beside": name,
                "its time over ours": seconds(other) / time,
            }
        )
    print(processor())
    Report("notation").table(rows)


if __name__ == "__main__":
    main()
