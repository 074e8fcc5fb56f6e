"""Trees over span scores alone, on a CPU. One number a span is cheap enough to sum as logs, so there is no guard."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.adjoint import Weights
from pcfg_torch.kernels.cpu import array, deal, in_parallel, kernel


@kernel
def _inside(
    rows: np.ndarray, scores: np.ndarray, lengths: np.ndarray, best_only: bool, tables: np.ndarray
) -> None:
    """Fills both triangles, [start, end] and [end, start], so that both children are read along a row."""
    for row in rows:
        table = tables[row]
        for width in range(1, lengths[row] + 1):
            for i in range(lengths[row] - width + 1):
                j, value = i + width, -np.inf if width > 1 else 0.0
                for k in range(i + 1, j):
                    value = np.maximum(value, table[i, k] + table[j, k])
                if width > 2 and value > -np.inf and not best_only:
                    total = 0.0
                    for k in range(i + 1, j):
                        total += np.exp(table[i, k] + table[j, k] - value)
                    value += np.log(total)
                table[i, j] = table[j, i] = value + scores[row, i, j]


@kernel
def _outside(
    rows: np.ndarray, scores: np.ndarray, lengths: np.ndarray, tables: np.ndarray, counts: np.ndarray
) -> None:
    """`counts` starts with the seed at each whole sentence, and each span hands its count down to its children."""
    for row in rows:
        table, count = tables[row], counts[row]
        for width in range(lengths[row], 1, -1):
            for i in range(lengths[row] - width + 1):
                j = i + width
                if count[i, j] != 0:
                    total = table[i, j] - scores[row, i, j]
                    for k in range(i + 1, j):
                        share = count[i, j] * np.exp(table[i, k] + table[j, k] - total)
                        count[i, k] += share
                        count[k, j] += share


@kernel
def _best_nodes(table: np.ndarray, labels: np.ndarray, length: int) -> np.ndarray:
    nodes = np.empty((2 * length - 1 if table[0, length] > -np.inf else 0, 4), np.int64)
    if len(nodes):
        nodes[0, 1], nodes[0, 2] = 0, length
    for place in range(len(nodes)):  # in preorder, a subtree over w words takes 2w - 1 rows
        i, j = nodes[place, 1], nodes[place, 2]
        nodes[place, 0], nodes[place, 3] = labels[i, j], 2 * (j - i > 1)
        if j - i > 1:
            split = i + 1
            for k in range(i + 2, j):
                if table[i, k] + table[j, k] > table[i, split] + table[j, split]:
                    split = k
            left, right = nodes[place + 1], nodes[place + 2 * (split - i)]
            left[1], left[2], right[1], right[2] = i, split, split, j
    return nodes


def _filled(scores: np.ndarray, lengths: np.ndarray, best_only: bool) -> np.ndarray:
    tables = np.empty_like(scores)
    in_parallel(lambda rows: _inside(rows, scores, lengths, best_only, tables), deal(lengths))
    return tables


def best_nodes(weights: Weights, lengths: Tensor) -> list[np.ndarray]:
    scores = weights.get("span_scores", 0)
    if "label_scores" in weights:
        best, labels = weights["label_scores"].max(-1)
        scores = best + scores
    else:
        labels = torch.zeros_like(weights["span_scores"], dtype=torch.long)
    tables = _filled(array(torch.as_tensor(scores).double()), array(lengths), best_only=True)
    return [_best_nodes(*sentence) for sentence in zip(tables, array(labels), lengths.tolist(), strict=True)]


class SpansCpuPass:
    def __init__(self, weights: Weights, lengths: Tensor) -> None:
        self.labels, self.lengths = weights.get("label_scores"), array(lengths)
        terms = [w.double().logsumexp(-1) if w.dim() == 4 else w.double() for w in weights.values()]
        self.scores = array(sum(terms[1:], terms[0]))
        self.tables = _filled(self.scores, self.lengths, best_only=False)
        self.whole = np.arange(len(lengths)), 0, self.lengths
        self.log_partition = torch.from_numpy(self.tables[self.whole]).to(next(iter(weights.values())).dtype)
        self.inexact = torch.zeros_like(lengths, dtype=torch.bool)

    def gradients(self, seed: Tensor, names: Collection[str]) -> Weights:
        counts = np.zeros_like(self.scores)
        counts[self.whole] = seed.numpy()
        in_parallel(
            lambda rows: _outside(rows, self.scores, self.lengths, self.tables, counts), deal(self.lengths)
        )
        found = {"span_scores": torch.from_numpy(counts).to(seed.dtype)}
        if self.labels is not None:
            found["label_scores"] = found["span_scores"][..., None] * self.labels.softmax(-1).nan_to_num_(0)
        return found
