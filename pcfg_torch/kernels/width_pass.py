"""Lays a batch out for the loops of `widths`, and makes a guarded pass of them."""

from collections.abc import Callable, Collection
from math import inf

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.jets import Jet, Jets, flatten, unflatten, weighted
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime import graphs
from pcfg_torch.kernels.scaled import ScaledPass, ScaledSlope, with_batch
from pcfg_torch.kernels.splits import resized
from pcfg_torch.kernels.widths import NEVER, WidthStep, inside, outside


class Sweep:
    """Both loops for one batch. `inputs` are those of `ScaledPass`, with the scaled rules beside them."""

    def __init__(self, kind: type[WidthStep], inputs: Jets, lengths: Tensor, backend: Backend) -> None:
        self.kind, self.backend, words = kind, backend, inputs["words"].value
        self.longest, self.size = words.shape[1], inputs["root"].value.shape[1]
        n = backend.bucket(max(2, int(lengths.max())))
        self.ends = range(n + 1) if backend.graphs else frozenset(lengths.tolist())
        # The tables' indices, made on the CPU and sent at once.
        steps = torch.arange(n + 1, device="cpu")
        whole = (n + 1 - steps).cumsum(0).roll(1)[lengths.clamp(min=2)] - (
            2 * n + 1
        )  # a sentence's row of values
        ends = (steps[:, None] + steps).clamp(max=n)
        never = (steps[:, None] + steps)[..., None] > lengths
        whole, own_lengths = torch.stack([whole, lengths]).to(words.device)
        self.by_width = steps.to(words.device), ends.to(words.device)
        scores = Jet(words.new_zeros(never.shape, dtype=torch.float64))
        if "spans" in inputs:
            scores = inputs["spans"].map(lambda each: self._by_width(resized(each, n + 1, 2)))
        scales = scores.value.clamp_(min=NEVER).masked_fill_(never.to(words.device), NEVER)
        arranged = {
            "spans": Jet(scales, scores.slope),
            "words": inputs["words"].map(lambda each: resized(each, n, 1).transpose(0, 1).contiguous()),
        }
        if "labels" in inputs:
            arranged["labels"] = inputs["labels"].map(lambda each: resized(each, n + 1, 2))
        self.tensors = flatten(inputs | arranged) | {"whole": whole, "lengths": own_lengths}
        self.found = self.fill(0.0)

    def _by_width(self, scores: Tensor) -> Tensor:
        """[width, start, B], less the scores of single words, which are counted elsewhere."""
        table = scores.permute(1, 2, 0)[self.by_width]
        table[1] = 0
        return table

    def fill(self, floor: float) -> Weights:
        return self._run(inside, floor, tensors=self.tensors)

    def counts(self, seed: Tensor, names: Collection[str]) -> Weights:
        scores = {"span_scores", "label_scores"}
        wanted = bool(set(names) - scores - {"emissions", "root"}), bool(set(names) & scores)
        counts = self._run(outside, *wanted, self.ends, tensors=self.tensors | self.found | {"seed": seed})
        counts["words"] = resized(counts["words"].transpose(0, 1), self.longest, 1)
        return counts | {
            "nodes": resized(counts["nodes"], self.longest + 1, 2)[..., : self.size] if wanted[1] else seed
        }

    def cells(self) -> tuple[Tensor, Tensor]:
        """As `ScaledPass._cells`."""
        values = self.kind.by_symbol(self.backend, self.found["values"], self.tensors | self.found)
        edges, batch = self.found["own scales"].shape[1:]
        width, end = torch.triu_indices(edges, edges, device=values.device)[:, 2 * edges - 1 :]
        cells, scales = (
            values.new_zeros(batch, edges, edges, self.size),
            self.found["own scales"].new_full((batch, edges, edges), -inf),
        )
        cells[:, end - width, end] = values.transpose(0, 1)
        scales[:, end - width, end] = self.found["own scales"][width, end - width].T
        return resized(cells, self.longest + 1, 2), resized(
            scales.masked_fill_(scales < NEVER / 2, -inf), self.longest + 1, 2
        )

    def _run(self, function: Callable[..., Weights], *settings: object, tensors: Weights) -> Weights:
        with self.kind.float_mode():
            return graphs.run(self.backend, function, (self.kind, self.backend, *settings), tensors)


class WidthSlope(ScaledSlope):
    """The second order of any scaled pass, whose scaled `rules` `kind` can read."""

    def __init__(self, scaled: ScaledPass, kind: type[WidthStep], rules: Weights, tangents: Weights) -> None:
        self.kind = kind
        self.rules = {
            name: weighted(rule, with_batch(tangents[name], rule.dim() - 1) if name in tangents else None)
            for name, rule in rules.items()
        }
        super().__init__(scaled, tangents)

    def _inside(self, inputs: Jets) -> Tensor:
        self.sweep = Sweep(self.kind, inputs | self.rules, self.scaled.lengths, self.scaled.backend)
        return self.sweep.found["total'"].double() / self.sweep.found["total"]

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        return self.sweep.counts(seed, names)


class WidthPass(ScaledPass):
    """`rules` are the scaled weights that `kind` reads; the other arguments are those of `ScaledPass`."""

    OPTIONS = ("graphs", "tf32", "bfloat16")

    def __init__(
        self,
        kind: type[WidthStep],
        rules: Weights,
        weights: Weights,
        lengths: Tensor,
        backend: Backend,
        size: int,
        rule_peak: Tensor,
        terms: int,
    ) -> None:
        self.kind, self.rules = kind, rules
        super().__init__(weights, lengths, backend, size, rule_peak, terms)

    def _inside(self) -> tuple[Tensor, Tensor]:
        self.sweep = Sweep(self.kind, unflatten(self.inputs | self.rules), self.lengths, self.backend)
        return self.sweep.found["log_total"], self.sweep.found["least_entry"]

    def _upper_bound(self, floor: float, wanted: Tensor) -> Tensor:
        return self.sweep.fill(floor)["log_total"]

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        return self.sweep.counts(seed, names)

    def _cells(self) -> tuple[Tensor, Tensor]:
        return self.sweep.cells()

    def along(self, tangents: Weights) -> WidthSlope:
        return WidthSlope(self, self.kind, self.rules, tangents)
