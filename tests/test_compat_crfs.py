import math
from functools import partial

import pytest
import torch
import torch_struct
from torch.testing import assert_close

from pcfg_torch import compat

pytestmark = pytest.mark.filterwarnings("ignore:.*arg_constraints")

KINDS = {
    "spans": ("TreeCRF", (2,), {}),
    "arcs": ("DependencyCRF", (), {}),
    "one-root": ("DependencyCRF", (), {"multiroot": False}),
    "labelled": ("DependencyCRF", (2,), {}),
}
LENGTHS = torch.tensor([5, 3, 4])
close = partial(assert_close, rtol=1e-8, atol=1e-8)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def make(library, kind, seed=0, change=lambda potentials: potentials):
    name, labels, options = KINDS[kind]
    potentials = torch.randn(
        3, 5, 5, *labels, generator=torch.Generator().manual_seed(seed), dtype=torch.float64
    )
    return getattr(library, name)(change(potentials).requires_grad_(), LENGTHS, **options)


QUERIES = {
    name: lambda crf, _, name=name: getattr(crf, name)
    for name in ["partition", "max", "entropy", "marginals"]
}
QUERIES["kmax"] = lambda crf, _: crf.kmax(3)
QUERIES["log_prob"] = lambda crf, other: crf.log_prob(other.argmax.detach())


@pytest.mark.parametrize("query", QUERIES)
def test_values_and_gradients_equal_torch_structs(kind, query):
    def ask(library):
        crf = make(library, kind)
        value = QUERIES[query](crf, make(library, kind, seed=1))
        seed = torch.linspace(-1, 2, value.numel(), dtype=value.dtype).view(value.shape)
        return value, torch.autograd.grad(value, crf.log_potentials, seed)

    close(ask(compat), ask(torch_struct))


def test_divergences_follow_from_torch_structs_marginals(kind):
    """Its own `kl` and `cross_entropy` crash on dependencies."""
    (ours, our_other), (theirs, other) = (
        [make(each, kind, seed) for seed in (0, 1)] for each in (compat, torch_struct)
    )
    expected = other.partition - (theirs.marginals * other.log_potentials).flatten(1).sum(1)
    close((ours.cross_entropy(our_other), ours.kl(our_other)), (expected, expected - theirs.entropy))


def test_best_trees_and_counts_equal_torch_structs(kind):
    ours, theirs = (make(library, kind) for library in (compat, torch_struct))
    close((ours.argmax, ours.mode, ours.topk(3)), (theirs.argmax, theirs.mode, theirs.topk(3)))
    close(ours.count, make(torch_struct, kind, change=torch.zeros_like).partition.exp())


def test_samples_average_to_the_marginals(kind):
    crf = make(compat, kind)
    samples = crf.sample((20, 50), torch.Generator().manual_seed(0))
    assert_close(samples.mean((0, 1)), crf.marginals, atol=0.06, rtol=0)
    assert_close(-crf.log_prob(samples).mean((0, 1)), crf.entropy, atol=0.2, rtol=0)


def test_a_sentence_with_no_tree_on_another_device(kind):
    crf = make(compat, kind, change=lambda each: each.index_fill(0, torch.tensor(1), -math.inf).to("sim"))
    expected = make(compat, kind)
    assert crf.count[1] == 0 and not crf.marginals[1].any() and not crf.argmax[1].any()
    found = crf.log_prob(crf.argmax).cpu()
    close(found, expected.log_prob(expected.argmax).index_fill(0, torch.tensor(1), -math.inf))


def test_heads_and_arcs_convert_as_in_torch_struct():
    ours, theirs = (make(library, "arcs") for library in (compat, torch_struct))
    heads, _ = ours.from_event(ours.argmax)
    assert torch.equal(heads, theirs.from_event(theirs.argmax)[0])
    assert torch.equal(ours.to_event(heads, None), theirs.struct.to_parts(heads, lengths=LENGTHS))


@pytest.mark.parametrize(("name", "shape"), [("TreeCRF", (2, 3, 3)), ("DependencyCRF", (2, 3, 4))])
def test_a_wrong_shape_is_named(name, shape):
    with pytest.raises(ValueError, match=r"must be \[batch, n, n"):
        getattr(compat, name)(torch.zeros(shape))


@pytest.mark.parametrize("offset", [1e6, -1e30])
@pytest.mark.parametrize("kind", ["TreeCRF", "DependencyCRF"])
def test_log_prob_keeps_its_digits_beside_huge_scores(kind, offset):
    scores = torch.randn(3, 6, 6, 2, generator=torch.Generator().manual_seed(0)) * 4 + offset
    huge, plain = (getattr(compat, kind)(each) for each in (scores, scores - offset))
    torch.testing.assert_close(huge.log_prob(plain.argmax), plain.log_prob(plain.argmax), atol=1e-4, rtol=0)
