"""Michael Collins's rule counts: `10 NONTERMINAL S`, `10 BINARYRULE S NP VP` and `6 UNARYRULE V see`."""

import re
from collections import Counter

from pcfg_torch.grammars.formats.items import NUMERIC, read_weight
from pcfg_torch.grammars.formats.source import Source, Written
from pcfg_torch.grammars.grammar import Grammar, Word

_COUNT = re.compile(rf"({NUMERIC})\s+(NONTERMINAL\s+\S+|UNARYRULE\s+\S+\s+\S.*|BINARYRULE(?:\s+\S+){{3}})")


def recognizes(source: Source) -> bool:
    return source.mostly(_COUNT)


def read(source: Source) -> Grammar:
    written = []
    as_root: Counter[str] = Counter()  # A symbol's count as a parent, less its count as a child.
    for line, found in source.matches(
        _COUNT, "a count, then NONTERMINAL A, UNARYRULE A word or BINARYRULE A B C"
    ):
        count, (kind, parent, *children) = read_weight(found[1], line), found[2].split()
        if kind == "NONTERMINAL":
            continue
        as_root[parent] += round(count)
        if kind == "UNARYRULE":
            written.append(Written(parent, (Word(found[2].split(maxsplit=2)[2]),), count, line))
        else:
            written.append(Written(parent, tuple(children), count, line))
            for child in children:
                as_root[child] -= round(count)
    roots = [symbol for symbol, count in as_root.most_common() if count > 0]
    if len(roots) > 1 and not source.start:
        cause = f"the counted trees have {len(roots)} kinds of root, and the start symbol is the commonest"
        source.doubt(None, f"{cause}, {roots[0]}; a line such as %start {roots[1]} names another")
    return source.grammar(written, roots[0] if roots else None, relative=True, check=len(roots) < 2)
