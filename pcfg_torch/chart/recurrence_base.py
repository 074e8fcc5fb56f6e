"""Charts whose recurrence is written once, as a `Recurrence`. All else is read off it."""

from abc import abstractmethod
from collections.abc import Callable
from math import inf
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart import forest, inputs
from pcfg_torch.chart.forest import Choices, Derivation, Forest, Structure
from pcfg_torch.chart.uses import ScoredByUses
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.kernels.recurrence.buffer import by_sentence
from pcfg_torch.kernels.recurrence.listing import Derivations, on_host
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.recurrence.steps import Step, Window
from pcfg_torch.semirings import MAX, Semiring

#: From a table's name to the cells of it that some derivations use: (derivation, *indices), an array each.
Used = Callable[[str], tuple[np.ndarray, ...]]
CellsByTable = dict[str, Tensor]  # [..., B, cells]


class RecurrenceBase(ScoredByUses[Structure]):
    _OPERATOR: ClassVar[str] = "recurrence"

    @abstractmethod
    def _recurrence(self, weights: Weights) -> Recurrence: ...

    @abstractmethod
    def _structures(self, found: Derivations) -> list[Structure]:
        """What each derivation stands for."""

    def _checked(self, weights: Weights, lengths: Tensor) -> Recurrence:
        """Each sentence has its cells and their counts, the listing takes three numbers a cell and one a term, and
        the loops hold a sum's terms for each lane."""
        recurrence = self._recurrence(weights)
        like = next(iter(weights.values())).new_empty(0, dtype=torch.float64)
        inputs.require_memory(recurrence.size * (2 * len(lengths) + 3) + recurrence.terms * 9, like, lengths)
        return recurrence

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        arguments = weights, lengths, self.parsed_backend, self._checked(weights, lengths)
        return dispatch.run(
            self._OPERATOR, "inside_pass", self.parsed_backend, next(iter(weights.values())), *arguments
        )

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, CellsByTable]:
        recurrence, like, batch = self._checked(weights, lengths), next(iter(weights.values())), len(lengths)

        def weigh(name: str, size: int) -> Tensor:
            if name in weights:
                return by_sentence(weights[name], size).expand(batch, size)
            return like.new_full((batch, size), 0 if name == "one" else -inf)

        def index(step: Step, window: Window) -> Tensor:
            first = window.offset - recurrence.tables[window.table].cells.start
            found = torch.full((), first, device=like.device)
            for size, stride in zip(step.sizes, window.strides, strict=True):
                found = found[..., None] + stride * torch.arange(size if stride else 1, device=like.device)
            return found

        tables = {name: semiring.convert(weigh(name, t.size)) for name, t in recurrence.tables.items()}
        for step in recurrence.steps:
            left, right = (tables[each.table][..., index(step, each)] for each in (step.left, step.right))
            table, target = tables[step.target.table], index(step, step.target).flatten()
            terms = semiring.times(left, right).expand(*table.shape[:-1], *step.sizes)
            terms = terms.reshape(*table.shape[:-1], len(target), step.terms)
            sums = semiring.sum(terms, -1) if step.terms > 1 else terms[..., 0]
            tables[step.target.table] = table.index_copy(-1, target, sums)
        totals = tables["total"][..., torch.arange(batch, device=like.device), lengths.to(like.device), None]
        return semiring.sum(totals, -1), tables  # as a sum, a total of zero passes on no gradient

    def _forest(self, tables: CellsByTable, row: int) -> Forest[Structure]:
        recurrence = self._recurrence(self.weights)
        rows, terms, row_of, _ = on_host(recurrence)
        values = torch.cat([table[row] for table in tables.values()]).cpu().numpy()

        def choices(cell: int) -> Choices:
            if row_of[cell] < 0:  # a weight
                return np.zeros(1), lambda _: ()
            _, left, right, first, last = rows[row_of[cell]]
            factors = terms[first:last] + np.array([left, right])
            return values[factors].sum(1), lambda term: factors[term].tolist()

        def build(derivation: Derivation) -> Structure:
            return self._structures(Derivations.of(np.array([row]), [_cells(derivation)]))[0]

        return Forest(recurrence.total.cells.start + int(self.lengths[row]), choices, build)

    def _used(self, found: Derivations) -> Used:
        tables = self._recurrence(self.weights).tables
        owners = np.arange(len(found.sizes)).repeat(found.sizes)

        def used(name: str) -> tuple[np.ndarray, ...]:
            cells = tables[name].cells
            (places,) = np.nonzero((found.cells >= cells.start) & (found.cells < cells.stop))
            own, shape = found.cells[places] - cells.start, tables[name].shape
            return owners[places], *(
                np.unravel_index(own, shape) if shape and cells.stop > cells.start else ()
            )

        return used

    def _by_sentence(self, found: Derivations) -> list[list[Structure]]:
        structures: list[list[Structure]] = [[] for _ in range(len(self.lengths))]
        for sentence, structure in zip(found.sentences.tolist(), self._structures(found), strict=True):
            structures[sentence].append(structure)
        return structures

    def _walked(self, entry: str, *arguments: int) -> Derivations | None:
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        recurrence, like = self._checked(weights, self.lengths), next(iter(weights.values()))
        return dispatch.run(
            "recurrence", entry, self.parsed_backend, like, weights, self.lengths, recurrence, *arguments
        )

    def _best_derivations(self) -> Derivations:
        if (found := self._walked("ranked", 1)) is not None:
            return found
        cells = self.walk(MAX, lambda sentence: forest.best(sentence._replace(build=_cells)))
        return Derivations.of(
            np.flatnonzero([c is not None for c in cells]), [c for c in cells if c is not None]
        )

    def _best(self) -> list[Structure | None]:
        return [found[0] if found else None for found in self._by_sentence(self._best_derivations())]

    def _ranked(self, k: int) -> list[list[Structure]]:
        found = self._walked("ranked", k)
        return super()._ranked(k) if found is None else self._by_sentence(found)

    def _drawn(self, k: int, seed: int) -> list[list[Structure]]:
        found = self._walked("drawn", k, seed)
        return super()._drawn(k, seed) if found is None else self._by_sentence(found)


def _cells(derivation: Derivation) -> Any:
    return np.array([cell for cell, _ in derivation])
