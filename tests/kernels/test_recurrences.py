"""The tuned paths of dependency and lexicalized charts, against the reference, on sentences too long to list."""

from functools import partial
from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.chart import RecurrenceChart
from pcfg_torch.chart.dependency import DependencyChart
from pcfg_torch.chart.dependency.recurrences import headed_spans, split_heads
from pcfg_torch.chart.lexicalized import BilexicalChart, LexicalizedChart
from pcfg_torch.chart.lexicalized.recurrences import head_rules, latent_ranks, word_pairs
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.lexicalized.tensor import ScaledPass
from pcfg_torch.kernels.recurrence.loops import LOGS, PLAIN
from pcfg_torch.recurrence import Recurrence, notation, over
from tests.chart import test_contract as contract
from tests.chart.cases import random_weights
from tests.kernels.without_a_gpu import (
    compile_for,
    counted_with_triton,
    in_the_interpreter,
    needs_triton,
)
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


def four_sentences(device, backend="auto"):
    generator = torch.Generator().manual_seed(0)
    weights = (torch.randn(shape, generator=generator) for shape in ((4, 30, 30), (4, 30)))
    arcs, root = (weight.to(device).requires_grad_() for weight in weights)
    return partial(DependencyChart, arcs, root, [30, 23, 17, 9], backend=backend)


def test_launches_waits_and_downloads_of_dependencies():
    chart = four_sentences("sim")
    with counted() as counts:
        chart().log_partition.sum().backward()
    assert counts.launches <= 1500 and counts.waits <= 1
    with counted() as counts:
        best = chart().viterbi()
    assert counts.downloaded_bytes < 50_000 and best == four_sentences("cpu")().viterbi()


def test_a_derivation_may_outgrow_its_room_and_use_a_cell_twice():
    r = Recurrence(1, coin=(2,))
    flips = r.table("flips", 7)
    flips[0] = r.weights["coin"][over(2)]
    for doubling in range(6):
        flips[doubling + 1] = flips[doubling] * flips[doubling]
    r.total[1] = flips[6]
    coin = torch.tensor([0.4, 0.6]).log()
    here, there = (RecurrenceChart(r, {"coin": coin.to(device)}) for device in ("cpu", "sim"))
    assert there.viterbi() == [{"coin": ((1,),) * 64}]
    (drawn,), (same,) = (chart.sample(20, torch.Generator().manual_seed(0)) for chart in (here, there))
    assert drawn == same and all(0 < uses["coin"].count((0,)) < 64 for uses in drawn)


def check_triton(kind, device, **options):
    expected = make(kind, backend="tensor", **options)
    found = make(kind, device=device, backend="triton", **options)
    with dispatch.recording() as paths:
        assert_close(first_and_second_order(*found), first_and_second_order(*expected))
        walks = [(c.topk(4), c.sample(2, torch.Generator().manual_seed(0))) for c in (found[0], expected[0])]
    assert walks[0] == walks[1] and "triton" in paths


@pytest.mark.cuda
@pytest.mark.parametrize("scale", [1.0, 300.0])
@pytest.mark.parametrize("kind", KINDS)
def test_triton_agrees_on_cuda(kind, scale):
    check_triton(kind, "cuda", scale=scale)


@pytest.mark.cuda
@pytest.mark.parametrize(("batch", "words", "spans"), [(64, 40, False), (2, 300, False), (3, 45, True)])
def test_long_sentences_on_cuda(batch, words, spans):
    shapes = {"arcs": (batch, words, words), "root": (batch, words)}
    shapes |= {"span_scores": (batch, words + 1, words + 1)} if spans else {}
    weights = random_weights(torch.Generator().manual_seed(0), 2.0, 0.0, **shapes)
    here = DependencyChart(**weights)
    there = DependencyChart(**{name: w.cuda() for name, w in weights.items()}, backend="triton")
    for quantity in ("log_partition", "arc_marginals", "entropy"):
        assert_close(getattr(there, quantity).cpu(), getattr(here, quantity))
    assert there.topk(3) == here.topk(3)


def check_triton_in_the_interpreter():
    from pcfg_torch.kernels.recurrence import triton

    chart = four_sentences("sim", "triton")
    with counted_with_triton() as counts:
        chart().log_partition.sum().backward()
    assert counts.launches <= 30, counts
    triton._WORTH_A_LAUNCH = 2  # so that several programs share a sentence
    for name in ("dependencies-cubic", "segments"):
        case = contract.make(name, lengths=(3, 2))
        tuned, plain = (case.chart(case.weights, backend=backend) for backend in ("triton", "tensor"))
        assert_close(
            *((c.entropy, contract.gradients(c.entropy.sum(), case.weights)) for c in (tuned, plain))
        )
        assert tuned.topk(3) == plain.topk(3)
    r = Recurrence(1, choice=(70, 40))  # more rows and terms than a tile holds
    rows, i = r.table("rows", 70), over(70)
    rows[i] = r.weights["choice"][i, over(40)]
    r.total[1] = rows[i]
    weights = random_weights(torch.Generator().manual_seed(0), 3.0, 0.3, choice=(2, 70, 40))
    tuned, plain = (RecurrenceChart(r, weights, backend=backend) for backend in ("triton", "auto"))
    assert_close(*((c.log_partition, c.span_marginals) for c in (tuned, plain)))
    walks = [(c.topk(3), c.sample(3, torch.Generator().manual_seed(0))) for c in (tuned, plain)]
    assert walks[0] == walks[1]


@needs_triton
def test_triton_in_the_interpreter():
    in_the_interpreter("tests.kernels.test_recurrences")


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
def test_triton_kernels_compile(capability):
    from pcfg_torch.kernels.recurrence import programs

    types = dict.fromkeys(["values", "slopes", "counts", "changes", "uniforms", "losses"], "*fp64")
    types |= dict.fromkeys(["first", "last", "size", "room"], "i32") | {"sentences": "*i64"}
    for work in (programs.SUMS, programs.CHANGES):
        compile_for(capability, programs.pass_kernel, types, "*i32", WORK=work)
    compile_for(
        capability, programs.descend_kernel, types, "*i32", DRAWING=capability == 80, RANKING=capability == 90
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_packages_own_recurrences_assign_each_cell_once_and_before_it_is_read(kind, monkeypatch):
    monkeypatch.setattr(notation.TestedRecurrence, "CHECKED", True)
    for made in (split_heads, headed_spans, head_rules, latent_ranks, word_pairs):
        made.cache_clear()
    chart = make(kind)[0]._as_sum_of_weights("viterbi")
    assert make(kind)[0].log_partition.isfinite().any() and chart._recurrence(chart.weights)._uses.any()


def test_the_tables_of_1000_words_and_their_counts_take_under_200_megabytes():
    chart = DependencyChart(torch.zeros(1, 1000, 1000), torch.zeros(1, 1000))
    assert 2 * 8 * chart._recurrence(chart.weights).size < 200e6
