"""The source side of cdec's synchronous rules: `[VP] ||| see [NP,1] ||| voir [1] ||| LogP=-0.51`."""

import math
import re

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.source import Source, Written, customary_start, split
from pcfg_torch.grammars.grammar import Grammar, Word

_RULE = re.compile(r"\[([^\]\s]+)\]\s*\|\|\|(.*)")
_SYMBOL = re.compile(r"\[([^\]]+?)(?:,\d+)?\]")
_LOG_WEIGHT = re.compile(r"\s*LogP(?:rob)?=([-+]?\d{1,2}(?:\.\d*)?(?:[eE]-\d+)?)\s*")


def recognizes(source: Source) -> bool:
    return source.mostly(_RULE)


def read(source: Source) -> Grammar:
    written = []
    for line, rule in source.matches(
        _RULE, "a cdec rule, as in [S] ||| [NP,1] sleep ||| [1] dorment ||| LogP=0"
    ):
        side, *others = rule[2].split("|||")
        if not (weight := next(filter(None, map(_LOG_WEIGHT.fullmatch, others)), None)):
            cause = "a cdec rule is read only if LogP is its one feature; others need the decoder's weights"
            raise InputError(cause, line=line)
        children = (symbol[1] if (symbol := _SYMBOL.fullmatch(item)) else Word(item) for item in split(side))
        written.append(Written(rule[1], tuple(children), math.exp(float(weight[1])), line))
    return source.grammar(written, customary_start(written))
