"""Klein and Manning's models beyond the Wall Street Journal."""

from collections.abc import Sequence
from typing import Any

from experiments.plan import Plan, main
from experiments.report import grouped_bars
from pcfg_torch.corpus import Sentence
from pcfg_torch.evaluation import baselines
from pcfg_torch.training import evaluate


def experiment(plan: Plan) -> None:
    """Five corpora beside their baselines, and the reason why the joint model loses on CRAFT."""
    results = {name: score_corpus(plan, path) for name, path in plan["corpora"].items()}
    with plan.report.figure(rows=2, width=11) as panels:
        for axes, name, measures in zip(
            panels, ("dependencies", "brackets"), (("directed", "undirected"), ("f1",)), strict=True
        ):
            judged = {
                corpus: {model: each for model, each in scores.items() if measures[0] in each}
                for corpus, scores in results.items()
                if any(measures[0] in each for each in scores.values())
            }
            models = list(next(iter(judged.values()), ()))
            columns = {f"{corpus}, {row[models[0]]['sentences']:,}": row for corpus, row in judged.items()}
            cells = [{c: [row[model][m] for m in measures] for c, row in columns.items()} for model in models]
            plan.report.table([{"model": m, **row} for m, row in zip(models, cells, strict=True)], name)
            series = {model: [row[model][measures[0]] for row in judged.values()] for model in models}
            grouped_bars(axes, list(judged), series)
            axes.set_ylabel(measures[0])
    explain_craft(plan)


def score_corpus(plan: Plan, path: str) -> dict[str, Any]:
    scores: dict[str, Any] = {}
    for name, settings in plan["runs"].items():
        config = plan.config(settings, {"data.train": path, "data.test": None})
        sentences = plan.sentences(config, "train")
        scores = scores or {key.replace("_", " "): each for key, each in baselines(sentences).items()}
        if sentences[0].tree or "heads" in config.model_class().outputs:
            scores[name] = evaluate(plan.train(config).model, sentences, likelihood=False)
    return scores


def explain_craft(plan: Plan) -> None:
    """Most short lines of an article are headings and captions. Tags alone tell them from clauses."""
    craft = plan["craft"]
    runs = {name: plan["runs"][name] for name in craft["runs"]}
    first = next(iter(runs.values()))
    config = plan.config(first, {"data.train": craft["train"], "data.dev": craft["held_out"]})
    everything = plan.sentences(config, "train")

    def having_verb(sentences: Sequence[Sentence], wanted: bool) -> list[Sentence]:
        return [
            each for each in sentences if any(tag in craft["finite_verbs"] for tag in each.tags) == wanted
        ]

    clauses = having_verb(everything, True)
    tests = {
        "all": everything,
        "clauses": clauses,
        "verbless": having_verb(everything, False),
        "held out": plan.sentences(config, "dev"),
    }
    trainings = {
        "all": everything,
        "all, without repeats": list({each.words: each for each in everything}.values()),
        "clauses": clauses,
        "WSJ10": plan.sentences(plan.config(first), "train"),
    }
    right = {column: baselines(each)["right_branching"]["f1"] for column, each in tests.items()}
    rows = [{"trained on": None, "sentences": None, "model": "right branching", **right}]
    for text, sentences in trainings.items():
        for name, settings in runs.items():
            model = plan.train(plan.config(settings), train=sentences, test=[]).model
            scores = {column: evaluate(model, each, likelihood=False)["f1"] for column, each in tests.items()}
            rows.append({"trained on": text, "sentences": len(sentences), "model": name, **scores})
    plan.report.table(rows, "craft")


if __name__ == "__main__":
    main(experiment, "multilingual")
