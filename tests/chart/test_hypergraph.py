"""What a general hypergraph offers beyond the contract suite."""

from functools import partial
from math import inf, log

import pytest
import torch

from pcfg_torch import Hypergraph, HypergraphChart
from pcfg_torch.kernels.hypergraph import graph
from tests.chart.cases_hypergraph import CASES

# Two words, and two ways to join them.
EDGES = [(1, 0, 0, 0), (2, 0, 0, 0), (3, 1, 2, 0), (3, 2, 1, 0)]


@pytest.mark.parametrize(
    ("backend", "device", "scale"),
    [
        ("auto", "cpu", 1),
        ("auto", "cpu", 40),
        ("tensor", "cpu", 40),
        ("auto", "sim", 1),
        ("reference", "sim", 1),
    ],
)
def test_every_path_gives_the_references_values(backend, device, scale, monkeypatch):
    case = CASES["latent-forest"](torch.Generator().manual_seed(0), [5, 1, 3], scale, 0.2)
    expected = case.chart(case.weights, backend="reference")
    monkeypatch.setattr(graph, "_TERMS_IN_A_STEP", 200)  # cuts levels into several steps
    chart = case.chart({name: w.float().to(device) for name, w in case.weights.items()}, backend=backend)
    close = partial(torch.testing.assert_close, check_device=False, check_dtype=False, atol=1e-4, rtol=1e-4)
    for name in "log_partition", "inside", "edge_marginals", "labelled_marginals":
        close(getattr(chart, name).cpu(), getattr(expected, name))
    close(chart.expected_counts()["rules"].cpu(), expected.expected_counts()["rules"])
    assert chart.max_rule() == expected.max_rule()
    assert chart.recomputed.any() == (scale > 1 and backend != "reference")


@pytest.mark.parametrize("backend", ["auto", "tensor", "reference"])
def test_scores_on_the_edges_are_enough(backend):
    scores = torch.tensor([[0, 0, log(1), log(3)], [-inf, 0, 0, 0]])
    chart = HypergraphChart(Hypergraph.from_edges([EDGES, EDGES[:1]]), edge_scores=scores, backend=backend)
    assert chart.log_partition.tolist() == pytest.approx([log(4), -inf])
    assert chart.edge_marginals[0].tolist() == pytest.approx([1, 1, 0.25, 0.75])
    best, second = (((0, 0), (1, 0), (place, 0)) for place in (3, 2))
    assert chart.viterbi() == chart.mbr() == [best, None]
    assert chart.topk(3) == [[best, second], []] and chart.max_rule() == [[0, 1, 3], None]


def test_mbr_has_the_most_expected_edges_and_annotations():
    case = CASES["latent-forest"](torch.Generator().manual_seed(1), [3], 1.0, 0.1)
    chart = case.chart(case.weights)

    def gain(structure):
        edges = sum(chart.edge_marginals[0, place] for place, _ in structure)
        return edges + sum(chart.labelled_marginals[0][part] for part in case.parts(structure))

    assert chart.mbr() == [
        max((each for each, score in case.enumerate(case.weights, 0) if score > -inf), key=gain)
    ]


@pytest.mark.parametrize(
    ("edges", "sizes", "message"),
    [
        ([], None, "must list edges"),
        ([(1, 0, 0, -1)], None, "none negative"),
        (EDGES[::-1], None, "sorted by parent"),
        ([(1, 1, 0, 0)], None, "numbered before"),
        (EDGES, [[2, 1]], "3 positive numbers"),
        (EDGES, [[2, 2, 2]], "the last must be 1"),
        (EDGES, [[2, 3, 1]], "children of one size"),
    ],
)
def test_bad_edges_are_refused(edges, sizes, message):
    with pytest.raises(ValueError, match=message):
        Hypergraph.from_edges([edges], sizes)


def test_bad_weights_and_structures_are_refused():
    annotated = Hypergraph.from_edges([EDGES], [[2, 2, 1]])
    with pytest.raises(ValueError, match=r"rules must have shape \[4\]"):
        HypergraphChart(annotated, torch.zeros(3))
    with pytest.raises(ValueError, match=r"edge_scores must have shape \[1, 4\]"):
        HypergraphChart(annotated, edge_scores=torch.zeros(1, 3))
    for structure in ((2, 0),), ((0, 2),), ((4, 0),), ((0, 0), (1, 0)):
        with pytest.raises(ValueError, match="structure 0"):
            HypergraphChart(annotated, torch.zeros(4)).score([structure])
