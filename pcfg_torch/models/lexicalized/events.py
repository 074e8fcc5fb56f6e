"""What a lexicalized grammar generates, and given what: from a tree's parts to the events of its factors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcfg_torch.chart import HeadedRules, HeadedTree, SpanTree
from pcfg_torch.chart.headed_tree import LEFT, RIGHT
from pcfg_torch.chart.hypergraph.headed import parts_of
from pcfg_torch.corpus import Vocabulary
from pcfg_torch.corpus.symbols import labels_of
from pcfg_torch.models.treebank.model import TreebankPCFG


class Factor(NamedTuple):
    """P(outcome | contexts[0]), backing off through the other contexts."""

    outcome: str
    contexts: tuple[tuple[str, ...], ...]

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(name for context in self.contexts for name in context), self.outcome]


def _factor(outcome: str, *contexts: str) -> Factor:
    return Factor(outcome, tuple(tuple(context.split()) for context in contexts))


# A relation is the label of a phrase with the side that its dependent is on. After the last context comes the
# unlexicalized grammar: its rule, any preterminal alike, and its lexicon.
FACTORS = {
    "rule": _factor(
        "rule", "parent head_preterminal head_word", "parent head_preterminal", "parent head_tag"
    ),
    "preterminal": _factor(
        "preterminal", "symbol relation head_tag head_word", "symbol relation head_tag", "symbol"
    ),
    "word": _factor(
        "word",
        "preterminal symbol relation head_tag head_word",
        "preterminal symbol relation head_tag",
    ),
}


class Parts(NamedTuple):
    """Parts of one kind from a whole batch: each one's sentence, and the columns of `HeadedParts.index`."""

    rows: Tensor
    columns: Tensor


class EventReader(nn.Module):
    """Reads heads into a treebank grammar in head-outward normal form, and events out of its trees' parts."""

    parent: Tensor
    tag: Tensor
    lower_case: Tensor

    def __init__(self, coarse: TreebankPCFG) -> None:
        super().__init__()
        names, phrases = coarse.inventory.names, len(coarse.inventory.phrases)
        index, relations = [], []
        self._sides: dict[tuple[int, ...], int] = {}
        for parent, left, right in coarse.inventory.rules:
            side = RIGHT if coarse.transform.head_is_left(names[parent], names[left], names[right]) else LEFT
            self._sides[parent, left, right] = side
            index.append((parent, left, right, side) if side == RIGHT else (parent, right, left, side))
            whole_phrase = names[parent].lstrip("@").partition("|")[0]
            relations.append(f"{labels_of(whole_phrase)[-1]} {side}")
        self.rules = HeadedRules(torch.tensor(index), len(names), _numbered(relations))
        tables = {
            "parent": torch.tensor(index)[:, 0],
            "tag": _numbered([""] * phrases + coarse.inventory.tags),
            "lower_case": _numbered([word.lower() for word in coarse.lexicon.terminals.names]),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def headed(self, tree: SpanTree | None) -> HeadedTree | None:
        """The tree with its heads; None if the grammar lacks one of its rules."""
        stack: list[HeadedTree] = []
        for label, start, end, below in reversed(list(tree.nodes() if tree else ())):
            children = tuple(stack.pop() for _ in below)
            side = self._sides.get((label, *(child.label for child in children)))
            if children and side is None:
                return None
            stack.append(
                HeadedTree(label, start, end, start if side is None else children[1 - side].head, children)
            )
        return stack[0] if stack else None

    def tree_parts(self, trees: Sequence[HeadedTree | None]) -> dict[str, Parts]:
        listed = [(row, parts_of(tree, self.rules)) for row, tree in enumerate(trees) if tree is not None]
        found = {}
        for kind, columns in (("binary", 3), ("arcs", 6), ("root", 3)):
            rows = [(row, *part) for row, parts in listed for part in parts[kind]]
            table = self.parent.new_tensor(rows).view(-1, 1 + columns)
            found[kind] = Parts(table[:, 0], table[:, 1:])
        return found

    def rule_events(self, words: Tensor, binary: Parts) -> dict[str, Tensor]:
        position, preterminal, rule = binary.columns.T
        return {
            **self._head(words[binary.rows, position], preterminal),
            "parent": self.parent[rule],
            "rule": rule,
        }

    def dependent_events(self, words: Tensor, parts: Mapping[str, Parts]) -> dict[str, Tensor]:
        """Those of the arcs, then those of the roots, which depend on no word in a relation of their own."""
        arcs, root = parts["arcs"], parts["root"]
        head = self._head(words[arcs.rows, arcs.columns[:, 0]], arcs.columns[:, 1]) | {
            "relation": arcs.columns[:, 4] + 1
        }
        position, preterminal, symbol = torch.cat([arcs.columns[:, [2, 3, 5]], root.columns]).T
        return {
            **{name: nn.functional.pad(column, (0, len(root.rows))) for name, column in head.items()},
            "symbol": symbol,
            "preterminal": preterminal,
            "word": words[torch.cat([arcs.rows, root.rows]), position],
        }

    def _head(self, word: Tensor, preterminal: Tensor) -> dict[str, Tensor]:
        return {
            "head_word": self.lower_case[word],
            "head_tag": self.tag[preterminal],
            "head_preterminal": preterminal,
        }


def _numbered(names: Sequence[str]) -> Tensor:
    return torch.tensor(Vocabulary(names, unknown=None).encode(names))
