"""The tuned walks: best trees against the reference, samples against enumeration, and their cost on a device."""

import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from math import inf, log

import pytest
import torch
from scipy.stats import chisquare
from torch.testing import assert_close

from pcfg_torch.chart import Chart, SpanChart, SpanTree
from pcfg_torch.kernels import dispatch
from pcfg_torch.rules import DenseRules, LowRankRules, SparseRules
from pcfg_torch.semirings import MAX
from tests.chart.cases import CASES, random_weights
from tests.kernels.test_tuned import KINDS, random_chart
from tests.simulated_device import counted

PATHS = [
    ("cpu", "auto"),
    ("cpu", "tensor"),
    *(pytest.param("cuda", b, marks=pytest.mark.cuda) for b in ("auto", "triton")),
]
paths = pytest.mark.parametrize(("device", "backend"), PATHS)


def on(device, weights, dtype=None):
    return {name: weight.to(device, dtype) for name, weight in weights.items()}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def scores_of(chart, trees):
    """[place, sentence], for lists of trees; -inf where a list has run out."""
    places = range(max(map(len, trees)))
    return torch.stack([chart.score([own[i] if i < len(own) else None for own in trees]) for i in places])


def check_best_trees(kind, device, backend, lengths, dtype=torch.float64, k=4, **options):
    weights, chart = random_chart(kind, lengths, **options)
    tuned, reference = chart(on(device, weights, dtype), backend), chart(weights, "reference")
    with dispatch.recording() as taken:
        best, top = tuned.viterbi(), tuned.topk(k)
    expected = scores_of(reference, reference.topk(k))
    assert "reference" not in taken
    assert all(len(set(trees)) == len(trees) for trees in top)
    assert_close(scores_of(reference, top), expected, atol=300 * torch.finfo(dtype).eps, rtol=0)
    assert_close(reference.score(best), expected[0], atol=300 * torch.finfo(dtype).eps, rtol=0)


@paths
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {"lengths": [2, 11, 1, 5], "dtype": torch.float32, "T": 9},
        {"lengths": [6, 7, 3], "own": True, "scores": "plain", "zeros": 0.08, "N": 33, "T": 2},
        {"lengths": [7, 1, 8, 2], "scores": "labelled", "zeros": 0.3, "N": 3, "T": 5, "k": 9},
    ],
    ids=["mixed", "per-sentence", "labelled"],
)
def test_the_best_trees_are_the_references(kind, device, backend, options):
    check_best_trees(kind, device, backend, **options)


def assert_fits(samples, trees, scores):
    seen = Counter(samples)
    assert seen.keys() <= {tree for tree, score in zip(trees, scores, strict=True) if score > -inf}
    observed = torch.tensor([seen[tree] for tree in trees], dtype=torch.float64)
    expected = scores.softmax(0) * len(samples)
    bins = torch.where(expected >= 5, torch.arange(len(expected)), expected.argmax())  # pool the rare ones
    observed, expected = (torch.bincount(bins, counts)[bins.unique()] for counts in (observed, expected))
    assert len(observed) > 2
    assert chisquare(observed, expected).pvalue > 1e-4


def enumerated(case, row):
    trees, scores = zip(*case.enumerate(case.weights, row), strict=True)
    return trees, torch.stack(scores)


@paths
@pytest.mark.parametrize("name", CASES)
def test_samples_fit_the_distribution_and_do_not_depend_on_k(name, device, backend):
    lengths = [2, 4 if name == "spans" else 3, 1]
    case = CASES[name](seeded(4), lengths, 1.0, 0.0)
    chart = case.chart(on(device, case.weights), backend=backend)
    samples = chart.sample(2000, seeded())
    assert_fits(samples[1], *enumerated(case, 1))
    assert chart.sample(3, seeded()) == [trees[:3] for trees in samples] != chart.sample(3, seeded(1))
    assert scores_of(chart, [trees[:3] for trees in samples])[:, 0].isfinite().all()


@paths
@pytest.mark.parametrize("name", ["dense", "low-rank", "simple", "sparse"])
@pytest.mark.parametrize("gap", [150, 1000], ids=["beyond float32", "beyond float64"])
def test_samples_are_exact_where_the_heaviest_entry_of_each_cell_leads_nowhere(name, device, backend, gap):
    case = CASES[name](seeded(1), [4], 1.0, 0.0)
    weights, useless = case.weights, 2  # the first preterminal
    weights["emissions"][..., 0] += gap
    if name == "dense":
        weights["binary"][:, useless] = weights["binary"][:, :, useless] = -inf
    elif name == "sparse":
        weights["binary"][[0, 2, 4]] = weights["unary"][1] = -inf
    else:
        for side in ("left", "right"):
            weights[side].select(int(name == "simple"), useless).fill_(-inf)
    chart = case.chart(on(device, weights, torch.float32), backend=backend)
    assert_fits(chart.sample(2000, seeded())[0], *enumerated(case, 0))


@paths
@pytest.mark.parametrize("scored", [False, True])
def test_chains_round_a_cycle_are_as_long_as_they_should_be(device, backend, scored):
    """0 → 1 → 0 has weight 0.9. Label scores rule out 1 at the top of the chain, but not within it."""
    unary, root = torch.tensor([0, log(0.9), 0], device=device), torch.zeros(3, device=device)
    rules = SparseRules(torch.zeros(0, 3), root[:0], root, torch.tensor([[0, 1], [1, 0], [1, 2]]), unary)
    top = torch.tensor([0, -inf, -inf], device=device)
    rules, scores = (rules, top.expand(1, 2, 2, 3)) if scored else (rules.with_weights(root=top), None)
    chart = Chart(rules, root.new_zeros(1, 1, 1), None, scores, backend=backend)
    turns = [(len(tree.spans()) - 3) // 2 for tree in chart.sample(600, seeded())[0]]
    assert_fits(
        [min(each, 20) for each in turns],
        range(21),
        torch.tensor([0.1] * 20 + [1]).double().log() + torch.arange(21) * log(0.9),
    )
    assert [len(tree.spans()) for tree in chart.topk(12)[0]] == list(range(3, 27, 2))


@paths
@pytest.mark.parametrize("kind", KINDS)
def test_a_sentence_with_no_parse_leaves_the_others_alone(kind, device, backend):
    weights, chart = random_chart(kind, [4, 5, 3], N=3, T=4, scores="plain")
    whole = chart(on(device, weights), backend)
    expected = whole.viterbi(), whole.topk(3), whole.sample(2, seeded())
    weights["scores"][1, 2, 3] = -inf
    broken = chart(on(device, weights), backend)
    found = broken.viterbi(), broken.topk(3), broken.sample(2, seeded())
    assert [trees[1] for trees in found] == [None, [], []]
    assert [trees[::2] for trees in found] == [trees[::2] for trees in expected]
    weights["scores"][:, 2, 3] = -inf
    assert chart(on(device, weights), backend).topk(2) == [[], [], []]


@paths
def test_ties_give_every_tree_once(device, backend):
    (trees,) = SpanChart(torch.zeros(1, 7, 7, device=device), backend=backend).topk(50)
    assert len(trees) == len(set(trees)) == 42


QUERIES = {
    "viterbi": lambda chart: chart.viterbi(),
    "topk": lambda chart: chart.topk(3),
    "mbr": lambda chart: chart.mbr(),
}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_device_is_waited_for_a_few_times_and_sends_back_little(kind, query):
    counts = []
    for lengths in ([5, 3], [9, 4, 7]):
        weights, chart = random_chart(kind, lengths, N=6, T=7, scores="plain")
        with counted() as each:
            found = QUERIES[query](chart(on("sim", weights), "auto"))
        counts.append(each)
    assert found == QUERIES[query](chart(weights, "tensor"))
    assert counts[1].waits <= min(counts[0].waits + (kind == "sparse"), 8)
    assert counts[1].downloaded_bytes < 8000


def test_dense_viterbi_brings_back_under_50_kilobytes():
    weights, chart = random_chart("dense", [30, 23, 17, 9], N=30, T=60)
    with counted() as counts:
        trees = chart(on("sim", weights, torch.float32), "auto").viterbi()
    assert trees == chart(on("cpu", weights, torch.float32), "auto").viterbi()
    assert counts.downloaded_bytes < 50_000
    assert counts.waits <= 2


def derivation_score(weights, row, derivation, own):
    factors = {
        name: weights[name][row] if own else weights[name] for name in ("parent", "left", "right", "root")
    }
    score, scores = factors["root"][derivation.tree.label], weights.get("scores")
    for label, start, end, children in derivation.tree.nodes():
        if scores is not None:
            score = score + scores[row, start, end, *[label][: scores.dim() - 3]]
        if not children:
            score = score + weights["emissions"][row, start, label - len(factors["parent"])]
        for name, symbol in zip(
            factors, [label, *(c.label for c in children)] if children else [], strict=False
        ):
            score = score + factors[name][symbol, derivation.ranks[start, end]]
    return score


@pytest.mark.parametrize(("device", "backend"), [*PATHS, ("sim", "auto"), ("cpu", "reference")])
@pytest.mark.parametrize(
    "options",
    [{"N": 40}, {"N": 40, "own": True, "scores": "plain"}, {"N": 3}, {"N": 40, "scores": "labelled"}],
    ids=["in rank space", "per-sentence", "few symbols", "labelled"],
)
def test_the_best_derivation_has_the_best_score_of_any(device, backend, options):
    weights, chart = random_chart("low-rank", [3, 9, 1, 4, 8], T=5, zeros=0.05, **options)
    weights["emissions"][3, 1] = -inf
    found, reference = chart(on(device, weights), backend).best_derivation(), chart(weights, "reference")
    expected = reference._fill(MAX, reference.weights, reference.lengths)[0]  # a maximum over ranks too
    assert [each is None for each in found] == (expected == -inf).tolist() != [False] * 5
    for row, derivation in enumerate(found):
        if derivation:
            assert len(derivation.ranks) == reference.lengths[row] - 1
            assert_close(derivation_score(weights, row, derivation, options.get("own")), expected[row])


def test_the_best_derivation_needs_no_dense_form_but_needs_ranks():
    weights = random_weights(seeded(), 1.0, 0.0, parent=(400, 8), left=(500, 8), right=(500, 8), root=(400,))
    chart = Chart(LowRankRules(**weights), torch.zeros(1, 6, 100))
    (found,) = chart.best_derivation()
    assert chart.log_prob([found.tree]).isfinite()
    with pytest.raises(ValueError, match=r"no ranks.*viterbi\(\)"):
        Chart(DenseRules(torch.zeros(1, 2, 2), torch.zeros(1)), torch.zeros(1, 2, 1)).best_derivation()


def test_a_users_rules_keep_their_own_walks():
    class OwnViterbi(DenseRules):
        def best_nodes(self, weights, lengths, backend):
            return [torch.tensor([[7, 0, 1, 0]]).numpy()]

    class OwnChoices(DenseRules):
        def choices(self, cells, item):
            asked.append(item)
            return super().choices(cells, item)

    asked, weights, emissions = [], (torch.zeros(1, 2, 2), torch.zeros(2)), torch.zeros(1, 1, 1)
    assert Chart(OwnViterbi(*weights), emissions).viterbi() == [SpanTree(7, 0, 1)]
    chart = Chart(OwnChoices(*weights), emissions)
    assert chart.viterbi() == chart.topk(2)[0] == chart.sample()[0] == [SpanTree(1, 0, 1)]
    assert len(asked) == 3


def check_triton_in_the_interpreter():
    for kind, options in (
        ("dense", {"own": True}),
        ("low-rank", {}),
        ("sparse", {"own": True, "N": 12, "T": 12}),
    ):
        check_best_trees(
            kind, "cpu", "triton", [4, 2], torch.float32, 2, **{"N": 2, "T": 2, "zeros": 0.1} | options
        )
    from pcfg_torch.kernels.walks import triton

    a, b = torch.randn(2, 19, 35), torch.randn(1, 17, 35).mT  # more than a tile each way
    assert torch.equal(triton.max_product(a, b), MAX.matmul(a, b))


needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")


@needs_triton
def test_triton_kernels_in_the_interpreter():
    code = "from tests.kernels.test_walks import *; check_triton_in_the_interpreter()"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
def test_triton_kernels_compile(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from pcfg_torch.kernels.walks.triton import RULE_BLOCK, TILE, join_listed_kernel, max_product_kernel

    types = dict.fromkeys(["a", "b", "out", "cells", "weights", "best"], "*fp32") | {"index": "*i64"}
    for kernel, constants in (
        (max_product_kernel, {"TILE": TILE}),
        (join_listed_kernel, {"BLOCK": RULE_BLOCK}),
    ):
        signature = {
            name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names
        }
        source = triton.compiler.ASTSource(kernel, signature, constants)
        assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]


@paths
@pytest.mark.parametrize("with_unary", [False, True])
def test_of_listed_rules_that_tie_the_first_wins_though_it_splits_later(device, backend, with_unary):
    zeros = torch.zeros(3, device=device)
    unary = (torch.tensor([[2, 0]]), zeros[:1]) if with_unary else ()
    root = torch.tensor([0, -inf, -inf, -inf], device=device)
    rules = SparseRules(torch.tensor([[0, 1, 3], [0, 3, 1], [1, 3, 3]]), zeros, root, *unary)
    (tree,) = Chart(rules, zeros.view(1, 3, 1), backend=backend).viterbi()
    assert [(child.label, child.end) for child in tree.children] == [(1, 2), (3, 3)]
