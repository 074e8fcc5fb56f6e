"""Mark Johnson's `.lt`: `[weight [prior ...]] Parent --> children`. Weights are relative, and priors are ignored."""

import re

from pcfg_torch.grammars.formats.items import ARROW, NUMERIC, read_weight
from pcfg_torch.grammars.formats.source import Source, Written, customary_start, split
from pcfg_torch.grammars.grammar import Grammar

_RULE = re.compile(rf"(?:({NUMERIC})(?<!\.)\s+(?:{NUMERIC}\s+){{0,3}})?(\S+)\s+({ARROW})(\s.*|)")
_COMMENT = re.compile(r"\s#\s+.*[a-z].*")


def recognizes(source: Source) -> bool:
    weighted = any((rule := _RULE.fullmatch(text)) and rule[1] for _, text in source.content)
    return weighted and source.is_plain


def read(source: Source) -> Grammar:
    found = list(source.matches(_RULE, "a weight, a parent, an arrow and children, as in 1 S --> NP VP"))
    written = source.find_words(
        [
            Written(rule[2], split(_COMMENT.sub("", rule[4])), read_weight(rule[1] or "1", line), line)
            for line, rule in found
        ]
    )
    # His own programs, which write -->, start from the first rule.
    own = all(rule[3] == "-->" for _, rule in found)
    return source.grammar(written, None if own else customary_start(written), relative=True)
