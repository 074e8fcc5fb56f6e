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
from pcfg_torch.chart.query import query
from pcfg_torch.chart.reference import Function, Question
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.rules.base import Rules

_REBUILT = ("weights", "lengths", "_answers", "_index")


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


def _chart(description: str, sizes: Sequence[int], constants: Sequence[Tensor], weights: Any) -> Any:
    from pcfg_torch.chart.base import BaseChart

    chart = _rebuild(literal_eval(description), BaseChart, sizes, constants)
    chart.lengths = constants[0]
    chart.weights = weights
    return chart


@torch.library.custom_op("pcfg_torch::answer", mutates_args=())
def answer(
    chart: str, sizes: list[int], constants: list[Tensor], question: str, tensors: list[Tensor]
) -> list[Tensor]:
    """The first of the `constants` is the lengths."""
    asked = Question(*literal_eval(question))
    rebuilt = _chart(chart, sizes, constants, asked.unpack(tensors)[0])
    found = derivatives.evaluate(rebuilt, rebuilt.lengths, asked, tensors)[1]
    return [each.clone(memory_format=torch.contiguous_format) for each in found]


@answer.register_fake
def _shapes(
    chart: str, sizes: list[int], constants: list[Tensor], question: str, tensors: list[Tensor]
) -> list[Tensor]:
    asked = Question(*literal_eval(question))
    weights = asked.unpack(tensors)[0]
    values = tensors[0].new_empty(constants[0].shape, dtype=torch.float64)
    return [weights[name].new_empty(weights[name].shape) for name in asked.wanted] or [values]


class OperatorAsker(derivatives.Asker):
    def __init__(self, description: str, sizes: list[int], constants: list[Tensor]) -> None:
        self.description, self.sizes, self.constants, self.lengths = (
            description,
            sizes,
            constants,
            constants[0],
        )

    def __call__(
        self, question: Question, tensors: Sequence[Tensor]
    ) -> tuple["OperatorAsker", Sequence[Tensor]]:
        text = f"({question.weights!r}, {question.tangents!r}, {question.wanted!r}, {question.form!r})"
        return self, torch.ops.pcfg_torch.answer(
            self.description, self.sizes, self.constants, text, list(tensors)
        )

    def reference(self, question: Question) -> Function:
        def function(*tensors: Tensor) -> Sequence[Tensor]:
            chart = _chart(self.description, self.sizes, self.constants, question.unpack(tensors)[0])
            return derivatives.Asker(chart, chart.lengths).reference(question)(*tensors)

        return function


def asker(chart: Any) -> derivatives.Asker:
    """The operator while tracing. A chart that cannot be described runs eagerly, between the compiled parts."""
    if not torch.compiler.is_compiling():
        return derivatives.Asker(chart._with_weights({}), chart.lengths)
    sizes, constants = [], [chart.lengths]  # type: ignore[var-annotated]
    description = describe(chart, sizes, constants)
    if description is None:
        return _EagerAsker(chart._with_weights({}), chart.lengths)
    return OperatorAsker(description, sizes, constants)


class _EagerAsker(derivatives.Asker):
    @query
    def __call__(
        self, question: Question, tensors: Sequence[Tensor]
    ) -> tuple["_EagerAsker", Sequence[Tensor]]:
        return self, super().__call__(question, tensors)[1]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.description, ctx.sizes, constants, ctx.question, tensors = inputs
    ctx.constants = len(constants)
    ctx.save_for_backward(*constants, *tensors)


def _backward(ctx: Any, seeds: list[Tensor]) -> tuple[Any, ...]:
    constants, tensors = list(ctx.saved_tensors[: ctx.constants]), ctx.saved_tensors[ctx.constants :]
    ask, question = (
        OperatorAsker(ctx.description, ctx.sizes, constants),
        Question(*literal_eval(ctx.question)),
    )
    found = derivatives.backward(ask, question, tensors, ctx.needs_input_grad[4], seeds)
    return None, None, [None] * len(constants), None, list(found)


answer.register_autograd(_backward, setup_context=_remember)
