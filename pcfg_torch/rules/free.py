"""The grammar that allows every binary tree, which leaves the span scores to decide."""

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.rules.base import Cells, Choices, Item, Rules, Step, leaf
from pcfg_torch.semirings import Semiring


class FreeRules(Rules):
    """Any label may stand over any span and any children, at weight 1."""

    AXES = {}  # noqa: RUF012
    OPERATOR = "spans"
    WALKS_CHILDREN = True

    def __init__(self, labels: int, like: Tensor) -> None:
        self.num_symbols = self.num_nonterminals = labels
        self.root = like.new_zeros(labels)

    def symbols_at(self, width: int) -> slice:
        return slice(0, self.num_symbols)

    def step(self, semiring: Semiring, backend: Backend) -> Step:
        return _FreeStep(semiring, self.num_symbols)

    def choices(self, cells: Cells, item: Item) -> Choices:
        start, end, _, role = item
        if role:
            return cells.scored[start, end], lambda label: [Item(start, end, label)]
        if end - start == 1:
            return leaf()
        scores = cells.left[start, start + 1 : end, 0] + cells.right[start + 1 : end, end, 0]
        return scores, lambda k: [
            Item(start, start + 1 + k, 0, "label"),
            Item(start + 1 + k, end, 0, "label"),
        ]

    def score_binary(self, rows: Tensor, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.root.new_zeros(rows.shape)


class _FreeStep(Step):
    def __init__(self, semiring: Semiring, labels: int) -> None:
        super().__init__(semiring)
        self.labels = labels

    def as_children(self, cell: Tensor, width: int) -> tuple[Tensor, Tensor]:
        any_label = self.semiring.sum(cell, -1).unsqueeze(-1)
        return any_label, any_label

    def combine(self, lefts: list[Tensor], rights: list[Tensor]) -> Tensor:
        total = self.semiring.sum(self.semiring.times(torch.cat(lefts, -1), torch.cat(rights, -1)), -1)
        return total.unsqueeze(-1).expand(*total.shape, self.labels)
