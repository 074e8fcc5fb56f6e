"""What the charts of `HeadedTree`s share."""

from abc import abstractmethod
from collections.abc import Sequence
from math import inf

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.headed_tree import HeadedTree
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.kernels.passes import Weights

Places = dict[str, list[tuple[int, ...]]]  # indices, by the name of the weight


class HeadedBase(BaseChart[HeadedTree]):
    """Spans may have the weights "span_scores" and "label_scores", over so many labels."""

    def __init__(
        self,
        weights: Weights,
        lengths: Tensor,
        shared: Sequence[str],
        backend: str,
        longest: int,
        labels: int,
    ) -> None:
        self._longest, self._labels = longest, labels
        super().__init__(weights, lengths, shared, backend)

    @abstractmethod
    def _uses(self, tree: HeadedTree, row: int) -> Places | None:
        """Where in each weight the tree has a factor, less the batch axis; None if the tree is impossible."""

    def _parts(self, labelled: bool) -> Shapes:
        shape = (len(self.lengths), self._longest + 1, self._longest + 1)
        return {"label_scores": (*shape, self._labels)} if labelled else {"span_scores": shape}

    def _score(self, weights: Weights, structures: Sequence[HeadedTree | None]) -> Tensor:
        used: Places = {}
        start = [0.0] * len(structures)
        for row, (tree, length) in enumerate(zip(structures, self.lengths.tolist(), strict=True)):
            if tree is not None and (tree.start, tree.end) != (0, length):
                raise ValueError(f"tree {row} covers [{tree.start}, {tree.end}) of {length} words")
            if tree is None or (uses := self._uses(tree, row)) is None:
                start[row] = -inf
                continue
            uses["span_scores"] = [span[:2] for span in uses["label_scores"]]
            for name, places in uses.items():
                used.setdefault(name, []).extend((row, *place) for place in places)
        scores = self._zeros().new_tensor(start)
        for name, weight in weights.items():  # even an unused one, whose gradient is then zero
            index = self._index(used.get(name, []), self._batched(name, weight).shape, name)
            scores = scores.index_add(0, index[0], self._batched(name, weight)[*index])
        return scores

    def _batched(self, name: str, weight: Tensor) -> Tensor:
        return weight.expand(len(self.lengths), *weight.shape) if self._is_shared(name, weight) else weight

    def _index(self, places: Sequence[Sequence[int]], shape: Sequence[int], name: str) -> Tensor:
        """[axes, places], on the weights' device."""
        index = np.array(places, np.int64).reshape(-1, len(shape))
        if ((index < 0) | (index >= shape)).any():
            raise ValueError(f"a tree has a label that lies outside {name}, of shape {list(shape)}")
        return torch.tensor(index.T, device=self._zeros().device)

    def _shapes_of(self, *names: str) -> Shapes:
        return {name: tuple(self.weights[name].shape) for name in names if name in self.weights}


def masked(name: str, weight: Tensor, shape: Sequence[int], unused: Tensor, value: float) -> Tensor:
    """A weight of this shape, with `value` where the mask over its first axes is true."""
    if weight.shape != tuple(shape) or 0 in weight.shape:
        raise ValueError(f"{name} must have shape {list(shape)} and not be empty, got {list(weight.shape)}")
    return weight.masked_fill(unused.view(*unused.shape, *[1] * (weight.dim() - unused.dim())), value)
