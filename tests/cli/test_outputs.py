"""No command destroys an input, and every table holds its text as text."""

import csv
import io
import json
import math
import os
import re
import stat
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pcfg_torch.cli.tables import print_table

TREES = "(S (NP (N Owls)) (VP (V hoot)))\n(S (NP (N mice)) (VP (V run)))\n"
FILES = {
    "trees.txt": TREES,
    "other.txt": TREES,
    "grammar.txt": "S -> N V [1]\nN -> 'Owls' [0.5] | 'mice' [0.5]\nV -> 'hoot' [0.75] | 'run' [0.25]\n",
    "cells.pcfg": """S -> W W W [1]\nW -> '=1+1' [0.25] | 'NA' [0.25] | '"' [0.25] | '</s>' [0.25]\n""",
    "items.csv": 'item,text,word,sentence\n-1.5,Owls hoot,=A1,"a,\tb"\n2,,x,\n3,mice run,y,\n',
}
OWN_DATA = ["data.train=trees.txt", "data.dev=null", "data.test=null", "output=run"]


@pytest.fixture
def files(pcfg):
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("link.txt").symlink_to("trees.txt")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in Path(folder).iterdir()}


def original(cell):
    """As the manual gives it."""
    return re.sub(r"^'(?=['\s]*[=+\-@＝＋－＠])", "", cell)


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter="\t", strict=True))


@pytest.mark.parametrize(
    "command",
    [
        "draw trees.txt -o trees.txt",
        "draw trees.txt -o link.txt",
        "draw link.txt -o ./trees.txt",
        "draw *r*s.txt -o trees.txt",
        "draw other.txt trees.txt -s 1 -o trees.txt",
        "draw trees.txt --model grammar.txt -o grammar.txt",
        "chart grammar.txt trees.txt -o grammar.txt",
        "chart grammar.txt trees.txt -o trees.txt",
        "treebank trees.txt --to text -o trees.txt",
        "treebank items.csv --column text --to text -o items.csv",
    ],
)
def test_an_input_is_not_replaced_by_another_kind(pcfg, files, command):
    before = contents()
    assert "this file is an input" in pcfg(*command.split(), status=1).err
    assert contents() == before


def test_head_rules_are_an_input(pcfg, files):
    Path("heads.txt").write_text("S left VP\n")
    assert (
        "is an input"
        in pcfg("treebank", "trees.txt", "--head-rules", "heads.txt", "-o", "heads.txt", status=1).err
    )


def test_a_run_does_not_replace_its_corpus(pcfg, files):
    Path("run").mkdir()
    Path("run/history.jsonl").write_text(pcfg("treebank", "trees.txt", "--to", "json").out)
    before = contents()
    assert "is an input" in pcfg("train", "mle", *OWN_DATA, "data.train=run/history.jsonl", status=1).err
    assert contents() == before


def test_a_corpus_is_cleaned_in_place_and_stays_private(pcfg, files):
    os.chmod("trees.txt", 0o600)
    pcfg("treebank", "link.txt", "--lowercase", "-o", "link.txt")
    assert "(N owls)" in Path("trees.txt").read_text() and Path("link.txt").is_symlink()
    assert stat.S_IMODE(os.stat("trees.txt").st_mode) == 0o600


def test_an_overwritten_run_stays_private(pcfg, files):
    pcfg("train", "mle", *OWN_DATA)
    for path in Path("run").iterdir():
        path.chmod(0o600)
    pcfg("train", "mle", *OWN_DATA, "--overwrite")
    assert modes("run") == {0o600}


def test_output_is_not_appended_to_its_own_input(files):
    with open("trees.txt", "a") as file:
        command = [sys.executable, "-m", "pcfg_torch", "treebank", "trees.txt", "--to", "brackets"]
        result = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
    assert "also standard output" in result.stderr and Path("trees.txt").read_text() == TREES


def test_a_redirected_input_is_an_input(files):
    with open("trees.txt") as file:
        command = [sys.executable, "-m", "pcfg_torch", "draw", "-o", "trees.txt"]
        result = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "is an input" in result.stderr and Path("trees.txt").read_text() == TREES


def test_a_picture_goes_to_a_stream(pcfg, files):
    assert pcfg("draw", "trees.txt", "--svg", "-o", "-").out == pcfg("draw", "trees.txt", "--svg").out


@given(st.lists(st.text("=+-@＝'\"#,1e.a \t\r\n\x1b\u2028\\") | st.text(), max_size=4))
@example(["=1+1", "'=1+1", "'s", "-5", "'-5", "-5+A1", " =1", "\r", '"', "NA", ""])
def test_any_text_reads_back_and_is_no_formula(cells):
    with redirect_stdout(out := io.StringIO()):
        print_table(["a"] * len(cells), [[1, *cells]])
    _, (_, *found) = csv.reader(io.StringIO(out.getvalue(), newline=""), delimiter="\t", strict=True)
    assert list(map(original, found)) == cells
    for cell in found:
        if cell.lstrip().startswith(tuple("=+-@＝")):
            float(cell.replace(",", "."))  # A signed number is left as it is.


def test_the_end_is_no_word(pcfg, files):
    found = rows(pcfg("surprisal", "cells.pcfg", "--top", 4, stdin='=1+1 </s> "').out)
    assert [row["word"] for row in found] == [row["read_as"] for row in found] == ["'=1+1", "</s>", '"', ""]
    assert [row["end"] for row in found] == ["FALSE", "FALSE", "FALSE", "TRUE"]
    assert {found[0][f"top{rank}"] for rank in (1, 2, 3, 4)} == {"'=1+1", "NA", '"', "</s>"}
    assert (found[-1]["top1"], float(found[-1]["top1_probability"])) == ("", pytest.approx(1))


def test_analyses_and_symbols_read_back(pcfg, files):
    (row,) = rows(pcfg("parse", "cells.pcfg", "--nbest", 1, stdin='=1+1 NA "').out)
    assert row["analysis"] == '(S (W =1+1) (W NA) (W "))'
    Path("g.pcfg").write_text("""S -> -LRB- [1]\n-LRB- -> '"' [1]""")
    (row,) = rows(pcfg("parse", "g.pcfg", "--nbest", 1, "--to", "tagged", stdin='"').out)
    assert row["analysis"] == '"/-LRB-'
    assert {row["symbol"] for row in rows(pcfg("chart", "g.pcfg", "--tsv", stdin='"').out)} == {"S", "'-LRB-"}


def test_a_score_keeps_its_row(pcfg, files):
    found = rows(pcfg("score", "grammar.txt", "items.csv", "--column", "text").out)
    assert [float(row.pop("log_probability")) for row in found] == pytest.approx(
        [math.log(0.375), -math.inf, math.log(0.125)]
    )
    assert found[0] == {"sentence": "1", "item": "-1.5", "word": "'=A1", "input_sentence": "a,\tb"}


@pytest.mark.parametrize(
    ("command", "count"), [(["surprisal"], 3), (["parse", "--nbest", 2], 1), (["chart", "--tsv"], 3)]
)
def test_each_row_of_a_sentence_carries_its_columns(pcfg, files, command, count):
    found = rows(pcfg(*command, "grammar.txt", "items.csv", "--column", "text").out)
    assert [(row["sentence"], row["item"]) for row in found] == [("1", "-1.5")] * count + [("3", "3")] * count


def test_records_may_differ_in_their_keys(pcfg, files):
    records = [{"text": "Owls hoot", "word": 1}, {"text": "mice run", "input_word": 2}]
    Path("items.jsonl").write_text("\n".join(map(json.dumps, records)))
    found = rows(pcfg("surprisal", "grammar.txt", "items.jsonl", "--column", "text").out)
    assert [(row["word"], row["input_input_word"], row["input_word"]) for row in found[::3]] == [
        ("Owls", "1", ""),
        ("mice", "", "2"),
    ]
