"""A recurrence's equations as text. Of those that a loop makes alike, the last stands for all."""

import re
from collections.abc import Sequence

from pcfg_torch.recurrence.indices import Axis, Index

Indexed = tuple[str, tuple[Index, ...]]  # a table's name, and its indices

_LETTERS = "ijklmnpqrstuvwxyzabcdefgh"


class Equations:
    def __init__(self) -> None:
        self._last: dict[str, tuple[int, Indexed, Sequence[Sequence[Indexed]]]] = {}

    def add(self, target: Indexed, terms: Sequence[Sequence[Indexed]]) -> None:
        tables = re.sub(r" \d+", "", str([[name for name, _ in term] for term in ([target], *terms)]))
        times = self._last.pop(tables, (0,))[0]
        self._last[tables] = times + 1, target, terms

    def __str__(self) -> str:
        lines = []
        for times, target, terms in self._last.values():
            lines.append(_equation(target, terms) + f"   (the last of {times})" * (times > 1))
        return "\n".join(lines)


def _equation(target: Indexed, terms: Sequence[Sequence[Indexed]]) -> str:
    letters: dict[Axis, str] = {}

    def index(value: Index) -> str:
        text = str(value.offset) if value.offset or not value.moves else ""
        for axis, move in value.moves:
            letter = letters.setdefault(axis, _LETTERS[len(letters) % len(_LETTERS)])
            text += f" {'-' if move < 0 else '+'} {abs(move) if abs(move) > 1 else ''}{letter}"
        return text.removeprefix(" + ").strip()

    def cells(name: str, indices: tuple[Index, ...]) -> str:
        return f"{name}[{', '.join(map(index, indices))}]" if indices else "1" if name == "one" else name

    def ranges(axes: Sequence[Axis]) -> str:
        return ", ".join(f"{letters[axis]} < {axis.size}" for axis in axes)

    left, kept, sums = cells(*target), list(letters), []
    for term in terms:
        product = " · ".join(cells(*factor) for factor in term)
        summed = {
            axis: 0 for _, indices in term for each in indices for axis in each.axes if axis not in kept
        }
        sums.append(f"Σ({ranges(list(summed))}) {product}" if summed else product)
    return f"{left} = {' + '.join(sums)}" + f"   for {ranges(kept)}" * bool(kept)
