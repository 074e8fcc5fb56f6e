import math
from collections import Counter

import pytest
import torch
import torch_struct
from torch.testing import assert_close

from pcfg_torch.compat import SentCFG

pytestmark = pytest.mark.filterwarnings("ignore:.*arg_constraints")

LOG2 = math.log(2)


def potentials(batch=3, words=5, nonterminals=2, preterminals=3, seed=0):
    generator, symbols = torch.Generator().manual_seed(seed), nonterminals + preterminals
    shapes = (batch, words, preterminals), (batch, nonterminals, symbols, symbols), (batch, nonterminals)
    return tuple(torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes)


def zeros(**sizes):
    sizes = {"batch": 1, "words": 3, "nonterminals": 1, "preterminals": 1} | sizes
    return tuple(tensor.zero_() for tensor in potentials(**sizes))


def exactly(*values):
    return torch.tensor(values, dtype=torch.float64)


def ask(distribution, query):
    return getattr(distribution, query)(3) if query in ("kmax", "topk") else getattr(distribution, query)


@pytest.mark.parametrize(
    "query", ["partition", "max", "entropy", "kmax", "topk", "marginals", "argmax", "mode"]
)
@pytest.mark.parametrize(
    ("sizes", "lengths"),
    [
        ({}, None),
        ({}, [5, 2, 3]),
        ({"batch": 1, "words": 4, "nonterminals": 4, "preterminals": 2, "seed": 1}, None),
    ],
)
def test_equals_torch_struct(query, sizes, lengths):
    lengths = lengths and torch.tensor(lengths)
    ours, theirs = (ask(cls(potentials(**sizes), lengths), query) for cls in (SentCFG, torch_struct.SentCFG))
    if query in ("topk", "argmax", "mode"):
        # Two trees with the same rules in another order tie, and may come in either order.
        gaps = SentCFG(potentials(**sizes), lengths).kmax(4).diff(dim=0) < -1e-9
        alone = gaps & torch.cat([gaps[:1], gaps[:-1]]) if query == "topk" else gaps[0]
        assert alone.double().mean() > 0.5
        ours, theirs = ((*parts[:3], parts[3][alone]) for parts in (ours, theirs))
    assert_close(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("query", ["partition", "max", "entropy", "kmax", "marginals"])
@pytest.mark.parametrize("shared", [False, True])
def test_gradients_equal_those_of_torch_struct(query, shared):
    gradients = []
    for cls in (SentCFG, torch_struct.SentCFG):
        terms, rules, roots = leaves = [tensor.requires_grad_() for tensor in potentials()]
        if shared:
            rules, roots = rules[0].expand_as(rules), roots[0].expand_as(roots)
        value = ask(cls((terms, rules, roots), torch.tensor([5, 3, 4])), query)
        value = torch.cat([part.flatten() for part in value]) if query == "marginals" else value
        gradients.append(torch.autograd.grad(value.square().sum(), leaves))
    assert_close(*gradients, rtol=1e-8, atol=1e-8)


def test_cross_entropy_and_kl():
    p, q = SentCFG(potentials()), SentCFG(potentials(seed=1))
    expected = -q.log_prob(p.marginals)  # a log-probability is linear in the parts
    assert_close(p.cross_entropy(q), expected)
    assert_close(p.kl(q), expected - p.entropy)


def test_samples_follow_log_prob():
    distribution = SentCFG(potentials(batch=2, words=3, nonterminals=1, preterminals=1))
    samples = distribution.sample((20, 100), torch.Generator().manual_seed(0))
    assert [part.shape for part in samples] == [(20, 100, *part.shape) for part in distribution.argmax]
    for log_probs in distribution.log_prob(samples).flatten(0, 1).T:
        counts = Counter(log_probs.exp().round(decimals=9).tolist())
        assert len(counts) == 2 and sum(counts) == pytest.approx(1)
        assert sum((count - 2000 * p) ** 2 / (2000 * p) for p, count in counts.items()) < 10.8  # p = 0.001
    assert [part.shape for part in distribution.sample()] == [part.shape for part in distribution.argmax]


def test_log_prob_and_its_gradient_with_impossible_rules_and_padding():
    terms, rules, roots = potentials()
    rules[:, 0, 0], terms[1, 3:] = -math.inf, math.nan
    distribution = SentCFG((terms, rules.requires_grad_(), roots), [5, 3, 4])
    log_prob = distribution.log_prob(distribution.argmax)
    assert_close(log_prob, distribution.max - distribution.partition)
    (gradient,) = torch.autograd.grad(log_prob.sum(), rules)
    assert_close(gradient, distribution.argmax[1] - distribution.marginals[1])


def test_needs_no_gradients_and_leaves_its_arguments_alone():
    arguments = potentials()
    expected = SentCFG(arguments).marginals
    assert not any(tensor.requires_grad for tensor in arguments)
    with torch.inference_mode():
        assert_close(SentCFG(potentials()).marginals, expected)


# torch-struct 0.5 is silently wrong on each input below. Three words have two trees.


def test_one_row_of_rules_at_minus_infinity():
    terms, rules, roots = zeros()
    rules[0, 0, 0] = -math.inf  # no nonterminal on the left, so only the right-branching tree remains
    distribution = SentCFG((terms, rules, roots))
    assert_close(distribution.partition, exactly(0))
    assert_close(distribution.marginals[1][0, 0], exactly([0, 0], [1, 1]))
    assert_close(distribution.marginals, distribution.argmax)


def test_one_word_that_nothing_emits():
    terms, rules, roots = zeros(batch=2)
    terms[0, 1] = -math.inf
    distribution = SentCFG((terms, rules, roots))
    assert_close(distribution.partition, exactly(-math.inf, LOG2))
    assert_close(distribution.max, exactly(-math.inf, 0))
    assert_close(distribution.log_prob(distribution.sample()), exactly(-math.inf, -LOG2))
    assert not any(part[0].any() for part in (*distribution.marginals, *distribution.argmax))


def test_very_small_emissions():
    terms, rules, roots = zeros()
    partition = SentCFG((terms - 1e5, rules, roots)).partition
    assert partition.item() == pytest.approx(-3e5 + LOG2, abs=1e-8)
    assert f"{partition.item():.2f}" == "-299999.31"


def test_more_trees_asked_for_than_exist():
    distribution = SentCFG(zeros())
    assert_close(distribution.kmax(4)[:, 0], exactly(0, 0, -math.inf, -math.inf))
    spans = distribution.topk(4)[3]
    assert spans.flatten(1).sum(1).tolist() == [2, 2, 0, 0]
    assert not torch.equal(spans[0], spans[1])


def test_a_sentence_of_one_word():
    distribution = SentCFG(zeros(batch=2, words=4), torch.tensor([4, 1]))
    assert_close(distribution.partition, exactly(math.log(5), -math.inf))
    assert_close(distribution.marginals[0].sum(-1), exactly([1, 1, 1, 1], [0, 0, 0, 0]))


def test_a_length_of_zero():
    with pytest.raises(ValueError, match="length"):
        SentCFG(zeros(batch=2), torch.tensor([3, 0]))
