"""Jason Eisner's `.gr`: a relative weight, the parent and the children, as in `3 VP see NP  # a comment`."""

import re

from pcfg_torch.grammars.formats.items import ARROW, NUMERIC, read_weight
from pcfg_torch.grammars.formats.source import Source, Written, customary_start, split
from pcfg_torch.grammars.grammar import Grammar

_RULE = re.compile(rf"({NUMERIC})\s+(?!(?:\S+\s+){{0,2}}{ARROW}\s|\w+{ARROW})(\S+)(.*)")
_COMMENT = re.compile(r"\s#.*[^\s#].*")  # A # that ends the line is a word.


def recognizes(source: Source) -> bool:
    return source.mostly(_RULE)


def read(source: Source) -> Grammar:
    commented = not any(text.split()[1:2] == ["#"] for _, text in source.content)  # Treebanks have the tag #.
    written = source.find_words(rules(source, commented))
    return source.grammar(written, customary_start(written), relative=True)


def rules(source: Source, commented: bool) -> list[Written]:
    written = []
    for line, rule in source.matches(_RULE, "a weight, a parent and its children, as in 1 S NP VP"):
        children = split(_COMMENT.sub("", rule[3]) if commented else rule[3])
        written.append(Written(rule[2], children, read_weight(rule[1], line), line))
    return written
