"""Tags for words that have none, so that any tree can be learnt from. No tree that a user sees has them.

A frequent word has a tag to itself, `«see»`, which makes it a terminal of its rule. Others share their parent's,
`«VP…»`, which also takes unseen words.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree

_OWN_TAGS = 500
_UNTAGGED_SHARE = 0.1  # fewer sentences than this with bare words are slips in a treebank that has tags


def words_with_own_tags(sentences: Sequence[Sentence], min_count: int = 1) -> frozenset[str] | None:
    """The commonest words of a treebank without tags; None for one with tags."""
    untagged = sum(each.tree is not None and not each.tree.leaves()[2] for each in sentences)
    if untagged <= _UNTAGGED_SHARE * len(sentences):
        return None
    counts = Counter(word for sentence in sentences for word in sentence.words)
    return frozenset(word for word, count in counts.most_common(_OWN_TAGS) if count >= min_count)


def is_hidden(tag: str) -> bool:
    return len(tag) > 2 and tag[0] == "«" and tag[-1] == "»"


def own_word(tag: str) -> str | None:
    """The word that a hidden tag stands for, unless it is shared."""
    return tag[1:-1] if is_hidden(tag) and not tag.endswith("…»") else None


def with_hidden_tags(tree: Tree, own: Collection[str] | None) -> Tree:
    """Tag the bare words. In a treebank without tags, whose `own` is not None, so are those alone in a phrase."""

    def tag(node: Tree, children: list[Any]) -> Tree:
        if own is None and node.is_preterminal:
            return node
        for index, word in enumerate(children):
            if isinstance(word, str):
                is_own = own is not None and word in own and not word.endswith("…")
                children[index] = Tree(f"«{word}»" if is_own else f"«{node.label}…»", word)
        return Tree(node.label, children)

    return tree if own is None and tree.leaves()[2] else tree.fold(tag)


def without_hidden_tags(tree: Tree) -> Tree:
    def untag(node: Tree, children: list[Any]) -> Any:
        is_tag = node is not tree and node.is_preterminal and is_hidden(node.label)
        return children[0] if is_tag else Tree(node.label, children)

    return tree.fold(untag) if any(map(is_hidden, tree.tags())) else tree
