"""The right-hand sides of textbook rules: their tokens, and the plain rules that optional parts stand for."""

import itertools
import re
from collections.abc import Container, Iterator, Sequence

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats import items
from pcfg_torch.grammars.formats.items import ESCAPED, NUMBER, NUMERIC, Token, describe_stray, format_item
from pcfg_torch.grammars.grammar import Word

Children = tuple[str | Word, ...]

_MOST_EXPANSIONS, _DEEPEST = 10_000, 50
_CLOSING = {"(": ")", "{": "}", "[": "]"}
_COMMON = rf"""
    (?P<end>\#(?!x[0-9A-Fa-f]+\b).*|(?<=\s)//\s+\w.*|\Z) | (?P<bar>[|∣]) | (?P<escaped>{ESCAPED})
    | (?P<weight>\[\s*(?!\d-\d\]|0\d)(?:{NUMERIC}(?:[\s/]+{NUMERIC})?|-?(?:nan|inf))\s*\](?![*+?])
        | \(\s*{NUMERIC}\s*\) | <{NUMBER}> | \{{\d*\.\d+\}})
    | (?P<open>[(\[{{]) | (?P<close>[)\]}}]) | (?P<repeat>(?<=[)\]}}>'"])[*+?])
"""
_WITH_QUOTES = re.compile(
    rf"""\s*(?: {_COMMON} | (?P<word>"[^"]*"|'[^']*'|‘[^‘’]*’|“[^“”]*”)
    | (?P<name><\w[^<>|]*> | [^\s'"‘’“”|∣()\[\]{{}}\#\\]+(?:['’]+[*+?]?)?) | (?P<stray>.) )""",
    re.VERBOSE,
)
_WITHOUT_QUOTES = re.compile(
    rf"\s*(?: {_COMMON} | (?P<name><\w[^<>|]*> | (?:(?!<\w[^<>|]*>)[^\s|∣()\[\]{{}}])+) )", re.VERBOSE
)
_CHUNK = re.compile(r"\s*([^\s#]\S{0,200})(?!\S)")
_ARROW = re.compile(items.ARROW)


def tokenize(text: str, line: int, symbols: Container[str], quotes: bool) -> Iterator[Token]:
    """A symbol that has rules is one token, whatever marks are in its name."""
    pattern, position = _WITH_QUOTES if quotes else _WITHOUT_QUOTES, 0
    while True:
        if (found := _CHUNK.match(text, position)) and found[1] in symbols:
            kind, token = "name", found[1]
        elif (found := pattern.match(text, position)) and found.lastgroup != "end":
            kind, token = str(found.lastgroup), found[str(found.lastgroup)]
        else:
            return
        position = found.end()
        if kind == "stray":
            raise InputError(describe_stray(token), line=line)
        if kind == "word" and re.search(r"""\\[\\nrtux'"]""", token):
            cause = f'a backslash is no escape in {token[:40]}; write a JSON string after $, as in $"\\n"'
            raise InputError(cause, line=line)
        if kind == "name" and token not in symbols and _ARROW.fullmatch(token) and token[0] in "-→":
            raise InputError(f"a second {token}; give each rule its own line", line=line)
        if kind == "name" and token not in symbols and token[-1] in "*+?" and token[:-1] in symbols:
            yield Token("name", token[:-1], line)
            kind, token = "repeat", token[-1]
        yield Token(kind, token, line, text[position : position + 1].isspace())


def pair_brackets(tokens: Sequence[Token], quotes: bool, has_siblings: bool) -> list[Token]:
    """Where words have no quotes, brackets may be words: those with no partner, `( E )`, and `F -> (E) | id`."""
    marks: set[int] = set()
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.kind == "open":
            opened.append(index)
        elif token.kind == "close" and opened and _CLOSING[tokens[opened[-1]].text] == token.text:
            first = opened.pop()
            if quotes or _encloses(tokens, first, index, has_siblings):
                marks |= {first, index}
        if len(opened) > _DEEPEST:
            raise token.error(f"brackets nest more than {_DEEPEST} deep")
    paired = list(tokens)
    for index, token in enumerate(tokens):
        if token.kind in ("open", "close") and index not in marks:
            if quotes:
                raise token.error(describe_stray(token.text))
            paired[index] = token._replace(kind="name")
        elif token.kind == "repeat" and index - 1 not in marks and tokens[index - 1].kind == "close":
            paired[index] = token._replace(kind="name")
    return paired


def _encloses(tokens: Sequence[Token], first: int, last: int, has_siblings: bool) -> bool:
    inside = [token.kind for token in tokens[first + 1 : last]]
    before = tokens[first - 1].kind if first else "bar"
    after = tokens[last + 1].kind if last + 1 < len(tokens) else "bar"
    if "name" not in inside:
        return False
    if after == "repeat" or ("bar" in inside[1:-1] and tokens[first].text == "{"):
        return True
    is_alternative = before == "bar" and after in ("bar", "weight") and "bar" not in inside
    return not tokens[first].spaced and not (is_alternative and has_siblings and tokens[first].text == "(")


def split_at_bars(tokens: Sequence[Token]) -> list[list[Token]]:
    """The alternatives, leaving those within brackets whole."""
    alternatives: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.kind == "open") - (token.kind == "close")
        if token.kind == "bar" and not depth:
            alternatives.append([])
        else:
            alternatives[-1].append(token)
    return alternatives


class Expander:
    """Linguists' `(x)` is optional and `{x | y}` a choice; in EBNF `(x | y)` is a choice and `{x}` repeats.

    Both have `[x]`, `x?`, `x*` and `x+`. Repetition takes a new symbol, whose rules are kept in `repeats`.
    """

    def __init__(self, ebnf: bool) -> None:
        self._implied = {"[": "?", "{": "*", "(": ""} if ebnf else {"[": "?", "{": "", "(": "?"}
        self.repeats: dict[str, list[Children]] = {}

    def expand(self, tokens: Sequence[Token]) -> list[Children]:
        """The distinct sequences that one alternative stands for."""
        parts: list[list[Children]] = []
        stream = iter(tokens)
        for token in stream:
            if token.kind == "open":
                choices = [each for part in split_at_bars(_enclosed(stream)) for each in self.expand(part)]
                parts.append(self._repeat(choices, self._implied[token.text]))
            elif token.kind == "repeat" and parts:
                parts[-1] = self._repeat(parts[-1], token.text)
            else:
                parts.append([(items.read_item(token),)])
        combinations = list(itertools.islice(itertools.product(*parts), _MOST_EXPANSIONS + 1))
        if len(combinations) > _MOST_EXPANSIONS:
            cause = f"this stands for over {_MOST_EXPANSIONS:,} rules; give some of its parts symbols"
            raise tokens[0].error(cause)
        return list(dict.fromkeys(tuple(itertools.chain(*each)) for each in combinations))

    def _repeat(self, choices: list[Children], mark: str) -> list[Children]:
        if mark in ("*", "+") and (filled := [choice for choice in choices if choice]):
            spelt = "/".join("_".join(c if isinstance(c, str) else format_item(c) for c in x) for x in filled)
            name = f"{spelt}+" if len(filled) == len(filled[0]) == 1 else f"<{spelt}>+"
            self.repeats[name] = [*filled, *((*choice, name) for choice in filled)]
            choices = [(name,), *[()] * (() in choices)]
        return [*choices, ()] if mark in ("*", "?") else choices


def _enclosed(stream: Iterator[Token]) -> list[Token]:
    """Up to the partner of the bracket just read. Between braces, commas are bars: `{a, b}`."""
    inside: list[Token] = []
    depth = 1
    for token in stream:
        depth += (token.kind == "open") - (token.kind == "close")
        if not depth:
            return bars_for_commas(inside) if token.text == "}" else inside
        inside.append(token)
    return inside


def bars_for_commas(tokens: Sequence[Token]) -> list[Token]:
    found = []
    for token in tokens:
        if token.kind == "name" and token.text.endswith(","):
            found += [token._replace(text=token.text[:-1])] * (token.text != ",")
            token = token._replace(kind="bar")
        found.append(token)
    return found
