"""Other tools' files: one rule a line, with bare words and the weight in a column before or after."""

import math
import re
from collections import Counter

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.bare_names import find_words
from pcfg_torch.grammars.formats.items import ARROW, NUMBER, NUMERIC, read_weight
from pcfg_torch.grammars.formats.source import Source, Written, customary_start, split
from pcfg_torch.grammars.grammar import Grammar, Word

_EISNER = re.compile(rf"({NUMERIC})\s+(?!(?:\S+\s+){{0,2}}{ARROW}\s|\w+{ARROW})(\S+)(.*)")
_JOHNSON = re.compile(rf"(?:({NUMERIC})(?<!\.)\s+(?:{NUMERIC}\s+){{0,3}})?(\S+)\s+({ARROW})(\s.*|)")
_WEIGHT_LAST = re.compile(rf"(\S+)\s+{ARROW}\s(.*\S)\s+({NUMERIC})")
_BITPAR_ENTRY = re.compile(rf"([^\t]+(?=\t)|\S+)((?:\s+\S+\s+{NUMBER})+)")
_BERKELEY = re.compile(rf"(\S+_\d+)\s+->((?:\s+\S+_\d+){{1,2}})\s+({NUMERIC})")
_BERKELEY_ENTRY = re.compile(rf"(\S+)\s+(\S.*?)\s+\[({NUMBER}(?:,\s*{NUMBER})*)\]")
_CDEC = re.compile(r"\[([^\]\s]+)\]\s*\|\|\|(.*)")
_CDEC_SYMBOL = re.compile(r"\[([^\]]+?)(?:,\d+)?\]")
_CDEC_WEIGHT = re.compile(r"\s*LogP(?:rob)?=([-+]?\d{1,2}(?:\.\d*)?(?:[eE]-\d+)?)\s*")
_COLLINS = re.compile(rf"({NUMERIC})\s+(NONTERMINAL\s+\S+|UNARYRULE\s+\S+\s+[^ \t]+|BINARYRULE(\s+\S+){{3}})")
_COMMENT = re.compile(r"\s#.*[^\s#].*")  # A # that ends the line is a word.
_ALTERNATIVES = re.compile(r"\S\s+\|\s+\S.*\s|\s\|\s.*[^\d\s.]|\s[({]\w|\{.*\|")


def format_of(source: Source) -> str | None:
    texts = [text for _, text in source.content]
    if source.mostly(_CDEC):
        return "cdec"
    if source.mostly(re.compile(r"\S+\s+(NONTERMINAL|(UN|BIN)ARYRULE)\s.*")):
        return "collins"
    # With no lexicon, any line of another kind may hold the words.
    if source.mostly(_BERKELEY) and (source.lexicon_path or all(map(_BERKELEY.fullmatch, texts))):
        return "berkeley"
    if source.mostly(_EISNER):
        return "bitpar" if source.lexicon_path else "eisner"
    # A few quotes are a corpus's own words.
    if 100 * source.quoted_lines >= len(texts) or any(map(_ALTERNATIVES.search, texts)):
        return None
    if any(rule and rule[1] for rule in map(_JOHNSON.fullmatch, texts)):
        return "johnson"
    has_fraction = any(rule and "." in rule[3] for rule in map(_WEIGHT_LAST.fullmatch, texts))
    return "weight-last" if has_fraction and source.mostly(_WEIGHT_LAST) else None


def read_eisner(source: Source) -> Grammar:
    """Jason Eisner's `.gr`: `3 VP see NP  # a comment`."""
    commented = not any(text.split()[1:2] == ["#"] for _, text in source.content)  # Treebanks have the tag #.
    written = find_words(source, _counted(source, commented))
    return source.grammar(written, customary_start(written), relative=True)


def read_bitpar(source: Source) -> Grammar:
    """BitPar, LoPar and disco-dop: such rules, beside a lexicon of `word<tab>TAG count ...`."""
    written = _counted(source, commented=False)
    for entry in source.lexicon(_BITPAR_ENTRY, "a word, then each of its tags with a count"):
        fields, word = entry[2].split(), (Word(entry[1].strip()),)
        pairs = zip(fields[::2], fields[1::2], strict=True)
        written += [Written(tag, word, read_weight(count, None), None) for tag, count in pairs]
    parents = {rule.parent for rule in written}
    for _, children, _, line in written:
        if children and children[-1] not in parents and re.fullmatch(NUMERIC, str(children[-1])):
            source.refuse(line, f"{children[-1]!r} looks like a further column", "a symbol")
    return source.grammar(written, customary_start(written), relative=True)


def _counted(source: Source, commented: bool) -> list[Written]:
    found = list(source.matches(_EISNER, "a weight, a parent and its children, as in 1 S NP VP"))
    bodies = [_COMMENT.sub("", rule[3]) if commented else rule[3] for _, rule in found]
    spaced, written = any(re.match(r"\t\S+ \S", body) for body in bodies), []
    for (line, rule), body in zip(found, bodies, strict=True):
        if spaced and "\t" in body.strip():
            source.refuse(line, "a further column follows the children", "more children")
        written.append(Written(rule[2], split(body), read_weight(rule[1], line), line))
    return written


def read_johnson(source: Source) -> Grammar:
    """Mark Johnson's `.lt`: `[weight [prior ...]] Parent --> children`. Priors are ignored."""
    found = list(source.matches(_JOHNSON, "a weight, a parent, an arrow and children, as in 1 S --> NP VP"))
    written = [
        Written(r[2], split(re.sub(r"\s#\s+.*[a-z].*", "", r[4])), read_weight(r[1] or "1", line), line)
        for line, r in found
    ]
    own = all(rule[3] == "-->" for _, rule in found)  # His own programs start from the first rule.
    return source.grammar(find_words(source, written), None if own else customary_start(written), True)


def read_weight_last(source: Source) -> Grammar:
    """`NP -> DT NN 0.3`, or `... ; 0.3`. A first line with a symbol alone, or `TOP ; 1.0`, names the start."""
    if source.content and (start := re.fullmatch(r"([^\s;]+)(?:\s*;\s*1(?:\.0*)?)?", source.content[0][1])):
        line, _ = source.content.pop(0)
        source.start = source.start or (line, start[1])
    found = source.matches(_WEIGHT_LAST, "a rule and its weight, as in S -> NP VP 1.0")
    written = [Written(r[1], split(r[2]), read_weight(r[3], line), line) for line, r in found]
    endings = {rule.children[-1] for rule in written if rule.children}
    if len(endings) == 1 and endings <= {";", ":", ",", "#", "%%"}:
        written = [rule._replace(children=rule.children[:-1]) for rule in written]
    return source.grammar(find_words(source, written), customary_start(written))


def read_berkeley(source: Source) -> Grammar:
    """The Berkeley parser's: `.grammar` has `S_0 -> NP_1 VP_0 0.3`, and `.lexicon` has `NN dog [0.1, 0.2]`."""
    written = [
        Written(rule[1], tuple(rule[2].split()), read_weight(rule[3], line), line)
        for line, rule in source.matches(_BERKELEY, "a rule and its weight, as in S_0 -> NP_1 VP_0 0.3")
    ]
    for entry in source.lexicon(_BERKELEY_ENTRY, "a tag, a word and its weights, as in NN dog [0.1, 0.2]"):
        word, weights = (Word(entry[2]),), enumerate(entry[3].split(","))
        written += [Written(f"{entry[1]}_{i}", word, read_weight(text, None), None) for i, text in weights]
    # A_0 -> A_0 1.0 stands for taking no unary rule. Smoothing leaves sums near 1, which is no mistake.
    written = [rule for rule in written if rule.weight and rule.children != (rule.parent,)]
    roots = (rule.parent for rule in written if rule.parent in ("ROOT_0", "ROOT^g_0", "TOP_0"))
    return source.grammar(written, next(roots, None), check=False)


def read_cdec(source: Source) -> Grammar:
    """The source side of cdec's synchronous rules: `[VP] ||| see [NP,1] ||| voir [1] ||| LogP=-0.51`."""
    written = []
    for line, rule in source.matches(_CDEC, "a cdec rule, as in [S] ||| go ||| va ||| LogP=0"):
        side, *others = rule[2].split("|||")
        if not (weight := next(filter(None, map(_CDEC_WEIGHT.fullmatch, others)), None)):
            cause = "a cdec rule is read only if LogP is its one feature; others need the decoder's weights"
            raise InputError(cause, line=line)
        children = (name[1] if (name := _CDEC_SYMBOL.fullmatch(item)) else Word(item) for item in split(side))
        written.append(Written(rule[1], tuple(children), math.exp(float(weight[1])), line))
    return source.grammar(written, customary_start(written))


def read_collins(source: Source) -> Grammar:
    """Michael Collins's counts: `10 NONTERMINAL S`, `10 BINARYRULE S NP VP` and `6 UNARYRULE V see`."""
    written = []
    as_root: Counter[str] = Counter()  # A symbol's count as a parent, less its count as a child.
    for line, found in source.matches(_COLLINS, "a count, then UNARYRULE A word or BINARYRULE A B C"):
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
        source.doubts.append((None, f"{cause}, {roots[0]}; a line such as %start {roots[1]} names another"))
    return source.grammar(written, roots[0] if roots else None, relative=True, check=len(roots) < 2)
