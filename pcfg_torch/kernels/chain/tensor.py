"""Chains on any device: one position of the whole batch at a time. `logs` explains the first axis of the tables.

A state is the last `order` labels, as the digits of a number. A step leads from the state (oldest, rest) to the
state (rest, new), so the states that one can come from differ only in their oldest label.
"""

from collections.abc import Callable, Collection
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.backend import Backend, matmul
from pcfg_torch.kernels.logs import DUALS, LogPass, hand_down, resized
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime import graphs
from pcfg_torch.kernels.scaled import scaled

_MOST_TERMS = 2**20  # in the sums of one position
SAFE = 1e-200  # a sum above this lost nothing that matters to underflow
_AXES = {"transitions": 4, "emissions": 3, "start": 2, "end": 2}


def by_state(name: str, weight: Tensor, order: int) -> Tensor:
    """Transitions as [1 or B, 1 or n - 1, state, T], `start` as [1 or B, T] and `end` as [1 or B, state]."""
    if name in ("transitions", "end"):
        history = (-order - 1, -2) if name == "transitions" else (-order, -1)
        weight = weight.flatten(*history)
    if name == "transitions" and weight.dim() == 3:
        return weight[:, None]
    return weight[(None,) * (_AXES[name] - weight.dim())]


def _terms(before: Tensor, steps: Tensor, position: int) -> Tensor:
    """[rows, B, oldest, state]"""
    step = steps[:, :, min(position, steps.shape[2]) - 1]
    return (before[..., None] + step).reshape(*before.shape[:2], step.shape[-1], -1)


def inside(tensors: Weights) -> Weights:
    emissions, first = tensors["emissions"], tensors["first"]
    table = first.new_empty(*emissions.shape[:3], first.shape[-1])
    table[:, :, 0] = first
    by_label = table.unflatten(-1, (-1, emissions.shape[-1]))
    for position in range(1, table.shape[2]):
        sums = DUALS.sum(_terms(table[:, :, position - 1], tensors["transitions"], position), -2)
        cells = by_label[:, :, position]
        torch.add(sums.view(cells.shape), emissions[:, :, position, None], out=cells)
    return {"table": table}


def outside(count_steps: bool, tensors: Weights) -> Weights:
    """The counts start with those of each sentence's last states, and each state hands its own back."""
    table, steps, counts = tensors["table"], tensors["transitions"], tensors["counts"].clone()
    step_counts = table.new_zeros(table.shape[1] * count_steps, *steps.shape[2:])
    for position in range(table.shape[2] - 1, 0, -1):
        terms = _terms(table[:, :, position - 1], steps, position)
        by_step = hand_down(terms, -2, counts[:, :, position]).reshape(*terms.shape[:2], *steps.shape[3:])
        counts[:, :, position - 1].add_(by_step.sum(-1))
        if count_steps:
            step_counts[:, min(position, steps.shape[2]) - 1].add_(by_step[-1])
    return {"counts": counts, "steps": step_counts}


class ChainPass(LogPass):
    """Leaves the steps to `_fill` and `_count`, whose tables are [rows, B, n, state]."""

    def __init__(self, weights: Weights, lengths: Tensor, backend: Backend, order: int) -> None:
        self.order = order
        super().__init__(weights, lengths, backend)

    def _inside(self) -> Tensor:
        rows = {name: self._rows(name) for name in _AXES}
        found = {name: w.view(len(w), *by_state(name, w[0], self.order).shape) for name, w in rows.items()}
        emissions, states = found["emissions"], found["end"].shape[-1]
        first = pad(found["start"] + emissions[:, :, 0], (0, states - emissions.shape[-1]), value=-inf)
        self.steps, self.emissions = found["transitions"], emissions
        self.table = self._fill(DUALS.convert(first))
        self.last = torch.arange(len(self.lengths), device=first.device), (self.lengths - 1).to(first.device)
        self.whole = self.table[:, *self.last] + found["end"]
        return DUALS.sum(self.whole, -1)

    def _fill(self, first: Tensor) -> Tensor:
        longest = self.backend.bucket(int(self.lengths.max()))
        if self.steps.shape[2] != 1:
            self.steps = resized(self.steps, longest - 1, 1)
        tensors = {
            "first": first,
            "transitions": self.steps,
            "emissions": resized(self.emissions, longest, 1),
        }
        return graphs.run(self.backend, inside, (), tensors)["table"]

    def _count(self, counts: Tensor, count_steps: bool) -> tuple[Tensor, Tensor]:
        """The counts of all states, and the last row of those of the steps, [B or 0, 1 or n - 1, state, T]."""
        tensors = {"table": self.table, "transitions": self.steps, "counts": counts}
        found = graphs.run(self.backend, outside, (count_steps,), tensors)
        return found["counts"], found["steps"]

    def _outside(self, seeds: Tensor, names: Collection[str]) -> Weights:
        ends, counts = hand_down(self.whole, -1, seeds), torch.zeros_like(self.table)
        counts[:, *self.last] = ends
        counts, steps = self._count(counts, "transitions" in names)
        batch, longest, labels = self.weights["emissions"].shape
        emissions = resized(counts[-1:].unflatten(-1, (-1, labels)).sum(-2), longest, 1)[0]
        found = {"emissions": emissions, "start": emissions[:, 0].clone()}
        found["end"] = ends[-1].reshape(batch, *[labels] * self.order)
        if "transitions" in names:
            by_word = self.weights["transitions"].dim() == self.order + 3
            steps = resized(steps[None], longest - 1, 1)[0] if by_word else steps[:, 0]
            found["transitions"] = steps.unflatten(-2, [labels] * self.order)
        return found

    def inside_values(self) -> Tensor:
        """The forward values [B, n, state] in float64; any number in the padding."""
        return resized(self.table[:1], self.weights["emissions"].shape[1], 1)[0]


class GemmChainPass(ChainPass):
    """Shared transitions between many states, as matrix products of scaled numbers, for first order.

    Its guard doubts a sentence in which a state that can be reached has a sum near underflow.
    """

    OPTIONS = ()

    def __init__(self, weights: Weights, lengths: Tensor, backend: Backend, order: int) -> None:
        super().__init__(weights, lengths, backend, order)
        self.inexact = self.doubtful.cpu()

    def along(self, tangents: Weights) -> None:  # type: ignore[override]
        return None

    def _scaled(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """States [B, state] as [rest, B, oldest], over their peaks; and the logs of those."""
        return scaled(cells.unflatten(-1, (self.steps.shape[-1], -1)).permute(2, 0, 1), 1)

    def _fill(self, first: Tensor) -> Tensor:
        steps = self.steps[0, 0, 0].unflatten(0, (self.steps.shape[-1], -1)).permute(1, 2, 0)
        (matrices, lifts), cells = scaled(steps, 1), [first[0]]
        self.matrices, allowed = matrices.mT, (steps > -inf).mT.float()  # [rest, oldest, new]
        going = (torch.arange(self.emissions.shape[2], device="cpu")[:, None] < self.lengths).to(first.device)
        self.doubtful = torch.zeros_like(going[0])
        for position in range(1, int(self.lengths.max())):
            before, peaks = self._scaled(cells[-1])
            sums, known = matmul(before, self.matrices), cells[-1].view(-1, *steps.shape[::-2]) > -inf
            lost = (sums < SAFE) & (matmul(known.permute(2, 0, 1).float(), allowed) > 0)
            self.doubtful |= lost.any(2).any(0) & going[position]
            sums = (
                sums.log_().add_(peaks[..., None]).add_(lifts[:, None]).add_(self.emissions[0, :, position])
            )
            cells.append(sums.transpose(0, 1).flatten(1))
        return torch.stack(cells, 1)[None]

    def _count(self, counts: Tensor, count_steps: bool) -> tuple[Tensor, Tensor]:
        by_step, (rest, _, labels) = torch.zeros_like(self.matrices), self.matrices.shape
        for position in range(counts.shape[2] - 1, 0, -1):
            before = self._scaled(self.table[0, :, position - 1])[0]
            own = counts[0, :, position].unflatten(-1, (rest, labels)).transpose(0, 1)
            ratios = own / matmul(before, self.matrices).clamp_(min=SAFE)
            counts[0, :, position - 1] += (
                (before * matmul(ratios, self.matrices.mT)).permute(1, 2, 0).flatten(1)
            )
            if count_steps:
                by_step += matmul(before.mT, ratios)
        return counts, (by_step * self.matrices).transpose(0, 1).flatten(0, 1)[None, None]


def suits_gemms(weights: Weights, order: int) -> bool:
    transitions = weights["transitions"]
    return transitions.dim() == order + 1 and len(weights["emissions"]) * transitions.numel() > _MOST_TERMS


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend, order: int) -> ChainPass:
    return (GemmChainPass if suits_gemms(weights, order) else ChainPass)(weights, lengths, backend, order)


# Walks. Each returns labels [B, k, n] on the device, with -1 where there is no such path.


def _walk_back(
    states: Tensor, lengths: Tensor, longest: int, back: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """From the last states [B, k]; `back` gives those before the states at a position."""
    going, path = (torch.arange(longest, device="cpu")[:, None] < lengths).to(states.device), [states]
    for position in range(longest - 1, 0, -1):
        path.append(torch.where(going[position, :, None], back(path[-1], position), path[-1]))
    return torch.stack(path[::-1], -1)


def best_paths(weights: Weights, lengths: Tensor, order: int, k: int) -> Tensor:
    """The k best. Each state keeps its k best prefixes, and the one of rank r is numbered state * k + r."""
    steps, emissions, start, end = (by_state(name, weights[name], order) for name in _AXES)
    (batch, _, labels), states, longest = emissions.shape, end.shape[1], int(lengths.max())
    cells = [emissions.new_full((batch, states, k), -inf)]
    cells[0][:, :labels, 0], choices = start + emissions[:, 0], []
    at_once = max(1, 4 * _MOST_TERMS // (states * labels * k))
    for position in range(1, longest):
        step = steps[:, min(position, steps.shape[1]) - 1].expand(batch, -1, -1).unflatten(1, (labels, -1))
        before = cells[-1].unflatten(1, (labels, -1)).mT
        found = [  # over [B, oldest and rank, state]
            _largest((a[..., None] + b[:, :, None]).reshape(len(a), labels * k, states), k)
            for a, b in zip(before.split(at_once), step.split(at_once), strict=True)
        ]
        values, picks = found[0] if len(found) == 1 else map(torch.cat, zip(*found, strict=True))
        cells.append(
            (values.mT.unflatten(1, (-1, labels)) + emissions[:, position, None, :, None]).flatten(1, 2)
        )
        choices.append(picks.mT.flatten(1))

    def back(numbers: Tensor, position: int) -> Tensor:
        pick = choices[position - 1].gather(1, numbers)
        return (pick // k * (states // labels) + numbers // (k * labels)) * k + pick % k

    last = torch.stack(cells, 1)[torch.arange(batch, device=end.device), (lengths - 1).to(end.device)]
    totals, numbers = _largest((last + end[..., None]).flatten(1), k)
    paths = _walk_back(numbers, lengths, longest, back) // k % labels
    return paths.masked_fill_((totals == -inf)[..., None], -1)


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return scores.max(1, keepdim=True) if k == 1 else scores.topk(k, 1)


def sampled_paths(weights: Weights, lengths: Tensor, order: int, table: Tensor, uniform: Tensor) -> Tensor:
    """From the forward values [B, n, state] and uniform numbers [n, B, k], both in float64."""
    steps, end = (by_state(name, weights[name], order) for name in ("transitions", "end"))
    (batch, _, states), labels = table.shape, steps.shape[-1]
    rows, oldest = (
        torch.arange(batch, device=end.device),
        torch.arange(0, states, states // labels, device=end.device),
    )

    def draw(scores: Tensor, numbers: Tensor) -> Tensor:
        sums = scores.softmax(-1).nan_to_num_(0).cumsum(-1)
        return torch.searchsorted(sums, (1 - numbers) * sums[..., -1:])

    def back(after: Tensor, position: int) -> Tensor:
        before, step = (after // labels)[..., None] + oldest, steps[:, min(position, steps.shape[1]) - 1]
        own = rows[:, None, None]
        scores = (
            table[:, position - 1][own, before]
            + step.expand(batch, -1, -1)[own, before, (after % labels)[..., None]]
        )
        return before.gather(2, draw(scores, uniform[position, ..., None]))[..., 0]

    whole = table[rows, (lengths - 1).to(end.device)] + end
    paths = _walk_back(draw(whole, uniform[0]), lengths, len(uniform), back) % labels
    return paths.masked_fill_((whole.amax(1) == -inf)[:, None, None], -1)
