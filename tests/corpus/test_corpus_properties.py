"""Property and fuzz tests. HYPOTHESIS_PROFILE=long searches for longer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcfg_torch.corpus import (
    Cleaning,
    Sentence,
    Tree,
    Vocabulary,
    batch_by_length,
    clean,
    read,
    restore,
    write,
)
from pcfg_torch.corpus.escapes import plain_brackets
from pcfg_torch.corpus.formats.rows import find_cycle
from pcfg_torch.errors import InputError

AWKWARD = [
    *"()\\/#_-* \t\n\r\0\u00a0\u2009\u2028\x85\ufeff",
    "-LRB-",
    "-RRB",
    "LRB-",
    "-U+0041-",
    "U+",
    "t(est)",
]
words = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), min_size=1, max_size=4).map("".join)
labels = words.filter(lambda label: label not in ("_", "ID"))


def trees(leaves, labels):
    def phrases(children):
        return st.builds(Tree, labels, st.lists(children, min_size=1, max_size=3))

    return phrases(st.recursive(leaves, phrases, max_leaves=8))


@st.composite
def head_lists(draw, length):
    order = draw(st.permutations(range(1, length + 1)))
    heads = {word: draw(st.sampled_from(order[:rank] or [0])) for rank, word in enumerate(order)}
    return [heads[word] for word in range(1, length + 1)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "corpus"


@pytest.mark.parametrize("format", ["conllu", "dependencies", "tagged", "text"])
@given(pairs=st.lists(st.tuples(words, labels), min_size=1, max_size=4), data=st.data())
def test_words_survive_every_flat_format(path, format, pairs, data):
    sentence = Sentence(*zip(*pairs, strict=True), heads=data.draw(head_lists(len(pairs))))
    write([sentence] * 2, path, format)
    first, second = read(path, None, format=format)
    assert first == second
    assert first.words == sentence.words
    assert first.tags == (None if format == "text" else sentence.tags)
    assert first.heads == (None if format in ("text", "tagged") else sentence.heads)


@given(tree=trees(words | st.builds(Tree, labels, words), labels))
def test_trees_survive_brackets(path, tree):
    write([Sentence.from_tree(tree)] * 2, path)
    canonical = tree.map_words(lambda _, word: plain_brackets(word))
    for sentence in (sentences := list(read(path, None, format="brackets"))):
        assert sentence.tree.map_words(lambda _, word: plain_brackets(word)) == canonical
        assert sentence.tree == tree or canonical != tree
    assert len(sentences) == 2


PIECES = [
    "(",
    ")",
    "( (S ",
    "(N a)",
    "(ID x)",
    "(-NONE- *)",
    " ",
    "\n",
    "\n\n",
    "\t",
    "a/N",
    "0",
    "1",
    "²",
    "_",
    "#",
]
PIECES += [
    "1\ta\t_\tX\t_\t_\t0\t_\t_\t_\n",
    "2\ta\t_\tX\t_\t_\t",
    "\t_\t_\t_\n",
    "a\tN\t",
    "-U+D800-",
    "\u00a0",
]
noise = st.lists(st.sampled_from(PIECES), max_size=30).map(lambda pieces: "".join(pieces).encode())


@pytest.mark.parametrize("format", [None, "brackets", "conllu", "dependencies", "tagged"])
@given(content=noise | st.binary(max_size=30), skip_bad=st.booleans())
def test_any_bytes_give_sentences_or_a_message(path, format, content, skip_bad):
    path.write_bytes(content)
    try:
        sentences = list(read(path, Cleaning(remove_punctuation=True), format=format, skip_bad=skip_bad))
    except InputError as error:
        assert str(error).startswith(str(path))
        return
    for sentence in sentences:
        assert sentence.words and all(sentence.words)
        assert sentence.tree is None or tuple(sentence.tree.words()) == sentence.words
        assert not find_cycle(sentence.heads or [])


@given(
    tree=trees(st.builds(Tree, st.sampled_from("N,"), st.sampled_from("ABC")), st.just("X")),
    data=st.data(),
)
def test_restoring_then_cleaning_gives_the_prediction_back(tree, data):
    cleaning = Cleaning(remove_punctuation=True, lowercase=True)
    raw = Sentence(tree.words(), tree.tags(), tree, data.draw(head_lists(len(tree.words()))))
    cleaned = clean(raw, cleaning)
    restored = restore(cleaned, cleaned)
    assert restored.tree.tagged_words() == tree.tagged_words()
    assert restored.heads.count(0) == 1
    assert not find_cycle(restored.heads)
    assert clean(restored, cleaning) == cleaned


@given(st.lists(st.integers(1, 12)), st.integers(1, 150), st.integers(1, 5), st.none() | st.integers(0, 9))
def test_batches_hold_each_sentence_once_within_budget(lengths, max_cells, max_sentences, seed):
    batches = batch_by_length(lengths, max_cells, max_sentences, seed)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert batches == batch_by_length(lengths, max_cells, max_sentences, seed)
    for batch in batches:
        longest = max(lengths[index] for index in batch)
        assert len(batch) <= max_sentences
        assert len(batch) == 1 or len(batch) * longest * (longest + 1) // 2 <= max_cells


def test_batches_are_filled_with_like_lengths():
    assert batch_by_length([9, 2, 9, 2, 2], max_cells=90) == [[1, 3, 4], [0, 2]]
    assert batch_by_length([3] * 20, max_sentences=2, seed=0) != batch_by_length(
        [3] * 20, max_sentences=2, seed=1
    )


def test_vocabulary():
    text = [["c", "b", "a"], ["c", "b", "<unk>"], ["c", "d"]]
    assert Vocabulary.build(text).tokens == ("<unk>", "c", "b", "a", "d")
    assert Vocabulary.build(text, min_count=2) == Vocabulary.build(text, max_size=2)
    vocabulary = Vocabulary.build(text, min_count=2)
    assert vocabulary.decode(vocabulary.encode(["b", "a"])) == ["b", "<unk>"]
    assert Vocabulary(vocabulary.tokens, vocabulary.unknown) == vocabulary
    with pytest.raises(InputError, match="'z' is not in the vocabulary"):
        Vocabulary(["a"], unknown=None).encode(["z"])
