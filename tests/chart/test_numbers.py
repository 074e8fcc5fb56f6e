"""Digits, masks, NaN, memory and threads: where a chart could give a wrong number and say nothing."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch.chart.inputs import ChartTooLarge
from pcfg_torch.kernels import dispatch
from tests.chart.test_chart import dense
from tests.chart.test_contract import CASES, gradients, make

BACKENDS = pytest.mark.parametrize("backend", ["auto", "tensor", "reference"])
PLACES = pytest.mark.parametrize(
    ("device", "backend"),
    [
        ("cpu", "auto"),
        ("cpu", "reference"),
        ("sim", "auto"),
        pytest.param("cuda", "auto", marks=pytest.mark.cuda),
    ],
)
NAMES = ["dense", "low-rank", "simple", "sparse", "spans-labelled", "chain", "dependencies-cubic"]


@BACKENDS
@pytest.mark.parametrize("scale", [30.0, 1e4, 1e7])
@pytest.mark.parametrize("name", NAMES)
def test_large_float32_scores_keep_their_digits(name, scale, backend):
    case = make(name, lengths=(9, 6), scale=scale, zeros=0.0)
    single = {key: weight.detach().float() for key, weight in case.weights.items()}
    if name == "sparse":
        single["unary"] = -single["unary"].abs()
    chart = case.chart(single, backend=backend)
    exact = case.chart({key: weight.double() for key, weight in single.items()}, backend="reference")
    best = exact.viterbi()
    assert_close(chart.log_prob(best), exact.log_prob(best).float(), atol=3e-4, rtol=0)
    assert_close(chart.entropy, exact.entropy.float(), atol=3e-4, rtol=0)
    assert (chart.log_prob(best) <= 0).all() and (chart.entropy >= 0).all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_weight_changed_in_place_gives_consistent_values(mode):
    with mode():
        binary, root, emissions = (weight.clone() for weight in dense())
        chart = pt.Chart(pt.DenseRules(binary, root), emissions)
        best, _ = chart.viterbi(), chart.log_prob(chart.viterbi()) + chart.log_partition
        binary *= 3
        assert_close(chart.log_prob(best), pt.Chart(pt.DenseRules(binary, root), emissions).log_prob(best))


@PLACES
@pytest.mark.parametrize("mask", [-1e9, -1e30, torch.finfo(torch.float32).min])
def test_a_sentence_whose_every_tree_is_masked_takes_the_least_masked_ones(mask, device, backend):
    binary, root, emissions = inputs = [weight.to(device) for weight in dense()]
    paid = torch.zeros(2, 6, 6)
    paid[0, 0, 5] = 1  # by every tree
    paid[0, 1, 3] = mask > -1e38  # by some
    masked = pt.Chart(pt.DenseRules(binary, root), emissions, None, (paid * mask).to(device), backend=backend)
    exact = pt.Chart(pt.DenseRules(binary, root), emissions, forbidden=[[(1, 3)] * (mask > -1e38), []])
    assert_close(masked.log_partition[0].cpu(), torch.tensor(mask))
    assert_close(*(torch.autograd.grad(chart.log_partition.sum(), inputs) for chart in (masked, exact)))
    assert_close(masked.entropy, exact.entropy)
    assert masked.topk(3) == exact.topk(3)
    if mask > -1e38:  # a tree that pays one mask more is that much less likely
        other = pt.Chart(pt.DenseRules(binary, root), emissions, required=[[(1, 3)], []]).viterbi()
        assert_close(masked.log_prob(other)[0].cpu(), torch.tensor(mask))


ONE_WORD = {  # the places of all the weights of the second word of the first sentence
    "dense": {"emissions": (0, 1)},
    "low-rank": {"emissions": (0, 1)},
    "sparse": {"emissions": (0, 1)},
    "spans-labelled": {"label_scores": (0, 1, 2)},
    "chain": {"emissions": (0, 1)},
    "dependencies-cubic": {"arcs": (0, slice(None), 1), "root": (0, 1)},
    "lexicalized": {"emissions": (0, 1)},
    "bilexical": {"words": (0, 1), "root": (0, 1)},
}


@PLACES
@pytest.mark.parametrize(
    ("dtype", "mask"),
    [(torch.float32, -1e9), (torch.float32, torch.finfo(torch.float32).min), (torch.float64, -1e12)],
)
@pytest.mark.parametrize("name", ONE_WORD)
def test_a_mask_on_all_the_weights_of_a_word_changes_only_the_sums(name, dtype, mask, device, backend):
    case = make(name, lengths=(4, 3), zeros=0.0)
    masked = {key: weight.detach().to(dtype, copy=True) for key, weight in case.weights.items()}
    plain = {key: weight.clone() for key, weight in masked.items()}
    for key, place in ONE_WORD[name].items():
        masked[key][place] += mask
        plain[key][place] = masked[key][place] - mask  # with the digits that are left
    chart, exact = (
        case.chart({k: w.to(device) for k, w in masked.items()}, backend=backend),
        case.chart(plain),
    )
    other = case.chart({key: (weight / 2).to(device) for key, weight in plain.items()}, backend=backend)
    halved, close = (
        case.chart({k: w / 2 for k, w in plain.items()}),
        partial(assert_close, atol=1e-4, rtol=1e-4),
    )
    best, drawn = chart.viterbi(), [row[0] for row in exact.sample(1, torch.Generator().manual_seed(0))]
    close(exact.score(best), exact.max_score)
    close(*(exact.score([top[-1] for top in each.topk(3)]) for each in (chart, exact)))
    close(chart.log_prob(drawn).cpu(), exact.log_prob(drawn))
    close((chart.labelled_marginals.cpu(), chart.entropy.cpu()), (exact.labelled_marginals, exact.entropy))
    close((chart.kl(other).cpu(), other.kl(chart).cpu()), (exact.kl(halved), halved.kl(exact)))
    unmasked = case.chart({key: weight.to(device) for key, weight in plain.items()}, backend=backend)
    samples = [each.sample(5, torch.Generator().manual_seed(0)) for each in (chart, unmasked)]
    assert samples[0] == samples[1]


@BACKENDS
@pytest.mark.parametrize("bad", [nan, inf])
@pytest.mark.parametrize("name", NAMES)
def test_nan_and_infinite_weights_give_nan_or_one_error(name, bad, backend):
    case = make(name, lengths=(4, 4), zeros=0.0)
    for key in {"binary", "left", "emissions", "label_scores", "arcs"} & case.weights.keys():
        weights = {each: weight.detach().clone() for each, weight in case.weights.items()}
        place = (0, 1, 2)[: weights[key].dim()] if key != "emissions" else (0, 1, 0)
        weights[key][place] = bad
        chart = case.chart(weights, backend=backend)
        assert not chart.log_partition[0] < inf
        assert chart.entropy[0].isnan() and chart.span_marginals[0].isnan().any()
        for walk in (chart.viterbi, chart.sample, chart.mbr, lambda chart=chart: chart.topk(2)):
            with pytest.raises(pt.InputError, match=r"not NaN or \+inf"):
                walk()


def test_log_span_marginals_have_finite_gradients_on_a_padded_batch():
    binary, root, emissions = inputs = dense()
    chart = pt.Chart(pt.DenseRules(binary, root), emissions, [5, 3], forbidden=[[(1, 3)], []])
    assert_close(chart.log_span_marginals.exp(), chart.span_marginals)
    assert torch.equal(chart.log_span_marginals == -inf, chart.span_marginals == 0)
    found = torch.autograd.grad(pt.SpanChart(chart.log_span_marginals, [5, 3]).entropy.sum(), inputs)
    assert all(each.isfinite().all() and each.any() for each in found)


@pytest.mark.parametrize("name", ["dense-labelled", "low-rank", "sparse", "spans-labelled"])
def test_inside_times_outside_is_each_symbols_expected_count(name):
    case = make(name, lengths=(4, 3), zeros=0.0)
    chart = case.chart(case.weights)
    expected = torch.zeros_like(chart.inside)
    for row in range(2):
        trees, scores = zip(*case.enumerate(case.weights, row), strict=True)
        for tree, chance in zip(trees, torch.stack(scores).softmax(0).tolist(), strict=True):
            for label, start, end in tree.spans():
                expected[row, start, end, label] += chance
    assert_close((chart.inside + chart.outside - chart.log_partition[:, None, None, None]).exp(), expected)


@pytest.mark.parametrize("name", ["dense-labelled", "low-rank", "sparse", "spans-labelled"])
def test_outside_values_hold_for_weights_of_any_size(name):
    case = make(name, lengths=(4, 3), scale=900.0, zeros=0.0)
    if name == "sparse":
        case.weights["unary"] = -case.weights["unary"].abs()
    chart = case.chart(case.weights)
    expected = torch.full_like(chart.inside, -inf)
    for row in range(2):
        for tree, score in case.enumerate(case.weights, row):
            for label, start, end in tree.spans():
                expected[row, start, end, label] = torch.logaddexp(expected[row, start, end, label], score)
    assert_close(chart.inside + chart.outside, expected)


def test_outside_values_stand_where_nothing_is_inside():
    emissions = torch.tensor([[[0, -inf], [0, -inf]]])
    binary = torch.tensor([[[0, 0, 0], [0, 0.5, 0.1], [0, 0.4, 0]]]).log()
    outside = pt.Chart(pt.DenseRules(binary, torch.zeros(1)), emissions).outside.exp()
    assert_close(outside[0, [0, 1], [1, 2], 1:], torch.tensor([[0.5, 0.4], [0.5, 0.1]]))


def test_the_memory_limit_holds_on_the_reference(monkeypatch):
    binary, root, emissions = dense(batch=4, n=25, N=32, T=48)
    monkeypatch.setenv("PCFG_MAX_CHART_GB", "0.06")
    with pytest.raises(ChartTooLarge, match="PCFG_MAX_CHART_GB"):
        pt.Chart(pt.DenseRules(binary, root), emissions, backend="reference").entropy.sum().backward()


@pytest.mark.parametrize("failing", ["gradients", "along"])
def test_running_out_of_memory_in_the_backward_pass_splits_the_batch(failing, monkeypatch):
    case, tuned = make("dense-per-sentence", zeros=0.0), pt.Chart._tuned

    def step():
        chart = case.chart(case.weights)
        return gradients(chart.log_partition.sum() + chart.span_marginals.square().sum(), case.weights)

    def fail(*_):
        failures.append(True)
        raise torch.OutOfMemoryError

    def one_at_a_time(self, weights, lengths):
        found = tuned(self, weights, lengths)
        if len(lengths) > 1:
            setattr(found, failing, fail)
        return found

    expected, failures = step(), []
    monkeypatch.setattr(pt.Chart, "_tuned", one_at_a_time)
    assert_close(step(), expected)
    assert failures


def test_charts_in_threads_leave_the_precision_setting_alone(request):
    settings = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    settings.fp32_precision = "tf32"
    binary, root, emissions = dense()

    def work(_):
        return pt.Chart(pt.DenseRules(binary, root), emissions, backend="tensor").log_partition

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_a_chart_does_not_pin_a_precision_that_was_inherited(request):
    request.addfinalizer(partial(setattr, torch.backends, "fp32_precision", torch.backends.fp32_precision))
    binary, root, emissions = dense()
    torch.backends.fp32_precision = "tf32"
    assert (
        pt.Chart(pt.DenseRules(binary, root), emissions, backend="tensor+tf32").log_partition.isfinite().all()
    )
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == torch.backends.mkldnn.matmul.fp32_precision == "ieee"


def test_an_evaluated_chart_can_be_copied():
    binary, root, emissions = dense()
    chart = pt.Chart(pt.DenseRules(binary * 2, root), emissions)
    expected = chart.log_partition, chart.entropy
    twin = copy.deepcopy(chart)
    assert_close((twin.log_partition, twin.entropy), expected)


@pytest.mark.parametrize("name", CASES)
def test_every_chart_takes_every_backend_and_the_one_in_use(name):
    case = make(name, lengths=(3, 2))
    with pt.use_backend("reference"), dispatch.recording() as taken:
        expected, named = case.chart(case.weights).log_partition, case.chart(case.weights, backend="tensor")
    assert (taken, named.backend, case.chart(case.weights).backend) == ({"reference"}, "tensor", "auto")
    assert_close(case.chart(case.weights, backend="tensor+graphs+tf32").log_partition, expected)


@pytest.mark.parametrize("through_compat", [False, True])
def test_each_row_of_an_expanded_weight_gets_its_own_gradient(through_compat):
    binary, root, emissions = dense(batch=3)
    expanded = binary.expand(3, -1, -1, -1), root.expand(3, -1)
    if through_compat:
        totals = pt.compat.SentCFG((emissions, *expanded)).partition
    else:
        totals = pt.Chart(pt.DenseRules(*expanded), emissions).log_partition
    by_rule, by_root = torch.autograd.grad(totals.sum(), expanded)
    assert_close((by_rule.sum((1, 2, 3)), by_root.sum(1)), (torch.full((3,), 4.0), torch.ones(3)))


@pytest.mark.parametrize("mask", [-1e9, -1e12])
def test_a_lighter_mask_beneath_a_heavy_one_still_holds(mask):
    emissions = torch.tensor([[[-1e4, 0], [0, 0]]], dtype=torch.float64)
    emissions[0, 0] += mask
    chart = pt.ChainChart(torch.tensor([[20.0, 20], [0, -1]]), emissions)
    assert chart.viterbi() == [(1, 0)] and chart.labelled_marginals[0, 0].tolist() == pytest.approx([0, 1])


def test_large_scores_are_not_taken_for_masks():
    generator = torch.Generator().manual_seed(0)
    emissions, moves = (
        1e4 * torch.randn(20, 6, 3, generator=generator),
        1e3 * torch.randn(3, 3, generator=generator),
    )
    for offset in (1e7, 1e10):
        assert (
            pt.ChainChart(moves, emissions.double() + offset).viterbi()
            == pt.ChainChart(moves, emissions).viterbi()
        )


def test_masks_whose_sum_overflows_leave_divergences_and_outside_values_alone():
    binary, root, emissions = (weight.detach().double() for weight in dense(batch=1))
    masked, plain = emissions.clone(), emissions.clone()
    masked[0, 1:3], plain[0, 1:3] = torch.finfo(torch.float64).min, 0
    chart, exact, other = (pt.Chart(pt.DenseRules(binary, root), each) for each in (masked, plain, emissions))
    assert_close(chart.kl(other), exact.kl(other))
    assert_close(chart.outside[0, 0, 3], exact.outside[0, 0, 3])
