"""A conditional distribution that backs off through ever shorter contexts (Witten and Bell 1991)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from pcfg_torch.optim.tables import Table

Events = Mapping[str, Int[Tensor, " events"]]  # columns by name


class _Rows(nn.Module):
    """Numbers the distinct rows that some columns have, and finds rows among them."""

    numbers: Tensor

    def __init__(self, events: Events, names: Sequence[str]) -> None:
        super().__init__()
        self.names, self.radices = names, [int(events[name].max()) + 2 for name in names]
        # One column at a time, so that no key overflows however many columns there are.
        numbers = torch.zeros_like(events[names[0]])
        for name, radix in zip(names, self.radices, strict=True):
            keys, numbers = (numbers * radix + events[name]).unique(return_inverse=True)
            self.register_buffer(f"{name}_keys", keys, persistent=False)
        self.register_buffer("numbers", numbers, persistent=False)
        self.count = len(keys)

    def forward(self, events: Events) -> Int[Tensor, " events"]:
        """`count` for a row that is not listed."""
        numbers = torch.zeros_like(events[self.names[0]])
        for name, radix in zip(self.names, self.radices, strict=True):
            keys = self.get_buffer(f"{name}_keys")
            wanted = numbers * radix + events[name].clamp(max=radix - 1)
            numbers = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
            numbers = numbers.masked_fill(keys[numbers] != wanted, len(keys))
        return numbers

    def sum(self, values: Tensor) -> Tensor:
        """Totals by row, and a last one of zero for the rows that are not listed."""
        return values.new_zeros(self.count + 1).index_add(0, self.numbers, values)


class Backoff(Table):
    """P(outcome | context) = α·P̂(outcome | context) + (1 - α)·P(outcome | the next context).

    A context seen c times with u distinct outcomes has α = c / (c + strength·u). The table holds the log-count of
    each listed event, and `MLE` fills it from the gradient of `log_prob` at the gold events.

    Args:
        events: [events, columns], every event that training will count, each once.
        columns: their names; the last is the outcome.
        contexts: the columns that each level conditions on, most specific first.
        strength: 1 is plain Witten-Bell, and Collins 1999 has 5. At 0, only unseen contexts back off.
    """

    events: Tensor

    def __init__(
        self,
        events: Int[Tensor, "events columns"],
        columns: Sequence[str],
        contexts: Sequence[Sequence[str]],
        strength: float,
    ) -> None:
        super().__init__(torch.zeros(len(events)))
        self.register_buffer("events", events)
        self.columns, self.strength = columns, strength
        named = dict(zip(columns, events.T, strict=True))
        self.listed = _Rows(named, columns)
        self.contexts: Any = nn.ModuleList(_Rows(named, context) for context in contexts)
        self.pairs: Any = nn.ModuleList(_Rows(named, [*context, columns[-1]]) for context in contexts)

    def normalize(self, logits: Tensor) -> Tensor:
        return logits

    def estimate(self, counts: Tensor, smoothing: float | Tensor = 0.0) -> Tensor:
        """Backoff takes the place of the optimizer's `smoothing`."""
        return counts.log()

    def log_prob(self, events: Events, last_resort: Float[Tensor, " events"]) -> Float[Tensor, " events"]:
        """`last_resort` is each outcome's log-probability under the distribution that ends the chain."""
        log_counts = self()
        if not self.claimed:
            return self._interpolate(log_counts.exp(), events, last_resort)
        # Each level counts an event in full, so the gradient is 1 at its row and not a share of 1.
        rows = log_counts.new_zeros(len(log_counts) + 1).index_copy(0, self.listed.numbers, log_counts)
        counted = rows[self.listed(events)].nan_to_num(neginf=0.0)
        value = self._interpolate(log_counts.detach().exp(), events, last_resort.detach())
        return value + (counted - counted.detach())

    def _interpolate(self, counts: Tensor, events: Events, last_resort: Tensor) -> Tensor:
        probability = last_resort.exp()
        for contexts, pairs in zip(reversed(self.contexts), reversed(self.pairs), strict=True):
            context, pair_counts = contexts(events), pairs.sum(counts)
            seen = contexts.sum(counts)[context]
            # An outcome's events share its one vote, so the votes of a context count its outcomes.
            votes = (counts / pair_counts[pairs.numbers]).detach().nan_to_num(0.0)
            reserved = torch.where(seen > 0, self.strength * contexts.sum(votes)[context], 1.0)
            probability = (pair_counts[pairs(events)] + reserved * probability) / (seen + reserved)
        impossible = probability == 0
        return probability.masked_fill(impossible, 1).log().masked_fill(impossible, -torch.inf)
