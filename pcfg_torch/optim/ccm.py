"""EM for constituent-context models."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from pcfg_torch.optim.counting import CountOptimizer
from pcfg_torch.optim.tables import Table


class SpanTable(Table):
    """Two distributions over a kind of event, `[2, events]`: in distituents, then in constituents."""

    def __init__(self, events: int) -> None:
        super().__init__(torch.zeros(2, events))


class CCM(CountOptimizer):
    """EM that takes a rare yield or context for a distituent, as most spans are (Klein and Manning 2002).

    Args:
        params: parameters of tables.
        constituent: the pseudo-count of each yield and context as a constituent.
        distituent: the same as a distituent. The defaults suit hundreds of sentences; the paper, with
            thousands, has 10 and 50.
        smoothing: the pseudo-count in any other table, such as a dependency model's.
    """

    def __init__(
        self, params: ParamsT, constituent: float = 2.0, distituent: float = 8.0, smoothing: float = 0.0
    ) -> None:
        if not (constituent > 0 and distituent > 0):
            raise ValueError(
                f"constituent and distituent must be above 0, not {constituent} and {distituent}"
            )
        super().__init__(params, smoothing, constituent=constituent, distituent=distituent)

    def reestimate(self, table: Table, counts: Tensor, group: dict[str, Any]) -> None:
        if isinstance(table, SpanTable):
            table.fit(counts, counts.new_tensor([[group["distituent"]], [group["constituent"]]]))
        else:
            super().reestimate(table, counts, group)
