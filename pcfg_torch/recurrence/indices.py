"""Indices that run over a range, so that one assignment stands for a loop."""

from dataclasses import dataclass
from operator import index as integer


@dataclass(frozen=True, eq=False)
class Axis:
    size: int


@dataclass(frozen=True, eq=False)
class Index:
    """A constant plus whole multiples of some axes. Indices add, subtract and multiply by integers."""

    offset: int
    moves: tuple[tuple[Axis, int], ...] = ()

    @classmethod
    def of(cls, value: "Index | int") -> "Index":
        if isinstance(value, Index):
            return value
        if not hasattr(value, "__index__"):
            raise TypeError(f"an index is made of integers and over(size), not {value!r}")
        return cls(integer(value))

    def __add__(self, other: "Index | int") -> "Index":
        other, moves = Index.of(other), dict(self.moves)
        for axis, move in other.moves:
            moves[axis] = moves.get(axis, 0) + move
        return Index(self.offset + other.offset, tuple(each for each in moves.items() if each[1]))

    def __mul__(self, factor: int) -> "Index":
        times = integer(factor)
        return Index(self.offset * times, tuple((axis, move * times) for axis, move in self.moves if times))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Index":
        return self * -1

    def __sub__(self, other: "Index | int") -> "Index":
        return self + -Index.of(other)

    def __rsub__(self, other: int) -> "Index":
        return -self + other

    def __eq__(self, other: object) -> bool:
        raise TypeError(
            "an index stands for many values, so it cannot be tested; give that case its own equation"
        )

    def __bool__(self) -> bool:
        return self == 0

    __hash__ = object.__hash__

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis, _ in self.moves]

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""
        least = most = self.offset
        for axis, move in self.moves:
            least, most = least + min(move, 0) * (axis.size - 1), most + max(move, 0) * (axis.size - 1)
        return least, most


def over(size: int) -> Index:
    """A new axis, which runs over 0, ..., size - 1 as `range` does."""
    return Index(0, ((Axis(max(0, integer(size))), 1),))


def starts(size: int) -> Index:
    """`over`, under a name that reads well for the first positions of spans."""
    return over(size)
