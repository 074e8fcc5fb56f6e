import csv
import json
import math
import sys
import warnings
from pathlib import Path

import pytest
from PIL import Image

from pcfg_torch.corpus import Tree
from pcfg_torch.grammars import parse_grammar

GRAMMAR = Path(__file__).parents[1] / "grammars/cases/two-parses.pcfg"
SENTENCE = "otters see herons near reeds\n"
HIGH = "(S (NP otters) (VP (VP see (NP herons)) (PP near (NP reeds))))"
LOW = "(S (NP otters) (VP see (NP (NP herons) (PP near (NP reeds)))))"


def rows(result):
    return list(csv.DictReader(result.lines, delimiter="\t"))


def test_nbest_lists_every_parse_with_its_probability(pcfg):
    result = pcfg("parse", GRAMMAR, "--nbest", 5, stdin=f"see see\n\n{SENTENCE}")
    assert [
        (r["sentence"], r["rank"], r["probability"], r["posterior"], r["analysis"]) for r in rows(result)
    ] == [
        ("3", "1", "0.00384", "0.666667", HIGH),
        ("3", "2", "0.00192", "0.333333", LOW),
    ]
    assert "sentence 1 has no parse" in result.err
    assert "--decoder" in pcfg("parse", GRAMMAR, "--nbest", 2, "--decoder", "mbr", status=1).err


def test_weights_are_not_called_probabilities(pcfg):
    Path("g.cfg").write_text("S -> S S | 'a'")
    (row,) = rows(pcfg("parse", "g.cfg", "--nbest", 1, stdin="a a a"))
    assert (row["weight"], row["posterior"]) == ("1", "0.5") and "probability" not in row
    assert "log_weight" in pcfg("parse", "g.cfg", "--nbest", 1, "--to", "json", stdin="a").out


def test_parses_as_json_read_back(pcfg):
    result = pcfg("parse", GRAMMAR, "--nbest", 2, "--to", "json", stdin=SENTENCE)
    found = [json.loads(line) for line in result.lines]
    assert [each["probability"] for each in found] == pytest.approx([0.00384, 0.00192])
    assert found[1]["log_probability"] == pytest.approx(math.log(0.00192))
    assert pcfg("treebank", "--to", "brackets", stdin=result.out).lines == [HIGH, LOW]
    assert json.loads(pcfg("parse", GRAMMAR, "--to", "json", stdin=SENTENCE).out)["tree"] == found[0]["tree"]


def test_a_probability_too_small_for_a_float_is_still_printed(pcfg):
    Path("g.pcfg").write_text("S -> A A [1]\nA -> 'a' [2e-300] | 'b' [1]")
    (row,) = rows(pcfg("parse", "g.pcfg", "--nbest", 1, stdin="a a"))
    assert row["probability"] == "4.00000e-600"


def test_the_chart_holds_the_textbook_figures(pcfg):
    found = rows(pcfg("chart", GRAMMAR, "--tsv", stdin=SENTENCE))
    figures = {
        (r["symbol"], int(r["first"]), int(r["last"])): [
            float(r[k]) for k in ("inside", "outside", "posterior")
        ]
        for r in found
    }
    assert {row["symbol"] for row in found} == {"S", "NP", "VP", "PP"}
    assert figures["S", 1, 5] == pytest.approx([0.00576, 1, 1])
    assert figures["NP", 3, 5] == pytest.approx([0.2 * 0.2 * 0.2, 0.4 * 0.6, 1 / 3])
    assert figures["VP", 2, 3] == pytest.approx([0.6 * 0.2, 0.4 * 0.4 * 0.2, 2 / 3])
    inside, outside, product = pcfg("chart", GRAMMAR, stdin=SENTENCE).out.strip().split("\n\n")
    row = next(line for line in inside.splitlines() if line.startswith("│ 2 see"))
    assert [cell.strip() for cell in row.split("│")[2:-1]] == ["", "", "VP 0.12", "", "VP 0.0144"]
    assert "NP 0.24" in outside and "NP 0.3333" in product


def test_a_sentence_with_no_parse_still_shows_what_was_built(pcfg):
    result = pcfg("chart", GRAMMAR, stdin="see herons")
    assert "VP 0.12" in result.out and "outside" not in result.out and "no parse" in result.err


def test_draw_writes_latex_and_png(pcfg, monkeypatch):
    assert "[{PP}\n" in pcfg("draw", "--latex", stdin=HIGH).out
    pcfg("draw", "-o", "tree.tex", stdin=HIGH)
    assert "\\usepackage{forest}\n\\begin{document}\n\\begin{forest}" in Path("tree.tex").read_text()
    pcfg("draw", "-o", "tree.png", stdin=HIGH)
    colours = {colour[:3] for _, colour in Image.open("tree.png").getcolors(100_000)}
    assert {(255, 255, 255), (0x1F, 0x23, 0x28), (0x0B, 0x5C, 0xAD)} <= colours  # paper, words and labels
    with warnings.catch_warnings(action="always"):
        assert "'魚' as a box" in pcfg("draw", "-o", "tree.png", stdin="(NP (N 魚))").err
    monkeypatch.setitem(sys.modules, "resvg_py", None)
    assert "pcfg_torch[plot]" in pcfg("draw", "-o", "other.png", stdin=HIGH, status=1).err


def test_samples_of_a_length_or_after_a_prefix(pcfg):
    lines = pcfg("sample", GRAMMAR, "--length", 5, "--prefix", "reeds see", "--to", "text").lines
    assert len(lines) == 10 and all(
        len(line.split()) == 5 and line.startswith("reeds see ") for line in lines
    )


def test_export_normalizes_and_tightens(pcfg):
    Path("g.pcfg").write_text("S -> S S [3] | 'a' [1]")
    assert pcfg("export", "g.pcfg", "--normalize", "--top", 1).lines[-1] == "S -> S S [0.75]"
    tight = parse_grammar(pcfg("export", "g.pcfg", "--normalize", "--tight").out)
    assert [rule.weight for rule in tight.rules] == pytest.approx([0.25, 0.75])


def test_surprisal_word_by_word(pcfg):
    found = rows(pcfg("surprisal", GRAMMAR.with_name("prefixes.pcfg"), stdin="otters and herons"))
    assert [float(row["surprisal"]) for row in found] == pytest.approx([1, 2, 1, 0.415037], abs=1e-6)


def test_surprisal_is_drawn(pcfg):
    lines = pcfg("draw", "--model", GRAMMAR, "--kind", "surprisal", stdin=SENTENCE).lines
    assert lines[1].split()[::2] == ["otters", "1.00"]


def test_a_huge_tree_is_refused(pcfg):
    tree = Tree("X", "a")
    for _ in range(9999):
        tree = Tree("X", [Tree("X", "a"), tree])
    assert "line 1: 10,000 words are too many to draw" in pcfg("draw", stdin=str(tree), status=1).err


def test_the_shipped_config_trains_a_grammar_file(pcfg):
    Path("g.cfg").write_text("S → a S | b")
    Path("text.txt").write_text("a a b\na b\n")
    pcfg("train", "grammar", "model.file=g.cfg", "data.train=text.txt")
    assert float(pcfg("score", "runs/grammar", stdin="a b").out) == pytest.approx(math.log(0.6 * 0.4))
