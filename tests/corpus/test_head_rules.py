import pytest

from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError


@pytest.mark.parametrize(
    ("table", "parent", "children", "head"),
    [
        ("english", "S", "NP VP .", 1),
        ("english", "VP", "VBZ TO", 1),  # by priority of label, not by position
        ("english", "NP", "DT NN NNS", 2),  # by position among the nouns
        ("english", "NP", "NP PP", 0),
        ("english", "NP", "NNP POS", 1),
        ("english", "NP", "NN , CC NN", 0),
        ("english", "PRN", "-LRB- NP -RRB-", 1),
        ("english", "PRN", ", ,", 0),
        ("head-final", "IP", "PP VB AXD PU", 2),
        ("head-final", "NP", "N PP", 0),
        ("head-initial", "VP", "ADV V NP", 1),
        ("head-initial", "XP", "PU A B", 1),
    ],
)
def test_head_child(table, parent, children, head):
    assert HeadRules.load(table).head_child(parent, children.split()) == head


def test_heads_of_a_tree():
    tree = Tree.parse("(S (NP (DT the) (NN owl)) (VP (VBD saw) (NP (NNS mice))) (. .))")
    assert HeadRules.load().heads(tree) == (2, 3, 0, 3, 3)


def test_a_file_replaces_the_table(tmp_path):
    path = tmp_path / "heads.txt"
    path.write_bytes(b"\xef\xbb\xbf# determiners head\r\n\r\nNP\tleft DT\r\n* right")
    rules = HeadRules.load(path)
    assert rules.head_child("NP", ["JJ", "DT", "NN"]) == 1
    assert HeadRules(rules.text).head_child("S", ["A", "B"]) == 1


def test_bad_tables_name_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"line 2.*DIRECTION is one of"):
        HeadRules("S left VP\nNP rihgt NN")
    with pytest.raises(InputError, match="no head rules"):
        HeadRules("# nothing")
    with pytest.raises(InputError, match="head-final"):
        HeadRules.load(tmp_path / "missing")
