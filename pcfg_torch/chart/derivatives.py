"""Makes log Z and its derivatives one differentiable operation, for autograd, torch.func and the compiler.

Each derivative of a quantity is another quantity, down to Hessian-vector products. Beyond those, autograd
differentiates the reference.
"""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from pcfg_torch.chart import reference
from pcfg_torch.chart.core import ChartCore
from pcfg_torch.chart.execution import VALUE, Evaluation
from pcfg_torch.chart.reference import Function, Quantity
from pcfg_torch.kernels.backend import full_precision
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.semirings import is_traced

Gradients = Sequence[Tensor | None]


def evaluate(
    chart: ChartCore[Any], quantity: Quantity, tensors: Sequence[Tensor], known: Evaluation | None = None
) -> tuple[Evaluation, list[Tensor]]:
    """The answer, with no graph. `known` is an evaluation of the same weights, and tangents if it has any."""
    weights, tangents, seed = quantity.unpack([tensor.detach() for tensor in tensors])
    evaluation = known or Evaluation(chart.with_weights(weights), tangents, quantity.form)
    if evaluation.form != quantity.form:
        evaluation = evaluation.along(tangents, quantity.form)
    with torch.no_grad(), full_precision():
        found = evaluation.answer(seed, quantity.wanted)
        if (
            seed is None
            and quantity.form in ("expected", "bound")
            and (rows := evaluation.ruled_out()) is not None
        ):
            found[VALUE] = found[VALUE].masked_fill(rows, -inf)
    return evaluation, [found[name] for name in quantity.wanted or [VALUE]]


class AutogradCall:
    """Finds quantities of one chart, differentiably."""

    def __init__(self, chart: ChartCore[Any], carrier: Tensor | None = None) -> None:
        self.chart, self.lengths, self.carrier = chart, chart.lengths, carrier

    def __call__(
        self, quantity: Quantity, tensors: Sequence[Tensor]
    ) -> tuple["AutogradCall", Sequence[Tensor]]:
        """The answer, and a call that will reuse its passes."""
        carrier, *found = _Answer.apply(_Static(self.chart, quantity), self.carrier, *tensors)
        return AutogradCall(self.chart, carrier), found

    def reference(self, quantity: Quantity) -> Function:
        return partial(reference.answer, self.chart, quantity)


class _PlainCall(AutogradCall):
    """For a backward pass that nothing will differentiate, which is spared a second autograd function."""

    def __call__(
        self, quantity: Quantity, tensors: Sequence[Tensor]
    ) -> tuple[AutogradCall, Sequence[Tensor]]:
        carrier, *found = _Answer.forward(_Static(self.chart, quantity), self.carrier, *tensors)
        return _PlainCall(self.chart, carrier), found


def _is_transformed(tensor: Tensor | None) -> bool:
    return tensor is not None and (is_traced(tensor) or unpack_dual(tensor).tangent is not None)


def backward(
    call: AutogradCall,
    quantity: Quantity,
    tensors: Sequence[Tensor],
    needed: Sequence[bool],
    seeds: Gradients,
) -> Gradients:
    """The gradients for `tensors`, given those of the answer."""
    if quantity.wanted and quantity.form != "log_partition":
        return _Plain.apply(
            _Static(call.reference(quantity), call.lengths).pulled_back(len(tensors)), *tensors, *seeds
        )
    weights, tangents, seed = quantity.unpack(tensors)
    by_weight, by_tangent, by_seed = quantity.unpack(needed)
    wanted, moved = (tuple(name for name in need if need[name]) for need in (by_weight, by_tangent))
    given = {name: x for name, x in zip(quantity.wanted or [VALUE], seeds, strict=True) if x is not None}
    if not given:
        return [None] * len(tensors)
    last: list[Tensor | None] = []
    if quantity.wanted:  # counts: their gradient is the slope along `given`, and the gradient of that
        tangents, quantity = given, Quantity(quantity.weights, tuple(given), form="slope")
        call, (slope,) = call(quantity, [*weights.values(), *given.values()])
        last = [slope.to(seed.dtype) if by_seed else None]
    else:
        seed = given[VALUE]

    def gradients(quantity: Quantity, *tensors: Tensor) -> Weights:
        return dict(zip(quantity.wanted, call(quantity, tensors)[1], strict=True)) if quantity.wanted else {}

    d_weights = gradients(quantity._replace(wanted=wanted), *weights.values(), *tangents.values(), seed)
    d_tangents = gradients(Quantity(quantity.weights, wanted=moved), *weights.values(), seed)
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
        chart, quantity = static.values
        known = None if carrier is None else vars(carrier.untyped_storage()).get("evaluation")
        evaluation, found = evaluate(chart, quantity, tensors, known)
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
        (chart, quantity), (carrier, *tensors) = ctx.static.values, ctx.saved_tensors
        call = AutogradCall(chart, carrier)
        if not (torch.is_grad_enabled() or any(map(_is_transformed, (*tensors, *seeds)))):
            call = _PlainCall(chart, carrier)
        return None, None, *backward(call, quantity, tensors, ctx.needs_input_grad[2:], seeds)

    @staticmethod
    def jvp(ctx: Any, _: None, __: None, *steps: Tensor | None) -> tuple[Tensor | None, ...]:
        (chart, quantity), (carrier, *tensors) = ctx.static.values, ctx.saved_tensors
        call = AutogradCall(chart, carrier)
        if quantity.form != "log_partition":
            pushed = _Static(call.reference(quantity), chart.lengths).pushed_forward(len(tensors))
            return None, *_Plain.apply(pushed, *tensors, *steps)
        (weights, _, seed), (tangents, _, seed_step) = quantity.unpack(tensors), quantity.unpack(steps)  # type: ignore[assignment]
        terms = []
        if moved := {name: step for name, step in tangents.items() if step is not None}:
            along = quantity._replace(tangents=tuple(moved), form="slope")
            terms.append(
                call(along, [*weights.values(), *moved.values(), *[seed] * bool(quantity.wanted)])[1]
            )
        if seed_step is not None:
            terms.append(call(quantity, [*weights.values(), seed_step])[1])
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
