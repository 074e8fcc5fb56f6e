"""The chart of a user's own recurrence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from operator import index
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import inputs
from pcfg_torch.chart.inputs import Lengths, Shapes
from pcfg_torch.chart.query import query
from pcfg_torch.chart.recurrence_base import RecurrenceBase
from pcfg_torch.chart.uses import Places
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.recurrence.listing import Derivations
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.semirings import LOG

Indices = tuple[tuple[int, ...], ...]


class Uses(Mapping[str, Indices]):
    """A structure of a `RecurrenceChart`: by weight's name, the index of each use, sorted. It can be hashed."""

    def __init__(self, uses: Mapping[str, Any]) -> None:
        self._uses = {name: tuple(sorted(map(_as_index, places))) for name, places in uses.items()}

    def __getitem__(self, name: str) -> Indices:
        return self._uses[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._uses)

    def __len__(self) -> int:
        return len(self._uses)

    def __hash__(self) -> int:
        return hash(frozenset(self._uses.items()))

    def __repr__(self) -> str:
        return f"Uses({self._uses})"


class RecurrenceChart(RecurrenceBase[Uses]):
    """The distribution over the derivations of each input's `total[length]`.

    A structure is the weights that a derivation uses: `Uses`, or for `score` and `log_prob` any mapping from names
    to lists of indices. Two derivations that use the same weights count apart. The marginals are the first
    weight's; `expected_counts` gives those of all.

    Args:
        recurrence: from `pcfg_torch.recurrence`.
        weights: its log-weights by name, each with a batch axis or shared by the batch. What a shorter input does
            not use may be any number, or -inf.
        lengths: by default, all `recurrence.longest`.
        backend: as for `Chart`.
    """

    def __init__(
        self,
        recurrence: Recurrence,
        weights: Mapping[str, Tensor],
        lengths: Lengths = None,
        *,
        backend: str = "auto",
    ) -> None:
        shapes = {name: table.shape for name, table in recurrence.weights.items()}
        if set(weights) != set(shapes) or not shapes:
            raise ValueError(
                f"the recurrence has the weights {list(shapes)}, and needs one at least; got {list(weights)}"
            )
        if others := [name for name in shapes if not isinstance(weights[name], Tensor)]:
            raise TypeError(
                f"the weights must be tensors, but {others[0]} is a {type(weights[others[0]]).__name__}"
            )
        shared = [name for name, shape in shapes.items() if weights[name].dim() <= len(shape)]
        sizes = [weights[name].shape[0] for name in shapes if name not in shared]
        batch = sizes[0] if sizes else 1 if lengths is None else len(lengths)
        for name, shape in shapes.items():
            if tuple(weights[name].shape) != (shape if name in shared else (batch, *shape)):
                raise ValueError(
                    f"{name} must have shape {list(shape)} or {[batch, *shape]}, got {list(weights[name].shape)}"
                )
        self.recurrence = recurrence
        lengths = inputs.checked_lengths(lengths, batch, recurrence.longest)
        super().__init__({name: weights[name] for name in shapes}, lengths, shared, backend)
        if not torch.compiler.is_compiling():
            self._checked(self.weights, lengths)

    def _recurrence(self, weights: Weights) -> Recurrence:
        return self.recurrence

    def _parts(self, labelled: bool) -> Shapes:
        return dict([next(iter(self._shapes(per_sentence=True).items()))])

    def _require_comparable(self, other: Self) -> None:
        super()._require_comparable(other)
        if self.recurrence is not other.recurrence and self.recurrence.steps != other.recurrence.steps:
            raise ValueError("the two charts must have the same recurrence")

    def _structures(self, found: Derivations) -> list[Uses]:
        used, uses = self._used(found), [{name: [] for name in self.weights} for _ in found.sizes]  # type: ignore[var-annotated]
        for name in self.weights:
            for derivation, *place in np.stack(used(name), 1).tolist():
                uses[derivation][name].append(place)
        return list(map(Uses, uses))

    def _places(self, structure: Uses, row: int) -> Places:
        _require_among(structure, self.weights, "weights")
        return {name: list(places) for name, places in Uses(structure).items()}

    @query
    def score(self, structures: Sequence[Uses | None]) -> Float[Tensor, " batch"]:
        """The log-weight of one structure an input; -inf for None, and for what the recurrence cannot derive.

        That is tested on the recurrence with only the structure's weights. The test is sure if they leave at most
        one derivation, as they do where each weight belongs to a position.
        """
        if isinstance(structures, Mapping):
            raise TypeError("give a list of structures, one for each input")
        return super().score(structures).masked_fill(~self._derives(structures), -inf)

    def _derives(self, structures: Sequence[Uses | None]) -> Tensor:
        """Whatever the weights, a derivation scores no more than log Z. So try some, and their negatives."""
        like, random = self._zeros().double(), np.random.default_rng(0)
        probe = {name: like.new_full(shape, -inf) for name, shape in self._shapes(per_sentence=True).items()}
        found = [{} if each is None else self._places(each, row) for row, each in enumerate(structures)]
        for name, weight in probe.items():
            used = [(row, *place) for row, places in enumerate(found) for place in places.get(name, ())]
            weight[*self._index(used, weight.shape, name)] = weight.new_tensor(
                random.uniform(10, 20, len(used))
            )
        tries = [
            self.with_weights({n: w.where(w == -inf, sign * w) for n, w in probe.items()}) for sign in (1, -1)
        ]
        first, second = (each._score(each.weights, structures) <= each.log_partition + 1e-6 for each in tries)
        return first & second

    @query
    def inside(self, table: str) -> Float[Tensor, "batch *shape"]:
        """The log of each cell of a table, by its name, on the reference path."""
        _require_among(
            [table], [name for name in self.recurrence.tables if " " not in name or name == table], "tables"
        )
        cells = self.fill(LOG)[1][table]
        return cells.reshape(len(self.lengths), *self.recurrence.tables[table].shape)

    @query
    def mbr(self, *names: str) -> list[Uses | None]:
        """The possible structure with the most expected correct uses of these weights, by default of all."""
        _require_among(names, shapes := self._shapes(per_sentence=True), "weights")
        return self._most_expected({name: shapes[name] for name in names or shapes})


def _as_index(place: Any) -> tuple[int, ...]:
    place = place.tolist() if isinstance(place, Tensor | np.ndarray) else place
    return tuple(map(index, place)) if isinstance(place, Sequence) else (index(place),)


def _require_among(names: Iterable[str], known: Iterable[str], kind: str) -> None:
    if unknown := set(names) - set(known):
        raise ValueError(f"the recurrence has the {kind} {list(known)}, not {sorted(unknown)}")
