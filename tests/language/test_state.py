import math
import pickle

import pytest
import torch
from torch.testing import assert_close

from pcfg_torch.grammars import parse_grammar
from pcfg_torch.kernels import dispatch
from pcfg_torch.language import LanguageModel
from pcfg_torch.models.grammar_model import GrammarModel
from tests.chart.random_rules import KINDS, random_model
from tests.grammars.enumeration import awkward_grammar

pytestmark = pytest.mark.filterwarnings("ignore::pcfg_torch.grammars.checks.GrammarWarning")
every_kind = pytest.mark.parametrize("kind", KINDS)


def states_of(model, words):
    states = [model.start()]
    for word in words:
        states[-1].advance(words[0])  # which must leave it as it was
        states.append(states[-1].advance(word))
    return states


def check(model, words):
    states, (tokens, _) = states_of(model, words), model.encode([list(words)])
    with dispatch.use_backend("reference"):
        log_probs, next_words = model.prefixes(tokens).log_probs[0], model.next_words(tokens)[0]
    assert_close(torch.stack([state.log_prob for state in states]), log_probs, atol=1e-10, rtol=1e-12)
    assert_close(torch.stack([state.next_words for state in states]), next_words, atol=1e-10, rtol=1e-12)
    assert_close(model.next_words(tokens)[0], next_words, atol=1e-10, rtol=1e-12)


@every_kind
@pytest.mark.parametrize("spread", [0, 40, 150])
def test_a_state_agrees_with_the_reference_and_can_branch(kind, spread):
    check(random_model(kind, spread=spread), "abbaabab?a")


@every_kind
@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_state_answers_on_the_device_of_its_model(kind, device):
    check(random_model(kind, device=device), "abb")


@pytest.mark.parametrize("seed", range(3))
def test_with_empty_rules_and_cycles(seed):
    check(LanguageModel.from_grammar(awkward_grammar(seed)), "abbaba")


@pytest.mark.parametrize("backend", ["reference", "tensor"])
def test_a_backend_without_the_kernel_runs_the_whole_pass(backend):
    model = random_model("sparse")
    with dispatch.use_backend(backend), dispatch.recording() as paths:
        found = states_of(model, "abb")[-1].next_words
    assert "cpu" not in paths
    assert_close(found, states_of(model, "abb")[-1].next_words)


def test_an_analysis_far_below_the_other_survives_a_long_string():
    text = "S -> X [0.5] | Y [0.5]\nX -> 'a' X [0.999] | 'b' [0.001]\nY -> 'a' Y [0.001] | 'c' [0.999]"
    last = states_of(LanguageModel.from_grammar(parse_grammar(text)), "a" * 150 + "c")[-1]
    assert last.log_prob.item() == pytest.approx(math.log(0.5 * 0.999) + 150 * math.log(0.001), abs=1e-9)
    assert last.next_words.exp().tolist() == [0, 0, 0, 1]


def test_branches_share_their_columns_and_survive_a_pickle():
    state = states_of(random_model("dense"), "abb")[-1]
    longer = state.advance("a")
    assert all(a is b for a, b in zip(state.columns.cells, longer.columns.cells[:-1], strict=True))
    assert_close(pickle.loads(pickle.dumps(state)).advance("a").next_words, longer.next_words)


def test_gradients_of_two_orders_are_those_of_the_batch():
    text = "S -> S A [0.3] | 'a' [0.5] | [0.2]\nA -> 'b' [0.6] | S 'a' [0.3] | [0.1]"
    source = GrammarModel.from_grammar(parse_grammar(text)).normalize()

    def derivatives(value):
        (first,) = torch.autograd.grad(value, source.table.logits, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), source.table.logits)

    state, model = states_of(source.language_model(), "aba")[-1], source.language_model()
    tokens, _ = model.encode([list("aba")])
    expected = model.prefixes(tokens).log_probs[0, -1] + model.next_words(tokens)[0, -1, 1]
    assert_close(derivatives(state.log_prob + state.next_words[1]), derivatives(expected))
