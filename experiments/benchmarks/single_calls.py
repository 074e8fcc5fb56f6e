"""The rows of `whole_jobs` that are one call or one short process: each gives (job, ratio, against, notes)."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from experiments.benchmarks.language_model import word_by_word_ratio
from experiments.benchmarks.measuring import gemm_rate, seconds
from experiments.benchmarks.workloads import Workloads

Row = tuple[str, float, str, str]

_FIRST_CHART = """
import torch, pcfg_torch as pt
binary = torch.randn(30, 90, 90, requires_grad=True)
chart = pt.Chart(pt.DenseRules(binary, root=torch.randn(30)), torch.randn(2, 12, 60), lengths=[12, 7])
chart.log_partition.sum().backward()
chart.span_marginals, chart.entropy, chart.viterbi(), chart.sample(5)
"""


def word_by_word() -> Iterator[Row]:
    yield "`state.advance` with `next_words`, over 200 words", word_by_word_ratio(), "one pass", ""


def charts() -> Iterator[Row]:
    torch.manual_seed(0)
    make, rate = Workloads("cpu", None), gemm_rate("cpu")
    spans = make.spans(4, 10)
    ours, theirs = partial(spans.ours, "auto"), partial(spans.step, spans.peers["torch-struct"])
    ours()
    taken = seconds(ours)
    yield spans.name, taken / seconds(theirs), "torch-struct", f"{1000 * taken:.2f} ms"
    factored = make.low_rank(8, 30, 1024, 2048, 512), make.low_rank(16, 30, 256, 512, 128)
    for workload in (make.dense(4, 20, 30, 60), *factored, make.simple(8, 30, 512, 1024)):
        workload.ours("auto")
        taken = seconds(partial(workload.ours, "auto"))
        notes = f"{1000 * taken:.1f} ms; {rate / 1e9:.0f} GFLOP/s in a GEMM"
        yield workload.name, taken * rate / workload.operations, "the floor", notes


def _wall(*arguments: str, **environment: str) -> float:
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, check=True
    )
    return time.perf_counter() - started


def starting() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode.
        wall = partial(_wall, PYTHONDONTWRITEBYTECODE="")
        Path(grammar := f"{folder}/owls.pcfg").write_text("S -> N V [1]\nN -> 'owls' [1]\nV -> 'hoot' [1]\n")
        Path(text := f"{folder}/owls.txt").write_text("owls hoot\n")
        floor, score = (
            min(wall(*command) for _ in range(3))
            for command in (("-c", "import torch"), ("-m", "pcfg_torch", "score", grammar, text))
        )
        cold = wall("-c", _FIRST_CHART, NUMBA_CACHE_DIR=folder)
    yield "the README's chart, with an empty compile cache", cold / floor, "`import torch`", f"{cold:.0f} s"
    yield "`pcfg score` with three rules", score / floor, "`import torch`", f"{score:.1f} s"
