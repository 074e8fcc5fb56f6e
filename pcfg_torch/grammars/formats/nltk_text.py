"""NLTK's `.cfg` and `.pcfg` text, extended so that every grammar survives: `NP -> 'the' N [0.5] | N [0.5]`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.items import ESCAPED, SYMBOL, format_item, read_escaped, read_weight
from pcfg_torch.grammars.formats.source import DIRECTIVES, Source, Written
from pcfg_torch.grammars.grammar import Grammar, Word

_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<end>\#.*|\Z) | (?P<continued>\\\s*\Z) | (?P<bar>\|) | (?P<weight>\[[^\[\]]*\])
        | (?P<word>"[^"]*"|'[^']*') | (?P<escaped>{ESCAPED}) | (?P<symbol>{SYMBOL}) | (?P<stray>.)
    )""",
    re.VERBOSE,
)
_WEIGHT_IN_COMMENT = re.compile(r"#\s*[\d.]+$")


class _Token(NamedTuple):
    kind: str
    text: str
    line: int

    def error(self, message: str) -> InputError:
        return InputError(message, line=self.line)


def read(source: Source) -> Grammar:
    written: list[Written] = []
    for tokens in _statements(source.lines):
        if tokens[0].text.startswith("%"):
            start = _start_directive(tokens)
            source.start = start.line, start.text
        else:
            written += _alternatives(tokens)
    commented = (_WEIGHT_IN_COMMENT.search(text) for _, text in source.content)
    if written and all(rule.weight is None for rule in written) and all(commented):
        source.doubt(written[0].line, "numbers after # are comments; a weight looks like [0.5]")
    return source.grammar(written)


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
                raise tokens[-1].error(describe_stray(match[kind]))
        if tokens and kind == "end":
            yield tokens
            tokens = []
    if tokens:
        yield tokens


def describe_stray(character: str) -> str:
    if character in "'\"":
        return f"a quote ({character}) is not closed"
    if character in "‘’“”":
        return f"words take straight quotes (' or \"), not {character}"
    return f'unexpected {character!r}; a weight looks like [0.5], and an unusual symbol like @"NP[sg]"'


def _start_directive(tokens: Sequence[_Token]) -> _Token:
    *directive, last = tokens
    if "".join(token.text for token in directive) != "%start" or not isinstance(name := _item(last), str):
        raise last.error(DIRECTIVES)
    return last._replace(text=name)


def _alternatives(tokens: Sequence[_Token]) -> Iterator[Written]:
    """The rules of `parent -> ... | ...`."""
    parent, body = _split_at_arrow(tokens)
    children: list[str | Word] = []
    weight = None
    line = tokens[0].line
    for token in [*body, _Token("bar", "|", tokens[-1].line)]:
        if token.kind == "bar":
            yield Written(parent, tuple(children), weight, line)
            children, weight = [], None
        elif token.text == "->":
            raise token.error("a second ->; give each rule its own line")
        elif token.kind == "weight" and weight is not None:
            raise token.error("a rule has two weights; separate alternatives with |")
        elif token.kind == "weight":
            weight = read_weight(token.text[1:-1], token.line)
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
            raise token.error(
                f"{token.text} is an empty word; that symbol is written {format_item(token.text)}"
            )
        return Word(token.text[1:-1])
    if token.kind == "escaped":
        return read_escaped(token.text, token.line)
    raise token.error(f"expected a symbol, but found {token.text}")
