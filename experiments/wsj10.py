"""Klein and Manning's table."""

from typing import Any

from experiments.plan import Plan, main
from experiments.report import grouped_bars

MEASURES = ("precision", "recall", "f1", "directed", "undirected")


def experiment(plan: Plan) -> None:
    """Constituency, dependency and combined models on WSJ10, beside the baselines and published figures."""
    baselines: dict[str, Any] = {}
    models = {}
    for name, settings in plan["runs"].items():
        metrics = plan.train(plan.config(settings)).metrics
        baselines |= {key.replace("_", " "): scores for key, scores in metrics["baselines"]["test"].items()}
        models[name] = metrics["test"]
    rows = [
        {"model": name}
        | {measure: scores.get(measure) for measure in MEASURES}
        | {f"published {key}": plan["published"].get(name, {}).get(key) for key in ("f1", "directed")}
        for name, scores in (baselines | models).items()
    ]
    plan.report.table(rows)
    with plan.report.figure(rows=2, width=12) as panels:
        for axes, measure, label in zip(panels, ("f1", "directed"), ("F1", "directed accuracy"), strict=True):
            shown = [row for row in rows if row[measure] is not None]
            series = {"555 sentences": measure, "published, 7,422 sentences": f"published {measure}"}
            names = [row["model"].replace(" ", "\n") for row in shown]
            grouped_bars(axes, names, {name: [row[key] for row in shown] for name, key in series.items()})
            axes.set_ylabel(label)


if __name__ == "__main__":
    main(experiment, "wsj10")
