"""The chain chart: distributions over a label for each word, as in an HMM or a linear-chain CRF."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.chart import inputs
from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.forest import Choices, Derivation, Forest
from pcfg_torch.chart.inputs import Lengths, Shapes
from pcfg_torch.chart.query import lazy, query, wants_gradients
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.chain.tensor import by_state
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import LOG, Semiring

Labels = tuple[int, ...]


class ChainChart(BaseChart[Labels]):
    """The forward algorithm. A structure is a tuple of labels, and marginals are `[batch, n, T]`.

    Args:
        transitions: the log-weight of a label (the last axis) after the `order` labels before it, for every
            word but the first. Shared, or with a leading `[batch]` or `[batch, n - 1]`. Where a history
            reaches back before the sentence, it reads label 0 there.
        emissions: the log-weight of each label at each word.
        start: `[T]` or `[batch, T]`, the log-weight of the first label.
        end: the log-weight of the last `order` labels, shared or with a leading `[batch]`.
        order: 1 for bigrams, 2 for trigrams, and so on.
    """

    def __init__(
        self,
        transitions: Float[Tensor, "*history T"],
        emissions: Float[Tensor, "batch n T"],
        lengths: Lengths = None,
        *,
        start: Float[Tensor, "*batch T"] | None = None,
        end: Float[Tensor, "*history"] | None = None,
        order: int = 1,
        backend: str = "auto",
    ) -> None:
        if emissions.dim() != 3 or not emissions.shape[2]:
            raise ValueError(f"emissions must be [batch, n, T], got {list(emissions.shape)}")
        if order < 1:
            raise ValueError(f"order must be at least 1, got {order}")
        batch, longest, labels = emissions.shape
        lengths = inputs.checked_lengths(lengths, batch, longest)
        padding = ~inputs.word_mask(lengths, longest, emissions.device)
        self.order, self._labels = order, labels
        weights = {
            "emissions": emissions.masked_fill(padding[..., None], 0),
            "transitions": transitions,
            "start": emissions.new_zeros(labels) if start is None else start,
            "end": emissions.new_zeros((labels,) * order) if end is None else end,
        }
        axes = {"transitions": order + 1, "start": 1, "end": order}
        for name, count in axes.items():
            leading = [[], [batch], [batch, longest - 1]] if name == "transitions" else [[], [batch]]
            shapes = [[*first, *[labels] * count] for first in leading]
            if list(weights[name].shape) not in shapes:
                raise ValueError(f"{name} must have a shape among {shapes}, got {list(weights[name].shape)}")
        if transitions.dim() == order + 3:
            weights["transitions"] = transitions.masked_fill(padding[:, 1:, *[None] * (order + 1)], 0)
        super().__init__(
            weights, lengths, [name for name in axes if weights[name].dim() == axes[name]], backend
        )

    # A state is the last `order` labels, read as the digits of a number in base T.

    def _steps(self, weights: Weights) -> Tensor:
        """[1 or B, 1 or n - 1, state, T]"""
        return by_state("transitions", weights["transitions"], self.order)

    def _ends(self, weights: Weights) -> Tensor:
        """[1 or B, state]"""
        return by_state("end", weights["end"], self.order)

    def _fill(self, semiring: Semiring, weights: Weights, lengths: Tensor) -> tuple[Tensor, Tensor]:
        labels, states, longest = self._labels, self._labels**self.order, int(lengths.max())
        self._require_memory(2, lengths)
        emissions = weights["emissions"].unbind(1)
        steps = self._steps(weights).unflatten(2, (labels, -1)).unbind(1)  # [1 or B, oldest, rest, new]
        cells = [semiring.convert(pad(weights["start"] + emissions[0], (0, states - labels), value=-inf))]
        for position in range(1, longest):
            step = semiring.convert(steps[min(position, len(steps)) - 1])
            before = cells[-1].unflatten(-1, (labels, -1))  # [..., B, oldest, rest]
            if step.shape[-4] == 1:
                by_rest = semiring.matmul(before.movedim(-1, -3), step.squeeze(-4).movedim(-2, -3))
                cell = by_rest.movedim(-3, -2)
            else:
                cell = semiring.sum(semiring.times(before[..., None], step), -3)
            cells.append(semiring.times(cell, semiring.convert(emissions[position][:, None])).flatten(-2))
        table = torch.stack(cells, -2)  # [..., B, n, state]
        last = table[..., torch.arange(len(lengths)), lengths - 1, :]
        return semiring.sum(semiring.times(last, semiring.convert(self._ends(weights))), -1), table

    def _forest(self, tables: Tensor, row: int) -> Forest[Labels]:
        length, labels = int(self.lengths[row]), self._labels
        cells = tables[row].cpu().numpy()
        steps, end = (
            weight[min(row, len(weight) - 1)].detach().cpu().numpy()
            for weight in (self._steps(self.weights), self._ends(self.weights))
        )

        def choices(item: tuple[int, int]) -> Choices:
            position, state = item
            if position == length:
                return cells[length - 1] + end, lambda last: [(length - 1, last)]
            if position == 0:
                return np.zeros(1), lambda _: []
            before = range(state // labels, len(end), len(end) // labels)
            picked = slice(before.start, None, before.step)
            step = steps[min(position, len(steps)) - 1, picked, state % labels]
            return cells[position - 1, picked] + step, lambda oldest: [(position - 1, before[oldest])]

        def build(derivation: Derivation) -> Labels:
            return tuple(state % labels for (_, state), _ in reversed(derivation[1:]))

        return Forest((length, 0), choices, build)

    def _score(self, weights: Weights, structures: Sequence[Labels | None]) -> Tensor:
        emissions = weights["emissions"]
        (batch, longest, count), device = emissions.shape, emissions.device
        for row, (path, length) in enumerate(zip(structures, self.lengths.tolist(), strict=True)):
            if path is not None and (len(path) != length or not all(0 <= label < count for label in path)):
                raise ValueError(f"structure {row} must be {length} labels from 0 to {count - 1}, got {path}")
        paths = [() if path is None else path for path in structures]
        labels = torch.tensor([[*path, *[0] * (longest - len(path))] for path in paths], device=device)
        histories = pad(labels, (self.order - 1, 0)).unfold(1, self.order, 1)
        states = (histories * count ** torch.arange(self.order - 1, -1, -1, device=device)).sum(-1)

        rows, places = torch.arange(batch, device=device), torch.arange(longest - 1, device=device)
        steps = self._steps(weights)
        ends = self._ends(weights)
        real = inputs.word_mask(self.lengths, longest, device)
        moves = steps[
            rows[:, None] % len(steps), places % max(steps.shape[1], 1), states[:, :-1], labels[:, 1:]
        ]
        return (
            weights["start"].expand(batch, count)[rows, labels[:, 0]]
            + emissions.gather(2, labels[..., None])[..., 0].masked_fill(~real, 0).sum(1)
            + moves.masked_fill(~real[:, 1:], 0).sum(1)
            + ends[rows % len(ends), states[rows, self.lengths - 1]]
        )

    def _parts(self, labelled: bool) -> Shapes:
        return {"emissions": tuple(self.weights["emissions"].shape)}

    def _require_memory(self, tables: int, lengths: Tensor) -> None:
        cells = len(lengths) * int(lengths.max()) * self._labels**self.order
        inputs.require_memory(tables * cells, self._zeros(), lengths)

    # Tuned paths

    def _run(self, entry: str, weights: Weights, lengths: Tensor, *arguments: Any) -> Any:
        return dispatch.run(
            "chain", entry, self.parsed_backend, weights["emissions"], weights, lengths, *arguments
        )

    def _tuned(self, weights: Weights, lengths: Tensor) -> Pass | None:
        self._require_memory(4, lengths)
        return self._run("inside_pass", weights, lengths, self.parsed_backend, self.order)

    def _forward_values(self) -> Tensor:
        """[B, at least the longest length, state]"""
        tuned: Any = None
        if not wants_gradients(self.weights):
            tuned = self.tuned_pass({name: weight.detach() for name, weight in self.weights.items()})
        if tuned is None or tuned.inexact.any():
            return self.fill(LOG)[1]
        return tuned.inside_values()

    def _best(self) -> list[Labels | None]:
        return [paths[0] if paths else None for paths in self._ranked(1)]

    def _ranked(self, k: int) -> list[list[Labels]]:
        k = min(k, self._labels ** int(self.lengths.max()))
        self._require_memory(4 * k, self.lengths)
        paths = self._run("best_paths", self.weights, self.lengths, self.order, k)
        return super()._ranked(k) if paths is None else self._listed(paths)

    def _drawn(self, k: int, seed: int) -> list[list[Labels]]:
        def paths() -> Tensor:
            table = self._forward_values().double()
            numbers = np.random.default_rng(seed).random((k, len(table), int(self.lengths.max())))
            uniform = torch.from_numpy(numbers.T.copy()).to(table.device)
            return self._run("sampled_paths", self.weights, self.lengths, self.order, table, uniform)

        found = dispatch.attempt(self.parsed_backend, paths)
        return super()._drawn(k, seed) if found is None else self._listed(found)

    def _listed(self, paths: Tensor) -> list[list[Labels]]:
        rows = zip(paths.tolist(), self.lengths.tolist(), strict=True)
        return [[tuple(path[:length]) for path in row if path[0] >= 0] for row, length in rows]

    # Queries of its own

    @lazy
    @query
    def inside(self) -> Float[Tensor, "batch n T"]:
        """The forward values: the log of the total weight of the prefixes that end in each label."""
        table = self._rounded(LOG.sum(self._forward_values().unflatten(-1, (-1, self._labels)), -2))
        longest = self.weights["emissions"].shape[1]
        table = pad(table, (0, 0, 0, longest - table.shape[1]))
        return table.masked_fill(~inputs.word_mask(self.lengths, longest, table.device)[..., None], -inf)

    @query
    def mbr(self) -> list[Labels | None]:
        """Each word's likeliest label; None where no sequence is possible."""
        inputs.require_numbers(self.weights)
        with torch.no_grad():
            chances, labels = self.labelled_marginals.max(-1)
        rows = zip(labels.tolist(), self.lengths.tolist(), chances[:, 0].tolist(), strict=True)
        return [tuple(row[:length]) if chance > 0 else None for row, length, chance in rows]
