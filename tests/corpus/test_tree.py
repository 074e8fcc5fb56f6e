import copy
import pickle

import pytest

from pcfg_torch.corpus import Cleaning, Sentence, Tree, clean, read, restore
from pcfg_torch.errors import InputError

TEXT = "(S (NP (D the) (N owl)) (VP (V hoots)))"


def test_queries():
    tree = Tree.parse(TEXT)
    assert str(tree) == TEXT
    assert tree.words() == ["the", "owl", "hoots"]
    assert tree.tags() == ["D", "N", "V"]
    assert tree.spans() == [("S", 0, 3), ("NP", 0, 2), ("VP", 2, 3)]
    assert tree.spans(preterminals=True)[2:4] == [("D", 0, 1), ("N", 1, 2)]
    assert [node.label for node in tree.subtrees()] == ["S", "NP", "D", "N", "VP", "V"]
    assert tree.depth() == 3


def test_words_may_stand_beside_phrases():
    tree = Tree.parse("(S if (X a b) then)")
    assert tree.tagged_words() == [("if", "S"), ("a", "X"), ("b", "X"), ("then", "S")]
    assert tree.spans() == [("S", 0, 4), ("X", 1, 3)]


def test_transforms():
    tree = Tree.parse(TEXT)
    assert str(tree.relabel(str.lower)) == TEXT.lower()
    assert str(tree.map_words(lambda i, word: word.upper() if i < 2 else None)) == "(S (NP (D THE) (N OWL)))"
    assert tree.map_words(lambda *_: None) is None
    paths = tree.fold_with_ancestors(
        lambda node, children, above: Tree("".join(a.label for a in above) + node.label, children)
    )
    assert paths.tags() == ["SNPD", "SNPN", "SVPV"]


def test_trees_are_values():
    tree = Tree.parse(TEXT)
    assert len({tree, Tree.parse(TEXT), tree.relabel(str.lower)}) == 2
    assert Tree.parse("(A (B x) y)") != Tree.parse("(A (B x y))")
    with pytest.raises(AttributeError, match="immutable"):
        tree.label = "X"


def test_parse_wants_one_tree():
    with pytest.raises(InputError, match="expected one tree, found 2"):
        Tree.parse("(A x) (B y)")


def test_columns_must_fit_the_words():
    with pytest.raises(InputError, match="2 words but 1 tags"):
        Sentence(["a", "b"], ["X"])
    with pytest.raises(TypeError, match="not a string"):
        Sentence("a b")


def test_nothing_recurses_on_a_deep_tree(tmp_path):
    depth = 5000
    text = "(S (N a) (, ,) " * depth + "(N b)" + ")" * depth
    path = tmp_path / "deep"
    path.write_text(text)
    [sentence] = read(path)
    tree = sentence.tree
    assert (str(tree), tree.depth(), len(tree.spans())) == (text, depth + 1, depth)
    assert pickle.loads(pickle.dumps(tree)) == copy.deepcopy(tree) == tree
    cleaned = clean(sentence, Cleaning(remove_punctuation=True))
    assert len(cleaned) == depth + 1
    assert restore(cleaned, cleaned).tree == tree
