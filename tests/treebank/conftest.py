import random

import pytest

from pcfg_torch.corpus import Sentence, Tree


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
