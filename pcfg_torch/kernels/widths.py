"""The tuned pass for any device: one width of the whole batch at a time, with a constant number of operations.

Both passes map tensors to tensors and never wait for the device, so they can be CUDA graphs. They are written on
jets, so the same loops give second derivatives. `d_x` is the adjoint of x.

A table is [n + 1, n + 1, B, D] and holds each span twice: as a left child at [width, start], and as a right child
at [n + 1 - width, end]. The children of a width's spans are then two slices, and a width is [start, B, ...].
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from math import inf

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.jets import Jet, Jets, flatten, joined, orders, product, times, unflatten, weighted
from pcfg_torch.kernels.passes import Weights

NEVER = -1e290  # the log scale of a span that cannot be; finite, so that differences of scales are never NaN


def cells_of(table: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Views [start, B, ...] of one width's spans, as left and as right children."""
    return table[width, : len(table) - width], table[len(table) - width, width:]


def children_of(table: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Views [start * B, split, ...] of the left and right children of one width's spans."""
    left, right = table[1:width, : len(table) - width], table[len(table) - width + 1 :, width:]
    return left.flatten(1, 2).movedim(0, 1), right.flatten(1, 2).movedim(0, 1)


def _diagonal(by_span: Tensor, width: int) -> Tensor:
    """A view [start, B, ...] of one width in [B, start, end, ...]."""
    return by_span.diagonal(width, 1, 2).movedim(-1, 0)


class WidthStep(ABC):
    """A rule set's part in the loop, on scaled numbers.

    Children `combine` into a span's values [start, B, K], which `project` to its cell [start, B, sides, D]: a left
    and a right form, or one for both.

    Args:
        state: "words" [n, B, T], "root" [B, K] and the scaled rules, then what `prepare` and the inside pass found.
    """

    def __init__(self, backend: Backend, state: Jets) -> None:
        self.backend, self.state, self.second_order = backend, state, state["words"].slope is not None

    @abstractmethod
    def prepare(self) -> Jets:
        """What is worked out once for both passes; it may replace "root" and "labels"."""

    @abstractmethod
    def word_cells(self) -> Jet: ...

    @abstractmethod
    def combine(self, table: Jet, shares: Tensor, width: int) -> Jet:
        """`shares` [start * B, split] rescale the splits."""

    def project(self, values: Jet) -> Jet:
        return values.at(..., None, slice(None))

    @abstractmethod
    def start_outside(self, count_rules: bool) -> int:
        """Returns the number of sides that a cell has."""

    def unproject(self, d_cells: Jet) -> Jet:
        return d_cells.at(..., 0, slice(None))

    @abstractmethod
    def uncombine(self, table: Jet, shares: Tensor, width: int, d_values: Jet, d_table: Jet) -> None: ...

    @abstractmethod
    def counts(self, d_word_cells: Jet, d_root: Jet) -> Jets:
        """Of "words", "root" and, if they were asked for, the rules."""

    @staticmethod
    def by_symbol(backend: Backend, values: Tensor, state: Weights) -> Tensor:
        """From values to the inside values of the nonterminals."""
        return values

    @staticmethod
    def float_mode() -> AbstractContextManager[None]:
        return nullcontext()

    # The work on single cells, which a path may fuse

    def share(self, scales: Tensor, width: int, shares: Tensor) -> Tensor:
        """Sets each split's scale over that of its span's heaviest, and returns the log of the latter."""
        products = torch.add(*children_of(scales, width))
        top = products.amax(1, keepdim=True)
        torch.exp(products.sub_(top), out=shares)
        return top.view(len(scales) - width, -1)

    def store_cells(self, cells: Tensor, top: Tensor, width: int, tables: Weights) -> None:
        """Stores cells over their peaks, with those peaks, their least entries and their log scales."""
        peak, least = tables["peaks"][width, : len(cells)], tables["least"][width, : len(cells)]
        torch.amin(cells, (2, 3), out=least)
        torch.amax(cells, (2, 3), out=peak).clamp_(min=4 * torch.finfo(peak.dtype).tiny)
        for side, target in zip((0, -1), cells_of(tables["table"], width), strict=True):
            torch.div(cells[:, :, side], peak[..., None], out=target)
        own, (left, right) = (
            tables["own scales"][width, : len(cells)].add_(top),
            cells_of(tables["scales"], width),
        )
        right.copy_(torch.xlogy(tables["one"], peak, out=left).add_(own))

    def cell_adjoints(self, d_table: Tensor, peaks: Tensor, width: int, sides: int) -> Tensor:
        both = cells_of(d_table, width)
        d_cells = torch.stack(both, 2) if sides == 2 else torch.add(*both).unsqueeze(2)
        return d_cells.div_(peaks[width, : len(d_cells), :, None, None])

    # Products with rules, whose first axis is 1 or B

    def matmul(self, rows: Jet, rules: Jet) -> Jet:
        """[start, B, k] x [1 or B, k, n]"""
        return product(lambda a, b: by_grammar(self.backend, a, b), rows, rules)

    def add_outer(self, sums: Jet, a: Jet, b: Jet, rules: Jet) -> None:
        """Adds Σ a ⊗ b over starts, and over sentences too if they share the grammar, to the adjoint of `rules`."""
        for i, j in orders(a, b):
            if (
                i + j or not self.second_order or rules.slope is not None
            ):  # or the counts' slope will not read it
                x, y = (
                    t.flatten(0, 1)[None] if len(sums.value) == 1 else t.transpose(0, 1)
                    for t in (a.parts()[i], b.parts()[j])
                )
                self.backend.add_matmul(sums.parts()[i + j], x.mT, y)

    def outer(self, a: Jet, b: Jet, rules: Jet) -> Jet:
        sums = self.zeros(len(rules.value), a.value.shape[-1], b.value.shape[-1])
        self.add_outer(sums, a, b, rules)
        return sums

    def zeros(self, *shape: int) -> Jet:
        return Jet(self.state["words"].value.new_zeros(shape)).filled(self.second_order)


def by_grammar(backend: Backend, rows: Tensor, rules: Tensor) -> Tensor:
    if len(rules) == 1:
        return backend.matmul(rows, rules)
    return backend.matmul(rows.transpose(0, 1), rules).transpose(0, 1).contiguous()


def _split_counts(n: int, batch: int) -> list[int]:
    return [(n - width + 1) * batch * (width - 1) for width in range(2, n + 1)]


def inside(kind: type[WidthStep], backend: Backend, floor: float, tensors: Weights) -> Weights:
    step = kind(backend, unflatten(tensors))
    step.state |= (prepared := step.prepare())
    words, spans, labels = tensors["words"], step.state["spans"], step.state.get("labels")
    (n, batch, _), cells = words.shape, step.word_cells()
    shape = n + 1, n + 1, batch
    table = Jet(*(words.new_empty(*shape, cells.value.shape[-1]) for _ in range(1 + step.second_order)))
    tables = {
        "table": table.value,
        "peaks": words.new_empty(shape),
        "least": words.new_ones(shape),
        "own scales": spans.value.clone(),  # of the values: a span's own score, and then its heaviest split's scale
        "scales": torch.empty_like(spans.value),
        "one": spans.value.new_ones(1),
    }
    all_shares, every = words.new_empty(sum(_split_counts(n, batch))), []
    top = spans.value.new_zeros(n, batch)
    for width, shares in enumerate([None, *all_shares.split(_split_counts(n, batch))], 1):
        if shares is not None:
            top = step.share(tables["scales"], width, shares := shares.view(-1, width - 1))
            values = step.combine(table, shares, width)
            if labels is not None:
                values = times(values, labels.map(lambda by_span: _diagonal(by_span, width)))  # noqa: B023
            if spans.slope is not None:
                values.parts()[1].addcmul_(values.value, spans.slope[width, : n + 1 - width, :, None])
            every.append(values)
            cells = step.project(values)
        step.store_cells(cells.value + floor if floor else cells.value, top, width, tables)
        if cells.slope is not None:
            for side, target in zip((0, -1), cells_of(table.parts()[1], width), strict=True):
                torch.div(cells.slope[:, :, side], tables["peaks"][width, : len(target), :, None], out=target)
    values, rows = joined(every), torch.arange(batch, device=words.device)
    whole = values.at(tensors["whole"], rows)
    total = times(whole, step.state["root"]).map(lambda terms: terms.sum(-1))
    own_scales = tables["own scales"]
    scale = own_scales[tensors["lengths"], 0, rows]
    least = tables["least"].masked_fill_(own_scales < NEVER / 2, 1).amin((0, 1))
    found = {"table": table, "values": values, "whole values": whole, "total": total}
    return flatten(prepared | found) | {
        "shares": all_shares,
        "peaks": tables["peaks"],
        "own scales": own_scales,
        "log_total": ((total.value + floor).double().log() + scale).masked_fill_(scale < NEVER / 2, -inf),
        "least_entry": torch.minimum(least, total.value),
    }


def outside(
    kind: type[WidthStep],
    backend: Backend,
    count_rules: bool,
    count_nodes: bool,
    ends: Collection[int],
    tensors: Weights,
) -> Weights:
    """Counts, or their slopes. `ends` holds every width at which a sentence may end."""
    step = kind(backend, state := unflatten(tensors))
    sides, table, total, seed = (
        step.start_outside(count_rules),
        state["table"],
        state["total"],
        tensors["seed"],
    )
    (n, batch, _), spans, labels = tensors["words"].shape, state["spans"], state.get("labels")
    d_total = weighted(seed / total.value, None if total.slope is None else -total.slope / total.value)
    d_total = d_total.map(lambda each: each.masked_fill_(seed == 0, 0)[:, None])
    at_end = torch.arange(n + 1, device=seed.device)[:, None, None] == tensors["lengths"][:, None]
    d_wholes = times(d_total, state["root"]).map(lambda each: each * at_end)
    d_table = step.zeros(*table.value.shape)
    nodes = seed.new_zeros(
        batch, (n + 1) * count_nodes, n + 1, 1 if labels is None else labels.value.shape[-1]
    )
    all_shares, first = tensors["shares"].split(_split_counts(n, batch)), len(tensors["values"])

    def d_cells(width: int) -> Jet:
        return d_table.map(lambda part: step.cell_adjoints(part, tensors["peaks"], width, sides))

    for width in range(n, 1, -1):
        starts, d_values = n + 1 - width, step.unproject(d_cells(width))
        first -= starts
        if width in ends:
            for part, d_whole in zip(d_values.parts(), d_wholes.parts(), strict=True):
                part[0] += d_whole[width]
        if count_nodes:
            uses = times(state["values"].at(slice(first, first + starts)), d_values).parts()[-1]
            _diagonal(nodes, width).copy_(uses.sum_to_size(starts, batch, nodes.shape[-1]))
        if spans.slope is not None:
            d_values.parts()[1].addcmul_(d_values.value, spans.slope[width, :starts, :, None])
        if labels is not None:
            d_values = times(d_values, labels.map(lambda by_span: _diagonal(by_span, width)))  # noqa: B023
        step.uncombine(table, all_shares[width - 2].view(-1, width - 1), width, d_values, d_table)
    counts = step.counts(d_cells(1), times(d_total, state["whole values"]))
    return {name: count.parts()[-1] for name, count in counts.items()} | {"nodes": nodes}
