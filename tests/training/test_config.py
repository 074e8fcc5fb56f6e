import pytest
import yaml

import pcfg_torch as pt
from pcfg_torch.locations import shipped_configs
from pcfg_torch.training import load_config, train


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_load_by_name_and_resolve_to_themselves(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    resolved = load_config(name).resolved()
    (tmp_path / "again.yaml").write_text(yaml.safe_dump(resolved))
    assert load_config("again.yaml").resolved() == resolved


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epoch=3", "unknown key training.epoch. Did you mean training.epochs?"),
        ("epochs=3", "Did you mean training.epochs?"),
        ("trainig.epochs=3", "Did you mean training?"),
        ("model.nonterminal=3", "Did you mean model.nonterminals?"),
        ("optimizer.smothing=3", "Did you mean optimizer.smoothing?"),
        ("data.max_length=3", "Did you mean data.cleaning.max_length?"),
        ("data.cleaning.lowercas=true", "Did you mean data.cleaning.lowercase?"),
        ("data.train={path: x, cleaning: {lowercas: true}}", "Did you mean data.train.cleaning.lowercase?"),
        ("model.kind=pcgf", "Did you mean pcfg?"),
        ("model.kind=absent_module:Model", "cannot import the model absent_module:Model"),
        ("model.kind=pathlib:Path", "not a subclass"),
        ("optimizer.kind=adm", "Did you mean adam?"),
        ("evaluation.protocol=klein2005", "Did you mean klein200"),
        ("evaluation.decoder=vitebri", "Did you mean viterbi?"),
        ("training.epochs=many", "training.epochs is 'many', but should be a valid integer"),
        ("model.nonterminals=0", "model.nonterminals is 0, but should be greater"),
        (
            "optimizer.smoothing='0.01'",
            "optimizer.smoothing is '0.01', but should be a number, without quotes",
        ),
        ("optimizer.stepwise='false'", "should be true or false"),
        ("optimizer={kind: adam, betas: [0.9, '0.99']}", "should be a list such as [0.9, 0.999]"),
        ("data.split.dev=2.5", "neither a fraction under 1 nor a whole number"),
        ("backend=cuda", "must be one of auto"),
        pytest.param("seed=" + "[" * 5000 + "]" * 5000, "should be a valid integer", id="deep"),
        ("training=3", "training is 3, but should be a mapping"),
        ("training.epochs", "not of the form key=value"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(pt.InputError) as error:
        load_config("em", [override])
    assert message in str(error.value) and "em.yaml" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"model: pcfg\ndata:\n\ttrain: x\n", "line 3: not valid YAML"),
        (b"model: pcfg\nseed: 1\nseed: 2\n", "line 3: not valid YAML: seed is given twice"),
        (b"model: pcfg # caf\xe9\n", "save the config as UTF-8"),
        pytest.param(b"model: " + b"[" * 5000 + b"]" * 5000, "line 1: .*more than 50 levels deep", id="deep"),
        (b"model: &a {kind: *a}", "line 1: .*levels deep"),
        (b"extends: EM", "extends EM: no such config file. Did you mean em"),
        (b"", "must be a mapping"),
        (b"seed: 1", "the key model is missing"),
        (b"model: !!python/name:os.getcwd", "not valid YAML"),
    ],
)
def test_bad_files_are_named(tmp_path, content, message):
    (file := tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(pt.InputError, match=rf"mine\.yaml.*{message}"):
        load_config(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = "model: pcfg\r\noptimizer: {kind: adam, lr: 1e-3}\r\ntraining:\r\noutput: 2024-01-02"
    (file := tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    config = load_config(file)
    assert (config.optimizer["lr"], config.output) == (0.001, "2024-01-02")


def test_extends_merges_but_keeps_its_own_output(tmp_path):
    (tmp_path / "em.yaml").write_text("extends: em\nmodel: {nonterminals: 3}\n")
    (tmp_path / "mine.yaml").write_text("extends: em\ntraining: {epochs: 2}\n")
    config = load_config(tmp_path / "mine.yaml")
    assert config.model == load_config("em").model | {"nonterminals": 3}
    assert (config.training.epochs, config.output) == (2, "runs/mine")
    (tmp_path / "em.yaml").write_text("extends: mine\n")
    with pytest.raises(pt.InputError, match="extends itself"):
        load_config(tmp_path / "mine.yaml")


def test_overrides():
    base = load_config("em", ["optimizer.smoothing=0.5", "data.train={path: a, dependencies: b}"])
    config = load_config(
        base,
        [
            "optimizer.lr=1e-2",
            "optimizer.kind=adam",
            "data.train=w_{01..09} #1",
            "data.test=null",
            "output=007",
            "seed=1,2",
        ],
    )
    assert config.optimizer == {"kind": "adam", "lr": 0.01}
    assert config.resolved()["data"]["train"] == ["w_{01..09} #1"] and not config.data.test
    assert (config.output, config.grid) == ("007", {"seed": [1, 2]})
    assert not load_config(config, ["seed=3"]).grid


def test_a_missing_corpus_names_its_download_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PCFG_DATA", str(tmp_path))
    with pytest.raises(pt.InputError, match="pcfg data get penn"):
        train("em", {"output": tmp_path / "run"})
    assert not list(tmp_path.iterdir())
