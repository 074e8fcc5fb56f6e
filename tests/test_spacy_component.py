import subprocess
import sys

import pytest
import spacy
from spacy.tokens import Doc

import pcfg_torch as pt
from pcfg_torch.corpus import Cleaning
from pcfg_torch.corpus.confidence import Confidence

GRAMMAR = """
S -> NP V P [0.5] | Q NP V P Q [0.5]
NP -> A NP [0.2] | NP C NP [0.2] | N [0.6]
N -> 'owls' [0.5] | 'mice' [0.5]
A -> 'Old' [1]
C -> 'and' [1]
V -> 'hoot' [1]
P -> '.' [1]
Q -> '``' [0.5] | "''" [0.5]
"""
TEXT = ' Old owls and\nmice hoot.\n\n"Old  mice hoot."\n'


def pipeline(tmp_path, grammar=GRAMMAR, **config):
    (tmp_path / "g.pcfg").write_text(grammar)
    nlp = spacy.blank("en")
    nlp.add_pipe("pcfg_torch", config={"model": str(tmp_path / "g.pcfg"), **config})
    return nlp


def phrases(doc):
    return [(span.label_, span.text, round(span._.pcfg_probability, 6)) for span in doc._.pcfg_constituents]


def test_trees_and_probabilities_are_on_the_doc(tmp_path):
    doc = pipeline(tmp_path)(TEXT)
    first, second = doc.sents
    assert [first._.pcfg_posterior, second._.pcfg_posterior] == pytest.approx([0.5, 1])
    assert phrases(doc)[-3:] == [("S", '"Old  mice hoot."', 1), ("NP", "Old  mice", 1), ("NP", "mice", 1)]
    assert sorted(sure for *_, sure in phrases(doc))[:2] == [0.5, 1]
    assert str(second._.pcfg_tree) == "(S (Q ``) (NP (A Old) (NP (N mice))) (V hoot) (P .) (Q ''))"
    assert [TEXT[a:b] for a, b in second[1:2]._.pcfg_parse.offsets] == ['"', "Old", "mice", "hoot", ".", '"']
    assert [token.tag_ for token in doc[:3]] == ["", "A", "N"]
    assert doc[2:4]._.pcfg_tree is doc[:]._.pcfg_parse is doc[:1]._.pcfg_probability is None


def test_a_batch_is_its_documents_one_by_one(tmp_path):
    nlp, texts = pipeline(tmp_path), ["", TEXT, " \n ", "Unknown words", "mice hoot."]
    together = list(map(phrases, nlp.pipe(texts, batch_size=4)))
    assert together == [phrases(nlp(text)) for text in texts]
    assert together[0] == together[2] == [] and together[3] == [("TOP", "Unknown words", 0)]


def test_given_boundaries_stand_and_a_second_run_replaces_the_first(tmp_path):
    nlp = pipeline(tmp_path, confidence=False)
    doc = nlp(Doc(nlp.vocab, ["mice", "hoot", "."], sent_starts=[True, True, False]))
    assert [span.text for span in doc._.pcfg_constituents][-1] == "hoot ."
    doc[1].is_sent_start = False
    assert [(span.label_, span._.pcfg_probability) for span in nlp(doc)._.pcfg_constituents] == [
        ("S", None),
        ("NP", None),
    ]


def test_pipelines_and_docs_survive_storing_joining_and_merging(tmp_path):
    nlp = pipeline(tmp_path)
    doc = nlp(TEXT)
    expected, other = phrases(doc), pipeline(tmp_path)
    nlp.to_disk(tmp_path / "saved")
    (tmp_path / "g.pcfg").unlink()
    assert phrases(spacy.load(tmp_path / "saved")(TEXT)) == expected
    assert phrases(other.from_bytes(nlp.to_bytes())(TEXT)) == expected
    assert phrases(Doc(nlp.vocab).from_bytes(doc.to_bytes())) == expected
    assert phrases(Doc.from_docs([doc, doc])) == expected * 2
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[:2])
    assert phrases(doc)[-3:] == expected[-3:]


def test_a_model_of_tags_needs_them(tmp_path):
    nlp = pipeline(tmp_path, "S -> 'NOUN' 'VERB' [1]")
    model = nlp.get_pipe("pcfg_torch").parser
    model.settings = model.settings.model_copy(update={"input": "tags"})
    doc = nlp(Doc(nlp.vocab, ["owls", "hoot"], tags=["NNS", "VBP"], pos=["NOUN", "VERB"]))
    assert phrases(doc) == [("S", "owls hoot", 1)]
    with pytest.raises(pt.InputError, match="put a tagger before"):
        nlp("owls hoot")


@pytest.mark.parametrize("tokenize", [None, "characters"])
def test_heads_relations_and_tags(tmp_path, monkeypatch, tokenize):
    def next_word_heads(model, sentences, **_):
        for each in (pt.corpus.clean(sentence, model.cleaning) for sentence in sentences):
            n = len(each)
            columns = {"heads": [*range(2, n + 1), 0], "relations": ["nmod"] * (n - 1) + ["root"]}
            sure = Confidence(0.5, (), [0.75] * n)
            yield pt.Sentence(each.words, ["NOUN"] * n, **columns, confidence=sure, offsets=each.offsets)

    nlp = pipeline(tmp_path)
    nlp.get_pipe("pcfg_torch").parser.cleaning = Cleaning(tokenize=tokenize)
    monkeypatch.setattr(pt, "parse", next_word_heads)
    doc = nlp(" Owls\nhoot. Go")
    assert [(token.head.i, token.dep_) for token in doc] == [
        *[(1, "dep"), (3, "nmod"), (1, "dep"), (4, "nmod"), (4, "ROOT")],
        (5, "ROOT"),
    ]
    assert [span.text for span in doc.sents] == [" Owls\nhoot.", "Go"]
    assert (doc[1].pos_, doc[4]._.pcfg_head_probability, doc[2]._.pcfg_head_probability) == (
        "NOUN",
        0.75,
        None,
    )


def test_the_package_does_not_import_spacy():
    code = "import sys, pcfg_torch.cli; pcfg_torch.split_sentences('Go.'); assert 'spacy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
