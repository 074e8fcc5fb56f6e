"""Walks down tables that stay on their device: only the derivations come back. A path supplies the descent."""

from collections.abc import Callable
from heapq import nsmallest
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels.recurrence.listing import Derivations, Listing
from pcfg_torch.recurrence import Recurrence

_MOST_PLACES = 2**22  # of the derivations that descend together


class Walk(NamedTuple):
    """Derivations in the making, [D] or [D, room]. Each lists its cells breadth first, from the first."""

    sentences: Tensor
    cells: Tensor  # 0, the cell `one`, where there is none yet
    sizes: Tensor  # more than the room, if that ran out
    terms: (
        Tensor  # the term to take at each cell, or -1 for the best; with `losses`, also those that were taken
    )
    uniforms: Tensor | None  # given these, terms are drawn
    others: Tensor | None  # the term that ranks next,
    losses: Tensor | None  # and how much lower it scores


class _Candidate(NamedTuple):
    regret: float  # how far it is below the best
    sentence: int
    earlier: np.ndarray  # the terms of the derivation that it follows, up to where the two part
    term: int  # the one that it takes there
    cells: list[np.ndarray]  # empty until it has been walked


class Walker:
    def __init__(
        self,
        descend: Callable[[Listing[Tensor], Tensor, Walk], None],
        listing: Listing[Tensor],
        values: Tensor,
        lengths: Tensor,
        recurrence: Recurrence,
    ) -> None:
        self.descend, self.listing, self.values = descend, listing, values
        self.goals, self.room = lengths + recurrence.total.cells.start, 16 * (recurrence.longest + 1)
        self.parsed = np.flatnonzero(values.gather(1, self.goals[:, None]).cpu().numpy() > -inf)

    def drawn(self, k: int, seed: int) -> Derivations:
        """From tables filled in the log semiring."""
        sentences, samples = self.parsed.repeat(k), np.tile(np.arange(k), len(self.parsed))
        streams = np.stack([sentence_seeds(seed, len(self.values)).view(np.int64)[sentences], samples], 1)
        most, found = max(1, _MOST_PLACES // (self.room + self.listing.most_terms)), []
        for part in (slice(first, first + most) for first in range(0, len(sentences), most)):
            found += self._walked(sentences[part], streams=streams[part])[0]
        return Derivations.of(sentences, found)

    def ranked(self, k: int) -> Derivations:
        """From tables filled in the max semiring. Lawler (1972), with all candidates that may count walked at once."""
        pools = {s: [_Candidate(0.0, s, np.zeros(0, np.int32), -1, [])] for s in self.parsed.tolist()}
        while new := [each for pool in pools.values() for each in pool if not each.cells]:
            forced = [np.append(each.earlier, each.term) for each in new] if k > 1 else None
            found, walk = self._walked(np.array([each.sentence for each in new]), forced=forced)
            for each, cells in zip(new, found, strict=True):
                each.cells.append(cells)
            if walk.others is None or walk.losses is None:
                break
            tables = (table.cpu().numpy() for table in (walk.terms, walk.others, walk.losses))
            for each, terms, others, losses in zip(new, *tables, strict=True):
                losses[: len(each.earlier)] = inf
                pools[each.sentence] += [
                    _Candidate(each.regret + losses[place], each.sentence, terms[:place], others[place], [])
                    for place in losses.argsort(kind="stable")[:k]
                    if losses[place] < inf
                ]
            pools = {s: nsmallest(k, pool, key=lambda each: each.regret) for s, pool in pools.items()}
        best = [each for pool in pools.values() for each in pool]
        return Derivations.of(
            np.array([each.sentence for each in best], int), [each.cells[0] for each in best]
        )

    def _walked(
        self, sentences: np.ndarray, streams: np.ndarray | None = None, forced: list[np.ndarray] | None = None
    ) -> tuple[list[np.ndarray], Walk]:
        """Each derivation's cells. Nothing bounds their number, so the room doubles until it suffices."""
        device, shape = self.values.device, (len(sentences), self.room)
        owners, cells = torch.from_numpy(sentences).to(device), self.listing.rows.new_zeros(shape)
        cells[:, 0] = self.goals[owners]
        walk = Walk(owners, cells, cells.new_empty(len(cells)), torch.full_like(cells, -1), None, None, None)
        if streams is not None:
            walk = walk._replace(uniforms=uniforms(torch.from_numpy(streams).to(device), self.room))
        if forced is not None:
            terms = np.full(shape, -1, np.int32)
            for row, own in zip(terms, forced, strict=True):
                row[: len(own)] = own
            walk.terms.copy_(torch.from_numpy(terms))
            walk = walk._replace(others=torch.zeros_like(cells), losses=self.values.new_full(shape, inf))
        self.descend(self.listing, self.values, walk)
        sizes = walk.sizes.cpu().numpy()
        if sizes.max() > self.room:
            self.room *= 2
            return self._walked(sentences, streams, forced)
        rows = cells[:, : sizes.max()].cpu().numpy()
        return [row[:size] for row, size in zip(rows, sizes, strict=True)], walk


def sentence_seeds(seed: int, count: int) -> np.ndarray:
    return np.random.SeedSequence(seed).generate_state(count, np.uint64)


def uniforms(streams: Tensor, room: int) -> Tensor:
    """SplitMix64 of a (sentence's seed, sample) and a place, so that samples depend neither on k nor on the device."""

    def shifted(bits: Tensor, by: int) -> Tensor:  # as if unsigned
        return (bits >> by) & (2 ** (64 - by) - 1)

    counters = streams[:, 1:] * 2**32 + torch.arange(room, device=streams.device)
    bits = streams[:, :1] + counters * (0x9E3779B97F4A7C15 - 2**64)
    bits = (bits ^ shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ shifted(bits, 27)) * (0x94D049BB133111EB - 2**64)
    return shifted(bits ^ shifted(bits, 31), 11).double() * 2.0**-53
