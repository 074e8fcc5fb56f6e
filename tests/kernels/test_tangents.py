"""Second order on the sparse, span and chain passes, against the reference, and the work that they give a device."""

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.chart import ChainChart, Chart
from pcfg_torch.kernels import dispatch
from pcfg_torch.rules import SparseRules
from tests.chart.cases import random_weights
from tests.kernels.test_tuned import random_chart, values_and_gradients
from tests.simulated_device import counted

PATHS = [("cpu", "auto"), ("cpu", "tensor+graphs"), ("sim", "auto")]
LENGTHS = [30, 23, 17, 9]


def random_chain(lengths, T=5, order=1, leading=0, scale=1.0, zeros=0.0):
    batch, n = len(lengths), max(lengths) + 1
    shapes = {
        "transitions": (batch, n - 1)[:leading] + (T,) * (order + 1),
        "emissions": (batch, n, T),
        "start": (*(batch,)[:leading], T),
        "end": (batch,)[:leading] + (T,) * order,
    }
    weights = random_weights(torch.Generator().manual_seed(0), scale, zeros, **shapes)
    return weights, lambda w, backend: ChainChart(**w, lengths=lengths, order=order, backend=backend)


CHARTS = {
    "sparse": lambda: random_chart("sparse", [11, 1, 2, 6], N=7, T=9),
    "sparse-own": lambda: random_chart("sparse", [6, 9, 3], N=9, T=5, own=True, scores="plain", zeros=0.2),
    "sparse-labelled": lambda: random_chart("sparse", [7, 1, 8], N=3, T=8, scores="labelled", zeros=0.3),
    "sparse-sharp": lambda: random_chart("sparse", [9, 8, 7], N=4, T=4, scores="labelled", scale=40.0),
    "sparse-far-apart": lambda: random_chart("sparse", [9, 1, 7], N=4, T=4, scale=500.0, zeros=0.1),
    "spans": lambda: random_chart("spans", [13, 1, 2, 6], zeros=0.1),
    "spans-labelled": lambda: random_chart(
        "spans", [7, 9], N=2, T=3, scores="labelled", scale=40.0, zeros=0.5
    ),
    "chain": lambda: random_chain([9, 1, 2, 5], T=11),
    "chain-far-apart": lambda: random_chain([9, 1, 7], scale=500.0, zeros=0.2),
    "chain-own-trigram": lambda: random_chain([6, 9, 2], order=2, leading=1, zeros=0.3),
    "chain-per-word": lambda: random_chain([6, 9, 1], T=3, order=3, leading=2, zeros=0.3),
    "chain-one-word": lambda: random_chain([1, 1], leading=2),
}


def answers(chart, weights, backend, device="cpu"):
    """Each of three losses with its gradients."""
    inputs = [weight.to(device, copy=True).requires_grad_() for weight in weights.values()]
    own, found = chart(dict(zip(weights, inputs, strict=True)), backend), []
    marginals = own.labelled_marginals.flatten(1)
    rewards = torch.randn(marginals.shape, generator=torch.Generator().manual_seed(1)).to(marginals)
    for values in (own.log_partition, own.entropy, (marginals * rewards).sum(1)):
        seed = torch.arange(len(values)).to(values) - 1.5
        found += [
            values,
            *torch.autograd.grad(values, inputs, seed, retain_graph=True, materialize_grads=True),
        ]
    return [each.detach().cpu() for each in found]


@pytest.mark.parametrize("name", CHARTS)
def test_both_orders_agree_with_the_reference(name):
    weights, chart = CHARTS[name]()
    expected = answers(chart, weights, "reference")
    for device, backend in PATHS[: 3 if name.endswith(("labelled", "trigram")) else 2]:
        assert_close(answers(chart, weights, backend, device), expected, atol=1e-8, rtol=1e-8)


@pytest.mark.parametrize("backend", ["auto", "tensor"])
@pytest.mark.parametrize("name", ["sparse-labelled", "spans-labelled", "chain"])
def test_second_order_never_runs_the_reference(name, backend, monkeypatch):
    weights, chart = CHARTS[name]()
    monkeypatch.setattr(type(chart(weights, backend)), "_fill", None)
    # Marginals beneath unary rules rest on inside values, which only the reference differentiates.
    monkeypatch.setattr(Chart, "labelled_marginals", Chart.top_marginals)
    found = answers(chart, {key: weight.float() for key, weight in weights.items()}, backend)
    assert_close([each.double() for each in found], answers(chart, weights, backend), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("device", "backend"), PATHS)
@pytest.mark.parametrize("name", [name for name in CHARTS if name.startswith("chain")])
def test_chains_decode_as_the_reference_does(name, device, backend):
    weights, chart = CHARTS[name]()
    tuned, reference = (
        chart({k: w.to(device) for k, w in weights.items()}, backend),
        chart(weights, "reference"),
    )
    assert tuned.viterbi() == reference.viterbi()
    assert tuned.topk(7) == reference.topk(7)
    assert_close(tuned.inside.cpu(), reference.inside)
    drawn = [paths[0] if paths else None for paths in tuned.sample(3)]
    assert torch.equal(reference.score(drawn).isfinite(), reference.log_partition.isfinite())


def work_of_log_partition(chart, weights):
    inputs = {name: weight.float().to("sim").requires_grad_() for name, weight in weights.items()}
    with counted() as counts:
        chart(inputs, "auto").log_partition.sum().backward()
    return counts


def test_sparse_launches():
    generator = torch.Generator().manual_seed(0)
    index = torch.stack(torch.unravel_index(torch.randperm(100**3, generator=generator)[:2000], [100] * 3), 1)
    weights = random_weights(generator, 1.0, 0.0, binary=(2000,), root=(100,), emissions=(4, 30, 60))
    counts = work_of_log_partition(
        lambda w, _: Chart(SparseRules(index, w["binary"], w["root"]), w["emissions"], LENGTHS), weights
    )
    assert counts.launches <= 1500 and counts.waits == 1


@pytest.mark.parametrize(("order", "leading"), [(1, 0), (2, 2)])
def test_chain_launches(order, leading):
    weights, chart = random_chain(LENGTHS, T=12, order=order, leading=leading)
    counts = work_of_log_partition(chart, weights)
    assert counts.launches <= 843 and counts.waits == 1


@pytest.mark.parametrize("walk", [ChainChart.viterbi, ChainChart.sample, lambda chart: chart.topk(3)])
def test_a_chain_brings_back_only_its_paths(walk):
    weights, chart = random_chain(LENGTHS, T=12, order=2)
    chart = chart({name: weight.to("sim") for name, weight in weights.items()}, "auto")
    with counted() as counts:
        walk(chart)
    assert counts.waits <= 2 and counts.downloaded_bytes <= 3000


@pytest.mark.parametrize("device", ["cpu", "sim", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("scale", [1, 400])
@pytest.mark.parametrize(("labels", "order"), [(600, 1), (75, 2)])
def test_many_labels_with_shared_transitions_take_matrix_products(labels, order, scale, device):
    weights, chart = random_chain([4, 1, 3], T=labels, order=order)
    weights = {name: scale * weight for name, weight in weights.items()}
    with dispatch.recording() as paths:
        found = values_and_gradients(chart, weights, "auto", device)
    assert_close(found, values_and_gradients(chart, weights, "reference"))
    assert paths == {"tensor"} or scale > 1
