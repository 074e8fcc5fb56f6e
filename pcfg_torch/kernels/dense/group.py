"""What the dense CPU passes share: a group of sentences that goes through each width together, its spans, and the
sums over their splits. Arrays become addresses here, since Numba counts references to any that a kernel is handed.
"""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.dense.layout import Arrays, Sizes, pack_rules
from pcfg_torch.kernels.runtime.cpu import subroutine
from pcfg_torch.kernels.runtime.simd import lanes, load_some, pointer, store
from pcfg_torch.kernels.runtime.small_gemm import Pointer, gemm, scale

# Scales are powers of two: rescaling is a look-up, and exact.
_HALVES = np.append(0.5 ** np.arange(1022), 0.0)
ADD, SET = np.bool_(True), np.bool_(False)


class Group(NamedTuple):
    """Addresses of `Arrays`."""

    sizes: Sizes
    rules: Pointer
    cells: Pointer
    exponents: Pointer
    tops: Pointer
    gains: Pointer
    spans: Pointer
    words: Pointer
    matrices: Pointer
    pairs: Pointer
    sums: Pointer
    weighted: Pointer
    d_cells: Pointer
    d_words: Pointer


class Jet(NamedTuple):
    """A product's part of order k is the sum over i of its factors' parts i and k - i."""

    parts: tuple[Group, Group]  # the values, then their slopes
    order: int  # 1 if there are slopes
    rule_order: int  # 1 if the rules have them too


class Span(NamedTuple):
    row: int
    width: int
    number: int  # in the tables
    scored: int  # in the batch's scores, which may have more padding
    slot: int  # in the group's `d_cells`
    word: int  # its first, among the group's


class Block(NamedTuple):
    """Some pairs of children, all nonterminals or all preterminals: a range of left ones, with any right one."""

    first: int
    lefts: int
    size: int  # P or Q
    rules: int  # where they are among a parent's rules


@subroutine
def _start_part(rows: np.ndarray, sizes: Sizes, values: Arrays, own: Arrays, order: int) -> Group:
    (batch, rules, tables, scratch), shared = own, values.scratch
    if scratch.rules.size:
        rules, grammar = scratch.rules, rows[0] % len(values.batch.binary)
        tangents = batch.binary[rows[0] % len(batch.binary)][: order * sizes.N]
        logs, peak = values.batch.binary[grammar], values.batch.peaks[grammar]
        pack_rules(sizes, (np.int64(0), sizes.N), shared.squares, logs, peak, tangents, rules)
    words = target = pointer(scratch.words)
    for row in rows:
        for word in range(batch.lengths[row]):
            source = pointer(batch.words) + (row * batch.words.shape[1] + word) * sizes.T
            for tag in range(0, sizes.Q, lanes(words)):
                store(target + tag, load_some(source + tag, sizes.T - tag, 0.0))
            target = target + sizes.Q
    return Group(
        sizes,
        pointer(rules),
        pointer(tables.cells),
        pointer(tables.exponents),
        pointer(tables.tops),
        pointer(tables.gains),
        pointer(shared.spans.view(np.int64)),
        words,
        pointer(scratch.matrices),
        pointer(shared.pairs),
        pointer(scratch.sums),
        pointer(shared.weighted),
        pointer(scratch.d_cells),
        pointer(scratch.d_words),
    )


@subroutine
def start(rows: np.ndarray, sizes: Sizes, arrays: tuple[Arrays, Arrays], order: int) -> tuple[Jet, int]:
    """Pack a group's own rules if it has any, and make its words' matrices. Also returns the number of words."""
    values = _start_part(rows, sizes, arrays[0], arrays[0], np.int64(0))
    slopes = _start_part(rows, sizes, arrays[0], arrays[1], order) if order else values
    jet, words = Jet((values, slopes), order, order * (arrays[1].batch.binary.size > 0)), 0
    for row in rows:
        words += arrays[0].batch.lengths[row]
    for k in range(order + 1):
        for i in range(min(k, jet.rule_order) + 1):
            left, rules = jet.parts[k - i].words, jet.parts[i].rules + sizes.word_rules
            out, shape = (jet.parts[k].matrices, sizes.word), (words, sizes.T, 2 * sizes.N * sizes.P)
            gemm(shape, (left, sizes.Q, 1), (rules, sizes.word), out, i > 0)
    return jet, words


@subroutine
def list_spans(
    g: Group, rows: np.ndarray, lengths: np.ndarray, padded_to: int, narrowest: int, widest: int
) -> int:
    """List the spans within these widths for `span`, and count them. `padded_to` is the batch's number of edges."""
    count, edges = 0, g.sizes.edges
    for width in range(narrowest, widest + 1):
        word = 0
        for member in range(len(rows)):
            row = rows[member]
            for i in range(lengths[row] - width + 1):
                place, scored = i * edges + i + width, (row * padded_to + i) * padded_to + i + width
                fields = row, width, row * edges**2 + place, scored, member * edges**2 + place, word + i
                for column in range(6):
                    g.spans[6 * count + column] = fields[column]
                count += 1
            word += lengths[row]
    return count


@subroutine
def span(spans: Pointer, i: int) -> Span:
    own = spans + 6 * i
    return Span(own[0], own[1], own[2], own[3], own[4], own[5])


@subroutine
def exponent(g: Group, number: int, width: int, k: int) -> float:
    """Of a span's split after k words."""
    return g.exponents[number - width + k] + g.exponents[number + k * g.sizes.edges]


@subroutine
def share(g: Group, number: int, width: int, k: int) -> float:
    gap = g.tops[number] - exponent(g, number, width, k)
    return _HALVES[int(gap) if 0 <= gap < len(_HALVES) else len(_HALVES) - 1]


@subroutine
def word_split(g: Group, s: Span, side: int) -> tuple[float, Pointer, int]:
    """The split beside the first or last word: its share, the word's matrix, and the sibling's place from the span."""
    z, k = g.sizes, s.width - 1 if side else 1
    matrix = g.matrices + ((s.word + k * side) * z.word + side * z.N * z.P)
    return share(g, s.number, s.width, k), matrix, -1 if side else z.edges


@subroutine
def next_block(g: Group, width: int, first: int) -> Block:
    """Empty after the last. At width 3 every split has a word on one side, so there is none."""
    z = g.sizes
    count, size, origin = (z.T, z.Q, z.N * z.P) if width == 2 else (z.N * (width > 3), z.P, 0)
    most = z.pair // (size * lanes(g.rules)) * lanes(g.rules)
    return Block(first, min(most, count - first), size, origin + first * size)


@subroutine
def weigh(g: Group, s: Span, block: Block) -> None:
    """Fill `weighted` with each split's left child times its share."""
    if s.width == 2:
        scale(block.lefts, 1.0, g.words + (s.word * block.size + block.first), g.weighted)
    for k in range(2, s.width - 1):
        left = g.cells + ((s.number - s.width + k) * block.size + block.first)
        scale(block.lefts, share(g, s.number, s.width, k), left, g.weighted + (k - 2) * block.size)


@subroutine
def right_children(g: Group, s: Span, block: Block) -> tuple[int, Pointer]:
    """The number of splits, and the first one's right child."""
    if s.width == 2:
        return 1, g.words + (s.word + 1) * block.size
    return s.width - 3, g.cells + (s.number + 2 * g.sizes.edges) * block.size


@subroutine
def pair(jet: Jet, order: int, first: int, count: int, block: Block) -> None:
    """For a range of the listed spans, one part of pairs[span, b, c] = Σ_k share(k) left(k)[b] right(k)[c]."""
    for part in range(order + 1):
        g, other = jet.parts[part], jet.parts[order - part]
        for i in range(count):
            s = span(g.spans, first + i)
            weigh(g, s, block)
            splits, right = right_children(other, s, block)
            rights, out = (right, g.sizes.edges * block.size), (g.pairs + i * g.sizes.pair, block.size)
            gemm((block.lefts, splits, block.size), (g.weighted, 1, block.size), rights, out, part > 0)
