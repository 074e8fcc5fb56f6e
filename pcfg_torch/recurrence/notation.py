"""Tables, and sums of products of their cells. An assignment becomes steps of two factors each."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np

from pcfg_torch.recurrence.equations import Equations
from pcfg_torch.recurrence.indices import Axis, Index
from pcfg_torch.recurrence.steps import Step, Window

Key = Index | int | tuple[Index | int, ...]
Term = tuple["Cells", ...]  # its factors

MOST_CELLS = 2**31 - 1  # cells are numbered in 32 bits
MOST_TERMS = 2**30  # and so are the two factors of terms
_READ, _WRITTEN = 1, 2


class Table:
    """Cells to read as `table[i, j]`, and to assign as `table[i, j] = ...`."""

    def __init__(self, recurrence: "Recurrence", name: str, shape: tuple[int, ...]) -> None:
        self.recurrence, self.name, self.shape = recurrence, name, shape
        self.size = prod(shape)
        self.cells = slice(recurrence.size, recurrence.size + self.size)

    __iter__ = None  # or Python would index it for ever

    def __getitem__(self, key: Key) -> "Cells":
        indices = key if isinstance(key, tuple) else (key,)
        if len(indices) != len(self.shape):
            raise IndexError(f"the table {self.name} has shape {self.shape}, but got {len(indices)} indices")
        return Cells(self, tuple(map(Index.of, indices)))

    def __setitem__(self, key: Key, value: "Expression") -> None:
        if self.name in self.recurrence.weights:
            raise ValueError(
                f"{self.name} is a weight, which the chart supplies; assign to a table of its own"
            )
        self.recurrence._assign(
            self[key], () if isinstance(value, int) and not value else _terms(value)
        )  # `sum` of nothing is 0


class Expression:
    """A sum of products of cells. `*` distributes over `+`."""

    terms: tuple[Term, ...]

    def __add__(self, other: "Expression") -> "Expression":
        return _Sum(self.terms + _terms(other))

    def __radd__(self, other: int) -> "Expression":
        return self if other == 0 else _Sum(_terms(other))  # `sum` starts from 0

    def __mul__(self, other: "Expression") -> "Expression":
        return _Sum(tuple(own + theirs for own in self.terms for theirs in _terms(other)))

    __rmul__ = __mul__

    def sum(self, *indices: Index) -> "Cells":
        """Summed over the axis that each index added last, and `stored`."""
        if not indices or not all(isinstance(index, Index) and index.moves for index in indices):
            raise TypeError(
                "name the axes to sum over, as in .sum(k) for k = over(size); .stored() sums none"
            )
        return self._stored({index.axes[-1] for index in indices})

    def stored(self) -> "Cells":
        """The same in a table of its own, to use in several equations."""
        return self._stored(set())

    def _stored(self, summed: set[Axis]) -> "Cells":
        recurrence = self.terms[0][0].table.recurrence
        factors = recurrence._without_ones(self.terms[0])
        if not summed and len(self.terms) == len(factors) == 1:
            return factors[0]
        cells = recurrence._scratch([axis for axis in _axes(*sum(self.terms, ())) if axis not in summed])
        recurrence._assign(cells, self.terms)
        return cells


@dataclass(frozen=True, eq=False)
class _Sum(Expression):
    terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Cells(Expression):
    """A table with its indices."""

    table: Table
    indices: tuple[Index, ...]

    @property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        return ((self,),)

    def _window(self, axes: Sequence[Axis], backwards: set[Axis]) -> Window:
        table = self.table
        offset, strides, stride = table.cells.start, dict.fromkeys(axes, 0), 1
        for index, size in zip(reversed(self.indices), reversed(table.shape), strict=True):
            least, most = index.bounds()
            if least < 0 or most >= size:
                beyond = least if least < 0 else most
                raise IndexError(f"the index {beyond} runs off the table {table.name} of shape {table.shape}")
            offset += index.offset * stride
            for axis, move in index.moves:
                strides[axis] += move * stride
            stride *= size
        for axis in backwards:
            offset, strides[axis] = offset + strides[axis] * (axis.size - 1), -strides[axis]
        # No cell repeats if the axes can be read off the indices one after another.
        unknown = [{axis for axis, _ in index.moves if axis.size > 1} for index in self.indices]
        while known := set().union(*(each for each in unknown if len(each) == 1)):
            unknown = [each - known for each in unknown]
        return Window(table.name, offset, tuple(strides.values()), any(unknown))


class Recurrence:
    """Tables and equations for inputs of up to `longest` positions. An input's sum is `total[length]`.

    Args:
        weights: the shape of each weight that the chart will supply, by name, less any batch axis.

    Attributes:
        weights: their tables, by name.
        total: the table of the sums, by length.
        one: the unit of the semiring.
    """

    #: Whether each cell's reads and writes are followed. That takes about as long as a pass over one input.
    CHECKED: ClassVar[bool] = True
    #: Those that are alive, by `number`: all that a compiled program holds of one, so no other process has it too.
    numbered: ClassVar[WeakValueDictionary[int, "Recurrence"]] = WeakValueDictionary()

    def __init__(self, longest: int, /, **weights: Sequence[int]) -> None:
        self.longest, self.size, self.number = longest, 0, secrets.randbits(62)
        self.tables: dict[str, Table] = {}
        self.steps: list[Step] = []
        self.terms = 0  # of one sum of each step
        self._equations, self._uses = Equations(), np.zeros(0, np.uint8)
        self.one = self.table("one")[()]
        self.weights = {name: self.table(name, *np.ravel(shape).tolist()) for name, shape in weights.items()}
        self.total = self.table("total", longest + 1)
        self.numbered[self.number] = self

    def table(self, name: str, *shape: int) -> Table:
        """A new table, all zero."""
        if name in self.tables:
            raise ValueError(f"there is a table named {name!r} already")
        if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
            raise ValueError(f"the shape of {name} must be whole numbers, got {shape}")
        table = Table(self, name, tuple(map(int, shape)))
        if table.cells.stop > MOST_CELLS:
            raise MemoryError(
                f"with {name} of shape {shape} the recurrence has {table.cells.stop:,} cells, over the limit of "
                f"{MOST_CELLS:,}; use shorter inputs, or sum an axis out sooner"
            )
        self.tables[name], self.size = table, table.cells.stop
        return table

    def optional(self, name: str, *index: Index | int) -> Cells:
        """A weight, or `one` if the recurrence has none of that name."""
        return self.weights[name][index] if name in self.weights else self.one

    def __repr__(self) -> str:
        weights = ", ".join(f"{name}{list(table.shape)}" for name, table in self.weights.items())
        return f"Recurrence up to length {self.longest}, with the weights {weights}\n{self._equations}"

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, number=secrets.randbits(62))
        self.numbered[self.number] = self

    def __deepcopy__(self, memo: object) -> "Recurrence":
        return self  # it holds no numbers

    def _scratch(self, axes: Sequence[Axis]) -> Cells:
        table = self.table(f"part {len(self.tables)}", *(axis.size for axis in axes))
        return Cells(table, tuple(Index(0, ((axis, 1),)) for axis in axes))

    def _without_ones(self, term: Term) -> Term:
        if any(cells.table.recurrence is not self for cells in term):
            raise ValueError("an equation may not mix the tables of two recurrences")
        return tuple(cells for cells in term if cells is not self.one) or (self.one,)

    def _assign(self, target: Cells, terms: Sequence[Term]) -> None:
        terms = [self._without_ones(t) for t in terms if all(axis.size for axis in _axes(target, *t))]
        if len(terms) == 1:
            self._contract(target, terms[0])
        elif terms:
            parts = self._scratch([*_axes(target), Axis(len(terms))])
            for place, term in enumerate(terms):
                self._contract(Cells(parts.table, (*parts.indices[:-1], Index(place))), term)
            self._step(target, parts, self.one)
        if terms:
            self._equations.add(
                (target.table.name, target.indices), [[(c.table.name, c.indices) for c in t] for t in terms]
            )

    def _contract(self, target: Cells, term: Term) -> None:
        """Multiplies the cheapest pair first, and sums out each axis as soon as nothing else runs over it."""
        factors = list(term)
        while len(factors) > 2:
            a, b = min(
                combinations(range(len(factors)), 2),
                key=lambda pair: prod(axis.size for axis in _axes(factors[pair[0]], factors[pair[1]])),
            )
            right, left = factors.pop(b), factors.pop(a)
            needed = _axes(target, *factors)
            factors.insert(a, self._scratch([axis for axis in _axes(left, right) if axis in needed]))
            self._step(factors[a], left, right)
        self._step(target, factors[0], factors[1] if len(factors) > 1 else self.one)

    def _step(self, target: Cells, left: Cells, right: Cells) -> None:
        axes = _axes(target, left, right)
        window = target._window(axes, set())
        if backwards := {axis for axis, stride in zip(axes, window.strides, strict=True) if stride < 0}:
            window = target._window(axes, backwards)
        factors = left._window(axes, backwards), right._window(axes, backwards)
        step = Step(window, *factors, tuple(axis.size for axis in axes), len(_axes(target)))
        if self.terms + step.terms > MOST_TERMS:
            raise MemoryError(
                f"{target.table.name} is a sum of {step.terms:,} terms, too many; sum an axis out sooner"
            )
        self.terms += step.terms
        if self.CHECKED:
            self._check(step, target.table)
        self.steps.append(step)

    def _check(self, step: Step, table: Table) -> None:
        if len(self._uses) < self.size:
            self._uses = np.pad(self._uses, (0, 2 * self.size - len(self._uses)))
        for window in (step.left, step.right):
            read = step.view(window, self._uses)
            read[...] = read | _READ
        uses = step.view(step.target, self._uses)
        cells = np.array(step.target.offset)
        for size, stride in zip(uses.shape, step.target.strides, strict=True):
            cells = cells[..., None] + stride * np.arange(size)
        if step.target.repeats:
            distinct, times = np.unique(cells, return_counts=True)
            self._uses[distinct[times > 1]] |= _WRITTEN
        if uses.any():
            cell = int(cells[uses > 0][0])
            place = ", ".join(map(str, np.unravel_index(cell - table.cells.start, table.shape)))
            raise ValueError(
                f"{table.name}[{place}] is assigned twice; join its terms with +, in one assignment"
                if self._uses[cell] & _WRITTEN
                else f"{table.name}[{place}] is read before it is assigned; put this equation before those "
                "that read it, and in place of += join its terms with +"
            )
        uses[...] = _WRITTEN


class TestedRecurrence(Recurrence):
    """One of the package's own, whose reads and writes its tests check."""

    CHECKED = False


def _axes(*factors: Cells) -> list[Axis]:
    return list({axis: None for cells in factors for index in cells.indices for axis, _ in index.moves})


def _terms(value: object) -> tuple[Term, ...]:
    if not isinstance(value, Expression):
        raise TypeError(
            f"an equation is made of indexed tables, as in table[i, j], and of `one`; got {type(value).__name__}. "
            "A number must be a weight"
        )
    return value.terms
