"""A recurrence written out as a list of products, so that whatever is pruned costs nothing."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.semirings import Semiring

ONE = 0  # the node that pads a product of fewer than three factors


@dataclass(frozen=True, eq=False)
class Hypergraph:
    """An acyclic hypergraph. Its nodes are ONE, the weights (leaves), then the items; the last is the goal.

    Attributes:
        leaves: by kind, one row for each weight, saying what it weighs.
        factors: [edges, 3], the nodes that each edge multiplies.
        offsets: item i is the sum of the edges `offsets[i]` to `offsets[i + 1]`.
        levels: cuts the items into runs that depend on earlier runs alone.
        marks: [items, 4], what using an item adds to the structure; -1 where it adds nothing.
    """

    leaves: dict[str, np.ndarray]
    factors: np.ndarray
    offsets: np.ndarray
    levels: np.ndarray
    marks: np.ndarray

    @property
    def first_item(self) -> int:
        return 1 + sum(map(len, self.leaves.values()))

    def evaluate(self, semiring: Semiring, leaves: Tensor) -> Tensor:
        """The reference: from log-weights [leaves] to the values of all nodes [..., nodes]."""
        values = semiring.convert(torch.nn.functional.pad(leaves, (1, 0)))
        factors = torch.tensor(self.factors.T, device=leaves.device)
        owners = torch.tensor(np.arange(len(self.marks)).repeat(np.diff(self.offsets)), device=leaves.device)
        for first, last in pairwise(self.levels.tolist()):
            edges = slice(self.offsets[first], self.offsets[last])
            a, b, c = values[..., factors[:, edges]].unbind(-2)
            products = semiring.times(semiring.times(a, b), c)
            sums = semiring.scatter(products, owners[edges] - first, last - first)
            values = torch.cat([values, sums], -1)
        return values


class HypergraphBuilder:
    """Collects nodes and edges in any order. `leaves` and `items` return numbers for use in `edges`."""

    def __init__(self) -> None:
        self._leaves: dict[str, np.ndarray] = {}
        self._levels, self._marks = [np.array([-2])], [np.full((1, 4), -1)]
        self._edges: list[np.ndarray] = []

    def leaves(self, kind: str, *columns: np.ndarray) -> np.ndarray:
        self._leaves[kind] = np.stack(columns, 1)
        return self.items(np.full(len(columns[0]), -1))

    def items(self, levels: np.ndarray, marks: np.ndarray | None = None) -> np.ndarray:
        """An item's edges may use only nodes of lower levels."""
        first = sum(map(len, self._levels))
        self._levels.append(levels)
        self._marks.append(np.full((len(levels), 4), -1) if marks is None else marks)
        return np.arange(first, first + len(levels), dtype=np.int32)

    def edges(self, items: np.ndarray, *factors: np.ndarray) -> None:
        columns = np.broadcast_arrays(items, *factors, *[np.int32(ONE)] * (3 - len(factors)))
        self._edges.append(np.stack(columns, 1))

    def finish(self) -> Hypergraph:
        levels = np.concatenate(self._levels)
        order = levels.argsort(kind="stable")
        renumbered = np.empty(len(order), np.int32)
        renumbered[order] = np.arange(len(order))
        edges = renumbered[np.concatenate(self._edges)]
        items = order[levels[order] >= 0]
        sizes = np.bincount(edges[:, 0], minlength=len(order))[-len(items) :]
        return Hypergraph(
            self._leaves,
            np.ascontiguousarray(edges[edges[:, 0].argsort(kind="stable"), 1:]),
            np.concatenate([[0], sizes.cumsum()]),
            np.flatnonzero(np.diff(levels[items], prepend=-1, append=-1)),
            np.concatenate(self._marks)[items],
        )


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
