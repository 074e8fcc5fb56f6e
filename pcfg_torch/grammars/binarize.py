"""Binarize a grammar so that each of its trees has exactly one derivation, of the same weight."""

from pcfg_torch.grammars.grammar import Grammar, Rule, Word

# A symbol of the grammar, or a helper: a word inside a longer rule, or the tail of a long rule.
Symbol = str | Word | tuple[str | Word, ...]


class BinarizedGrammar:
    """Numbered binary, unary and lexical rules, each of which says where its weight comes from.

    `A -> B 'c' D [w]` becomes `A -> B <'c' D> [w]`, `<'c' D> -> <'c'> D [1]` and `<'c'> -> 'c' [1]`. So
    rule i of `rules` has one weighted counterpart, whose row ends in i; helpers, which rules share, end in
    `len(rules)` and weigh 1. Symbols that emit words come last, where a chart expects them.
    """

    def __init__(self, grammar: Grammar) -> None:
        self.rules = _merged(grammar.rules)
        self.word_index = {word: i for i, word in enumerate(grammar.words)}
        binary: dict[tuple[Symbol, Symbol, Symbol], int] = {}
        unary: dict[tuple[Symbol, Symbol], int] = {}
        lexical: dict[tuple[Symbol, Word], int] = {}
        helper = len(self.rules)
        for source, rule in enumerate(self.rules):
            first = rule.children[0]
            if rule.is_unary:
                unary[rule.parent, first] = source
            elif len(rule.children) == 1 and isinstance(first, Word):
                lexical[rule.parent, first] = source
            else:
                binary[_split(rule.parent, rule.children)] = source
                tails = (rule.children[i:] for i in range(1, len(rule.children) - 1))
                binary.update((_split(tail, tail), helper) for tail in tails)
                lexical.update(((word, word), helper) for word in rule.children if isinstance(word, Word))

        emitting = dict.fromkeys(parent for parent, _ in lexical)
        others = dict.fromkeys([*grammar.symbols, *(parent for parent, _, _ in binary)])
        self.symbols: list[Symbol] = [*(symbol for symbol in others if symbol not in emitting), *emitting]
        self.preterminals = len(emitting)
        index = {symbol: i for i, symbol in enumerate(self.symbols)}
        offset = len(self.symbols) - self.preterminals
        self.start = index[grammar.start]
        self.binary = [(index[a], index[b], index[c], source) for (a, b, c), source in binary.items()]
        self.unary = [(index[a], index[b], source) for (a, b), source in unary.items()]
        self.lexical = [
            (index[a] - offset, self.word_index[word.text], source) for (a, word), source in lexical.items()
        ]

    def label(self, symbol: int) -> str | None:
        """The name of one of the grammar's own symbols; None for a helper, which trees leave out."""
        name = self.symbols[symbol]
        return name if isinstance(name, str) else None


def _split(parent: Symbol, children: tuple[str | Word, ...]) -> tuple[Symbol, Symbol, Symbol]:
    return parent, children[0], children[1] if len(children) == 2 else children[1:]


def _merged(rules: tuple[Rule, ...]) -> list[Rule]:
    """Copies of a rule build the same trees, so they become one rule with the sum of their weights."""
    merged: dict[tuple[str, tuple[str | Word, ...]], Rule] = {}
    for rule in rules:
        key = rule.parent, rule.children
        copy = merged.get(key)
        merged[key] = rule if copy is None else Rule(*key, copy.weight + rule.weight, copy.line)
    return list(merged.values())
