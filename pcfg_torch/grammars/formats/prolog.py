"""Prolog's definite clause grammars without arguments: `np --> [the], n ; name.`"""

import re

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.source import Source, Written
from pcfg_torch.grammars.grammar import Grammar, Word

_ATOM = re.compile(r"'([^']+)'|((?![A-Z_])\w+)")
_ITEM = rf"(?:[a-z]\w*|\[\s*(?:(?:{_ATOM.pattern})\s*(?:,\s*(?!\])|(?=\])))*\])"
_CLAUSE = re.compile(rf"\s*(?P<parent>[a-z]\w*)\s*-->\s*(?P<body>{_ITEM}(?:\s*[,;|]\s*{_ITEM})*)\s*\.")
_PART = re.compile(rf"{_ITEM}|[;|]")
_COMMENT = re.compile(r"('[^'\n]*')|%.*|/\*[\s\S]*?\*/")
_WORD_RULE = re.compile(r"[a-z].*-->.*\[\s*['a-z].*\]\s*\.\s*(?:%.*)?")


def recognizes(source: Source) -> bool:
    return any(_WORD_RULE.fullmatch(text) for _, text in source.content)


def read(source: Source) -> Grammar:
    text = "\n".join(line.rstrip("\n") for line in source.lines)
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text).rstrip()
    written, position, line = [], 0, 1
    while clause := _CLAUSE.match(text, position):
        children: list[str | Word] = []
        line += clause[0].count("\n")
        for part in [*(found[0] for found in _PART.finditer(clause["body"])), ";"]:
            if part in ";|":
                written.append(Written(clause["parent"], tuple(children), None, line))
                children = []
            else:
                children += [Word(a or b) for a, b in _ATOM.findall(part)] if part[0] == "[" else [part]
        position = clause.end()
    if rest := text[position:].lstrip():
        cause = "expected a Prolog rule with no arguments or goals, as in np --> [the], n."
        found = rest.partition("\n")[0][:60]
        raise InputError(f"{cause} Found: {found!r}", line=text.count("\n", 0, len(text) - len(rest)) + 1)
    return source.grammar(written)
