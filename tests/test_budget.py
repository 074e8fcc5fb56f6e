"""Inference sizes its batches once, by the device's memory."""

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.inference import Failures
from pcfg_torch.kernels import budget
from pcfg_torch.kernels.budget import Footprint
from tests.simulated_device import counted
from tests.training.toys import treebank

CPU = torch.device("cpu")


def test_a_device_that_cannot_be_asked_has_4_gb_and_a_cpu_keeps_to_its_cache_and_its_limit(monkeypatch):
    lengths, footprint = [10] * 1000, Footprint(span=20_000)
    assert budget.free_bytes(torch.device("sim")) == 4e9
    assert [len(rows) for rows in budget.batches(lengths, footprint, torch.device("sim"))] == [454, 454, 92]
    assert len(budget.batches(lengths, footprint, CPU)[0]) == 2**24 * torch.get_num_threads() // (55 * 20_000)
    monkeypatch.setenv("PCFG_MAX_CHART_GB", "0.02")
    assert {len(rows) for rows in budget.batches(lengths, footprint, CPU)} == {2}
    assert budget.batches([99, 1, 1], footprint, CPU) == [[1, 2], [0]]


def test_a_gpu_may_use_what_is_free_and_what_torch_holds_idle(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (700, 8000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 300)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 200)
    assert budget.most_numbers(torch.device("cuda"), shared=10) == 90


@pytest.mark.parametrize("name", ["markov", "lexicalized"])
def test_a_parser_takes_a_batch_whole(name):
    text = treebank()
    model = pt.train(name, {"output": None}, data={"train": text, "dev": [], "test": []}).model.to("sim")
    launches = []
    for copies in (1, 1, 20):
        with counted() as counts:
            list(pt.parse(model, text[:1] * copies))
        launches.append(counts.launches)
    assert launches[2] < 1.2 * launches[1]


def test_markov_parses_the_penn_test_split_in_15_000_launches(data_dir, monkeypatch):
    """Each batch's longest sentences set its launches, so only they are run: all take a minute on a CPU."""
    model = pt.train("markov", {"data.dev": None, "data.test": None, "output": None}).model.to("sim")
    test, failures = list(pt.corpus.read(data_dir / "treebank/combined/wsj_{0180..0199}.mrg")), Failures()
    batches = budget.batches
    monkeypatch.setattr(budget, "batches", lambda *arguments: [rows[-2:] for rows in batches(*arguments)])
    with counted() as counts:
        list(pt.parse(model, test, failures=failures))
    assert failures.sentences == 245 and failures.sentences - failures.no_parse >= 2
    assert counts.launches <= 15_000
