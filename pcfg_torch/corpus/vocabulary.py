"""Numbering words or tags."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from pcfg_torch.errors import InputError

UNKNOWN = "<unk>"


class Vocabulary:
    """Tokens numbered from 0. ``Vocabulary(v.tokens, v.unknown)`` rebuilds ``v``, so both store as JSON.

    Unseen tokens take the number of ``unknown``, which comes first unless it is among the tokens. With
    ``unknown=None`` the vocabulary is closed, and an unseen token is an error.
    """

    def __init__(self, tokens: Iterable[str], unknown: str | None = UNKNOWN) -> None:
        distinct = dict.fromkeys(tokens)
        self.tokens = tuple(distinct) if unknown is None or unknown in distinct else (unknown, *distinct)
        self.unknown = unknown
        self._numbers = {token: number for number, token in enumerate(self.tokens)}

    @classmethod
    def build(
        cls,
        sequences: Iterable[Iterable[str]],
        min_count: int = 1,
        max_size: int | None = None,
        unknown: str | None = UNKNOWN,
    ) -> "Vocabulary":
        """The ``max_size`` commonest tokens seen ``min_count`` times or more; ties go alphabetically."""
        counts = Counter(chain.from_iterable(sequences))
        frequent = [token for token, count in counts.items() if count >= min_count and token != unknown]
        return cls(sorted(frequent, key=lambda token: (-counts[token], token))[:max_size], unknown)

    def index(self, token: str) -> int:
        if (number := self._numbers.get(token)) is not None:
            return number
        if self.unknown is None:
            raise InputError(f"{token!r} is not in the vocabulary")
        return self._numbers[self.unknown]

    def encode(self, tokens: Iterable[str]) -> list[int]:
        if self.unknown is None:
            return list(map(self.index, tokens))
        return list(map(self._numbers.get, tokens, repeat(self._numbers[self.unknown])))

    def decode(self, numbers: Iterable[int]) -> list[str]:
        return [self.tokens[number] for number in numbers]

    def __len__(self) -> int:
        return len(self.tokens)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tokens)

    def __contains__(self, token: object) -> bool:
        return token in self._numbers

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.tokens, self.unknown) == (other.tokens, other.unknown)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} tokens>"
