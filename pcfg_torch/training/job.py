"""What a run is given, and how far it has come."""

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import torch

from pcfg_torch.corpus import Sentence
from pcfg_torch.models import Model
from pcfg_torch.training.callbacks import Callback
from pcfg_torch.training.config.schema import TrainingConfig
from pcfg_torch.training.course import Course, sentences_of
from pcfg_torch.training.interrupts import Interrupts
from pcfg_torch.training.reporting import Reporter
from pcfg_torch.training.seeds import seed_all
from pcfg_torch.training.totals import Totals


@dataclass
class Job:
    """What stays the same throughout a run. The sentences hold only what the model may see."""

    course: Course
    optimizer: Mapping[str, Any]
    options: TrainingConfig
    seed: int
    device: torch.device
    dtype: torch.dtype | None = None
    reporter: Reporter = field(default_factory=Reporter)
    interrupts: Interrupts = field(default_factory=Interrupts)
    evaluate: Callable[[Model], Mapping[str, float]] | None = None
    callbacks: Sequence[Callback] = ()

    @cached_property
    def train(self) -> Sequence[Sentence]:
        """All that a model is built from."""
        return sentences_of(self.course.taught or self.course.parts)

    @property
    def dev(self) -> Sequence[Sentence]:
        return self.course.dev

    def reseed(self, *place: object) -> int:
        """Seed torch for a place in the run. A resumed run then draws the same numbers, with no state."""
        digest = hashlib.sha256(repr((self.seed, *place)).encode()).digest()
        seed = int.from_bytes(digest[:7], "little")
        seed_all(seed, self.device)
        return seed


@dataclass
class Position:
    """How far a stage has come. Checkpoints store these names."""

    epoch: int = 0
    step: int = 0  # Within the epoch.
    steps_done: int = 0  # Within the stage.
    progress: float = 0.0  # As the last step saw it, like `lr`.
    lr: float | None = None
    seconds: float = 0.0
    totals: Totals = field(default_factory=Totals)
    recent: Totals = field(default_factory=Totals)  # Since the history's last row.
    paths: list[str] = field(default_factory=list)  # Those that this epoch's charts have taken.
    last_loss: float | None = None
    check_due: bool = False
    best_dev: tuple[int, float] | None = None  # Sentences with no parse, then the loss of the others.
    best_tensors: Mapping[str, torch.Tensor] | None = None
    epochs_since_best: int = 0  # Dev checks, which may be more frequent.
    ending: str | None = None  # Why the stage stops, once this epoch's row is written.
    stopped: str | None = None

    def state(self) -> dict[str, Any]:
        return vars(self) | {"totals": asdict(self.totals), "recent": asdict(self.recent)}

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Self:
        totals = {name: Totals(**copy.deepcopy(state[name])) for name in ("totals", "recent")}
        fields: dict[str, Any] = {**state, **totals}
        return cls(**fields)

    def keep_best(self, model: Model, dev: Totals, counts: bool) -> None:
        if self.best_dev is None or (dev.skipped, dev.per_word) < self.best_dev:
            self.best_dev, self.epochs_since_best = (dev.skipped, dev.per_word), 0
            self.best_tensors = copy.deepcopy(model.state_dict())
        elif counts:
            self.epochs_since_best += 1

    def next_epoch(self) -> None:
        self.epoch += 1
        self.step, self.seconds, self.paths, self.totals, self.recent = 0, 0.0, [], Totals(), Totals()
