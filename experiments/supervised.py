"""Supervised parsers: the effect of markovization, and each config on each treebank."""

import time
from typing import Any

from experiments.plan import Plan, main
from experiments.report import grouped_bars


def markovization(plan: Plan) -> None:
    grid, rows = plan["grid"], []
    for vertical in grid["vertical"]:
        for horizontal in grid["horizontal"]:
            orders = {"model.vertical": vertical, "model.horizontal": horizontal}
            run = plan.train(plan.config(grid["run"], orders))
            rows.append(
                {"v": vertical, "h": "∞" if horizontal is None else str(horizontal)}
                | {"symbols": len(run.model.symbols()), "dev F1": run.metrics["dev"]["f1"]}
            )
    plan.report.table(rows, "grid")
    with plan.report.figure("grid") as axes:
        for vertical in grid["vertical"]:
            line = [row for row in rows if row["v"] == vertical]
            axes.plot(
                [row["h"] for row in line], [row["dev F1"] for row in line], "o-", label=f"v = {vertical}"
            )
        axes.set(xlabel="siblings remembered (h)", ylabel="dev F1")
        axes.legend(frameon=False)


def parsers(plan: Plan) -> None:
    rows: list[dict[str, Any]] = []
    for corpus, data in plan["corpora"].items():
        for name, settings in plan["runs"].items():
            started = time.process_time()
            metrics = plan.train(plan.config(settings, data)).metrics
            scores = {split: metrics[split] for split in ("dev", "test") if split in metrics}
            rows.append(
                {"corpus": corpus, "config": name}
                | {f"{split} F1": scores[split]["f1"] for split in scores}
                | {"no parse": [each["no_parse"] + each["too_long"] for each in scores.values()]}
                | {"CPU seconds": round(time.process_time() - started)}
            )
            plan.report.table(rows)  # runs are long, so the table is kept up to date
    with plan.report.figure() as axes:
        series = {name: [row["dev F1"] for row in rows if row["config"] == name] for name in plan["runs"]}
        grouped_bars(axes, list(plan["corpora"]), series)
        axes.set_ylabel("dev F1")


def experiment(plan: Plan) -> None:
    """The grid of vertical and horizontal orders, then every supervised config on Penn and on CRAFT."""
    if plan["grid"]:
        markovization(plan)
    if plan["runs"]:
        parsers(plan)


if __name__ == "__main__":
    main(experiment, "supervised")
