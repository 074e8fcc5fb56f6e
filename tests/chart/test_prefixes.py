import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.chart import Chart, SpanChart
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.prefixes.products import factor, product
from pcfg_torch.rules import DenseRules, SparseRules
from tests.chart.random_rules import KINDS, random_model
from tests.simulated_device import counted

every_kind = pytest.mark.parametrize("kind", KINDS)
every_device = pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.cuda)])
TOKENS, LENGTHS = torch.tensor([[0, 1, 1, 0], [1, 0, 0, 0]]), [4, 2]


def prefixes_of(model, backend="auto"):
    chart = Chart(model.rules, model.lexicon.looked_up(TOKENS), LENGTHS, backend=backend)
    return chart.prefixes(model.word_totals)


@every_kind
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_prefixes_equal_enumeration(kind, backend):
    model = random_model(kind, binary=-7.5)  # so that sentences of over 9 words weigh next to nothing
    strings = [words for n in range(1, 10) for words in itertools.product("ab", repeat=n)]
    tokens, lengths = model.encode(strings)
    weights = Chart(model.rules, model.lexicon.looked_up(tokens), lengths, backend="reference").log_partition
    found = prefixes_of(model, backend)
    assert_close(found.log_total[0], weights.logsumexp(0))
    for row, length in enumerate(LENGTHS):
        for k in range(length + 1):
            expected = weights[(tokens[:, :k] == TOKENS[row, :k]).all(1)].logsumexp(0)
            assert_close(found.log_probs[row, k] + found.log_total[row], expected, atol=1e-7, rtol=0)
        assert found.log_probs[row, length + 1 :].isneginf().all()
        assert found.next_preterminals[row, length + 1 :].isneginf().all()


@every_kind
def test_next_words_sum_to_one_and_multiply_up_to_the_score(kind):
    model = random_model(kind)
    logs = model.next_words(TOKENS[:1])[0]
    score = model.chart_of(model.lexicon.looked_up(TOKENS[:1])).log_partition[0]
    assert_close(logs.exp().sum(1), torch.ones(5, dtype=torch.float64))
    assert_close(logs[range(5), [0, 1, 1, 0, 2]].sum(), score - model.log_total, atol=1e-12, rtol=0)


@every_kind
def test_gradients_of_two_orders(kind):
    model = random_model(kind)
    weights = [
        weight.clone().requires_grad_() for weight in (*model.rules.weights.values(), model.lexicon.logs)
    ]

    def finite_values(*weights):
        rules = model.rules.with_weights(**dict(zip(model.rules.AXES, weights, strict=False)))
        found = Chart(rules, weights[-1].T[TOKENS[:, :3]], [3, 2]).prefixes(weights[-1].logsumexp(1))
        return torch.cat([values[values > -math.inf] for values in found])

    assert torch.autograd.gradcheck(finite_values, weights, fast_mode=True)
    assert torch.autograd.gradgradcheck(finite_values, weights, fast_mode=True)


@every_kind
@every_device
def test_another_device_takes_the_tensor_path(kind, device):
    model = random_model(kind, device=device)
    with dispatch.recording() as paths, dispatch.use_backend("tensor"):
        found = model.next_words(TOKENS, LENGTHS)
    assert paths == {"tensor"}
    assert_close(found.cpu(), random_model(kind).next_words(TOKENS, LENGTHS))
    assert model.sample(2, prefix=["a", "b"]).tokens.device.type == device


@every_kind
def test_a_word_costs_a_device_no_wait_and_a_constant_number_of_launches(kind):
    model, costs = random_model(kind, device="sim"), []
    for length in (1, 8, 16, 24):  # the first call solves for the totals
        with counted() as counts:
            model.next_words(torch.zeros(2, length, dtype=torch.long))
        costs.append(counts)
    _, short, middle, long = costs
    assert (short.waits, short.uploads) == (long.waits, long.uploads)
    assert long.launches - middle.launches == middle.launches - short.launches < 8 * 200


@every_kind
def test_the_tuned_paths_are_taken_and_agree(kind):
    model = random_model(kind)
    with dispatch.recording() as paths:
        found = prefixes_of(model)
    assert paths == {"cpu"} if kind in ("dense", "sparse") else "tensor" in paths
    assert_close(found, prefixes_of(model, "reference"), atol=1e-12, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("phrases", "tags", "width"), [(1, 1, 3), (9, 2, 14), (3, 17, 16)])
def test_the_dense_kernel_agrees_on_awkward_sizes(dtype, phrases, tags, width):
    """More sentences than a group holds, spare padding, and a word that no preterminal has."""
    generator, symbols = torch.Generator().manual_seed(0), phrases + tags
    shapes = (phrases, symbols, symbols), (symbols,), (30, width, tags)
    binary, root, emissions = (torch.randn(shape, generator=generator, dtype=dtype) for shape in shapes)
    lengths = torch.randint(1, min(width, 14) + 1, (30,), generator=generator)
    emissions[lengths.argmax(), 1] = -math.inf
    rules = DenseRules(binary - 2 * math.log(symbols) - 2, root)
    found, expected = (Chart(rules, emissions, lengths, backend=b).prefixes() for b in ("auto", "reference"))
    assert_close(found, expected, atol=100 * torch.finfo(dtype).eps, rtol=100 * torch.finfo(dtype).eps)


def test_each_sentence_may_have_its_own_grammar():
    models = [random_model("dense", binary) for binary in (-3.2, -5)]
    rules = DenseRules(torch.stack([model.rules.binary for model in models]), models[0].rules.root)
    found = Chart(rules, models[0].lexicon.looked_up(TOKENS), LENGTHS).prefixes(models[0].word_totals)
    for row, model in enumerate(models):
        assert_close([part[row] for part in found], [part[row] for part in prefixes_of(model)])


@pytest.mark.parametrize(("kind", "n"), [("sparse", 1000), ("dense", 120)])
def test_an_analysis_far_below_the_other_survives_a_long_string(kind, n):
    # Symbols X, Y, a, b, c: X -> a X [0.999] | a b, and Y -> a Y [0.001] | a c. Only the last word picks Y.
    index = torch.tensor([[0, 2, 0], [0, 2, 3], [1, 2, 1], [1, 2, 4]])
    weights = torch.tensor([0.999, 0.001, 0.001, 0.999], dtype=torch.float64).log()
    rules = SparseRules(index, weights, torch.tensor([0.5, 0.5, 0, 0, 0], dtype=torch.float64).log())
    if kind == "dense":
        rules = DenseRules(
            weights.new_full((2, 5, 5), -math.inf).index_put(tuple(index.T), weights), rules.root
        )
    emissions = torch.eye(3, dtype=torch.float64)[[0] * (n - 1) + [2]].log()
    found = Chart(rules, emissions[None]).prefixes()
    expected = math.log(0.5) + (n - 2) * math.log(0.001) + math.log(0.999)
    assert found.log_probs[0, -1].item() == pytest.approx(expected, abs=1e-8)
    assert found.next_preterminals[0, -1].exp().tolist() == [0, 0, 0, 1]


@every_kind
@every_device
def test_a_device_redoes_the_sums_that_it_doubts(kind, device):
    found, expected = (random_model(kind, device=each, spread=150) for each in (device, "cpu"))
    assert_close(found.next_words(TOKENS, LENGTHS).cpu(), expected.next_words(TOKENS, LENGTHS))


@pytest.mark.parametrize("batch", [(), (3,)])
def test_products_are_exact_for_weights_of_any_range(batch):
    generator = torch.Generator().manual_seed(0)
    a, b = (400 * torch.randn(*batch, 5, 5, generator=generator, dtype=torch.float64) for _ in range(2))
    a[..., 0, :], a[..., 1, 1:], b[..., 0, :2] = -math.inf, -math.inf, -math.inf
    assert_close(product(factor(a, -1), factor(b, -2)), (a[..., None] + b[..., None, :, :]).logsumexp(-2))


def test_what_has_no_prefixes_says_why():
    model = random_model("dense")
    emissions = model.lexicon.looked_up(TOKENS)
    for chart in Chart(model.rules, emissions, required=[[(0, 2)], []]), SpanChart(torch.zeros(1, 3, 3)):
        with pytest.raises(ValueError, match="a grammar alone"):
            chart.prefixes()
    with pytest.raises(ValueError, match="diverges"):
        Chart(random_model("dense", binary=0).rules, emissions).prefixes()
