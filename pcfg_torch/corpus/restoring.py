"""Putting back into a prediction the words that cleaning removed or changed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pcfg_torch.corpus.punctuation import is_punctuation
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import TOP, Tree

UNKNOWN_TAG = "X"
# Tags by which the evaluation protocols know punctuation, for input that has none.
_PUNCTUATION_TAGS = {
    **{mark: mark for mark in (",", "``", "''", "$", "#", "-LRB-", "-RRB-")},
    **dict.fromkeys(".?!。", "."),
    **dict.fromkeys(("`", "“", "‘"), "``"),
    **dict.fromkeys(("'", '"', "”", "’"), "''"),
    **dict.fromkeys(("(", "[", "{", "-LCB-", "-LSB-"), "-LRB-"),
    **dict.fromkeys((")", "]", "}", "-RCB-", "-RSB-"), "-RRB-"),
}


def _guess_tag(word: str) -> str:
    return _PUNCTUATION_TAGS.get(word, ":") if is_punctuation(word) else UNKNOWN_TAG


def flat_tree(sentence: Sentence, label: str = TOP) -> Tree:
    """One node over all the words: the stand-in for a sentence with no parse."""
    tags = sentence.tags or map(_guess_tag, sentence.words)
    return Tree(label, [Tree(tag, word) for word, tag in zip(sentence.words, tags, strict=True)])


def restore(cleaned: Sentence, predicted: Sentence) -> Sentence:
    """Give a prediction for a cleaned sentence every input word, as it was spelt.

    Of the input's annotation only tags are carried over. Punctuation joins the lowest phrase that covers the
    words on both sides of it, and depends on the root word.
    """
    if len(predicted) != len(cleaned):
        raise ValueError(f"the prediction has {len(predicted)} words, and its sentence {len(cleaned)}")
    source = cleaned if cleaned.original is None else cleaned.original
    kept = range(len(cleaned)) if cleaned.kept is None else cleaned.kept
    tags = list(source.tags or map(_guess_tag, source.words))
    known_tags = predicted.tags or (predicted.tree.tags() if predicted.tree else None)
    if known_tags:
        for index, tag in zip(kept, known_tags, strict=True):
            tags[index] = tag
    restored = replace(source, tags=tags, relations=None)
    tree = predicted.tree
    if not kept:
        tree = flat_tree(restored) if source.words else None
    elif tree is not None:
        tree = _restore_tree(tree, source.words, tags, kept)
    heads = predicted.heads if kept else ()
    return replace(
        restored,
        tags=tags if known_tags or source.tags or not kept else None,
        xpos=source.xpos if tuple(tags) == source.tags else None,
        tree=tree,
        heads=None if heads is None else _restore_heads(heads, len(source), kept),
    )


def _restore_tree(tree: Tree, words: Sequence[str], tags: Sequence[str], kept: Sequence[int]) -> Tree:
    def marks(start: int, end: int) -> list[Tree]:
        return [Tree(tags[index], words[index]) for index in range(start, end)]

    if tree.is_preterminal and len(words) > 1:
        tree = Tree(TOP, [tree])
    seen = 0
    written = kept[0]  # the input's words before this one are in place
    stack: list[tuple[str, Iterator[Tree | str], list[Tree | str]]] = [(tree.label, iter(tree.children), [])]
    while True:
        label, children, built = stack[-1]
        for child in children:
            if built and seen < len(kept) and (isinstance(child, str) or child.children):
                built += marks(written, kept[seen])
                written = kept[seen]
            if isinstance(child, Tree):
                stack.append((child.label, iter(child.children), []))
                break
            built.append(words[kept[seen]])
            written, seen = kept[seen] + 1, seen + 1
        else:
            stack.pop()
            if not stack:
                break
            stack[-1][2].append(Tree(label, built))
    before, after = marks(0, kept[0]), marks(written, len(words))
    only = built[0]
    # (TOP (S ... .)), as treebanks do
    if len(built) == 1 and isinstance(only, Tree) and not only.is_preterminal:
        return Tree(label, [Tree(only.label, [*before, *only.children, *after])])
    return Tree(label, [*before, *built, *after])


def _restore_heads(heads: Sequence[int], length: int, kept: Sequence[int]) -> list[int]:
    root = next((index + 1 for index, head in zip(kept, heads, strict=True) if not head), 1)
    restored = [0 if number == root else root for number in range(1, length + 1)]
    for index, head in zip(kept, heads, strict=True):
        restored[index] = kept[head - 1] + 1 if head else 0
    return restored
