"""Word classes induced from raw text, which stand in for part-of-speech tags."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, Self

import torch
from torch.nn.functional import normalize

from pcfg_torch.models.lexical.distributional import count_neighbours, embed, k_means
from pcfg_torch.models.lexical.unknown_words import Terminals

_CONTEXT_WORDS = 300
_FINE_CLASSES = 150
_SPELLING_WEIGHT = 5.0  # how many occurrences the neighbours of words spelt alike are worth


class WordClasses:
    """Tags any word with a class, `C0`, `C1` and so on; an unseen word goes by its shape and ending."""

    def __init__(self, terminals: Terminals, classes: Sequence[int]) -> None:
        self._terminals, self._classes = terminals, classes

    @classmethod
    def induce(cls, sentences: Sequence[Sequence[str]], count: int = 30, rank: int = 50) -> Self:
        """Cluster words by their neighbouring words, and then by those neighbours' clusters."""
        known = {word for words in sentences for word in words}
        sentences = [_uncapitalized(words, known) for words in sentences]
        terminals = Terminals.count(sentences)
        edge = len(terminals)
        stream = torch.tensor(
            [edge, *(each for words in sentences for each in (*terminals.encode(words), edge))]
        )
        places = (stream != edge).nonzero()[:, 0]
        counts = torch.bincount(stream[places], minlength=edge).float()
        contexts = torch.arange(edge).clamp(max=_CONTEXT_WORDS)  # words are numbered by frequency
        for clusters in (max(_FINE_CLASSES, count), count):
            seen_as = torch.cat([contexts + 1, torch.tensor([0])])[stream]
            neighbours = count_neighbours(
                stream[places], seen_as[places - 1], seen_as[places + 1], edge, int(seen_as.max()) + 1
            )
            contexts = k_means(embed(_smooth_by_spelling(neighbours, terminals), rank), counts, clusters)
        return cls(terminals, contexts.tolist())

    def __call__(self, words: Sequence[str]) -> list[str]:
        terminals = self._terminals.encode(_uncapitalized(words, self._terminals.counts))
        return [f"C{self._classes[terminal]}" for terminal in terminals]

    def members(self) -> dict[str, list[str]]:
        """The words of each class, commonest first."""
        members: dict[str, list[str]] = {}
        for word, number in zip(self._terminals.words, self._classes, strict=False):
            members.setdefault(f"C{number}", []).append(word)
        return members

    def describe(self) -> dict[str, Any]:
        """JSON data for `restore`."""
        return {"terminals": self._terminals.to_json(), "classes": list(self._classes)}

    @classmethod
    def restore(cls, description: Mapping[str, Any]) -> Self:
        return cls(Terminals.from_json(description["terminals"]), description["classes"])


def _uncapitalized(words: Sequence[str], known: Container[str]) -> list[str]:
    """Lower-case a known first word: otherwise The, In and He make up a class of their own."""
    first = next((i for i, word in enumerate(words) if word[:1].isalnum()), None)
    return [word.lower() if i == first and word.lower() in known else word for i, word in enumerate(words)]


def _smooth_by_spelling(neighbours: torch.Tensor, terminals: Terminals) -> torch.Tensor:
    """Give each spelling class the neighbours of its words, and lend them to its rare words."""
    words, spellings = neighbours[:, : len(terminals.words)], torch.tensor(terminals.word_classes)
    pooled = torch.zeros_like(neighbours[:, len(terminals.words) :])
    pooled.index_add_(1, spellings, normalize(words, p=1, dim=-1))
    for child, parent in reversed(list(enumerate(terminals.class_parents))[1:]):
        pooled[:, parent] += pooled[:, child]
    pooled = _SPELLING_WEIGHT * normalize(pooled, p=1, dim=-1)
    return torch.cat([words + pooled[:, spellings], pooled], dim=1)
