"""What the charts of `HeadedTree`s share."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from pcfg_torch.chart.headed_tree import HeadedTree, trees_from_nodes
from pcfg_torch.chart.inputs import Shapes
from pcfg_torch.chart.recurrence_base import RecurrenceBase, Used
from pcfg_torch.chart.uses import Places, ScoredByUses
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.kernels.recurrence.listing import Derivations
from pcfg_torch.recurrence import Recurrence

Columns = tuple[np.ndarray | int, ...]


class HeadedBase(ScoredByUses[HeadedTree]):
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
        self.longest, self._labels = longest, labels
        super().__init__(weights, lengths, shared, backend)

    @abstractmethod
    def _uses(self, tree: HeadedTree, row: int) -> Places | None:
        """Where in each weight the tree has a factor, less the batch axis; None if the tree is impossible."""

    def _parts(self, labelled: bool) -> Shapes:
        shape = (len(self.lengths), self.longest + 1, self.longest + 1)
        return {"label_scores": (*shape, self._labels)} if labelled else {"span_scores": shape}

    def _places(self, structure: HeadedTree, row: int) -> Places | None:
        if (structure.start, structure.end) != (0, length := int(self.lengths[row])):
            raise ValueError(f"tree {row} covers [{structure.start}, {structure.end}) of {length} words")
        uses = self._uses(structure, row)
        return uses and uses | {"span_scores": [span[:2] for span in uses["label_scores"]]}


class HeadedRecurrence(HeadedBase, RecurrenceBase[HeadedTree]):
    @abstractmethod
    def _nodes(self, recurrence: Recurrence, used: Used) -> list[Columns]:
        """The nodes of the derivations' trees, in groups of columns (derivation, label, start, end, head)."""

    def _structures(self, found: Derivations) -> list[HeadedTree]:
        groups = self._nodes(self._recurrence(self.weights), self._used(found))
        return trees_from_nodes(np.concatenate([np.stack(np.broadcast_arrays(*each)) for each in groups], 1))


def masked(name: str, weight: Tensor, shape: Sequence[int], unused: Tensor, value: float) -> Tensor:
    """A weight of this shape, with `value` where the mask over its first axes is true."""
    if weight.shape != tuple(shape) or 0 in weight.shape:
        raise ValueError(f"{name} must have shape {list(shape)} and not be empty, got {list(weight.shape)}")
    return weight.masked_fill(unused.view(*unused.shape, *[1] * (weight.dim() - unused.dim())), value)
