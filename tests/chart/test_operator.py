"""A chart as a torch operator: under torch.func, the compiler and export."""

import io

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch.chart import operator
from tests.chart.test_contract import make

NAMES = ["dense", "low-rank", "simple-labelled", "sparse", "spans", "chain", "dependencies-cubic"]


def function_of(name, quantity):
    """A weighted sum of a query as a function of all weights, and one of the first alone."""
    case = make(name, lengths=(3, 2), zeros=0.0)
    values = [weight.detach() for weight in case.weights.values()]

    def function(*values):
        found = getattr(case.chart(dict(zip(case.weights, values, strict=True))), quantity)
        return (found.flatten() * torch.linspace(1, 2, found.numel(), dtype=found.dtype)).sum()

    return function, values


@pytest.mark.parametrize("quantity", ["log_partition", "labelled_marginals", "entropy"])
@pytest.mark.parametrize("name", NAMES)
def test_function_transforms(name, quantity):
    function, values = function_of(name, quantity)
    every = tuple(range(len(values)))
    expected = torch.autograd.functional.jacobian(function, tuple(values))
    assert_close(torch.func.grad(function, every)(*values), expected)
    steps = [value.cos() for value in values]
    slope = sum((step * gradient).sum() for step, gradient in zip(steps, expected, strict=True))
    assert_close(torch.func.jvp(function, tuple(values), tuple(steps))[1], slope)
    stacked = [torch.stack([2 * value, value]) for value in values]
    assert_close(
        [each[1] for each in torch.func.vmap(torch.func.grad(function, every))(*stacked)], list(expected)
    )


@pytest.mark.parametrize("quantity", ["log_partition", "entropy"])
def test_hessian(quantity):
    function, (*others, emissions) = function_of("dense", quantity)

    def of_emissions(emissions):
        return function(*others, emissions)

    expected = torch.autograd.functional.hessian(of_emissions, emissions)
    assert expected.abs().max() > 0.01
    assert_close(torch.func.hessian(of_emissions)(emissions), expected)


class Loss(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        generator, self.kind = torch.Generator().manual_seed(0), kind
        self.binary = torch.nn.Parameter(torch.randn(2, 5, 5, generator=generator))
        self.index = torch.tensor([[0, 2, 3], [0, 0, 4], [1, 3, 0], [0, 1, 1], [1, 4, 2]])

    def forward(self, words, lengths):
        rules, pairs = self.binary, words @ words.mT
        if self.kind == "spans":
            chart = pt.SpanChart(torch.nn.functional.pad(pairs * rules[0, 0, 0], (1, 0, 0, 1)), lengths)
        elif self.kind == "chain":
            chart = pt.ChainChart(rules[0, :3, :3], words, lengths)
        elif self.kind == "dependencies":
            chart = pt.DependencyChart(pairs * rules[0, 0, 0], words[..., 0], lengths)
        elif self.kind == "sparse":
            chart = pt.Chart(pt.SparseRules(self.index, rules[0, 0], rules[0, 1]), words, lengths)
        elif self.kind == "simple":
            chart = pt.Chart(pt.SimpleRules(rules[:, 0], rules[:, 1], rules[:, 2, 0]), words, lengths)
        else:
            chart = pt.Chart(pt.DenseRules(rules, rules[:, 0, 0]), words, lengths)
        return (chart.log_partition + chart.entropy).sum() + chart.span_marginals.square().sum()


def batch(length=4):
    return torch.randn(2, length, 3, generator=torch.Generator().manual_seed(1)), torch.tensor([length, 3])


@pytest.mark.parametrize("kind", ["dense", "simple", "sparse", "spans", "chain", "dependencies"])
def test_compiles_as_one_graph(kind):
    torch.compiler.reset()
    loss = Loss(kind)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for length in (4, 6) if kind == "dense" else (4,):  # the second makes the length symbolic
        found, expected = compiled(*batch(length)), loss(*batch(length))
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(value, loss.binary) for value in (found, expected)))


def test_an_exported_program_is_saved_and_loaded():
    loss, file = Loss("dense"), io.BytesIO()
    torch.export.save(torch.export.export(loss, batch()), file)
    program, words = torch.export.load(file).module(), batch()[0].cos()
    assert_close(program(words, torch.tensor([2, 4])), loss(words, torch.tensor([2, 4])))
    with pytest.raises(RuntimeError, match="length"):
        program(words, torch.tensor([2, 5]))


@pytest.mark.parametrize(
    ("tangents", "wanted", "form"),
    [
        ((), (), "log_partition"),
        ((), ("binary",), "log_partition"),
        ((), (), "bound"),
        (("root",), (), "slope"),
    ],
)
def test_opcheck(tangents, wanted, form):
    case = make("dense", lengths=(3, 2), zeros=0.0)
    chart, sizes = case.chart(case.weights), []
    constants = [chart.lengths]
    description = operator.describe(chart, sizes, constants)
    seed = [torch.ones(2, dtype=torch.float64)] * bool(wanted)
    given = [*chart.weights.values(), *(chart.weights[name].cos() for name in tangents), *seed]
    question = repr((tuple(chart.weights), tangents, wanted, form))
    arguments = description, sizes, constants, question, [x.detach().requires_grad_() for x in given]
    assert set(torch.library.opcheck(operator.answer, arguments).values()) == {"SUCCESS"}
