"""Pereira and Schabes 1992: inside-outside EM from brackets, against the same from raw text."""

from collections.abc import Sequence
from statistics import mean

import torch

from experiments.plain_em import bracketing_accuracy
from experiments.plan import Plan, main
from pcfg_torch.corpus import Sentence
from pcfg_torch.training import Callback, Event, score


class Watch(Callback):
    """The likelihood of the training text over all its trees, whatever EM saw, and held-out accuracy."""

    def __init__(self, train: Sequence[Sentence], test: Sequence[Sentence], every: int) -> None:
        self.train, self.test, self.every = train, test, every
        self.points: dict[int, tuple[float, float]] = {}

    @torch.no_grad()
    def on_epoch(self, event: Event) -> None:
        if event.epoch == 1 or event.epoch % self.every == 0:
            nats = -sum(score(event.model, self.train)) / sum(map(len, self.train))
            self.points[event.epoch] = nats, bracketing_accuracy(event.model, self.test)


def experiment(plan: Plan) -> None:
    """Each seed's start is trained both ways."""
    rows = []
    with plan.report.figure(columns=2) as panels:
        for colour, (name, changes) in enumerate(plan["variants"].items()):
            curves = []
            for seed in plan["seeds"]:
                config = plan.config(plan["run"], changes, {"seed": seed})
                watch = Watch(*(plan.sentences(config, split) for split in ("train", "test")), plan["every"])
                plan.train(config, [watch], test=[])
                curves.append(watch.points)
                for axes, values in zip(panels, zip(*watch.points.values(), strict=True), strict=True):
                    axes.plot(
                        list(watch.points), values, f"C{colour}", label=name if len(curves) == 1 else None
                    )
            for iteration in plan["shown"]:
                nats, accuracies = zip(*(each[iteration] for each in curves), strict=True)
                figures = {"nats a word, mean": f"{mean(nats):.3f}", "bracketing accuracy": accuracies}
                rows.append({"EM from": name, "iteration": iteration, **figures})
        for axes, label in zip(
            panels, ("nats a word of the training text", "held-out bracketing accuracy"), strict=True
        ):
            axes.set(xlabel="EM iteration", ylabel=label)
            axes.legend(frameon=False)
    plan.report.table(rows)


if __name__ == "__main__":
    main(experiment, "pereira_schabes")
