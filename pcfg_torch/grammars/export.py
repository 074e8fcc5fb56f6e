"""Turn tensors of log-weights into the rules of a `Grammar`."""

from collections.abc import Iterable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.grammars.grammar import Grammar, Rule, Word, unused_name


def symbol_names(nonterminals: int, preterminals: int) -> list[str]:
    """Names for induced symbols, in the chart's order: N0, N1, ..., T0, T1, ..."""
    return [f"N{i}" for i in range(nonterminals)] + [f"T{i}" for i in range(preterminals)]


def rules_of(
    parent: str,
    log_weights: Float[Tensor, "*children"],
    choices: Sequence[str | Word],
    top: int | None = None,
) -> list[Rule]:
    """The `top` heaviest rules of `parent` (all by default), heaviest first and without those of weight 0.

    `log_weights` has one axis for each child, and `choices` names the positions along an axis.
    """
    flat = log_weights.detach().flatten()
    if top is None or top >= len(flat):
        values, positions = flat.sort(descending=True, stable=True)
    else:
        values, positions = flat.topk(top)
    children = torch.stack(torch.unravel_index(positions, log_weights.shape), dim=1).tolist()
    weights = values.cpu().double().exp().tolist()
    return [
        Rule(parent, tuple(choices[child] for child in row), weight)
        for row, weight in zip(children, weights, strict=True)
        if weight != 0
    ]


def rooted_grammar(
    root: Float[Tensor, " symbols"], names: Sequence[str], rules: Iterable[Rule], top: int | None = None
) -> Grammar:
    """`rules` under a new start symbol, ROOT, that rewrites as `names[i]` with log-weight `root[i]`."""
    start = unused_name("ROOT", names)
    return Grammar(start, [*rules_of(start, root, names, top), *rules])


def dense_grammar(
    binary: Iterable[Float[Tensor, "S S"]],
    root: Float[Tensor, " symbols"],
    emissions: Float[Tensor, "T V"],
    words: Sequence[str],
    names: Sequence[str] | None = None,
    top: int | None = None,
) -> Grammar:
    """The grammar of dense log-weights, keeping the `top` heaviest rules of each symbol (all by default).

    `binary` is an [N, S, S] tensor, or yields one [S, S] slice for each nonterminal, so that a factored
    grammar never builds the whole. `names` are those of the S symbols, nonterminals first.
    """
    preterminals = len(emissions)
    rules: list[Rule] = []
    for parent, pairs in enumerate(binary):
        names = names or symbol_names(len(pairs) - preterminals, preterminals)
        rules += rules_of(names[parent], pairs, names, top)
    names = names or symbol_names(0, preterminals)
    terminals = [Word(word) for word in words]
    for name, row in zip(names[len(names) - preterminals :], emissions, strict=True):
        rules += rules_of(name, row, terminals, top)
    return rooted_grammar(root, names, rules, top)
