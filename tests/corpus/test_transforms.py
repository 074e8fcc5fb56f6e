import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcfg_torch.corpus import Tree
from pcfg_torch.corpus.head_rules import HeadRules
from pcfg_torch.corpus.transforms import Transform, untransform
from pcfg_torch.errors import InputError

LABELS = st.sampled_from(["NP", "VP", "NN", "A|B", "A+B", "A^B", "@NP", "%7C", "~", "<NN", ""]) | st.text(
    "|+^@~%7Cé", max_size=4
)
WORDS = st.sampled_from(["the", "The", "a+b", "@", "%", "x^y|z"])
TREES = st.recursive(
    st.builds(Tree, LABELS, WORDS),
    lambda trees: st.builds(Tree, LABELS, st.lists(trees, min_size=1, max_size=5)),
    max_leaves=12,
)
HEAD_RULES = st.sampled_from([HeadRules.load(name) for name in ("english", "head-final")])
TRANSFORMS = st.builds(
    Transform,
    vertical=st.integers(1, 3),
    horizontal=st.none() | st.integers(0, 2),
    binarization=st.sampled_from(["left", "right", "head"]),
    collapse_unary=st.booleans(),
    refinements=st.frozensets(
        st.sampled_from(["tag_parent", "unary", "only_child", "base", "right_recursive"])
    ),
    head_tags=st.frozensets(LABELS, max_size=3),
    dominated_tags=st.frozensets(LABELS, max_size=3),
    split_words=st.frozensets(WORDS),
    head_rules=HEAD_RULES,
)
PHRASE = Tree.parse("(S (VP (RB now) (VB put) (NP (PRP it)) (RP down)))")


def labels(transform):
    return [node.label for node in transform(PHRASE).subtrees() if not node.is_preterminal]


@settings(derandomize=True, deadline=None, max_examples=250)
@given(TREES, TRANSFORMS)
def test_every_transform_binarizes_and_inverts_exactly(tree, transform):
    transformed = transform(tree)
    allowed = {2} if transform.collapse_unary else {1, 2}
    assert {len(node.children) for node in transformed.subtrees() if not node.is_preterminal} <= allowed
    assert untransform(transformed) == tree


@settings(derandomize=True, deadline=None, max_examples=80)
@given(TREES, HEAD_RULES, st.booleans())
def test_head_sides_of_the_binary_rules_give_the_dependencies(tree, rules, collapse):
    transform = Transform(2, 0, "head", collapse, head_rules=rules)
    heads = []

    def head_word(node, below):
        if node.is_preterminal:
            heads.append(0)
            return len(heads)
        if len(below) == 2:
            if not transform.head_is_left(node.label, *(child.label for child in node.children)):
                below.reverse()
            heads[below[1] - 1] = below[0]
        return below[0]

    transform(tree).fold(head_word)
    assert tuple(heads) == rules.heads(tree)


def test_symbols_remember_what_the_orders_say():
    assert labels(Transform()) == ["S", "VP", "@VP|VB|NP|RP", "@VP|NP|RP", "NP"]
    assert labels(Transform(2, 1, "left")) == ["S", "VP^S", "@VP^S|NP", "@VP^S|VB", "NP^VP"]
    assert labels(Transform(3, 0)) == ["S", "VP^S", "@VP^S", "@VP^S", "NP^VP^S"]
    outward = Transform(1, 1, "head", True, head_rules=HeadRules.load())
    assert labels(outward) == ["S+VP", "@VP|>VB|RP", "@VP|>VB|NP"]


def test_refinements_mark_the_nodes_that_they_name():
    transform = Transform(
        refinements=frozenset({"tag_parent", "unary", "only_child", "base", "right_recursive"}),
        head_tags=frozenset({"VP"}),
        dominated_tags=frozenset({"MD"}),
        split_words=frozenset({"can"}),
        head_rules=HeadRules.load(),
    )
    assert transform(Tree.parse("(VP (MD Can) (VP (VB go)))")) == Tree.parse(
        "(VP~right_recursive~MD~dominates (MD~can^VP Can) (VP~unary~base~VB (VB~only^VP go)))"
    )


def test_deep_and_wide_trees_need_no_recursion():
    deep = Tree("X", [Tree("T", "w")] * 1500)
    for _ in range(1500):
        deep = Tree("X", [deep])
    assert untransform(Transform(2, 1)(deep)) == deep


@pytest.mark.parametrize("own_tags", [None, frozenset({"the"})])
def test_words_without_tags_come_back_bare(own_tags):
    tree = Tree.parse("(S (NP the old (NN dog)) barks)")
    transformed = Transform(2, 1, collapse_unary=True, own_tags=own_tags)(tree)
    assert transformed.leaves()[2]
    assert untransform(transformed) == tree


def test_part_of_a_phrase_is_no_tree():
    with pytest.raises(InputError, match="'@NP' is only part of a phrase"):
        untransform(Tree.parse("(@NP (DT a) (NN b))"))


def test_what_nltk_binarized_is_undone():
    text = "(S (VP (ADVP|PRT (R up)) (NP (D a) (J wet) (J old) (N owl)) (NP (N now))))"
    tree = pytest.importorskip("nltk").Tree.fromstring(text)
    tree.collapse_unary(collapsePOS=True, collapseRoot=True)
    tree.chomsky_normal_form(horzMarkov=2, vertMarkov=1)
    assert str(untransform(Tree.parse(str(tree)))) == text
