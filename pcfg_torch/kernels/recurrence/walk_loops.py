"""The walks of the CPU path, compiled: the k best derivations, and random ones."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from pcfg_torch.kernels.recurrence.listing import Listing
from pcfg_torch.kernels.runtime.cpu import kernel


class Filled(NamedTuple):
    """Log-weights on the host. Sentence b has the cells `values[group[b], :, lane[b]]`."""

    listing: Listing[np.ndarray]
    values: np.ndarray
    group: np.ndarray
    lane: np.ndarray
    goal: np.ndarray  # the cell of each sentence's total


@kernel(inline="always")
def _score(values: np.ndarray, rows: np.ndarray, terms: np.ndarray, row: int, term: int) -> float:
    return values[rows[row, 1] + terms[term, 0]] + values[rows[row, 2] + terms[term, 1]]


@kernel(inline="always")
def _uniform(seed: np.uint64, sample: int, place: int) -> float:
    """As `walks.uniforms`."""
    bits = seed + np.uint64((sample << 32) + place) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def draw(filled: Filled, k: int, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, terms, row_of, _ = filled.listing
    sentences, sizes, cells = [0][:0], [0][:0], [0][:0]
    for sentence, goal in enumerate(filled.goal):
        values = filled.values[filled.group[sentence], :, filled.lane[sentence]]
        for sample in range(k if values[goal] > -np.inf else 0):
            first = place = len(cells)
            cells.append(goal)
            while place < len(cells):
                row, place = row_of[cells[place]], place + 1
                if row < 0:
                    continue
                term, last = rows[row, 3], rows[row, 4]
                if last > term + 1:
                    rest = _uniform(seeds[sentence], sample, place - 1 - first)
                    for each in range(rows[row, 3], last):
                        share = math.exp(_score(values, rows, terms, row, each) - values[rows[row, 0]])
                        if share > 0:
                            term, rest = each, rest - share
                        if rest < 0:
                            break
                cells.append(rows[row, 1] + terms[term, 0])
                cells.append(rows[row, 2] + terms[term, 1])
            sentences.append(sentence)
            sizes.append(len(cells) - first)
    return np.array(sentences), np.array(sizes), np.array(cells)


@kernel
def _next_best(values: np.ndarray, listing: Listing[np.ndarray], row: int, after: int) -> tuple[int, float]:
    """The term that ranks next after one (the best, after -1) and its score; -1 if no other is possible."""
    rows, terms = listing.rows, listing.terms
    bound = np.inf if after < 0 else _score(values, rows, terms, row, after)
    best, peak = -1, -np.inf
    for term in range(rows[row, 3], rows[row, 4]):
        score = _score(values, rows, terms, row, term)
        if score > peak and (score < bound or (score == bound and term > after)):
            best, peak = term, score
    return best, peak


@kernel
def rank(filled: Filled, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lawler (1972): a derivation follows an earlier one, takes the next term at one cell, then the best terms."""
    rows, terms, row_of, _ = listing = filled.listing
    sentences, sizes, cells, chosen = [0][:0], [0][:0], [0][:0], [0][:0]
    for sentence, goal in enumerate(filled.goal):
        values = filled.values[filled.group[sentence], :, filled.lane[sentence]]
        # The regret, the first cell of the earlier derivation, where the two part, and the term there.
        queue = [(0.0, 0, -1, 0)]
        for rank in range(k if values[goal] > -np.inf else 0):
            if not queue:
                break
            regret, earlier, fork, fork_term = heapq.heappop(queue)
            first = len(cells)
            cells.append(goal)
            while len(chosen) < len(cells):
                row, place, term = row_of[cells[len(chosen)]], len(chosen) - first, -1
                if row >= 0:
                    if place <= fork:
                        term = chosen[earlier + place] if place < fork else fork_term
                    else:
                        term = _next_best(values, listing, row, np.int64(-1))[0]
                    if place >= fork and rank < k - 1:
                        other, score = _next_best(values, listing, row, term)
                        if other >= 0:
                            loss = _score(values, rows, terms, row, term) - score
                            heapq.heappush(queue, (regret + loss, first, place, other))
                    cells.append(rows[row, 1] + terms[term, 0])
                    cells.append(rows[row, 2] + terms[term, 1])
                chosen.append(term)
            sentences.append(sentence)
            sizes.append(len(cells) - first)
    return np.array(sentences), np.array(sizes), np.array(cells)
