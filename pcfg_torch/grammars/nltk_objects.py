"""Convert trees and grammars to and from NLTK's objects. NLTK itself is optional."""

from typing import Any

from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import Grammar, Rule, Word


def to_nltk(item: Tree | Grammar) -> Any:
    """An `nltk.Tree`, an `nltk.PCFG`, or an `nltk.CFG` if the weights are all 1 and so not a PCFG's."""
    nltk = _import_nltk()
    if isinstance(item, Tree):
        return item.fold(lambda node, children: nltk.Tree(node.label, children))
    if not isinstance(item, Grammar):
        raise TypeError(f"expected a Tree or a Grammar, not {type(item).__name__}")

    def sides(rule: Rule) -> tuple[Any, list[Any]]:
        children = [c.text if isinstance(c, Word) else nltk.Nonterminal(c) for c in rule.children]
        return nltk.Nonterminal(rule.parent), children

    start = nltk.Nonterminal(item.start)
    if item.is_unweighted:
        return nltk.CFG(start, [nltk.Production(*sides(rule)) for rule in item.rules])
    for parent, total in item.totals().items():
        if not 1 - nltk.PCFG.EPSILON < total < 1 + nltk.PCFG.EPSILON:
            raise InputError(
                f"NLTK needs weights that sum to 1, but those of {parent} sum to {total:.6g}; "
                "convert grammar.normalized()"
            )
    return nltk.PCFG(start, [nltk.ProbabilisticProduction(*sides(r), prob=r.weight) for r in item.rules])


def from_nltk(item: Any) -> Any:
    """The `Tree` of an `nltk.Tree`, or the `Grammar` of an `nltk.CFG` or `nltk.PCFG`."""
    nltk = _import_nltk()
    if isinstance(item, nltk.Tree):
        return _tree_from(item, nltk.Tree)
    if not isinstance(item, nltk.CFG) or isinstance(item, nltk.grammar.FeatureGrammar):
        raise TypeError(f"expected NLTK's Tree, CFG or PCFG, not {type(item).__name__}")
    weighted = isinstance(item, nltk.PCFG)
    rules = [
        Rule(
            str(production.lhs()),
            tuple(str(c) if isinstance(c, nltk.Nonterminal) else Word(str(c)) for c in production.rhs()),
            production.prob() if weighted else 1.0,
        )
        for production in item.productions()
    ]
    return Grammar(str(item.start()), rules if weighted else dict.fromkeys(rules))


def _tree_from(root: Any, tree_class: type) -> Tree:
    nodes = [root]  # Parents first, so that the reverse order meets children first, with no recursion.
    for node in nodes:
        nodes += [child for child in node if isinstance(child, tree_class)]
    built: dict[int, Tree] = {}
    for node in reversed(nodes):
        children = [built[id(child)] if isinstance(child, tree_class) else _leaf(child) for child in node]
        built[id(node)] = Tree(str(node.label()), children)
    return built[id(root)]


def _leaf(leaf: Any) -> Tree | str:
    """NLTK's chunk trees hold (word, tag) pairs."""
    return Tree(leaf[1], [leaf[0]]) if isinstance(leaf, tuple) and len(leaf) == 2 else str(leaf)


def _import_nltk() -> Any:
    try:
        import nltk
    except ImportError as error:
        raise ImportError("converting to and from NLTK's objects needs it: pip install nltk") from error
    return nltk
