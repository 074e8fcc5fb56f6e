"""How grammar files spell symbols, words and weights."""

import json
import math
import re
from decimal import Decimal
from typing import NamedTuple

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import Word

_NAME = r"""[^\s'"‘’“”|\[\]#\\\x00-\x1f\x7f\ufeff\ud800-\udfff]+"""
SYMBOL = rf"(?:@{_NAME}(?:\|{_NAME})*|{_NAME})"  # Binarized treebanks have symbols such as @NP|DT.
ESCAPED = r'[$@]"(?:[^"\\]|\\.)*"'
_DIGITS = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
NUMBER = rf"{_DIGITS}(?:[eE][-+]?[0-9]+|/{_DIGITS})?"
NUMERIC = r"[-+−]?[.,]?[0-9][-+0-9.,/eE%]*"  # Meant as a weight, though it may not be one.
ARROW = r"(?:(?:--?|[–—−]|==?)>|::?=|[→⟶⇒➔\uf0ae\uf0e0])"  # The last two are Word's arrows.
EMPTY = frozenset(["ε", "ϵ", "ɛ", "λ", "Λ", "∅", "Ø", "eps", "epsilon", "EPSILON", "<epsilon>", "<empty>"])

_WEIGHT = re.compile(rf"\s*(({_DIGITS})(?:[eE][-+]?[0-9]+)?)\s*(?:/\s*({_DIGITS})|(%))?\s*")
_BARE_SYMBOL = re.compile(rf"(?!%|->){SYMBOL}")
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    spaced: bool = False  # whether a space follows

    def error(self, message: str) -> InputError:
        return InputError(message, line=self.line)


def read_item(token: Token) -> str | Word:
    if token.kind == "weight":
        raise token.error(f"the weight {token.text} belongs at the end of its rule, outside any brackets")
    if token.kind == "word" and len(token.text) == 2:
        raise token.error(f"{token.text} is an empty word; that symbol is written {format_item(token.text)}")
    if token.kind == "escaped":
        return read_escaped(token.text, token.line)
    return Word(token.text[1:-1]) if token.kind == "word" else token.text


def describe_stray(character: str) -> str:
    if character in "'\"":
        return f"a quote ({character}) is not closed"
    if character in "‘’“”":
        return f"words take straight quotes (' or \"), not {character}"
    return f'unexpected {character!r}; a weight looks like [0.5], and an unusual symbol like @"NP[sg]"'


def read_weight(text: str, line: int | None) -> float:
    """A decimal, a fraction or a percentage."""
    number = _WEIGHT.fullmatch(text)
    divisor = 0 if not number else 100 if number[4] else float(number[3] or 1)
    if not number or not divisor:
        remedy = "write a probability, not its logarithm, with a decimal point, as in 0.25, 1e-05 or 1/3"
        raise InputError(f"{text.strip()[:40]!r} is not a weight; {remedy}", line=line)
    weight = float(number[1]) / divisor
    if not weight < math.inf or (weight == 0 and float(number[2]) != 0):
        raise InputError(f"the weight {text[:40]} is outside the range of a float64", line=line)
    return weight


def read_escaped(text: str, line: int) -> str | Word:
    """`@` and a JSON string is a symbol; `$` and one is a word."""
    try:
        name = json.loads(text[1:])
    except json.JSONDecodeError as error:
        raise InputError(f"{text} is not a JSON string: {error.msg}", line=line) from None
    return Word(name) if text[0] == "$" else name


def format_item(item: str | Word) -> str:
    """A symbol or word as a grammar file spells it: in NLTK's own form wherever there is one."""
    if isinstance(item, str):
        bare = _BARE_SYMBOL.fullmatch(item) and not _UNWRITABLE.search(item)
        return item if bare else "@" + _escape(item)
    quotes = [quote for quote in "'\"" if quote not in item.text]
    if item.text and quotes and not _UNWRITABLE.search(item.text):
        return quotes[0] + item.text + quotes[0]
    return "$" + _escape(item.text)


def format_weight(weight: float) -> str:
    # NLTK reads no exponents, so they are kept for weights that would otherwise fill a line with zeros.
    return f"{Decimal(repr(abs(weight))):f}" if 1e-20 <= weight < 1e20 else repr(abs(weight))


def _escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=bool(_UNWRITABLE.search(text)))
