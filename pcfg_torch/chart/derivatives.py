"""Makes log Z and its derivatives one differentiable operation, for autograd, torch.func and the compiler.

Each derivative of a question is another question, down to Hessian-vector products. Beyond those, autograd
differentiates the reference.
"""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from math import inf
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.chart import reference
from pcfg_torch.chart.execution import VALUE, Evaluation, ruled_out
from pcfg_torch.chart.reference import Function, Question
from pcfg_torch.kernels.backend import full_precision
from pcfg_torch.kernels.passes import Weights

Gradients = Sequence[Tensor | None]


def evaluate(
    chart: Any,
    lengths: Tensor,
    question: Question,
    tensors: Sequence[Tensor],
    known: Evaluation | None = None,
) -> tuple[Evaluation, list[Tensor]]:
    """The answer, with no graph. `known` is an evaluation of the same weights, and tangents if it has any."""
    weights, tangents, seed = question.unpack([tensor.detach() for tensor in tensors])
    evaluation = known or Evaluation(chart._with_weights(weights), weights, lengths, tangents, question.form)
    if evaluation.form != question.form:
        evaluation = evaluation.along(tangents, question.form)
    with torch.no_grad(), full_precision():
        found = evaluation.answer(seed, question.wanted)
        if (
            seed is None
            and question.form in ("expected", "bound")
            and (rows := ruled_out(evaluation)) is not None
        ):
            found[VALUE] = found[VALUE].masked_fill(rows, -inf)
    return evaluation, [found[name] for name in question.wanted or [VALUE]]


class Asker:
    """Asks questions of one chart's recurrence, differentiably."""

    def __init__(self, chart: Any, lengths: Tensor, carrier: Tensor | None = None) -> None:
        self.chart, self.lengths, self.carrier = chart, lengths, carrier

    def __call__(self, question: Question, tensors: Sequence[Tensor]) -> tuple["Asker", Sequence[Tensor]]:
        """The answer, and an asker that will reuse its passes."""
        carrier, *found = _Answer.apply(_Static(self.chart, self.lengths, question), self.carrier, *tensors)
        return Asker(self.chart, self.lengths, carrier), found

    def reference(self, question: Question) -> Function:
        return partial(reference.answer, self.chart, self.lengths, question)


def backward(
    ask: Asker, question: Question, tensors: Sequence[Tensor], needed: Sequence[bool], seeds: Gradients
) -> Gradients:
    """The gradients for `tensors`, given those of the answer."""
    if question.wanted and question.form != "log_partition":
        return _Plain.apply(
            _Static(ask.reference(question), ask.lengths).pulled_back(len(tensors)), *tensors, *seeds
        )
    weights, tangents, seed = question.unpack(tensors)
    by_weight, by_tangent, by_seed = question.unpack(needed)
    wanted, moved = (tuple(name for name in need if need[name]) for need in (by_weight, by_tangent))
    given = {name: x for name, x in zip(question.wanted or [VALUE], seeds, strict=True) if x is not None}
    if not given:
        return [None] * len(tensors)
    last: list[Tensor | None] = []
    if question.wanted:  # counts: their gradient is the slope along `given`, and the gradient of that
        tangents, question = given, Question(question.weights, tuple(given), form="slope")
        ask, (slope,) = ask(question, [*weights.values(), *given.values()])
        last = [slope.to(seed.dtype) if by_seed else None]
    else:
        seed = given[VALUE]

    def gradients(question: Question, *tensors: Tensor) -> Weights:
        return dict(zip(question.wanted, ask(question, tensors)[1], strict=True)) if question.wanted else {}

    d_weights = gradients(question._replace(wanted=wanted), *weights.values(), *tangents.values(), seed)
    d_tangents = gradients(Question(question.weights, wanted=moved), *weights.values(), seed)
    return [*map(d_weights.get, weights), *map(d_tangents.get, by_tangent), *last]


class _Static:
    """Arguments that torch.func must not take apart."""

    def __init__(self, *values: Any) -> None:
        self.values = values

    def pulled_back(self, count: int) -> "_Static":
        function, lengths = self.values
        return _Static(lambda *x: reference.pull_back(function, x[:count], x[count:]), lengths)

    def pushed_forward(self, count: int) -> "_Static":
        function, lengths = self.values
        return _Static(lambda *x: reference.push_forward(function, x[:count], x[count:]), lengths)


def _one_by_one(
    apply: Callable[..., Sequence[Tensor]], size: int, axes: Sequence[Any], *arguments: Any
) -> tuple[Tensor, ...]:
    """`vmap` as a loop: each call is a whole batch already."""
    calls = (
        [x if axis is None else x.select(axis, i) for x, axis in zip(arguments, axes, strict=True)]
        for i in range(size)
    )
    return tuple(map(torch.stack, zip(*(apply(*call) for call in calls), strict=True)))


class _Answer(torch.autograd.Function):
    """The passes ride on a saved tensor, so that backward and activation checkpointing free their tables.

    Where a hook has offloaded that carrier, they are run again.
    """

    @staticmethod
    def forward(static: _Static, carrier: Tensor | None, *tensors: Tensor) -> tuple[Tensor, ...]:
        chart, lengths, question = static.values
        known = None if carrier is None else vars(carrier.untyped_storage()).get("evaluation")
        evaluation, found = evaluate(chart, lengths, question, tensors, known)
        carrier = torch.empty(1, device="cpu")
        vars(carrier.untyped_storage())["evaluation"] = evaluation
        return carrier, *found

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.static = inputs[0]
        ctx.mark_non_differentiable(output[0])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[0], *inputs[2:])
        ctx.save_for_forward(output[0], *inputs[2:])

    @staticmethod
    def backward(ctx: Any, _: None, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        (chart, lengths, question), (carrier, *tensors) = ctx.static.values, ctx.saved_tensors
        ask = Asker(chart, lengths, carrier)
        return None, None, *backward(ask, question, tensors, ctx.needs_input_grad[2:], seeds)

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *steps: Tensor | None) -> tuple[Tensor | None, ...]:
        (chart, lengths, question), (carrier, *tensors) = ctx.static.values, ctx.saved_tensors
        ask = Asker(chart, lengths, carrier)
        if question.form != "log_partition":
            pushed = _Static(ask.reference(question), lengths).pushed_forward(len(tensors))
            return None, *_Plain.apply(pushed, *tensors, *steps)
        (weights, _, seed), (tangents, _, seed_step) = question.unpack(tensors), question.unpack(steps)  # type: ignore[assignment]
        terms = []
        if moved := {name: step for name, step in tangents.items() if step is not None}:
            along = question._replace(tangents=tuple(moved), form="slope")
            terms.append(ask(along, [*weights.values(), *moved.values(), *[seed] * bool(question.wanted)])[1])
        if seed_step is not None:
            terms.append(ask(question, [*weights.values(), seed_step])[1])
        return None, *(sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True))

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[tuple[Tensor, ...], tuple[Any, ...]]:
        found = _one_by_one(lambda *call: _Answer.apply(*call)[1:], info.batch_size, axes, *arguments)
        return (torch.empty(1, device="cpu"), *found), (None, *[0] * len(found))


_Answer.forward.__signature__ = signature(_Answer.forward)  # type: ignore[attr-defined]  # or each call works it out


class _Plain(torch.autograd.Function):
    """A function of the reference, whose derivatives of every order run outside any transform."""

    @staticmethod
    def forward(static: _Static, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        function, lengths = static.values
        with reference.within_memory_limit(lengths), full_precision():
            return tuple(y.detach() for y in function(*(x if x is None else x.detach() for x in tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        function, lengths = inputs[0].values
        ctx.given = given = [x is not None for x in inputs[1:]]

        def of_given(*tensors: Tensor) -> Sequence[Tensor]:
            rest = iter(tensors)
            return function(*(next(rest) if present else None for present in given))

        ctx.static = _Static(of_given, lengths)
        ctx.save_for_backward(*(x for x in inputs[1:] if x is not None))
        ctx.save_for_forward(*(x for x in inputs[1:] if x is not None))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        found = iter(_Plain.apply(ctx.static.pulled_back(len(tensors)), *tensors, *seeds))
        return None, *(next(found) if present else None for present in ctx.given)

    @staticmethod
    def jvp(ctx: Any, _: None, *steps: Tensor | None) -> tuple[Tensor, ...]:
        own = [step for step, present in zip(steps, ctx.given, strict=True) if present]
        return _Plain.apply(ctx.static.pushed_forward(len(own)), *ctx.saved_tensors, *own)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[tuple[Tensor, ...], int]:
        return _one_by_one(_Plain.apply, info.batch_size, axes, *arguments), 0
