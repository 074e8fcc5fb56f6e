"""The tuned paths of dependency and lexicalized charts, against the reference, on sentences too long to list."""

from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.chart.dependency import DependencyChart
from pcfg_torch.chart.lexicalized import BilexicalChart, LexicalizedChart
from pcfg_torch.kernels.lexicalized.tensor import ScaledPass
from pcfg_torch.kernels.strided.loops import LOGS, PLAIN
from pcfg_torch.kernels.strided.recurrence import Recurrence, over
from tests.chart.cases import random_weights
from tests.simulated_device import counted

LENGTHS = [3, 6, 1, 5, 2, 4, 6, 2, 3]  # more than one vector of any width
B, n = len(LENGTHS), max(LENGTHS)
VALENCE = {"stop": (B, n, 2, 2), "go": (B, n, 2, 2)}
RANKS = {
    "parent": (B, n, 2, 5),
    "head": (5, 5),
    "dependent": (2, 5, 5),
    "words": (B, n, 5),
    "root": (B, n, 5),
}
RULES = {"binary": (B, n, 2, 2, 5, 5), "root": (5,), "emissions": (B, n, 5)}
KINDS = {
    "cubic": (
        DependencyChart,
        {"arcs": (B, n, n, 2, 3), "root": (B, n, 2), **VALENCE},
        {"valence": True, "several_roots": True},
    ),
    "spans": (
        DependencyChart,
        {"arcs": (B, n, n), "root": (B, n), "span_scores": (B, n + 1, n + 1), **VALENCE},
        {"order": "either"},
    ),
    "lexicalized": (LexicalizedChart, {**RULES, "arcs": (B, n, n), "span_scores": (B, n + 1, n + 1)}, {}),
    "bilexical": (BilexicalChart, RANKS, {}),
}


def make(kind, scale=1.0, device="cpu", backend="auto", zeros=0.05):
    cls, shapes, options = KINDS[kind]
    weights = random_weights(torch.Generator().manual_seed(0), scale, zeros, **shapes)
    weights = {name: weight.to(device).requires_grad_() for name, weight in weights.items()}
    return cls(**weights, **options, lengths=LENGTHS, backend=backend), list(weights.values())


def first_and_second_order(chart, weights):
    totals = chart.log_partition
    seed = torch.arange(1.0, B + 1, dtype=totals.dtype).to(totals.device)
    counts = torch.autograd.grad(totals, weights, seed, create_graph=True)
    second = torch.autograd.grad(sum(each.square().sum() for each in counts), weights)
    return [each.detach().cpu() for each in (totals, *counts, *second)]


@pytest.mark.parametrize("scale", [1.0, 300.0])
@pytest.mark.parametrize("kind", KINDS)
def test_both_paths_agree_with_the_reference_to_second_order(kind, scale):
    expected = first_and_second_order(*make(kind, scale, backend="reference"))
    for backend in ("auto", "tensor"):
        assert_close(first_and_second_order(*make(kind, scale, backend=backend)), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_another_device_gives_the_same_answers(kind):
    chart, expected = make(kind, device="sim")[0], make(kind)[0]
    assert_close(chart.arc_marginals.cpu(), expected.arc_marginals)
    with torch.no_grad():
        assert chart.topk(3) == expected.topk(3) == make(kind, backend="reference")[0].topk(3)
        drawn = [each.sample(2, torch.Generator().manual_seed(0)) for each in (chart, expected)]
    assert drawn[0] == drawn[1]


def test_only_extreme_weights_run_in_logs():
    for scale, mode in ((3.0, PLAIN), (300.0, LOGS)):
        for kind in KINDS:
            chart = make(kind, scale)[0]
            tuned = chart._tuned({name: w.detach() for name, w in chart.weights.items()}, chart.lengths)
            assert (
                isinstance(tuned, ScaledPass) == (mode == PLAIN) if "lex" in kind else tuned.modes[0] == mode
            )


def test_a_total_beyond_float64_is_found_in_logs():
    arcs, root = torch.full((2, 12, 12), 90.0), torch.zeros(2, 12)
    arcs[1] *= -1
    expected = DependencyChart(0 * arcs, root).log_partition + 11 * arcs[:, 0, 0]
    for rows in ([0], [1], [0, 1]):
        assert_close(DependencyChart(arcs[rows], root[rows]).log_partition, expected[rows])


@pytest.mark.parametrize("backend", ["auto", "tensor"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_that_is_no_number_spoils_its_own_sentence_alone(kind, backend):
    chart, weights = make(kind, backend=backend, zeros=0.0)
    for value in (nan, inf):
        spoilt = {name: weight.detach().clone() for name, weight in zip(KINDS[kind][1], weights, strict=True)}
        next(iter(spoilt.values()))[0] = value
        totals = KINDS[kind][0](**spoilt, **KINDS[kind][2], lengths=LENGTHS, backend=backend).log_partition
        assert not totals[0] < inf
        assert_close(totals[1:], chart.log_partition[1:])


def test_launches_and_waits_of_dependencies():
    arcs, root = (torch.zeros(shape).to("sim").requires_grad_() for shape in ((4, 30, 30), (4, 30)))
    with counted() as counts:
        DependencyChart(arcs, root, [30, 23, 17, 9]).log_partition.sum().backward()
    assert counts.launches <= 1500 and counts.waits <= 1
    with counted() as counts:
        DependencyChart(arcs, root, [30, 23, 17, 9]).sample(4)
    assert counts.waits <= 2  # the check of the weights, and the tables


def test_the_tables_of_1000_words_and_their_counts_take_under_200_megabytes():
    chart = DependencyChart(torch.zeros(1, 1000, 1000), torch.zeros(1, 1000))
    assert 2 * 8 * chart._recurrence(chart.weights).size < 200e6


def test_a_step_may_not_run_off_its_table():
    recurrence = Recurrence(3, scores=(3,))
    with pytest.raises(IndexError, match="runs off the table scores"):
        recurrence.total[3] = recurrence.weights["scores"][1 + over(3)]
