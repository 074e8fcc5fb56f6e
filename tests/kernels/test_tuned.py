"""Each tuned path against the reference, on sizes too large to enumerate and awkward for vectors."""

import os
import subprocess
import sys
from importlib import import_module

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pcfg_torch.chart import Chart, DependencyChart, SpanChart
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.runtime import simd
from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules
from tests.chart.cases import random_weights
from tests.kernels.without_a_gpu import (
    compile_for,
    counted_with_triton,
    in_the_interpreter,
    needs_triton,
)
from tests.simulated_device import counted

KINDS = ["dense", "low-rank", "simple", "sparse", "spans"]
PATHS = [
    *(("cpu", backend) for backend in ("auto", "tensor", "tensor+graphs")),
    *(
        pytest.param("cuda", b, marks=pytest.mark.cuda)
        for b in ("auto", "tensor+graphs", "triton", "triton+graphs")
    ),
]


def random_chart(kind, lengths, N=17, T=35, scale=1.0, zeros=0.0, own=False, scores=None, seed=0):
    """The weights, and a function from such weights to their chart."""
    generator, S, batch, n = torch.Generator().manual_seed(seed), N + T, len(lengths), max(lengths) + 1
    binary = torch.randint(S, (12 * S, 3), generator=generator).unique(dim=0).flip(0)
    unary = torch.randint(S, (S, 2), generator=generator).unique(dim=0)

    def sparse(**weights):  # lighter unary rules, so that their cycles converge
        return SparseRules(binary, unary_index=unary, **{**weights, "unary": -weights["unary"].abs() - 2})

    make, shapes = {
        "dense": (DenseRules, {"binary": (N, S, S)}),
        "low-rank": (LowRankRules, {"parent": (N, 21), "left": (S, 21), "right": (S, 21)}),
        "simple": (SimpleRules, {"left": (N, S), "right": (N, S)}),
        "sparse": (sparse, {"binary": (len(binary),), "unary": (len(unary),)}),
        "spans": (None, {}),
    }[kind]
    shapes = {name: (batch,) * own + shape for name, shape in {**shapes, "root": (S,)}.items()}
    spans = {"scores": (batch, n + 1, n + 1) + (S,) * (scores == "labelled")} if scores or not make else {}
    weights = random_weights(generator, scale, zeros, **shapes, emissions=(batch, n, T), **spans)

    def chart(w, backend):
        if not make:
            return SpanChart(w["scores"], lengths, backend=backend)
        rules = make(**{name: w[name] for name in shapes})
        return Chart(rules, w["emissions"], lengths, w.get("scores"), backend=backend)

    return weights, chart


def values_and_gradients(chart, weights, backend, device="cpu", dtype=torch.float64):
    inputs = [weight.to(device, dtype).requires_grad_() for weight in map(torch.clone, weights.values())]
    values = chart(dict(zip(weights, inputs, strict=True)), backend).log_partition
    seed = torch.arange(len(values)).to(values) - 1.5
    return [
        x.detach().cpu().double()
        for x in (values, *torch.autograd.grad(values, inputs, seed, materialize_grads=True))
    ]


def second_order(chart, weights, backend, device="cpu", dtype=torch.float64):
    """A slope along every weight and one along the span scores alone, with their gradients."""
    inputs = [weight.to(device, dtype).requires_grad_() for weight in map(torch.clone, weights.values())]
    made = chart(dict(zip(weights, inputs, strict=True)), backend)
    _, values = made._values(
        "expected", {name: w.detach().nan_to_num(neginf=0).cos() for name, w in made.weights.items()}
    )
    marginals = made.span_marginals
    costs = torch.arange(marginals.numel()).view(marginals.shape).to(marginals).sin()
    loss = (values * (torch.arange(len(values)).to(values) - 1.5)).sum() + (marginals * costs).sum()
    return [
        x.detach().cpu().double()
        for x in (values, *torch.autograd.grad(loss, inputs, materialize_grads=True))
    ]


def check(
    kind, device, backend, lengths, dtypes=(torch.float32, torch.float64), run=values_and_gradients, **options
):
    weights, chart = random_chart(kind, lengths, **options)
    expected = run(chart, weights, "reference")
    for dtype in dtypes:
        tolerance = 300 * torch.finfo(dtype).eps * options.get("scale", 1)
        found = run(chart, weights, backend, device, dtype)
        assert_close(found, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(("device", "backend"), PATHS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {"lengths": [19, 1, 2, 5, 11]},
        {"lengths": [6, 9, 3], "own": True, "scores": "plain", "zeros": 0.2, "N": 33, "T": 5},
        {"lengths": [7, 1, 8], "scores": "labelled", "zeros": 0.5, "N": 3, "T": 16},
        {"lengths": [9, 8, 7], "scale": 12.0, "N": 5, "T": 4},
        {"lengths": [9, 8, 7], "scale": 40.0, "scores": "labelled", "N": 4, "T": 4},
        {"lengths": [9, 1, 7], "scale": 500.0, "zeros": 0.1, "N": 4, "T": 4},
    ],
    ids=["mixed", "per-sentence", "labelled", "sharp", "sharper", "far-apart"],
)
def test_values_and_gradients(kind, device, backend, options):
    check(kind, device, backend, **options)
    if backend != "tensor+graphs" or device == "cuda":
        check(
            kind,
            device,
            backend,
            run=second_order,
            **options | {"lengths": [min(n, 9) for n in options["lengths"]]},
        )


@pytest.mark.parametrize(("device", "backend"), PATHS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scores", [None, "plain", "labelled"])
def test_viterbi_and_inside(kind, device, backend, scores):
    weights, chart = random_chart(kind, [19, 1, 2, 9], zeros=0.1, scores=scores, own=scores == "plain")
    tuned, reference = (
        chart({k: w.to(device) for k, w in weights.items()}, backend),
        chart(weights, "reference"),
    )
    assert_close(reference.score(tuned.viterbi()), reference.max_score)
    assert_close(tuned.inside.cpu(), reference.inside)


@pytest.mark.parametrize("own", [(False, True), (True, False)])
def test_a_divergence_between_a_shared_grammar_and_one_for_each_sentence(own):
    def divergence(backend):
        charts, leaves = [], []
        for seed, each in enumerate(own):
            weights, chart = random_chart("dense", [7, 3, 5], N=5, T=9, own=each, seed=seed)
            leaves += [weight.requires_grad_() for weight in weights.values()]
            charts.append(chart(weights, backend))
        values = charts[0].kl(charts[1])
        return values, torch.autograd.grad(values.sum(), leaves)

    assert_close(divergence("auto"), divergence("reference"))


def check_dense_in_single_precision():
    for run in (values_and_gradients, second_order):
        check("dense", "cpu", "auto", [11, 1, 2, 5], [torch.float32], run, scores="labelled")


def test_the_other_vector_width():
    code = "from tests.kernels.test_tuned import *; check_dense_in_single_precision()"
    other = {"PCFG_VECTOR_BYTES": "32" if simd.VECTOR_BYTES == 64 else "64"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | other, check=True)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_do_not_change_the_result(kind):
    weights, chart = random_chart(kind, [12, 3, 9, 9, 2])
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(values_and_gradients(chart, weights, "auto"))
    finally:
        torch.set_num_threads(before)
    assert_close(*results)
    assert torch.tensor(1e-38) / 10 > 0, "the caller's threads must get their denormals back"


@pytest.mark.parametrize("backend", ["auto", "tensor"])
@pytest.mark.parametrize("kind", KINDS[:4])
def test_the_guard_passes_ordinary_grammars_and_catches_extreme_ones(kind, backend):
    if (kind, backend) == ("sparse", "tensor"):
        pytest.skip("this path sums logs, and needs no guard")
    for scale, zeros, expected in ((1.0, 0.0, False), (5.0, 0.5, False), (500.0, 0.0, True)):
        weights, chart = random_chart(kind, [12, 9], scale=scale, zeros=zeros)
        assert chart({k: w.float() for k, w in weights.items()}, backend).recomputed.any() == expected


def test_the_sparse_guard_passes_underflow_that_does_not_matter():
    weights, chart = random_chart("sparse", [12, 9])
    weights["binary"][::3] -= 400
    assert not chart(weights, "auto").recomputed.any()
    assert_close(*(values_and_gradients(chart, weights, backend) for backend in ("auto", "reference")))


class Operations(TorchDispatchMode):
    """Counts operations, and those of them that on a GPU would wait for it or copy from the host."""

    WAITING = ("_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "unique", "lift_fresh")

    def __init__(self):
        super().__init__()
        self.all = self.waiting = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.all += 1
        self.waiting += any(name in operation.name() for name in self.WAITING)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("kind", [*KINDS, "dependencies"])
def test_every_width_takes_the_same_operations_and_none_waits(kind):
    counts = []
    for length in (5, 8, 11):
        weights, chart = random_chart(kind.replace("dependencies", "spans"), [length, 3], scores="plain")
        if kind == "dependencies":  # a GPU runs the reference

            def chart(w, _, length=length):
                arcs = w["scores"][:, 2:, 2:]
                return DependencyChart(arcs, arcs[:, 0], [length, 3], backend="reference")

        with Operations() as operations:
            values_and_gradients(chart, weights, "tensor")
        counts.append(operations)
    short, middle, long = counts
    assert 0 < middle.all - short.all == long.all - middle.all
    assert short.waiting == middle.waiting == long.waiting


@pytest.mark.parametrize("scale", [1.0, 100.0])
def test_bfloat16_products_are_close(scale):
    weights, chart = random_chart("low-rank", [12, 9], scale=scale)
    exact, rough = (
        values_and_gradients(chart, weights, b, dtype=torch.float32) for b in ("auto", "tensor+bfloat16")
    )
    assert_close(rough, exact, atol=0.05, rtol=0.01)
    assert scale > 1 or not torch.equal(rough[0], exact[0])


def launches(kind, lengths, backend, counted=counted, **sizes):
    weights, chart = random_chart(kind, lengths, **sizes)
    weights = {name: weight.float().to("sim").requires_grad_() for name, weight in weights.items()}
    with counted() as counts:
        chart(weights, backend).log_partition.sum().backward()
    return counts


@pytest.mark.parametrize(("kind", "most"), [("dense", 1200), ("low-rank", 1000), ("simple", 1000)])
@pytest.mark.parametrize("size", [30, 8], ids=["by-rank", "by-symbol"])
def test_launches_and_waits(kind, most, size):
    counts = launches(kind, [30, 23, 17, 9], "auto", N=size, T=60)
    assert counts.launches <= most and counts.waits == 2  # for the guard, and for finite masks


def check_triton_in_the_interpreter():
    single = [torch.float32]
    check("dense", "cpu", "triton", [5, 4], single, scores="plain", N=34, T=2)  # more than a block of symbols
    check("simple", "cpu", "triton", [4], single, N=130, T=2)
    check(
        "sparse", "cpu", "triton", [4, 2], single, scores="plain", zeros=0.2, N=9, T=5
    )  # two blocks of pairs
    for kind in ("dense", "low-rank"):
        check(kind, "cpu", "triton", [5, 1], single, second_order, scores="labelled", N=2, T=3, own=True)
    for module in ("dense", "factored"):  # more splits than a block holds
        import_module(f"pcfg_torch.kernels.{module}.triton").SPLITS = 2
        check(module.replace("factored", "low-rank"), "cpu", "triton", [6], single, N=20, T=2)

    for kind, size in (("dense", 30), ("low-rank", 30), ("low-rank", 4), ("simple", 30)):
        short, long = (launches(kind, [n], "triton", counted_with_triton, N=size).launches for n in (4, 6))
        assert 5 <= (long - short) / 2 <= 10, (kind, short, long)


@needs_triton
def test_triton_kernels_in_the_interpreter():
    in_the_interpreter("tests.kernels.test_tuned")


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
def test_triton_kernels_compile(capability):
    types = dict.fromkeys(["edges", "width", "batch", "size", "sides", "matrix", "pair_blocks"], "i32")
    types |= dict.fromkeys(("scales", "own_scales", "tops"), "*fp64") | {"floor": "fp32"}
    for name in ("widths_triton", "dense.triton", "factored.triton"):
        module = import_module(f"pcfg_torch.kernels.{name}")
        for kernel in (value for name, value in vars(module).items() if name.endswith("_kernel")):
            constants = {name: True if name == "ADD" else 32 for name in kernel.arg_names if name.isupper()}
            compile_for(capability, kernel, types, "*fp32", **constants)
    sparse = import_module("pcfg_torch.kernels.sparse.triton")
    types |= {"count": "i32", "symbols": "i32", "pairs": "*i64"}
    for kernel in (sparse.sum_kernel, sparse.hand_down_kernel):
        compile_for(capability, kernel, types, "*fp64", BLOCK=sparse.PAIRS)


def test_a_path_is_named_with_only_the_options_that_it_heeds(monkeypatch):
    name_on = Backend.name_on
    monkeypatch.setattr(
        Backend, "name_on", lambda own, path, _, heeded: name_on(own, path, torch.device("cuda"), heeded)
    )
    weights, chart = random_chart("dense", [3], N=2, T=2)
    dependencies = DependencyChart(torch.zeros(1, 3, 3), torch.zeros(1, 3), backend="tensor+graphs")
    for made, expected in ((chart(weights, "tensor+graphs"), "tensor+graphs"), (dependencies, "tensor")):
        with dispatch.recording() as paths:
            assert made.log_partition.isfinite().all()
        assert paths == {expected}
