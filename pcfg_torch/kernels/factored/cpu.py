"""Low-rank and simple rules on a CPU. `tensor` prepares the rules and makes their counts, and `loops` does between."""

from collections.abc import Collection
from math import inf

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.factored import loops, tensor
from pcfg_torch.kernels.factored.loops import Spans
from pcfg_torch.kernels.jets import Jet, unflatten
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, rows_by_thread, without_denormals
from pcfg_torch.kernels.runtime.simd import padded
from pcfg_torch.kernels.width_pass import WidthPass
from pcfg_torch.kernels.widths import NEVER


class _Step(tensor.FactoredStep):
    float_mode = staticmethod(without_denormals)


class RankSpacePass(WidthPass):
    def _inside(self) -> tuple[Tensor, Tensor]:
        state = self.inputs | self.rules | {"words": self.inputs["words"].transpose(0, 1).contiguous()}
        self.step = step = _Step(self.backend, unflatten(state))
        with without_denormals():
            step.state |= step.prepare()
            self.root, words = step.state["root"].value, step.word_cells().value
        self.rank = rank = self.root.shape[1]
        size, line = 2 * padded(-(-rank // 2), words.itemsize), 64 // words.itemsize
        self.sizes, self.spare = (size, size + line, 2 * size + line), size - rank
        self.words = pad(pad(words, (0, self.spare)).flatten(2), (0, line)).numpy()
        to_cells = step.state["to_cells"].value[0].unflatten(1, (2, rank))
        self.to_cells = pad(
            pad(to_cells, (0, self.spare, 0, 0, 0, self.spare)).flatten(1), (0, line)
        ).contiguous()
        self.scores = array(
            self.inputs.get("spans", torch.empty(0, 0, 0, device="cpu")).double().clamp(min=NEVER)
        )
        self.parts, self.wholes, totals, least = self._fill(0.0)
        return totals, least

    def _fill(self, floor: float) -> tuple[list[Spans], Tensor, Tensor, Tensor]:
        """Each thread's spans; and by sentence its whole span's values, its log total and its least entry."""
        lengths, size = array(self.lengths), self.sizes[1]
        wholes, scales, least = np.zeros((len(lengths), size), self.words.dtype), *np.ones((2, len(lengths)))

        def run(sentences: np.ndarray) -> Spans:
            own = lengths[sentences]
            counts = (own + 1 - np.arange(own[0] + 2)[:, None]).clip(0)
            counts[0] = 0
            first = (counts.cumsum() - counts.ravel()).reshape(counts.shape)
            rows = int(first[-1, 0])
            values, cells = (self.to_cells.new_empty(rows, each).numpy() for each in self.sizes[1:])
            spans = Spans(self.sizes, sentences, own, first, values, cells, *np.empty((3, rows)))
            cells[: own.sum()] = self.words[_places(spans, words=True)]
            loops.inside(spans, self.to_cells.numpy(), self.scores, self.rank, floor, least)
            whole = first[own, np.arange(len(own))]
            wholes[sentences], scales[sentences] = (
                values[whole],
                spans.scales[whole] - np.log(spans.peaks[whole]),
            )
            return spans

        with without_denormals():
            parts = in_parallel(run, rows_by_thread(lengths))
        whole, scale = torch.from_numpy(wholes)[:, : self.rank], torch.from_numpy(scales)
        total = (whole * self.root).sum(1)
        logs = ((total + floor).double().log() + scale).masked_fill_(scale < NEVER / 2, -inf)
        return parts, whole, logs, torch.minimum(torch.from_numpy(least), total)

    def _upper_bound(self, floor: float, wanted: Tensor) -> Tensor:
        return self._fill(floor)[2]

    def _outside(self, seed: Tensor, names: Collection[str]) -> Weights:
        d_total = (seed / (self.wholes * self.root).sum(1)).masked_fill_(seed == 0, 0)[:, None]
        size, stride, _ = self.sizes
        d_wholes, from_cells = (
            array(pad(d_total * self.root, (0, self.spare))),
            array(pad(self.to_cells[:, : 2 * size].T, (0, stride - size))),
        )
        count_rules, edges = bool(set(names) & set(self.rules)), len(self.words) + 1
        d_words = np.zeros_like(self.words)
        d_rules = self.to_cells.new_zeros(len(self.parts), size * count_rules, self.sizes[2])
        nodes = np.zeros((len(seed) * ("span_scores" in names), edges, edges, 1), d_words.dtype)

        def run(thread: int) -> None:
            spans, words = self.parts[thread], self.parts[thread].lengths.sum()
            d_values, d_cells = (
                self.root.new_empty(each.shape).numpy() for each in (spans.values, spans.cells[:words])
            )
            loops.outside(spans, from_cells, d_wholes, d_values, d_rules[thread].numpy(), d_cells)
            d_words[_places(spans, words=True)] = d_cells
            if nodes.size:
                uses = np.einsum("sr,sr->s", spans.values[words:, :size], d_values[words:, :size])
                nodes[..., 0][_places(spans)] = uses

        def by_side(both: Tensor) -> Tensor:
            return both[..., : 2 * size].unflatten(-1, (2, -1))[..., : self.rank]

        with without_denormals():
            in_parallel(run, range(len(self.parts)))
            d_phrases = Jet(by_side(d_rules.sum(0))[None, : self.rank].flatten(2)) if count_rules else None
            d_word_cells, d_root = Jet(by_side(torch.from_numpy(d_words))), Jet(d_total * self.wholes)
            counts = {
                name: jet.value for name, jet in self.step.counts_of(d_word_cells, d_root, d_phrases).items()
            }
        return counts | {"words": counts["words"].transpose(0, 1), "nodes": torch.from_numpy(nodes)}

    def _cells(self) -> tuple[Tensor, Tensor]:
        shape, state = (len(self.lengths), *[len(self.words) + 1] * 2), self.step.state
        cells, scales = self.root.new_zeros(*shape, self.size), np.full(shape, -inf)
        for spans in self.parts:
            words, places = spans.lengths.sum(), _places(spans)
            values = torch.from_numpy(spans.values)[words:, : self.rank]
            cells.numpy()[places] = values @ state["parent"].value[0].T if "parent" in state else values
            scales[places] = (spans.scales - np.log(spans.peaks))[words:]
        return cells, torch.from_numpy(np.where(scales < NEVER / 2, -inf, scales))


def _places(spans: Spans, words: bool = False) -> tuple[np.ndarray, ...]:
    """The (sentence, start, end) of the rows of phrases, or the (position, sentence) of those of words."""
    widths, starts = np.arange(2 - words, 2 if words else spans.lengths[0] + 1), np.arange(spans.lengths[0])
    width, own, start = np.nonzero(widths[:, None, None] + starts <= spans.lengths[:, None])
    return (start, spans.sentences[own]) if words else (spans.sentences[own], start, start + widths[width])


def inside_pass(weights: Weights, lengths: Tensor, backend: Backend, size: int) -> WidthPass:
    """Rank space knows no labels, and serves one grammar."""
    shared = all(weights[name].dim() == 2 for name in ("parent", "left", "right") if name in weights)
    by_rank = "parent" not in weights or tensor.folds(*weights["parent"].shape[-2:])
    kind = RankSpacePass if shared and by_rank and "label_scores" not in weights else WidthPass
    return tensor.inside_pass(weights, lengths, backend, size, _Step, kind)
