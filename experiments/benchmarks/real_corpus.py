"""The dense chart on a real corpus's mix of lengths, with fresh weights and with those that EM converges to."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch

from experiments.benchmarks.measuring import seconds, with_peak_megabytes
from pcfg_torch import PCFG, Chart, DenseRules, Vocabulary, optim
from pcfg_torch.base_model import Batch
from pcfg_torch.corpus import Cleaning, batch_by_length, read
from pcfg_torch.locations import data_folder

SENTENCES, ITERATIONS, CELLS = 400, 150, 10_000


def _batches(rows: Sequence[Sequence[int]], device: str) -> list[Batch]:
    groups = batch_by_length([len(row) for row in rows], CELLS)
    return [Batch.pad([rows[i] for i in group], device=torch.device(device)) for group in groups]


def _charts(model: PCFG, batches: Sequence[Batch], backend: str) -> Iterator[Chart]:
    binary, root, lexicon = (
        t().detach().requires_grad_() for t in (model.binary, model.root, model.emissions)
    )
    for batch in batches:
        yield Chart(DenseRules(binary, root), lexicon.T[batch.tokens], batch.lengths, backend=backend)


def _one_pass(model: PCFG, batches: Sequence[Batch], backend: str) -> None:
    for chart in _charts(model, batches, backend):
        chart.log_partition.sum().backward()


def rows(device: str, backend: str) -> Iterator[dict[str, Any]]:
    corpus = list(read(data_folder() / "treebank" / "combined", cleaning=Cleaning(max_length=40)))[:SENTENCES]
    vocabulary = Vocabulary.build(sentence.words for sentence in corpus)
    texts = [vocabulary.encode(sentence.words) for sentence in corpus]
    fresh = PCFG(nonterminals=30, preterminals=60, vocab_size=len(vocabulary)).to(device)
    batches = _batches(texts, device)
    converged = deepcopy(fresh)
    optimizer = optim.EM(converged.parameters())
    for _ in range(ITERATIONS):
        optimizer.zero_grad()
        for batch in batches:
            (-converged(batch).log_partition.sum()).backward()
        optimizer.step()

    baseline = None
    for name, model, copies in (("fresh", fresh, 1), ("converged", converged, 1), ("fresh", fresh, 10)):
        batches = _batches(texts * copies, device)
        work = partial(_one_pass, model, batches, backend)
        redone = sum(int(chart.recomputed.sum()) for chart in _charts(model, batches, backend))
        memory, time = with_peak_megabytes(work, device)[1], seconds(work, budget=2)
        baseline = baseline or time
        yield {
            "weights": name,
            "sentences": len(texts) * copies,
            "rules under 1e-30": f"{(model.binary().exp() < 1e-30).float().mean():.0%}",
            "ms": round(1000 * time),
            "× first row": time / baseline,
            "MB": memory and round(memory),
            "sentences redone": redone,
        }
