"""How a chart's queries run: in full precision, and at most once."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

import torch

from pcfg_torch.kernels.backend import full_precision
from pcfg_torch.kernels.passes import Weights

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def query(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run eagerly with autocast off, for a query whose loops depend on the data."""

    def exact(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with full_precision():
            return method(*args, **kwargs)

    @wraps(method)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # Importing the compiler takes seconds, and nothing can be compiling until it is imported.
        return (torch.compiler.disable(exact) if "torch._dynamo" in sys.modules else exact)(*args, **kwargs)

    return run


def wants_gradients(weights: Weights) -> bool:
    return torch.is_grad_enabled() and any(weight.requires_grad for weight in weights.values())


class lazy(Generic[Result]):
    """A query that reads as an attribute, and is kept.

    It is found again once a weight has changed in place, or gradients have been switched on or off.
    """

    def __init__(self, method: Callable[[Any], Result]) -> None:
        self.compute, self.name, self.__doc__ = method, method.__name__, method.__doc__

    def __get__(self, chart: Any, owner: type | None = None) -> Result:
        if chart is None:
            return self  # type: ignore[return-value]
        if torch.compiler.is_compiling():
            return self.compute(chart)
        weights = getattr(chart, "weights", {}).values()
        versions = [None if weight.is_inference() else weight._version for weight in weights]
        answers, key = vars(chart).setdefault("_answers", {}), (self.name, torch.is_grad_enabled())
        if key not in answers or answers[key][0] != versions:
            with full_precision():
                answers[key] = versions, self.compute(chart)
        return answers[key][1]
