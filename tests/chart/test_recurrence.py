"""The notation as its users meet it. The contract suite checks the queries of the examples."""

import csv
import pickle
import runpy
from math import inf, log
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from examples.segments import segments
from experiments import rna
from pcfg_torch.chart.inputs import ChartTooLarge
from pcfg_torch.recurrence import Recurrence, over, starts

BACKENDS = pytest.mark.parametrize("backend", ["auto", "tensor", "reference"])


def weights_for(recurrence, batch=2):
    generator = torch.Generator().manual_seed(0)
    shapes = {name: (batch, *table.shape) for name, table in recurrence.weights.items()}
    return {
        name: torch.randn(shape, generator=generator, dtype=torch.float64) for name, shape in shapes.items()
    }


@BACKENDS
def test_terms_of_many_factors_and_products_of_sums_are_einsums(backend):
    r = Recurrence(1, a=(3, 4), b=(4, 5), c=(5, 2), d=(3,), bias=())
    (a, b, c, d, bias), (i, j, k, m) = r.weights.values(), map(over, (3, 4, 5, 2))
    by_row = r.table("by row", 3)
    by_row[i] = c[k, m] * a[i, j] * (b[j, k] + bias[()]) * d[i] + bias[()] + d[over(0)]
    r.total[1] = sum(by_row[2 - row] for row in range(3))
    weights = {name: weight.requires_grad_() for name, weight in weights_for(r).items()}
    a, b, c, d, bias = (weight.exp() for weight in weights.values())
    expected = (torch.einsum("zkm,zij,zjk,zi->z", c, a, b + bias[:, None, None], d) + 3 * bias).log()
    found = pt.RecurrenceChart(r, weights, backend=backend).log_partition
    assert_close(*((z, torch.autograd.grad(z.sum(), list(weights.values()))) for z in (found, expected)))
    assert max(step.rows * step.terms for step in r.steps) < 3 * 4 * 5 * 2


@BACKENDS
def test_indices_run_backwards_and_in_strides(backend):
    r = Recurrence(1, x=(6,), y=(3,))
    turned, i, j = r.table("turned", 3), over(3), over(2)
    turned[2 - i] = r.weights["x"][2 * i + j] * r.weights["x"][4 - i - j]
    r.total[1] = turned[i] * r.weights["y"][i]
    x, y = (weights := {name: w[0].requires_grad_() for name, w in weights_for(r).items()}).values()
    expected = torch.stack(
        [x[2 * i + j] + x[4 - i - j] + y[2 - i] for i in range(3) for j in range(2)]
    ).logsumexp(0)
    found = pt.RecurrenceChart(r, weights, backend=backend).log_partition[0]
    assert_close(*((z, torch.autograd.grad(z, [x, y])) for z in (found, expected)))


def test_short_inputs_get_the_cells_that_they_need_whatever_the_axes_are_called():
    r = Recurrence(4, x=(4,))
    suffixes, i = r.table("suffixes", 4), starts(4)
    suffixes[i] = r.weights["x"][i]
    r.total[1 + i] = suffixes[3 - i]
    weights = weights_for(r)
    assert_close(pt.RecurrenceChart(r, weights, [1, 2]).log_partition, weights["x"][[0, 1], [3, 2]])


def read_too_early(r, t, x):
    t[1] = t[0] * x[0]
    t[0] = x[1]


def assigned_twice(r, t, x):
    t[over(2)] = x[0]
    t[1] = x[1]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (read_too_early, ValueError, r"t\[0\] is read before it is assigned"),
        (assigned_twice, ValueError, r"t\[1\] is assigned twice"),
        (lambda r, t, x: t.__setitem__(0, t[0] * x[0]), ValueError, r"t\[0\] is read before"),
        (lambda r, t, x: t.__setitem__(over(2) + over(2), x[0]), ValueError, r"t\[1\] is assigned twice"),
        (lambda r, t, x: t.__setitem__(0, x[1 + over(3)]), IndexError, "3 runs off the table x"),
        (lambda r, t, x: t.__setitem__(0, x[over(2) - 1]), IndexError, "-1 runs off the table x"),
        (lambda r, t, x: x[0, 1], IndexError, r"shape \(3,\), but got 2 indices"),
        (lambda r, t, x: x[:], TypeError, r"integers and over\(size\)"),
        (lambda r, t, x: 2 * x[0], TypeError, "A number must be a weight"),
        (lambda r, t, x: t.__setitem__(0, x), TypeError, "indexed tables"),
        (lambda r, t, x: x.__setitem__(0, r.one), ValueError, "x is a weight"),
        (lambda r, t, x: t.__setitem__(0, Recurrence(1).one), ValueError, "two recurrences"),
        (lambda r, t, x: x[over(3)].sum(), TypeError, "name the axes"),
        (lambda r, t, x: over(3) == 0, TypeError, "many values"),
        (lambda r, t, x: sum(x), TypeError, "not iterable"),
        (
            lambda r, t, x: t.__setitem__(0, r.table("w", 2**17)[over(2**16) + over(2**16)]),
            MemoryError,
            "too many",
        ),
        (lambda r, t, x: pt.RecurrenceChart(r, {"x": torch.zeros(3)}).mbr("y"), ValueError, r"not \['y'\]"),
        (lambda r, t, x: r.table("t", 1), ValueError, "already"),
        (lambda r, t, x: r.table("huge", 2000, 2000, 2000), MemoryError, "over the limit"),
        (lambda r, t, x: pt.RecurrenceChart(r, {"x": torch.zeros(2, 4)}), ValueError, r"\[3\] or \[2, 3\]"),
        (lambda r, t, x: pt.RecurrenceChart(r, {"y": torch.zeros(3)}), ValueError, r"weights \['x'\]"),
    ],
)
def test_a_mistake_raises_as_it_is_made(mistake, error, message):
    r = Recurrence(2, x=(3,))
    with pytest.raises(error, match=message):
        mistake(r, r.table("t", 3), r.weights["x"])


def test_a_recurrence_too_large_for_memory_is_refused_as_its_chart_is_made():
    r = Recurrence(1, x=(1,))
    r.table("large", 1000, 1000, 1000)
    with pytest.raises(ChartTooLarge, match="PCFG_MAX_CHART_GB"):
        pt.RecurrenceChart(r, {"x": torch.zeros(1)})


def test_printing_shows_the_equations():
    assert str(segments(4, 2)).splitlines() == [
        "Recurrence up to length 4, with the weights segment[4, 2], skip[4]",
        "total[0] = 1",
        "total[4] = Σ(i < 2) total[3 - i] · segment[3 - i, i] + total[3] · skip[3]   (the last of 4)",
    ]


def test_a_structure_that_cannot_be_derived_has_no_probability():
    chart = pt.RecurrenceChart(
        segments(3, 2), {"segment": torch.zeros(3, 2), "skip": torch.zeros(3)}, [3] * 4
    )
    whole, gap = {"segment": [(0, 1)], "skip": [2]}, {"segment": [(0, 1)]}
    overlap, twice = {"segment": [(0, 1)], "skip": [1, 2]}, {"segment": [(0, 1)], "skip": [2, 2]}
    assert chart.log_prob([whole, gap, overlap, twice]).tolist() == pytest.approx(
        [-log(12), -inf, -inf, -inf]
    )
    with pytest.raises(ValueError, match="outside skip"):
        chart.score([{"skip": [3]}] * 4)


def test_divergences_need_one_recurrence():
    weights = weights_for(r := segments(3, 2))
    skipping = Recurrence(3, segment=(3, 2), skip=(3,))
    skipping.total[3] = skipping.weights["skip"][0]
    assert pt.RecurrenceChart(r, weights).kl(pt.RecurrenceChart(segments(3, 2), weights)).max() < 1e-12
    with pytest.raises(ValueError, match="same recurrence"):
        pt.RecurrenceChart(r, weights).kl(pt.RecurrenceChart(skipping, weights))


@pytest.mark.parametrize("mask", [-inf, -1e9])
def test_mbr_keeps_to_possible_structures(mask):
    r, i, j = Recurrence(1, a=(3,), t=(3, 2), b=(2,)), over(3), over(2)
    r.total[1] = r.weights["a"][i] * r.weights["t"][i, j] * r.weights["b"][j]
    t = torch.tensor([[0.4, 0], [0, 0.31], [0, 0.29]]).log().clamp(min=mask)
    (best,) = pt.RecurrenceChart(r, {"a": torch.zeros(3), "t": t, "b": torch.zeros(2)}).mbr("a", "b")
    assert best["t"] == ((1, 1),)


def test_transforms_and_the_compiler():
    r = pickle.loads(pickle.dumps(segments(4, 2)))
    segment, skip = weights_for(r).values()

    def loss(segment):
        chart = pt.RecurrenceChart(r, {"segment": segment, "skip": skip[0]}, [4, 2])
        return chart.log_partition.sum() + chart.entropy.sum()

    leaf = segment.clone().requires_grad_()
    (expected,) = torch.autograd.grad(loss(leaf), leaf)
    assert_close(torch.func.vmap(torch.func.grad(loss))(segment[None])[0], expected)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    assert_close(torch.autograd.grad(compiled(leaf), leaf)[0], expected)


@pytest.mark.parametrize(
    ("name", "printed"), [("segments", "Uses("), ("alignment", "distance: 3.0"), ("rna_folding", "(0, 9)")]
)
def test_the_examples_run(name, printed, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_rna_has_tornados_best_scores_and_can_be_trained(data_dir, tmp_path):
    with (data_dir / "rna" / "trna.tsv").open(newline="") as file:
        header, *rows = csv.reader(file, delimiter="\t")
    lines = ["\t".join(row) for row in [header, *[row for row in rows if len(row[1]) in (71, 72)][:16]]]
    (tmp_path / "few.tsv").write_text("\n".join(lines))
    rna.main(tmp_path / "few.tsv", tmp_path, seeds=1, epochs=1)
    assert float((tmp_path / "tornado.md").read_text().splitlines()[2].split("|")[2]) < 0.01
    by_method = {
        row.split("|")[1].strip(): row.split("|")[5]
        for row in (tmp_path / "training.md").read_text().splitlines()
    }
    assert float(by_method["counting"]) > float(by_method["no learning"]) + 30
