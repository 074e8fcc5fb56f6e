"""The Berkeley parser's text: `.grammar` has `S_0 -> NP_1 VP_0 0.3`, and `.lexicon` has `NN dog [0.1, 0.2]`."""

import re

from pcfg_torch.grammars.formats.items import NUMBER, NUMERIC, read_weight
from pcfg_torch.grammars.formats.source import Source, Written
from pcfg_torch.grammars.grammar import Grammar, Word

_RULE = re.compile(rf"(\S+_\d+)\s+->((?:\s+\S+_\d+){{1,2}})\s+({NUMERIC})")
_ENTRY = re.compile(rf"(\S+)\s+(\S.*?)\s+\[({NUMBER}(?:,\s*{NUMBER})*)\]")


def recognizes(source: Source) -> bool:
    if source.lexicon_path is None:  # Then any line of another kind may hold the words.
        return source.mostly(_RULE) and all(_RULE.fullmatch(text) for _, text in source.content)
    return source.mostly(_RULE)


def read(source: Source) -> Grammar:
    written = [
        Written(rule[1], tuple(rule[2].split()), read_weight(rule[3], line), line)
        for line, rule in source.matches(_RULE, "a rule and its weight, as in S_0 -> NP_1 VP_0 0.3")
    ]
    for entry in source.lexicon(_ENTRY, "a tag, a word and its weights, as in NN dog [0.1, 0.2]"):
        word, weights = (Word(entry[2]),), enumerate(entry[3].split(","))
        written += [Written(f"{entry[1]}_{i}", word, read_weight(text, None), None) for i, text in weights]
    # A_0 -> A_0 1.0 stands for taking no unary rule. Smoothing leaves sums near 1, which is no mistake.
    written = [rule for rule in written if rule.weight and rule.children != (rule.parent,)]
    roots = (rule.parent for rule in written if rule.parent in ("ROOT_0", "ROOT^g_0", "TOP_0"))
    return source.grammar(written, next(roots, None), check=False)
