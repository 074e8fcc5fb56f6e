import copy
import pickle
import tracemalloc
from dataclasses import fields, replace
from random import Random

import pytest
import torch

import pcfg_torch as pt
from pcfg_torch.corpus import Cleaning, ReadCounts, Sentence, Tree, clean, packing
from pcfg_torch.corpus.known import Known
from pcfg_torch.corpus.packing import PackedSentence, pack
from pcfg_torch.training import runs
from pcfg_torch.training.config.schema import DataConfig
from pcfg_torch.training.splits import read_split

CLEANING = Cleaning(remove_punctuation=True, lowercase=True)
TREES = [
    "(S (NP (D The) (N dog)) (, ,) (VP (V barks)) (. .))",
    "(S (NP (D a) (N cat)) (VP (V sees) (NP (D the) (N dog))))",
    "(S (NP (N Dogs)) (VP (V see) (NP (N cats))) (. !))",
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(packing, "_LEFT_PLAIN", 0)
    monkeypatch.setattr(packing, "_ROWS", (0, 1, 2, 3))


def everything(sentence):
    values = {each.name: getattr(sentence, each.name) for each in fields(sentence)}
    values["brackets"] = str(sentence.tree)
    return values | {"original": sentence.original and everything(sentence.original), "length": len(sentence)}


def varied():
    trees = [*TREES, "(S bare (X ) (A (B b)) words)", "(A a)"]
    found = [
        Sentence.from_tree(Tree.parse(each), f"s{line}", "a.mrg", line) for line, each in enumerate(trees)
    ]
    found += [
        Sentence(()),
        Sentence(["Go", "!"], ["VERB", "PUNCT"], heads=[0, 1], relations=["root", "punct"], conllu=("# a",)),
        Sentence(["a b", "\0"], some_heads=(None, 0), columns={"id": "7"}, offsets=((0, 3), (4, 5))),
        Sentence(["a", "b"], known=Known(((None, 0, 2),)), line=2**40),
    ]
    return [*found, *(clean(each, CLEANING) for each in found)]


@pytest.mark.parametrize("seed", range(10))
def test_every_field_is_kept(seed):
    sentences = Random(seed).choices(varied(), k=30)
    packed = list(pack(sentences))
    assert {type(each) for each in packed} == {PackedSentence}
    assert list(map(everything, packed)) == list(map(everything, sentences))
    mixed = [each for pair in zip(packed, sentences, strict=True) for each in pair]
    assert list(map(everything, pack(mixed))) == list(map(everything, mixed))


def test_it_passes_for_a_sentence():
    plain = clean(Sentence.from_tree(Tree.parse(TREES[0]), file="a.mrg", line=3), CLEANING)
    packed, other = pack([plain, Sentence(["a"])])
    assert isinstance(packed, Sentence) and packed == plain and plain == packed and packed != other
    assert (hash(packed), repr(packed)) == (hash(plain), repr(plain))
    assert str(packed.error("wrong")) == str(plain.error("wrong"))
    for same in (replace(packed), copy.deepcopy(packed), pickle.loads(pickle.dumps(packed))):
        assert type(same) is Sentence and everything(same) == everything(plain)
    with pytest.raises(AttributeError):
        packed.words = ("a",)


def test_extremes():
    deep = Tree.parse("(A " * 5000 + "a" + ")" * 5000)
    sentences = [
        Sentence(list(map(str, range(70_000)))),
        Sentence.from_tree(deep),
        Sentence.from_tree(Tree("B", "b")),
    ]
    assert list(map(everything, pack(sentences))) == list(map(everything, sentences))


def test_what_is_left_as_it_is(monkeypatch):
    class Own(Sentence):
        pass

    assert type(next(pack([Own(["a"]), Sentence(["b"])]))) is Own
    monkeypatch.setattr(packing, "_LEFT_PLAIN", 1)
    packed = list(pack(Sentence([word]) for word in "ab"))
    assert list(map(type, packed)) == [Sentence, PackedSentence]
    assert list(map(id, pack(packed))) == list(map(id, packed))


def test_sources_share_one_allowance_and_keep_no_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_LEFT_PLAIN", 3)
    (file := tmp_path / "text.txt").write_text("Dogs bark.\ncats sleep.\n")
    data = DataConfig(train=[str(file)] * 2, cleaning=Cleaning(tokenize="words", lowercase=True))
    found = read_split(data, "train", ReadCounts())
    assert list(map(type, found)) == [Sentence, Sentence, Sentence, PackedSentence]
    assert [(each.words[0], each.line) for each in found] == [("dogs", 1), ("cats", 2)] * 2
    assert not any((each.original or each).offsets for each in found)


def test_a_cleaned_sentence_of_twenty_words_takes_under_300_bytes(monkeypatch):
    monkeypatch.setattr(packing, "_ROWS", tuple(range(1000)))
    words, draw = [",", *(f"Word{number}" for number in range(300))], Random(0)
    sentences = [clean(Sentence(draw.choices(words, k=20), line=line), CLEANING) for line in range(1000)]
    tracemalloc.start()
    packed = list(pack(sentences))
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 300 * len(packed)


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("markov", {}),
        ("latent", {"model.rounds": 1, "model.split_epochs": 1, "model.merge_epochs": 1}),
        ("neural", {"model.nonterminals": 2, "model.preterminals": 2, "training.epochs": 1}),
    ],
)
def test_training_is_the_same(config, overrides, tmp_path, monkeypatch):
    (file := tmp_path / "trees.mrg").write_text("\n".join(TREES * 4))
    data = {"data.train": str(file), "data.dev": None, "data.test": None, "data.split": {"dev": 2}}
    digests, digest = [], runs._digest
    monkeypatch.setattr(runs, "_digest", lambda each: digests.append(digest(each)) or digests[-1])
    packed = pt.train(config, overrides | data | {"output": str(tmp_path / "packed")})
    monkeypatch.setattr(packing, "_LEFT_PLAIN", 100)
    plain = pt.train(config, overrides | data | {"output": str(tmp_path / "plain")})
    torch.testing.assert_close(packed.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    assert digests[0] == digests[1] and packed.metrics["dev"] == plain.metrics["dev"]
