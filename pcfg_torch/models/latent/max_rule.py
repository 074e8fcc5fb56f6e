"""Coarse-to-fine max-rule decoding: lays a latent grammar out for the kernel, and reads its trees."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pcfg_torch.chart import BaseChart, SpanTree
from pcfg_torch.models.latent.layout import NOTHING, Layout
from pcfg_torch.models.treebank.posteriors import chain_posteriors

_LONGEST_CHAIN = 4  # unary rules over one span
_UNLIKELY_CHAIN = 1e-4  # chains of several rules with a lower coarse probability are left out


def surviving(chart: BaseChart, row: int, threshold: float) -> Bool[Tensor, "n+1 n+1 S"]:
    """The symbols, anywhere in each span's chain, whose posterior in the coarse chart exceeds `threshold`."""
    size = int(chart.lengths[row]) + 1
    allowed = torch.zeros(size, size, chart.labelled_marginals.shape[-1], dtype=torch.bool)
    start, end = torch.triu_indices(size, size, 1)
    allowed[start, end] = (
        reduce(torch.add, chain_posteriors(chart, (start * 0 + row, start, end), threshold / 4)) > threshold
    ).cpu()
    return allowed


class MaxRule:
    """Finds the coarse tree with the greatest product of rule posteriors under the annotated grammar.

    Args:
        weights: the log-probabilities of the layout's entries.
        coarse: the log-probabilities of the first rules of the layout, all the unary ones among them.
    """

    def __init__(
        self, layout: Layout, weights: Float[Tensor, " entries"], coarse: Float[Tensor, " rules"]
    ) -> None:
        from pcfg_torch.kernels.latent.max_rule import BlockGrammar

        rules, starts, sizes, offsets = (
            index.numpy() for index in (layout.rules, layout.starts, layout.sizes[:-1], layout.offsets[:-1])
        )
        flat = weights.detach().cpu().double().exp().numpy()
        root = np.zeros(sizes.sum())
        unary: list[list[tuple[int, float, np.ndarray]]] = [[] for _ in sizes]
        for rule in np.flatnonzero((rules[:, 1] != NOTHING) & (rules[:, 2] == NOTHING)):
            (parent, child, _), block = rules[rule], flat[starts[rule] : starts[rule + 1]]
            if parent == NOTHING:
                root[offsets[child] : offsets[child] + sizes[child]] = block
            else:
                unary[parent].append((int(child), float(coarse[rule].exp()), block.reshape(-1, sizes[child])))
        chains = [chain for top, size in enumerate(sizes) for chain in _chains(top, size, unary)]
        self.chains = [symbols for symbols, _ in chains]
        chain_starts = len(flat) + np.cumsum([0] + [block.size for _, block in chains[:-1]])

        binary = np.flatnonzero(rules[:, 2] != NOTHING)
        binary = binary[np.lexsort((rules[binary, 2], rules[binary, 1]))]
        pairs, first_rules = np.unique(rules[binary, 1:], axis=0, return_index=True)
        pair_of = np.full((len(sizes), len(sizes)), -1)
        pair_of[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))
        self.grammar = BlockGrammar(
            sizes,
            offsets,
            root,
            np.concatenate([flat, *(block.ravel() for _, block in chains)]),
            pair_of,
            np.append(first_rules, len(binary)),
            np.stack([rules[binary, 0], starts[binary]], axis=1),
            np.searchsorted([symbols[0] for symbols in self.chains], np.arange(len(sizes) + 1)),
            np.stack([[symbols[-1] for symbols in self.chains], chain_starts], axis=1),
        )

    def parse(
        self, emissions: Float[Tensor, "n T"], allowed: Bool[Tensor, "n+1 n+1 S"]
    ) -> tuple[SpanTree | None, float]:
        """The tree over coarse symbols (None if pruning left none), and the pruned log partition."""
        from pcfg_torch.kernels.latent.max_rule import make_items, max_rule

        padded = np.zeros((len(emissions), len(self.grammar.root)))
        padded[:, -emissions.shape[1] :] = emissions.detach().cpu().double().exp().numpy()
        log_partition, root, choices = max_rule(
            self.grammar, make_items(self.grammar, allowed.numpy()), padded
        )
        nodes: list[tuple[int, int, int, int]] = []
        stack = [(root, 0, len(emissions))] if root >= 0 else []
        while stack:
            item, start, end = stack.pop()
            chain, bottom = choices[item, :2]
            *above, last = self.chains[chain]
            nodes += [(symbol, start, end, 1) for symbol in above]
            nodes.append((last, start, end, 2 * (end - start > 1)))
            if end - start > 1:
                left, right, middle = choices[bottom, 2:].tolist()
                stack += (right, middle, end), (left, start, middle)
        return SpanTree.from_preorder(nodes) if nodes else None, log_partition


def _chains(
    top: int, size: int, unary: Sequence[Sequence[tuple[int, float, np.ndarray]]]
) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """The likely unary chains from `top`, the empty one too, each with its weights [top, bottom]."""
    stack: list[tuple[tuple[int, ...], float, np.ndarray]] = [((top,), 1.0, np.eye(size))]
    while stack:
        symbols, probability, block = stack.pop()
        yield symbols, block
        for child, factor, weights in unary[symbols[-1]] if len(symbols) <= _LONGEST_CHAIN else ():
            if len(symbols) == 1 or probability * factor >= _UNLIKELY_CHAIN:
                stack.append(((*symbols, child), probability * factor, block @ weights))
