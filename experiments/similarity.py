"""What distribution alone says about words and tag sequences."""

from experiments.plan import Plan, main
from pcfg_torch.corpus import Sentence
from pcfg_torch.evaluation import evaluate
from pcfg_torch.models.lexical.distributional import ContextVectors
from pcfg_torch.models.lexical.word_classes import WordClasses


def experiment(plan: Plan) -> None:
    """Nearest neighbours of words and of tag sequences, their clusters, and how well classes match tags."""
    sentences = plan.sentences(plan.config(plan["run"]), "train")
    text = [each.words for each in sentences]
    words = ContextVectors.build(text)
    sequences = ContextVectors.build([each.tags for each in sentences], plan["widths"], min_count=30)
    plan.report.table(
        [
            {
                "item": item,
                "nearest": " / ".join(name for name, _ in vectors.nearest(item, plan["neighbours"])),
            }
            for vectors, items in ((words, plan["words"]), (sequences, plan["sequences"]))
            for item in items
            if item in vectors.items
        ]
    )
    groups = [{"size": len(group), "commonest": " / ".join(group[:6])} for group in sequences.cluster(15)]
    plan.report.table(groups, "sequence_clusters")
    members = WordClasses.induce(text).members()
    plan.report.table(
        [{"class": c, "commonest": " ".join(each[:10])} for c, each in members.items()], "classes"
    )

    accuracies = {}
    for count in plan["class_counts"]:
        classes = WordClasses.induce(text, count)
        tagged = [Sentence(each, classes(each)) for each in text]
        accuracies[count] = evaluate(sentences, tagged, annotations=["tags"])["many_to_one"]
    plan.report.table(
        [{"classes": "many-to-one", **{str(n): each for n, each in accuracies.items()}}], "tags"
    )
    with plan.report.figure() as axes:
        axes.plot(list(accuracies), list(accuracies.values()), marker="o")
        axes.set(xlabel="induced classes", ylabel="many-to-one accuracy against gold tags")


if __name__ == "__main__":
    main(experiment, "similarity")
