"""The experiment of Merialdo 1994."""

from experiments.plan import Plan, main


def experiment(plan: Plan) -> None:
    """Tagging accuracy by the number of tagged sentences and the number of EM iterations after them."""
    curves = {}
    for count in plan["tagged_sentences"]:
        tagged = {"model.tagged_sentences": count}
        before = plan.train(plan.config(plan["run"], tagged, {"training.epochs": 0})).metrics["dev"]
        history = plan.train(plan.config(plan["run"], tagged)).history
        curves[count] = [before["tag_accuracy"]]
        curves[count] += [row["dev_tag_accuracy"] for row in history if row["stage"] == "train"]
    plan.report.table(
        [
            {"tagged sentences": count}
            | {str(i): accuracy for i, accuracy in enumerate(curve) if i in plan["shown_iterations"]}
            for count, curve in curves.items()
        ]
    )
    with plan.report.figure() as axes:
        for count, curve in curves.items():
            axes.plot(curve, marker=".", label=f"{count:,}")
        axes.set(xlabel="EM iteration", ylabel="tagging accuracy")
        axes.legend(title="tagged sentences", frameon=False, ncols=2)


if __name__ == "__main__":
    main(experiment, "merialdo")
