"""The headed-span recurrence, in O(n⁴) (Eisner and Satta 1999), over the constituents that pruning leaves.

    hook[C k j, h]  = Σ_d  item[C k j, d] · arc(h, d)
    item[A i j, h]  = span(A i j, h) · Σ_{A → B C, k}  item[B i k, h] · hook[C k j, h] · rule(A → B C, h)

and its mirror image. The hook sums the dependent's head out first, so no product names more than four
positions. A head is a word with a preterminal: weights may depend on the tags of both ends of an arc.
"""

from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from pcfg_torch.chart.headed_tree import LEFT, RIGHT
from pcfg_torch.chart.hypergraph.building import GraphBuilder, SentenceGraph, distinct, join
from pcfg_torch.kernels.hypergraph.graph import NO_CHILD


class HeadedRules:
    """The rules of a lexicalized grammar, without their weights.

    Args:
        index: rows (parent, head child, dependent child, side), each at most once. Side 0 puts the dependent
            on the left, 1 on the right.
        num_symbols: how many symbols there are.
        relations: for each rule, the class of rules whose arcs weigh alike. By default there is one.
        roles: for each symbol, the number that rules call it by as a dependent. By default, its own.
    """

    def __init__(
        self,
        index: Int[Tensor, "R 4"],
        num_symbols: int,
        relations: Int[Tensor, " R"] | None = None,
        roles: Int[Tensor, " S"] | None = None,
    ) -> None:
        if index.dim() != 2 or index.shape[1] != 4:
            raise ValueError(f"index must have shape [rules, 4], got {list(index.shape)}")
        relations = torch.zeros(len(index)) if relations is None else relations
        roles = torch.arange(num_symbols) if roles is None else roles
        if relations.shape != index.shape[:1] or roles.shape != (num_symbols,):
            raise ValueError(f"expected {len(index)} relations and {num_symbols} roles")
        self.index, self.relations, self.roles = (x.long().cpu().numpy() for x in (index, relations, roles))
        self.num_symbols = num_symbols
        self.numbers = {tuple(rule): number for number, rule in enumerate(self.index.tolist())}
        if ((self.index < 0) | (self.index >= [num_symbols] * 3 + [2])).any():
            raise ValueError(f"index must hold symbols under {num_symbols}, and sides 0 or 1")
        if len(self.numbers) != len(index):
            raise ValueError("index lists a rule twice")

    def graph(self, length: int, constituents: np.ndarray) -> SentenceGraph:
        """The recurrence for a sentence that may use these sorted rows (start, end, symbol) and no others.

        Leaves, where a head is two columns (position, preterminal):
            binary: head, rule
            arcs: head, dependent's head, relation, dependent's symbol
            root: head, symbol
            constituents: start, end, symbol
        Marks are (symbol, start, end, head's position).
        """
        start, end, symbol = constituents.T
        width = end - start
        words = np.flatnonzero(width == 1)
        position, tag = start[words], symbol[words]
        # A slot gathers the constituents of one span that rules cannot tell apart as dependents.
        slots, slot_of = distinct(start, end, self.roles[symbol])
        rule, parent, child, slot = self._anchor(length, constituents, slots)
        usable, heads = _propagate_heads(width, words, parent, child, slot, slot_of)
        rule, parent, child, slot = (column[usable] for column in (rule, parent, child, slot))

        build = GraphBuilder()
        owner, head = heads.nonzero()  # one item for each head of each constituent
        marks = np.stack([symbol[owner], start[owner], end[owner], position[head]], 1)
        sums, items = build.items(3 * width[owner]), build.items(3 * width[owner] + 1, marks)
        spans = build.leaves("constituents", start, end, symbol)
        build.edges(items, spans[owner], np.where(width[owner] == 1, NO_CHILD, sums))

        use, below = join(child, owner)
        above = np.searchsorted(owner * len(words) + head, parent[use] * len(words) + head[below])
        (h, r), which_rule = distinct(head[below], rule[use])
        rules = build.leaves("binary", position[h], tag[h], r)
        (hook_slot, hook_head, relation), which_hook = distinct(
            slot[use], head[below], self.relations[rule[use]]
        )
        hooks = build.items(3 * (slots[1] - slots[0])[hook_slot] + 2)
        build.edges(sums[above], rules[which_rule], items[below], hooks[which_hook])

        hook, below = join(hook_slot, slot_of[owner])
        (h, d, *classes), which_arc = distinct(hook_head[hook], head[below], relation[hook], marks[below, 0])
        arcs = build.leaves("arcs", position[h], tag[h], position[d], tag[d], *classes)
        build.edges(hooks[hook], arcs[which_arc], items[below])

        top = np.flatnonzero(width[owner] == length)
        roots = build.leaves("root", position[head[top]], tag[head[top]], marks[top, 0])
        build.edges(build.items(np.array([3 * length + 3])), roots, items[top])
        return build.finish()

    def _anchor(self, length: int, constituents: np.ndarray, slots: tuple[np.ndarray, ...]) -> np.ndarray:
        """Rows (rule, parent, head child, slot): each way to apply a rule, heads aside, narrowest first."""
        start, end, symbol = constituents.T
        slot_start, slot_end, role = slots
        edges, size = length + 1, self.num_symbols
        occupied = np.zeros((edges, edges), dtype=bool)
        occupied[start, end] = True
        keys = (start * edges + end) * size + symbol
        found = []
        for side in (LEFT, RIGHT):
            child, slot = join(end, slot_start) if side == RIGHT else join(start, slot_end)
            i, j = (start[child], slot_end[slot]) if side == RIGHT else (slot_start[slot], end[child])
            child, slot, span = (column[occupied[i, j]] for column in (child, slot, i * edges + j))
            wanted = (symbol[child] * size + role[slot]) * 2 + side
            pair, rule = join(wanted, self.index[:, 1:] @ [2 * size, 2, 1])
            kept, parent = join(span[pair] * size + self.index[rule, 0], keys)
            found.append(np.stack([rule[kept], parent, child[pair[kept]], slot[pair[kept]]]))
        rows = np.concatenate(found, 1)
        return rows[:, (end - start)[rows[1]].argsort(kind="stable")]


def _propagate_heads(
    width: np.ndarray,
    words: np.ndarray,
    parent: np.ndarray,
    child: np.ndarray,
    slot: np.ndarray,
    slot_of: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Which anchored rules have a dependent that can be built, and which words can head each constituent."""
    heads = np.zeros((len(width), len(words)), dtype=bool)
    heads[words, np.arange(len(words))] = True
    filled, usable = np.zeros(len(width), dtype=bool), np.zeros(len(parent), dtype=bool)
    filled[slot_of[words]] = True
    for first, last in pairwise(np.flatnonzero(np.diff(width[parent], prepend=0, append=0))):
        usable[first:last] = filled[slot[first:last]]
        rules = first + np.flatnonzero(usable[first:last])
        rule, head = heads[child[rules]].nonzero()
        heads[parent[rules[rule]], head] = True
        filled[slot_of[parent[rules[rule]]]] = True
    return usable, heads
