"""Read and write grammars in NLTK's `.cfg` and `.pcfg` text, extended so that every grammar survives."""

import io
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from pcfg_torch.corpus.sources import display_name, read_lines
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.checks import GrammarWarning, doubts
from pcfg_torch.grammars.grammar import Grammar, Rule, Word

_NAME = r"""[^\s'"‘’“”|\[\]#\\\x00-\x1f\x7f\ufeff\ud800-\udfff]+"""
_SYMBOL = rf"(?:@{_NAME}(?:\|{_NAME})*|{_NAME})"  # Binarized treebanks have symbols such as @NP|DT.
_JSON = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<end>\#.*|\Z) | (?P<continued>\\\s*\Z) | (?P<bar>\|) | (?P<weight>\[[^\[\]]*\])
        | (?P<word>"[^"]*"|'[^']*') | (?P<escaped>[$@]{_JSON}) | (?P<symbol>{_SYMBOL}) | (?P<stray>.)
    )""",
    re.VERBOSE,
)
_BARE_SYMBOL = re.compile(rf"(?!%|->){_SYMBOL}")
_NUMBER = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NO_EMPTY_RULES = "empty rules are not supported; write each rule that uses it with and without it"


class _Token(NamedTuple):
    kind: str
    text: str
    line: int

    def error(self, message: str) -> InputError:
        return InputError(message, line=self.line)


def read_grammar(path: str | Path, encoding: str = "utf-8") -> Grammar:
    """The grammar in a file. Mistakes raise `InputError`; what is only doubtful gets a `GrammarWarning`."""
    return _parse_lines(read_lines(path, encoding), display_name(path))


def parse_grammar(text: str) -> Grammar:
    """Like `read_grammar`, for the text of a file."""
    return _parse_lines(io.StringIO(text, newline=None), "grammar")


def _parse_lines(lines: Iterable[str], file: str) -> Grammar:
    start: _Token | None = None
    rules: list[Rule] = []
    weighted = False
    try:
        for tokens in _statements(lines):
            if tokens[0].text.startswith("%"):
                start = _start_directive(tokens)
            else:
                rules += _alternatives(tokens)
                weighted = weighted or any(token.kind == "weight" for token in tokens)
    except InputError as error:
        raise InputError(error.reason, file, error.line) from None
    if not rules:
        raise InputError("there are no rules; a rule looks like S -> NP VP [1.0]", file)
    if start and all(rule.parent != start.text for rule in rules):
        raise InputError(f"the start symbol {format_item(start.text)} has no rules", file, start.line)

    grammar = Grammar(start.text if start else rules[0].parent, rules)
    for line, doubt in doubts(grammar, weighted, format_item):
        warnings.warn(f"{file}, line {line}: {doubt}", GrammarWarning, stacklevel=3)
    # Without weights a grammar is a set of rules, and its score counts distinct parses.
    return grammar if weighted else Grammar(grammar.start, dict.fromkeys(rules))


def _statements(lines: Iterable[str]) -> Iterator[list[_Token]]:
    """The tokens of each rule or directive, with continued lines joined."""
    tokens: list[_Token] = []
    for number, line in enumerate(lines, 1):
        for match in _TOKEN.finditer(line):
            kind = str(match.lastgroup)
            if kind in ("end", "continued"):
                break
            tokens.append(_Token(kind, match[kind], number))
            if kind == "stray":
                raise tokens[-1].error(_describe_stray(match[kind]))
        if tokens and kind == "end":
            yield tokens
            tokens = []
    if tokens:
        yield tokens


def _describe_stray(character: str) -> str:
    if character == "\0":
        return "this is not text, or it is UTF-16; name the file's encoding with --encoding"
    if character in "'\"":
        return f"a quote ({character}) is not closed"
    if character in "‘’“”":
        return f"words take straight quotes (' or \"), not {character}"
    return f'unexpected {character!r}; a weight looks like [0.5], and an unusual symbol like @"NP[sg]"'


def _start_directive(tokens: Sequence[_Token]) -> _Token:
    *directive, last = tokens
    if "".join(token.text for token in directive) != "%start" or not isinstance(name := _item(last), str):
        raise last.error("the only directive is %start and one symbol; comments begin with #")
    return last._replace(text=name)


def _alternatives(tokens: Sequence[_Token]) -> Iterator[Rule]:
    """The rules of `parent -> ... | ...`."""
    parent, body = _split_at_arrow(tokens)
    children: list[str | Word] = []
    weight = None
    line = tokens[0].line
    for token in [*body, _Token("bar", "|", tokens[-1].line)]:
        if token.kind == "bar":
            if not children:
                raise token.error(f"{format_item(parent)} has an empty rule: {_NO_EMPTY_RULES}")
            yield Rule(parent, tuple(children), 1.0 if weight is None else weight, line)
            children, weight = [], None
        elif token.text == "->":
            raise token.error("a second ->; give each rule its own line")
        elif token.kind == "weight" and weight is not None:
            raise token.error("a rule has two weights; separate alternatives with |")
        elif token.kind == "weight":
            weight = _weight(token)
        else:
            children.append(_item(token))
            line = token.line


def _split_at_arrow(tokens: Sequence[_Token]) -> tuple[str, list[_Token]]:
    """The parent and what follows the arrow, which may touch its neighbours, as in `S->NP VP`."""
    first, *body = tokens
    touching = None
    if body and body[0].text.startswith("->"):
        touching = body.pop(0).text[2:]
    elif first.kind == "symbol" and "->" in first.text[1:]:
        name, _, touching = first.text.partition("->")
        first = first._replace(text=name)
    if touching is None or first.text in ("", "->") or not isinstance(parent := _item(first), str):
        found = " ".join(token.text for token in tokens)[:60]
        raise first.error(f"expected one symbol and ->, as in S -> NP VP, but found: {found}")
    return parent, [_Token("symbol", touching, first.line), *body] if touching else body


def _item(token: _Token) -> str | Word:
    if token.kind == "symbol":
        return token.text
    if token.kind == "word":
        if len(token.text) == 2:
            hint = f"The symbol {token.text} is written {format_item(token.text)}"
            raise token.error(f"{token.text} is an empty word, and {_NO_EMPTY_RULES}. {hint}")
        return Word(token.text[1:-1])
    if token.kind == "escaped":
        try:
            text = json.loads(token.text[1:])
        except json.JSONDecodeError as error:
            raise token.error(f"{token.text} is not a JSON string: {error.msg}") from None
        return Word(text) if token.text[0] == "$" else text
    raise token.error(f"expected a symbol, but found {token.text}")


def _weight(token: _Token) -> float:
    number = _NUMBER.fullmatch(token.text[1:-1])
    if not number:
        raise token.error(
            f"{token.text} is not a weight; write a probability, not its logarithm, as in [0.25] or [1e-05]",
        )
    weight = float(number[0])
    if weight == math.inf or (weight == 0 and float(number[1]) != 0):
        raise token.error(f"the weight {token.text} is outside the range of a float64")
    return weight


def format_grammar(grammar: Grammar) -> str:
    """Text that reads back as the same grammar, to the last bit of every weight: one rule a line."""
    items: list[str | Word] = [*grammar.symbols, *map(Word, grammar.words)]
    names = {item: format_item(item) for item in items}
    lines = [f"%start {names[grammar.start]}\n"]
    for rule in grammar.rules:
        weight = "" if grammar.is_unweighted else f" [{_format_weight(rule.weight)}]"
        lines.append(f"{names[rule.parent]} -> {' '.join(names[c] for c in rule.children)}{weight}\n")
    return "".join(lines)


def format_item(item: str | Word) -> str:
    """A symbol or word as a grammar file spells it: in NLTK's own form wherever there is one."""
    if isinstance(item, str):
        bare = _BARE_SYMBOL.fullmatch(item) and not _UNWRITABLE.search(item)
        return item if bare else "@" + _escape(item)
    quotes = [quote for quote in "'\"" if quote not in item.text]
    if item.text and quotes and not _UNWRITABLE.search(item.text):
        return quotes[0] + item.text + quotes[0]
    return "$" + _escape(item.text)


def _escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=bool(_UNWRITABLE.search(text)))


def _format_weight(weight: float) -> str:
    # NLTK reads no exponents, so they are kept for weights that would otherwise fill a line with zeros.
    return f"{Decimal(repr(abs(weight))):f}" if 1e-20 <= weight < 1e20 else repr(abs(weight))
