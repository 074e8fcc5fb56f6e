"""Batches of sentences of like length, so that little of a chart is padding."""

import random
from collections.abc import Callable, Sequence
from itertools import groupby
from math import inf


def chart_cells(length: int) -> int:
    """The number of spans of a sentence."""
    return length * (length + 1) // 2


def batch_by_length(
    lengths: Sequence[int],
    max_cells: int | None = None,
    max_sentences: int | None = None,
    seed: int | None = None,
    cells: Callable[[int], int] = chart_cells,
) -> list[list[int]]:
    """Group the indices of ``lengths`` into batches, shortest first.

    A batch, padded to its longest sentence, has at most ``max_cells``; a longer one goes alone. A sentence's
    ``cells`` are by default its spans. A ``seed`` shuffles sentences of equal length, and then the batches.
    """
    for name, limit in (("max_cells", max_cells), ("max_sentences", max_sentences)):
        if limit is not None and limit < 1:
            raise ValueError(f"{name} must be at least 1, not {limit}")
    order = list(range(len(lengths)))
    generator = random.Random(seed)
    if seed is not None:
        generator.shuffle(order)
    order.sort(key=lengths.__getitem__)
    batches: list[list[int]] = []
    for length, indices in groupby(order, lengths.__getitem__):
        most = min(max_sentences or len(order), (max_cells or inf) / max(1, cells(length)))
        for index in indices:
            if not batches or len(batches[-1]) + 1 > most:
                batches.append([])
            batches[-1].append(index)
    if seed is not None:
        generator.shuffle(batches)
    return batches
