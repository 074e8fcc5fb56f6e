"""Writing given brackets into a parse: labels that the model lacks, and marks that cleaning hid from it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from pcfg_torch.corpus.known import FREE, UNLABELLED, Span
from pcfg_torch.corpus.tree import ROOT_LABELS, TOP, Tree


@dataclass
class _Node:
    label: str
    start: int
    end: int
    is_tag: bool
    is_given: bool = False


def imposed(tree: Tree, brackets: Sequence[Span], tags: Sequence[str] | None, kept: Sequence[int]) -> Tree:
    """The tree with these brackets and tags. On the words that the model saw, `kept`, it crosses none of them."""

    def seen(start: int, end: int) -> tuple[int, int]:
        return bisect_left(kept, start), bisect_left(kept, end)

    pairs = zip(tree.subtrees(), tree.spans(preterminals=True), strict=True)
    nodes = [_Node(*span, node.is_preterminal) for node, span in pairs]
    before = [(each.label, each.start, each.end) for each in nodes]
    for node in nodes:
        if node.is_tag and tags and tags[node.start] != FREE:
            node.label = tags[node.start]
    root, length = nodes[0], nodes[0].end
    for label, start, end in sorted(brackets, key=lambda span: span[0] is None):  # Labels choose first.
        if label is None and any(each.is_given and (each.start, each.end) == (start, end) for each in nodes):
            continue
        core = seen(start, end)
        free = [n for n in nodes if not n.is_given and n.start < n.end and seen(n.start, n.end) == core]
        free = [n for n in free if n is not root or (end - start == length and n.label not in ROOT_LABELS)]
        phrases = [each for each in free if not each.is_tag]
        named = [each for each in free if each.label == label and (not each.is_tag or end - start == 1)]
        # Where the model has a label of its own, and not this one, it cannot have known this one.
        if named or phrases:
            node = (named or phrases)[0]
            node.label, node.start, node.end, node.is_given = label or node.label, start, end, True
        else:
            inner = (
                i for i, n in enumerate(nodes) if i and start <= n.start < n.end <= end and not n.is_given
            )
            nodes.insert(next(inner, len(nodes)), _Node(label or UNLABELLED, start, end, False, True))
        for other in nodes:
            if other.start < start < other.end < end or start < other.start < end < other.end:
                first, last = seen(other.start, other.end)
                widen = first <= core[0] and core[1] <= last
                is_within = core[0] <= first and last <= core[1]
                if (
                    other.is_given
                ):  # It has yet to meet its own bracket, or is the same on what the model saw.
                    continue
                if widen and core[0] < core[1]:
                    other.start, other.end = min(other.start, start), max(other.end, end)
                elif is_within:
                    other.start, other.end = max(other.start, start), min(other.end, end)
                elif other.start < start:
                    other.end = start
                else:
                    other.start = end
    if before == [(each.label, each.start, each.end) for each in nodes]:
        return tree
    return _built(nodes, tree.words())


def _built(nodes: Sequence[_Node], words: Sequence[str]) -> Tree:
    """From nodes that do not cross, of which the upper come first."""
    empty = [each for each in nodes if each.start == each.end]
    full = sorted((n for n in nodes if n.start < n.end), key=lambda n: (n.start, -n.end, n.is_tag))
    stack: list[tuple[_Node, list[Tree | str]]] = [(_Node(TOP, 0, len(words), False), [])]
    for place in range(len(words) + 1):
        while len(stack) > 1 and stack[-1][0].end <= place:
            node, children = stack.pop()
            stack[-1][1].append(Tree(node.label, children))
            if len(stack) == 2 or stack[-1][0].end > place:
                stack[-1][1].extend(Tree(each.label, ()) for each in empty if each.start == place)
                empty = [each for each in empty if each.start != place]
        while full and full[0].start == place:
            stack.append((full.pop(0), []))
        stack[-1][1].extend(words[place : place + 1])
    (first, *others) = stack[0][1]
    return first if isinstance(first, Tree) and not others else Tree(TOP, stack[0][1])
