"""Leftmost derivations from flat lists of choices.

An item is a state over the positions [start, end). With start == end it is free, and chooses by probability.
Otherwise it must fit its positions, and weighs each choice and split by the inside weights of the children.
"""

from itertools import pairwise
from math import exp

import numpy as np
import torch

from pcfg_torch.kernels.runtime.cpu import in_parallel, kernel
from pcfg_torch.kernels.sampling.choices import DONE, FULL, NONE, TOO_LONG, Choices, Drawn, Request

_UNARY_STEPS = 100_000  # in a row, before we give up
_WORDS_AT_ONCE = 2**18
_SAMPLES_A_THREAD = 2048  # fewer are not worth a thread


def sentences(
    free: Choices, rules: Choices, request: Request, seed: int, numbers: range, padding: int, trees: bool
) -> Drawn:
    """`free.values` are cumulative probabilities, and `rules.values` log-weights."""
    count, sizes = len(numbers), np.zeros((len(numbers), 2), np.int64)

    def run(share: tuple[int, int]) -> tuple[int, np.ndarray, np.ndarray]:
        (start, stop), room, end = share, _WORDS_AT_ONCE, FULL
        words, nodes = [], []
        while end == FULL:
            out = np.empty(room + request.max_length, np.int32), np.empty(4 * room * trees, np.int32)
            done, end = _draw(free, rules, request, seed, numbers.start + start, sizes[start:stop], *out)
            used = sizes[start : start + done].sum(0)
            words.append(out[0][: used[0]])
            nodes.append(out[1][: used[1]])
            start, room = start + done, room if done else 2 * room
        return end, np.concatenate(words), np.concatenate(nodes)

    threads = max(1, min(torch.get_num_threads(), count // _SAMPLES_A_THREAD))
    shares = list(pairwise(count * i // threads for i in range(threads + 1)))
    ends, words, nodes = zip(*in_parallel(run, shares), strict=True)
    tokens = np.empty((count, sizes[:, 0].max(initial=0)), np.int64)
    _spread(np.concatenate(words), sizes, padding, tokens)
    return Drawn(next((end for end in ends if end != DONE), DONE), tokens, sizes, np.concatenate(nodes))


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
def _draw(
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

    Nodes are written only if there is room for any.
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
def accumulated(starts: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    for state in range(len(starts) - 1):
        for choice in range(starts[state] + 1, starts[state + 1]):
            probabilities[choice] += probabilities[choice - 1]
    return probabilities


@kernel
def _spread(words: np.ndarray, sizes: np.ndarray, padding: int, out: np.ndarray) -> None:
    """From one run of words to padded rows."""
    used = 0
    for row, length in enumerate(sizes[:, 0]):
        for position in range(length):
            out[row, position] = words[used + position]
        out[row, length:] = padding
        used += length
