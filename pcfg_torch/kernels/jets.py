"""Tensors with a derivative beside them. A pass written on jets gives its own second order by the product rule."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pcfg_torch.kernels.passes import Weights


class Jet(NamedTuple):
    value: Tensor
    slope: Tensor | None = None  # None is zero

    def map(self, linear: Callable[[Tensor], Tensor]) -> "Jet":
        return Jet(linear(self.value), None if self.slope is None else linear(self.slope))

    def at(self, *index: object) -> "Jet":
        return self.map(lambda tensor: tensor[index])  # type: ignore[index]

    def plus(self, other: "Jet") -> "Jet":
        return together(torch.add, self, other)

    def parts(self) -> list[Tensor]:
        return [self.value] if self.slope is None else [self.value, self.slope]

    def filled(self, second_order: bool) -> "Jet":
        """With a slope of zeros, if it has none and one is needed."""
        return Jet(self.value, torch.zeros_like(self.value)) if second_order and self.slope is None else self


Jets = dict[str, Jet]


def together(linear: Callable[..., Tensor], *jets: Jet) -> Jet:
    """A function that is linear in all of its arguments at once, such as a sum or a concatenation."""
    second_order = any(jet.slope is not None for jet in jets)
    return Jet(
        *(linear(*parts) for parts in zip(*(jet.filled(second_order).parts() for jet in jets), strict=True))
    )


def joined(jets: Sequence[Jet], dim: int = 0) -> Jet:
    return together(lambda *parts: torch.cat(parts, dim), *jets)


def orders(a: Jet, b: Jet) -> Iterator[tuple[int, int]]:
    """The product rule: the parts of `a` and `b` that multiply into the part numbered by their sum."""
    return ((i, j) for i, j in ((0, 0), (1, 0), (0, 1)) if a[i] is not None and b[j] is not None)


def product(bilinear: Callable[[Tensor, Tensor], Tensor], a: Jet, b: Jet) -> Jet:
    value, *terms = (bilinear(a.parts()[i], b.parts()[j]) for i, j in orders(a, b))
    return Jet(value, terms[0].add_(terms[1]) if len(terms) == 2 else terms[0] if terms else None)


def times(a: Jet, b: Jet) -> Jet:
    return product(torch.mul, a, b)


def weighted(values: Tensor, log_slope: Tensor | None) -> Jet:
    """Weights with the slope that a tangent of their logs gives them."""
    return Jet(values, None if log_slope is None else values * log_slope)


def flatten(jets: Jets) -> Weights:
    return {name + "'" * order: part for name, jet in jets.items() for order, part in enumerate(jet.parts())}


def unflatten(tensors: Weights) -> Jets:
    return {name: Jet(value, tensors.get(name + "'")) for name, value in tensors.items() if name[-1] != "'"}
