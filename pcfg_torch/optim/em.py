"""Maximum likelihood from observed counts, and EM from expected counts."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from pcfg_torch.optim.counting import CountOptimizer
from pcfg_torch.optim.tables import Table


class MLE(CountOptimizer):
    """Relative frequencies. Accumulate `-chart.score(trees).sum()` over the treebank and step once."""

    def __init__(self, params: ParamsT, smoothing: float = 0.0) -> None:
        super().__init__(params, smoothing)


class EM(CountOptimizer):
    """Expectation maximization (for grammars, Lari and Young 1990).

    Accumulate `-chart.log_partition.sum()` over the corpus and step; `-chart.max_score.sum()` gives
    Viterbi EM.

    Args:
        params: parameters of tables.
        smoothing: a pseudo-count added to every outcome.
        stepwise: step after each batch instead, moving a running average of the counts (Liang and Klein
            2009). The average starts at the tables' probabilities, so unseen outcomes keep some mass.
        decay: stepwise update k, from 0, has the weight `(k + 2) ** -decay`; between 0.5 and 1.
        variational: variational Bayes (Kurihara and Sato 2004), where `smoothing` is the parameter of a
            Dirichlet prior. Below 1 it favours sparse tables.
    """

    def __init__(
        self,
        params: ParamsT,
        smoothing: float = 0.0,
        stepwise: bool = False,
        decay: float = 0.7,
        variational: bool = False,
    ) -> None:
        if not 0.5 <= decay <= 1:
            raise ValueError(f"decay must be between 0.5 and 1, not {decay}")
        if variational and not smoothing > 0:
            raise ValueError("variational Bayes needs a prior: set smoothing above 0, such as 0.1")
        super().__init__(params, smoothing, stepwise=stepwise, decay=decay, variational=variational)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for table in self._tables.values():
            table.log_mass = self.state.get(table.logits, {}).get("log_mass")

    @property
    def full_batch(self) -> bool:
        return not self.defaults["stepwise"]

    def reestimate(self, table: Table, counts: Tensor, group: dict[str, Any]) -> None:
        if group["stepwise"]:
            state = self.state[table.logits]
            if not state:
                state.update(updates=0, counts=table().exp())
            counts = state["counts"].lerp_(counts, (state["updates"] + 2) ** -group["decay"])
            state["updates"] += 1
        if group["variational"]:
            table.fit_variational(counts, group["smoothing"])
            self.state[table.logits]["log_mass"] = table.log_mass
        else:
            super().reestimate(table, counts, group)
