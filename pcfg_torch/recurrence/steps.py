"""What an assignment is reduced to, and all that the reference, the tuned paths and the walks read."""

from math import prod
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """The cells of a table that a step touches, numbered as in the concatenation of all tables."""

    table: str
    offset: int
    strides: tuple[int, ...]  # for each axis of the step; 0 where the window does not run over it
    repeats: bool  # whether it may hold some cell twice, zero strides aside


class Step(NamedTuple):
    """target = Σ left · right, over the axes after the first `kept`. The target's strides are positive."""

    target: Window
    left: Window
    right: Window
    sizes: tuple[int, ...]
    kept: int

    @property
    def rows(self) -> int:
        return prod(self.sizes[: self.kept])

    @property
    def terms(self) -> int:
        return prod(self.sizes[self.kept :])

    def view(self, window: Window, cells: np.ndarray) -> np.ndarray:
        """A window of an array with an entry for each cell, of size 1 along the axes that it does not run over."""
        shape = [size if stride else 1 for size, stride in zip(self.sizes, window.strides, strict=True)]
        strides = [stride * cells.itemsize for stride in window.strides]
        return np.ndarray(shape, cells.dtype, cells, window.offset * cells.itemsize, strides)
