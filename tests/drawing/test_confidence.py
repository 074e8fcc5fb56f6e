import json
from pathlib import Path
from xml.etree import ElementTree

from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.corpus.confidence import Bracket, Confidence
from pcfg_torch.drawing import draw_arcs, draw_tree

SVG = "{http://www.w3.org/2000/svg}"
GRAMMAR = """
S -> NP V P [1]
NP -> A NP [0.2] | NP C NP [0.2] | N [0.6]
N -> 'owls' [0.5] | 'mice' [0.5]
A -> 'Old' [1]
C -> 'and' [1]
V -> 'hoot' [1]
P -> '.' [1]
"""


def shades(picture):
    boxes = ElementTree.fromstring(picture.svg()).iter(f"{SVG}rect")
    return [(box[0].text, box.get("fill")) for box in boxes if len(box)]


def test_each_label_of_a_chain_has_its_own_figure_and_shade():
    tree = Tree.parse("(S (NP (Det ) (NX (N owls))) (V hoot))")
    brackets = [Bracket(*span, p) for span, p in zip(tree.spans(), [1, 0.75, 0.5, 0.25], strict=True)]
    picture = draw_tree(tree, Confidence(0.125, brackets))
    assert all(part in picture.text() for part in ("S 1.00", "NP 0.75", "Det 0.50", "NX 0.25", "parse: 0.12"))
    assert shades(picture) == [
        ("1.0000", "#deecfa"),
        ("0.7500", "#ffe296"),
        ("0.5000", "#fcb77d"),
        ("0.2500", "#fa8c64"),
    ]
    assert "[{NP 0.75}, rounded corners, fill={rgb,255:red,255;green,226;blue,150}" in picture.latex()


def test_an_arc_has_its_figure_beneath_its_word():
    picture = draw_arcs(
        Sentence(["owls", "hoot", "."], heads=[2, 0, 2], confidence=Confidence(0.7, (), [0.75, 1, None]))
    )
    assert picture.text().splitlines()[-3:] == [" owls  hoot    .", " 0.75  1.00", "whole parse: 0.7"]
    assert shades(picture) == [("0.7500", "#ffe296"), ("1.0000", "#deecfa")]
    assert "{2}{1}{0.75}" in picture.latex() and "{2}{3}{}" in picture.latex()


def test_from_prose_to_shaded_trees_at_once_or_through_a_file(pcfg):
    Path("g.pcfg").write_text(GRAMMAR)
    Path("prose.txt").write_text("Old owls and\nmice hoot. Old mice hoot.")
    drawn = pcfg("draw", "--model", "g.pcfg", "--confidence", "--split-sentences", "prose.txt").out
    assert drawn.count("NP 0.50") == 1 and "parse: 0.5\n" in drawn and "parse: 1\n" in drawn
    saved = pcfg("parse", "g.pcfg", "--confidence", "--split-sentences", "prose.txt", "--to", "json")
    second = json.loads(saved.lines[1])
    assert (second["file"], second["offsets"]) == ("prose.txt", [[24, 27], [28, 32], [33, 37], [37, 38]])
    assert pcfg("draw", stdin=saved.out).out == drawn
    assert "posterior" not in pcfg("parse", "g.pcfg", "--to", "json", stdin=saved.out).out
    assert "no confidence" in pcfg("draw", "--confidence", stdin="(S (N owls) (V hoot))", status=1).err


def test_given_brackets_are_drawn(pcfg):
    Path("g.pcfg").write_text(GRAMMAR)
    for given, tree in {
        "(X (NP Old owls) and mice hoot .)": "(NP (NP (A Old) (NP (N owls))) (C and) (NP (N mice)))",
        "(X Old (NP owls and mice) hoot .)": "(NP (A Old) (NP (NP (N owls)) (C and) (NP (N mice))))",
    }.items():
        drawn = pcfg("draw", "--model", "g.pcfg", "--given-brackets", stdin=given).out
        assert drawn.rstrip() == draw_tree(Tree.parse(f"(S {tree} (V hoot) (P .))")).text()
