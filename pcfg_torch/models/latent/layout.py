"""Where each annotated rule's weight lies in one flat tensor."""

from functools import cached_property

import torch
from jaxtyping import Int
from torch import Tensor

NOTHING = -1  # stands for a missing child, and for the parent of the root; it has one annotation


class Layout:
    """One row-major block `[parent, left, right]` of annotations for each coarse rule.

    Annotated symbols are numbered in the order of their coarse symbols, with `NOTHING` last.

    Args:
        rules: coarse symbols. A word's rule has no children, and a root's has no parent.
        sizes: the number of annotations of each coarse symbol.
    """

    def __init__(self, rules: Int[Tensor, "rules 3"], sizes: Int[Tensor, " symbols"]) -> None:
        self.rules = rules
        self.sizes = torch.cat([sizes, sizes.new_ones(1)])
        self.offsets = self.sizes.cumsum(0) - self.sizes
        self.coarse = torch.repeat_interleave(self.sizes)  # of each annotated symbol
        self.shapes = self.sizes[rules]
        self.starts = torch.cat([sizes.new_zeros(1), self.shapes.prod(1).cumsum(0)])
        self.width, self._entries = int(self.sizes.max()), int(self.starts[-1])

    def __len__(self) -> int:
        return self._entries

    def to(self, device: torch.device) -> "Layout":
        return (
            self if device == self.rules.device else Layout(self.rules.to(device), self.sizes[:-1].to(device))
        )

    @property
    def annotations(self) -> Int[Tensor, " annotated"]:
        """Each annotated symbol's number within its coarse symbol."""
        return torch.arange(len(self.coarse), device=self.rules.device) - self.offsets[self.coarse]

    @cached_property
    def blocks(self) -> Int[Tensor, " entries"]:
        """The coarse rule of each entry."""
        return torch.repeat_interleave(self.starts.diff())

    def symbols(self) -> tuple[Tensor, Tensor, Tensor]:
        """The annotated parent, left child and right child of each entry."""
        rest = torch.arange(len(self), device=self.rules.device) - self.starts[self.blocks]
        found = []
        for axis in (2, 1, 0):
            size = self.shapes[:, axis][self.blocks]
            found.append(self.offsets[self.rules[:, axis]][self.blocks] + rest % size)
            rest = rest // size
        return found[2], found[1], found[0]

    def project(self, coarser: "Layout", annotation_of: Int[Tensor, " annotated"]) -> Int[Tensor, " entries"]:
        """Each entry's place in `coarser`, where annotated symbol i has the annotation `annotation_of[i]`."""
        place = torch.zeros_like(self.blocks)
        for axis, symbols in enumerate(self.symbols()):
            place = place * coarser.shapes[:, axis][self.blocks] + annotation_of[symbols]
        return coarser.starts[self.blocks] + place
