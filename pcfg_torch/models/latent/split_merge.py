"""Splitting every annotation in two, and merging back the splits that gain least (Petrov and others 2006)."""

from collections.abc import Iterable

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pcfg_torch.models.latent.layout import NOTHING, Layout
from pcfg_torch.models.latent.trees import GoldTrees


def splittable(layout: Layout) -> Bool[Tensor, " symbols"]:
    """All symbols but those that are only ever roots, such as TOP, whose annotations could say nothing."""
    is_child = torch.zeros_like(layout.sizes, dtype=torch.bool)
    is_child[layout.rules[layout.rules[:, 0] != NOTHING, 1:]] = True
    is_child[NOTHING] = False
    return is_child


def expected_counts(
    layout: Layout, weights: Tensor, batches: Iterable[GoldTrees]
) -> Float[Tensor, " entries"]:
    counts = torch.zeros_like(weights)
    for trees in batches:
        counts += trees.chart(layout, weights.detach()).expected_counts()["rules"]
    return counts


def split(layout: Layout, counts: Float[Tensor, " entries"], noise: float) -> tuple[Layout, Tensor]:
    """Twice the annotations, with even shares of the counts, disturbed so that EM can part them."""
    factor = 1 + splittable(layout)
    finer = Layout(layout.rules, (layout.sizes * factor)[:-1])
    shares = counts / factor[layout.rules].prod(1)[layout.blocks]
    counts = shares[finer.project(layout, finer.annotations // 2)]
    draws = torch.rand_like(counts, device="cpu").to(counts.device)  # a seed means one thing everywhere
    return finer, counts * (1 + noise * (2 * draws - 1))


def merge(
    layout: Layout, counts: Float[Tensor, " entries"], losses: Float[Tensor, "symbols pairs"], fraction: float
) -> tuple[Layout, Tensor]:
    """Undoes the `fraction` of the latest splits with the smallest `losses`, and adds up their counts."""
    (seconds,) = (layout.annotations % 2 == 1).nonzero(as_tuple=True)
    order = losses[layout.coarse[seconds], layout.annotations[seconds] // 2].argsort(stable=True)
    kept = torch.ones_like(layout.coarse)
    kept[seconds[order[: int(fraction * len(order))]]] = 0
    coarser = Layout(layout.rules, torch.zeros_like(layout.sizes).index_add_(0, layout.coarse, kept)[:-1])
    places = layout.project(coarser, kept.cumsum(0) - 1 - coarser.offsets[layout.coarse])
    return coarser, counts.new_zeros(len(coarser)).index_add_(0, places, counts)


def merge_losses(
    layout: Layout, weights: Tensor, counts: Float[Tensor, " entries"], batches: Iterable[GoldTrees]
) -> Float[Tensor, "symbols pairs"]:
    """The log-likelihood lost by merging annotations 2k and 2k + 1, estimated one node at a time."""
    frequency = counts.new_zeros(len(layout.sizes), layout.width)
    frequency[layout.coarse, layout.annotations] = torch.bincount(
        layout.symbols()[0], counts, len(layout.coarse)
    )
    shares = frequency.unflatten(1, (-1, 2))
    shares = (shares / shares.sum(-1, keepdim=True)).nan_to_num(0.5)
    losses = shares.new_zeros(shares.shape[:2], dtype=torch.float64)
    for trees in batches:
        chart, real = trees.chart(layout, weights.detach()), trees.symbols != NOTHING
        inside = chart.inside[real].softmax(1).nan_to_num_(0.0).unflatten(1, (-1, 2))
        posterior, symbols = chart.labelled_marginals[real].unflatten(1, (-1, 2)), trees.symbols[real]
        outside = (posterior / inside).nan_to_num_(0.0, 0.0)
        merged = (shares[symbols] * inside).sum(-1) * outside.sum(-1)
        ratio = (1 - posterior.sum(-1)).clamp(min=0) + merged
        losses.index_add_(0, symbols, -ratio.clamp(min=torch.finfo(ratio.dtype).tiny).log().double())
    return losses
