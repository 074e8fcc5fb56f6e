"""Names with no quotes and no rules. Each is a word or a dead symbol, unless it looks like something else."""

import json
import re
from collections.abc import Iterable, Sequence

from pcfg_torch.errors import InputError
from pcfg_torch.grammars import checks
from pcfg_torch.grammars.formats.items import ARROW, EMPTY, NUMERIC
from pcfg_torch.grammars.formats.source import Source, Written
from pcfg_torch.grammars.grammar import Word

NOTHING, MARK = "an empty rule (which is written ε)", "a mark of another notation"
_NOTHING = rf"{'|'.join(EMPTY)}|empty|null|nil|lam[bd]+a"
_MEANINGS = {
    NOTHING: rf"(?i)[\W_]*(?:{_NOTHING})[\W_]*|[\W_]+e[\W_]+|''|\"\"",
    "a range (whose members must be listed)": r"\^?_?(?:\w-\w)+_?|\w?(?:\.\.\.?|…)\w?",
    "a weight (which is written [0.25])": rf"(?!\d+$)(?:\w*[=:])?\W?{NUMERIC}\W{{0,2}}",
    MARK: rf"""{ARROW}|\|+|--|/\*|//|%+|(?=.*\w).*[\[\](){{}}<>|=:;,*+?%#\\"].*""",
}
_LETTER = r"\w\u0300-\u1fff\u200c\u200d\u3099\u309a"  # with accents and vowel signs
_is_name = re.compile(rf"<.+>|-\w+-|@?[^\W\d]([{_LETTER}'’/^.$<>|+-]*[{_LETTER}'’$>-])?").fullmatch
_may_be_nothing = re.compile(rf"[eEЄє€ξ∈@&$^~_]|(?i:none|{_NOTHING})").fullmatch
_is_no_corpus_word = re.compile(rf"""(?i)\[.+\]|\(.+\)|".+"|'\w\w+'|[\W_]+(?:{_NOTHING})[\W_]*""").fullmatch


def other_meaning(name: str, alone: bool) -> str | None:
    """What the name would be in a notation that we do not read."""
    found = (meaning for meaning, pattern in _MEANINGS.items() if re.fullmatch(pattern, name))
    return None if name.isalpha() and not alone else next(found, None)


def symbol_meaning(name: str, alone: bool) -> str | None:
    """The same for a name among quoted words, which must be spelt as symbols are."""
    meaning = other_meaning(name, alone) or MARK
    return None if _is_name(name) and meaning == MARK else meaning


def _word_meaning(name: str, rule: Written, typed: bool) -> str | None:
    alone = len(rule.children) == 1
    if alone and not typed:  # A corpus's word may be anything.
        return other_meaning(name, alone) if _is_no_corpus_word(name) else None
    if not typed and name.isdigit() and name == rule.children[-1]:
        return "a further column"
    return None if alone and rule.weight and re.fullmatch(NUMERIC, name) else other_meaning(name, alone)


def find_words(
    source: Source, written: Sequence[Written], symbols: Iterable[str] = (), typed: bool = False
) -> list[Written]:
    """Words are what has no rules and is not in `symbols`, and the child in a tag's `, -> ,`."""
    parents = {rule.parent for rule in written}
    selfish = {rule.parent for rule in written if rule.children == (rule.parent,)}
    others, symbols = parents - selfish, parents.union(symbols)
    selfish -= {rule.parent for rule in written if len(rule.children) != 1 or rule.children[0] in others}
    phrases = {rule.parent for rule in written if not others.isdisjoint(rule.children)}
    sure = {c for parent, children, *_ in written if children[1:] or parent not in phrases for c in children}
    lone = [str(r.children[0]) for r in written if len(r.children) == 1 and r.children[0] not in symbols]
    capitals_mark_symbols = 2 * sum(word.islower() and word not in EMPTY for word in lone) > len(lone)
    found = []
    capitals: dict[str, checks.Finding] = {}
    for rule in written:
        parent, children, weight, line = rule
        if len(children) == 1 and children[0] in EMPTY and children[0] not in parents:
            children = ()
        for name in (child for child in children if isinstance(child, str) and child not in parents):
            if name not in sure and _may_be_nothing(name):
                meaning: str | None = NOTHING
            elif name in symbols:
                meaning = symbol_meaning(name, len(children) == 1)
            elif children[2:] and {*children[1::2]} in ({","}, {"/"}) and parents.isdisjoint(children):
                meaning = "one of a list of alternatives (which are divided by |)"
            else:
                meaning = _word_meaning(name, rule, typed)
            if meaning and typed:
                remedy = f"if it is a word, write ${json.dumps(name[:40], ensure_ascii=False)}"
                raise InputError(f"{name[:40]!r} looks like {meaning}; {remedy}", line=line)
            if meaning:
                source.refuse(line, f"{name[:40]!r} looks like {meaning}", "a word")
            if children[1:] and name not in symbols and re.match(r"(?!I$)[A-Z]", name):
                if capitals_mark_symbols and (name.isupper() or not parents.isdisjoint(children)):
                    source.refuse(line, f"{name[:40]} looks like a symbol, but has no rules", "a word")
                capitals.setdefault(name, (line, name))
        kept = () if parent in selfish else symbols
        items = (child if isinstance(child, Word) or child in kept else Word(child) for child in children)
        found.append(Written(parent, tuple(items), weight, line))
    kind = "read as words, since they have no rules (is a rule or a lexicon missing?)"
    source.doubts += checks.summary(kind, list(capitals.values()))
    return found
