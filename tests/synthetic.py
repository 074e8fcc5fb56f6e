"""Fixtures of invented sentences."""

import random
from dataclasses import replace

import pytest

from pcfg_torch.corpus import Sentence, Tree, write
from pcfg_torch.demo import sample_treebank
from pcfg_torch.evaluation.baseline_parsers import previous_word_heads


@pytest.fixture(scope="session")
def synthetic_folder(tmp_path_factory):
    """A data folder in the real layout, filled with sentences of the demo's grammar."""
    root = tmp_path_factory.mktemp("data")
    sentences = [each for each in sample_treebank()["train"] if len(each) <= 8][:199]
    headed = [replace(each, heads=previous_word_heads(each)) for each in sentences]
    files = {f"treebank/combined/wsj_{number:04}.mrg": [each] for number, each in enumerate(sentences, 1)}
    files |= {f"{folder}/all.mrg": sentences[:20] for folder in ("craft/train", "craft/dev", "keyaki/trees")}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(content, root / name, "brackets")
    for name in (
        "dependency_treebank/all",
        "ud_en_ewt/en_ewt-ud-train",
        "ud_de_gsd/all",
        "ud_zh_gsd_r1.4/all",
    ):
        (root / name).parent.mkdir()
        write(headed if name.startswith("dependency") else headed[:20], root / f"{name}.conllu", "conllu")
    return root


@pytest.fixture
def synthetic_data(synthetic_folder, monkeypatch):
    monkeypatch.setenv("PCFG_DATA", str(synthetic_folder))
    return synthetic_folder


@pytest.fixture(scope="session")
def treebank():
    """Synthetic trees in which subjects and objects differ, which no plain PCFG over these labels can say."""
    draw = random.Random(0)

    def word(tag, *choices):
        return Tree(tag, draw.choice(choices))

    def noun_phrase(*pronouns):
        if draw.random() < 0.5:
            return Tree("NP", [word("PRP", *pronouns)])
        adjectives = [word("JJ", "big", "old") for _ in range(draw.randrange(3))]
        return Tree("NP", [Tree("DT", "the"), *adjectives, word("NN", "dog", "saw", "hill")])

    def verb_phrase():
        rare = "".join(draw.choices("bcdfgh", k=4)) + "ed"
        children = [word("VBD", "saw", "met", rare), noun_phrase("him", "her")]
        if draw.random() < 0.5:
            phrase = Tree("PP", [word("IN", "on", "with"), noun_phrase("him", "her")])
            children[1:] = (
                [children[1], phrase] if draw.random() < 0.7 else [Tree("NP", [children[1], phrase])]
            )
        return Tree("VP", children)

    def clause():
        return Tree("S", [noun_phrase("he", "she"), verb_phrase()][draw.random() < 0.1 :])

    return [Sentence.from_tree(Tree("TOP", [clause()])) for _ in range(150)]
