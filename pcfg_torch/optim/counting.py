"""The count-and-normalize step that MLE, EM and CCM share."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT, register_optimizer_step_pre_hook

from pcfg_torch.optim.tables import Table, tables_by_parameter

_ROUNDING = 1e-3  # How far below zero, relative to the largest count, rounding may leave a count.


class CountOptimizer(Optimizer):
    """Re-estimates `Table`s from the counts that `backward` has accumulated in their gradients.

    The loss must be a negative log-likelihood, summed over sentences. `step` uses the counts up, so
    `zero_grad` is never needed. The optimizer claims its tables until it is deleted or `release` is called.
    Subclasses override `reestimate`.

    Args:
        params: parameters of tables, or groups of them with options of their own.
        smoothing: a pseudo-count added to every outcome, unless the table has its own.
    """

    def __init__(self, params: ParamsT, smoothing: float = 0.0, **options: Any) -> None:
        if not smoothing >= 0:
            raise ValueError(f"smoothing must be 0 or more, not {smoothing}")
        self._hold({})
        try:
            super().__init__(params, {"smoothing": smoothing, **options})
        except ValueError:
            self.release()
            raise

    def __getstate__(self) -> dict[str, Any]:
        """A copy has copies of the tables too, and claims them unless this one has released its own."""
        tables = list(self._tables.values()) if self._finalizer.alive else None
        return super().__getstate__() | {"tables": tables}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "tables" in state:  # `load_state_dict` also comes here, without them.
            tables = state.pop("tables")
            self._hold({id(table.logits): table for table in tables or ()})
            if tables is None:
                self.release()
        super().__setstate__(state)
        self.param_groups = [self.defaults | group for group in self.param_groups]

    def _hold(self, tables: dict[int, Table]) -> None:
        self._tables = tables
        self._finalizer = weakref.finalize(self, _release, tables, id(self))
        _watch_other_optimizers()
        for table in tables.values():
            table.claim(id(self))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        tables, parameters = tables_by_parameter(), self.param_groups[-1]["params"]
        strangers = [list(parameter.shape) for parameter in parameters if id(parameter) not in tables]
        if strangers:
            self.param_groups.pop()
            raise ValueError(
                f"{type(self).__name__} re-estimates probability tables, but {len(strangers)} of these "
                f"parameters are not tables (the first has shape {strangers[0]}); train them with a "
                "gradient optimizer such as Adam"
            )
        for parameter in parameters:
            self._tables[id(parameter)] = tables[id(parameter)]
            tables[id(parameter)].claim(id(self))

    def release(self) -> None:
        """Give the tables back, so that a gradient optimizer can train them."""
        self._finalizer()

    @property
    def full_batch(self) -> bool:
        """Whether a step needs the counts of the whole corpus, rather than those of one batch."""
        return True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Re-estimate every table that has counts."""
        if not self._finalizer.alive:
            raise RuntimeError(f"this {type(self).__name__} has released its tables; make a new one")
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            counted = list(self._counts())  # All are checked before any table changes.
            if not counted:
                raise RuntimeError(
                    "there are no counts: call backward() after making the optimizer, then step()"
                )
            for table, counts, group in counted:
                self.reestimate(table, counts, group)
        self.zero_grad()
        return loss

    def reestimate(self, table: Table, counts: Tensor, group: dict[str, Any]) -> None:
        """Update one table. `group` holds its options, and `self.state[table.logits]` is checkpointed."""
        table.fit(counts, group["smoothing"])

    def _counts(self) -> Iterator[tuple[Table, Tensor, dict[str, Any]]]:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None or parameter.numel() == 0:
                    continue
                counts = -parameter.grad
                lowest, highest = counts.aminmax()
                if not (lowest.isfinite() and highest.isfinite()):
                    raise RuntimeError(
                        f"the counts of the table of shape {list(counts.shape)} are not finite"
                    )
                if lowest < -_ROUNDING * highest.clamp(min=1.0):
                    raise RuntimeError(
                        f"the table of shape {list(counts.shape)} has a negative count, {float(lowest):.3g}: "
                        f"{type(self).__name__} needs a loss such as -chart.log_partition.sum(), with "
                        "nothing that renormalizes between the table and the chart"
                    )
                yield self._tables[id(parameter)], counts.clamp_(min=0.0), group


def _release(tables: dict[int, Table], owner: int) -> None:
    for table in tables.values():
        table.release(owner)


@functools.cache
def _watch_other_optimizers() -> None:
    register_optimizer_step_pre_hook(_refuse_counts_as_gradients)


def _refuse_counts_as_gradients(optimizer: Optimizer, *_: Any) -> None:
    if isinstance(optimizer, CountOptimizer):
        return
    claimed = {key for key, table in tables_by_parameter().items() if table.claimed}
    if claimed and any(id(each) in claimed for group in optimizer.param_groups for each in group["params"]):
        raise RuntimeError(
            f"{type(optimizer).__name__} needs gradients, but a count-based optimizer (MLE, EM or CCM) has "
            "claimed these tables, so their gradients hold counts; call its release() or delete it first"
        )
