"""From tensors of probabilities or counts to rows with names."""

import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any
from urllib.parse import unquote

import torch
from torch import Tensor

from pcfg_torch.corpus.hidden_tags import own_word
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.formats.items import format_item
from pcfg_torch.grammars.grammar import Rule, Word, unused_name
from pcfg_torch.rules import DenseRules, Rules, SparseRules

Row = tuple[Any, ...]
Children = tuple[str | Word, ...]

_MOST_ROWS = 5_000_000
_MOST_WHOLE = 1000  # rules of one symbol; a markovized grammar has infinitely many
_STEPS_A_RULE = 200
_AMBIGUOUS = re.compile(r"""(['"]).+\1|[@$]".*|.*\s.*|""", re.DOTALL)


def named(values: Tensor, *axes: Sequence[Any], top: int | None, outcomes: int = 1) -> list[Row]:
    """A row for each entry above 0, or for the `top` largest over the last `outcomes` axes."""
    flat = values.detach().flatten(-outcomes)
    if top is not None and top < flat.shape[-1]:
        flat = torch.zeros_like(flat).scatter_(-1, *reversed(flat.topk(top)))
    if (count := int(flat.count_nonzero())) > _MOST_ROWS:
        raise InputError(f"a table would have {count:,} rows; ask for each symbol's largest, with --top")
    values = flat.view(values.shape)
    places = values.nonzero(as_tuple=True)
    columns = ([names[i] for i in place.tolist()] for names, place in zip(axes, places, strict=True))
    return list(zip(*columns, values[places].tolist(), strict=True))


def largest(rows: Iterable[Row], top: int | None) -> list[Row]:
    """The `top` rows for each thing given, the largest first."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[:-2]].append(row)
    return [row for group in groups.values() for row in sorted(group, key=lambda row: -row[-1])[:top]]


def spelt(rules: Iterable[Rule]) -> list[Row]:
    """Words have quotes. A symbol is as trees have it, unless it would read as a word or as two."""

    @cache
    def spell(item: str | Word) -> str:
        return item if isinstance(item, str) and not _AMBIGUOUS.fullmatch(item) else format_item(item)

    return [
        (spell(rule.parent), " ".join(map(spell, rule.children)) or "ε", rule.weight)
        for rule in rules
        if rule.weight
    ]


def phrase_rules(
    rules: Rules, values: Mapping[str, Tensor], names: Sequence[str], top: int | None
) -> Iterator[Rule]:
    """The start's rules and any listed or dense ones, weighed by `values`, which are shaped as their weights."""
    rows: list[Row] = [(unused_name("ROOT", names), *row) for row in named(values["root"], names, top=None)]
    if isinstance(rules, DenseRules):
        rows += named(values["binary"], names, names, names, top=top, outcomes=2)
    elif isinstance(rules, SparseRules):
        for name, index in (("binary", rules.binary_index), ("unary", rules.unary_index)):
            for symbols, value in named(values[name], index.tolist(), top=None) if name in values else ():
                rows.append((*(names[symbol] for symbol in symbols), value))
    words = {name: Word(word) for name in names if (word := own_word(unquote(name)))}
    return (Rule(row[0], tuple(words.get(child) or child for child in row[1:-1]), row[-1]) for row in rows)


def spliced(rules: Sequence[Rule], is_helper: Callable[[str], bool]) -> list[Rule]:
    """Counts with no helper of binarization that has just one rule. Others' counts do not say which went with which."""
    uses = Counter(rule.parent for rule in rules)
    only: dict[str | Word, Children] = {
        rule.parent: rule.children
        for rule in rules
        if uses[rule.parent] == 1
        and len(rule.children) == 2
        and rule.parent not in rule.children
        and is_helper(rule.parent)
    }

    def whole(children: Children) -> Children:
        return tuple(x for child in children for x in (whole(only[child]) if child in only else [child]))

    counts: dict[tuple[str, Children], float] = defaultdict(float)
    for rule in rules:
        if rule.parent not in only:
            counts[rule.parent, whole(rule.children)] += rule.weight
    return [Rule(*key, count) for key, count in counts.items()]


def whole_rules(rules: Iterable[Rule], helpers: Container[str | Word], top: int | None) -> Iterator[Rule]:
    """A PCFG's likeliest rules with its helpers multiplied out.

    They are found by their best derivations, and each then has the probability of all its derivations.
    """
    by_parent: dict[str | Word, list[Rule]] = defaultdict(list)
    by_children = defaultdict(list)
    for rule in sorted(rules, key=lambda rule: -rule.weight):
        by_parent[rule.parent].append(rule)
        by_children[rule.children].append(rule)

    @cache
    def parents(children: Children) -> dict[str, float]:
        found: dict[str, float] = defaultdict(float)
        for rule in by_children.get(children, ()) if len(children) == 1 else ():
            found[rule.parent] += rule.weight
        for split in range(1, len(children)):
            for (left, a), (right, b) in itertools.product(parts(children[:split]), parts(children[split:])):
                for rule in by_children.get((left, right), ()):
                    found[rule.parent] += a * b * rule.weight
        return found

    @cache
    def parts(children: Children) -> list[tuple[str | Word, float]]:
        return [(children[0], 1.0)] * (len(children) == 1) + [
            pair for pair in parents(children).items() if pair[0] in helpers
        ]

    wanted = min(2 * top, _MOST_WHOLE) if top else _MOST_WHOLE
    for parent in [name for name in by_parent if isinstance(name, str) and name not in helpers]:
        found: dict[Children, None] = {}
        for children in itertools.islice(_expansions(parent, by_parent, helpers), wanted * _STEPS_A_RULE):
            if children is not None:
                found[children] = None
            if len(found) == wanted:
                break
        yield from (Rule(parent, children, parents(children)[parent]) for children in found)


def _expansions(
    parent: str, by_parent: Mapping[str | Word, Sequence[Rule]], helpers: Container[str | Word]
) -> Iterator[Children | None]:
    """Best first, with None for each step that leaves a helper."""
    heap: list[tuple[float, int, float, Children, int, int]] = []
    order = itertools.count()

    def push(weight: float, items: Children, place: int, rank: int) -> None:
        if rank < len(rules := by_parent[items[place]]):
            heapq.heappush(heap, (-weight * rules[rank].weight, next(order), weight, items, place, rank))

    push(1.0, (parent,), 0, 0)
    while heap:
        cost, _, weight, items, place, rank = heapq.heappop(heap)
        push(weight, items, place, rank + 1)
        items = (*items[:place], *by_parent[items[place]][rank].children, *items[place + 1 :])
        if places := [index for index, item in enumerate(items) if item in helpers]:
            push(-cost, items, places[0], 0)
        yield None if places else items
