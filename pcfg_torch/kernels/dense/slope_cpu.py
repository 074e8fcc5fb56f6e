"""The dense grammar's second order on a CPU: the loop over widths, with `tensor`'s sums over splits as kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.dense.tensor import Children, DenseStep
from pcfg_torch.kernels.jets import Jet, Jets
from pcfg_torch.kernels.runtime.cpu import in_parallel, kernel, without_denormals
from pcfg_torch.kernels.runtime.simd import padded, pointer
from pcfg_torch.kernels.runtime.small_gemm import add_scaled, fill, gemm, scale, transpose

ADD, SET = np.bool_(True), np.bool_(False)


@kernel
def _join(
    rows: tuple[int, int], spare: np.ndarray, shares: np.ndarray, width: int,
    left: Any, right: Any, pairs: np.ndarray, values: np.ndarray, add: bool,
) -> None:  # fmt: skip
    edges, _, batch, size = left[0].shape
    step, matrix, weighted = edges * batch * size, left[1].shape[2] * size, pointer(spare)
    for row in range(*rows):
        lefts = pointer(left[0]) + (step + row * size)
        rights = pointer(right[0]) + ((edges + 1 - width) * step + (width * batch + row) * size)
        for k in range(1, width - 1):
            scale(size, shares[row, k], lefts + k * step, weighted + k * size)
        if pairs.size:
            out = pointer(pairs) + row * size * size, size
            gemm((size, width - 3, size), (weighted + size, 1, size), (rights + step, step), out, add)
        if values.size:
            total = pointer(values) + row * size
            if not add:
                fill(size, 0.0, total)
            scale(size, shares[row, 0], rights, weighted)
            first = pointer(left[1]) + (row * matrix + size * size)
            last = pointer(right[1]) + ((width - 1) * batch + row) * matrix
            gemm((1, size, size), (weighted, 0, 1), (first, size), (total, 0), ADD)
            gemm((1, size, size), (weighted + (width - 2) * size, 0, 1), (last, size), (total, 0), ADD)


@kernel
def _unjoin(
    rows: tuple[int, int], spare: np.ndarray, shares: np.ndarray, width: int,
    children: Any, d_children: Any, d_pairs: np.ndarray, d_values: np.ndarray,
) -> None:  # fmt: skip
    edges, _, batch, size = children[0].shape
    step, matrix, inner = edges * batch * size, children[1].shape[2] * size, width - 3
    table, d_table, matrices, d_matrices = (
        pointer(children[0]),
        pointer(d_children[0]),
        pointer(children[1]),
        pointer(d_children[1]),
    )
    flipped, terms = pointer(spare), pointer(spare) + size * size
    for row in range(*rows):
        left, right = step + row * size, (edges + 1 - width) * step + (width * batch + row) * size
        if d_pairs.size:
            d_pair = pointer(d_pairs) + row * size * size
            transpose(size, size, (d_pair, size), (flipped, size))
            for own, other, weights in ((right, left, d_pair), (left, right, flipped)):
                gemm(
                    (inner, size, size),
                    (table + (other + step), step, 1),
                    (weights, size),
                    (terms, size),
                    SET,
                )
                for k in range(inner):
                    add_scaled(size, shares[row, k + 1], terms + k * size, d_table + (own + (k + 1) * step))
        first, last = row * matrix + size * size, ((width - 1) * batch + row) * matrix
        for split, sibling, word in ((0, right, first), (width - 2, left + (width - 2) * step, last)):
            scale(size, shares[row, split], pointer(d_values) + row * size, terms)
            gemm((size, 1, size), (table + sibling, 1, 0), (terms, 0), (d_matrices + word, size), ADD)
            transpose(size, size, (matrices + word, size), (flipped, size))
            gemm((1, size, size), (terms, 0, 1), (flipped, size), (d_table + sibling, 0), ADD)


def _arrays(argument: Any) -> Any:
    if isinstance(argument, Children):
        return argument.table.numpy(), argument.matrices.numpy()
    return argument.numpy() if isinstance(argument, Tensor) else np.bool_(argument)


class CpuDenseStep(DenseStep):
    """Nonterminals that no rule uses fill the last vector."""

    join, unjoin = staticmethod(_join), staticmethod(_unjoin)
    float_mode = staticmethod(without_denormals)

    def each(
        self, kernel: Callable[..., None], shares: Tensor, width: int, calls: Sequence[Sequence[Any]]
    ) -> None:
        threads, by_split, size = torch.get_num_threads(), shares.numpy(), self.state["root"].value.shape[-1]
        arrays = [[_arrays(argument) for argument in call] for call in calls]

        def run(thread: int) -> None:
            rows = len(by_split) * thread // threads, len(by_split) * (thread + 1) // threads
            spare = np.empty((size + width) * size, by_split.dtype)
            for call in arrays:
                kernel(rows, spare, by_split, width, *call)

        in_parallel(run, range(threads))

    def prepare(self) -> Jets:
        n, whole = self.state["root"].value.shape[-1], {}
        if extra := padded(n, self.state["root"].value.itemsize) - n:
            places = self._places(n, extra)

            def spread(rules: Tensor) -> Tensor:
                table = rules.new_zeros(len(rules), n + extra, *(len(places) + extra,) * 2)
                table[:, :n, places[:, None], places] = rules
                return table

            whole = {
                name: self.state[name].map(lambda each: pad(each, (0, extra)))
                for name in {"root", "labels"} & self.state.keys()
            }
            whole |= {"binary": self.state["binary"].map(spread), "places": Jet(places)}
            self.state |= whole
        return whole | super().prepare()

    def _places(self, size: int, extra: int) -> Tensor:
        symbols = torch.arange(self.state["binary"].value.shape[-1], device="cpu")
        return symbols + extra * (symbols >= size)

    def counts(self, d_word_cells: Jet, d_root: Jet) -> Jets:
        counts = super().counts(d_word_cells, d_root)
        if "places" in self.state:
            places = self.state["places"].value
            real = slice(len(places) - self.state["words"].value.shape[-1])
            counts["root"] = counts["root"].at(slice(None), real)
            if self.count_rules:
                counts["binary"] = counts["binary"].at(slice(None), real, places[:, None], places)
        return counts
