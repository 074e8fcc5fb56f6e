"""The walk down one sentence's chart, on a CPU: `chart.forest` compiled, for all forms of rules.

An item is (symbol, start, end). Those from S up are no nodes: S + p picks a child by row p of `Ranks.picks`, and the
one after those picks the root. At each item the walk scores every choice, then draws one or takes the best. For the
k best trees it also keeps the best choices that it passed over, and resumes from each in turn (Lawler 1972).
"""

from typing import Any, NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel, subroutine
from pcfg_torch.kernels.runtime.simd import exp, lanes, largest, load, maximum, pointer, splat, store, total
from pcfg_torch.kernels.runtime.small_gemm import Pointer

Item = tuple[int, int, int]

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64  # the step of SplitMix64
_LARGEST = float(np.finfo(np.float64).max)


class Table(NamedTuple):
    """Entry e of the span of width w from i is at `i * by_start + offsets[w] + e * strides[w]`."""

    values: Any
    by_start: int
    offsets: Any
    strides: Any


class Rules(NamedTuple):
    """One sentence's weights, flat. The walk turns these arrays into pointers, which need no reference counts."""

    binary: Any
    unary: Any
    picks: Any
    root: Any
    words: Any
    lists: Any  # [S, 5]: a parent's first binary weight, first pair and count; its first unary rule and count
    pairs: Any  # [pairs, 2] of entries of `parts`
    only: Any  # the child of each unary rule


class Sizes(NamedTuple):
    symbols: int
    phrases: int
    tags: int
    picks: int
    dense: bool  # then `binary` is [N, S, S], and there are no `pairs`


class Chart(NamedTuple):
    rules: Rules
    sizes: Sizes
    cells: Table
    bare: Table
    parts: Table


@subroutine
def _span(table: Table, start: int, end: int) -> tuple[Pointer, int]:
    return table.values + (start * table.by_start + table.offsets[end - start]), table.strides[end - start]


@subroutine
def _symbols_at(sizes: Sizes, width: int) -> tuple[int, int]:
    """The first, and how many. Where all symbols span phrases, unary rules may put any over a word."""
    only_tags = width == 1 and sizes.phrases < sizes.symbols
    return (sizes.phrases, sizes.tags) if only_tags else (0, sizes.phrases)


@subroutine
def _score(chart: Chart, item: Item, out: Pointer) -> int:
    """Write the log-weight of each choice, and return how many there are."""
    (symbol, start, end), rules, sizes, count = item, chart.rules, chart.sizes, 0
    if symbol >= sizes.symbols:
        pick, (cell, stride) = symbol - sizes.symbols, _span(chart.cells, start, end)
        weights = rules.picks + pick * sizes.symbols if pick < sizes.picks else rules.root
        low, count = _symbols_at(sizes, end - start)
        for child in range(count):
            out[child] = weights[low + child] + cell[(low + child) * stride]
        return count
    own = rules.lists + 5 * symbol
    weights, pairs, size = rules.binary + own[0], rules.pairs + 2 * own[1], own[2]
    for split in range(start + 1, end):
        (left, left_stride), (right, right_stride) = (
            _span(chart.parts, start, split),
            _span(chart.parts, split, end),
        )
        if not sizes.dense:
            for m in range(size):  # treebank grammars often tie: the first rule wins, then the first split
                children = left[pairs[2 * m] * left_stride] + right[pairs[2 * m + 1] * right_stride]
                out[m * (end - start - 1) + split - start - 1] = children + weights[m]
            count += size
            continue
        (low, lefts), (first, rights) = _symbols_at(sizes, split - start), _symbols_at(sizes, end - split)
        for child in range(low, low + lefts):
            row, whole = weights + (child * sizes.symbols + first), rights - rights % lanes(out)
            for m in range(0, whole, lanes(out)):
                store(out + (count + m), load(row + m) + splat(out, left[child]) + load(right + (first + m)))
            for m in range(whole, rights):
                out[count + m] = row[m] + left[child] + right[first + m]
            count += rights
    if end - start == 1:
        tag = symbol - sizes.symbols + sizes.tags
        out[0], count = rules.words[start * sizes.tags + tag] if tag >= 0 else -np.inf, 1
    cell, stride = _span(chart.bare, start, end)
    for m in range(own[4]):
        out[count + m] = rules.unary[own[3] + m] + cell[rules.only[own[3] + m] * stride]
    return count + own[4]


@subroutine
def _children(chart: Chart, item: Item, choice: int) -> tuple[int, int, int, int]:
    """What a choice stands for: the number of children, their symbols, and where the first one ends."""
    (symbol, start, end), rules, sizes = item, chart.rules, chart.sizes
    if symbol >= sizes.symbols:
        return 1, _symbols_at(sizes, end - start)[0] + choice, 0, end
    own = rules.lists + 5 * symbol
    for split in range(start + 1, end if sizes.dense else 0):
        (low, lefts), (first, rights) = _symbols_at(sizes, split - start), _symbols_at(sizes, end - split)
        if choice < lefts * rights:
            return 2, low + choice // rights, first + choice % rights, split
        choice -= lefts * rights
    direct = (end - start - 1) * own[2] if end - start > 1 else 1
    if choice >= direct:
        return 1, rules.only[own[3] + choice - direct], 0, end
    if end - start == 1:
        return 0, 0, 0, end
    rule, split = divmod(choice, end - start - 1)
    pair, hidden = rules.pairs + 2 * (own[1] + rule), sizes.symbols if sizes.picks else 0
    return 2, hidden + pair[0], hidden + pair[1], start + 1 + split


@subroutine
def _peak(scores: Pointer, count: int) -> float:
    """The largest score. It also pads the scores to whole vectors."""
    best = splat(scores, -np.inf)
    store(scores + count, best)
    for i in range(0, count, lanes(scores)):
        best = maximum(best, load(scores + i))
    return largest(best)


@subroutine
def _next_from(scores: Pointer, first: int, count: int, least: float) -> int:
    """The first place from `first` on with at least this score, or `count`."""
    while first < count and scores[first] < least:
        first += lanes(scores) if largest(load(scores + first)) < least else 1
    return min(first, count)


@subroutine
def _draw(scores: Pointer, count: int, peak: float, state: int) -> int:
    """A choice in proportion to its weight, by the SplitMix64 number of this state."""
    bits = np.uint64(state)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mass, step = 0.0, lanes(scores)
    for i in range(0, count, step):
        weights = exp(load(scores + i) + splat(scores, -peak))
        store(scores + i, weights)
        mass += total(weights)
    rest, block = mass * ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53, 0
    for i in range(0, count, step):
        weight = total(load(scores + i))
        if weight > 0:
            block = i
            if rest < weight:
                break
            rest -= weight
    choice = block
    for i in range(block, block + step):  # whatever the rounding, the choice has weight
        if scores[i] > 0 and rest >= 0:
            choice, rest = i, rest - scores[i]
    return choice


@subroutine
def _offer(
    scores: Pointer,
    count: int,
    best: int,
    place: tuple[int, ...],
    tree: int,
    queue: np.ndarray,
    regrets: np.ndarray,
) -> None:
    """Queue the choices that this tree passes over, if they may begin one of the k best."""
    last, other, peak = len(queue) - 1, -1, np.float64(scores[best])
    while tree < last:
        other = _next_from(scores, other + 1, count, max(peak - (regrets[last] - regrets[tree]), -_LARGEST))
        if other == count:
            return
        regret, slot = regrets[tree] + (peak - scores[other]), last
        if other != best and regret < regrets[last]:
            while regrets[slot - 1] > regret:  # first come, first served among ties
                for field in range(4):
                    queue[slot, field] = queue[slot - 1, field]
                regrets[slot] = regrets[slot - 1]
                slot -= 1
            queue[slot, 0], queue[slot, 1], queue[slot, 2] = place
            queue[slot, 3], regrets[slot] = other, regret


@subroutine
def _pointed(table: Table) -> Table:
    return Table(pointer(table.values), table.by_start, pointer(table.offsets), pointer(table.strides))


@kernel
def walk(arrays: Chart, length: int, seed: int, scratch: tuple[np.ndarray, ...]) -> tuple[int, int]:
    """Samples, or with a negative seed the best trees. Returns how many trees and nodes; -1 if there was no room.

    `agenda` [room, 4] holds linked stacks of items. `queue` [k, 4] holds where each tree resumes, in the order of
    `regrets` [k]: the top of its stack, the range of `nodes` [4, room] that it repeats, and its first choice.
    """
    r, (buffer, agenda, nodes, queue, regrets) = arrays.rules, scratch
    weights = pointer(r.binary), pointer(r.unary), pointer(r.picks), pointer(r.root), pointer(r.words)
    rules = Rules(*weights, pointer(r.lists), pointer(r.pairs), pointer(r.only))
    chart = Chart(rules, arrays.sizes, _pointed(arrays.cells), _pointed(arrays.bare), _pointed(arrays.parts))
    scores, k, symbols, room = pointer(buffer), len(queue), arrays.sizes.symbols, len(agenda)
    agenda[0, 0], agenda[0, 1], agenda[0, 2], agenda[0, 3] = symbols + arrays.sizes.picks, 0, length, -1
    for tree in range(k):
        queue[tree, 0], queue[tree, 1], queue[tree, 2], queue[tree, 3] = 0, 0, 0, -1
        regrets[tree] = 0 if seed >= 0 or tree == 0 else np.inf
    used, written, state = 1, 0, seed
    for tree in range(k):
        if regrets[tree] == np.inf:
            return tree, written
        top, choice, first_node = queue[tree, 0], queue[tree, 3], written
        if written + queue[tree, 2] - queue[tree, 1] > room:
            return -1, 0
        for node in range(queue[tree, 1], queue[tree, 2]):
            for field in range(4):
                nodes[field, written] = nodes[field, node]
            written += 1
        while top >= 0:
            if max(used, written) + 2 > room:
                return -1, 0
            symbol, start, end = item = agenda[top, 0], agenda[top, 1], agenda[top, 2]
            if choice < 0:
                count = _score(chart, item, scores)
                peak = _peak(scores, count)
                if peak == -np.inf:
                    return 0, 0
                if seed >= 0:
                    state += _GOLDEN_GAMMA
                    choice = _draw(scores, count, peak, state) if count > 1 else 0
                else:
                    choice = _next_from(scores, np.intp(0), count, np.float64(peak))
                    place = top, first_node, written
                    _offer(scores, count, choice, place, tree, queue, regrets)
            (children, left, right, split), top, choice = _children(chart, item, choice), agenda[top, 3], -1
            if symbol < symbols:
                nodes[0, written], nodes[1, written], nodes[2, written] = item
                nodes[3, written], written = children, written + 1
            if children == 2:
                agenda[used, 0], agenda[used, 1], agenda[used, 2], agenda[used, 3] = right, split, end, top
                top, used = used, used + 1
            if children:
                agenda[used, 0], agenda[used, 1], agenda[used, 2], agenda[used, 3] = left, start, split, top
                top, used = used, used + 1
    return k, written
