"""One sentence's chart in the max semiring, for `Lists`. `sparse.layout` explains the table."""

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
from pcfg_torch.kernels.runtime.simd import lanes, largest, load, maximum, pointer, splat, store
from pcfg_torch.kernels.runtime.small_gemm import Pointer, fill
from pcfg_torch.kernels.sparse.layout import Grammar, Layout, note_width, splits
from pcfg_torch.kernels.walks.fill_cpu import Sentence


@subroutine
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
def fill_lists(
    grammar: Grammar, sentence: Sentence, row: int, layout: Layout, tables: tuple[np.ndarray, ...]
) -> None:
    """`bare` is the chart before span scores, and the same array if there are none."""
    chart, bare, direct = pointer(tables[0]), pointer(tables[1]), pointer(tables[2])
    words, scores = sentence
    symbols, (length, tags) = len(layout.widest), words.shape
    chains = grammar.chain_weights[row % len(grammar.chain_weights)]
    for width in range(1, length + 1):
        stride, starts = layout.strides[width], length - width + 1
        closed, scored = bare + layout.offsets[width], chart + layout.offsets[width]
        fill(symbols * stride, -np.inf, direct)
        fill(2 * layout.strides[1], -np.inf, scored)  # padding lanes read this far, and must not meet a NaN
        if width == 1:
            for i in range(starts):
                for tag in range(tags):
                    direct[(symbols - tags + tag) * stride + i] = words[i, tag]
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
            direct[i] = -np.inf if i >= starts else scores[i, i + width, 0] if scores.shape[2] == 1 else 0
        for symbol in range(symbols):
            values, best = scored + symbol * stride, splat(chart, -np.inf)
            for i in range(0, stride, lanes(chart)):
                cell = load(closed + (symbol * stride + i)) + load(direct + i)
                store(values + i, cell)
                best = maximum(cell, best)
            for i in range(starts if scores.shape[2] > 1 else 0):
                values[i] += scores[i, i + width, symbol]
            if largest(best) > -np.inf:
                note_width(layout, symbol, width)
