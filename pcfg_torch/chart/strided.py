"""Charts of headed trees whose recurrence is written once, as a `Recurrence`. All else is read off it."""

from abc import abstractmethod
from collections.abc import Callable
from math import inf
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart import inputs
from pcfg_torch.chart.forest import Choices, Derivation, Forest
from pcfg_torch.chart.headed_base import HeadedBase
from pcfg_torch.chart.headed_tree import HeadedTree, trees_from_nodes
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.kernels.strided.listing import Derivations, Filled, listing
from pcfg_torch.kernels.strided.recurrence import Recurrence, Step, Window
from pcfg_torch.semirings import MAX, Semiring

#: From a table's name to the cells of it that some derivations use: (derivation, *indices), an array each.
Used = Callable[[str], tuple[np.ndarray, ...]]
Columns = tuple[np.ndarray | int, ...]
Tables = dict[str, Tensor]  # [..., B, cells]


class StridedChart(HeadedBase):
    _OPERATOR: ClassVar[str] = "strided"

    @abstractmethod
    def _recurrence(self, weights: Weights) -> Recurrence: ...

    @abstractmethod
    def _nodes(self, recurrence: Recurrence, used: Used) -> list[Columns]:
        """The nodes of the derivations' trees, in groups of columns (derivation, label, start, end, head)."""

    def _checked(self, weights: Weights, lengths: Tensor) -> Recurrence:
        recurrence = self._recurrence(weights)
        like = weights["root"].new_empty(0, dtype=torch.float64)
        inputs.require_memory(recurrence.size * (2 * len(lengths) + 2), like, lengths)
        return recurrence

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        arguments = weights, lengths, self._backend, self._checked(weights, lengths)
        return dispatch.run(self._OPERATOR, "inside_pass", self._backend, weights["root"], *arguments)

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, Tables]:
        recurrence, like, batch = self._checked(weights, lengths), weights["root"], len(lengths)

        def weigh(name: str, size: int) -> Tensor:
            if name in weights:
                return weights[name].reshape(-1, size).expand(batch, size)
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

    def _forest(self, tables: Tables, row: int) -> Forest[HeadedTree]:
        recurrence = self._recurrence(self.weights)
        steps, rows, terms, row_of = listing(recurrence)
        values = torch.cat([table[row] for table in tables.values()]).cpu().numpy()

        def choices(cell: int) -> Choices:
            if row_of[cell] < 0:  # a weight
                return np.zeros(1), lambda _: ()
            _, left, right, step = rows[row_of[cell]]
            factors = terms[steps[step, 3] : steps[step, 4]] + np.array([left, right])
            return values[factors].sum(1), lambda term: factors[term].tolist()

        def build(derivation: Derivation) -> HeadedTree:
            cells = np.array([cell for cell, _ in derivation])
            return self._trees(Derivations(np.array([row]), np.array([len(cells)]), cells))[row][0]

        return Forest(recurrence.total.cells.start + int(self.lengths[row]), choices, build)

    def _used(self, found: Derivations) -> Used:
        tables = self._recurrence(self.weights).tables
        owners = np.arange(len(found.sizes)).repeat(found.sizes)

        def used(name: str) -> tuple[np.ndarray, ...]:
            cells = tables[name].cells
            (places,) = np.nonzero((found.cells >= cells.start) & (found.cells < cells.stop))
            return owners[places], *np.unravel_index(found.cells[places] - cells.start, tables[name].shape)

        return used

    def _trees(self, found: Derivations) -> list[list[HeadedTree]]:
        """By sentence."""
        groups = self._nodes(self._recurrence(self.weights), self._used(found))
        nodes = np.concatenate([np.stack(np.broadcast_arrays(*columns)) for columns in groups], 1)
        trees: list[list[HeadedTree]] = [[] for _ in range(len(self.lengths))]
        for sentence, tree in zip(found.sentences.tolist(), trees_from_nodes(nodes), strict=True):
            trees[sentence].append(tree)
        return trees

    def _filled(self, best: bool) -> Filled | None:
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        arguments = weights, self.lengths, self._checked(weights, self.lengths), best
        return dispatch.run("strided", "filled", self._backend, weights["root"], *arguments)

    def _filled_by_reference(self) -> Filled:
        """In the max semiring."""
        tables = list(self._fill(MAX, self.weights, self.lengths)[1].values())
        return Filled.from_tables(self._recurrence(self.weights), tables, self.lengths)

    def _best(self) -> list[HeadedTree | None]:
        return [trees[0] if trees else None for trees in self._ranked(1)]

    def _ranked(self, k: int) -> list[list[HeadedTree]]:
        filled = self._filled(best=True)
        return super()._ranked(k) if filled is None else self._trees(filled.ranked(k))

    def _drawn(self, k: int, seed: int) -> list[list[HeadedTree]]:
        filled = self._filled(best=False)
        return super()._drawn(k, seed) if filled is None else self._trees(filled.drawn(k, seed))
