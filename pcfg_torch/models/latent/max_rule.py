"""Coarse-to-fine max-rule decoding: the forest that the coarse chart leaves, and the trees chosen from it."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pcfg_torch.chart import Hypergraph, HypergraphChart, SpanTree
from pcfg_torch.chart.inputs import require_memory
from pcfg_torch.kernels.hypergraph.graph import NO_CHILD
from pcfg_torch.models.latent.layout import NOTHING, Layout

_LONGEST_CHAIN = 4  # unary rules over one span
_UNLIKELY_CHAIN = 1e-4  # chains of several rules with a lower coarse probability are left out
_ROOT = 1  # the item of a whole sentence
_BOTTOM, _TOP, _ABOVE_TOP = range(3)  # the layers of a span; the last holds the root alone

# For each edge: the survivor that it builds, in which layer, its two children, and its block.
_Edges = list[Tensor]


class MaxRule:
    """Finds the coarse tree with the greatest product of rule posteriors under the annotated grammar.

    A surviving symbol over a span is two items: a bottom, made by a binary rule or a word, and a top, made from a
    bottom by one unary chain (possibly the empty one).

    Args:
        weights: the log-probabilities of the layout's entries.
        coarse: the log-probabilities of the first rules of the layout, all the unary ones among them.
    """

    def __init__(
        self, layout: Layout, weights: Float[Tensor, " entries"], coarse: Float[Tensor, " rules"]
    ) -> None:
        self.layout, weights = layout, weights.detach()
        sizes, starts, chances = layout.sizes.tolist(), layout.starts.tolist(), coarse.exp().tolist()
        binary, roots, unary = [], [], {symbol: [] for symbol in range(len(sizes) - 1)}  # type: ignore[var-annotated]
        for rule, (parent, left, right) in enumerate(layout.rules.tolist()):
            if right != NOTHING:
                binary.append((parent, starts[rule], left, right))
            elif parent == NOTHING:
                roots.append((left, starts[rule]))
            elif left != NOTHING:
                block = weights[starts[rule] : starts[rule + 1]].double().exp()
                unary[parent].append((left, chances[rule], block.view(-1, sizes[left])))
        self.chains: dict[int, tuple[int, ...]] = {}  # by the start of their block
        blocks, at = [], len(weights)
        for top in unary:
            empty = torch.eye(sizes[top], dtype=torch.float64, device=weights.device)
            for symbols, block in _likely_chains(top, empty, unary):
                self.chains[at], at = symbols, at + block.numel()
                blocks.append(block.flatten())
        self.weights = torch.cat([weights, torch.cat(blocks).log().to(weights)])
        chains = [(symbols[0], at, symbols[-1]) for at, symbols in self.chains.items()]
        self._binary, self._unary, self._roots = (
            torch.tensor(sorted(rows), dtype=torch.long, device=weights.device).view(-1, width).T.contiguous()
            for rows, width in ((binary, 4), (chains, 3), (roots, 2))
        )

    def parse(
        self, emissions: Float[Tensor, "batch n T"], allowed: Bool[Tensor, "batch n+1 n+1 S"], lengths: Tensor
    ) -> list[SpanTree | None]:
        """The trees over coarse symbols; None where pruning left none."""
        chart, spans = self.chart(emissions, allowed, lengths)
        graph, found = chart.graph, chart.max_rule()
        chosen = [(row, place) for row, places in enumerate(found) for place in places or ()]
        rows, places = torch.tensor(chosen, dtype=torch.long, device=spans.device).view(-1, 2).T
        edges = graph.starts.to(spans.device)[rows] + places
        used = torch.column_stack([rows, spans[rows, graph.parents[edges]], graph.blocks[edges]]).tolist()
        nodes: list[list[tuple[int, int, int, int]]] = [[] for _ in found]
        for row, start, end, block in sorted(used, key=lambda edge: (edge[1], -edge[2])):  # preorder
            if block in self.chains:
                *above, bottom = self.chains[block]
                nodes[row] += [(symbol, start, end, 1) for symbol in above]
                nodes[row].append((bottom, start, end, 2 * (end - start > 1)))
        return [SpanTree.from_preorder(preorder) if preorder else None for preorder in nodes]

    def chart(
        self, emissions: Float[Tensor, "batch n T"], allowed: Bool[Tensor, "batch n+1 n+1 S"], lengths: Tensor
    ) -> tuple[HypergraphChart, Int[Tensor, "batch items 2"]]:
        """The annotated grammar over what is allowed, and the span of each item."""
        found = _Survivors(allowed)
        kinds = (
            self._words(found, emissions),
            self._splits(found, lengths),
            self._chains(found),
            self._wholes(found, lengths),
        )
        survivor, layer, *columns = map(torch.cat, zip(*kinds, strict=True))
        rows, levels = found.rows[survivor], 2 * (found.end - found.start)[survivor] + layer
        parents = (found.bottom[survivor] + layer).masked_fill_(layer == _ABOVE_TOP, _ROOT)
        order = (rows * (2 * allowed.shape[1] + _ABOVE_TOP) + levels).argsort(stable=True)
        counts = torch.bincount(rows, minlength=len(allowed)).cpu()
        items = rows.new_ones(len(allowed), found.most_items, 3)
        described = torch.stack([found.start, found.end, self.layout.sizes[found.symbol]], 1)
        items[found.rows, found.bottom] = items[found.rows, found.bottom + _TOP] = described
        edges = [column[order] for column in (parents, *columns, levels)]
        roots = items.new_full((len(allowed),), _ROOT)
        graph = Hypergraph.packed(edges, counts, items[..., 2].contiguous(), roots, self.layout.width)
        return HypergraphChart(graph, torch.cat([self.weights, emissions.flatten()])), items[..., :2]

    def _words(self, found: "_Survivors", emissions: Float[Tensor, "batch n T"]) -> _Edges:
        _, longest, tags = emissions.shape
        tag = self.layout.offsets[found.symbol] - (len(self.layout.coarse) - 1 - tags)
        (i,) = ((found.end == found.start + 1) & (tag >= 0)).nonzero(as_tuple=True)
        blocks = len(self.weights) + (found.rows[i] * longest + found.start[i]) * tags + tag[i]
        return _edges(i, _BOTTOM, NO_CHILD, NO_CHILD, blocks)

    def _splits(self, found: "_Survivors", lengths: Tensor) -> _Edges:
        parents, blocks, lefts, rights = self._binary
        allowed, spans = found.allowed, (found.rows, found.start, found.end)
        i, rule = _rules_of(found.symbol, parents)
        # Most rules lack a left child that starts with the span, or a right one that ends with it.
        begins = (allowed.cumsum(2, dtype=torch.int16) > allowed)[spans]
        finishes = (allowed.flip(1).cumsum(1, dtype=torch.int16).flip(1) > allowed)[spans]
        for present, children in (finishes, rights), (begins, lefts):
            (kept,) = present.take(children.take(rule).add_(i, alpha=present.shape[1])).nonzero(as_tuple=True)
            i, rule = i[kept], rule[kept]
        require_memory(16 * len(i) * allowed.shape[1], allowed, lengths)
        row, start, end = (index[i] for index in spans)
        left_ends = allowed.permute(0, 1, 3, 2).contiguous()[row, start, lefts[rule]]
        right_starts = allowed.permute(0, 2, 3, 1).contiguous()[row, end, rights[rule]]
        way, split = (left_ends & right_starts).nonzero(as_tuple=True)
        row, rule = row[way], rule[way]
        left = found.item[row, start[way], split, lefts[rule]]
        right = found.item[row, split, end[way], rights[rule]]
        return _edges(i[way], _BOTTOM, left + _TOP, right + _TOP, blocks[rule])

    def _chains(self, found: "_Survivors") -> _Edges:
        tops, blocks, bottoms = self._unary
        i, chain = _rules_of(found.symbol, tops)
        child = found.item[found.rows[i], found.start[i], found.end[i], bottoms[chain]]
        (kept,) = (child != NO_CHILD).nonzero(as_tuple=True)
        return _edges(i[kept], _TOP, child[kept], NO_CHILD, blocks[chain[kept]])

    def _wholes(self, found: "_Survivors", lengths: Tensor) -> _Edges:
        symbols, blocks = self._roots
        whole = found.end - found.start == lengths.to(blocks.device)[found.rows]
        i, rule = _rules_of(found.symbol.masked_fill(~whole, NOTHING), symbols)
        return _edges(i, _ABOVE_TOP, found.bottom[i] + _TOP, NO_CHILD, blocks[rule])


class _Survivors:
    """The true entries of `allowed`, in a list, each with the number of its bottom item in its sentence."""

    def __init__(self, allowed: Bool[Tensor, "batch n+1 n+1 S"]) -> None:
        self.allowed, places = allowed, allowed.nonzero().T.contiguous()
        self.rows, self.start, self.end, self.symbol = places
        before = torch.searchsorted(self.rows, torch.arange(len(allowed) + 1, device=allowed.device))
        rank = torch.arange(len(self.rows), device=allowed.device) - before[self.rows]
        self.bottom, self.most_items = _ROOT + 1 + 2 * rank, _ROOT + 1 + 2 * int(before.diff().max())
        self.item = torch.full_like(allowed, NO_CHILD, dtype=torch.long)
        self.item[*places] = self.bottom


def _edges(survivors: Tensor, *others: Tensor | int) -> _Edges:
    return [survivors, *(torch.full_like(survivors, x) if isinstance(x, int) else x for x in others)]


def _rules_of(symbols: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """All pairs of places in `symbols` and in the sorted `keys` that hold the same symbol."""
    first = torch.searchsorted(keys, symbols)
    counts = torch.searchsorted(keys, symbols, right=True) - first
    places = torch.repeat_interleave(counts)
    shifts = first + counts - counts.cumsum(0)
    return places, torch.arange(len(places), device=places.device) + shifts[places]


def _likely_chains(
    top: int, empty: Tensor, unary: Mapping[int, Sequence[tuple[int, float, Tensor]]]
) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """The likely unary chains from `top`, the empty one too, each with its probabilities [top, bottom]."""
    stack: list[tuple[tuple[int, ...], float, Tensor]] = [((top,), 1.0, empty)]
    while stack:
        symbols, probability, block = stack.pop()
        yield symbols, block
        for child, factor, weights in unary[symbols[-1]] if len(symbols) <= _LONGEST_CHAIN else ():
            if len(symbols) == 1 or probability * factor >= _UNLIKELY_CHAIN:
                stack.append(((*symbols, child), probability * factor, block @ weights))
