"""What a weighted grammar adds up to: total weights, and the equivalent tight PCFG."""

import math

import torch

from pcfg_torch.errors import InputError
from pcfg_torch.grammars.compiled import CompiledGrammar, by_source
from pcfg_torch.grammars.grammar import Grammar, Rule
from pcfg_torch.rules import totals
from pcfg_torch.rules.contraction import contraction_of
from pcfg_torch.semirings import LOG


def total_weights(grammar: Grammar) -> dict[str, float]:
    """The summed weight of all of each symbol's trees. An `InputError` names a symbol for which it diverges."""
    logs = _log_totals(grammar, from_start=False)
    return dict(zip(logs, torch.tensor(list(logs.values()), dtype=torch.float64).exp().tolist(), strict=True))


def tighten(grammar: Grammar) -> Grammar:
    """The tight PCFG in which each tree has its share of the grammar's total weight. Useless rules are left out."""
    logs = _log_totals(grammar, from_start=True)
    if logs[grammar.start] == -math.inf:
        raise InputError(f"the grammar has no sentences: no derivation from {grammar.start} ever ends")
    rules = []
    for rule in grammar.rules:
        below = sum(logs[child] for child in rule.children if isinstance(child, str))
        if rule.weight and below + logs[rule.parent] > -math.inf:
            weight = math.exp(math.log(rule.weight) + below - logs[rule.parent])
            rules.append(Rule(rule.parent, rule.children, weight, rule.line))
    return Grammar(grammar.start, rules)


def _log_totals(grammar: Grammar, from_start: bool) -> dict[str, float]:
    compiled = CompiledGrammar(grammar)
    rules, words, nothing = compiled.as_written(by_source(compiled.written_weights().log()))
    roots = (rules.root > -math.inf) | (not from_start)
    try:
        logs = totals.total_weights(contraction_of(rules), LOG.plus(words, nothing), roots)
    except totals.Divergence as error:
        raise compiled.divergence(error.symbol) from None
    by_symbol = dict(zip(compiled.binarized.symbols, logs.tolist(), strict=True))
    return {symbol: by_symbol[symbol] for symbol in grammar.symbols}
