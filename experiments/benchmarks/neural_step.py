"""Where the time of a neural PCFG's training step goes.

    python -m experiments.benchmarks.neural_step [--device cuda]

Each config trains for one epoch, in the real loop, on sentences of the Penn sample. "Other" is all that the
loop does between the first step and the last outside the three named parts, encoding the batches included.
"""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from experiments.report import Report
from pcfg_torch.corpus import ReadCounts, Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.models import Batch
from pcfg_torch.models.neural import NeuralPCFG
from pcfg_torch.storage.models import find_device
from pcfg_torch.training import Config, fit, load_config
from pcfg_torch.training.splits import read_split, within_training_lengths

PARTS = ("chart", "network", "optimizer", "other")
STEPS = 100


class Stopwatch:
    """Charges every moment to exactly one part."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.steps = device, 0
        self.seconds: Counter[str] = Counter()
        self.part, self.since = "setup", time.perf_counter()

    def switch(self, part: str) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        now = time.perf_counter()
        self.seconds[self.part] += now - self.since  # type: ignore[assignment]
        self.part, self.since = part, now


class TimedPCFG(NeuralPCFG):
    """Hooks mark where the backward pass enters the chart, leaves it, and ends."""

    watch: Stopwatch

    def loss(self, batch: Batch, objective: str = "marginal") -> Tensor:
        watch = self.watch
        watch.steps += 1
        watch.switch("network")
        chart = self(batch)
        watch.switch("chart")
        total = chart.log_partition
        watch.switch("other")

        def enter_chart(_: Tensor) -> None:
            watch.switch("chart")
            torch.autograd.Variable._execution_engine.queue_callback(lambda: watch.switch("other"))

        total.register_hook(enter_chart)
        for weight in chart.weights.values():
            if weight.requires_grad:
                weight.register_hook(lambda _: watch.switch("network"))
        return -total


def profile(config: Config, sentences: Sequence[Sentence], device: torch.device) -> dict[str, Any]:
    model = TimedPCFG.build(config.settings(), sentences).to(device)
    size, clip = config.training.batch_size or 1, nn.utils.clip_grad_norm_
    options = config.training.model_dump(include={"batch_size", "batch_cells", "clip", "lr_decay"})

    def timed_clip(*args: Any, **keywords: Any) -> Tensor:
        model.watch.switch("optimizer")  # Clipping counts with the update that follows it.
        return clip(*args, **keywords)

    with (
        patch.object(nn.utils, "clip_grad_norm_", timed_clip),
        register_optimizer_step_post_hook(lambda *_: model.watch.switch("other")),
    ):
        for steps in (3, STEPS):  # The first round loads the kernels.
            model.watch = watch = Stopwatch(device)
            fit(model, sentences[: steps * size], optimizer=config.optimizer, epochs=1, **options)
    total = sum(watch.seconds[part] for part in PARTS)
    shares = {f"{part} %": 100 * watch.seconds[part] / total for part in PARTS}
    return {"batch": size, "ms a step": 1000 * total / watch.steps, **shares}


def main(device: torch.device) -> None:
    data = load_config("neural", {"data.train": "${PCFG_DATA}/treebank/combined"}).data
    sentences = within_training_lengths(read_split(data, "train", ReadCounts()), data)
    rows = [
        {"config": name} | profile(load_config(name), sentences, device) for name in ("neural", "neural_ptb")
    ]
    report = Report("neural_step")
    report.table(rows)
    with report.figure() as axes:
        names, left = [row["config"] for row in rows], torch.zeros(len(rows))
        for part in PARTS:
            shares = torch.tensor([row[f"{part} %"] for row in rows])
            axes.barh(names, shares, left=left, label=part)
            left = left + shares
        axes.set_xlabel("share of a training step (%)")
        axes.legend(ncols=len(PARTS), frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    try:
        main(find_device(parser.parse_args().device))
    except InputError as error:
        raise SystemExit(str(error)) from None
