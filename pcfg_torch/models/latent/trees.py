"""The likelihood of gold trees, summed over annotations. Its gradient holds the expected counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.autograd.function import once_differentiable

from pcfg_torch.chart import SpanTree
from pcfg_torch.models.latent.layout import NOTHING, Layout

# (parent, left, right), (parent, child), (root,) or (preterminal, NOTHING, terminal)
RuleKey = tuple[int, ...]


def node_rows(tree: SpanTree | None, terminals: Sequence[int], rules: Mapping[RuleKey, int]) -> np.ndarray:
    """Rows (rule, left node, right node), children first, then the root's rule; none if a rule is unknown."""
    rows: list[tuple[int, int, int]] = []
    finished: list[int] = []
    for label, start, _, children in reversed(list(tree.nodes()) if tree else []):
        key = (
            (label, *(child.label for child in children)) if children else (label, NOTHING, terminals[start])
        )
        left, right, *_ = *(finished.pop() for _ in children), NOTHING, NOTHING
        finished.append(len(rows))
        rows.append((rules.get(key, -1), left, right))
    rows.append((rules.get((tree.label,), -1) if tree else -1, len(rows) - 1, NOTHING))
    array = np.array(rows, dtype=np.int32)
    return array if array[:, 0].min() >= 0 else array[:0]


@dataclass(frozen=True)
class GoldTrees:
    """The `node_rows` of a batch, joined, on the CPU."""

    nodes: Int[Tensor, "nodes 3"]
    counts: Int[Tensor, " batch"]

    @classmethod
    def join(cls, trees: Sequence[np.ndarray]) -> "GoldTrees":
        counts = torch.tensor([len(tree) for tree in trees])
        nodes = torch.from_numpy(np.concatenate(trees)).long()
        shift = (counts.cumsum(0) - counts).repeat_interleave(counts)
        nodes[:, 1:] += shift[:, None] * (nodes[:, 1:] != NOTHING)
        return cls(nodes, counts)

    def log_likelihood(
        self,
        layout: Layout,
        weights: Float[Tensor, " entries"],
        probes: Float[Tensor, "nodes K"] | None = None,
    ) -> tuple[Float[Tensor, " batch"], Float[Tensor, "nodes K"]]:
        """Each tree's log-likelihood, and each node's inside values scaled to sum to 1 (on the CPU).

        `probes` are zeros that stand for a log-weight on each annotation of each node: their gradient is
        the annotations' posterior.
        """
        rule, left, right = self.nodes.T
        size, left_size, right_size = layout.shapes[rule].T
        nodes = torch.stack([layout.starts[rule], size, left, left_size, right, right_size], 1)
        totals, inside = _SumAnnotations.apply(
            weights.cpu(), probes, nodes, self.counts, int(layout.sizes.max())
        )
        return totals.to(weights.device), inside


class _SumAnnotations(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, probes: Tensor | None, nodes: Tensor, counts: Tensor, width: int
    ) -> tuple[Tensor, Tensor]:
        from pcfg_torch.kernels.latent.trees import sum_annotations

        weights = weights.detach().exp()
        inside, scales = weights.new_zeros(len(nodes) + 1, width), weights.new_empty(len(nodes))
        inside[NOTHING, 0] = 1
        sum_annotations(weights.numpy(), nodes.numpy(), inside.numpy(), scales.numpy())
        owner = torch.repeat_interleave(counts)
        totals = torch.zeros(len(counts), dtype=torch.float64).index_add_(0, owner, scales.log().double())
        ctx.save_for_backward(weights, nodes, counts, inside, scales)
        values = inside[:-1]
        ctx.mark_non_differentiable(values)
        ctx.set_materialize_grads(False)
        return totals.to(weights.dtype).masked_fill_(counts == 0, -torch.inf), values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: None) -> tuple[Tensor | None, ...]:
        from pcfg_torch.kernels.latent.trees import sum_annotations_adjoint

        weights, nodes, counts, inside, scales = ctx.saved_tensors
        outside, gradient = torch.zeros_like(inside), torch.zeros_like(weights)
        outside[counts.cumsum(0)[counts > 0] - 1, 0] = upstream[counts > 0]
        arrays = weights, nodes, inside, scales, outside, gradient
        sum_annotations_adjoint(*(array.numpy() for array in arrays))
        return (
            gradient * weights,
            (inside * outside)[:-1] if ctx.needs_input_grad[1] else None,
            None,
            None,
            None,
        )
