import json

import pytest
import torch

from pcfg_torch.models.lexical.unknown_words import Terminals, word_shape
from pcfg_torch.models.treebank.lexicon import Lexicon

WORDS = {
    "V": ["ходить", "любить", "варить", "食べる", "走る", "見る"],
    "N": ["стена", "страна", "весна", "学校", "先生", "電車"],
    "NAME": ["Иван", "Олег", "Анна"],
    "P": ["на"] * 30,
}


def fitted(min_count=1):
    terminals = Terminals.count([["на", word] for words in WORDS.values() for word in words], min_count)
    lexicon = Lexicon(terminals, list(WORDS))
    counts = torch.zeros_like(lexicon.logits)
    for tag, words in enumerate(WORDS.values()):
        for word in words:
            counts[tag, terminals.encode(["на", word])[1]] += 1
    lexicon.fit(counts)
    return lexicon


@pytest.mark.parametrize(
    ("word", "shape"),
    [("Élan", "Aa"), ("BMP-2", "A0-"), ("٣٤", "0"), ("食べる", "cjkhiragana"), ("e\u0301", "a"), ("…", ".")],
)
def test_shapes_come_from_unicode(word, shape):
    assert word_shape(word) == shape


@pytest.mark.parametrize("min_count", [1, 2])
@pytest.mark.parametrize(
    ("word", "tag"), [("курить", "V"), ("луна", "N"), ("Борис", "NAME"), ("作る", "V"), ("会社", "N")]
)
def test_unseen_words_take_the_tags_of_words_like_them(word, tag, min_count):
    lexicon = fitted(min_count)
    emissions = lexicon.emissions(torch.tensor([lexicon.terminals.encode(["на", word])]))
    assert list(WORDS)[emissions[0, 1].argmax()] == tag


def test_each_tag_is_a_distribution_and_the_fast_lookup_agrees():
    lexicon = fitted()
    torch.testing.assert_close(lexicon().exp().sum(1), torch.ones(len(WORDS)))
    words = torch.arange(len(lexicon.terminals))[None]
    for _ in range(2):
        with torch.no_grad():
            torch.testing.assert_close(lexicon.emissions(words)[0], lexicon().T)
            lexicon.logits.mul_(0.5)


def test_a_capital_at_the_start_of_a_sentence_hides_no_known_word():
    terminals = fitted().terminals
    opening, inside = terminals.encode(["«", "Стена", "Стена"])[1:]
    assert terminals.names[opening] == "стена"
    assert terminals.names[inside].startswith("<unk:Aa")


def test_a_given_tag_is_the_only_one_even_where_the_word_cannot_have_it():
    lexicon = fitted()
    with torch.no_grad():
        lexicon.logits[0, 0] = -torch.inf
    emissions = lexicon.emissions(torch.tensor([[0, 0]]), torch.tensor([[0, -1]]))
    assert emissions[0, 0].tolist() == [0, -torch.inf, -torch.inf, -torch.inf]
    torch.testing.assert_close(emissions[0, 1], lexicon()[:, 0])


def test_terminals_survive_json():
    terminals = fitted(2).terminals
    assert (
        Terminals.from_json(json.loads(json.dumps(terminals.to_json(), sort_keys=True))).names
        == terminals.names
    )
