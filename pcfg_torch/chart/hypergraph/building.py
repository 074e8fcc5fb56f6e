"""Lists one sentence's edges on the host, from joins of arrays."""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.hypergraph.graph import NO_CHILD


class SentenceGraph(NamedTuple):
    """Items are numbered as in a `Hypergraph`, and the last is the root."""

    edges: np.ndarray  # rows (parent, left, right, leaf, level)
    leaves: dict[str, np.ndarray]  # the weights by kind, a row each; an edge's leaf counts through all kinds
    marks: np.ndarray  # [items, 4], what using an item adds to the structure; -1 where it adds nothing


class GraphBuilder:
    """Collects items and edges in any order. `leaves` and `items` return numbers for use in `edges`."""

    def __init__(self) -> None:
        self._leaves: dict[str, np.ndarray] = {}
        self._levels, self._marks = [np.array([-1], np.int32)], [np.full((1, 4), -1)]  # of `NO_CHILD`
        self._edges: list[np.ndarray] = []

    def leaves(self, kind: str, *columns: np.ndarray) -> np.ndarray:
        first = sum(map(len, self._leaves.values()))
        self._leaves[kind] = np.stack(columns, 1)
        return np.arange(first, first + len(columns[0]), dtype=np.int32)

    def items(self, levels: np.ndarray, marks: np.ndarray | None = None) -> np.ndarray:
        """An item's edges may use only items of lower levels."""
        first = sum(map(len, self._levels))
        self._levels.append(levels.astype(np.int32))
        self._marks.append(np.full((len(levels), 4), -1) if marks is None else marks)
        return np.arange(first, first + len(levels), dtype=np.int32)

    def edges(
        self, parents: np.ndarray, leaf: np.ndarray, left: np.ndarray, right: np.ndarray | None = None
    ) -> None:
        columns = parents, left, np.int32(NO_CHILD) if right is None else right, leaf
        self._edges.append(np.stack(np.broadcast_arrays(*columns)))

    def finish(self) -> SentenceGraph:
        levels, edges = np.concatenate(self._levels), np.concatenate(self._edges, 1)
        order, renumbered = levels.argsort(kind="stable"), np.empty(len(levels), np.int32)
        renumbered[order] = np.arange(len(order))
        edges = edges.take(renumbered[edges[0]].argsort(kind="stable"), 1)
        columns = np.stack([*renumbered[edges[:3]], edges[3], levels[edges[0]]])
        return SentenceGraph(columns.T, self._leaves, np.concatenate(self._marks)[order])


def join(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of positions (i, j) with `left[i] == right[j]`, in order of i."""
    order = right.argsort(kind="stable")
    keys = right[order]
    first = keys.searchsorted(left)
    counts = keys.searchsorted(left, side="right") - first
    i = np.repeat(np.arange(len(left)), counts)
    return i, order[np.arange(len(i)) + (first - counts.cumsum() + counts)[i]]


def distinct(*columns: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The columns without repeated rows, sorted, and where each row went."""
    sizes = [int(column.max(initial=0)) + 1 for column in columns]
    keys, places = np.unique(np.ravel_multi_index(columns, sizes), return_inverse=True)
    return np.unravel_index(keys, sizes), places
