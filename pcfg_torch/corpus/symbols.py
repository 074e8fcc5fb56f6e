"""The names of a transformed tree's symbols, from which the treebank's own labels can be read back.

    NP~base^S^VP    an NP with the mark `base`, whose parent is an S and whose grandparent is a VP
    S+VP            a collapsed unary chain, from the top down
    @NP^S|JJ|NN     part of an NP^S, made by binarization, with the siblings that it remembers

Those five signs, and `%`, are percent-encoded where a treebank's label holds them: `ADVP%7CPRT`.
NLTK's `NP^<S>` and `NP|<JJ-NN>` are read back too.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

_ESCAPES = {ord(sign): f"%{ord(sign):02X}" for sign in "%~^+@|"}
_ANNOTATION = re.compile("[~^]")


def annotated(label: str, marks: Iterable[str] = (), ancestors: Iterable[str] = ()) -> str:
    return marked(label.translate(_ESCAPES), marks) + _joined("^", ancestors)


def marked(symbol: str, marks: Iterable[str]) -> str:
    return symbol + _joined("~", marks)


def chained(top: str, below: str) -> str:
    return f"{top}+{below}"


def intermediate(symbol: str, remembered: Iterable[str]) -> str:
    return "@" + symbol + _joined("|", remembered)


def is_intermediate(symbol: str) -> bool:
    return symbol.startswith("@") or "|<" in symbol


def remembered_by(symbol: str) -> list[str]:
    """What `intermediate` was told to remember."""
    return [unquote(part) for part in symbol.split("|")[1:]]


@lru_cache(maxsize=1 << 16)
def labels_of(symbol: str) -> tuple[str, ...]:
    """The treebank labels that a symbol stands for, from the top down; none for an intermediate symbol."""
    if is_intermediate(symbol):
        return ()
    links = re.sub(r"\^<[^<>]*>$", "", symbol).split("+")
    return tuple(unquote(_ANNOTATION.split(link, maxsplit=1)[0]) for link in links)


def _joined(sign: str, parts: Iterable[str]) -> str:
    return "".join(sign + part.translate(_ESCAPES) for part in parts)
