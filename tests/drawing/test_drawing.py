from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfg_torch.corpus import Sentence, Tree
from pcfg_torch.drawing import draw_arcs, draw_marginals, draw_tree
from pcfg_torch.drawing.canvas import width

SVG = "{http://www.w3.org/2000/svg}"
TREE = Tree.parse("(S (NP (D the) (N dog)) (V slept))")
MARKUP = ["<script>x</script>", "&amp;", '"/>', "[bold]", "学生", "a\u00a0b", "]]>"]


def svg_texts(picture):
    return [element.text for element in ElementTree.fromstring(picture.svg()).iter(f"{SVG}text")]


def pictures_of(words):
    yield draw_tree(Tree("S", [Tree(word, word) for word in words]))
    yield draw_arcs(Sentence(words, heads=range(len(words))))
    yield draw_marginals(np.ones((len(words) + 1, len(words) + 1)), words)


def test_a_tree_as_text():
    assert draw_tree(TREE).text().splitlines() == [
        "       S",
        "   ┌───┴────┐",
        "  NP        │",
        " ┌─┴──┐     │",
        " D    N     V",
        " │    │     │",
        "the  dog  slept",
    ]


def test_arcs_as_text():
    assert draw_arcs(Sentence(["the", "dog", "slept"], heads=[2, 3, 0])).text().splitlines() == [
        "           root",
        "  ┌───┐┌────┐│",
        "  ▼   │▼    │▼",
        " the  dog  slept",
    ]


def test_the_heat_map_puts_each_span_at_its_first_and_last_word_and_ignores_padding():
    marginals = np.full((5, 5), np.nan)
    marginals[:4, :4] = [[0, 1, 0.75, 1], [0, 0, 1, 0.25], [0, 0, 0, 1], [0, 0, 0, 0]]
    picture = draw_marginals(marginals, ["a", "b", "c"])
    assert picture.text().splitlines()[1:] == ["a  █1   ▓.75 █1", "b       █1   ░.25", "c            █1"]
    tooltips = [title.text for title in ElementTree.fromstring(picture.svg()).iter(f"{SVG}title")]
    assert len(tooltips) == 6 and {"a b: 0.7500", "b c: 0.2500"} <= set(tooltips)


def test_the_heat_map_refuses_a_whole_batch():
    with pytest.raises(ValueError, match=r"\(1, 3, 3\) do not fit 2 words"):
        draw_marginals(np.ones((1, 3, 3)), ["a", "b"])


def test_words_stay_text():
    for picture in pictures_of(MARKUP):
        assert set(MARKUP) <= set(svg_texts(picture))
        assert all(word in picture.text() for word in MARKUP)


def test_control_characters_are_shown_and_not_obeyed():
    for picture in pictures_of(["\x1b[2J", "\0"]):
        assert "\\x1b[2J" in svg_texts(picture)
        assert "\x1b" not in picture.text()


names = st.text("ab学", min_size=1, max_size=9)
trees = st.recursive(
    st.builds(Tree, names, names),
    lambda below: st.builds(Tree, names, st.lists(below, min_size=1, max_size=3)),
)


@given(trees)
def test_labels_never_collide_and_each_word_hangs_from_a_line(tree):
    lines = draw_tree(tree).text().splitlines()
    shown = [token for line in lines[::2] for token in line.split() if token != "│"]
    assert sorted(shown) == sorted([node.label for node in tree.subtrees()] + tree.words())
    position = 0
    for word in tree.words():
        position = lines[-1].index(word, position)
        assert lines[-2][width(lines[-1][:position]) + width(word) // 2] == "│"
        position += len(word)


def test_a_deep_tree_needs_no_recursion():
    picture = draw_tree(Tree.parse("(X " * 3000 + "word" + ")" * 3000))
    assert len(picture.text().splitlines()) == 6001
    assert len(svg_texts(picture)) == 3001


def test_notebooks_show_trees_and_dependencies():
    assert TREE._repr_svg_() == Sentence.from_tree(TREE)._repr_svg_() == draw_tree(TREE).svg()
    sentence = Sentence(["a", "b"], heads=[2, 0])
    assert sentence._repr_svg_() == draw_arcs(sentence).svg()
    assert Sentence(["a"])._repr_svg_() is None


def test_a_tree_as_latex():
    assert draw_tree(Tree("S", [Tree("PRP$", "a,b]"), Tree("Det", ()), "50%"])).latex().splitlines()[
        2:-1
    ] == [
        "  [{S}",
        r"    [{PRP\$} [{a,b{]}}]]",
        r"    [{Det} [{$\varepsilon$}]]",
        r"    [{50\%}]]",
    ]


def test_words_stay_text_in_latex():
    for picture in pictures_of([r"\input{x}", "a&b"]):
        assert r"\textbackslash{}input\{x\}" in picture.latex() and "a&b" not in picture.latex()
