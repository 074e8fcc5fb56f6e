"""Binarize a grammar so that each of its trees has exactly one derivation, of the same weight."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from pcfg_torch.grammars.grammar import Grammar, Rule, Word

# A symbol of the grammar, or a helper: a word inside a longer rule, or the tail of a long rule.
Symbol = str | Word | tuple[str | Word, ...]


class Link(NamedTuple):
    """A rule by which a parent covers the same words as one child. Any other child is `silent`: it has none."""

    parent: int
    source: int
    silent: int | None = None
    silent_first: bool = False


class BinarizedGrammar:
    """Numbered binary, unary, lexical and empty rules, each of which says where its weight comes from.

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
        empty: dict[Symbol, int] = {}
        helper = len(self.rules)
        for source, rule in enumerate(self.rules):
            if not rule.children:
                empty[rule.parent] = source
            elif rule.is_unary:
                unary[rule.parent, rule.children[0]] = source
            elif len(rule.children) == 1 and isinstance(first := rule.children[0], Word):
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
        self.empty = [(index[a], source) for a, source in empty.items()]
        self.lexical = [
            (index[a] - offset, self.word_index[word.text], source) for (a, word), source in lexical.items()
        ]

    def label(self, symbol: int) -> str | None:
        """The name of one of the grammar's own symbols; None for a helper, which trees leave out."""
        name = self.symbols[symbol]
        return name if isinstance(name, str) else None

    def describe(self, symbol: int) -> str:
        """For messages. A helper goes by what it stands for."""
        name = self.symbols[symbol]
        parts = name if isinstance(name, tuple) else (name,)
        return " ".join(part if isinstance(part, str) else repr(part.text) for part in parts)

    def rule_of(self, link: Link) -> Rule:
        """The link's own rule, or for a helper the first rule that ends in it."""
        if link.source < len(self.rules):
            return self.rules[link.source]
        tail = self.symbols[link.parent]
        return next(r for r in self.rules if any(r.children[i:] == tail for i in range(len(r.children))))

    @cached_property
    def sources(self) -> dict[tuple[int, ...], int]:
        """Of each (parent, left, right), and of each (symbol, word)."""
        offset = len(self.symbols) - self.preterminals
        lexical = {(preterminal + offset, word): source for preterminal, word, source in self.lexical}
        return dict([*((row[:3], row[3]) for row in self.binary), *lexical.items()])

    @cached_property
    def nullable(self) -> dict[int, list[tuple[tuple[int, ...], int]]]:
        """The symbols that can derive nothing, each with the children and source of the rules that let it."""
        rules = [(row[0], row[1:-1], row[-1]) for row in (*self.empty, *self.unary, *self.binary)]
        found = _derivable([(parent, children) for parent, children, _ in rules]) if self.empty else {}
        ways: dict[int, list[tuple[tuple[int, ...], int]]] = {symbol: [] for symbol in found}
        for parent, children, source in rules:
            if all(child in ways for child in children):
                ways[parent].append((children, source))
        return ways

    @cached_property
    def links(self) -> dict[tuple[int, int], list[Link]]:
        """By parent and child: the unary rules that a chart needs, for which no symbol is empty."""
        found = [(child, Link(parent, source)) for parent, child, source in self.unary]
        for parent, left, right, source in self.binary if self.empty else ():
            found += [(left, Link(parent, source, right))] * (right in self.nullable)
            found += [(right, Link(parent, source, left, silent_first=True))] * (left in self.nullable)
        # A cycle that never reaches a word adds nothing, whatever it weighs.
        emitting = range(len(self.symbols) - self.preterminals, len(self.symbols))
        with_words = _derivable(
            [
                *((symbol, ()) for symbol in emitting),
                *((link.parent, (child,)) for child, link in found),
                *((parent, (left, right)) for parent, left, right, _ in self.binary),
            ]
        )
        links = defaultdict(list)
        for child, link in found:
            if child in with_words:
                links[link.parent, child].append(link)
        return dict(links)


def _derivable(rules: Sequence[tuple[int, Iterable[int]]]) -> dict[int, None]:
    """The parents that have a finite tree, children before parents."""
    missing, users = [set(children) for _, children in rules], defaultdict(list)
    for rule, children in enumerate(missing):
        for child in children:
            users[child].append(rule)
    ready = [parent for (parent, _), children in zip(rules, missing, strict=True) if not children]
    for symbol in ready:
        for rule in users.pop(symbol, ()):
            missing[rule].remove(symbol)
            ready += [] if missing[rule] else [rules[rule][0]]
    return dict.fromkeys(ready)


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
