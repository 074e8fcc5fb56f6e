"""The comparison of Golland, DeNero and Uszkoreit 2012."""

from statistics import mean

from experiments.plan import Plan, main
from pcfg_torch.evaluation import baselines
from pcfg_torch.training import evaluate


def experiment(plan: Plan) -> None:
    """The log-linear CCM against the plain one, on held-out sentences of up to 40 words."""
    limits, scores = plan["limits"], {}
    for name, model in plan["models"].items():
        config = plan.config(model["run"])
        groups = [[each for each in plan.sentences(config, "test") if len(each) <= n] for n in limits]
        groups.append(plan.sentences(config, "dev"))
        scores["right branching"] = [[baselines(group)["right_branching"]["f1"]] for group in groups]
        runs = [plan.train(plan.config(model["run"], {"seed": s}), dev=[], test=[]) for s in model["seeds"]]
        scores[name] = [
            [evaluate(run.model, each, likelihood=False)["f1"] for run in runs] for each in groups
        ]
    columns = [*(f"test, up to {limit}" for limit in limits), "dev"]
    plan.report.table(
        [{"model": name, **dict(zip(columns, row, strict=True))} for name, row in scores.items()]
    )
    with plan.report.figure() as axes:
        for name, row in scores.items():
            axes.plot(limits, [mean(seeds) for seeds in row[:-1]], marker="o", label=name)
        axes.set(xlabel="longest test sentence", ylabel="F1", xticks=limits)
        axes.legend(frameon=False)


if __name__ == "__main__":
    main(experiment, "long_sentences")
