"""A batch of packed forests, and the order in which tensor code visits them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import torch
from jaxtyping import Bool, Int
from torch import Tensor
from torch.nn.functional import pad

NO_CHILD = 0  # the item that stands for a missing child: it has one annotation, of weight 1

_TERMS_IN_A_STEP = 2**24

Value = TypeVar("Value")


def _kept(method: Callable[[Any], Value]) -> cached_property[Value]:
    """Made once, and in a form that autograd may save even if it was first asked for in inference mode."""
    return cached_property(torch.inference_mode(False)(method))


class Step(NamedTuple):
    """Items that do not depend on one another, with all their edges.

    A bundle is the edges that build one item by one rule. Items are numbered as in `PackedForest.real`.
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
class PackedForest:
    """For each sentence, items (symbols over spans) and edges (anchored rules) that build them from others.

    One tree is a forest with one edge an item; a pruned chart has many. Among a sentence's edges, those of an item lie
    together, after those of its children. No derivation may use an item twice.

    Attributes:
        parents, lefts, rights: each edge's items, numbered within its sentence. A child may be `NO_CHILD`.
        blocks: where the edge's weights start, as a row-major block `[parent, left, right]` of annotations.
        levels: higher than those of the edges of its children, and equal for the edges of one item.
        sizes: each item's number of annotations.
        roots: the item that stands for the whole sentence. It has one annotation.
        starts, counts: each sentence's first edge and number of edges, on the CPU.
        width: no item has more annotations.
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

    def select(self, rows: Tensor) -> Self:
        chosen = {name: getattr(self, name)[rows] for name in ("sizes", "roots", "starts", "counts")}
        return replace(self, **chosen)

    def without_annotations(self) -> Self:
        """The same edges, all sharing one block of one weight."""
        return replace(self, blocks=torch.zeros_like(self.blocks), sizes=torch.ones_like(self.sizes), width=1)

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
            steps.append(
                Step(
                    (row[e], place[e]),
                    left[e],
                    right[e],
                    bundle_of[e],
                    blocks[b],
                    item_of[b],
                    items[i],
                    shape,
                )
            )
        return steps


def _runs(*keys: Tensor) -> tuple[Tensor, Tensor]:
    """Which run of equal keys each position is in, and where the runs start."""
    changes = pad((torch.stack(keys).diff() != 0).any(0), (1, 0), value=True)
    return changes.cumsum(0) - 1, changes.nonzero()[:, 0]
