"""The baseline for Viterbi: a textbook CKY loop in Numba, on one thread, one sentence at a time."""

import numba
import numpy as np
from torch import Tensor

from pcfg_torch.chart import SpanTree
from pcfg_torch.rules import SparseRules

_WORD, _UNARY = -1, 0  # In place of a split point, which is never 0.


class PlainCKY:
    """Rules are indexed by their left child, so that a symbol absent from a cell costs one comparison."""

    def __init__(self, rules: SparseRules) -> None:
        order = rules.binary_index[:, 1].argsort(stable=True)
        self.binary, self.unary = rules.binary_index[order].numpy(), rules.unary_index.numpy()
        self.weights = rules.binary[order].numpy(), rules.unary.numpy()
        self.offsets = np.searchsorted(self.binary[:, 1], np.arange(rules.num_symbols + 1))
        self.root = rules.root.numpy()

    def parse(self, emissions: Tensor) -> SpanTree | None:
        """The best tree, from one sentence's emissions [n, T]."""
        best, rule, split = _fill(emissions.numpy(), self.offsets, self.binary, self.unary, *self.weights)
        totals = best[0, -1] + self.root
        if totals.max() == -np.inf:
            return None
        nodes, pending = [], [(int(totals.argmax()), 0, len(emissions))]
        while pending:
            symbol, start, end = pending.pop()
            used, middle = rule[start, end, symbol], int(split[start, end, symbol])
            children = []
            if middle == _UNARY:
                children = [(int(self.unary[used, 1]), start, end)]
            elif middle != _WORD:
                _, left, right = self.binary[used].tolist()
                children = [(right, middle, end), (left, start, middle)]
            nodes.append((symbol, start, end, len(children)))
            pending += children
        return SpanTree.from_preorder(nodes)


@numba.njit
def _fill(
    emissions: np.ndarray,
    offsets: np.ndarray,
    binary: np.ndarray,
    unary: np.ndarray,
    binary_weights: np.ndarray,
    unary_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (words, tags), symbols = emissions.shape, len(offsets) - 1
    best = np.full((words, words + 1, symbols), -np.inf, emissions.dtype)
    rule, split = np.empty(best.shape, np.int32), np.empty(best.shape, np.int32)
    for width in range(1, words + 1):
        for start in range(words - width + 1):
            end = start + width
            cell = best[start, end]
            if width == 1:
                cell[symbols - tags :] = emissions[start]
                split[start, end] = _WORD
            for middle in range(start + 1, end):
                lefts, rights = best[start, middle], best[middle, end]
                for left in range(symbols):
                    if lefts[left] == -np.inf:
                        continue
                    for r in range(offsets[left], offsets[left + 1]):
                        parent, score = binary[r, 0], lefts[left] + rights[binary[r, 2]] + binary_weights[r]
                        if score > cell[parent]:
                            cell[parent] = score
                            rule[start, end, parent], split[start, end, parent] = r, middle
            improved = True
            while improved:
                improved = False
                for r in range(len(unary)):
                    parent, score = unary[r, 0], cell[unary[r, 1]] + unary_weights[r]
                    if score > cell[parent]:
                        cell[parent], rule[start, end, parent], split[start, end, parent] = score, r, _UNARY
                        improved = True
    return best, rule, split
