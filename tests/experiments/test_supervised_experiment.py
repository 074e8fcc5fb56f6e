import yaml

from experiments.plan import main
from experiments.supervised import experiment
from pcfg_torch.corpus import write


def test_the_experiment_runs_the_shipped_configs_and_writes_its_tables(treebank, tmp_path):
    write(treebank[:60], tmp_path / "trees.mrg", "brackets")
    data = {"train": str(tmp_path / "trees.mrg"), "dev": str(tmp_path / "trees.mrg"), "test": None}
    plan = {
        "grid": {"run": {"extends": "mle", "data": data}, "vertical": [1, 2], "horizontal": [None]},
        "corpora": {"toy": {f"data.{split}": path for split, path in data.items()}},
        "runs": {"markov": {"extends": "markov"}, "latent": {"extends": "latent", "model": {"rounds": 1}}},
    }
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    main(experiment, "supervised", ["--config", str(tmp_path / "plan.yaml"), "--output", str(tmp_path)])
    for name, column in ("grid", 4), ("table", 3):
        rows = (tmp_path / f"{name}.md").read_text(encoding="utf-8").splitlines()[2:]
        assert [float(row.split("|")[column]) > 90 for row in rows] == [True, True]
    assert {path.name for path in tmp_path.glob("*.png")} == {"grid.png", "plot.png"}
