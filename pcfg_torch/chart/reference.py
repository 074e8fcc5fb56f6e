"""The definition of log Z and of its derivatives: autograd through a chart's own recurrence, in float64."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pcfg_torch.chart.core import ChartCore
from pcfg_torch.chart.inputs import require_memory
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.semirings import LOG

Form = Literal["log_partition", "slope", "expected", "bound"]
Function = Callable[..., Sequence[Tensor]]


class Quantity(NamedTuple):
    """A value for each sentence or, if any weights are `wanted`, the gradient of `seed @ values` for those.

    The value is log Z, or given tangents its "slope" along them. That is the "expected" score under the tangents,
    the form which keeps its digits and allows -inf. The "bound" adds the entropy, as in a variational bound.
    """

    weights: tuple[str, ...]
    tangents: tuple[str, ...] = ()
    wanted: tuple[str, ...] = ()
    form: Form = "log_partition"

    def unpack(self, tensors: Sequence[Any]) -> tuple[Weights, Weights, Any]:
        """The weights, the tangents and the seed, from a flat list in that order."""
        rest = iter(tensors)
        weights, tangents = ({name: next(rest) for name in names} for names in (self.weights, self.tangents))
        return weights, tangents, next(rest, None)


def direction(form: Form, weights: Weights, tangents: Weights) -> Weights:
    """Finite tangents whose slope is the form's value; the bound is log Z plus that slope."""
    if form == "slope":
        return tangents

    def finite(scores: Tensor) -> Tensor:  # with room to add up masks of `finfo.min`
        return scores.masked_fill(scores == -inf, 0).clamp(min=torch.finfo(scores.dtype).min / 2**20)

    found = {name: finite(tangent) for name, tangent in tangents.items()}
    if form == "bound":
        found = {name: found.get(name, 0) - finite(weight) for name, weight in weights.items()}
    return found


def answer(chart: ChartCore[Any], quantity: Quantity, *tensors: Tensor) -> Sequence[Tensor]:
    """Differentiable in all of `tensors`, which are as `Quantity.unpack` takes them."""
    weights, tangents, seed = quantity.unpack([tensor.double() for tensor in tensors])
    along = direction(quantity.form, weights, tangents)
    chart = chart.with_weights(quantity.unpack([tensor.detach() for tensor in tensors])[0])

    def totals(*values: Tensor) -> list[Tensor]:
        return [chart.fill(LOG, dict(zip(weights, values, strict=True)))[0]]

    def counts(*values: Tensor) -> Sequence[Tensor]:
        return pull_back(totals, values, [seed])

    primals, steps = list(weights.values()), [along.get(name) for name in weights]
    if not quantity.wanted:
        if quantity.form == "log_partition":
            return totals(*primals)
        (slope,) = push_forward(totals, primals, steps)
        return [slope + totals(*primals)[0] if quantity.form == "bound" else slope]
    found = pull_back(counts, primals, steps) if along else counts(*primals)
    return [found[quantity.weights.index(name)].to(tensors[0].dtype) for name in quantity.wanted]


def pull_back(function: Function, inputs: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> list[Tensor]:
    """A vector-Jacobian product, which has a graph if one of its arguments has."""
    differentiable = any(x is not None and x.requires_grad for x in (*inputs, *seeds))
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [own_variable(x) for x in inputs]
        pairs = zip(function(*inputs), seeds, strict=True)
        used = [(y, own_variable(seed)) for y, seed in pairs if seed is not None and y.requires_grad]
        if not used:
            return [torch.zeros_like(x) for x in inputs]
        outputs, seeds = zip(*used, strict=True)
        return list(
            torch.autograd.grad(outputs, inputs, seeds, create_graph=differentiable, materialize_grads=True)
        )


def push_forward(function: Function, inputs: Sequence[Tensor], steps: Sequence[Any]) -> list[Tensor]:
    """A Jacobian-vector product, as the transpose of `pull_back`: forward mode does not nest."""
    with torch.no_grad():
        seeds = [torch.zeros_like(y) for y in function(*(x.detach() for x in inputs))]
    if any(x.requires_grad for x in inputs):
        seeds = [seed.requires_grad_() for seed in seeds]
    return pull_back(lambda *seeds: pull_back(function, inputs, seeds), seeds, steps)


def own_variable(x: Tensor) -> Tensor:
    """A view keeps a derivative partial where one input was computed from another."""
    if x.requires_grad:
        return x.view_as(x)
    return (x.clone() if x.is_inference() else x.detach()).requires_grad_()


@contextmanager
def within_memory_limit(lengths: Tensor) -> Iterator[None]:
    """Stop a graph once what it keeps passes the limit. It also hides the graph from a caller's own hooks."""
    seen, kept = set(), 0

    def keep(tensor: Tensor) -> Tensor:
        nonlocal kept
        if tensor.is_cpu and (storage := tensor.untyped_storage()).data_ptr() not in seen:
            seen.add(storage.data_ptr())
            kept += storage.nbytes()
            require_memory(2 * kept / tensor.element_size(), tensor, lengths)  # backward needs as much again
        return tensor.detach()

    with ExitStack() as stack:
        with suppress(RuntimeError):  # `torch.func.grad` allows no hooks
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor))
        yield
