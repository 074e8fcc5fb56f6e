"""What a tree is worth: F1 against the number of trees, with and without raw text."""

import random
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from statistics import mean
from typing import Any

import numpy as np

from experiments.plan import Plan, main
from pcfg_torch import save
from pcfg_torch.corpus import Sentence
from pcfg_torch.evaluation import baselines
from pcfg_torch.training import Run, evaluate
from pcfg_torch.training.splits import hold_out

_UNLABELLED = "kim2019"
_ALONE, _WITH_TEXT = "trees alone", "with raw text"


def experiment(plan: Plan) -> None:
    """few_trees on draws of each size, before and after a round on raw text; and with no tree, distilled."""
    rows: list[dict[str, Any]] = []
    for corpus, data in plan["corpora"].items():
        config = plan.config(plan["run"], data)
        splits = {split: plan.sentences(config, split) for split in ("train", "test")}
        splits |= hold_out(splits["train"], config.data.split) if config.data.split else {}
        for size, changes in plan["sizes"].items():
            row: dict[str, Any] = {"corpus": corpus, "trees": size}
            for seed in plan["seeds"]:
                for column, value in scores(plan, splits, size, {**data, **changes, "seed": seed}):
                    row.setdefault(column, []).append(value)
            rows.append(row)
            plan.report.table(rows)  # runs are long, so the table is kept up to date
    with plan.report.figure(columns=len(plan["corpora"])) as panels:
        panels = np.atleast_1d(panels)
        for corpus, axes in zip(plan["corpora"], panels, strict=True):
            own = [row for row in rows if row["corpus"] == corpus]
            for colour, name in enumerate((_ALONE, _WITH_TEXT)):
                for measure, style in (("labelled", "o-"), ("unlabelled", "o:")):
                    key = f"{name}, {measure}"
                    points = [(place, row[key]) for place, row in enumerate(own) if key in row]
                    places, means = [place for place, _ in points], [mean(each) for _, each in points]
                    axes.plot(places, means, f"C{colour}{style}", label=key, markersize=3)
                    axes.vlines(
                        places, *([pick(each) for _, each in points] for pick in (min, max)), f"C{colour}"
                    )
            axes.set_xticks(range(len(own)), [str(row["trees"]) for row in own])
            axes.set(xlabel="trees", ylabel="test F1", title=corpus)
            axes.legend(frameon=False, fontsize="small")


def scores(
    plan: Plan, splits: Mapping[str, Sequence[Sentence]], size: int | str, changes: Mapping[str, Any]
) -> Iterator[tuple[str, float]]:
    train, test, changes = splits["train"], splits["test"], {**changes, "data.split": None}
    drawn = random.Random(changes["seed"]).sample(train, len(train))
    count = len(train) if size == "all" else int(size)
    trees, text = drawn[:count], drawn[count:][: plan["most_text"]]

    def measured(name: str, run: Run) -> Iterator[tuple[str, float]]:
        yield f"{name}, labelled", run.metrics["test"]["f1"]
        yield f"{name}, unlabelled", evaluate(run.model, test, _UNLABELLED)["f1"]

    if not trees:
        fixed = baselines(test, _UNLABELLED)
        yield (
            f"{_ALONE}, unlabelled",
            max(fixed[side]["f1"] for side in ("left_branching", "right_branching")),
        )
        run = plan.train(plan.config(plan["no_trees"], changes), train=[], unlabelled=text, dev=[], test=test)
        yield f"{_WITH_TEXT}, unlabelled", run.metrics["test"]["f1"]
        return
    first = plan.train(plan.config(plan["run"], changes), train=trees, unlabelled=[], dev=[], test=test)
    yield from measured(_ALONE, first)
    if text:
        with tempfile.TemporaryDirectory() as folder:
            save(first.model, folder)
            config = plan.config(plan["run"], changes, {"teacher": folder})
            yield from measured(
                _WITH_TEXT, plan.train(config, train=trees, unlabelled=text, dev=[], test=test)
            )


if __name__ == "__main__":
    main(experiment, "learning_curves")
