"""A batch of hypergraphs, and the order in which tensor code visits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

NO_CHILD = 0  # the item that stands for a missing child: it has one annotation, of weight 1

_TERMS_IN_A_STEP = 2**24

Value = TypeVar("Value")


def _kept(method: Callable[[Any], Value]) -> cached_property[Value]:
    """Made once, and in a form that autograd may save even if it was first asked for in inference mode."""
    return cached_property(torch.inference_mode(False)(method))


class Step(NamedTuple):
    """Items that do not depend on one another, with all their edges.

    A bundle is the edges that build one item by one rule. Items are numbered as in `Hypergraph.real`.
    """

    edge: tuple[Tensor, Tensor]  # each edge's sentence, and its place there
    left: Int[Tensor, " edges"]
    right: Int[Tensor, " edges"]
    bundle_of: Int[Tensor, " edges"]
    blocks: Int[Tensor, "bundles 4"]  # the sentence, the block's start, and the sizes of the children
    item_of: Int[Tensor, " bundles"]  # a place in `items`
    items: Int[Tensor, " items"]
    shape: tuple[int, int, int]  # the most annotations of a parent, a left child and a right child

    def entries(self, count: int) -> Int[Tensor, "bundles parent left*right"]:
        """Where each bundle's weights lie among `count`. Past a block's own sizes, any of them stands in."""
        _, start, lefts, rights = self.blocks.T[..., None, None, None]
        parent, left, right = (torch.arange(size, device=start.device) for size in self.shape)
        rows = start + (parent[:, None, None] * lefts + left[:, None]) * rights
        return (rows + right).clamp_(max=count - 1).flatten(2)


@dataclass(frozen=True)
class Hypergraph:
    """For each sentence, items (such as symbols over spans) and edges (anchored rules) that build them from others.

    Make one with `from_edges`. One tree has one edge an item; a pruned chart has many. Among a sentence's edges,
    those of an item lie together, after those of its children. No derivation may use an item twice.

    Attributes:
        parents, lefts, rights: each edge's items, numbered within its sentence. A child may be 0, for none.
        blocks: where the edge's weights start, as a row-major block `[parent, left, right]` of annotations.
        levels: higher than those of the edges of its children, and equal for the edges of one item.
        sizes: each item's number of annotations.
        roots: the item that stands for the whole sentence. It has one annotation.
        starts, counts: each sentence's first edge and number of edges, on the CPU.
        width: no item has more annotations.
        most_edges: no sentence has more.
        entries: the fewest weights that a chart accepts for the blocks.
    """

    parents: Int[Tensor, " edges"]
    lefts: Int[Tensor, " edges"]
    rights: Int[Tensor, " edges"]
    blocks: Int[Tensor, " edges"]
    levels: Int[Tensor, " edges"]
    sizes: Int[Tensor, "batch items"]
    roots: Int[Tensor, " batch"]
    starts: Int[Tensor, " batch"]
    counts: Int[Tensor, " batch"]
    width: int
    most_edges: int
    entries: int = 1

    @classmethod
    def from_edges(
        cls, edges: Sequence[Sequence[Sequence[int]]], sizes: Sequence[Sequence[int]] | None = None
    ) -> Self:
        """From each sentence's edges (parent, left, right, block), in the order of their parents.

        Items count from 1, each after its children, and the last is the root. `sizes` lists each sentence's
        numbers of annotations from item 1 on; by default they are 1.
        """
        tables, widths, entries = [], [], 1
        for row, listed in enumerate(edges):
            table = np.array(listed, int)
            if table.ndim != 2 or table.shape[1] != 4 or table.min() < 0:
                raise ValueError(f"edges[{row}] must list edges (parent, left, right, block), none negative")
            parents, blocks = table[:, 0], table[:, 3]
            if (np.diff(parents) < 0).any() or (table[:, 1:3] >= parents[:, None]).any():
                raise ValueError(f"edges[{row}] must be sorted by parent, with children numbered before it")
            widths.append(np.array([1, *([1] * parents[-1] if sizes is None else sizes[row])]))
            if len(widths[-1]) != parents[-1] + 1 or widths[-1].min() < 1 or widths[-1][-1] != 1:
                raise ValueError(
                    f"sizes[{row}] must be {parents[-1]} positive numbers, and the last must be 1"
                )
            shapes = widths[-1][table[:, :3]]
            if np.diff(shapes, axis=0)[(np.diff(parents) == 0) & (np.diff(blocks) == 0)].any():
                raise ValueError(
                    f"in edges[{row}], edges with one parent and block must have children of one size"
                )
            levels = [0] * len(widths[-1])
            for parent, left, right, _ in table.tolist():
                levels[parent] = max(levels[parent], 1 + levels[left], 1 + levels[right])
            tables.append(np.column_stack([table, np.take(levels, parents)]))
            entries = max(entries, int((blocks + shapes.prod(1)).max()))
        padded = pad_sequence(list(map(torch.from_numpy, widths)), batch_first=True, padding_value=1)
        roots = torch.tensor([len(each) - 1 for each in widths], device="cpu")
        return replace(cls.packed(*joined(tables), padded, roots), entries=entries)

    @classmethod
    def packed(
        cls, columns: Sequence[Tensor], counts: Tensor, sizes: Tensor, roots: Tensor, width: int | None = None
    ) -> Self:
        """Unchecked, from the five columns of all edges."""
        parents, lefts, rights, blocks, levels = (column.int() for column in columns)
        limits = width or int(sizes.max()), max(1, int(counts.max()))
        return cls(
            parents, lefts, rights, blocks, levels, sizes, roots, counts.cumsum(0) - counts, counts, *limits
        )

    def to(self, device: torch.device) -> Self:
        """The same edges on a device."""
        if self.sizes.device == device:
            return self
        names = "parents", "lefts", "rights", "blocks", "levels", "sizes", "roots"
        return replace(self, **{name: getattr(self, name).to(device) for name in names})

    def select(self, rows: Tensor) -> Self:
        """These sentences alone."""
        chosen = {name: getattr(self, name)[rows] for name in ("sizes", "roots", "starts", "counts")}
        return replace(self, **chosen)

    def without_annotations(self) -> Self:
        """The same edges, all sharing one block of one weight."""
        blocks, sizes = torch.zeros_like(self.blocks), torch.ones_like(self.sizes)
        return replace(self, blocks=blocks, sizes=sizes, width=1, entries=1)

    def edges(self, row: int) -> np.ndarray:
        """A sentence's parents, lefts, rights and blocks, on the host."""
        own = slice(int(self.starts[row]), int(self.starts[row] + self.counts[row]))
        return (
            torch.stack([x[own] for x in (self.parents, self.lefts, self.rights, self.blocks)]).cpu().numpy()
        )

    @_kept
    def real(self) -> Bool[Tensor, "batch*items width"]:
        """The annotations that exist, in a table with the items of all sentences on one axis."""
        return torch.arange(self.width, device=self.sizes.device) < self.sizes.reshape(-1, 1)

    @_kept
    def all_roots(self) -> Int[Tensor, " batch"]:
        """Numbered as in `real`."""
        return self.roots + torch.arange(len(self.roots), device=self.roots.device) * self.sizes.shape[1]

    @_kept
    def steps(self) -> list[Step]:
        """The levels of all sentences from the bottom, cut where they would take too much memory."""
        total, device, slots = int(self.counts.sum()), self.sizes.device, self.sizes.shape[1]
        if not total:
            return []
        starts, counts = self.starts.to(device), self.counts.to(device)
        row = torch.repeat_interleave(counts, output_size=total)
        place = torch.arange(total, device=device) - (counts.cumsum(0) - counts)[row]
        level, order = self.levels[starts[row] + place].sort(stable=True)
        row, place = row[order], place[order]
        edge = starts[row] + place
        parent, left, right = (row * slots + x[edge] for x in (self.parents, self.lefts, self.rights))
        sizes = self.sizes.flatten()[torch.stack([parent, left, right], 1)]

        item, item_starts = _runs(parent)
        bundle, bundle_starts = _runs(item, self.blocks[edge])
        step, step_starts = _runs(level, item_starts[item] // max(1, _TERMS_IN_A_STEP // self.width**3))
        shapes = sizes.new_zeros(len(step_starts), 3)
        shapes.scatter_reduce_(0, step[:, None].expand_as(sizes), sizes, "amax")
        blocks = torch.column_stack([row, self.blocks[edge], sizes[:, 1:]])[bundle_starts]
        bundle_of = bundle - bundle[step_starts][step]
        item_of, items = (item - item[step_starts][step])[bundle_starts], parent[item_starts]
        firsts = torch.stack([step_starts, bundle[step_starts], item[step_starts]], 1).tolist()
        steps = []
        for first, after, shape in zip(firsts, [*firsts[1:], [None] * 3], shapes.tolist(), strict=True):
            e, b, i = map(slice, first, after)
            edges = (row[e], place[e]), left[e], right[e], bundle_of[e]
            steps.append(Step(*edges, blocks[b], item_of[b], items[i], shape))
        return steps


def joined(sentences: Sequence[np.ndarray]) -> tuple[list[Tensor], Tensor]:
    """The columns of all sentences' rows, and how many rows each has."""
    columns = [
        torch.from_numpy(np.concatenate(column)) for column in zip(*(x.T for x in sentences), strict=True)
    ]
    return columns, torch.tensor([len(rows) for rows in sentences], device="cpu")


def _runs(*keys: Tensor) -> tuple[Tensor, Tensor]:
    """Which run of equal keys each position is in, and where the runs start."""
    changes = pad((torch.stack(keys).diff() != 0).any(0), (1, 0), value=True)
    return changes.cumsum(0) - 1, changes.nonzero()[:, 0]
