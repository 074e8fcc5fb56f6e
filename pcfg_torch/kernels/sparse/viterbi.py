"""Viterbi for sparse rules on a CPU. `sparse_layout` explains the chart."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, deal, in_parallel, kernel, workspace
from pcfg_torch.kernels.runtime.simd import lanes, largest, load, maximum, pointer, splat, store
from pcfg_torch.kernels.runtime.small_gemm import Pointer, fill
from pcfg_torch.kernels.scaled import with_batch
from pcfg_torch.kernels.sparse.layout import Batch, Grammar, Layout, note_width, splits
from pcfg_torch.kernels.sparse.rule_list import RuleList


class ByParent(NamedTuple):
    """Rules as `RuleList` has them, with their log-weights."""

    rows: np.ndarray
    order: np.ndarray
    bounds: np.ndarray
    weights: np.ndarray


@kernel
def _combine(grammar: Grammar, row: int, layout: Layout, chart: Pointer, width: int, direct: Pointer) -> None:
    offsets, strides, weights = layout.offsets, layout.strides, grammar.binary[row % len(grammar.binary)]
    stride = strides[width]
    for pair in range(len(grammar.pairs)):
        left, right = grammar.pairs[pair, 0], grammar.pairs[pair, 1]
        first, last = splits(layout, left, right, width)
        for i in range(0, stride if first < last else 0, lanes(chart)):
            best = splat(chart, -np.inf)
            for k in range(first, last):
                a = load(chart + (offsets[k] + left * strides[k] + i))
                b = load(chart + (offsets[width - k] + right * strides[width - k] + i + k))
                best = maximum(best, a + b)
            for rule in range(grammar.bounds[pair], grammar.bounds[pair + 1]):
                target = direct + (grammar.parents[rule] * stride + i)
                store(target, maximum(load(target), best + splat(chart, weights[rule])))


@kernel
def _fill(grammar: Grammar, batch: Batch, row: int, layout: Layout, tables: tuple[np.ndarray, ...]) -> None:
    """`unscored` is the chart before span scores, and the same array if there are none."""
    chart, unscored, direct = pointer(tables[0]), pointer(tables[1]), pointer(tables[2])
    symbols, tags, length = len(layout.widest), batch.words.shape[2], batch.lengths[row]
    chains = grammar.chain_weights[row % len(grammar.chain_weights)]
    for width in range(1, length + 1):
        stride, starts = layout.strides[width], length - width + 1
        closed, scored = unscored + layout.offsets[width], chart + layout.offsets[width]
        fill(symbols * stride, -np.inf, direct)
        fill(2 * layout.strides[1], -np.inf, scored)  # padding lanes read this far, and must not meet a NaN
        if width == 1:
            for i in range(starts):
                for tag in range(tags):
                    direct[(symbols - tags + tag) * stride + i] = batch.words[row, i, tag]
        else:
            _combine(grammar, row, layout, chart, width, direct)
        for i in range(0, symbols * stride, lanes(chart)):
            store(closed + i, load(direct + i))
        for chain in range(len(chains)):
            top = closed + grammar.chains[chain, 0] * stride
            bottom = direct + grammar.chains[chain, 1] * stride
            for i in range(0, stride, lanes(chart)):
                store(top + i, maximum(load(top + i), load(bottom + i) + splat(chart, chains[chain])))
        for i in range(stride):  # `direct` now serves for each start's score, which is -inf in the padding
            direct[i] = -np.inf if i >= starts else batch.spans[row, i, i + width] if batch.spans.size else 0
        for symbol in range(symbols):
            values, best = scored + symbol * stride, splat(chart, -np.inf)
            for i in range(0, stride, lanes(chart)):
                cell = load(closed + (symbol * stride + i)) + load(direct + i)
                store(values + i, cell)
                best = maximum(cell, best)
            for i in range(starts if batch.labels.size else 0):
                values[i] += batch.labels[row, i, i + width, symbol]
            if largest(best) > -np.inf:
                note_width(layout, symbol, width)


@kernel
def _at(layout: Layout, symbol: int, start: int, end: int) -> int:
    return layout.offsets[end - start] + symbol * layout.strides[end - start] + start


@kernel
def _trace(
    rules: tuple[ByParent, ByParent],
    root: np.ndarray,
    batch: Batch,
    row: int,
    layout: Layout,
    tables: tuple[np.ndarray, ...],
) -> np.ndarray:
    """Find each node's best rule again, which is cheaper than keeping back-pointers for every cell."""
    (binary, unary), (chart, unscored, _), length = rules, tables, batch.lengths[row]
    first_tag, best, top = len(root) - batch.words.shape[2], -np.inf, 0
    for symbol in range(len(root)):
        score = root[symbol] + chart[_at(layout, symbol, 0, length)]
        if score > best:
            best, top = score, symbol
    agenda, nodes = [(top, 0, length)], [(0, 0, 0, 0)]
    while agenda and best > -np.inf:
        symbol, i, j = agenda.pop()
        most = batch.words[row, i, symbol - first_tag] if j - i == 1 and symbol >= first_tag else -np.inf
        count = left = right = split = 0
        for rule in binary.order[binary.bounds[symbol] : binary.bounds[symbol + 1]]:
            b, c = binary.rows[rule, 1], binary.rows[rule, 2]
            weight = binary.weights[row % len(binary.weights), rule]
            for k in range(*splits(layout, b, c, j - i)):
                score = chart[_at(layout, b, i, i + k)] + chart[_at(layout, c, i + k, j)] + weight
                if score > most:
                    most, count, left, right, split = score, 2, b, c, i + k
        for rule in unary.order[unary.bounds[symbol] : unary.bounds[symbol + 1]]:
            weight = unary.weights[row % len(unary.weights), rule]
            score = unscored[_at(layout, unary.rows[rule, 1], i, j)] + weight
            if score > most:
                most, count, left, split = score, 1, unary.rows[rule, 1], j
        nodes.append((symbol, i, j, count))
        if count == 2:
            agenda.append((right, split, j))
        if count:
            agenda.append((left, i, split))
    found = np.empty((len(nodes) - 1, 4), np.int64)
    for place in range(len(found)):
        found[place, 0], found[place, 1], found[place, 2], found[place, 3] = nodes[place + 1]
    return found


def best_nodes(
    lists: tuple[RuleList, RuleList],
    chains: np.ndarray,
    chain_weights: Tensor,
    weights: Weights,
    lengths: Tensor,
) -> list[np.ndarray]:
    """`lists` are the binary and unary rules; `chain_weights` [1 or B, C] is their closure in the max semiring."""
    binary, unary, root = (array(with_batch(weights[name], 1)) for name in ("binary", "unary", "root"))
    grammar = Grammar.of(lists[0], chains, binary, array(chain_weights), root)
    rules = tuple(
        ByParent(r.rows, r.by_parent, r.parent_bounds, w) for r, w in zip(lists, (binary, unary), strict=True)
    )
    words = weights["emissions"]
    spans = weights.get("span_scores", words.new_empty(0, 0, 0))
    labels = weights.get("label_scores", words.new_empty(0, 0, 0, 0))
    batch, symbols = Batch(*map(array, (words, spans, labels, lengths))), root.shape[1]
    scored, found = bool(spans.numel() or labels.numel()), {}

    def run(rows: np.ndarray) -> None:
        for row in rows:
            layout = Layout.of(batch.lengths[row], symbols, root.itemsize)
            sizes = {
                "chart": layout.size,
                "unscored": layout.size * scored,
                "direct": symbols * layout.strides[1],
            }
            with workspace(root.dtype, **{name: (size,) for name, size in sizes.items()}) as space:
                tables = space["chart"], space["unscored" if scored else "chart"], space["direct"]
                _fill(grammar, batch, row, layout, tables)
                found[row] = _trace(rules, root[row % len(root)], batch, row, layout, tables)

    in_parallel(run, deal(batch.lengths))
    return [found[row] for row in range(len(lengths))]
