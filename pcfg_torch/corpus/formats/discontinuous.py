"""Phrases with gaps, made continuous in the way that is usual for Negra and TIGER (Kübler 2005).

Punctuation that hangs from the top first joins the lowest phrase that covers the words on both sides of it. Each
phrase then keeps the run of children that holds its head, and the others are raised to its parent.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from pcfg_torch.corpus.formats.file import File
from pcfg_torch.corpus.punctuation import is_punctuation
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree

DISCONTINUOUS = "Discontinuous phrases made continuous by raising children"
VIRTUAL_ROOT = "VROOT"


class Node(NamedTuple):
    """A tag over a word, or a phrase. ``parent`` is a phrase's name, or None under the top."""

    label: str
    parent: str | None
    function: str = ""
    word: str = ""


class _Piece(NamedTuple):
    start: int
    end: int
    is_head: bool
    tree: Tree


def continuous_sentence(
    file: File,
    line: int,
    name: str | None,
    leaves: Sequence[Node],
    phrases: Mapping[str, Node],
    top: str = VIRTUAL_ROOT,
) -> Sentence:
    nodes = [*leaves, *phrases.values()]
    root = len(nodes)
    numbers = {None: root} | {key: number for number, key in enumerate(phrases, len(leaves))}
    for node in nodes:
        if node.parent not in numbers:
            raise file.error(
                f"the parent {node.parent!r} of {node.word or node.label!r} is not a phrase of its sentence",
                line,
            )
    parents = [numbers[node.parent] for node in nodes]
    depths = _depths(parents)
    if len(depths) <= root:
        raise file.error("the phrases form a cycle; every one must lead to the top", line)
    _lower_punctuation(leaves, parents, depths)

    pieces: list[list[_Piece]] = [[] for _ in range(root + 1)]
    for index, leaf in enumerate(leaves):
        pieces[parents[index]].append(_Piece(index, index + 1, _is_head(leaf), Tree(leaf.label, leaf.word)))
    for index in reversed(depths):
        if index == root or not pieces[index]:
            continue
        node, runs = nodes[index], _runs(pieces[index])
        # Where no head is marked, the longest run stays.
        kept = max(reversed(runs), key=lambda run: (any(p.is_head for p in run), run[-1].end - run[0].start))
        label = f"{node.label}-{node.function}" if node.function.strip("-") else node.label
        phrase = _Piece(
            kept[0].start, kept[-1].end, _is_head(node), Tree(label, [piece.tree for piece in kept])
        )
        raised = [piece._replace(is_head=False) for run in runs if run is not kept for piece in run]
        pieces[parents[index]] += [phrase, *raised]
        if raised:
            file.note(DISCONTINUOUS, node.label, line)
    return Sentence.from_tree(
        Tree(top, [piece.tree for piece in sorted(pieces[root])]), name, file.name, line
    )


def _is_head(node: Node) -> bool:
    return node.function.upper() in ("HD", "HEAD") or node.label.upper().endswith(("-HD", "/HD"))


def _depths(parents: Sequence[int]) -> dict[int, int]:
    """The depth of each node that leads to the root, parents first."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for child, parent in enumerate(parents):
        children[parent].append(child)
    depths, queue = {len(parents): 0}, [len(parents)]
    for node in queue:
        depths |= dict.fromkeys(children[node], depths[node] + 1)
        queue += children[node]
    return depths


def _lower_punctuation(leaves: Sequence[Node], parents: list[int], depths: Mapping[int, int]) -> None:
    attached = [
        index
        for index, leaf in enumerate(leaves)
        if leaf.parent is not None or not (leaf.label.startswith("$") or is_punctuation(leaf.word))
    ]
    for before, after in pairwise(attached):
        if after > before + 1:
            left, right = before, after
            while left != right:
                left, right = (
                    (parents[left], right) if depths[left] > depths[right] else (left, parents[right])
                )
            parents[before + 1 : after] = [left] * (after - before - 1)


def _runs(pieces: list[_Piece]) -> list[list[_Piece]]:
    runs: list[list[_Piece]] = []
    for piece in sorted(pieces):
        if runs and runs[-1][-1].end == piece.start:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return runs
