"""What the dense CPU passes share: a group of sentences that goes through each width together, its spans, and the
sums over their splits. Arrays become addresses here, since Numba counts references to any that a kernel is handed.
"""

from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.dense.layout import Batch, Scratch, Sizes, Tables, pack_rules
from pcfg_torch.kernels.runtime.cpu import kernel
from pcfg_torch.kernels.runtime.simd import lanes, load_some, pointer, store
from pcfg_torch.kernels.runtime.small_gemm import Pointer, gemm, scale

# Scales are powers of two: rescaling is a look-up, and exact.
_HALVES = np.append(0.5 ** np.arange(1022), 0.0)
ADD, SET = np.bool_(True), np.bool_(False)


class Group(NamedTuple):
    """Addresses of `Batch`, `Tables` and `Scratch`."""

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
    count: int
    size: int  # P or Q
    rules: int  # where they are among a parent's rules


@kernel
def start(
    rows: np.ndarray, sizes: Sizes, batch: Batch, rules: np.ndarray, tables: Tables, scratch: Scratch
) -> tuple[Group, int]:
    """Pack a group's own rules if it has any, and make its words' matrices. Also returns the number of words."""
    if scratch.rules.size:
        rules, parents = scratch.rules, (np.int64(0), sizes.N)
        pack_rules(sizes, parents, scratch.squares, batch.binary[rows[0]], batch.peaks[rows[0]], rules)
    words, matrices, count = pointer(scratch.words), pointer(scratch.matrices), 0
    for row in rows:
        for word in range(batch.lengths[row]):
            source = pointer(batch.words) + (row * batch.words.shape[1] + word) * sizes.T
            for tag in range(0, sizes.Q, lanes(words)):
                store(words + (count * sizes.Q + tag), load_some(source + tag, sizes.T - tag, 0.0))
            count += 1
    word_rules = pointer(rules) + sizes.word_rules, sizes.word
    gemm(
        (count, sizes.T, 2 * sizes.N * sizes.P), (words, sizes.Q, 1), word_rules, (matrices, sizes.word), SET
    )
    group = Group(
        sizes,
        pointer(rules),
        pointer(tables.cells),
        pointer(tables.exponents),
        pointer(tables.tops),
        pointer(tables.gains),
        pointer(scratch.spans.view(np.int64)),
        words,
        matrices,
        pointer(scratch.pairs),
        pointer(scratch.sums),
        pointer(scratch.weighted),
        pointer(scratch.d_cells),
        pointer(scratch.d_words),
    )
    return group, count


@kernel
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


@kernel
def span(spans: Pointer, i: int) -> Span:
    own = spans + 6 * i
    return Span(own[0], own[1], own[2], own[3], own[4], own[5])


@kernel
def exponent(g: Group, number: int, width: int, k: int) -> float:
    """Of a span's split after k words."""
    return g.exponents[number - width + k] + g.exponents[number + k * g.sizes.edges]


@kernel
def share(g: Group, number: int, width: int, k: int) -> float:
    gap = g.tops[number] - exponent(g, number, width, k)
    return _HALVES[int(gap) if 0 <= gap < len(_HALVES) else len(_HALVES) - 1]


@kernel
def word_split(g: Group, s: Span, side: int) -> tuple[float, Pointer, int]:
    """The split beside the first or last word: its share, the word's matrix, and the sibling's place from the span."""
    z, k = g.sizes, s.width - 1 if side else 1
    matrix = g.matrices + ((s.word + k * side) * z.word + side * z.N * z.P)
    return share(g, s.number, s.width, k), matrix, -1 if side else z.edges


@kernel
def next_block(g: Group, width: int, first: int) -> Block:
    """Empty after the last. At width 3 every split has a word on one side, so there is none."""
    z = g.sizes
    count, size, origin = (z.T, z.Q, z.N * z.P) if width == 2 else (z.N * (width > 3), z.P, 0)
    most = z.pair // (size * lanes(g.rules)) * lanes(g.rules)
    return Block(first, min(most, count - first), size, origin + first * size)


@kernel
def weigh(g: Group, s: Span, block: Block) -> tuple[int, Pointer]:
    """Fill `weighted` with each split's left child times its share. Returns their number and the first right child."""
    if s.width == 2:
        left = g.words + s.word * block.size
        scale(block.count, 1.0, left + block.first, g.weighted)
        return 1, left + block.size
    for k in range(2, s.width - 1):
        left = g.cells + ((s.number - s.width + k) * block.size + block.first)
        scale(block.count, share(g, s.number, s.width, k), left, g.weighted + (k - 2) * block.size)
    return s.width - 3, g.cells + (s.number + 2 * g.sizes.edges) * block.size


@kernel
def pair(g: Group, first: int, count: int, block: Block) -> None:
    """For a range of the listed spans, pairs[span, b, c] = Σ_k share(k) left(k)[b] right(k)[c]."""
    for i in range(count):
        splits, right = weigh(g, span(g.spans, first + i), block)
        rights, out = (right, g.sizes.edges * block.size), (g.pairs + i * g.sizes.pair, block.size)
        gemm((block.count, splits, block.size), (g.weighted, 1, block.size), rights, out, SET)
