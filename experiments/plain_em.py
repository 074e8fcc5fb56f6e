"""Why inside-outside EM alone does not find a linguist's grammar."""

import copy
import math
import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

import torch
from matplotlib.axes import Axes

from experiments.plan import Plan, main
from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.grammars.formats.text import parse_grammar
from pcfg_torch.models import Model
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.pcfg.model import PCFG
from pcfg_torch.training import evaluate, score


def experiment(plan: Plan) -> None:
    """Local optima, symmetry and relabelling; palindromes with few and many symbols; partial brackets."""
    with plan.report.figure(columns=3, width=4.6) as panels:
        for part, axes in zip((optima, palindromes, brackets), panels, strict=True):
            part(plan, axes)


def optima(plan: Plan, axes: Axes) -> None:
    settings = plan["optima"]
    starts = {f"seed {seed}": {"seed": seed} for seed in settings["seeds"]}
    starts["uniform"] = {"model.init": "uniform"}
    models = {
        name: plan.train(plan.config(settings["run"], each), test=[]).model for name, each in starts.items()
    }
    first = next(iter(models))
    models[f"{first}, relabelled"] = relabelled(models[first])
    sentences, rows = plan.sentences(plan.config(settings["run"]), "test"), []
    for name, model in models.items():
        scores, rules = evaluate(model, sentences), model.binary().detach().exp().flatten(1)
        repeats = (torch.cdist(rules, rules, p=1) < 1e-3).tril(-1).any(1)
        rows.append(
            {
                "start": name,
                "log-likelihood": scores["log_likelihood"],
                "F1": scores["f1"],
                "distinct nonterminals": int((~repeats).sum()),
            }
        )
    plan.report.table(rows, "optima")
    seeded = rows[: len(settings["seeds"])]
    axes.scatter([row["log-likelihood"] for row in seeded], [row["F1"] for row in seeded])
    axes.set(xlabel="log-likelihood", ylabel="F1", title="Restarts on WSJ10")
    axes.locator_params("x", nbins=5)


@torch.no_grad()
def relabelled(model: PCFG) -> PCFG:
    """The same grammar with its nonterminals in reverse order, and its preterminals too."""
    other, nonterminals = copy.deepcopy(model), len(model.binary.logits)
    order = torch.cat([part.flip(0) for part in torch.arange(len(model.names)).tensor_split([nonterminals])])
    other.root.logits.copy_(model.root.logits[order])
    other.binary.logits.copy_(model.binary.logits.flip(0)[:, order][:, :, order])
    other.emissions.logits.copy_(model.emissions.logits.flip(0))
    return other


def palindromes(plan: Plan, axes: Axes) -> None:
    settings, generator = plan["palindromes"], torch.Generator().manual_seed(0)
    source = GrammarModel.from_grammar(parse_grammar(settings["grammar"]))

    def draw(model: Model) -> list[Sentence]:
        trees = model.sample(settings["sentences"], settings["max_length"], generator)
        return [Sentence(tree.words()) for tree in trees]

    sentences = draw(source)
    floor = -sum(score(source, sentences)) / sum(map(len, sentences))
    rows = [{"grammar": "the source", "nats a word": f"{floor:.3f}"}]
    for colour, (nonterminals, preterminals) in enumerate(settings["sizes"]):
        size = {"model.nonterminals": nonterminals, "model.preterminals": preterminals}
        configs = [plan.config(settings["run"], size, {"seed": seed}) for seed in settings["seeds"]]
        runs = [plan.train(each, train=sentences) for each in configs]
        name = f"{nonterminals + preterminals} symbols"
        shares = [mean(each.words == each.words[::-1] for each in draw(run.model)) for run in runs]
        losses = [f"{run.metrics['train']['loss']:.3f}" for run in runs]
        rows.append(
            {"grammar": name, "nats a word": losses, "% palindromes": [round(100 * s) for s in shares]}
        )
        for run in runs:
            axes.plot(
                [row["loss"] for row in run.history], f"C{colour}", label=name if run is runs[0] else None
            )
    plan.report.table(rows, "palindromes")
    axes.axhline(floor, color="grey", linestyle=":", label="the source")
    axes.set(xlabel="EM iteration", ylabel="nats a word", title="Palindromes", ylim=(floor - 0.05, 1.5))
    axes.legend(frameon=False)


def brackets(plan: Plan, axes: Axes) -> None:
    settings, rows = plan["brackets"], []
    for share in settings["shares"]:
        row: dict[str, list[float]] = {"bracketing accuracy": [], "F1": [], "perplexity": []}
        for seed in settings["seeds"]:
            config, generator = plan.config(settings["run"], {"seed": seed}), random.Random(seed)
            run = plan.train(
                config, train=[thinned(each, share, generator) for each in plan.sentences(config, "train")]
            )
            row["bracketing accuracy"].append(bracketing_accuracy(run.model, plan.sentences(config, "test")))
            row["F1"].append(run.metrics["test"]["f1"])
            row["perplexity"].append(run.metrics["test"]["perplexity"])
        rows.append({"brackets given": f"{share:.0%}", **row})
        axes.scatter([100 * share] * len(settings["seeds"]), row["bracketing accuracy"], color="C0")
    plan.report.table(rows, "brackets")
    axes.set(
        xlabel="% of gold brackets given", ylabel="held-out bracketing accuracy", title="Partial brackets"
    )


def thinned(sentence: Sentence, share: float, generator: random.Random) -> Sentence:
    """The sentence with each of its brackets kept by chance."""

    def keep(node: Tree, below: list) -> list[Tree]:
        if node.is_preterminal:
            return [node]
        children = [child for group in below for child in group]
        return [Tree("X", children)] if generator.random() < share else children

    return replace(sentence, tree=Tree("X", sentence.tree.fold(keep)))


def bracketing_accuracy(model: Model, sentences: Sequence[Sentence]) -> float:
    """Pereira and Schabes's measure: the percentage of predicted phrases that cross no gold bracket."""
    compatible = []
    parses = model.parse([replace(each, tree=None) for each in sentences])
    for gold, predicted in zip(sentences, parses, strict=True):
        given = [span[1:] for span in gold.tree.spans()]
        for i, j in {span[1:] for span in predicted.tree.spans() if span[2] - span[1] > 1}:
            compatible.append(not any(i < k < j < m or k < i < m < j for k, m in given))
    return 100 * mean(compatible) if compatible else math.nan


if __name__ == "__main__":
    main(experiment, "plain_em")
