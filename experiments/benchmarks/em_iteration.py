"""The time of an EM iteration against corpus size: ten times the sentences should take ten times as long."""

import random
from statistics import median

from experiments.plan import Plan, main


def experiment(plan: Plan) -> None:
    """One pass of the training loop for each model, on a sample of short sentences and on a tenth of it."""
    corpus = plan.sentences(plan.config(plan["run"]), "train")
    sizes = plan["sizes"]
    sample, times = random.Random(0).sample(corpus, max(sizes)), {}
    for name, variant in plan["models"].items():
        config = plan.config(plan["run"], variant)
        histories = [plan.train(config, train=sample[:size]).history for size in sizes]
        # The first epoch of a stage also encodes the batches, so the last ones are timed.
        times[name] = [1e3 * median(row["seconds"] for row in each[-plan["timed"] :]) for each in histories]
    plan.report.table(
        [
            {"model": name}
            | {f"{size:,} sentences, ms": each for size, each in zip(sizes, row, strict=True)}
            | {"ratio": row[-1] / row[0]}
            for name, row in times.items()
        ]
    )
    with plan.report.figure(width=8) as axes:
        for name, row in times.items():
            axes.loglog(sizes, row, marker="o", label=name)
        axes.set(xlabel="sentences", ylabel="ms an iteration")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.set_xticks([], minor=True)
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


if __name__ == "__main__":
    main(experiment, "benchmarks.em_iteration")
