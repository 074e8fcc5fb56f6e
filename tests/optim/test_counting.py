import copy
import math

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.models import Table

TOKENS = torch.tensor([[0, 1, 2, 1], [2, 2, 0, 1]])


def small_model():
    torch.manual_seed(0)
    return pt.PCFG(2, 3, 3).double()


def backward(model):
    loss = -model(TOKENS).log_partition.sum()
    loss.backward()
    return loss.item()


def test_the_opening_example_runs_as_written():
    vocab = pt.Vocabulary.build([["a", "b", "c"]])
    batches = [TOKENS, [[1, 2, 3], [3]]]

    model = pt.PCFG(nonterminals=16, preterminals=32, vocab_size=len(vocab))
    before = sum(model(batch).log_partition.sum().item() for batch in batches)
    optimizer = pt.optim.EM(model.parameters())
    for batch in batches:
        loss = -model(batch).log_partition.sum()
        loss.backward()
    optimizer.step()

    assert sum(model(batch).log_partition.sum().item() for batch in batches) > before


def test_a_claimed_gradient_is_minus_the_count_and_a_step_uses_it_up():
    model = small_model()
    counts = model(TOKENS).expected_counts()["binary"].detach().view(-1, 2, 5, 5).sum(0)
    optimizer = pt.optim.EM(model.parameters())
    backward(model)
    torch.testing.assert_close(-model.binary.logits.grad, counts)
    optimizer.step()
    torch.testing.assert_close(model.binary().exp(), counts / counts.sum((1, 2), keepdim=True))
    with pytest.raises(RuntimeError, match="no counts"):
        optimizer.step()


@pytest.mark.parametrize("layout", [{"dims": 1}, {"dims": 2}, {"groups": torch.tensor([2, 0, 2])}])
def test_an_unclaimed_table_has_its_true_gradient(layout):
    table = Table(torch.zeros(3, 2), **layout)
    logits = torch.linspace(-1, 2, 6, dtype=torch.float64).view(3, 2).requires_grad_()
    assert torch.autograd.gradcheck(table.normalize, logits)
    totals = table.totals(table.normalize(logits).exp())
    torch.testing.assert_close(totals, torch.ones_like(totals))


def test_zero_probabilities_give_no_nan():
    table = Table(torch.tensor([[0.0, -math.inf], [-math.inf, -math.inf]]))
    assert table().tolist() == [[0, -math.inf], [-math.inf, -math.inf]]
    table().exp().sum().backward()
    assert table.logits.grad.isfinite().all()


def test_smoothing_spares_structural_zeros_and_unseen_distributions_stay():
    table = Table(torch.tensor([[0.0, 0, 0], [0, 1, 2]]), allowed=torch.tensor([True, True, False]))
    unseen = table()[1].detach()
    table.fit(torch.tensor([[3.0, 1, 0], [0, 0, 0]]))
    torch.testing.assert_close(table().exp(), torch.stack([torch.tensor([0.75, 0.25, 0]), unseen.exp()]))
    table.fit(torch.tensor([[3.0, 0, 0], [0, 0, 0]]), smoothing=1.0)
    torch.testing.assert_close(table().exp(), torch.tensor([[0.8, 0.2, 0], [0.5, 0.5, 0]]))


def test_replacing_the_optimizer_is_all_that_a_user_does():
    model, untouched = small_model(), small_model()
    optimizer = pt.optim.EM(model.parameters())
    backward(model)
    optimizer = torch.optim.Adam(model.parameters())
    assert backward(model) == backward(untouched)
    torch.testing.assert_close(model.binary.logits.grad, untouched.binary.logits.grad)
    optimizer.step()


def test_a_gradient_optimizer_refuses_counts():
    model = small_model()
    em, adam = pt.optim.EM(model.parameters()), torch.optim.Adam(model.parameters())
    backward(model)
    with pytest.raises(RuntimeError, match="gradients hold counts"):
        adam.step()
    assert not copy.deepcopy(model).binary.claimed
    stale = model(TOKENS).log_partition.sum()
    em.release()
    with pytest.raises(RuntimeError, match="compute it again"):
        stale.backward()
    with pytest.raises(RuntimeError, match="released"):
        em.step()


def test_a_count_optimizer_refuses_other_parameters_and_claims_nothing():
    model = small_model()
    with pytest.raises(ValueError, match=r"not tables \(the first has shape \[2, 4\]\)"):
        pt.optim.MLE([{"params": model.parameters()}, {"params": torch.nn.Linear(4, 2).parameters()}])
    assert not model.binary.claimed


def test_a_count_optimizer_refuses_what_are_no_counts():
    model = small_model()
    early = -model(TOKENS).log_partition.sum()
    optimizer = pt.optim.EM(model.parameters())
    for loss in (early, model(TOKENS).log_partition.sum()):
        optimizer.zero_grad()
        loss.backward()
        with pytest.raises(RuntimeError, match="negative count"):
            optimizer.step()


def test_stepwise_em_keeps_a_running_average_in_its_state():
    def step(table, optimizer, counts):
        (-table() * torch.tensor(counts)).sum().backward()
        optimizer.step()

    table = Table(torch.zeros(2))
    optimizer = pt.optim.EM(table.parameters(), stepwise=True, decay=1.0)
    step(table, optimizer, [3.5, 0.0])  # Half of (0.5, 0.5) and half of these make (2, 0.25).
    twin = copy.deepcopy(table)
    resumed = pt.optim.EM(twin.parameters())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(twin, resumed, [0.0, 5.5])  # Two thirds of that and a third of these make (4/3, 2).
    torch.testing.assert_close(twin().exp(), torch.tensor([0.4, 0.6]))


def test_a_deep_copy_of_an_optimizer_trains_its_own_tables():
    def step(table, optimizer):
        (-table() @ torch.tensor([3.0, 1.0])).backward()
        optimizer.step()

    table = Table(torch.zeros(2))
    optimizer = pt.optim.EM(table.parameters(), stepwise=True)
    step(table, optimizer)
    other_table, other = copy.deepcopy((table, optimizer))
    step(other_table, other)
    assert not torch.equal(other_table(), table())
    step(table, optimizer)
    assert torch.equal(other_table(), table())
    del other
    assert table.claimed and not other_table.claimed
    optimizer.release()
    assert not copy.deepcopy((table, optimizer))[0].claimed
