"""Grammars as people write them: any arrow, words with or without quotes, `ε`, `N'`, `(0.75)`, `(Det)`, BNF."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.items import ARROW, EMPTY, ESCAPED, NUMBER, read_escaped, read_weight
from pcfg_torch.grammars.formats.patterns import (
    Expander,
    Token,
    bars_for_commas,
    pair_brackets,
    split_at_bars,
    tokenize,
)
from pcfg_torch.grammars.formats.source import DIRECTIVES, Source, Written, customary_start
from pcfg_torch.grammars.grammar import Grammar, Word

_HEAD = re.compile(
    rf"""(?: (?:\(?\d+[a-z]?\)|\d+[a-z]?\.)\s+ | \[?(?P<weight>{NUMBER})\]?\s+ )?  # a numbering, or a weight
    (?P<parent> (?=@){ESCAPED} | <[^<>]+> | [^\s'"‘“|]\S{{0,200}}? ) \s* (?P<arrow>{ARROW}) (?P<body>.*)""",
    re.VERBOSE,
)
_NUMBER = re.compile(f"{NUMBER}%?")
_LETTER = re.compile(r"[A-Z]['’′]*")


class _Statement(NamedTuple):
    parent: str
    weight: str | None  # written before the rule
    arrow: str
    body: list[tuple[int, str]]  # numbered lines


def recognizes(source: Source) -> bool:
    return True


def notation_in(grammar: Grammar) -> tuple[int | None, str] | None:
    """The first symbol, with its line, that has no rules because it is really a textbook's mark."""
    symbols = grammar.by_parent
    for rule in grammar.rules:
        for name, after in zip(rule.children, (*rule.children[1:], None), strict=False):
            if isinstance(name, Word) or name in symbols:
                continue
            marked = name.strip("(){}*+?;") in symbols or f"{name}-" in symbols
            weight = _NUMBER.fullmatch(name.strip("()<>")) and not name.isdigit()
            if marked or weight or name in EMPTY or (name in ("(", "{") and isinstance(after, Word)):
                return rule.line, name
    return None


def read(source: Source) -> Grammar:
    statements = list(_statements(source))
    parents = Counter(statement.parent for statement in statements)
    quotes = source.quoted_lines > 0
    bodies = [
        [token for line, text in statement.body for token in tokenize(text, line, parents, quotes)]
        for statement in statements
    ]
    for mark in ";.":
        if len(bodies) > 1 and all(b and b[-1].kind == "name" and b[-1].text.endswith(mark) for b in bodies):
            bodies = _without_last_mark(bodies)
    if not quotes and _is_unspaced(bodies, parents):
        source.doubt(statements[0].body[0][0], "no rule has spaces, so each character is a symbol or a word")
        bodies = [list(_characters(body, parents)) for body in bodies]

    alternatives = []
    for statement, body in zip(statements, bodies, strict=True):
        if _is_word_list(body, parents):
            body = bars_for_commas(body)
        has_siblings = parents[statement.parent] > 1 or any(token.kind == "bar" for token in body)
        alternatives += [
            (statement, each) for each in split_at_bars(pair_brackets(body, quotes, has_siblings))
        ]
    _mark_final_weights([tokens for _, tokens in alternatives], parents)

    expander = Expander(ebnf=any(statement.arrow.endswith("=") for statement in statements))
    written = [
        rule for statement, tokens in alternatives for rule in _rules(statement, tokens, expander, parents)
    ]
    weighted = any(rule.weight is not None for rule in written)
    for name, choices in expander.repeats.items():
        if name not in parents:
            written += [Written(name, each, 1 / len(choices) if weighted else None, None) for each in choices]
    if not quotes:
        written = source.find_words(written)
    elif not any(parent[:1].islower() for parent in parents):  # As in E -> E '+' T | id
        names = (child for rule in written for child in rule.children if isinstance(child, str))
        written = source.find_words(written, [name for name in names if not name[:1].islower()])
    relative = any(statement.weight for statement in statements)
    return source.grammar(written, customary_start(written) if relative else None, relative)


def _statements(source: Source) -> Iterator[_Statement]:
    """A rule goes on after a backslash, and in a line that a bar joins to the one before."""
    statement, before = None, ""
    for line, text in source.content:
        head = None if before.endswith("\\") else _HEAD.fullmatch(text.removesuffix("\\"))
        if head and not text.startswith("%"):
            if statement:
                yield statement
            statement = _Statement(_parent(head["parent"], line), head["weight"], head["arrow"], [])
            statement.body.append((line, head["body"]))
        elif statement and (text[0] in "|∣;" or before.endswith(("\\", "|", statement.arrow))):
            statement.body.append((line, text.removesuffix("\\")))
        elif text.startswith("%"):
            raise InputError(DIRECTIVES, line=line)
        else:
            cause = f"expected one symbol and ->, as in S -> NP VP, but found: {text[:60]!r}"
            raise InputError(cause + ("" if statement else "; comments begin with #"), line=line)
        before = text
    if statement:
        yield statement


def _parent(text: str, line: int) -> str:
    if re.fullmatch(ESCAPED, text):
        return str(read_escaped(text, line))
    if "[" in text:
        cause = f'feature grammars are not supported; a plain symbol may be written @"{text[:40]}"'
        raise InputError(cause, line=line)
    return text


def _without_last_mark(bodies: Sequence[list[Token]]) -> list[list[Token]]:
    cut = [body[-1]._replace(text=body[-1].text[:-1]) for body in bodies]
    return [[*body[:-1], *[last] * bool(last.text)] for body, last in zip(bodies, cut, strict=True)]


def _is_unspaced(bodies: Sequence[list[Token]], parents: Collection[str]) -> bool:
    """Whether rules look like `S -> aSb | ab`."""
    if not all(map(_LETTER.fullmatch, parents)):
        return False
    pairs = (pair for body in bodies for pair in pairwise(body))
    if any(a.spaced and not {a.kind, b.kind} & {"bar", "weight"} for a, b in pairs):
        return False
    names = {token.text for body in bodies for token in body if token.kind == "name"}
    return any(set(_LETTER.findall(name)).intersection(parents) for name in names.difference(parents))


def _characters(body: Sequence[Token], parents: Collection[str]) -> Iterator[Token]:
    for token in body:
        if token.kind in ("bar", "weight", "escaped") or token.text in EMPTY or token.text in parents:
            yield token
        else:
            yield from (
                Token("name", each, token.line) for each in re.findall(rf"{_LETTER.pattern}|.", token.text)
            )


def _is_word_list(body: Sequence[Token], parents: Collection[str]) -> bool:
    """Whether it looks like `N -> dog, cat`."""
    commas = all(token.text.endswith(",") and len(token.text) > 1 for token in body[:-1])
    return commas and len(body) > 1 and not any(token.text.rstrip(",") in parents for token in body)


def _mark_final_weights(alternatives: Sequence[list[Token]], parents: Collection[str]) -> None:
    """Bare numbers are weights if every alternative ends in one, or most end in a fraction: `NP -> Det N 0.6`."""
    ending = [
        tokens
        for tokens in alternatives
        if len(tokens) > 1 and tokens[-1].kind == "name" and _NUMBER.fullmatch(tokens[-1].text)
        if tokens[-1].text not in parents
    ]
    fractions = sum(not tokens[-1].text.isdigit() for tokens in ending)
    if len(ending) == len(alternatives) or (fractions and 2 * len(ending) > len(alternatives)):
        marks = {tokens[-2].text for tokens in ending}
        length = 2 if len(marks) == 1 and marks <= {";", ":", ","} else 1
        for tokens in ending:
            tokens[-length:] = [tokens[-1]._replace(kind="weight", text=f"[{tokens[-1].text}]")]


def _rules(
    statement: _Statement, tokens: Sequence[Token], expander: Expander, parents: Collection[str]
) -> list[Written]:
    """The rules that an alternative stands for share its weight evenly."""
    line = tokens[0].line if tokens else statement.body[0][0]
    weights, items, depth = [statement.weight] if statement.weight else [], [], 0
    for token in tokens:
        depth += (token.kind == "open") - (token.kind == "close")
        if token.kind == "weight" and not depth:
            weights.append(token.text[1:-1])
        elif token.kind != "name" or token.text not in EMPTY or token.text in parents:
            items.append(token)
    if len(weights) > 1:
        raise InputError("a rule has two weights; separate alternatives with |", line=line)
    choices = expander.expand(items)
    weight = read_weight(weights[0], line) / len(choices) if weights else None
    return [Written(statement.parent, children, weight, line) for children in choices]
