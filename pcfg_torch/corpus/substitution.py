"""More trees from a few: a phrase gives way to another of its label (Shi, Livescu and Gimpel 2020)."""

import random
from collections.abc import Sequence

from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree

_TRIES = 20  # for each tree that is asked for; a tiny treebank has few to give


def substitutes(trees: Sequence[Tree], count: int, seed: int = 0) -> list[Sentence]:
    """Up to `count` new trees, none longer than the longest of these. Each may serve in turn for the next."""
    draw, by_label = random.Random(seed), dict[str, list[Tree]]()
    for phrase in (phrase for tree in trees for phrase in _phrases(tree)):
        by_label.setdefault(phrase.label, []).append(phrase)
    hosts = [tree for tree in trees if _phrases(tree)]
    seen, longest, made = set(trees), max((len(tree.words()) for tree in trees), default=0), list[Tree]()
    for _ in range(_TRIES * count if hosts else 0):
        host = draw.choice(made if made and draw.random() < 0.5 else hosts)
        old = draw.choice(_phrases(host))
        tree = _replaced(host, old, draw.choice(by_label[old.label]))
        if tree not in seen and len(tree.words()) <= longest:
            seen.add(tree)
            made.append(tree)
            if len(made) == count:
                break
    return list(map(Sentence.from_tree, made))


def _phrases(tree: Tree) -> list[Tree]:
    """Those that are less than the whole sentence."""
    pairs, length = zip(tree.subtrees(), tree.spans(preterminals=True), strict=True), len(tree.words())
    return [node for node, (_, start, end) in pairs if not node.is_preterminal and 0 < end - start < length]


def _replaced(tree: Tree, old: Tree, new: Tree) -> Tree:
    return tree.fold(lambda node, below: new if node is old else Tree(node.label, below))
