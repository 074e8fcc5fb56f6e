"""Between brackets and labels: constraints on brackets, MBR's trees, and derivations in rank space."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart import forest, inputs
from pcfg_torch.chart.cky import walks
from pcfg_torch.chart.inputs import Brackets
from pcfg_torch.chart.span_tree import SpanTree
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.walks.forms import Found, Parsing, Ranks
from pcfg_torch.rules.base import Rules
from pcfg_torch.rules.sparse import SparseRules
from pcfg_torch.semirings import MAX

if TYPE_CHECKING:
    from pcfg_torch.chart.cky.chart import Chart


class RankedTree(NamedTuple):
    """A derivation of a low-rank grammar: a tree, and the rank that each of its phrases (start, end) takes."""

    tree: SpanTree
    ranks: dict[tuple[int, int], int]


class NumberedSymbols(Sequence[str]):
    """X0, X1, ... for a model that does not name its symbols."""

    def __getitem__(self, index: Any) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return f"X{index}"

    def __len__(self) -> int:
        return 2**31


def helper_mask(rules: Rules, device: torch.device) -> Tensor:
    if outside := [symbol for symbol in rules.helpers if not 0 <= symbol < rules.num_symbols]:
        raise ValueError(f"helpers has {outside[0]}, but there are {rules.num_symbols} symbols")
    mask = torch.zeros(rules.num_symbols, dtype=torch.bool, device="cpu")
    mask[list(rules.helpers)] = True
    return mask.to(device)


def span_weights(
    scores: Tensor | None,
    required: Brackets,
    forbidden: Brackets,
    lengths: Tensor,
    like: Tensor,
    rules: Rules,
) -> Weights:
    """As `inputs.span_weights`, but a helper neither makes a required bracket nor breaks a forbidden one."""
    if not rules.helpers or (required is None and forbidden is None):
        return inputs.span_weights(scores, required, forbidden, lengths, like, rules.num_symbols)
    required = required and [list(spans) for spans in required]  # read twice
    is_helper = helper_mask(rules, like.device)
    if isinstance(rules, SparseRules):
        above, below = is_helper[rules.unary_index.to(like.device).T]
        if (above & ~below).any():
            raise ValueError(
                "brackets can be required or forbidden only where no helper has a unary rule to another kind of "
                "symbol, as it has when a rule of three or more children holds one that may be empty"
            )
    weights = inputs.span_weights(scores, required, None, lengths, like, rules.num_symbols)
    wanted, unwanted = (
        inputs.span_weights(None, None, [()] * len(lengths) if spans is None else spans, lengths, like, 1)[
            "span_scores"
        ]
        == -inf
        for spans in (required, forbidden)
    )
    banned = torch.where(is_helper, wanted[..., None], unwanted[..., None])
    free = weights["label_scores"] if "label_scores" in weights else like.new_zeros(())
    return weights | {"label_scores": torch.where(banned, -inf, free)}


def labelled(
    brackets: list[SpanTree | None], labels: Tensor, tags: Tensor, first_tag: int
) -> list[SpanTree | None]:
    """Binary trees with the `labels` [B, start, end] of their spans, and `tags` [B, n] under those that are no tag."""
    found = walks.nodes_of(brackets)
    row, start, end = torch.as_tensor(np.stack([_rows(found), *found.nodes[1:3]]), device=labels.device)
    label, tag = torch.stack([labels[row, start, end], tags[row, start]]).cpu().numpy()
    over_tag = (found.nodes[3] == 0) & (label < first_tag)  # the top of a unary chain
    nodes = np.stack([label, *found.nodes[1:3], found.nodes[3] + over_tag])
    below = np.stack([tag, *found.nodes[1:]])[:, over_tag]
    return _one_each(found._replace(nodes=np.insert(nodes, np.flatnonzero(over_tag) + 1, below, 1)))


@torch.no_grad()
def best_derivations(chart: "Chart") -> list[RankedTree | None]:
    """Of a chart with low-rank rules."""
    parsing = dispatch.attempt(chart.parsed_backend, lambda: walks.parsing_of(chart, maxima=True))
    if parsing is not None and _cheaper_in_rank_space(parsing):
        found = _best(chart, _in_rank_space(chart, parsing))
        ranks = found.nodes[0, found.nodes[3] > 0]
        found.nodes[0] = _best_symbols(parsing, found)
    else:
        found = _best(chart, parsing) if parsing else walks.nodes_of(chart.walk(MAX, forest.best))
        ranks = _best_ranks(chart.rules_with(chart.weights), found)
    by_span: list[dict[tuple[int, int], int]] = [{} for _ in found.counts]
    phrases = np.stack([_rows(found), *found.nodes[1:3]])[:, found.nodes[3] > 0]
    for row, start, end, rank in zip(*phrases.tolist(), ranks.tolist(), strict=True):
        by_span[row][start, end] = rank
    return [tree and RankedTree(tree, own) for tree, own in zip(_one_each(found), by_span, strict=True)]


def _best(chart: "Chart", parsing: Parsing) -> Found:
    return dispatch.run("walks", "ranked", chart.parsed_backend, parsing.root, parsing, 1)


def _factors(parsing: Parsing) -> tuple[Tensor, Tensor]:
    assert isinstance(parsing.rules, Ranks) and parsing.rules.parent is not None
    return parsing.rules.parent, parsing.rules.picks


def _cheaper_in_rank_space(parsing: Parsing) -> bool:
    (parent, picks), spans = _factors(parsing), int((parsing.lengths * (parsing.lengths - 1)).sum()) // 2
    size, ranks = parent.shape[1:]
    by_label = parsing.scores is not None and parsing.scores.shape[3] > 1
    return not by_label and 2 * ranks * (max(len(parent), len(picks)) * size + spans) < 3 * size * spans


def _in_rank_space(chart: "Chart", parsing: Parsing) -> Parsing:
    """Simple rules whose nonterminals are the ranks: between a rank and the next lies the best symbol."""
    parent = _factors(parsing)[0]
    above, size = _picks_and_root(parsing), parsing.size
    above, parent = (each.expand(max(len(above), len(parent)), -1, -1) for each in (above, parent))
    ranks = dispatch.run("walks", "max_product", chart.parsed_backend, parent, above[..., :size], parent)
    above = torch.cat([ranks, above[..., size:]], 2)
    return parsing._replace(rules=Ranks(None, above[:, :-1]), size=parent.shape[2], root=above[:, -1])


def _picks_and_root(parsing: Parsing) -> Tensor:
    picks, root = _factors(parsing)[1], parsing.root[:, None]
    return torch.cat([each.expand(max(len(picks), len(root)), -1, -1) for each in (picks, root)], 1)


def _best_symbols(parsing: Parsing, found: Found) -> np.ndarray:
    """The labels of trees whose phrases are labelled by rank."""
    (parent, picks), label, (phrases, left, right) = _factors(parsing), found.nodes[0], _families(found)
    size, ranks = parent.shape[1:]
    picked_by = np.full(len(label), -1)
    picked_by[left], picked_by[right] = label[phrases], ranks + label[phrases]
    row, pick, rank = torch.as_tensor(
        np.stack([_rows(found), picked_by, label])[:, phrases], device=picks.device
    )
    root = parsing.root[row % len(parsing.root), :size]
    above = torch.where(pick[:, None] < 0, root, picks[row % len(picks), pick, :size])
    symbols = label - ranks + size
    symbols[phrases] = (above + parent.mT[row % len(parent), rank]).argmax(1).cpu().numpy()
    return symbols


def _best_ranks(rules: Any, found: Found) -> np.ndarray:
    """The rank of each phrase, which depends on its rule alone."""
    family = _families(found)
    index = np.stack([_rows(found)[family[0]], *(found.nodes[0, nodes] for nodes in family)])
    row, parent, left, right = torch.as_tensor(index, device=rules.root.device)
    by_rank = (
        rules.pick("parent", row, parent) + rules.pick("left", row, left) + rules.pick("right", row, right)
    )
    return by_rank.argmax(1).cpu().numpy()


def _families(found: Found) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of the phrases of binary trees, and of their children. A subtree over w words has 2w - 1 nodes."""
    (phrases,) = found.nodes[3].nonzero()
    return phrases, phrases + 1, phrases + 2 * (found.nodes[2] - found.nodes[1])[phrases + 1]


def _rows(found: Found) -> np.ndarray:
    """Each node's sentence, where a sentence has at most one binary tree."""
    roots = (found.nodes[1] == 0) & (np.roll(found.nodes[3], 1) == 0)  # the last node of a tree is a leaf
    return np.flatnonzero(found.counts)[roots.cumsum() - 1]


def _one_each(found: Found) -> list[SpanTree | None]:
    return [trees[0] if trees else None for trees in walks.trees_of(found)]
