"""Penn brackets whose leaves hold more than a word: a lemma, or brackets of their own."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pcfg_torch.corpus.escapes import escape, split_tokens
from pcfg_torch.corpus.formats.brackets import ATOM, read_brackets, tree_lines
from pcfg_torch.corpus.formats.file import File, Items, Sample, are_lemmas, most

_INNERMOST = re.compile(r"\((?![^()\s]++ \))([^()]*+)\)")
_LEAF = re.compile(rf"\((?!(?:ID|CODE)\s)({ATOM})\s++({ATOM})(?:\s++({ATOM}))?\s*+\)")
_is_empty = re.compile(r"\*(?!\*+$)(?!-\*$).*|0").fullmatch


@lru_cache(maxsize=1)  # each dialect asks in turn
def innermost(sample: Sample) -> list[list[str]]:
    """The tokens of each bracket that holds no other, but for empty rules such as ``(Det )``."""
    return [split_tokens(inside) for inside in _INNERMOST.findall(" ".join(tree_lines(sample))[:1000])]


def _spelt_leaves(sample: Sample) -> list[list[str]]:
    return [
        leaf[1:]
        for leaf in innermost(sample)
        if leaf[1:] and leaf[0] not in ("ID", "CODE") and not _is_empty(leaf[1])
    ]


def _empty(label: str, word: str) -> str:
    return f"({label} (-NONE- {word}))"


def _pairs(sample: Sample, dashed: bool) -> list[Sequence[str]]:
    """The leaves as words and lemmas, if nearly all have that shape."""
    found = _spelt_leaves(sample)
    pairs = [
        _split_at_dash(leaf[0]) if dashed else (*leaf, "")[:2] for leaf in found if dashed or len(leaf) < 3
    ]
    pairs = [pair for pair in pairs if pair[1]]
    return list(pairs) if len(pairs) > 1 and len(pairs) >= 0.9 * len(found) else []


def has_lemmas(sample: Sample, dashed: bool = False) -> bool:
    """``(ncfp000 nutrias nutria)``, as in CESS and AnCora, or ``(NS-N Otrar-otur)``, as in the Icelandic corpus.

    Two words may start alike by chance, so there must be many such, or a mark that is its own lemma.
    """
    pairs = _pairs(sample, dashed)
    has_mark = any(word == lemma and word in ".,-" for word, lemma in pairs)
    return are_lemmas(pairs) and (has_mark or len({word for word, _ in pairs if not word.isupper()}) > 9)


def possible_lemmas(sample: Sample) -> str | None:
    """The format that the leaves would have, were there more evidence."""
    for name, dashed in (("lemmas", False), ("dashed-lemmas", True)):
        if are_lemmas([pair for pair in _pairs(sample, dashed) if pair[0][1:].islower()]):
            return name
    return None


def read_lemmas(file: File) -> Items:
    def word_alone(leaf: re.Match[str]) -> str:
        tag, word, lemma = leaf.groups()
        return _empty(tag, word) if not lemma and word[0] == "*" else f"({tag} {word})"

    return read_brackets(file.rewritten(lambda line: _LEAF.sub(word_alone, line)))


def _split_at_dash(leaf: str) -> tuple[str, str]:
    """Of several dashes, the one after which the word starts again, and else the one nearest the middle."""
    dashes = [index for index in range(1, len(leaf) - 1) if leaf[index] == "-"]
    if not dashes:
        return leaf, ""
    at = min(
        dashes, key=lambda index: (leaf[index + 1].lower() != leaf[0].lower(), abs(2 * index + 1 - len(leaf)))
    )
    return leaf[:at], leaf[at + 1 :]


def read_dashed_lemmas(file: File) -> Items:
    def word_alone(leaf: re.Match[str]) -> str:
        tag, word, more = leaf.groups()
        if more:
            return leaf[0]
        return _empty(tag, word) if _is_empty(word) else f"({tag} {_split_at_dash(word)[0]})"

    return read_brackets(file.rewritten(lambda line: _LEAF.sub(word_alone, line)))


def has_bracketed_words(sample: Sample) -> bool:
    """``(NN (tepi sungai))``, as in the Indonesian treebank."""
    leaves = innermost(sample)
    return len(leaves) > 1 and most(leaves, lambda leaf: len(leaf) == 1 and re.search(r"\w", leaf[0]), 0.4)


def read_bracketed_words(file: File) -> Items:
    def unwrapped(leaf: re.Match[str]) -> str:
        label, word = leaf[1], " ".join(split_tokens(leaf[2] or leaf[3]))
        is_empty = _is_empty(word) and (word != "0" or label not in ("CD", "NUM"))
        spelt = f"(-NONE- {escape(word)})" if is_empty else escape(word)
        return f"({label} {spelt})" if label else spelt if is_empty else leaf[0]

    leaf = re.compile(rf"\(({ATOM})\s*+\(([^()]++)\)\s*+\)|\(([^()]++)\)")
    return read_brackets(file.rewritten(lambda line: leaf.sub(unwrapped, line)))
