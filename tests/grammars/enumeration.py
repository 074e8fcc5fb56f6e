"""Small grammars with empty rules, cycles and left recursion, and their trees listed by brute force."""

import itertools
import math
import random
from collections import Counter

from pcfg_torch.corpus import Tree
from pcfg_torch.grammars.grammar import Grammar, Rule, Word


def grammar_of(*rules):
    """From strings such as "S 0.5 S a": parent, weight, children. Lower case is a word."""
    rows = [rule.split() for rule in rules]
    return Grammar(
        rows[0][0], [Rule(a, [Word(c) if c.islower() else c for c in rest], float(w)) for a, w, *rest in rows]
    )


def awkward_grammar(seed):
    """Unnormalized, and light enough that nearly all of its weight is on short sentences."""
    rng = random.Random(seed)
    ends = ["S a", "A b", "B a", "A", "B", "S A B"]
    others = ["S S A", "A S", "B B", "B A b A", "S B S a", "A B B"]
    rules = [(rule, rng.uniform(0.3, 1.2)) for rule in ends] + [(r, rng.uniform(0.005, 0.02)) for r in others]
    return grammar_of(*(f"{rule[0]} {weight} {rule[2:]}" for rule, weight in rules))


def string_weights(grammar, longest, rounds=25):
    """The total weight of each string of up to `longest` words, by iterating the grammar's equations."""
    found = {symbol: Counter() for symbol in grammar.symbols}
    for _ in range(rounds):
        new = {symbol: Counter() for symbol in grammar.symbols}
        for rule in grammar.rules:
            strings = {(): rule.weight}
            for child in rule.children:
                parts, joined = {(child.text,): 1} if isinstance(child, Word) else found[child], Counter()
                for (first, u), (second, v) in itertools.product(strings.items(), parts.items()):
                    if len(first) + len(second) <= longest:
                        joined[first + second] += u * v
                strings = joined
            new[rule.parent].update(strings)
        found = new
    return found[grammar.start]


def heavy_trees(grammar, least):
    """Every tree of weight `least` or more, with its weight. No rule may weigh more than 1."""

    def expand(items, floor):
        if not items:
            yield (), 1.0
        elif isinstance(items[0], Word):
            yield from (((items[0].text, *rest), w) for rest, w in expand(items[1:], floor))
        else:
            for rule in (rule for rule in grammar.by_parent[items[0]] if rule.weight >= floor):
                for below, u in expand(rule.children, floor / rule.weight):
                    for rest, v in expand(items[1:], floor / rule.weight / u):
                        yield (Tree(rule.parent, below), *rest), rule.weight * u * v

    return {tree: weight for (tree,), weight in expand((grammar.start,), least)}


def weight_of(tree, grammar):
    weights = {(rule.parent, rule.children): rule.weight for rule in grammar.rules}
    return math.prod(
        weights[node.label, tuple(Word(c) if isinstance(c, str) else c.label for c in node.children)]
        for node in tree.subtrees()
    )
