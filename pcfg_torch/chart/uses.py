"""Charts that score a structure by listing the weights that it uses."""

from abc import abstractmethod
from collections.abc import Sequence
from math import inf

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.chart.base import BaseChart
from pcfg_torch.chart.forest import Structure
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.kernels.passes import Weights

Places = dict[str, list[tuple[int, ...]]]  # indices, by the name of the weight


class ScoredByUses(BaseChart[Structure]):
    @abstractmethod
    def _places(self, structure: Structure, row: int) -> Places | None:
        """Where in each weight the structure has a factor, less the batch axis; None if it is impossible."""

    def _score(self, weights: Weights, structures: Sequence[Structure | None]) -> Tensor:
        found = [None if each is None else self._places(each, row) for row, each in enumerate(structures)]
        scores = self._zeros().new_tensor([-inf if places is None else 0.0 for places in found])
        for name, weight in weights.items():  # even an unused one, whose gradient is then zero
            used = [
                (row, *place) for row, places in enumerate(found) for place in (places or {}).get(name, ())
            ]
            index = self._index(used, self._batched(name, weight).shape, name)
            scores = scores.index_add(0, index[0], self._batched(name, weight)[*index])
        return scores

    def _batched(self, name: str, weight: Tensor) -> Tensor:
        return weight.expand(len(self.lengths), *weight.shape) if self.is_shared(name, weight) else weight

    def _index(self, places: Sequence[Sequence[int]], shape: Sequence[int], name: str) -> Tensor:
        """[axes, places], on the weights' device."""
        if all(len(place) == len(shape) for place in places):
            index = np.array(places, np.int64).reshape(-1, len(shape))
            if ((index >= 0) & (index < shape)).all():
                return torch.tensor(index.T, device=self.device)
        raise ValueError(f"a structure has an index that lies outside {name}, of shape {list(shape)}")

    def _shapes_of(self, *names: str) -> Shapes:
        return {name: tuple(self.weights[name].shape) for name in names if name in self.weights}
