"""The tuned pass for any device: one width of the whole batch at a time, with a constant number of operations.

`inside` and `outside` map tensors to tensors and never wait for the device, so they can be CUDA graphs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from math import inf

import torch
from torch import Tensor

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime import graphs
from pcfg_torch.kernels.scaled import ScaledPass
from pcfg_torch.kernels.splits import children, resized, spans_of


class WidthStep(ABC):
    """A rule set's part in the loop, on scaled numbers. `d_x` is the adjoint of x.

    Children `join` into a span's values [B, start, K], which `project` to its cell [B, start, sides * D].
    """

    root: Tensor  # [B, K]
    cell_shape: tuple[int, int]  # sides, D

    def __init__(self, backend: Backend, tensors: Weights) -> None:
        self.matmul, self.tensors, self.words = backend.matmul, tensors, tensors["words"]
        self.kept: Weights = {}  # what the inside pass hands on to the outside pass
        suffix = "_triton" if backend.path == "triton" else "_cpu" if backend.uses_numba(self.words) else ""
        self.splits = import_module(f"pcfg_torch.kernels.splits{suffix}")

    @abstractmethod
    def word_cells(self) -> Tensor: ...

    @abstractmethod
    def join(self, table: Tensor, shares: Tensor, width: int) -> Tensor: ...

    @abstractmethod
    def project(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def start_outside(self, count_rules: bool) -> None: ...

    @abstractmethod
    def unproject(self, values: Tensor, d_cells: Tensor) -> Tensor:
        """From the adjoint [B, start, 2 * D] of cells as left and as right children."""

    @abstractmethod
    def unjoin(
        self, table: Tensor, shares: Tensor, width: int, d_values: Tensor, d_table: Tensor
    ) -> None: ...

    @abstractmethod
    def counts(self, d_word_cells: Tensor, d_root: Tensor) -> Weights:
        """Of "words", "root" and, if they were asked for, the rules."""

    def outer(self, a: Tensor, b: Tensor, grammars: int) -> Tensor:
        """Σ a ⊗ b over the rows of each sentence, and over sentences too if they share the grammar."""
        if grammars == 1:
            a, b = a.flatten(0, 1)[None], b.flatten(0, 1)[None]
        return self.matmul(a.mT, b)


def _shares(scales: Tensor, width: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each split's scale over that of its span's heaviest, and the log of the latter."""
    products = torch.add(*children(scales, width))
    top = products.amax(-1, keepdim=True)
    return (products - top.clamp(min=-1e300)).exp_().to(dtype).contiguous(), top.squeeze(-1)


def inside(kind: type[WidthStep], backend: Backend, floor: float, tensors: Weights) -> Weights:
    step, words, spans = kind(backend, tensors), tensors["words"], tensors["spans"]
    table, gains = words.new_empty(*spans.shape, *step.cell_shape), words.new_empty(spans.shape)
    scales, faintest = torch.empty_like(spans), words.new_ones(len(words))
    found, whole, whole_scale = {}, torch.zeros_like(step.root), spans.new_zeros(len(words))
    for width in range(1, words.shape[1] + 1):
        scale = spans_of(spans, width)
        if width == 1:
            cells = step.word_cells()
        else:
            shares, top = _shares(scales, width, words.dtype)
            values, scale = step.join(table, shares, width), scale + top
            if "labels" in tensors:
                values *= spans_of(tensors["labels"], width)
            found[f"values {width}"], cells = values, step.project(values)
            ends_here = tensors["lengths"] == width
            whole = torch.where(ends_here[:, None], values[:, 0], whole)
            whole_scale = torch.where(ends_here, scale[:, 0], whole_scale)
        cells = cells + floor if floor else cells
        least, peak = cells.amin(-1), cells.amax(-1)
        faintest = torch.minimum(faintest, least.masked_fill_(scale == -inf, 1).amin(1))
        peak.masked_fill_(peak < 4 * torch.finfo(peak.dtype).tiny, 0)
        gain = peak.reciprocal().masked_fill_(peak == 0, 0)
        torch.mul(cells, gain[..., None], out=spans_of(table, width).flatten(-2))
        spans_of(gains, width).copy_(gain)
        torch.add(scale, peak.double().log(), out=spans_of(scales, width))
    total = (whole * step.root).sum(-1) + floor
    found.update(step.kept, table=table, gains=gains, scales=scales, whole=whole, total=total)
    return found | {
        "log_total": total.double().log() + whole_scale,
        "faintest": torch.minimum(faintest, total),
    }


def outside(
    kind: type[WidthStep], backend: Backend, count_rules: bool, count_nodes: bool, tensors: Weights
) -> Weights:
    step, table, seed = kind(backend, tensors), tensors["table"], tensors["seed"]
    step.start_outside(count_rules)
    d_total = (seed / tensors["total"]).masked_fill_(seed == 0, 0)[:, None]
    d_table = table.new_zeros(*table.shape[:3], 2, table.shape[-1])
    nodes = table.new_zeros(*table.shape[:3], step.root.shape[-1] if "labels" in tensors else 1)

    def d_cells(width: int) -> Tensor:
        return spans_of(d_table, width).flatten(-2) * spans_of(tensors["gains"], width)[..., None]

    for width in range(table.shape[1] - 1, 1, -1):
        values = tensors[f"values {width}"]
        d_values = step.unproject(values, d_cells(width))
        d_values[:, 0].addcmul_(step.root, d_total * (tensors["lengths"] == width)[:, None])
        if count_nodes:
            spans_of(nodes, width).copy_((values * d_values).sum_to_size(spans_of(nodes, width).shape))
        if "labels" in tensors:
            d_values *= spans_of(tensors["labels"], width)
        step.unjoin(table, _shares(tensors["scales"], width, table.dtype)[0], width, d_values, d_table)
    return step.counts(d_cells(1), d_total * tensors["whole"]) | {"nodes": nodes}


class WidthPass(ScaledPass):
    """`rules` are the scaled weights that `kind` reads; the other arguments are those of `ScaledPass`."""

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
        self.kind, self.tensors = kind, rules
        super().__init__(weights, lengths, backend, size, rule_peak, terms)

    def _inside(self) -> tuple[Tensor, Tensor]:
        words, longest = self.inputs["words"], self.backend.bucket(max(2, int(self.lengths.max())))
        lengths, ends = self.lengths.to(words.device), torch.arange(longest + 1, device=words.device)
        spans = self.inputs.get("spans", words.new_zeros(1, 1, 1, dtype=torch.float64))
        one_word = ends == ends[:, None] + 1  # their scores are in "words"
        spans = resized(spans, longest + 1, 2).masked_fill(one_word, 0)
        self.tensors |= {
            "words": resized(words, longest, 1),
            "root": self.inputs["root"],
            "lengths": lengths,
            "spans": torch.where(ends <= lengths[:, None, None], spans, -inf),
        }
        if "labels" in self.inputs:
            self.tensors["labels"] = resized(self.inputs["labels"], longest + 1, 2)
        self.found = self._run(inside, 0.0, tensors=self.tensors)
        return self.found["log_total"], self.found["faintest"]

    def _upper_bound(self, floor: float, wanted: Tensor) -> Tensor:
        return self._run(inside, floor, tensors=self.tensors)["log_total"]

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        scores = {"span_scores", "label_scores"}
        wanted = bool(set(names) - scores - {"emissions", "root"}), bool(set(names) & scores)
        counts = self._run(outside, *wanted, tensors=self.tensors | self.found | {"seed": seed})
        longest = self.inputs["words"].shape[1]
        return counts | {
            "words": resized(counts["words"], longest, 1),
            "nodes": resized(counts["nodes"], longest + 1, 2),
        }

    def _run(self, function: Callable[..., Weights], *settings: float, tensors: Weights) -> Weights:
        mode: AbstractContextManager[None] = nullcontext()
        if self.backend.uses_numba(tensors["words"]):
            mode = import_module("pcfg_torch.kernels.runtime.cpu").without_denormals()
        with mode:
            return graphs.run(self.backend, function, (self.kind, self.backend, *settings), tensors)
