"""What a corpus's raw text says about its words, before any grammar is learned."""

from array import array
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize, pad

from pcfg_torch.models.lexical.distributional import count_neighbours, embed, k_means

_CONTEXT_WORDS = 500  # The commonest words are told apart as neighbours; the others count as one.
_ROWS_AT_ONCE = 50_000

Rows = Sequence[Sequence[int]]  # Sentences whose words are numbered by frequency, after the unknown word.


def count_words(rows: Rows, size: int) -> Float[Tensor, " words"]:
    return sum((stream.bincount(minlength=size + 1)[1:] for stream in _streams(rows)), torch.zeros(size))


def word_vectors(rows: Rows, size: int, width: int) -> Float[Tensor, "words width"]:
    """Unit vectors that are close for words with like neighbours."""
    neighbours = torch.zeros(2, size, min(size, _CONTEXT_WORDS + 1) + 1)
    for stream in _streams(rows):
        (places,) = stream.nonzero(as_tuple=True)
        contexts = stream.masked_fill(stream > _CONTEXT_WORDS + 1, 1)
        sides = contexts[places - 1], contexts[places + 1]
        neighbours += count_neighbours(stream[places] - 1, *sides, *neighbours.shape[1:])
    vectors = embed(neighbours, width)
    return normalize(pad(vectors - vectors.mean(0), (0, width - vectors.shape[1])), dim=-1)


def _streams(rows: Rows) -> Iterator[Tensor]:
    """The words, counted from 1, with a 0 around each sentence."""
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        parts = (array("i", row) for row in ((), *rows[first : first + _ROWS_AT_ONCE], ()))
        words = np.frombuffer(array("i", [-1]).tobytes().join(parts), np.intc)
        yield torch.from_numpy(words.astype(np.int64) + 1)


def cluster_centres(
    vectors: Float[Tensor, "words width"], counts: Float[Tensor, " words"], clusters: int
) -> Float[Tensor, "clusters width"]:
    """Unit vectors at the centres of word classes. Clusters that get no word point anywhere."""
    weights = counts.sqrt()
    groups = k_means(vectors, weights, clusters)
    # Words with the same neighbours may head several clusters, and equal symbols would never part.
    noise = 0.01 * torch.randn(clusters, vectors.shape[1])
    return normalize(noise.index_add(0, groups, vectors * weights[:, None]), dim=-1)
