"""Max-rule parsing with latent annotations over the few items that coarse pruning leaves.

An item is a coarse symbol over a span, with one value for each annotation. It has two layers: `bottom`,
made by a binary rule or a word, and `top`, made from a bottom by one unary chain (possibly the empty one).
The values of a span share one log scale, and outside values are scaled so that inside times outside is a
posterior. Weights are probabilities in blocks, as in `latent_trees`.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from pcfg_torch.kernels.latent.trees import add_scaled, compiled, dot


class BlockGrammar(NamedTuple):
    sizes: Array  # [S] annotations of each coarse symbol
    offsets: Array  # [S] where they start among the annotated symbols
    root: Array  # [annotated symbols]
    weights: Array
    pair_of: Array  # [S, S] the number of each pair of children, or -1
    pair_rules: Array  # [pairs + 1] bounds of each pair's rows in `rules`
    rules: Array  # [R, 2] parent, block start
    top_chains: Array  # [S + 1] bounds of each top symbol's rows in `chains`
    chains: Array  # [U, 2] bottom symbol, block start


class Items(NamedTuple):
    bounds: Array  # [n + 1, n + 1, 2] the range of each span's items
    symbol: Array  # [items]
    at: Array  # [items + 1] where each item's values start
    scale: Array  # [n + 1, n + 1]
    bottom: Array
    top: Array
    bottom_outside: Array
    top_outside: Array


class _Span(NamedTuple):
    """Scratch space: the ways to build one span, as one linked list for each pair of child symbols."""

    item_of: Array  # [S] the span's item for each symbol, or -1
    pairs: Array  # the pairs that have a list
    first: Array  # [pairs] the first way of each pair, or -1
    ways: Array  # [ways, 4] left item, right item, split point, next way
    block: Array  # values for one pair of children


def make_items(grammar: BlockGrammar, allowed: Array) -> Items:
    """Empty items for the True entries of `allowed`, [n + 1, n + 1, S]."""
    counts = allowed.sum(-1)
    ends = counts.cumsum().reshape(counts.shape)
    symbol = np.ascontiguousarray(allowed.nonzero()[2])
    at = np.concatenate([[0], grammar.sizes[symbol].cumsum()])
    bounds = np.stack([ends - counts, ends], axis=-1)
    return Items(bounds, symbol, at, np.full(counts.shape, -np.inf), *np.zeros((4, at[-1])))


def max_rule(grammar: BlockGrammar, items: Items, emissions: Array) -> tuple[float, int, Array]:
    """The log partition of the pruned chart, the best root item (-1 if none), and each item's best choices.

    `emissions` is [n, annotated symbols]. The choices are rows of: chain and bottom item (for the item as a
    top); left item, right item and split point (for the item as a bottom). They maximize the product of the
    rules' posteriors (Petrov and Klein 2007).
    """
    pairs = len(grammar.pair_rules) - 1
    span = _Span(
        np.full(len(grammar.sizes), -1),
        np.empty(pairs, np.int64),
        np.empty(pairs, np.int64),
        np.empty((len(emissions) * pairs, 4), np.int64),
        np.empty(grammar.sizes.max() ** 2),
    )
    choices = np.full((len(items.symbol), 5), -1)
    _inside(grammar, items, span, emissions)
    roots = range(*items.bounds[0, -1])
    values = [slice(items.at[item], items.at[item + 1]) for item in roots]
    for item, at in zip(roots, values, strict=True):
        items.top_outside[at] = grammar.root[grammar.offsets[items.symbol[item]] :][: at.stop - at.start]
    masses = np.array([items.top_outside[at] @ items.top[at] for at in values])
    if not masses.sum() > 0:
        return -np.inf, -1, choices
    items.top_outside[:] /= masses.sum()
    _outside(grammar, items, span)
    scores = _choose(grammar, items, span, choices)[roots]
    with np.errstate(divide="ignore"):
        best = roots[np.argmax(scores + np.log(masses))]
    return float(np.log(masses.sum()) + items.scale[0, -1]), best, choices


@compiled
def _find_ways(grammar: BlockGrammar, items: Items, span: _Span, start: int, end: int) -> int:
    """Fills `span`, and returns the number of pairs."""
    bounds, symbol, first, ways, item_of = items.bounds, items.symbol, span.first, span.ways, span.item_of
    item_of[:] = -1
    first[:] = -1
    for item in range(bounds[start, end, 0], bounds[start, end, 1]):
        item_of[symbol[item]] = item
    pairs = count = 0
    for split in range(start + 1, end):
        if items.scale[start, split] + items.scale[split, end] == -np.inf:
            continue
        for left in range(bounds[start, split, 0], bounds[start, split, 1]):
            for right in range(bounds[split, end, 0], bounds[split, end, 1]):
                pair = grammar.pair_of[symbol[left], symbol[right]]
                if pair < 0 or first[pair] == -2:
                    continue
                if first[pair] == -1:
                    useful = False
                    for rule in range(grammar.pair_rules[pair], grammar.pair_rules[pair + 1]):
                        useful |= item_of[grammar.rules[rule, 0]] >= 0
                    if not useful:
                        first[pair] = -2  # every parent of this pair is pruned
                        continue
                    span.pairs[pairs] = pair
                    pairs += 1
                ways[count, 0], ways[count, 1] = left, right
                ways[count, 2], ways[count, 3] = split, first[pair]
                first[pair] = count
                count += 1
    return pairs


@compiled
def _factor(scale: Array, start: int, split: int, end: int) -> float:
    return np.exp(scale[start, split] + scale[split, end] - scale[start, end])


@compiled
def _clear_block(at: Array, ways: Array, way: int, block: Array) -> tuple[int, int]:
    left, right = ways[way, 0], ways[way, 1]
    rows, columns = at[left + 1] - at[left], at[right + 1] - at[right]
    for k in range(rows * columns):
        block[k] = 0.0
    return rows, columns


@compiled
def _inside(grammar: BlockGrammar, items: Items, span: _Span, emissions: Array) -> None:
    at, scale, bottom, top, weights = items.at, items.scale, items.bottom, items.top, grammar.weights
    ways, block = span.ways, span.block
    for width in range(1, len(scale)):
        for start in range(len(scale) - width):
            end = start + width
            low, high = items.bounds[start, end]
            if low == high:
                continue
            if width == 1:
                scale[start, end] = 0.0
                for item in range(low, high):
                    offset = grammar.offsets[items.symbol[item]]
                    add_scaled(bottom, at[item], 1.0, emissions[start], offset, at[item + 1] - at[item])
            for split in range(start + 1, end):
                scale[start, end] = max(scale[start, end], scale[start, split] + scale[split, end])
            for pair in span.pairs[: _find_ways(grammar, items, span, start, end)]:
                way = span.first[pair]
                rows, columns = _clear_block(at, ways, way, block)
                while way >= 0:  # sum over split points first, then apply each rule once
                    left, right, split, way = ways[way]
                    factor = _factor(scale, start, split, end)
                    for b in range(rows):
                        add_scaled(block, b * columns, factor * top[at[left] + b], top, at[right], columns)
                area = rows * columns
                for rule in range(grammar.pair_rules[pair], grammar.pair_rules[pair + 1]):
                    item = span.item_of[grammar.rules[rule, 0]]
                    for a in range(at[item + 1] - at[item] if item >= 0 else 0):
                        bottom[at[item] + a] += dot(
                            weights, grammar.rules[rule, 1] + a * area, block, 0, area
                        )
            largest = 0.0
            for item in range(low, high):
                symbol = items.symbol[item]
                for chain in range(grammar.top_chains[symbol], grammar.top_chains[symbol + 1]):
                    child = span.item_of[grammar.chains[chain, 0]]
                    size = at[child + 1] - at[child]
                    for a in range(at[item + 1] - at[item] if child >= 0 else 0):
                        top[at[item] + a] += dot(
                            weights, grammar.chains[chain, 1] + a * size, bottom, at[child], size
                        )
                        largest = max(largest, top[at[item] + a])
            scale[start, end] += np.log(largest)
            for k in range(at[low], at[high] if largest > 0 else 0):
                bottom[k] /= largest
                top[k] /= largest


@compiled
def _add_rule_outside(grammar: BlockGrammar, items: Items, span: _Span, rule: int, area: int) -> int:
    """Adds the rule's weights, summed over its parent's outside values, to the block; returns the parent."""
    item, at = span.item_of[grammar.rules[rule, 0]], items.at
    for a in range(at[item + 1] - at[item] if item >= 0 else 0):
        outside = items.bottom_outside[at[item] + a]
        add_scaled(span.block, 0, outside, grammar.weights, grammar.rules[rule, 1] + a * area, area)
    return item


@compiled
def _outside(grammar: BlockGrammar, items: Items, span: _Span) -> None:
    at, scale, top, outside = items.at, items.scale, items.top, items.top_outside
    ways, block = span.ways, span.block
    for width in range(len(scale) - 1, 0, -1):
        for start in range(len(scale) - width):
            end = start + width
            if scale[start, end] == -np.inf:
                continue
            pairs = _find_ways(grammar, items, span, start, end)
            for item in range(items.bounds[start, end, 0], items.bounds[start, end, 1]):
                symbol = items.symbol[item]
                for chain in range(grammar.top_chains[symbol], grammar.top_chains[symbol + 1]):
                    child = span.item_of[grammar.chains[chain, 0]]
                    size = at[child + 1] - at[child]
                    for a in range(at[item + 1] - at[item] if child >= 0 else 0):
                        row = grammar.chains[chain, 1] + a * size
                        add_scaled(
                            items.bottom_outside, at[child], outside[at[item] + a], grammar.weights, row, size
                        )
            for pair in span.pairs[:pairs]:
                way = span.first[pair]
                rows, columns = _clear_block(at, ways, way, block)
                for rule in range(grammar.pair_rules[pair], grammar.pair_rules[pair + 1]):
                    _add_rule_outside(grammar, items, span, rule, rows * columns)
                while way >= 0:
                    left, right, split, way = ways[way]
                    factor = _factor(scale, start, split, end)
                    for b in range(rows):
                        outside[at[left] + b] += factor * dot(block, b * columns, top, at[right], columns)
                        add_scaled(
                            outside, at[right], factor * top[at[left] + b], block, b * columns, columns
                        )


@compiled
def _bilinear(
    x: Array, x_at: int, rows: int, matrix: Array, at: int, y: Array, y_at: int, columns: int
) -> float:
    total = 0.0
    for row in range(rows):
        total += x[x_at + row] * dot(matrix, at + row * columns, y, y_at, columns)
    return total


@compiled
def _choose(grammar: BlockGrammar, items: Items, span: _Span, choices: Array) -> Array:
    """Viterbi over log posteriors; returns the best score of each item as a top."""
    at, scale, top, ways, block = items.at, items.scale, items.top, span.ways, span.block
    best_bottom, best_top = np.full(len(choices), -np.inf), np.full(len(choices), -np.inf)
    for width in range(1, len(scale)):
        for start in range(len(scale) - width):
            end = start + width
            if scale[start, end] == -np.inf:
                continue
            for pair in span.pairs[: _find_ways(grammar, items, span, start, end)]:
                for rule in range(grammar.pair_rules[pair], grammar.pair_rules[pair + 1]):
                    if span.item_of[grammar.rules[rule, 0]] < 0:
                        continue
                    way = span.first[pair]
                    rows, columns = _clear_block(at, ways, way, block)
                    item = _add_rule_outside(grammar, items, span, rule, rows * columns)
                    while way >= 0:
                        left, right, split, way = ways[way]
                        score = best_top[left] + best_top[right]
                        if score > best_bottom[item]:  # a posterior can only lower it
                            mass = _bilinear(top, at[left], rows, block, 0, top, at[right], columns)
                            score += np.log(mass * _factor(scale, start, split, end))
                            if score > best_bottom[item]:
                                best_bottom[item] = score
                                choices[item, 2], choices[item, 3], choices[item, 4] = left, right, split
            low, high = items.bounds[start, end]
            for item in range(low, high if width == 1 else 0):
                size = at[item + 1] - at[item]
                best_bottom[item] = np.log(dot(items.bottom, at[item], items.bottom_outside, at[item], size))
            for item in range(low, high):
                symbol, rows = items.symbol[item], at[item + 1] - at[item]
                for chain in range(grammar.top_chains[symbol], grammar.top_chains[symbol + 1]):
                    child, row = span.item_of[grammar.chains[chain, 0]], grammar.chains[chain, 1]
                    if child < 0:
                        continue
                    columns = at[child + 1] - at[child]
                    mass = _bilinear(
                        items.top_outside,
                        at[item],
                        rows,
                        grammar.weights,
                        row,
                        items.bottom,
                        at[child],
                        columns,
                    )
                    score = best_bottom[child] + np.log(mass)
                    if score > best_top[item]:
                        best_top[item], choices[item, 0], choices[item, 1] = score, chain, child
    return best_top
