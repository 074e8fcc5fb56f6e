"""Gold trees as hypergraphs with one way to build each node, over which the chart sums the annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pcfg_torch.chart import Hypergraph, HypergraphChart, SpanTree
from pcfg_torch.kernels.hypergraph.graph import NO_CHILD
from pcfg_torch.models.latent.layout import NOTHING, Layout
from pcfg_torch.models.treebank.inventory import Inventory

# (parent, left, right), (parent, child), (root,) or (preterminal, NOTHING, terminal)
RuleKey = tuple[int, ...]


def coarse_rules(
    inventory: Inventory, words: Sequence[tuple[int, int]]
) -> tuple[dict[RuleKey, int], Int[Tensor, "rules 3"]]:
    """The number of each rule, and their rows for a `Layout`. `words` are pairs (preterminal, terminal)."""
    keys = [*inventory.rules, *((root,) for root in inventory.roots), *((t, NOTHING, w) for t, w in words)]
    rules = [(*rule, NOTHING)[:3] for rule in inventory.rules]
    rules += [(NOTHING, root, NOTHING) for root in inventory.roots]
    rules += [(tag, NOTHING, NOTHING) for tag, _ in words]
    return {key: number for number, key in enumerate(keys)}, torch.tensor(rules)


def node_rows(tree: SpanTree | None, terminals: Sequence[int], rules: Mapping[RuleKey, int]) -> np.ndarray:
    """Rows (rule, left node, right node, height), children first, then the root's; none if a rule is unknown.

    Nodes are numbered from 1.
    """
    rows = [(0, NO_CHILD, NO_CHILD, 0)]
    finished: list[int] = []
    for label, start, _, children in reversed(list(tree.nodes()) if tree else []):
        key = (
            (label, *(child.label for child in children)) if children else (label, NOTHING, terminals[start])
        )
        left, right, *_ = *(finished.pop() for _ in children), NO_CHILD, NO_CHILD
        finished.append(len(rows))
        rows.append((rules.get(key, -1), left, right, 1 + max(rows[left][3], rows[right][3])))
    rows.append((rules.get((tree.label,), -1) if tree else -1, len(rows) - 1, NO_CHILD, 1 + rows[-1][3]))
    array = np.array(rows[1:], dtype=np.int32)
    return array if array[:, 0].min() >= 0 else array[:0]


@dataclass(frozen=True)
class GoldTrees:
    """A batch of trees, whatever the number of annotations."""

    graph: Hypergraph  # whose blocks are still rules
    symbols: Int[Tensor, "batch nodes"]  # `NOTHING` for roots and padding

    @classmethod
    def join(cls, trees: Sequence[np.ndarray], layout: Layout) -> "GoldTrees":
        """From `node_rows`, on the layout's device."""
        device, counts = layout.rules.device, torch.tensor([len(tree) for tree in trees], device="cpu")
        rules, lefts, rights, heights = torch.from_numpy(np.concatenate(trees).T.copy()).to(device)
        roots = counts.to(device)
        nodes = torch.arange(max(int(counts.max()), 1) + 1, device=device)
        real = (nodes != NO_CHILD) & (nodes <= roots[:, None])
        rows, parents = real.nonzero().T.contiguous()
        symbols = torch.full_like(real, NOTHING, dtype=torch.long)
        symbols[rows, parents] = layout.rules[rules, 0]
        edges = parents, lefts, rights, rules, heights
        return cls(Hypergraph.packed(edges, counts, torch.ones_like(symbols), roots.clamp(min=1), 1), symbols)

    def chart(self, layout: Layout, weights: Float[Tensor, " entries"]) -> HypergraphChart:
        """The distribution over each tree's annotations, whose log partition is the tree's log-likelihood."""
        blocks, sizes = (
            layout.starts.int().index_select(0, self.graph.blocks),
            layout.sizes.take(self.symbols),
        )
        return HypergraphChart(replace(self.graph, blocks=blocks, sizes=sizes, width=layout.width), weights)
