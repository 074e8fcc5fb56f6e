"""What the contract suite does not reach: known values, edge cases, bad input, and life inside a network."""

import gc
import weakref
from math import comb, inf, log, nan

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pcfg_torch.chart import Chart, SpanChart, SpanTree
from pcfg_torch.chart.inputs import ChartTooLarge
from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules
from pcfg_torch.semirings import LOG, Semiring
from tests.kernels.test_tuned import KINDS, random_chart, values_and_gradients

BACKENDS = pytest.mark.parametrize("backend", ["auto", "tensor", "reference"])
zeros = torch.zeros


def dense(batch=2, n=5, N=3, T=4):
    generator = torch.Generator().manual_seed(0)
    shapes = (N, N + T, N + T), (N,), (batch, n, T)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


@BACKENDS
def test_catalan_counts(backend):
    lengths = [2, 3, 10, 70]
    expected = torch.tensor([log(comb(2 * n - 2, n - 1) // n) for n in lengths])
    for rules in (
        DenseRules(zeros(1, 2, 2), zeros(1)),
        SimpleRules(zeros(1, 2), zeros(1, 2), zeros(1)),
        LowRankRules(zeros(1, 1), zeros(2, 1), zeros(2, 1), zeros(1)),
        SparseRules(torch.tensor([[0, 0, 0]]), zeros(1), zeros(1)),
    ):
        assert_close(Chart(rules, zeros(4, 70, 1), lengths, backend=backend).log_partition, expected)
    assert_close(SpanChart(zeros(4, 71, 71), lengths, backend=backend).log_partition, expected)


@pytest.mark.filterwarnings("ignore:.*arg_constraints")
def test_agrees_with_torch_struct():
    torch_struct = pytest.importorskip("torch_struct")
    binary, root, emissions = inputs = dense()
    lengths = torch.tensor([5, 3])
    theirs = torch_struct.SentCFG((emissions, binary.expand(2, -1, -1, -1), root.expand(2, -1)), lengths)
    ours = Chart(DenseRules(binary, root), emissions, lengths)
    assert_close(ours.log_partition, theirs.partition)
    assert_close(ours.max_score, theirs.max)
    assert_close(*(torch.autograd.grad(z.sum(), inputs) for z in (ours.log_partition, theirs.partition)))


@BACKENDS
@pytest.mark.parametrize("kind", KINDS)
def test_padding_is_ignored_even_when_nan(kind, backend):
    weights, chart = random_chart(kind, [6, 2, 1], N=3, T=3, scores="labelled")
    expected = values_and_gradients(chart, weights, backend)
    weights["emissions"][1, 2:] = weights["scores"][1, :, 3:] = weights["scores"][:, 3, :4] = nan
    assert_close(values_and_gradients(chart, weights, backend), expected)


@BACKENDS
@pytest.mark.parametrize("kind", KINDS)
def test_nan_in_a_real_weight_is_not_hidden(kind, backend):
    clean, chart = random_chart(kind, [6, 6], N=3, T=3, scores="plain")
    for name in ["scores"] if kind == "spans" else ["scores", "emissions"]:
        weights = {**clean, name: clean[name].clone()}
        weights[name][0, 0, 2] = nan
        assert chart(weights, backend).log_partition.isnan().tolist() == [True, False]


@BACKENDS
def test_a_sentence_with_no_parse_leaves_its_batch_mates_alone(backend):
    binary, root, emissions = dense()
    broken = emissions.masked_fill(torch.arange(10).view(2, 5, 1) == 7, -inf)
    chart, alone = (Chart(DenseRules(binary, root), e, backend=backend) for e in (broken, emissions[:1]))
    assert chart.log_partition[1] == -inf
    assert_close(chart.log_partition[:1], alone.log_partition)
    assert_close(*(torch.autograd.grad(c.log_partition.sum(), (binary, emissions)) for c in (chart, alone)))
    assert not chart.span_marginals[1].any()
    assert (chart.viterbi()[1], chart.mbr()[1], chart.topk(2)[1], chart.sample(2)[1]) == (None, None, [], [])


@pytest.mark.parametrize("backend", ["auto", "tensor"])
def test_the_guard_sees_a_winner_that_underflows_at_both_ends_of_the_sentence(backend):
    # Two grammars in one. The second is lost at both end words, so no outside value reveals it.
    binary = torch.full((2, 4, 4), -inf)
    binary[0, ::2, ::2], binary[1, 1::2, 1::2] = -30, 0
    emissions = zeros(1, 12, 2)
    emissions[0, [0, 11], 1] = -110
    chart, exact = (Chart(DenseRules(binary, zeros(2)), emissions, backend=b) for b in (backend, "reference"))
    assert chart.recomputed.all()
    assert_close(chart.log_partition, exact.log_partition)


def test_log_matmul_equals_the_plain_one():
    generator = torch.Generator().manual_seed(0)
    a, b = (200 * torch.randn(shape, generator=generator) for shape in ((2, 5, 7), (1, 7, 3)))
    a[0, 1] = b[0, 2:, 0] = -inf
    assert_close(LOG.matmul(a, b), Semiring.matmul(LOG, a, b))


@BACKENDS
def test_unary_cycles_are_summed_exactly(backend):
    # 0 -> 1 (0.5), 1 -> 0 (0.4), 1 -> 1 (0.1), 1 -> 2 (0.3); symbol 2 emits the word.
    index, unary = torch.tensor([[0, 1], [1, 0], [1, 1], [1, 2]]), torch.tensor([0.5, 0.4, 0.1, 0.3]).log()
    rules = SparseRules(zeros(0, 3, dtype=torch.long), zeros(0), torch.tensor([0, -inf, -inf]), index, unary)
    chart = Chart(rules, zeros(1, 1, 1), backend=backend)
    assert_close(chart.log_partition.exp(), torch.tensor([0.15 / 0.7]))
    assert_close(chart.expected_counts()["unary"], torch.tensor([1 + 2 / 7, 2 / 7, 1 / 7, 1]))
    chains = [[label for label, _, _ in tree.spans()] for tree in chart.topk(3)[0]]
    assert chains == [[0, 1, 2], [0, 1, 0, 1, 2], [0, 1, 1, 2]]
    assert chart.viterbi() == chart.topk(1)[0]
    samples = chart.sample(2000, torch.Generator().manual_seed(0))[0]
    assert samples.count(chart.viterbi()[0]) / 2000 == pytest.approx(0.7, abs=0.04)
    with pytest.raises(ValueError, match="diverges"):
        _ = Chart(rules.with_weights(unary=unary + 1), zeros(1, 1, 1), backend=backend).log_partition


def test_required_and_forbidden_brackets():
    binary, root, emissions = dense(batch=1, N=1, T=1)
    free = Chart(DenseRules(binary, root), emissions)
    chart = Chart(DenseRules(binary, root), emissions, required=[[(1, 4)]], forbidden=[[(1, 3)]])
    brackets = {tree: {span[1:] for span in tree.spans()} for tree in free.topk(14)[0]}
    allowed = [tree for tree, spans in brackets.items() if (1, 4) in spans and (1, 3) not in spans]
    assert set(chart.topk(14)[0]) == set(allowed)
    assert_close(chart.log_partition[0], torch.cat([free.score([tree]) for tree in allowed]).logsumexp(0))
    assert chart.mbr()[0] in allowed


@pytest.mark.parametrize("labelled", [False, True])
def test_mbr_has_the_most_expected_spans(labelled):
    weights, make = random_chart("low-rank", [6], N=3, T=3)
    chart = make(weights, "auto")
    gain = chart.labelled_marginals[0].amax(-1) if labelled else chart.span_marginals[0]
    (tree,), (every,) = chart.mbr(labelled), SpanChart(zeros(1, 7, 7)).topk(42)
    expected = max(sum(gain[i, j] for _, i, j in other.spans()) for other in every)
    assert sum(gain[i, j] for _, i, j in tree.spans()) == pytest.approx(expected)
    assert all(label == chart.labelled_marginals[0, i, j].argmax() for label, i, j in tree.spans())


def test_inside_values_are_the_partitions_of_substrings():
    binary, root, emissions = dense()
    inside = Chart(DenseRules(binary, root), emissions, [5, 3]).inside
    part = Chart(DenseRules(binary, torch.tensor([-inf, 0, -inf])), emissions[:1, 1:4])
    assert_close(inside[0, 1, 4, 1], part.log_partition[0])
    assert_close(inside[1, 2, 3, 3:], emissions[1, 2])
    assert (inside[1, :, 4:] == -inf).all()


def test_expanded_grammars():
    binary, root, emissions = dense()
    shared, expanded = (Chart(DenseRules(b, root), emissions) for b in (binary, binary.expand(2, -1, -1, -1)))
    assert_close(*(torch.autograd.grad(c.log_partition.sum(), binary) for c in (shared, expanded)))
    own = shared.expected_counts(per_sentence=True)["binary"]
    assert_close(expanded.expected_counts()["binary"], own)
    leaf = binary.detach().expand(2, -1, -1, -1).requires_grad_()
    assert_close(
        torch.autograd.grad(Chart(DenseRules(leaf, root), emissions).log_partition.sum(), leaf)[0], own
    )


def test_large_factored_grammars_build_no_dense_tensor():
    N, S = 1500, 3000  # whose dense form would take 54 GB
    low_rank = Chart(LowRankRules(zeros(N, 4), zeros(S, 4), zeros(S, 4), zeros(N)), zeros(1, 3, S - N))
    assert low_rank.log_prob(low_rank.mbr()).isfinite().all()
    assert low_rank.log_prob(low_rank.sample()[0]).isfinite().all()
    with pytest.raises(ValueError, match=r"viterbi does not factor over ranks.*mbr\(\)"):
        low_rank.viterbi()
    assert Chart(SimpleRules(zeros(N, S), zeros(N, S), zeros(N)), zeros(1, 3, S - N)).max_score == 0


def loss(binary, root, emissions):
    chart = Chart(DenseRules(binary * 2, root), emissions.sin(), [5, 4])
    return chart.log_partition.sum() + chart.span_marginals.square().sum()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: torch.autocast("cpu", torch.bfloat16)(f),
        lambda f: torch.compile(f, backend="aot_eager"),
        lambda f: lambda *inputs: checkpoint(f, *inputs, use_reentrant=False),
    ],
    ids=["autocast", "compile", "checkpoint"],
)
def test_inside_a_network(wrap):
    inputs = dense()
    found, expected = wrap(loss)(*inputs), loss(*inputs)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, inputs), torch.autograd.grad(expected, inputs))


@pytest.mark.parametrize("scale", [1, 100], ids=["tuned", "guarded"])
def test_charts_and_their_tables_are_freed_without_the_collector(scale, monkeypatch):
    binary, root, emissions = dense()
    passes, tuned = weakref.WeakSet(), Chart._tuned
    monkeypatch.setattr(Chart, "_tuned", lambda *args: passes.add(found := tuned(*args)) or found)
    gc.disable()
    try:
        chart = Chart(DenseRules(binary * scale, root), emissions)
        total, alive = (chart.log_partition + chart.entropy).sum(), weakref.ref(chart)
        assert passes
        del chart
        assert alive() is None
        del total
        checkpointed = checkpoint(
            lambda b: Chart(DenseRules(b, root), emissions).log_partition.sum(),
            binary * scale,
            use_reentrant=False,
        )
        assert not passes
        checkpointed.backward()
    finally:
        gc.enable()


def test_saved_tensors_may_be_offloaded():
    inputs = dense()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
        offloaded = loss(*inputs)
    assert_close(torch.autograd.grad(offloaded, inputs), torch.autograd.grad(loss(*inputs), inputs))


@BACKENDS
@pytest.mark.parametrize("mask", [-1e9, -1e25])
def test_finite_masks_act_as_zeros(mask, backend):
    binary, root, emissions = dense(n=30)
    banned = torch.rand(2, 31, 31, generator=torch.Generator().manual_seed(0)).triu(2) > 0.8
    banned[:, 0] = False
    masked, exact = (
        Chart(
            DenseRules(binary, root),
            emissions,
            None,
            zeros(2, 31, 31).masked_fill(banned, value),
            backend=backend,
        )
        for value in (mask, -inf)
    )
    assert_close((masked.log_partition, masked.span_marginals), (exact.log_partition, exact.span_marginals))


def test_entropy_survives_large_emissions():
    rules = DenseRules(zeros(1, 2, 2), zeros(1))
    assert_close(Chart(rules, torch.full((1, 3, 1), -1e5)).entropy, torch.tensor([log(2)]))


def test_the_default_device_does_not_matter():
    binary, root, emissions = dense()
    expected = Chart(DenseRules(binary, root), emissions, required=[[(0, 2)], []])
    with torch.device("meta"):
        chart = Chart(DenseRules(binary, root), emissions, required=[[(0, 2)], []])
        found = chart.span_marginals, chart.viterbi(), chart.topk(2)
    assert_close(found[0], expected.span_marginals)
    assert found[1:] == (expected.viterbi(), expected.topk(2))


@BACKENDS
def test_cycles_at_the_edge_of_divergence(backend):
    def chart(index, unary):
        rules = SparseRules(
            zeros(0, 3).long(), zeros(0), torch.tensor([0, -inf, -inf]), torch.tensor(index), unary
        )
        return Chart(rules, torch.full((1, 1, 1), -300.0), backend=backend)

    nearly = chart([[0, 0], [0, 2]], torch.tensor([-1e-5, -1.3]))
    assert nearly.viterbi() == nearly.topk(1)[0] == [SpanTree(0, 0, 1, (SpanTree(2, 0, 1),))]
    with pytest.raises(ValueError, match="diverges"):
        _ = chart([[0, 0], [0, 1], [1, 0], [0, 2]], torch.tensor([0.5, 0.5, 1, 1]).log()).log_partition


def test_half_precision_weights_are_summed_in_float32():
    binary, root, emissions = (weight.bfloat16() for weight in dense())
    expected = Chart(DenseRules(binary.float(), root.float()), emissions.float()).log_partition
    assert_close(Chart(DenseRules(binary, root), emissions).log_partition, expected)


def test_a_batch_that_runs_out_of_memory_is_split(monkeypatch):
    weights, chart = random_chart("dense", [5, 4, 3], N=2, T=2, own=True)
    expected, tuned = values_and_gradients(chart, weights, "auto"), Chart._tuned

    def one_at_a_time(self, weights, lengths):
        if len(lengths) > 1:
            raise torch.OutOfMemoryError
        return tuned(self, weights, lengths)

    monkeypatch.setattr(Chart, "_tuned", one_at_a_time)
    assert_close(values_and_gradients(chart, weights, "auto"), expected)


def test_a_huge_chart_is_refused_before_it_is_allocated():
    with pytest.raises(ChartTooLarge, match=r"100000 words.*PCFG_MAX_CHART_GB"):
        _ = Chart(DenseRules(zeros(1, 2, 2), zeros(1)), zeros(1, 100_000, 1)).log_partition


RULES, WORDS, INDEX = (
    DenseRules(zeros(2, 5, 5), zeros(2)),
    zeros(2, 4, 3),
    torch.tensor([[0, 1, 1], [0, 1, 1]]),
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DenseRules(zeros(2, 5, 4), zeros(2)), r"binary must have shape \[N, S, S\].*\[2, 5, 4\]"),
        (lambda: DenseRules(zeros(2, 5, 5), zeros(3)), r"root must have shape.*\[2\] or \[5\].*\[3\]"),
        (lambda: DenseRules(zeros(2, 2, 2), zeros(2)), "at least one preterminal"),
        (lambda: LowRankRules(zeros(2, 3), zeros(5, 3), zeros(5, 4), zeros(2)), "right must have shape"),
        (lambda: SparseRules(INDEX, zeros(2), zeros(2)), r"row \[0, 1, 1\] twice"),
        (lambda: SparseRules(INDEX[:1], zeros(1), zeros(1)), "only 1 symbols"),
        (lambda: Chart(RULES, zeros(2, 4, 2)), "2 preterminals.*have 3"),
        (lambda: Chart(RULES, zeros(4, 3)), r"emissions must have shape.*\[4, 3\]"),
        (lambda: Chart(RULES, WORDS, [4, 0]), r"lengths\[1\] is 0"),
        (lambda: Chart(RULES, WORDS, [5, 1]), r"lengths\[0\] is 5.*between 1 and 4"),
        (lambda: Chart(RULES, WORDS, [True, True]), "lengths must be 2 integers"),
        (lambda: LowRankRules(zeros(2, 0), zeros(5, 0), zeros(5, 0), zeros(2)), "rank must be at least 1"),
        (lambda: SpanChart(zeros(1, 3, 3, 0)), "at least one label"),
        (lambda: Chart(RULES, WORDS, [4]), "lengths must be 2 integers"),
        (lambda: Chart(RULES, WORDS, None, zeros(2, 4, 4)), r"span_scores must have shape \[2, 5, 5\]"),
        (lambda: Chart(RULES, WORDS, [4, 2], required=[[], [(1, 3)]]), r"required\[1\] has \(1, 3\)"),
        (lambda: Chart(RULES.with_weights(root=zeros(3, 2)), WORDS), "3 grammars for 2 sentences"),
        (lambda: Chart(RULES, WORDS, backend="fast"), "backend must be one of"),
        (lambda: Chart(RULES, WORDS).score([SpanTree(2, 0, 1), None]), "has 4 words"),
        (lambda: Chart(RULES, WORDS).kl(Chart(RULES, WORDS, [4, 3])), "equal lengths"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def chained(seed, backend):
    """Symbols 0 and 1 lie on unary cycles, 2 is a helper, and 3 and 4 emit words."""
    generator = torch.Generator().manual_seed(seed)
    binary = torch.tensor([[0, 1, 2], [0, 3, 0], [1, 4, 3], [2, 3, 4], [2, 1, 3], [0, 0, 4]])
    unary = torch.tensor([[0, 1], [1, 0], [1, 1], [1, 3], [0, 4], [1, 2]])
    weights = [torch.randn(size, generator=generator, dtype=torch.float64) for size in (6, 5, 6, (2, 3, 2))]
    rules = SparseRules(binary, weights[0], weights[1], unary, -6 - weights[2].abs(), helpers=[2])
    return Chart(rules, weights[3], [3, 2], backend=backend)


@BACKENDS
def test_marginals_see_beneath_unary_rules_and_past_helpers(backend):
    chart = chained(0, backend)
    labelled, spans = torch.zeros_like(chart.labelled_marginals), torch.zeros_like(chart.span_marginals)
    for row, trees in enumerate(chart.topk(400)):
        copies = Chart(chart.rules, chart.weights["emissions"][[row] * len(trees)], [3 - row] * len(trees))
        for tree, share in zip(trees, copies.log_prob(trees).exp().tolist(), strict=True):
            for symbol, start, end in set(tree.spans()):
                labelled[row, start, end, symbol] += share
            for span in {(start, end) for symbol, start, end in tree.spans() if symbol != 2}:
                spans[row][span] += share
    assert_close((chart.labelled_marginals, chart.span_marginals), (labelled, spans), atol=1e-7, rtol=0)
    for by_label in False, True:
        sample = chart.straight_through_sample(torch.Generator().manual_seed(0), by_label)
        nodes = chart.sample(1, torch.Generator().manual_seed(0))[0][0].spans()
        expected = {(i, j, s) if by_label else (i, j) for s, i, j in nodes if by_label or s != 2}
        assert set(map(tuple, sample[0].nonzero().tolist())) == expected and sample.max() == 1


def test_a_symbol_on_a_cycle_counts_once():
    # 0 -> 1 (0.5), 1 -> 0 (0.4), 0 -> 2 (0.5), 1 -> 2 (0.6): the chain reaches 1 half of the time.
    index, unary = torch.tensor([[0, 1], [1, 0], [0, 2], [1, 2]]), torch.tensor([0.5, 0.4, 0.5, 0.6]).log()
    rules = SparseRules(zeros(0, 3, dtype=torch.long), zeros(0), torch.tensor([0, -inf, -inf]), index, unary)
    for mask in 0.0, -1e9, torch.finfo().min:
        assert_close(
            Chart(rules, zeros(1, 1, 1) + mask).labelled_marginals[0, 0, 1], torch.tensor([1, 0.5, 1])
        )
    only_on_top = torch.tensor([0, -inf, -inf]).expand(1, 2, 2, 3)
    assert_close(
        Chart(rules, zeros(1, 1, 1), None, only_on_top).labelled_marginals[0, 0, 1], torch.tensor([1, 0.5, 1])
    )


def test_constraints_on_helpers_are_checked():
    with pytest.raises(ValueError, match="helpers has 2"):
        SpanChart(zeros(1, 3, 3, 2), required=[[(0, 2)]], helpers=[2])
    rules = chained(0, "auto").rules
    rules.helpers = (1,)
    with pytest.raises(ValueError, match="no helper has a unary rule"):
        Chart(rules, zeros(1, 3, 2), required=[[(0, 2)]])
