"""`torch.ops.pcfg_torch.answer`: a chart's passes as a custom operator, for `torch.compile` and `torch.export`.

An operator takes only tensors, numbers and text, so it gets a description of the chart, and keeps no tables from
the forward to the backward pass.
"""

from ast import literal_eval
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.chart import derivatives
from pcfg_torch.chart.core import ChartCore
from pcfg_torch.chart.query import query
from pcfg_torch.chart.reference import Function, Quantity
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.rules.base import Rules

_REBUILT = ("weights", "lengths", "_answers", "lists")


def describe(thing: Any, sizes: list[int], tensors: list[Tensor]) -> str | None:
    """A chart or its rules, less the weights, as a literal; None if it holds what an operator cannot take."""
    parts = []
    for name, value in thing.__dict__.items():
        if name in _REBUILT or name in getattr(thing, "AXES", ()):
            continue
        if isinstance(value, Rules):
            kind, text = "rules", describe(value, sizes, tensors)
        elif isinstance(value, Recurrence):
            kind, text = "recurrence", f"{len(sizes)}"
            sizes.append(value.number)
        elif isinstance(value, Tensor):
            kind, text = "tensor", f"{len(tensors)}"
            tensors.append(value.detach())
        elif value is None or isinstance(value, bool | str | float | tuple):
            kind, text = "literal", f"{value!r}"
        elif isinstance(value, int | torch.SymInt):  # may differ from call to call
            kind, text = "size", f"{len(sizes)}"
            sizes.append(value)  # type: ignore[arg-type]
        else:
            return None
        if text is None:
            return None
        parts.append(f"('{name}', '{kind}', {text})")
    return f"('{type(thing).__module__}', '{type(thing).__qualname__}', [{', '.join(parts)}])"


def _classes(parent: type) -> Iterator[type]:
    child: type
    for child in parent.__subclasses__():
        yield from (child, *_classes(child))


def _rebuild(description: Any, base: type, sizes: Sequence[int], tensors: Sequence[Tensor]) -> Any:
    """Only from classes that are defined already: a stored program never causes an import."""
    module, name, parts = description
    classes = {(each.__module__, each.__qualname__): each for each in _classes(base)}
    thing: Any = object.__new__(classes[module, name])
    for attribute, kind, value in parts:
        if kind == "rules":
            value = _rebuild(value, Rules, sizes, tensors)
        elif kind == "recurrence":
            value = _recurrence(sizes[value])
        setattr(
            thing,
            attribute,
            sizes[value] if kind == "size" else tensors[value] if kind == "tensor" else value,
        )
    return thing


@lru_cache(maxsize=64)  # keeps it alive for the backward pass
def _recurrence(number: int) -> Recurrence:
    return Recurrence.numbered[number]


def _chart(
    description: str, sizes: Sequence[int], constants: Sequence[Tensor], weights: Weights
) -> ChartCore[Any]:
    chart = _rebuild(literal_eval(description), ChartCore, sizes, constants)
    chart.lengths = constants[0]
    chart.weights = weights
    return chart


@torch.library.custom_op("pcfg_torch::answer", mutates_args=())
def answer(
    chart: str, sizes: list[int], constants: list[Tensor], quantity: str, tensors: list[Tensor]
) -> list[Tensor]:
    """The first of the `constants` is the lengths."""
    described = Quantity(*literal_eval(quantity))
    rebuilt = _chart(chart, sizes, constants, described.unpack(tensors)[0])
    found = derivatives.evaluate(rebuilt, described, tensors)[1]
    return [each.clone(memory_format=torch.contiguous_format) for each in found]


@answer.register_fake
def _shapes(
    chart: str, sizes: list[int], constants: list[Tensor], quantity: str, tensors: list[Tensor]
) -> list[Tensor]:
    described = Quantity(*literal_eval(quantity))
    weights = described.unpack(tensors)[0]
    values = tensors[0].new_empty(constants[0].shape, dtype=torch.float64)
    return [weights[name].new_empty(weights[name].shape) for name in described.wanted] or [values]


class OperatorCall(derivatives.AutogradCall):
    def __init__(self, description: str, sizes: list[int], constants: list[Tensor]) -> None:
        self.description, self.sizes, self.constants, self.lengths = (
            description,
            sizes,
            constants,
            constants[0],
        )

    def __call__(
        self, quantity: Quantity, tensors: Sequence[Tensor]
    ) -> tuple["OperatorCall", Sequence[Tensor]]:
        text = f"({quantity.weights!r}, {quantity.tangents!r}, {quantity.wanted!r}, {quantity.form!r})"
        return self, torch.ops.pcfg_torch.answer(
            self.description, self.sizes, self.constants, text, list(tensors)
        )

    def reference(self, quantity: Quantity) -> Function:
        def function(*tensors: Tensor) -> Sequence[Tensor]:
            chart = _chart(self.description, self.sizes, self.constants, quantity.unpack(tensors)[0])
            return derivatives.AutogradCall(chart).reference(quantity)(*tensors)

        return function


def traced_call(chart: ChartCore[Any]) -> derivatives.AutogradCall:
    """A chart that cannot be described runs eagerly, between the compiled parts."""
    sizes, constants = [], [chart.lengths]  # type: ignore[var-annotated]
    description = describe(chart, sizes, constants)
    if description is None:
        return _EagerCall(chart.with_weights({}))
    return OperatorCall(description, sizes, constants)


class _EagerCall(derivatives.AutogradCall):
    @query
    def __call__(
        self, quantity: Quantity, tensors: Sequence[Tensor]
    ) -> tuple["_EagerCall", Sequence[Tensor]]:
        return self, super().__call__(quantity, tensors)[1]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.description, ctx.sizes, constants, ctx.quantity, tensors = inputs
    ctx.constants = len(constants)
    ctx.save_for_backward(*constants, *tensors)


def _backward(ctx: Any, seeds: list[Tensor]) -> tuple[Any, ...]:
    constants, tensors = list(ctx.saved_tensors[: ctx.constants]), ctx.saved_tensors[ctx.constants :]
    call, quantity = (
        OperatorCall(ctx.description, ctx.sizes, constants),
        Quantity(*literal_eval(ctx.quantity)),
    )
    found = derivatives.backward(call, quantity, tensors, ctx.needs_input_grad[4], seeds)
    return None, None, [None] * len(constants), None, list(found)


answer.register_autograd(_backward, setup_context=_remember)
