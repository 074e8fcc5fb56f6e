"""Running a job's restarts, choosing among them by likelihood, and checkpointing the whole."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

from pcfg_torch.models import Model
from pcfg_torch.storage.models import unpack
from pcfg_torch.training.callbacks import load_states, save_states
from pcfg_torch.training.interrupts import Interrupted
from pcfg_torch.training.job import Job
from pcfg_torch.training.loop import Trial
from pcfg_torch.training.seeds import own_random_state

State = Mapping[str, Any]


class Restarts:
    """Trains each start, to the end or for its trial epochs, and then goes on with the best.

    Args:
        build: makes a new model; torch is seeded first.
        save: stores a state that `run` can resume from.
    """

    def __init__(
        self,
        job: Job,
        model_class: type[Model],
        build: Callable[[], Model],
        save: Callable[[State], None] | None = None,
    ) -> None:
        self.job, self.model_class, self.build, self.save = job, model_class, build, save
        self.summaries: list[dict[str, Any]] = []
        self.best: State | None = None
        self.trial: Trial | None = None
        self._saved_at = -math.inf

    def run(self, state: State | None = None) -> Trial:
        """The finished trial of the best start."""
        with own_random_state(self.job.device), torch.enable_grad(), self.job.interrupts:
            try:
                if state:
                    self.summaries, self.best = state["summaries"], state["best"]
                    load_states(self.job.callbacks, state["callbacks"])
                    self.job.reporter.replay(state["history"])
                    self.trial = state["trial"] and self._resume(state["trial"])
                return self._run()
            except Interrupted:
                self._checkpoint(force=True)
                self.job.reporter.interrupted(saved=self.save is not None)
                raise
            finally:
                if self.trial:
                    self.trial.close()

    def _run(self) -> Trial:
        options = self.job.options
        while options.restarts > 1 and len(self.summaries) < options.restarts:
            trial = self.trial = self.trial or self._start(len(self.summaries))
            trial.run(self._checkpoint, options.trial_epochs)
            if self.best is None or self._rank(trial.summary) < self._rank(self.best["summary"]):
                self.best = copy.deepcopy(trial.snapshot())
            self.summaries.append({"restart": trial.restart, **trial.summary})
            trial.close()
            self.trial = None
        trial = self.trial = self.trial or (self._resume(self.best) if self.best else self._start(0))
        self.best = None
        trial.run(self._checkpoint)
        self._checkpoint(force=True)
        trial.model.eval()
        return trial

    def _rank(self, summary: Mapping[str, Any]) -> tuple[int, float]:
        """Lower is better. Sentences with no parse come first, since the loss leaves them out."""
        prefix = "dev_" if self.job.options.choose_by == "dev" else ""
        return summary.get(f"{prefix}skipped", 0), summary.get(f"{prefix}loss", math.inf)

    def _start(self, restart: int) -> Trial:
        self.job.reseed(restart)
        with self.job.reporter.task("building the model"):
            return Trial(self.job, self.build(), restart)

    def _resume(self, state: State) -> Trial:
        trial = Trial(self.job, unpack(state["model"], self.model_class), state["restart"])
        trial.resume(state)
        return trial

    def _checkpoint(self, force: bool) -> None:
        due = force or time.monotonic() - self._saved_at >= self.job.options.checkpoint_seconds
        if not (self.save and due):
            return
        # A step can spoil the weights before any loss shows it; the last good checkpoint must outlive that.
        weights = self.trial.model.parameters() if self.trial else ()
        if any(not (tensor < math.inf).all() for tensor in weights):
            return
        self.save(
            {
                "trial": self.trial and self.trial.snapshot(),
                "best": self.best,
                "summaries": self.summaries,
                "history": self.job.reporter.history,
                "callbacks": save_states(self.job.callbacks),
            }
        )
        self._saved_at = time.monotonic()
