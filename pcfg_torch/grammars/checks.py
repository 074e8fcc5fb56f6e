"""What is legal in a grammar file but probably not meant."""

from collections.abc import Callable, Iterator

from pcfg_torch.grammars.grammar import Grammar, Rule, Word

_TOLERANCE = 1e-4  # Leaves room for weights that were float32, or printed with six digits.
_EXAMPLES = 5

Spelling = Callable[[str | Word], str]
Finding = tuple[int | None, str]  # A line and its subject.


class GrammarWarning(UserWarning):
    """A grammar file loads, but holds something that is probably a mistake."""


def doubts(grammar: Grammar, weighted: bool, spell: Spelling) -> Iterator[Finding]:
    """One line and message for each kind of doubt, however many rules raise it."""
    kinds = {
        "symbols with no rules, which derive nothing (a word needs quotes)": _undefined(grammar, spell),
        "weights that do not sum to 1": _unnormalized(grammar, spell) if weighted else [],
        f"repeated rules, which {'add up' if weighted else 'count once'}": _repeated(grammar, spell),
    }
    for kind, findings in kinds.items():
        if findings:
            examples = ", ".join(subject for _, subject in findings[:_EXAMPLES])
            more = f" and {len(findings) - _EXAMPLES} more" if len(findings) > _EXAMPLES else ""
            yield findings[0][0], f"{kind}: {examples}{more}"


def _undefined(grammar: Grammar, spell: Spelling) -> list[Finding]:
    lines: dict[str, int | None] = {}
    for rule in grammar.rules:
        for child in rule.children:
            if isinstance(child, str) and child not in grammar.by_parent:
                lines.setdefault(child, rule.line)
    return [(line, spell(symbol)) for symbol, line in lines.items()]


def _unnormalized(grammar: Grammar, spell: Spelling) -> list[Finding]:
    return [
        (grammar.by_parent[parent][0].line, f"{spell(parent)} ({total:.6g})")
        for parent, total in grammar.totals().items()
        if abs(total - 1) > _TOLERANCE
    ]


def _repeated(grammar: Grammar, spell: Spelling) -> list[Finding]:
    firsts: dict[tuple[str, tuple[str | Word, ...]], Rule] = {}
    return [
        (rule.line, " ".join([spell(rule.parent), "->", *map(spell, rule.children)]))
        for rule in grammar.rules
        if firsts.setdefault((rule.parent, rule.children), rule) is not rule
    ]
