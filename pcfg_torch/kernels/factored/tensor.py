"""Low-rank and simple rules in the loop over widths.

A span's cell is its weight as the left and as the right child of each rank.
"""

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.scaled import scaled, with_batch
from pcfg_torch.kernels.widths import WidthPass, WidthStep


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend, size: int) -> WidthPass:
    """Without a "parent" weight, each parent is its own rank, and "left" and "right" are [N, S]."""
    names: list[str] = [name for name in ("parent", "left", "right") if name in weights]
    factors, peaks = zip(*(scaled(with_batch(weights[name], 2), 2) for name in names), strict=True)
    grammars = max(map(len, factors))
    rules = {name: factor.expand(grammars, -1, -1) for name, factor in zip(names, factors, strict=True)}
    kind: type[WidthStep] = _SimpleStep
    if "parent" in rules:
        by_symbol = "label_scores" in weights or 3 * size < 2 * rules["parent"].shape[-1]  # or it is cheaper
        kind = _SymbolStep if by_symbol else _RankStep
    terms = rules["left"][0].numel()
    return WidthPass(kind, rules, weights, lengths, backend, size, sum(peaks[1:], peaks[0]), terms)


class _SimpleStep(WidthStep):
    """Ranks are parents, so a span's values are both at once."""

    def __init__(self, backend: Backend, tensors: Weights) -> None:
        super().__init__(backend, tensors)
        self.root, self.size, self.ranked = tensors["root"], tensors["root"].shape[-1], "parent" in tensors
        sides = [tensors[side] if self.ranked else tensors[side].mT for side in ("left", "right")]
        self.children = torch.cat(sides, -1)  # [G, S, 2R]
        self.cell_shape, self.projection = (2, sides[0].shape[-1]), self.children[:, : self.size]

    def word_cells(self) -> Tensor:
        return self.matmul(self.words, self.children[:, self.size :])

    def join(self, table: Tensor, shares: Tensor, width: int) -> Tensor:
        return self.splits.join_ranks(table, shares, width)

    def project(self, values: Tensor) -> Tensor:
        return self.matmul(values, self.projection)

    def start_outside(self, count_rules: bool) -> None:
        self.count_rules, self.transposed = count_rules, self.projection.mT.contiguous()
        self.projected: list[tuple[Tensor, Tensor]] = []

    def unproject(self, values: Tensor, d_cells: Tensor) -> Tensor:
        if self.count_rules:
            self.projected.append((values, d_cells))
        return self.matmul(d_cells, self.transposed)

    def unjoin(self, table: Tensor, shares: Tensor, width: int, d_values: Tensor, d_table: Tensor) -> None:
        self.splits.unjoin_ranks(table, shares, width, d_values, d_table)

    def counts(self, d_word_cells: Tensor, d_root: Tensor) -> Weights:
        d_words = self.matmul(d_word_cells, self.children[:, self.size :].mT)
        counts = {"words": d_words.mul_(self.words), "root": self.tensors["root"] * self._by_symbol(d_root)}
        if self.count_rules:
            d_nonterminals = self._unfold(self._summed_outer(self.projected), d_root, counts)
            d_preterminals = self.outer(self.words, d_word_cells, len(self.children))
            sides = torch.cat([d_nonterminals, d_preterminals], 1).mul_(self.children).chunk(2, -1)
            counts["left"], counts["right"] = (side if self.ranked else side.mT for side in sides)
        return counts

    def _summed_outer(self, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
        """One GEMM for all widths."""
        a, b = (torch.cat(parts, 1) for parts in zip(*pairs, strict=True))
        return self.outer(a, b, len(self.children))

    def _by_symbol(self, d_root: Tensor) -> Tensor:
        return d_root

    def _unfold(self, d_projection: Tensor, d_root: Tensor, counts: Weights) -> Tensor:
        """The adjoint of the nonterminals' rows of `children`. Any parent counts are added to `counts`."""
        return d_projection


class _RankStep(_SimpleStep):
    """Values are by rank, and symbols are folded into the projection (Yang and others 2022)."""

    def __init__(self, backend: Backend, tensors: Weights) -> None:
        super().__init__(backend, tensors)
        self.parent, known = tensors["parent"], tensors.get("projection")
        self.root = self.matmul(self.root[:, None], self.parent)[:, 0]
        self.projection = self.matmul(self.parent.mT, self.projection) if known is None else known
        self.kept = {"projection": self.projection}

    def _by_symbol(self, d_root: Tensor) -> Tensor:
        return self.matmul(d_root[:, None], self.parent.mT)[:, 0]

    def _unfold(self, d_projection: Tensor, d_root: Tensor, counts: Weights) -> Tensor:
        d_parent = self.matmul(self.children[:, : self.size], d_projection.mT)
        d_parent += self.outer(self.tensors["root"][:, None], d_root[:, None], len(self.parent))
        counts["parent"] = d_parent.mul_(self.parent)
        return self.matmul(self.parent, d_projection)


class _SymbolStep(_SimpleStep):
    """Values are by symbol, as labelled scores and marginals need."""

    def __init__(self, backend: Backend, tensors: Weights) -> None:
        super().__init__(backend, tensors)
        self.parent, self.to_symbols = tensors["parent"], tensors["parent"].mT.contiguous()
        self.joined: list[tuple[Tensor, Tensor]] = []

    def join(self, table: Tensor, shares: Tensor, width: int) -> Tensor:
        return self.matmul(super().join(table, shares, width), self.to_symbols)

    def unjoin(self, table: Tensor, shares: Tensor, width: int, d_values: Tensor, d_table: Tensor) -> None:
        if self.count_rules:
            self.joined.append((d_values, super().join(table, shares, width)))
        super().unjoin(table, shares, width, self.matmul(d_values, self.parent), d_table)

    def _unfold(self, d_projection: Tensor, d_root: Tensor, counts: Weights) -> Tensor:
        counts["parent"] = self._summed_outer(self.joined).mul_(self.parent)
        return d_projection
