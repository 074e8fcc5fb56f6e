"""Grammars as people write them: any arrow, words with or without quotes, `ε`, `N'`, `(0.75)`, `(Det)`, BNF."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats import patterns
from pcfg_torch.grammars.formats.bare_names import NOTHING, find_words, other_meaning, symbol_meaning
from pcfg_torch.grammars.formats.items import ARROW, EMPTY, ESCAPED, NUMBER, Token, read_escaped, read_weight
from pcfg_torch.grammars.formats.source import DIRECTIVES, Source, Written, customary_start
from pcfg_torch.grammars.grammar import Grammar, Word

_HEAD = re.compile(
    rf"""(?: (?:\(?\d+[a-z]?\)|\d+[a-z]?\.)\s+ | \[?(?P<weight>{NUMBER})\]?\s+ )?  # a numbering, or a weight
    (?P<parent> (?=@){ESCAPED} | <[^<>]+> | \w+\[[^\]]*\] | [^\s'"‘“|]\S{{0,200}}? )
    \s* (?P<arrow>{ARROW}) (?P<body>.*)""",
    re.VERBOSE,
)
_NUMBER = re.compile(f"{NUMBER}%?")
_NUMBER_OR_RANGE = re.compile(r"\d[.,/]\d|\.\.")
_LETTER = re.compile(r"[A-Z]['’′]*")


class _Statement(NamedTuple):
    parent: str
    weight: str | None  # written before the rule
    arrow: str
    body: list[tuple[int, str]]  # numbered lines


def notation_in(grammar: Grammar) -> tuple[int | None, str] | None:
    """The first symbol, with its line, that has no rules because it is really a textbook's mark."""
    symbols = grammar.by_parent
    for rule in grammar.rules:
        for name, after in zip(rule.children, (*rule.children[1:], None), strict=False):
            if isinstance(name, Word) or name in symbols:
                continue
            # Treebanks' tags are symbols, and so are numbers if they all are.
            is_tag = name in (*",.:()$", "``") or (name.isdigit() and grammar.start.isdigit())
            is_mark = not is_tag and symbol_meaning(name, len(rule.children) == 1)
            if is_mark or f"{name}-" in symbols or (name == "(" and isinstance(after, Word)):
                return rule.line, name
    return None


def read(source: Source) -> Grammar:
    statements = list(_statements(source))
    parents = Counter(statement.parent for statement in statements)
    quotes = source.quoted_lines > 0
    bodies = [
        [token for line, text in statement.body for token in patterns.tokenize(text, line, parents, quotes)]
        for statement in statements
    ]
    for mark in ";.":
        if len(bodies) > 1 and all(b and b[-1].kind == "name" and b[-1].text.endswith(mark) for b in bodies):
            for body in bodies:
                body[-1:] = [body[-1]._replace(text=body[-1].text[:-1])] * (body[-1].text != mark)
    if unspaced := not quotes and _is_unspaced(bodies, parents):
        source.doubts.append((statements[0].body[0][0], "no rule has spaces, so each character is an item"))
        bodies = [list(_characters(body, parents)) for body in bodies]

    alternatives = []
    for statement, body in zip(statements, bodies, strict=True):
        if _is_word_list(body, parents):
            body = patterns.bars_for_commas(body)
        has_siblings = parents[statement.parent] > 1 or any(token.kind == "bar" for token in body)
        body = patterns.pair_brackets(body, quotes, has_siblings)
        alternatives += [(statement, each) for each in patterns.split_at_bars(body)]
    if not unspaced:
        _mark_final_weights([tokens for _, tokens in alternatives], parents, quotes)
    _refuse_mixtures(alternatives)
    _refuse_other_brackets(source, [tokens for _, tokens in alternatives], parents)

    expander = patterns.Expander(ebnf=any(statement.arrow.endswith("=") for statement in statements))
    written = [
        rule for statement, tokens in alternatives for rule in _rules(statement, tokens, expander, parents)
    ]
    weighted = any(rule.weight is not None for rule in written)
    for name, choices in expander.repeats.items():
        if name not in parents:
            written += [Written(name, each, 1 / len(choices) if weighted else None, None) for each in choices]
    names = {child for rule in written for child in rule.children if isinstance(child, str)}
    if not quotes:  # BNF's symbols are known by their brackets
        names = {name for name in names if re.fullmatch("<.+>", name) and statements[0].parent[:1] == "<"}
    elif not any(parent[:1].islower() for parent in parents):  # As in E -> E '+' T | id
        names = {name for name in names if not name[:1].islower()}
    written = find_words(source, written, names, typed=True)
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
        elif statement and (text[0] in "|∣" or text == ";" or before.endswith(("\\", "|", statement.arrow))):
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


def _is_unspaced(bodies: Sequence[list[Token]], parents: Collection[str]) -> bool:
    """Whether rules look like `S -> aSb | ab`. Then all must."""
    names = (token for body in bodies for token in body if token.kind == "name" and token.text not in parents)
    runs = [token for token in names if any(letter in parents for letter in _LETTER.findall(token.text))]
    if not (runs and all(map(_LETTER.fullmatch, parents))):
        return False
    pairs = (pair for body in bodies for pair in pairwise(body))
    spaced = any(a.spaced and not {a.kind, b.kind} & {"bar", "weight"} for a, b in pairs)
    for run in runs if spaced else ():
        if not (run.text.istitle() or other_meaning(run.text, alone=True)):
            raise run.error(f"{run.text[:40]} holds a symbol; put spaces between all items, or quote words")
    return not spaced


def _characters(body: Sequence[Token], parents: Collection[str]) -> Iterator[Token]:
    for token in body:
        is_mark = other_meaning(token.text, alone=True) == NOTHING or _NUMBER_OR_RANGE.search(token.text)
        if is_mark or token.kind in ("bar", "weight", "escaped") or token.text in parents:
            yield token
        else:
            parts = re.findall(rf"{_LETTER.pattern}|.", token.text)
            yield from (Token("name", each, token.line) for each in parts)


def _is_word_list(body: Sequence[Token], parents: Collection[str]) -> bool:
    """Whether it looks like `N -> dog, cat`."""
    commas = all(token.text.endswith(",") and len(token.text) > 1 for token in body[:-1])
    return commas and len(body) > 1 and not any(token.text.rstrip(",") in parents for token in body)


def _mark_final_weights(alternatives: Sequence[list[Token]], parents: Collection[str], quotes: bool) -> None:
    """Bare numbers are weights if every alternative ends in one, or most end in a fraction: `NP -> Det N 0.6`."""
    ending = [
        tokens
        for tokens in alternatives
        if len(tokens) > 1 and tokens[-1].kind == "name" and _NUMBER.fullmatch(tokens[-1].text)
        if tokens[-1].text not in parents
    ]
    fractions = sum(not tokens[-1].text.isdigit() for tokens in ending)
    if len(ending) == len(alternatives) or (fractions and 2 * len(ending) > len(alternatives)):
        if ending and not (fractions or quotes):
            raise ending[0][-1].error("all rules end in numbers; write weights as [3], or quote the words")
        marks = {tokens[-2].text for tokens in ending}
        length = 2 if len(marks) == 1 and marks <= {";", ":", ","} else 1
        for tokens in ending:
            tokens[-length:] = [tokens[-1]._replace(kind="weight", text=f"[{tokens[-1].text}]")]


def _refuse_mixtures(alternatives: Sequence[tuple[_Statement, list[Token]]]) -> None:
    """Brackets mean one thing after ::= and another after an arrow, and (1) may be a word beside [0.5]."""
    first: dict[str, tuple[object, str]] = {}
    for statement, tokens in alternatives:
        marks: list[tuple[str, object, str]] = [("arrow", statement.arrow.endswith("="), statement.arrow)]
        marks += [("weight", "before", statement.weight)] if statement.weight else []
        marks += [("weight", token.text[0], token.text) for token in tokens if token.kind == "weight"]
        for kind, style, text in marks:
            if style != first.setdefault(kind, (style, text))[0]:
                cause = f"the {kind} {text} is in another notation than the {kind} {first[kind][1]} above"
                raise InputError(f"{cause}; keep to one", line=statement.body[0][0])


def _refuse_other_brackets(source: Source, bodies: Sequence[list[Token]], parents: Collection[str]) -> None:
    """Elsewhere they hold a rule's children, a class of characters or a symbol's features."""
    bodies = [[token for token in body if token.kind != "weight"] for body in bodies]
    phrases = [body for body in bodies if any(token.text in parents for token in body)]
    enclosed = [b[0] for b in phrases if [t for t in b if t.kind in ("open", "close")] == [b[0], b[-1]]]
    if 2 * sum(first.text != "{" for first in enclosed) > len(phrases):
        source.refuse(enclosed[0].line, "a right side needs no brackets around it", "optional")
    for body in bodies:
        for before, first, inner, last in zip([None, *body], body, body[1:], body[2:], strict=False):
            if (first.kind, inner.kind, last.kind) == ("open", "name", "close"):
                touched = [before.text] if before and before.kind == "name" and not before.spaced else []
                if (touched or first.text == "[") and any(n not in parents for n in (inner.text, *touched)):
                    text = "".join([*touched, first.text, inner.text, last.text])[:40]
                    cause = f"{text} looks like a class of characters or a feature, which must be spelt out"
                    source.refuse(first.line, cause, "an optional part")


def _rules(
    statement: _Statement, tokens: Sequence[Token], expander: patterns.Expander, parents: Collection[str]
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
    is_empty = len(items) == 1 and items[0].kind == "word" and len(items[0].text) == 2
    choices = expander.expand([] if is_empty else items)
    weight = read_weight(weights[0], line) / len(choices) if weights else None
    return [Written(statement.parent, children, weight, line) for children in choices]
