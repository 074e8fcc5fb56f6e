"""Leftmost derivations from flat lists of choices.

An item is a state over the positions [start, end). With start == end it is free, and chooses by probability.
Otherwise it must fit its positions, and weighs each choice and split by the inside weights of the children.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.runtime.cpu import kernel

NONE = -1  # in place of a child
ATTEMPTS = 100_000  # draws in a row that may outgrow the cap before we give up
_UNARY_STEPS = 100_000  # the same for a unary cycle that is almost never left
DONE, FULL, TOO_LONG = -1, -2, -3  # how a call ends; otherwise with a symbol on such a cycle


class Choices(NamedTuple):
    """Those of state s are at `starts[s]:starts[s + 1]`.

    States are the grammar's symbols, helpers, the root, then a state for each preterminal that picks its word.
    """

    starts: np.ndarray
    first: np.ndarray  # a state, or a word
    second: np.ndarray
    values: np.ndarray


class Request(NamedTuple):
    """`inside[start, end, state]` is of the given `words`, where NONE is any word."""

    symbols: int
    root: int
    max_length: int
    attempts: int
    words: np.ndarray
    inside: np.ndarray
    goes_on: bool  # whether spans that reach the last position may continue beyond it


@kernel
def _mix(state: np.uint64) -> np.uint64:
    """SplitMix64 (Steele, Lea and Flood 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def _uniform(state: np.uint64) -> tuple[np.uint64, float]:
    state += np.uint64(0x9E3779B97F4A7C15)
    return state, np.int64(_mix(state) >> np.uint64(11)) * 2.0**-53


@kernel
def _fitting(rules: Choices, request: Request, state: int, start: int, end: int, u: float) -> tuple[int, int]:
    """A choice and a split. `rules.values` are log-weights."""
    inside, found = request.inside, (NONE, end)
    last_split = end if request.goes_on and end == len(request.words) else end - 1
    for choice in range(rules.starts[state], rules.starts[state + 1]):
        first, second = rules.first[choice], rules.second[choice]
        weight = rules.values[choice] - inside[start, end, state]
        for split in range(end, end + 1) if second == NONE else range(start + 1, last_split + 1):
            share = (
                weight + inside[start, split, first] + (0.0 if second == NONE else inside[split, end, second])
            )
            if share > -50:
                found, u = (choice, split), u - exp(share)
                if u < 0:
                    return found
    return found


@kernel
def draw(
    free: Choices,
    rules: Choices,
    request: Request,
    seed: int,
    number: int,
    sizes: np.ndarray,
    words: np.ndarray,
    nodes: np.ndarray,
) -> tuple[int, int]:
    """Samples from `number` on, each with random numbers of its own. Returns how many, and how the call ended.

    `free.values` are cumulative probabilities. A row of `sizes` gets a sample's numbers of words and of nodes.
    Nodes, if there is room for any, are 3 * symbol + number of children, in preorder.
    """
    starts, firsts, seconds, cumulative = free
    symbols, root, max_length, attempts, given = request[:5]
    stack = np.empty((max_length + 2, 3), np.int32)
    words_used = nodes_used = 0
    for sample in range(len(sizes)):
        if words_used + max_length > len(words):
            return sample, FULL
        random = _mix(_mix(np.uint64(seed)) + np.uint64(number + sample))
        for _ in range(attempts):
            state, start, end = root, 0, len(given)
            pending = length = size = unary_steps = 0
            while True:
                if start < end and state <= root:
                    random, u = _uniform(random)
                    choice, split = _fitting(rules, request, state, start, end, u)
                    first, second = rules.first[choice], rules.second[choice]
                elif start < end and given[start] != NONE:
                    first, second, split = given[start], NONE, end
                else:
                    choice, high = starts[state], starts[state + 1] - 1
                    if choice < high:
                        random, u = _uniform(random)
                        while choice < high:
                            middle = (choice + high) >> 1
                            choice, high = (middle + 1, high) if cumulative[middle] <= u else (choice, middle)
                    first, second, split = firsts[choice], seconds[choice], end
                if len(nodes) and state < symbols:
                    if nodes_used + size == len(nodes):
                        return sample, FULL
                    nodes[nodes_used + size] = 3 * state + (0 if first > root else 1 if second == NONE else 2)
                    size += 1
                if state > root:
                    words[words_used + length], length, unary_steps = first, length + 1, 0
                    if not pending:
                        break
                    pending -= 1
                    state, start, end = stack[pending, 0], stack[pending, 1], stack[pending, 2]
                    continue
                if first == NONE:  # the sentence with no words
                    break
                if second != NONE:
                    stack[pending, 0], stack[pending, 1], stack[pending, 2] = second, split, end
                    pending, unary_steps = pending + 1, 0
                elif (unary_steps := unary_steps + 1) > _UNARY_STEPS:
                    return sample, state
                if length + pending >= max_length:  # every state brings a word at least
                    length = NONE
                    break
                state, end = first, split
            if length != NONE:
                break
        else:
            return sample, TOO_LONG
        sizes[sample, 0], sizes[sample, 1] = length, size
        words_used, nodes_used = words_used + length, nodes_used + size
    return len(sizes), DONE


@kernel
def accumulate(starts: np.ndarray, probabilities: np.ndarray) -> None:
    for state in range(len(starts) - 1):
        for choice in range(starts[state] + 1, starts[state + 1]):
            probabilities[choice] += probabilities[choice - 1]


@kernel
def spread(words: np.ndarray, lengths: np.ndarray, padding: int, out: np.ndarray) -> None:
    """From one run of words to padded rows."""
    used = 0
    for row in range(len(lengths)):
        for position in range(lengths[row]):
            out[row, position] = words[used + position]
        out[row, lengths[row] :] = padding
        used += lengths[row]
