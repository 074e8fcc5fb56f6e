import yaml

import pcfg_torch as pt
from experiments import calibration, learning_curves, pereira_schabes
from experiments.plan import main


def run(module, plan, folder):
    (folder / "plan.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    main(module.experiment, "test", ["--config", str(folder / "plan.yaml"), "--output", str(folder)])
    assert (folder / "plot.png").exists()
    header, _, *lines = (folder / "table.md").read_text(encoding="utf-8").splitlines()
    return [dict(zip(header[2:-2].split(" | "), line[2:-2].split(" | "), strict=True)) for line in lines]


def written(treebank, folder):
    pt.corpus.write(sorted(treebank[:40], key=len)[:30], folder / "trees.mrg")
    return dict.fromkeys(["train", "test"], str(folder / "trees.mrg"))


def test_more_trees_give_a_higher_score(treebank, tmp_path):
    student = {"model": {"kind": "tree_crf", "width": 8, "layers": 1}, "data": written(treebank, tmp_path)}
    student |= {"optimizer": {"lr": 0.05}, "training": {"epochs": 8}}
    teacher = {"model": {"kind": "pcfg", "nonterminals": 2, "preterminals": 2}, "training": {"epochs": 1}}
    plan = {"run": student, "no_trees": student | {"teacher": teacher}, "corpora": {"toy": {}}}
    plan |= {"sizes": {0: {}, 1: {}, "all": {}}, "most_text": 10, "seeds": [0]}
    none, one, every = run(learning_curves, plan, tmp_path)
    assert none["with raw text, unlabelled"] and not none["trees alone, labelled"]
    assert float(one["trees alone, labelled"]) < float(every["trees alone, labelled"])
    assert one["with raw text, labelled"] and not every["with raw text, labelled"]


def test_brackets_give_em_better_trees(treebank, tmp_path):
    config = {"model": {"kind": "pcfg", "nonterminals": 4, "preterminals": 6, "input": "tags"}}
    config |= {"data": written(treebank, tmp_path), "training": {"epochs": 20}}
    variants = {"raw": {}, "brackets": {"training.learn_from": "brackets"}}
    plan = {"run": config, "variants": variants, "seeds": [0], "every": 10, "shown": [20]}
    raw, bracketed = run(pereira_schabes, plan, tmp_path)
    assert float(raw["bracketing accuracy"]) < float(bracketed["bracketing accuracy"]) > 90


def test_sure_brackets_of_the_true_grammar_are_gold(treebank, tmp_path):
    data = written(treebank, tmp_path)
    pt.train({"model": {"kind": "treebank"}, "data": data, "output": tmp_path / "run"})
    corpora = dict.fromkeys("ab", data["test"])
    plan = {
        "runs": {"mle": str(tmp_path / "run")},
        "corpora": corpora,
        "max_length": 40,
        "most_sentences": 99,
    }
    assert [float(row["% of those gold"]) > 95 for row in run(calibration, plan, tmp_path)] == [True, True]
