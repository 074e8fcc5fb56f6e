"""Low-rank and simple rules in the loop over widths, which runs in rank space (Yang and others 2022)."""

import torch
from torch import Tensor

from pcfg_torch.kernels.adjoint import Weights
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.scaled import scaled, with_batch
from pcfg_torch.kernels.widths import WidthPass, WidthStep


def factored_pass(weights: Weights, lengths: Tensor, backend: Backend, size: int) -> WidthPass:
    """Without a "parent" weight, each parent is its own rank, and "left" and "right" are [N, S]."""
    names: list[str] = [name for name in ("parent", "left", "right") if name in weights]
    factors, peaks = zip(*(scaled(with_batch(weights[name], 2), 2) for name in names), strict=True)
    grammars = max(map(len, factors))
    rules = {name: factor.expand(grammars, -1, -1) for name, factor in zip(names, factors, strict=True)}
    terms = rules["left"][0].numel()
    return WidthPass(_FactoredStep, rules, weights, lengths, backend, size, sum(peaks[1:], peaks[0]), terms)


class _FactoredStep(WidthStep):
    """A span's values are by rank; its cell is its weight as the left and as the right child of each rank."""

    def __init__(self, backend: Backend, tensors: Weights) -> None:
        super().__init__(backend, tensors)
        self.parent, self.size = tensors.get("parent"), tensors["root"].shape[-1]
        sides = [tensors[side].mT if self.parent is None else tensors[side] for side in ("left", "right")]
        self.children = torch.cat(sides, -1)  # [G, S, 2R]
        self.cell_shape = 2, sides[0].shape[-1]
        self.root, self.between_ranks = tensors["root"], self.children[:, : self.size]
        if self.parent is not None:
            self.root = self.matmul(self.root[:, None], self.parent)[:, 0]
            known = tensors.get("between_ranks")  # the outside pass takes it over from the inside pass
            self.between_ranks = self.matmul(self.parent.mT, self.between_ranks) if known is None else known
            self.kept = {"between_ranks": self.between_ranks}

    def word_cells(self) -> Tensor:
        return self.matmul(self.words, self.children[:, self.size :])

    def join(self, table: Tensor, shares: Tensor, width: int) -> Tensor:
        return self.splits.join_ranks(table, shares, width)

    def project(self, values: Tensor) -> Tensor:
        return self.matmul(values, self.between_ranks)

    def start_outside(self, count_rules: bool) -> None:
        self.count_rules, self.back_to_ranks = count_rules, self.between_ranks.mT.contiguous()
        self.projected: list[tuple[Tensor, Tensor]] = []

    def unproject(self, values: Tensor, d_cells: Tensor) -> Tensor:
        if self.count_rules:
            self.projected.append((values, d_cells))
        return self.matmul(d_cells, self.back_to_ranks)

    def unjoin(self, table: Tensor, shares: Tensor, width: int, d_values: Tensor, d_table: Tensor) -> None:
        self.splits.unjoin_ranks(table, shares, width, d_values, d_table)

    def counts(self, d_word_cells: Tensor, d_root: Tensor) -> Weights:
        root, parent, n = self.tensors["root"], self.parent, self.size
        counts = {
            "words": self.matmul(d_word_cells, self.children[:, n:].mT).mul_(self.words),
            "root": root * (d_root if parent is None else self.matmul(d_root[:, None], parent.mT)[:, 0]),
        }
        if not self.count_rules:
            return counts
        grammars = len(self.between_ranks)
        values, d_cells = (torch.cat(parts, 1) for parts in zip(*self.projected, strict=True))
        d_nonterminals = d_between = self.outer(values, d_cells, grammars)
        if parent is not None:
            d_parent = self.matmul(self.children[:, :n], d_between.mT)
            counts["parent"] = d_parent.add_(self.outer(root[:, None], d_root[:, None], grammars)).mul_(
                parent
            )
            d_nonterminals = self.matmul(parent, d_between)
        d_children = torch.cat([d_nonterminals, self.outer(self.words, d_word_cells, grammars)], 1)
        sides = d_children.mul_(self.children).chunk(2, -1)
        return counts | dict(
            zip(("left", "right"), (side.mT if parent is None else side for side in sides), strict=True)
        )
