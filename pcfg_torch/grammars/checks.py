"""What is legal in a grammar file but probably not meant."""

from collections.abc import Callable, Iterator, Sequence

from pcfg_torch.grammars.grammar import TOLERANCE, Grammar, Rule, Word

_EXAMPLES = 5

Spelling = Callable[[str | Word], str]
Finding = tuple[int | None, str]  # A line and its subject.


class GrammarWarning(UserWarning):
    """A grammar file loads, but holds something that is probably a mistake."""


def doubts(
    grammar: Grammar, unweighted: Sequence[Rule], start_is_named: bool, spell: Spelling
) -> Iterator[Finding]:
    """One line and message for each kind of doubt, however many rules raise it."""
    weighted = len(unweighted) < len(grammar.rules)
    unreachable = f"symbols that cannot be reached from the start symbol {spell(grammar.start)}"
    kinds = {
        "symbols with no rules, which derive nothing (a word needs quotes)": _undefined(grammar, spell),
        f"{unreachable} (a line %start SYMBOL names another)": (
            [] if start_is_named else _unreachable(grammar, spell)
        ),
        "alternatives with no weight, which weigh 1 and not the remainder": [
            (rule.line, _spell_rule(rule, spell))
            for rule in unweighted
            if weighted and len(grammar.by_parent[rule.parent]) > 1
        ],
        "weights that do not sum to 1": _unnormalized(grammar, spell) if weighted else [],
        f"repeated rules, which {'add up' if weighted else 'count once'}": _repeated(grammar, spell),
    }
    for kind, findings in kinds.items():
        yield from summary(kind, findings)


def summary(kind: str, findings: Sequence[Finding]) -> Iterator[Finding]:
    if findings:
        examples = ", ".join(subject for _, subject in findings[:_EXAMPLES])
        more = f" and {len(findings) - _EXAMPLES} more" if len(findings) > _EXAMPLES else ""
        yield findings[0][0], f"{kind}: {examples}{more}"


def _spell_rule(rule: Rule, spell: Spelling) -> str:
    return " ".join([spell(rule.parent), "->", *map(spell, rule.children)])


def _unreachable(grammar: Grammar, spell: Spelling) -> list[Finding]:
    reached, pending = {grammar.start}, [grammar.start]
    while pending:
        for rule in grammar.by_parent.get(pending.pop(), ()):
            new = {child for child in rule.children if isinstance(child, str)} - reached
            reached |= new
            pending += new
    return [(rules[0].line, spell(name)) for name, rules in grammar.by_parent.items() if name not in reached]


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
        if abs(total - 1) > TOLERANCE
    ]


def _repeated(grammar: Grammar, spell: Spelling) -> list[Finding]:
    firsts: dict[tuple[str, tuple[str | Word, ...]], Rule] = {}
    return [
        (rule.line, _spell_rule(rule, spell))
        for rule in grammar.rules
        if firsts.setdefault((rule.parent, rule.children), rule) is not rule
    ]
