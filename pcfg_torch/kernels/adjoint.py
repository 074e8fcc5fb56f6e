"""Gives autograd the hand-written adjoint of a tuned inside pass."""

from collections.abc import Callable, Collection
from typing import Any, Protocol

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import full_precision

Weights = dict[str, Tensor]


class TunedPass(Protocol):
    """A finished inside pass, holding what its outside pass needs."""

    log_partition: Tensor  # [B]
    inexact: Tensor  # [B], true where the guard cannot vouch for the value; these get a zero seed

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        """The gradient of `seed @ log_partition` for the named log-weights. May be called again."""
        ...


def attach(
    tuned: TunedPass,
    weights: Weights,
    rerun: Callable[[Weights], Any],
    reference: Callable[[Weights], Tensor],
) -> Tensor:
    """`tuned.log_partition` as a function of `weights`. Second and higher derivatives come from `reference`.

    The graph keeps both functions, so they must not hold its outputs: Python cannot collect such a cycle.
    """
    return _Inside.apply(tuned, rerun, reference, list(weights), *weights.values())


class _Inside(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tuned: TunedPass, rerun: Any, reference: Any, names: list[str], *weights: Tensor
    ) -> Tensor:
        ctx.rerun, ctx.reference, ctx.names = rerun, reference, names
        # The pass rides on a saved tensor, so that backward and activation checkpointing free its tables.
        carrier = torch.empty(1, device="cpu")
        vars(carrier.untyped_storage())["tuned"] = tuned
        ctx.save_for_backward(carrier, *weights)
        return tuned.log_partition.clone()

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        carrier, *weights = ctx.saved_tensors
        if (tuned := vars(carrier.untyped_storage()).get("tuned")) is None:  # an offloading hook made a copy
            with full_precision():
                tuned = ctx.rerun(dict(zip(ctx.names, weights, strict=True)))
        wanted = [name for name, needed in zip(ctx.names, ctx.needs_input_grad[4:], strict=True) if needed]
        found = _Outside.apply(tuned, ctx.reference, ctx.names, wanted, seed, *weights)
        return None, None, None, None, *map(dict(zip(wanted, found, strict=True)).get, ctx.names)


class _Outside(torch.autograd.Function):
    """A function of its own, so that marginals pay for the reference only when they are differentiated."""

    @staticmethod
    def forward(
        ctx: Any, tuned: TunedPass, reference: Any, names: list[str], wanted: list[str], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.reference, ctx.names, ctx.wanted = reference, names, wanted
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        seed = inputs[0].masked_fill(tuned.log_partition == -torch.inf, 0)
        with full_precision():
            gradients = tuned.gradients(seed, wanted)
        return tuple(gradients[name] for name in wanted)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        differentiable, saved = torch.is_grad_enabled(), ctx.saved_tensors
        with torch.enable_grad(), full_precision():
            # Views keep the derivatives partial when one input was computed from another.
            inputs = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in saved]
            weights = dict(zip(ctx.names, inputs[1:], strict=True))
            wanted = [weights[name] for name in ctx.wanted]
            first = torch.autograd.grad(
                ctx.reference(weights), wanted, inputs[0], create_graph=True, allow_unused=True
            )
            used = [(g, c) for g, c in zip(first, cotangents, strict=True) if g is not None and c is not None]
            if not used:
                return (None,) * (4 + len(inputs))
            outputs, seeds = zip(*used, strict=True)
            second = torch.autograd.grad(
                outputs, inputs, seeds, create_graph=differentiable, allow_unused=True
            )
        return None, None, None, None, *second
