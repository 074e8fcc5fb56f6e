import json
import math
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from pcfg_torch import __version__
from pcfg_torch.corpus import Tree

GRAMMAR = """
S -> NP VP [1.0]
NP -> 'Kim' [0.5] | 'fish' [0.3] | NP PP [0.2]
VP -> V NP [0.6] | VP PP [0.4]
PP -> P NP [1.0]
V -> 'ate' [1.0]
P -> 'with' [1.0]
"""
TREES = """\
( (S (NP-SBJ (N Kim)) (VP (V ate) (NP (N fish))) (. .)) )
( (S (NP-SBJ (-NONE- *)) (VP (V eat) (NP (D the) (N fish)))) )
( (S (NP-SBJ (D the) (N fish)) (VP (V slept))) )
"""
CONLLU = "1\tKim\t_\tN\t_\t_\t2\tnsubj\t_\t_\n2\tslept\t_\tV\t_\t_\t0\troot\t_\t_\n\n"
OWN_DATA = ["data.train=trees.mrg", "data.dev=null", "data.test=trees.mrg", "output=run"]


@pytest.fixture(autouse=True)
def files(pcfg):
    for name, text in {"g.pcfg": GRAMMAR, "trees.mrg": TREES, "heads.conllu": CONLLU}.items():
        Path(name).write_text(text)


def test_version(pcfg):
    assert pcfg("--version").out == f"pcfg_torch {__version__}\n"


def test_parse_answers_every_line_in_order(pcfg):
    result = pcfg("parse", "g.pcfg", stdin="Kim ate fish with Kim\n\nKim ate [bold]x[/]\nfish ate Kim\n")
    assert len(result.lines) == 4 and result.lines[1] == "(())"
    assert result.lines[0] == "(S (NP Kim) (VP (VP (V ate) (NP fish)) (PP (P with) (NP Kim))))"
    assert Tree.parse(result.lines[2]).words() == ["Kim", "ate", "[bold]x[/]"]
    assert "line 3" in result.err and "[bold]x[/]" in result.err and "1 of 4 sentences" in result.err


def test_an_overlong_sentence_does_not_lose_the_rest(pcfg):
    result = pcfg("parse", "g.pcfg", stdin=f"{'Kim ' * 5000}\nKim ate fish\n")
    assert len(Tree.parse(result.lines[0]).words()) == 5000
    assert result.lines[1] == "(S (NP Kim) (VP (V ate) (NP fish)))"
    assert "--max-length" in result.err


def test_score_sums_over_parses(pcfg):
    lines = pcfg("score", "g.pcfg", stdin="Kim ate fish with Kim\nate ate\n").lines
    assert float(lines[0]) == pytest.approx(math.log(0.5 * 0.6 * 0.3 * 0.5 * (0.4 + 0.2)))
    assert lines[1] == "-inf"


def test_encoding_applies_to_input_and_output_is_utf8(pcfg):
    Path("latin.cfg").write_bytes("S -> 'café'".encode("latin-1"))
    result = pcfg("parse", "latin.cfg", "--encoding", "latin-1", stdin="café".encode("latin-1"))
    assert result.out == "(S café)\n"


def test_samples_repeat_by_seed_and_have_parses(pcfg):
    arguments = ["sample", "g.pcfg", "-n", 20, "--max-length", 7, "--to", "text", "--seed"]
    sample = pcfg(*arguments, 1)
    assert sample == pcfg(*arguments, 1) != pcfg(*arguments, 2)
    assert {len(line.split()) for line in sample.lines} == {3, 5, 7}
    scores = pcfg("score", "g.pcfg", stdin=sample.out).lines
    assert len(scores) == 20 and "-inf" not in scores


def test_train_parse_eval_and_export(pcfg):
    trained = pcfg("train", "mle", *OWN_DATA)
    assert "test: model" in trained.out and "train: 3 sentences" in trained.err
    metrics = json.loads(Path("run/metrics.json").read_text())
    parses = pcfg("parse", "run", "trees.mrg").out
    scores = json.loads(pcfg("eval", "trees.mrg", "-", "--json", stdin=parses).out)
    assert scores["f1"] == metrics["test"]["f1"] == 100

    Path("exported.pcfg").write_text(pcfg("export", "run").out)
    before, after = (pcfg("score", model, "trees.mrg").lines for model in ("run", "exported.pcfg"))
    assert list(map(float, after)) == pytest.approx(list(map(float, before)), abs=1e-4)

    assert "--head-rules" in pcfg("parse", "run", "--to", "conllu", stdin="the fish slept").err
    rows = pcfg(
        "parse", "run", "--to", "dependencies", "--head-rules", "english", stdin="the fish slept"
    ).lines
    assert [row.split("\t")[2] for row in rows if row] == ["2", "3", "0"]


def test_a_failed_parse_counts_against_recall_unless_evalb_is_asked_for(pcfg):
    parses = pcfg("treebank", "trees.mrg", "--to", "brackets").lines[0] + "\n(())\n(())\n"
    default, evalb = (
        json.loads(pcfg("eval", "trees.mrg", "-", "--json", *flags, stdin=parses).out)
        for flags in ([], ["--protocol", "evalb"])
    )
    assert (default["precision"], default["recall"], evalb["recall"]) == pytest.approx((100, 40, 100))


def test_a_run_is_replaced_only_when_asked(pcfg):
    arguments = ["train", "em", *OWN_DATA, "training.epochs=2", "training.restarts=1"]
    first = pcfg(*arguments)
    model = Path("run/model.safetensors").read_bytes()
    assert "--overwrite" in pcfg(*arguments, "seed=1", status=1).err
    assert pcfg(*arguments, "--resume").out == pcfg("train", "run", "--resume").out == first.out
    assert Path("run/model.safetensors").read_bytes() == model
    pcfg(*arguments, "seed=1", "--overwrite")
    assert Path("run/model.safetensors").read_bytes() != model


def test_a_run_begun_when_the_shipped_protocol_was_evalb_resumes(pcfg):
    first = pcfg("train", "mle", *OWN_DATA, "evaluation.protocol=evalb")
    assert pcfg("train", "mle", *OWN_DATA, "--resume").out == first.out
    assert (
        "protocol" in pcfg("train", "mle", *OWN_DATA, "evaluation.protocol=kim2019", "--resume", status=1).err
    )


def test_a_sweep_begun_when_the_shipped_protocol_was_evalb_resumes(pcfg):
    first = pcfg("train", "mle", *OWN_DATA, "seed=0,1", "evaluation.protocol=evalb")
    assert pcfg("train", "mle", *OWN_DATA, "seed=0,1", "--resume").out == first.out


def test_seeds_and_grids_give_one_table(pcfg):
    grid = ["seed=0,1", "grid.model.nonterminals=[2,3]", "training.epochs=1", "training.restarts=1"]
    rows = pcfg("train", "em", *OWN_DATA, *grid).lines[2:]
    assert len(rows) == 2 and all("±" in row for row in rows)
    assert len(list(Path("run").glob("*/model.safetensors"))) == 4


def test_show_config_prints_a_config_that_loads(pcfg):
    shown = pcfg(
        "train", "configs/em.yaml", "model.nonterminals=3", "--encoding", "cp1252", "--show-config"
    ).out
    config = yaml.safe_load(shown)
    assert config["model"]["nonterminals"] == 3 and config["data"]["encoding"] == "cp1252"
    Path("mine.yaml").write_text(shown)
    assert pcfg("train", "mine.yaml", "--show-config").out == shown
    assert not Path("runs").exists()


def test_a_dependency_model_writes_heads(pcfg):
    pcfg("train", "dmv", *OWN_DATA, "training.epochs=1")
    parsed = pcfg("parse", "run", "heads.conllu", "--to", "conllu").out
    assert json.loads(pcfg("eval", "heads.conllu", "-", "--json", stdin=parsed).out)["undirected"] >= 50
    assert "root" in pcfg("draw", "heads.conllu", "--model", "run", "--kind", "arcs").out


def test_treebank_counts_what_it_keeps_and_leaves_out(pcfg):
    report = json.loads(pcfg("treebank", "trees.mrg", "--json", "--max-length", 3).out)
    assert (report["sentences"], report["words"], report["lengths"]) == (2, 6, {"3": 2})
    assert report["labels"]["NP"] == 2 and report["left_out"]["too_long"] == 1
    assert pcfg("treebank", stdin=TREES).lines[:2] == ["sentences         3", "words             10"]


def test_treebank_cleans_and_converts(pcfg):
    text = pcfg("treebank", "trees.mrg", "--to", "text", "--lowercase", "--remove-punctuation")
    assert text.lines == ["kim ate fish", "eat the fish", "the fish slept"]
    assert "(NP-SBJ (-NONE- *))" in pcfg("treebank", "trees.mrg", "--raw", "--to", "brackets").out
    report = json.loads(pcfg("treebank", "trees.mrg", "-o", "trees.mrg", "--json").out)
    assert report["sentences"] == 3
    assert Path("trees.mrg").read_text().splitlines()[1] == "(TOP (S (VP (V eat) (NP (D the) (N fish)))))"


def test_an_output_name_chooses_the_format(pcfg):
    pcfg("treebank", "trees.mrg", "--head-rules", "english", "-o", "out.conllu")
    assert json.loads(pcfg("treebank", "out.conllu", "--json").out)["dependency_trees"] == 3


@pytest.mark.parametrize("command", [["treebank", "--to", "text"], ["score", "g.pcfg"]])
def test_skipping_bad_trees_says_how_many(pcfg, command):
    result = pcfg(*command, "--skip-bad", stdin="(S (A a) (B b)\n" + TREES)
    assert len(result.lines) == 3 and "skipped 1 bad" in result.err


def test_draw(pcfg):
    assert pcfg("draw", "trees.mrg", "-s", 3).lines[-2].split() == ["the", "fish", "slept"]
    assert "▼" in pcfg("draw", "heads.conllu").out
    heat_map = pcfg("draw", "--model", "g.pcfg", "--kind", "marginals", stdin="Kim ate fish with Kim").out
    assert ".67" in heat_map and ".33" in heat_map
    pcfg("draw", "trees.mrg", "heads.conllu", "-o", "all.svg")
    assert Path("all.svg").read_text() == pcfg("draw", "trees.mrg", "heads.conllu", "--svg").out
    assert len(ElementTree.parse("all.svg").findall("{*}g")) == 4


@pytest.mark.parametrize(
    ("command", "stdin", "parts"),
    [
        ("treebank", TREES + "(S (NP (N a))", ["standard input, line 4", "unbalanced", "truncated"]),
        ("treebank", "(S (A a) (B b)))", ["line 1", "closes nothing"]),
        ("treebank", CONLLU.replace("\t0\t", "\t1\t"), ["line 1", "cycle"]),
        ("treebank", "", ["standard input", "empty"]),
        ("treebank", b"caf\xe9 au lait\n", ["line 1", "--encoding"]),
        ("treebank [red]missing.mrg", "", ["[red]missing.mrg", "no such file"]),
        ("treebank trees.mrg --to xml", "", ["xml", "brackets"]),
        ("treebank trees.mrg --max-depth 2", "", ["trees.mrg, line 1", "max_depth"]),
        ("treebank trees.mrg --min-length 3 --max-length 2", "", ["--min-length"]),
        ("treebank trees.mrg -o nowhere/out.mrg", "", ["nowhere/out.mrg"]),
        ("eval trees.mrg -", TREES.splitlines()[0], ["trees.mrg, line 2", "gold has 3", "has 1"]),
        ("eval trees.mrg trees.mrg --protocol klein", "", ["Did you mean klein200"]),
        ("train mel", "", ["no such config", "mle"]),
        ("train em model.nonterminal=3", "", ["nonterminals"]),
        ("train mle", "", ["pcfg data get penn"]),
        ("parse nothing", "a", ["nothing", "no such"]),
        ("parse trees.mrg g.pcfg", "", ["trees.mrg, line 1"]),
        ("surprisal g.pcfg missing.txt", "", ["missing.txt", "no such file"]),
        ("parse g.pcfg --decoder best", "Kim", ["viterbi"]),
        ("parse g.pcfg --device gpu", "Kim", ["gpu", "cpu"]),
        ("draw", "just words", ["line 1", "--model"]),
        ("draw trees.mrg -s 4", "", ["no sentence 4"]),
        ("draw --model g.pcfg -s 1", "\nKim ate fish", ["line 1", "sentence 1 has no words"]),
        ("draw trees.mrg --kind marginals", "", ["--model"]),
        ("draw trees.mrg -o tree.gif", "", [".svg"]),
        ("draw trees.mrg -o nowhere/tree.svg", "", ["nowhere/tree.svg"]),
        ("demo -o .", "", ["not empty", "--overwrite"]),
    ],
)
def test_bad_input_gets_one_message(pcfg, monkeypatch, tmp_path, command, stdin, parts):
    monkeypatch.setenv("PCFG_DATA", str(tmp_path / "no corpora"))
    result = pcfg(*command.split(), stdin=stdin, status=1)
    assert result.out == ""
    (message,) = result.err.splitlines()
    assert message.startswith("error: ") and all(part in message for part in parts), message
