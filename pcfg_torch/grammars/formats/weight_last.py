"""One rule a line with its weight at the end, as programs dump them: `NP -> DT NN 0.3`, or `... ; 0.3`.

A line with a symbol alone, or `TOP ; 1.0`, names the start.
"""

import re

from pcfg_torch.grammars.formats.items import ARROW, NUMERIC, read_weight
from pcfg_torch.grammars.formats.source import Source, Written, customary_start, split
from pcfg_torch.grammars.grammar import Grammar

_RULE = re.compile(rf"(\S+)\s+{ARROW}\s(.*\S)\s+({NUMERIC})")
_RULE_OR_START = re.compile(rf"{_RULE.pattern}|([^\s;]+)(?:\s*;\s*1(?:\.0*)?)?")
_SEPARATORS = {";", ":", ",", "#", "%%"}


def recognizes(source: Source) -> bool:
    found = (_RULE.fullmatch(text) for _, text in source.content)
    return source.mostly(_RULE) and any(rule and "." in rule[3] for rule in found) and source.is_plain


def read(source: Source) -> Grammar:
    found = list(source.matches(_RULE_OR_START, "a rule and its weight, as in S -> NP VP 1.0"))
    written = [Written(r[1], split(r[2]), read_weight(r[3], line), line) for line, r in found if r[1]]
    endings = {rule.children[-1] for rule in written if rule.children}
    if len(endings) == 1 and endings <= _SEPARATORS:
        written = [rule._replace(children=rule.children[:-1]) for rule in written]
    source.start = source.start or next(((line, r[4]) for line, r in found if r[4]), None)
    return source.grammar(source.find_words(written), customary_start(written))
