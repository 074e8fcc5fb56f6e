"""Dense rules in the loop over widths.

A word is a matrix from its sibling to its parent, so its cell in the table is a stand-in that is never read.
"""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from pcfg_torch.kernels.backend import Backend, matmul
from pcfg_torch.kernels.jets import Jet, Jets, orders, product, times, together
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.scaled import scaled, with_batch
from pcfg_torch.kernels.width_pass import WidthPass
from pcfg_torch.kernels.widths import WidthStep, children_of


class Children(NamedTuple):
    table: Tensor
    matrices: (
        Tensor  # [n, B, 2N + T, N]: for a nonterminal on the word's left, on its right, then a word there
    )


def _beside_words(children: Children, width: int) -> tuple[Tensor, Tensor]:
    """The matrices [start * B, N, N] of each span's first and last word."""
    matrices, size = children.matrices, children.matrices.shape[-1]
    first, last = matrices[: len(matrices) + 1 - width, :, size : 2 * size], matrices[width - 1 :, :, :size]
    return first.flatten(0, 1), last.flatten(0, 1)


def join(
    shares: Tensor, width: int, left: Children, right: Children, pairs: Tensor, values: Tensor, add: bool
) -> None:
    """Sets or adds to `pairs` [start * B, N, N], the sum of left ⊗ right over the splits into two nonterminals,
    and to `values` [start * B, N], that over the splits beside a word. Either may be empty."""
    lefts, rights = children_of(left.table, width)[0] * shares[..., None], children_of(right.table, width)[1]
    if pairs.numel():
        pairs.baddbmm_(lefts[:, 1:-1].mT, rights[:, 1:-1], beta=add)
    if values.numel():
        values[:, None].baddbmm_(lefts[:, -1:], _beside_words(right, width)[1], beta=add)
        values[:, None].baddbmm_(rights[:, :1] * shares[:, :1, None], _beside_words(left, width)[0])


def unjoin(
    shares: Tensor, width: int, children: Children, d_children: Children, d_pairs: Tensor, d_values: Tensor
) -> None:
    lefts, rights = (side * shares[..., None] for side in children_of(children.table, width))
    (d_lefts, d_rights), d_values = children_of(d_children.table, width), d_values[:, None]
    (first, last), (d_first, d_last) = _beside_words(children, width), _beside_words(d_children, width)
    if d_pairs.numel():
        d_lefts[:, 1:-1].baddbmm_(rights[:, 1:-1], d_pairs.mT)
        d_rights[:, 1:-1].baddbmm_(lefts[:, 1:-1], d_pairs)
    d_first.baddbmm_(rights[:, :1].mT, d_values)
    d_last.baddbmm_(lefts[:, -1:].mT, d_values)
    d_ends = shares[:, :: width - 2, None] * d_values
    d_rights[:, :1].baddbmm_(d_ends[:, :1], first.mT)
    d_lefts[:, -1:].baddbmm_(d_ends[:, 1:], last.mT)


class DenseStep(WidthStep):
    join, unjoin = staticmethod(join), staticmethod(unjoin)

    def prepare(self) -> Jets:
        binary, n = self.state["binary"], self.state["root"].value.shape[-1]
        inner = binary.map(lambda rules: rearrange(rules[..., :n, :n], "g a b c -> g (b c) a"))
        by_word = binary.map(lambda rules: torch.cat([rules[..., :n, n:].mT, rules[..., n:, :]], -1))
        by_word = by_word.map(lambda rules: rearrange(rules, "g a t sibling -> g t (sibling a)"))
        matrices = self.matmul(self.state["words"], by_word).map(lambda each: each.unflatten(-1, (-1, n)))
        return {"inner": inner, "by_word": by_word, "matrices": matrices}

    def word_cells(self) -> Jet:
        return Jet(torch.ones_like(self.state["matrices"].value[:, :, :1])).filled(self.second_order)

    def _two_words(self) -> tuple[Jet, Jet]:
        """Each second word [start, B, 1, T], and the first's matrix for it."""
        matrices = self.state["matrices"]
        rows = slice(2 * matrices.value.shape[-1], None)
        return self.state["words"].at(slice(1, None), slice(None), None), matrices.at(
            slice(-1), slice(None), rows
        )

    def _joined(self, table: Jet, shares: Tensor, width: int, with_words: bool) -> tuple[Jet, Jet]:
        batch, size = table.value.shape[2:]
        children = [
            Children(*parts) for parts in zip(table.parts(), self.state["matrices"].parts(), strict=True)
        ]
        pairs = table.map(lambda like: like.new_empty(len(shares) * (width > 3), size, size))
        values = table.map(lambda like: like.new_empty(len(shares) * with_words, size))
        for i, j in orders(table, table):
            self.join(
                shares, width, children[i], children[j], pairs.parts()[i + j], values.parts()[i + j], bool(j)
            )
        return pairs.map(lambda each: each.view(-1, batch, size * size)), values.map(
            lambda each: each.view(-1, batch, size)
        )

    def combine(self, table: Jet, shares: Tensor, width: int) -> Jet:
        if width == 2:
            return product(matmul, *self._two_words()).at(..., 0, slice(None))
        (pairs, values), inner = self._joined(table, shares, width, with_words=True), self.state["inner"]
        for i, j in orders(pairs, inner) if width > 3 else ():
            total, rows = (
                each.flatten(0, 1)[None] if len(inner.value) == 1 else each.transpose(0, 1)
                for each in (values.parts()[i + j], pairs.parts()[i])
            )
            self.backend.add_matmul(total, rows, inner.parts()[j])
        return values

    def start_outside(self, count_rules: bool) -> int:
        self.count_rules, self.transposed = (
            count_rules,
            self.state["inner"].map(lambda each: each.mT.contiguous()),
        )
        self.d_inner, self.d_matrices, self.d_words = (
            self.zeros(*like.value.shape)
            for like in (self.transposed, self.state["matrices"], self.state["words"])
        )
        return 1

    def uncombine(self, table: Jet, shares: Tensor, width: int, d_values: Jet, d_table: Jet) -> None:
        size = table.value.shape[-1]
        if width == 2:
            (words, matrices), d_row = self._two_words(), d_values.at(..., None, slice(None))
            by_matrix, by_word = (
                product(lambda w, d: w.mT * d, words, d_row),
                product(lambda d, m: matmul(d, m.mT), d_row, matrices),
            )
            for order, d_matrices in enumerate(self.d_matrices.parts()):
                d_matrices[:-1, :, 2 * size :] = by_matrix.parts()[order]
                self.d_words.parts()[order][1:] = by_word.parts()[order][:, :, 0]
            return
        d_pairs = self.matmul(d_values, self.transposed) if width > 3 else d_values.at(slice(0))
        children, d_children = (
            [Children(*parts) for parts in zip(cells.parts(), matrices.parts(), strict=True)]
            for cells, matrices in ((table, self.state["matrices"]), (d_table, self.d_matrices))
        )
        for i, j in orders(table, d_values):
            by_pair, by_value = d_pairs.parts()[j].view(-1, size, size), d_values.parts()[j].flatten(0, 1)
            self.unjoin(shares, width, children[i], d_children[i + j], by_pair, by_value)
        if self.count_rules and width > 3:  # pairs cost less to redo than to keep
            pairs, _ = self._joined(table, shares, width, with_words=False)
            self.add_outer(self.d_inner, d_values, pairs, self.state["binary"])

    def counts(self, d_word_cells: Jet, d_root: Jet) -> Jets:
        state, d_matrices = self.state, self.d_matrices.map(lambda each: each.flatten(-2))
        d_words = self.d_words.plus(self.matmul(d_matrices, state["by_word"].map(lambda each: each.mT)))
        counts = {"words": times(d_words, state["words"]), "root": times(d_root, state["root"])}
        if self.count_rules:
            d_by_word = self.outer(state["words"], d_matrices, state["binary"])
            counts["binary"] = times(together(_by_rule, self.d_inner, d_by_word), state["binary"])
        return counts


def _by_rule(inner: Tensor, by_word: Tensor) -> Tensor:
    """Undoes `prepare`, for `inner` with its parents first."""
    (grammars, n, _), tags = inner.shape, by_word.shape[1]
    rules, by_word = (
        inner.new_empty(grammars, n, n + tags, n + tags),
        rearrange(by_word, "g t (s a) -> g a t s", a=n),
    )
    rules[..., :n, :n] = inner.unflatten(-1, (n, n))
    rules[..., :n, n:], rules[..., n:, :] = by_word[..., :n].mT, by_word[..., n:]
    return rules


def inside_pass(
    weights: Weights, lengths: Tensor, backend: Backend, kind: type[DenseStep] = DenseStep
) -> WidthPass:
    binary, peak = scaled(with_batch(weights["binary"], 3), 3)
    _, size, symbols, _ = binary.shape
    return WidthPass(kind, {"binary": binary}, weights, lengths, backend, size, peak, symbols**2)
