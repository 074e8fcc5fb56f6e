"""NLTK's `.cfg` and `.pcfg` text, extended so that every grammar survives: `NP -> 'the' N [0.5] | N [0.5]`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pcfg_torch.grammars.formats.items import ESCAPED, SYMBOL, Token, describe_stray, read_item, read_weight
from pcfg_torch.grammars.formats.source import DIRECTIVES, Source, Written
from pcfg_torch.grammars.grammar import Grammar, Word

_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<end>\#.*|\Z) | (?P<continued>\\\s*\Z) | (?P<bar>\|) | (?P<weight>\[[^\[\]]*\])
        | (?P<word>"[^"]*"|'[^']*') | (?P<escaped>{ESCAPED}) | (?P<symbol>{SYMBOL}) | (?P<stray>.)
    )""",
    re.VERBOSE,
)


def read(source: Source) -> Grammar:
    written: list[Written] = []
    for tokens in _statements(source.lines):
        if tokens[0].text.startswith("%"):
            raise tokens[0].error(DIRECTIVES)
        written += _alternatives(tokens)
    return source.grammar(written)


def _statements(lines: Iterable[str]) -> Iterator[list[Token]]:
    """The tokens of each rule or directive, with continued lines joined."""
    tokens: list[Token] = []
    for number, line in enumerate(lines, 1):
        for match in _TOKEN.finditer(line):
            kind = str(match.lastgroup)
            if kind in ("end", "continued"):
                break
            tokens.append(Token(kind, match[kind], number))
            if kind == "stray":
                raise tokens[-1].error(describe_stray(match[kind]))
        if tokens and kind == "end":
            yield tokens
            tokens = []
    if tokens:
        yield tokens


def _alternatives(tokens: Sequence[Token]) -> Iterator[Written]:
    """The rules of `parent -> ... | ...`."""
    parent, body = _split_at_arrow(tokens)
    children: list[str | Word] = []
    weight = None
    line = tokens[0].line
    for token in [*body, Token("bar", "|", tokens[-1].line)]:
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
            children.append(read_item(token))
            line = token.line


def _split_at_arrow(tokens: Sequence[Token]) -> tuple[str, list[Token]]:
    """The parent and what follows the arrow, which may touch its neighbours, as in `S->NP VP`."""
    first, *body = tokens
    touching = None
    if body and body[0].text.startswith("->"):
        touching = body.pop(0).text[2:]
    elif first.kind == "symbol" and "->" in first.text[1:]:
        name, _, touching = first.text.partition("->")
        first = first._replace(text=name)
    if touching is None or first.text in ("", "->", "|") or not isinstance(parent := read_item(first), str):
        found = " ".join(token.text for token in tokens)[:60]
        raise first.error(f"expected one symbol and ->, as in S -> NP VP, but found: {found}")
    return parent, [Token("symbol", touching, first.line), *body] if touching else body
