"""Annotation as a constraint: what is known of a sentence's structure, be it little or all."""

from bisect import bisect_left
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from pcfg_torch.corpus.tree import ROOT_LABELS, Tree

FREE = "_"  # in place of a tag that is not known
UNLABELLED = "X"

Span = tuple[str | None, int, int]  # A label, or None for any; words count from 0, and the end is exclusive.


class Known(NamedTuple):
    """A model's chart holds only the structures that agree with it.

    Attributes:
        brackets: those that a tree has, parents first.
        heads: as in CoNLL, with None where a word's is not known.
        whole: the tree has no other brackets. Where a chart has the tags as labels, they are among these.
        span_marginals: a teacher's, for a CRF: tensors [n + 1, n + 1] by the CRF's label, or None for any phrase.
        arc_marginals: likewise, a tensor [head, dependent] with the roots on its diagonal.
    """

    brackets: Sequence[Span] = ()
    heads: Sequence[int | None] = ()
    whole: bool = False
    span_marginals: Mapping[str | None, Any] | None = None
    arc_marginals: Any = None

    def __bool__(self) -> bool:
        """Whether it rules anything out."""
        return self.whole or bool(self.brackets) or any(head is not None for head in self.heads)

    @property
    def is_taught(self) -> bool:
        return self.span_marginals is not None or self.arc_marginals is not None

    @classmethod
    def of_whole(cls, tree: Tree, tags: bool = True) -> "Known":
        return cls(tuple(span for span in tree.spans(preterminals=tags) if span[1] < span[2]), whole=True)

    @classmethod
    def of_brackets(cls, tree: Tree) -> "Known":
        """Its phrases without their labels."""
        return cls(
            tuple(dict.fromkeys((None, start, end) for _, start, end in tree.spans() if end - start > 1))
        )

    @classmethod
    def of_tags(cls, tags: Sequence[str] | None) -> "Known":
        """Each tag that is not free, as a bracket over its word."""
        return cls([(tag, place, place + 1) for place, tag in enumerate(tags or ()) if tag != FREE])

    def within(self, kept: Sequence[int] | None) -> "Known":
        """Among the words that cleaning kept."""
        if kept is None:
            return self
        spans = (
            (label, bisect_left(kept, start), bisect_left(kept, end)) for label, start, end in self.brackets
        )
        numbers: dict[int | None, int] = {0: 0, **{place + 1: number for number, place in enumerate(kept, 1)}}
        heads = tuple(numbers.get(self.heads[place]) for place in kept) if self.heads else ()
        return Known(tuple(dict.fromkeys(span for span in spans if span[1] < span[2])), heads, self.whole)

    def holds_in(self, tree: Tree) -> bool:
        spans = tree.spans(preterminals=True)
        return {*spans, *((None, start, end) for _, start, end in spans)}.issuperset(self.brackets)


def read_partial(tree: Tree, phrases: Container[str]) -> tuple[Known, list[str]]:
    """The brackets and the tags of a partial tree, whose `X` is no label.

    A label right above one word is its tag, unless it is among the model's `phrases`.
    """
    spans, tags = tree.spans(preterminals=True), [FREE] * len(tree.words())
    brackets: list[Span] = []
    for node, (label, start, end) in zip(tree.subtrees(), spans, strict=True):
        is_free = label in (UNLABELLED, FREE) or (node is tree and label in ROOT_LABELS)
        if start == end or (is_free and end - start in (1, len(tags))):
            continue
        if node.is_preterminal and label not in phrases:
            tags[start] = label
        else:
            brackets.append((None if is_free or not label else label, start, end))
    return Known(tuple(brackets)), tags


def projective(heads: Sequence[int]) -> list[int]:
    """One root and no crossing arcs: the shortest offender moves to its head's head (Nivre and Nilsson 2005)."""
    root = heads.index(0) + 1
    lifted = [0, *(head or (root if word != root else 0) for word, head in enumerate(heads, 1))]

    def is_under(word: int, head: int) -> bool:
        while word and word != head:
            word = lifted[word]
        return word == head

    def offends(word: int) -> bool:
        head = lifted[word]
        return not all(is_under(other, head) for other in range(min(word, head) + 1, max(word, head)))

    while offenders := [word for word in range(1, len(lifted)) if offends(word)]:
        word = min(offenders, key=lambda each: abs(lifted[each] - each))
        lifted[word] = lifted[lifted[word]]
    return lifted[1:]
