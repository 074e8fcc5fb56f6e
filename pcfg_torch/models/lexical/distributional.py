"""Distributional similarity: words, or tag sequences, that occur between the same neighbours behave alike.

Follows Schütze 1995 and, for sequences, Klein 2005, chapter 3.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from pcfg_torch.corpus import Vocabulary
from pcfg_torch.errors import InputError
from pcfg_torch.spelling import suggestion


@dataclass(frozen=True)
class ContextVectors:
    """A unit vector for each item: its left and right neighbours' distributions, reduced by SVD."""

    items: Sequence[str]
    counts: Float[Tensor, " items"]
    vectors: Float[Tensor, "items rank"]

    @classmethod
    def build(
        cls,
        sentences: Sequence[Sequence[str]],
        widths: Sequence[int] = (1,),
        min_count: int = 5,
        contexts: int = 500,
        rank: int = 50,
    ) -> Self:
        """Vectors of the sequences of `widths` tokens seen `min_count` times, named with spaces between.

        The `contexts` commonest tokens count as neighbours; the others count as one.
        """
        vocabulary = Vocabulary.build(sentences, max_size=contexts)
        edge = len(vocabulary)
        occurrences = []
        for tokens in sentences:
            padded = [edge, *vocabulary.encode(tokens), edge]
            for width in widths:
                for start in range(len(tokens) - width + 1):
                    item = " ".join(tokens[start : start + width])
                    occurrences.append((item, padded[start], padded[start + width + 1]))
        counts = {
            item: n for item, n in Counter(each[0] for each in occurrences).most_common() if n >= min_count
        }
        if not counts:
            raise InputError(f"nothing occurs {min_count} times; give more text or lower min_count")
        numbers = {item: number for number, item in enumerate(counts)}
        items, left, right = torch.tensor(
            [(numbers[i], *sides) for i, *sides in occurrences if i in numbers]
        ).T
        neighbours = count_neighbours(items, left, right, len(counts), edge + 1)
        return cls(list(counts), neighbours[0].sum(-1), embed(neighbours, rank))

    def nearest(self, item: str, count: int = 5) -> list[tuple[str, float]]:
        """The items most like `item`, with their cosines."""
        if item not in self.items:
            raise InputError(f"{item!r} is too rare to have a vector.{suggestion(item, self.items)}")
        own = self.items.index(item)
        cosines = self.vectors @ self.vectors[own]
        order = [other for other in cosines.argsort(descending=True)[: count + 1].tolist() if other != own]
        return [(self.items[other], float(cosines[other])) for other in order[:count]]

    def cluster(self, count: int) -> list[list[str]]:
        """At most `count` groups of items, each with its commonest first."""
        groups: dict[int, list[str]] = {}
        for item, group in zip(self.items, k_means(self.vectors, self.counts, count).tolist(), strict=True):
            groups.setdefault(group, []).append(item)
        return list(groups.values())


def count_neighbours(
    items: Int[Tensor, " n"], left: Int[Tensor, " n"], right: Int[Tensor, " n"], size: int, contexts: int
) -> Float[Tensor, "2 size contexts"]:
    """How often each of `size` items has each neighbour, on its left and on its right."""
    sides = [torch.bincount(items * contexts + side, minlength=size * contexts) for side in (left, right)]
    return torch.stack(sides).view(2, size, contexts).float()


def embed(neighbours: Float[Tensor, "2 items contexts"], rank: int) -> Float[Tensor, "items rank"]:
    """Project on the leading singular vectors. Square roots damp the commonest neighbours."""
    profiles = torch.cat(tuple(normalize(neighbours, p=1, dim=-1).sqrt()), dim=-1)
    weighted = profiles * neighbours[0].sum(-1, keepdim=True).log1p()
    # The right singular vectors, from a matrix whose size does not grow with the vocabulary.
    axes = torch.linalg.eigh((weighted.T @ weighted).double()).eigenvectors[:, -rank:].flip(-1)
    return normalize(profiles @ axes.to(profiles), dim=-1)


def k_means(
    vectors: Float[Tensor, "items rank"], weights: Float[Tensor, " items"], count: int, iterations: int = 50
) -> Int[Tensor, " items"]:
    """Spherical k-means. Each starting centre is the item with the most weighted distance from the others."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    seeds, distances = [], torch.ones_like(weights)
    for _ in range(min(count, len(vectors))):
        seeds.append(vectors[(weights * distances).argmax()])
        distances = distances.minimum(1 - vectors @ seeds[-1])
    centres = torch.stack(seeds)
    groups = (vectors @ centres.T).argmax(-1)
    for _ in range(iterations):
        centres = normalize(
            torch.zeros_like(centres).index_add_(0, groups, vectors * weights[:, None]), dim=-1
        )
        previous, groups = groups, (vectors @ centres.T).argmax(-1)
        if torch.equal(previous, groups):
            break
    return groups
