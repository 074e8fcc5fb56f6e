"""Dense rules in the loop over widths."""

import torch
from einops import rearrange
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.scaled import scaled, with_batch
from pcfg_torch.kernels.splits import spans_of
from pcfg_torch.kernels.widths import WidthPass, WidthStep


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend) -> WidthPass:
    binary, peak = scaled(with_batch(weights["binary"], 3), 3)
    _, size, symbols, _ = binary.shape
    return WidthPass(_DenseStep, {"binary": binary}, weights, lengths, backend, size, peak, symbols**2)


class _DenseStep(WidthStep):
    """A word is a matrix from its sibling to its parent. Its cell in the table is a stand-in that `join` skips."""

    def __init__(self, backend: Backend, tensors: Weights) -> None:
        super().__init__(backend, tensors)
        self.binary, self.root = tensors["binary"], tensors["root"]
        self.size = n = self.root.shape[-1]
        self.cell_shape = 1, n
        self.inner = rearrange(self.binary[..., :n, :n], "g a b c -> g (b c) a")
        # A word's siblings: nonterminals to its left, then all symbols to its right.
        by_word = torch.cat([self.binary[..., :n, n:].mT, self.binary[..., n:, :]], -1)
        self.by_word = rearrange(by_word, "g a t sibling -> g t (sibling a)")
        self.matrices = self.matmul(self.words, self.by_word).unflatten(-1, (-1, n))

    def word_cells(self) -> Tensor:
        return torch.ones_like(self.matrices[:, :, 0])

    def _beside_words(self, table: Tensor, width: int) -> list[tuple[int, tuple[slice, ...], Tensor]]:
        """For the splits next to a word: which split, the rows of `matrices`, and the siblings [B, start, k]."""
        n, every, starts = self.size, slice(None), self.words.shape[1] - width + 1
        if width == 2:
            return [(0, (every, slice(starts), slice(2 * n, None)), self.words[:, 1:])]
        cells = spans_of(table, width - 1)[..., 0, :]
        return [
            (0, (every, slice(starts), slice(n, 2 * n)), cells[:, 1:]),
            (-1, (every, slice(width - 1, None), slice(n)), cells[:, :-1]),
        ]

    def _inner_shares(self, shares: Tensor) -> Tensor:
        return torch.nn.functional.pad(shares[..., 1:-1], (1, 1))

    def join(self, table: Tensor, shares: Tensor, width: int) -> Tensor:
        if width > 3:
            pairs = self.splits.join_pairs(table, self._inner_shares(shares), width)
            values = self.matmul(pairs.flatten(-2), self.inner)
        else:
            values = table.new_zeros(*shares.shape[:2], self.size)
        for split, rows, siblings in self._beside_words(table, width):
            values.addcmul_(
                (siblings.unsqueeze(-2) @ self.matrices[rows]).squeeze(-2), shares[..., split, None]
            )
        return values

    def project(self, values: Tensor) -> Tensor:
        return values

    def start_outside(self, count_rules: bool) -> None:
        self.count_rules, self.d_inner = count_rules, torch.zeros_like(self.inner)
        self.d_matrices, self.d_words = torch.zeros_like(self.matrices), torch.zeros_like(self.words)

    def unproject(self, values: Tensor, d_cells: Tensor) -> Tensor:
        return torch.add(*d_cells.chunk(2, -1))

    def unjoin(self, table: Tensor, shares: Tensor, width: int, d_values: Tensor, d_table: Tensor) -> None:
        for split, rows, siblings in self._beside_words(table, width):
            d_term = d_values * shares[..., split, None]
            self.d_matrices[rows].addcmul_(siblings.unsqueeze(-1), d_term.unsqueeze(-2))
            d_cells = self.d_words if width == 2 else spans_of(d_table, width - 1)[..., 0, :]
            d_siblings = d_cells[:, 1:] if split == 0 else d_cells[:, :-1]
            d_siblings += (self.matrices[rows] @ d_term.unsqueeze(-1)).squeeze(-1)
        if width > 3:
            shares = self._inner_shares(shares)
            d_pairs = self.matmul(d_values, self.inner.mT).unflatten(-1, (self.size, self.size))
            self.splits.unjoin_pairs(table, shares, width, d_pairs, d_table)
            if self.count_rules:  # pairs cost less to redo than to keep
                pairs = self.splits.join_pairs(table, shares, width).flatten(-2)
                self.d_inner += self.outer(pairs, d_values, len(self.binary))

    def counts(self, d_word_cells: Tensor, d_root: Tensor) -> Weights:
        d_matrices, n = self.d_matrices.flatten(-2), self.size
        d_words = self.d_words + self.matmul(d_matrices, self.by_word.mT)
        counts = {"words": d_words * self.words, "root": d_root * self.root}
        if self.count_rules:
            d_by_word = rearrange(
                self.outer(self.words, d_matrices, len(self.binary)), "g t (s a) -> g a t s", a=n
            )
            d_binary = torch.empty_like(self.binary)
            d_binary[..., :n, :n] = rearrange(self.d_inner, "g (b c) a -> g a b c", b=n)
            d_binary[..., :n, n:], d_binary[..., n:, :] = d_by_word[..., :n].mT, d_by_word[..., n:]
            counts["binary"] = d_binary.mul_(self.binary)
        return counts
