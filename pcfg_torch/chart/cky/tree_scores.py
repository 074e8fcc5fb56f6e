"""The log-weights of given trees, gathered for a whole batch at once."""

from collections.abc import Sequence
from math import inf

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart.span_tree import SpanTree
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.rules.base import Rules

_COLUMNS = {"root": 2, "spans": 4, "words": 3, "unary": 3, "binary": 4}


def score_trees(
    rules: Rules, weights: Weights, lengths: list[int], trees: Sequence[SpanTree | None]
) -> Tensor:
    """[B]. `weights` has "root" as [1 or B, S], "emissions", and any span scores."""
    emissions = weights["emissions"]
    parts = {
        name: torch.as_tensor(
            np.array(rows, dtype=np.int64).reshape(-1, _COLUMNS[name]).T, device=emissions.device
        )
        for name, rows in _parts(trees, lengths, rules.num_symbols).items()
    }
    terms = []

    rows, symbol = parts["root"]
    terms.append((rows, weights["root"][rows % len(weights["root"]), symbol]))

    rows, position, symbol = parts["words"]
    tag = symbol - (rules.num_symbols - emissions.shape[-1])
    terms.append((rows, emissions[rows, position, tag.clamp(min=0)].masked_fill(tag < 0, -inf)))

    rows, parent, left, right = parts["binary"]
    last = rules.num_nonterminals - 1
    terms.append(
        (rows, rules.score_binary(rows, parent.clamp(max=last), left, right).masked_fill(parent > last, -inf))
    )
    terms.append((parts["unary"][0], rules.score_unary(*parts["unary"])))

    rows, start, end, symbol = parts["spans"]
    if "span_scores" in weights:
        terms.append((rows, weights["span_scores"][rows, start, end]))
    if "label_scores" in weights:
        terms.append((rows, weights["label_scores"][rows, start, end, symbol]))

    owners, values = zip(*terms, strict=True)
    return emissions.new_zeros(len(trees)).index_add(0, torch.cat(owners), torch.cat(values))


def _parts(
    trees: Sequence[SpanTree | None], lengths: list[int], symbols: int
) -> dict[str, list[tuple[int, ...]]]:
    parts: dict[str, list[tuple[int, ...]]] = {name: [] for name in _COLUMNS}
    for row, (tree, length) in enumerate(zip(trees, lengths, strict=True)):
        if tree is None:
            continue
        if (tree.start, tree.end) != (0, length):
            raise ValueError(
                f"tree {row} covers [{tree.start}, {tree.end}), but its sentence has {length} words"
            )
        parts["root"].append((row, tree.label))
        parts["spans"].append((row, 0, length, tree.label))
        for label, start, end, children in tree.nodes():
            if not 0 <= label < symbols:
                raise ValueError(f"tree {row} has the label {label}, but there are {symbols} symbols")
            match children:
                case (left, right) if start == left.start < left.end == right.start < right.end == end:
                    parts["binary"].append((row, label, left.label, right.label))
                    parts["spans"] += (row, start, left.end, left.label), (row, left.end, end, right.label)
                case (only,) if (only.start, only.end) == (start, end):
                    parts["unary"].append((row, label, only.label))
                case () if end == start + 1:
                    parts["words"].append((row, start, label))
                case _:
                    raise ValueError(
                        f"in tree {row}, the node over [{start}, {end}) must be a leaf over one word, "
                        "or have one or two children that cover it"
                    )
    return parts
