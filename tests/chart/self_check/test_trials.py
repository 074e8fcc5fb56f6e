import pytest
import torch

from pcfg_torch.chart.self_check import trials, workloads
from pcfg_torch.chart.self_check.trials import Result
from pcfg_torch.kernels import dispatch
from tests.chart.self_check import faulty

CPU, SIZE = torch.device("cpu"), workloads.Size(2, 4, 2)


@pytest.fixture(autouse=True)
def one_timed_run(monkeypatch):
    monkeypatch.setattr(trials, "_TIMED_RUNS", 1)


@pytest.mark.parametrize("kind", workloads.KINDS)
def test_each_kind_agrees_on_another_device(kind):
    result = trials.try_one(kind, "tensor", torch.device("sim"), SIZE)
    assert result.failure is None and result.backward_error < 1e-5


@pytest.mark.parametrize("kind", [faulty.wrong_gradient, faulty.not_a_number])
def test_a_fault_in_the_backward_pass_alone_is_found(kind):
    result = trials.try_one(kind, "tensor", CPU, SIZE)
    assert result.failure == "disagrees" and result.forward_error < 1e-5 < result.backward_error


def test_a_fault_that_the_guard_hides_is_found(monkeypatch):
    def broken_pass(*arguments):
        found = run(*arguments)
        if found is not None:
            found.inexact = torch.ones_like(found.inexact)
        return found

    run = dispatch.run
    monkeypatch.setattr(dispatch, "run", broken_pass)
    assert "guard" in trials.try_one(workloads.spans, "tensor", CPU, SIZE).failure


def test_a_hang_is_reported():
    (result,) = trials.try_all([faulty.hanging], ["tensor"], CPU, SIZE, timeout=0.1)
    assert result.failure == "no answer in 0.1 s"


def test_the_fastest_must_agree_everywhere():
    times = {"reference": (9, 9), "auto": (1, 20), "tensor": (6, 6), "triton": (1, 1)}
    results = [Result("", name, seconds=each) for name in times for each in times[name]]
    assert trials.fastest(results) == "triton"
    assert trials.fastest([*results, Result("", "triton", "crashed")]) == "auto"


def test_the_command_reports_crashes_and_errors_and_goes_on(pcfg, monkeypatch):
    monkeypatch.setattr(workloads, "KINDS", (faulty.crashing, faulty.raising))
    options = [
        "--backend",
        "reference",
        "--backend",
        "tensor",
        "--batch",
        "2",
        "--length",
        "4",
        "--symbols",
        "2",
    ]
    *_, first, crash, third, error, _, verdict = pcfg("check", *options, status=1).lines
    assert first.endswith("agrees") and third.endswith("agrees")
    assert crash.endswith("FAILED: crashed (SIGKILL)") and "FAILED: ZeroDivisionError" in error
    assert verdict == "The fastest backend that agrees on every chart is reference."
