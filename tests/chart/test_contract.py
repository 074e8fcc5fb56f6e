"""Every query of every structure, against the enumeration of all its structures."""

from collections import Counter
from importlib import import_module
from math import inf
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.testing import assert_close

from pcfg_torch.semirings import LOG, MAX, Semiring
from tests.chart.cases import log_sum

MODULES = [
    import_module(f"tests.chart.{path.stem}") for path in sorted(Path(__file__).parent.glob("cases*.py"))
]
CASES = {name: case for module in MODULES for name, case in module.CASES.items()}

pytestmark = pytest.mark.parametrize("name", CASES)


def make(name, seed=0, lengths=(4, 1, 3), scale=1.0, zeros=0.1):
    case = CASES[name](torch.Generator().manual_seed(seed), list(lengths), scale, zeros)
    for weight in case.weights.values():
        weight.requires_grad_()
    return case


def listed(case, row):
    """The possible structures and their scores."""
    found = [(structure, score) for structure, score in case.enumerate(case.weights, row) if score > -inf]
    scores = torch.stack([score for _, score in found]) if found else torch.zeros(0, dtype=torch.float64)
    return [structure for structure, _ in found], scores


def gradients(value, weights):
    if not value.requires_grad:
        return {name: torch.zeros_like(weight) for name, weight in weights.items()}
    found = torch.autograd.grad(value, list(weights.values()), materialize_grads=True, retain_graph=True)
    return dict(zip(weights, found, strict=True))


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    lengths=st.lists(st.integers(1, 4), min_size=1, max_size=2),
    scale=st.sampled_from([1.0, 40.0, 400.0]),
    zeros=st.sampled_from([0.0, 0.3]),
)
def test_partition_and_counts(name, seed, lengths, scale, zeros):
    case = make(name, seed, lengths, scale, zeros)
    expected = torch.stack([log_sum(listed(case, row)[1]) for row in range(len(lengths))])
    counts = gradients(expected.sum(), case.weights)
    for backend in ("reference", "auto", "tensor"):
        chart = case.chart(case.weights, backend=backend)
        assert_close(chart.log_partition, expected)
        assert_close(gradients(chart.log_partition.sum(), case.weights), counts)
        assert_close({name: chart.expected_counts()[name] for name in counts}, counts)
    single = case.chart({name: weight.float() for name, weight in case.weights.items()})
    assert_close(single.log_partition, expected.float(), atol=1e-5 * scale, rtol=1e-5)
    assert_close(gradients(single.log_partition.sum(), case.weights), counts, atol=2e-5 * scale, rtol=1e-4)


def test_marginals_entropy_and_log_prob(name):
    case = make(name)
    chart = case.chart(case.weights)
    marginals, entropy = torch.zeros_like(chart.labelled_marginals), torch.zeros_like(chart.entropy)
    spans = marginals[..., 0].clone()
    picked, log_probs = [None] * 3, torch.full_like(entropy, -inf)
    for row in range(3):
        structures, scores = listed(case, row)
        log_p = scores.detach().log_softmax(0)
        entropy[row] = -(log_p.exp() * log_p).sum()
        for structure, p in zip(structures, log_p.exp().tolist(), strict=True):
            for part in case.parts(structure):
                marginals[row].numpy()[part] += p
            for span in {part[:-1] for part in case.parts(structure)}:  # a unary chain is one span
                spans[row].numpy()[span] += p
        if structures:
            picked[row], log_probs[row] = structures[-1], log_p[-1]
    assert entropy.max() > 0
    assert_close(chart.labelled_marginals, marginals)
    if marginals.dim() == 4:
        assert_close(chart.span_marginals, spans)
    assert_close(chart.entropy, entropy)
    assert_close(chart.log_prob(picked), log_probs)


@pytest.mark.parametrize("zeros", [0.0, 0.1])
def test_cross_entropy_and_kl(name, zeros):
    p, q = make(name, lengths=(3, 2)), make(name, seed=1, lengths=(3, 2), zeros=zeros)
    expected = torch.zeros(2, dtype=torch.float64)
    for row in range(2):
        (structures, scores), (others, theirs) = listed(p, row), listed(q, row)
        log_q = dict(zip(others, theirs.log_softmax(0).tolist(), strict=True))
        expected[row] = -sum(
            w * log_q.get(s, -inf) for s, w in zip(structures, scores.softmax(0).tolist(), strict=True)
        )
    own, other = p.chart(p.weights), q.chart(q.weights)
    assert_close(own.cross_entropy(other), expected)
    assert_close(own.kl(other), expected - own.entropy)


@pytest.mark.parametrize("backend", ["auto", "tensor"])
def test_second_order(name, backend):
    case = make(name, lengths=(3, 2))
    chart, expected = case.chart(case.weights, backend=backend), 0
    costs = torch.arange(chart.labelled_marginals.numel()).view_as(chart.labelled_marginals).double().sin()
    for row in range(2):
        structures, scores = listed(case, row)
        paid = scores.new_tensor([sum(costs[row][part] for part in case.parts(each)) for each in structures])
        expected += (scores.softmax(0) * (paid - scores.log_softmax(0))).sum()
    found = chart.entropy.sum() + (chart.labelled_marginals * costs).sum()
    assert_close((found, gradients(found, case.weights)), (expected, gradients(expected, case.weights)))


@pytest.mark.parametrize("backend", ["reference", "auto", "tensor"])
def test_viterbi_and_topk(name, backend):
    case = make(name, seed=2)
    chart = case.chart(case.weights, backend=backend)
    best, top = chart.viterbi(), chart.topk(12)
    for row in range(3):
        structures, scores = listed(case, row)
        score_of = dict(zip(structures, scores.tolist(), strict=True))
        expected = sorted(score_of.values(), reverse=True)[:12]
        assert len(set(top[row])) == len(top[row])
        assert [score_of[structure] for structure in top[row]] == pytest.approx(expected)
        assert score_of.get(best[row], -inf) == pytest.approx(max(expected, default=-inf))
        assert chart.max_score[row].item() == pytest.approx(max(expected, default=-inf))
    assert_close(chart.total(MAX), chart.max_score)


@pytest.mark.parametrize("backend", ["reference", "auto", "tensor"])
def test_samples_fit_the_distribution(name, backend):
    case, draws = make(name, seed=3, lengths=(3, 2), zeros=0.03), 1500
    chart = case.chart(case.weights, backend=backend)
    samples = chart.sample(draws, torch.Generator().manual_seed(0))[0]
    assert chart.sample(3, torch.Generator().manual_seed(0))[0] == samples[:3]
    structures, scores = listed(case, 0)
    seen = Counter(samples)
    assert seen.keys() <= set(structures)
    observed = torch.tensor([seen[structure] for structure in structures], dtype=torch.float64)
    expected = scores.detach().softmax(0) * draws
    bins = torch.where(expected >= 5, torch.arange(len(expected)), expected.argmin())  # pool the rare ones
    observed, expected = (torch.bincount(bins, counts)[bins.unique()] for counts in (observed, expected))
    assert chisquare(observed, expected).pvalue > 1e-3


def test_straight_through_sample(name):
    case = make(name, lengths=(3, 2), zeros=0.0)
    chart = case.chart(case.weights)
    sample = chart.straight_through_sample(torch.Generator().manual_seed(1), labelled=True)
    expected = torch.zeros_like(sample)
    for row, (structure,) in enumerate(chart.sample(1, torch.Generator().manual_seed(1))):
        for part in case.parts(structure):
            expected[row][part] += 1
    assert torch.equal(sample, expected)
    cost = torch.linspace(0, 1, sample.numel()).view_as(sample)
    soft = gradients((chart.labelled_marginals * cost).sum(), case.weights)
    assert_close(gradients((sample * cost).sum(), case.weights), soft)


@pytest.mark.parametrize("quantity", ["log_partition", "labelled_marginals", "entropy"])
def test_first_and_second_derivatives(name, quantity):
    case = make(name, lengths=(4, 2), zeros=0.0)

    def function(*values):
        return getattr(case.chart(dict(zip(case.weights, values, strict=True))), quantity)

    torch.manual_seed(0)
    assert torch.autograd.gradcheck(function, tuple(case.weights.values()), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tuple(case.weights.values()), fast_mode=True)


def test_zero_weights_give_no_nan_in_higher_derivatives(name):
    case = make(name, zeros=0.3)
    chart = case.chart(case.weights)
    found = gradients(chart.entropy.sum() + chart.labelled_marginals.square().sum(), case.weights)
    assert all(gradient.isfinite().all() for gradient in found.values())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_queries_work_without_gradients_and_leave_the_inputs_alone(name, mode):
    case = make(name)
    expected = case.chart(case.weights)
    with mode():
        weights = {name: weight.clone() for name, weight in case.weights.items()}
        chart = case.chart(weights)
        found = chart.labelled_marginals, chart.entropy, chart.expected_counts(), chart.viterbi()
    assert_close(found[:3], (expected.labelled_marginals, expected.entropy, expected.expected_counts()))
    assert found[3] == expected.viterbi()
    assert not found[0].requires_grad
    assert all(torch.equal(w, case.weights[name]) and not w.requires_grad for name, w in weights.items())


class Expectation(Semiring):
    """Pairs (weight, weight times score): a user's semiring with an axis of its own."""

    def convert(self, log_weights):
        return torch.stack([log_weights.exp(), torch.xlogy(log_weights.exp(), log_weights.exp())])

    def times(self, a, b):
        return torch.stack([a[0] * b[0], a[0] * b[1] + a[1] * b[0]])

    def sum(self, values, dim):
        return values.sum(dim)


def test_a_users_semiring(name):
    case = make(name, lengths=(4, 2), zeros=0.0)
    chart = case.chart(case.weights)
    total, weighted = chart.total(Expectation())
    assert_close(total.log(), chart.total(LOG))
    assert_close(total.log() - weighted / total, chart.entropy)
