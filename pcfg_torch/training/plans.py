"""Which sentences each step of a stage learns from."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pcfg_torch.corpus import Sentence, batch_by_length
from pcfg_torch.training import distributed
from pcfg_torch.training.config.schema import TrainingConfig
from pcfg_torch.training.steps import Shard

_BATCH_SIZE = 16  # For optimizers that step after each batch, where the config gives none.

Step = tuple[list[Shard], int]  # This process's shards, and the number of sentences in every process's.


@dataclass(frozen=True)
class Part:
    """Sentences that are learnt alike. No batch mixes two parts."""

    sentences: Sequence[Sentence]
    weight: float = 1.0
    objective: str | None = None  # in place of the stage's
    optional: bool = False  # One with no parse is skipped.

    def shard(self, batch: Sequence[Sentence], split: bool = False) -> Shard:
        return Shard(batch, split, self.weight, self.objective, self.optional)


@dataclass(frozen=True)
class Batcher:
    """Groups sentences within a budget of `cells` spans and `size` sentences."""

    cells: int
    size: int | None
    seed: int  # So that a batch is a random draw from the sentences of its length.

    def __call__(
        self, sentences: Sequence[Sentence], default_size: int | None = None
    ) -> list[list[Sentence]]:
        lengths = [len(sentence) for sentence in sentences]
        groups = batch_by_length(lengths, self.cells, self.size or default_size, seed=self.seed)
        return [[sentences[index] for index in group] for group in groups]

    def own(self, parts: Sequence[Part]) -> list[Shard]:
        """Whole batches, dealt out among the processes."""
        shards = [part.shard(batch) for part in parts for batch in self(part.sentences)]
        return shards[distributed.rank() :: distributed.world_size()]


class Plan:
    """The steps of each epoch of a stage. Batches are kept, with their encodings, until the curriculum grows."""

    def __init__(
        self,
        parts: Sequence[Part],
        epochs: int,
        full_batch: bool,
        batcher: Batcher,
        options: TrainingConfig,
    ) -> None:
        self.parts, self.epochs, self.full_batch = parts, epochs, full_batch
        self.batcher, self.options = batcher, options
        self._shortest, self._longest = (
            pick(pick(map(len, part.sentences)) for part in parts) for pick in (min, max)
        )
        self._kept: tuple[int, list[Step]] = 0, []

    def is_whole(self, epoch: int) -> bool:
        """Whether the curriculum has let every sentence in."""
        return self._limit(epoch) == self._longest

    def steps(self, epoch: int, seed: int) -> list[Step]:
        batches, count = self._batches(self._limit(epoch)), self.options.accumulate
        shuffled = random.Random(seed).sample(batches, len(batches))
        groups = (shuffled[start : start + count] for start in range(0, len(shuffled), count))
        return [
            ([shard for shards, _ in group for shard in shards], sum(size for _, size in group))
            for group in groups
        ]

    def everything(self) -> list[Shard]:
        """This process's share of all the sentences, for measuring."""
        return self._batches(self._longest)[0][0] if self.full_batch else self.batcher.own(self.parts)

    @cached_property
    def length(self) -> dict[str, int]:
        """How many of each "step" and "epoch" the stage has, unless something stops it early."""
        steps, most = 0, self.options.max_steps
        for epoch in range(self.epochs):
            steps += -(-len(self._batches(self._limit(epoch))) // self.options.accumulate)
            if most and steps >= most:
                return {"step": most, "epoch": epoch + 1}
        return {"step": steps, "epoch": self.epochs}

    def _limit(self, epoch: int) -> int:
        if not (curriculum := self.options.curriculum) or self.epochs == 1:
            return self._longest
        return min(self._longest, max(self._shortest, curriculum.start + epoch * curriculum.step))

    def _batches(self, limit: int) -> list[Step]:
        if self._kept[0] != limit:
            parts = [
                replace(part, sentences=[s for s in part.sentences if len(s) <= limit]) for part in self.parts
            ]
            if self.full_batch:
                self._kept = limit, [(self.batcher.own(parts), sum(len(part.sentences) for part in parts))]
            else:
                batches = (
                    (part, batch) for part in parts for batch in self.batcher(part.sentences, _BATCH_SIZE)
                )
                self._kept = limit, [([part.shard(batch, split=True)], len(batch)) for part, batch in batches]
        return self._kept[1]
