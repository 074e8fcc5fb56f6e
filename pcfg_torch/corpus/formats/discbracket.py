"""Penn brackets whose words carry their places, ``(NN 0=Fische)``, so that phrases may have gaps."""

import re

from pcfg_torch.corpus.formats.brackets import read_brackets, tree_lines
from pcfg_torch.corpus.formats.discontinuous import Node, continuous_sentence
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt, most
from pcfg_torch.corpus.formats.leaves import innermost
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import Tree

_placed = re.compile(r"(\d{1,9})=(.+)", re.DOTALL).fullmatch
_AFTER_TREE = re.compile(r"(?<=\))\t(?![\s()]).*")
_PLACE = re.compile(r"(?<= )\d{1,9}(?=\))")


def is_discbracket(sample: Sample) -> bool:
    leaves = [leaf[-1] for leaf in innermost(sample) if leaf]
    if most(leaves, _placed):
        return True
    return most(leaves, str.isdecimal) and most(tree_lines(sample), _AFTER_TREE.search)


def _with_words(line: str) -> str:
    """A tab after the tree starts a comment or, where the leaves are only places, the words."""
    if not (after := _AFTER_TREE.search(line)):
        return line
    tree, words = line[: after.start()], after[0].replace("(", "-LRB-").replace(")", "-RRB-").split()
    places = sorted(map(int, _PLACE.findall(tree)))
    if len(places) != len(words):
        return tree
    spelling = dict(zip(places, words, strict=True))
    return _PLACE.sub(lambda place: f"{place[0]}={spelling[int(place[0])]}", tree)


def _in_order(file: File, sentence: Sentence, top: Tree) -> Sentence:
    leaves: dict[int, Node] = {}
    phrases: dict[str, Node] = {}
    stack: list[tuple[Tree | str, str | None]] = (
        [(top, None)] if top.is_preterminal else [(c, None) for c in top.children]
    )
    while stack:
        node, parent = stack.pop()
        if isinstance(node, Tree) and not node.is_preterminal:
            name = str(len(phrases))
            phrases[name] = Node(node.label, parent)
            stack += [(child, name) for child in node.children]
        elif isinstance(node, Tree) and (leaf := _placed(str(node.children[0]))):
            leaves[int(leaf[1])] = Node(node.label, parent, word=leaf[2])
        else:
            raise sentence.error(
                f"{str(node)[:40]!r} is not (TAG place=word); or read the file with --format brackets"
            )
    if len(leaves) != len(sentence) or max(leaves) - min(leaves) >= len(leaves):
        raise sentence.error("the words' places must count up, with none missing and none twice")
    in_order = [leaves[place] for place in sorted(leaves)]
    label = "" if top.is_preterminal else top.label
    return continuous_sentence(file, sentence.line or 1, sentence.id, in_order, phrases, label)


def read_discbracket(file: File) -> Items:
    for item in read_brackets(file.rewritten(_with_words)):
        if isinstance(item, Sentence) and item.tree is not None:
            yield from attempt(_in_order, file, item, item.tree)
        else:
            yield item
