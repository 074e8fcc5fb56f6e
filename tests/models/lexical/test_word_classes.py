"""Distributional similarity on a synthetic language whose classes are known."""

import json
from itertools import product

import pytest

from pcfg_torch.errors import InputError
from pcfg_torch.models.lexical.distributional import ContextVectors
from pcfg_torch.models.lexical.word_classes import WordClasses

ARTICLES, NOUNS, VERBS = ["the", "a"], ["cat", "dog", "hen"], ["walked", "jumped", "barked"]
TEXT = [list(words) for words in product(ARTICLES, NOUNS, VERBS)]


def test_words_with_the_same_neighbours_are_nearest_and_cluster():
    vectors = ContextVectors.build(TEXT, min_count=1)
    assert dict(vectors.nearest("cat", 2)) == pytest.approx({"dog": 1, "hen": 1})
    assert sorted(map(set, vectors.cluster(3)), key=min) == [set(ARTICLES), set(VERBS), set(NOUNS)]
    with pytest.raises(InputError, match="Did you mean cat"):
        vectors.nearest("cats")


def test_a_phrase_is_like_the_word_that_can_replace_it():
    tags = [f"{subject} V {thing}".split() for subject, thing in product(["D N", "PRO"], repeat=2)]
    assert ContextVectors.build(tags, widths=(1, 2), min_count=1).nearest("D N", 1)[0][0] == "PRO"


def test_too_little_text_is_explained():
    with pytest.raises(InputError, match="lower min_count"):
        ContextVectors.build([["a", "b"]])


def test_induced_classes_are_the_true_ones_and_cover_unseen_words():
    classes = WordClasses.induce(TEXT, count=3)
    assert sorted(classes.members().values()) == sorted([ARTICLES, NOUNS, VERBS])
    restored = WordClasses.restore(json.loads(json.dumps(classes.describe())))
    assert restored(["the", "cat", "talked"]) == classes(["a", "hen", "jumped"])
    assert len(restored(["猫", "42", "%"])) == 3


def test_a_capital_that_opens_the_sentence_is_ignored():
    classes = WordClasses.induce([*TEXT, ["The", "cat", "walked"]], count=3)
    assert classes(["“", "The", "cat"])[1:] == classes(["the", "cat"])
    assert not any("The" in words for words in classes.members().values())
