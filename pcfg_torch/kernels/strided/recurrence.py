"""A notation for recurrences over padded tables, which the reference, the tuned paths and the walks all read.

    i = starts(n - width + 1)
    j, k = i + width, i + 1 + over(width - 1)
    inside[i, j] = inside[i, k] * inside[k, j]

As in `einsum`, whatever the left side does not run over is summed. Nothing is computed: each assignment records
a `Step`. A cell is assigned at most once, before it is read, and is zero otherwise. There is no batch axis.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple


@dataclass(frozen=True, eq=False)
class Axis:
    size: int
    of_starts: bool


@dataclass(frozen=True)
class Index:
    """A constant plus some running axes."""

    offset: int
    axes: tuple[Axis, ...] = ()

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.offset + other, self.axes)
        return Index(self.offset + other.offset, self.axes + other.axes)

    __radd__ = __add__

    def __sub__(self, other: "Index | int") -> "Index":
        """Less a constant, or less an index that is part of this one."""
        part = Index(0) + other
        return Index(self.offset - part.offset, tuple(axis for axis in self.axes if axis not in part.axes))


def over(size: int) -> Index:
    """Runs over 0, ..., size - 1."""
    return Index(0, (Axis(size, False),))


def starts(size: int) -> Index:
    """Like `over`, for positions of which a sentence one word shorter needs one fewer."""
    return Index(0, (Axis(size, True),))


class Window(NamedTuple):
    """The cells of a table that a step touches, numbered as in the concatenation of all tables."""

    table: str
    offset: int
    strides: tuple[int, ...]  # for each axis of the step; 0 where the window does not run over it
    repeats: bool  # whether it holds some cell twice, zero strides aside


class Step(NamedTuple):
    """target = Σ left · right, over the axes after the first `kept`."""

    target: Window
    left: Window
    right: Window
    sizes: tuple[int, ...]
    kept: int
    by_start: bool  # whether the first axis is one of `starts`

    @property
    def terms(self) -> int:
        return prod(self.sizes[self.kept :])


class Table:
    def __init__(self, recurrence: "Recurrence", name: str, shape: tuple[int, ...]) -> None:
        self.recurrence, self.name, self.shape = recurrence, name, shape
        self.size = prod(shape)
        self.cells = slice(recurrence.size, recurrence.size + self.size)

    def __getitem__(self, index: "Index | int | tuple[Index | int, ...]") -> "Cells":
        indices = index if isinstance(index, tuple) else (index,)
        return Cells(self, tuple(Index(0) + each for each in indices))

    def __setitem__(self, index: "Index | int | tuple[Index | int, ...]", value: "Cells | Product") -> None:
        one = self.recurrence.one
        self.recurrence.assign(self[index], value if isinstance(value, Product) else Product(value, one))


@dataclass(frozen=True)
class Cells:
    table: Table
    indices: tuple[Index, ...]

    @property
    def axes(self) -> list[Axis]:
        return [axis for index in self.indices for axis in index.axes]

    def __mul__(self, other: "Cells") -> "Product":
        return Product(self, other)

    def sum(self, *indices: Index) -> "Cells":
        return (self * self.table.recurrence.one).sum(*indices)

    def window(self, axes: list[Axis]) -> Window:
        offset, strides, stride = self.table.cells.start, dict.fromkeys(axes, 0), 1
        for index, size in zip(reversed(self.indices), reversed(self.table.shape), strict=True):
            if not 0 <= index.offset < size - sum(axis.size - 1 for axis in index.axes):
                raise IndexError(f"a step runs off the table {self.table.name} of shape {self.table.shape}")
            offset += index.offset * stride
            for axis in index.axes:
                strides[axis] += stride
            stride *= size
        # No cell repeats if the axes can be read off the indices one after another.
        unknown = [{axis for axis in index.axes if axis.size > 1} for index in self.indices]
        while known := set().union(*(each for each in unknown if len(each) == 1)):
            unknown = [each - known for each in unknown]
        return Window(self.table.name, offset, tuple(strides.values()), any(unknown))


@dataclass(frozen=True)
class Product:
    left: Cells
    right: Cells

    def __mul__(self, other: Cells) -> "Product":
        return self if other is self.left.table.recurrence.one else self.sum() * other

    def sum(self, *indices: Index) -> Cells:
        """A new table, summed over the axis that each index added last."""
        recurrence, summed = self.left.table.recurrence, {index.axes[-1] for index in indices}
        if not summed and recurrence.one in (self.left, self.right):
            return self.left if self.right is recurrence.one else self.right
        kept = [axis for axis in dict.fromkeys(self.left.axes + self.right.axes) if axis not in summed]
        table = recurrence.table(f"step {len(recurrence.tables)}", *(axis.size for axis in kept))
        cells = Cells(table, tuple(Index(0, (axis,)) for axis in kept))
        recurrence.assign(cells, self)
        return cells


class Recurrence:
    """Tables and steps for sentences of up to `longest` words. A sentence's sum is `total[length]`.

    Args:
        weights: the shape of each table that the chart supplies, by the weight's name.
    """

    def __init__(self, longest: int, **weights: tuple[int, ...]) -> None:
        self.longest, self.size = longest, 0
        self.tables: dict[str, Table] = {}
        self.steps: list[Step] = []
        self.one = self.table("one")[()]
        self.weights = {name: self.table(name, *shape) for name, shape in weights.items()}
        self.total = self.table("total", longest + 1)

    def table(self, name: str, *shape: int) -> Table:
        self.tables[name] = table = Table(self, name, shape)
        self.size = table.cells.stop
        return table

    def optional(self, name: str, *index: Index | int) -> Cells:
        """A weight that the chart may lack."""
        return self.weights[name][index] if name in self.weights else self.one

    def assign(self, target: Cells, value: Product) -> None:
        kept = sorted(dict.fromkeys(target.axes), key=lambda axis: not axis.of_starts)
        axes = list(dict.fromkeys(kept + value.left.axes + value.right.axes))
        if all(sizes := tuple(axis.size for axis in axes)):
            windows = target.window(axes), value.left.window(axes), value.right.window(axes)
            self.steps.append(Step(*windows, sizes, len(kept), bool(kept) and kept[0].of_starts))
