"""Putting back into a prediction the words that cleaning removed or changed."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pcfg_torch.corpus.confidence import Bracket, Confidence
from pcfg_torch.corpus.imposing import imposed
from pcfg_torch.corpus.known import FREE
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


def _every_tag(sentence: Sentence) -> list[str]:
    pairs = zip(sentence.tags or [FREE] * len(sentence), sentence.words, strict=True)
    return [_guess_tag(word) if tag == FREE else tag for tag, word in pairs]


def flat_tree(sentence: Sentence, label: str = TOP) -> Tree:
    """One node over all the words: the stand-in for a sentence with no parse."""
    return Tree(label, map(Tree, _every_tag(sentence), sentence.words))


def restore(cleaned: Sentence, predicted: Sentence) -> Sentence:
    """Give a prediction for a cleaned sentence every input word, as it was spelt.

    Of the input's annotation only tags and `known` brackets are carried over. Punctuation joins the lowest
    phrase that covers the words on both sides of it, and depends on the root word.
    """
    if len(predicted) != len(cleaned):
        raise ValueError(f"the prediction has {len(predicted)} words, and its sentence {len(cleaned)}")
    source = cleaned if cleaned.original is None else cleaned.original
    kept = range(len(cleaned)) if cleaned.kept is None else cleaned.kept
    tags, tree = _every_tag(source), predicted.tree
    tree_tags = tree.tags() if tree else None
    if known_tags := predicted.tags or tree_tags:
        for index, tag, other in zip(kept, known_tags, tree_tags or known_tags, strict=True):
            if (tag := other if tag == FREE else tag) != FREE:
                tags[index] = tag
    restored = replace(source, tags=tags, some_heads=None, known=None)
    if not kept:
        tree = flat_tree(restored) if source.words else None
    elif tree is not None:
        tree = _restore_tree(tree, source.words, tags, kept)
    if tree is not None and source.known is not None:
        tree = imposed(tree, source.known.brackets, source.tags, kept)
        tags = tree.tags()
    heads = predicted.heads if kept else ()
    heads = None if heads is None else _restore_heads(heads, len(source), kept)
    relations = dict(zip(kept, predicted.relations or (), strict=False))
    return replace(
        restored,
        tags=tags if known_tags or source.tags or not kept else None,
        xpos=source.xpos if tuple(tags) == source.tags else None,
        tree=tree,
        heads=heads,
        relations=[relations.get(index, "punct") for index in range(len(source))] if relations else None,
        confidence=predicted.confidence
        and _restore_confidence(predicted.confidence, tree, len(source), kept),
    )


def _restore_confidence(own: Confidence, tree: Tree | None, length: int, kept: Sequence[int]) -> Confidence:
    """A bracket that the model did not make was given, or is the top that every tree gets."""
    known, otherwise = (
        {each[:3]: each.probability for each in own.brackets},
        float(bool(own.posterior or own.brackets)),
    )
    brackets = (
        Bracket(
            label, start, end, known.get((label, bisect_left(kept, start), bisect_left(kept, end)), otherwise)
        )
        for label, start, end in (tree.spans() if tree else ())
    )
    arcs = dict(zip(kept, own.arcs, strict=False))
    return Confidence(own.posterior, tuple(brackets), tuple(map(arcs.get, range(length))) if arcs else ())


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
