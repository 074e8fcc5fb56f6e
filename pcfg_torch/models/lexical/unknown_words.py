"""Word classes for unseen words, learned from the training words alone: no language is assumed.

A word's classes form a path from general to specific: any word, its shape, then its shape with ever longer
endings (Brants 2000). An ending becomes a class once enough rare training words share it.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

RARE_COUNT = 10  # words seen at most this often stand in for unseen ones
LONGEST_ENDING = 4
WORDS_PER_CLASS = 3


@lru_cache(maxsize=1 << 14)
def _kind(character: str) -> str:
    if character.isupper() or character.islower():
        return "A" if character.isupper() else "a"
    if character.isalpha():  # a script without case goes by its name: CJK, HIRAGANA, ARABIC
        return unicodedata.name(character, "letter").replace("-", " ").split()[0].lower()
    if character.isnumeric():
        return "0"
    category = unicodedata.category(character)
    return "-" if category == "Pd" else "" if category.startswith("M") else "."


def word_shape(word: str, initial: bool = False) -> str:
    """The kinds of characters in a word, such as `Aa`, `a-0` or `cjk`. A capital that only opens the
    sentence (`initial`) says less than one inside it, and reads `Ia`."""
    kinds = [kind for kind in map(_kind, word) if kind] or ["."]
    shape = kinds[0] + "".join(sorted(set(kinds) - {kinds[0]}, reverse=True))
    return "I" + shape[1:] if initial and shape.startswith("Aa") else shape


def _class_path(word: str, initial: bool) -> list[str]:
    shape = word_shape(word, initial)
    plain = "".join("0" if character.isdigit() else character for character in word.lower())
    endings = [plain[-length:] for length in range(1, min(LONGEST_ENDING, len(plain)) + 1)]
    return ["<unk>", f"<unk:{shape}>", *(f"<unk:{shape}:{ending}>" for ending in endings)]


def _first_word(words: Sequence[str]) -> int:
    """The position of the first word after any opening quotes and brackets."""
    return next((i for i, word in enumerate(words) if word[:1].isalnum()), 0)


class Terminals:
    """The terminals of a grammar: the training words, then the classes of all other words.

    `counts` holds each training word's frequency, and `initial` the words seen only at a sentence's start.
    A word seen fewer than `min_count` times is always read as its class. Without `classes` there is only `<unk>`,
    and no word is read in lower case.
    """

    def __init__(
        self, counts: dict[str, int], initial: Iterable[str] = (), min_count: int = 1, classes: bool = True
    ) -> None:
        self.counts, self.initial, self.min_count = counts, set(initial), min_count
        self.has_classes = classes
        self.words = [word for word in counts if counts[word] >= min_count]
        self._words = {word: index for index, word in enumerate(self.words)}
        paths = [_class_path(word, word in self.initial) for word in counts if counts[word] <= RARE_COUNT]
        sizes = Counter(name for path in paths for name in path)
        self._classes = {"<unk>": 0}
        self.class_parents = [0]  # a parent comes before its children
        for path in paths if classes else ():
            for parent, name in pairwise(path):
                if name not in self._classes and sizes[name] >= WORDS_PER_CLASS:
                    self._classes[name] = len(self._classes)
                    self.class_parents.append(self._classes[parent])
        self.word_classes = [self._class_of(word, word in self.initial) for word in self.words]
        self.names = [*self.words, *self._classes]

    @classmethod
    def count(
        cls, sentences: Iterable[Sequence[str]], min_count: int = 1, classes: bool = True
    ) -> "Terminals":
        counts: Counter[str] = Counter()
        first: Counter[str] = Counter()
        for words in sentences:
            counts.update(words)
            first[words[_first_word(words)]] += 1
        initial = [word for word in first if first[word] == counts[word]]
        return cls(dict(counts.most_common()), initial, min_count, classes)

    def to_json(self) -> dict[str, Any]:
        return {
            "counts": list(self.counts.items()),
            "initial": sorted(self.initial),
            "min_count": self.min_count,
            **({} if self.has_classes else {"classes": False}),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Terminals":
        return cls(dict(data["counts"]), data["initial"], data["min_count"], data.get("classes", True))

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, words: Sequence[str]) -> list[int]:
        """The terminal that each word of a sentence is read as."""
        first, known = _first_word(words), self._words
        return [known[w] if w in known else self._terminal(w, i == first) for i, w in enumerate(words)]

    def _terminal(self, word: str, initial: bool) -> int:
        if initial and self.has_classes and word.lower() in self._words:
            return self._words[word.lower()]
        return len(self._words) + self._class_of(word, initial)

    def _class_of(self, word: str, initial: bool) -> int:
        return next(
            self._classes[name] for name in reversed(_class_path(word, initial)) if name in self._classes
        )
