"""Every kind of model as a language model, from Python and from the commands."""

import csv
import io
import itertools
import json
import math
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch.grammars import GrammarModel, parse_grammar
from tests.training.test_every_learner import NAMES, corpus, made_small
from tests.training.toys import treebank

NO_PCFG = ["ccm", "ccm_robust", "compound", "dmv_ccm", "hmm", "lexicalized", "loglinear_ccm"]
NO_PCFG += ["bilexical", "neural_dmv", "neural_lexicalized", "tree_crf"]
NO_PCFG += ["distilled", "encoder_crf", "encoder_dependencies", "few_trees"]
CONJUNCTIONS = "S -> S 'and' S [0.25] | 'otters' [0.5] | 'herons' [0.25]"


def trained(name, folder):
    text = sorted(treebank(12), key=len)
    return pt.train(made_small(name, folder), data=corpus(name, text) | {"dev": []}).model, text[:6:2]


def table(text):
    return list(csv.DictReader(io.StringIO(text), delimiter="\t"))


@pytest.mark.parametrize("name", [name for name in NAMES if name not in NO_PCFG])
def test_next_words_sum_to_one_and_multiply_up_to_the_score(name, tmp_path):
    model, text = trained(name, tmp_path)
    language = model.language_model()
    assert language.words == tuple(model.vocabulary.tokens)
    rows = itertools.groupby(pt.surprisal(model, text), lambda row: row.sentence)
    for logs, score, (_, own) in zip(pt.next_words(model, text), pt.score(model, text), rows, strict=True):
        *words, end = own
        assert logs.shape == (len(words) + 1, len(language.words) + 1)
        assert_close(logs.exp().sum(1), torch.ones(len(logs), dtype=logs.dtype))
        assert end.log_prefix + language.log_total.item() == pytest.approx(score, abs=1e-4)
        assert sum(row.surprisal for row in (*words, end)) == pytest.approx(-end.log_prefix / math.log(2))
    found = pt.inspect(model)
    assert found.total_weight == pytest.approx(language.log_total.exp().item(), rel=1e-3)
    assert language.sample(3, length=5).lengths.tolist() == [5, 5, 5]


@pytest.mark.parametrize("name", NO_PCFG)
def test_other_kinds_say_why_not(name, tmp_path):
    model, text = trained(name, tmp_path)
    with pytest.raises(pt.InputError, match=r"next.word"):
        list(pt.next_words(model, text))


def test_an_impossible_word_is_infinitely_surprising_and_no_nan_follows(caplog):
    model = GrammarModel.from_grammar(parse_grammar(CONJUNCTIONS))
    sentences = ["otters otters and herons", "otters and stoats", "otters"]
    rows = list(pt.surprisal(model, sentences, top=2))
    assert [math.isinf(row.surprisal) for row in rows] == [0, 1, 1, 1, 1, 0, 0, 1, 1, 0, 0]
    assert not any(math.isnan(x) for row in rows for x in (row.log_prefix, row.surprisal, row.entropy))
    assert [row.word for row in rows if row.unknown] == ["stoats"]
    assert "cannot go on with 'stoats', which the model lacks" in caplog.text
    assert not any(logs.isnan().any() for logs in pt.next_words(model, sentences))


def test_an_unknown_word_is_named_with_its_class(tmp_path):
    model, text = trained("mle", tmp_path)
    rows = list(pt.surprisal(model, [[*text[0].words[:-1], "zebras"]]))
    (unknown,) = [row for row in rows if row.unknown]
    assert unknown.word == "zebras" and unknown.read_as.startswith("<unk") and unknown.surprisal < math.inf


def test_surprisal_streams():
    model = GrammarModel.from_grammar(parse_grammar(CONJUNCTIONS))
    rows = pt.surprisal(model, itertools.repeat("otters and herons"), window=4)
    assert [row.sentence for row in itertools.islice(rows, 5)] == [1, 1, 1, 1, 2]


def test_the_table_reads_back_with_quotes_for_words(pcfg):
    Path("g.pcfg").write_text("""S -> Q Q Q [1]\nQ -> '"' [0.5] | "'" [0.25] | '#' [0.25]""")
    found = table(pcfg("surprisal", "g.pcfg", "--top", 2, "--format", "text", stdin="\" ' #").out)
    assert [row["word"] for row in found] == ['"', "'", "#", ""]
    assert [row["end"] for row in found] == ["FALSE"] * 3 + ["TRUE"]
    assert [float(row["surprisal"]) for row in found] == pytest.approx([1, 2, 2, 0])
    assert [float(row["entropy"]) for row in found] == pytest.approx([1.5, 1.5, 1.5, 0])
    assert [row["top1"] for row in found] == ['"', '"', '"', ""]


def test_the_end_is_not_the_word_that_is_spelt_like_it():
    model = GrammarModel.from_grammar(parse_grammar("S -> '</s>' S [0.25] | '</s>' [0.75]"))
    rows = list(pt.surprisal(model, [["</s>", "</s>"]]))
    assert [row.end for row in rows] == [False, False, True]
    assert [2**-row.surprisal for row in rows] == pytest.approx([1, 0.25, 0.75])


def test_inspect_reports_what_to_expect_and_what_is_useless(pcfg):
    Path("g.pcfg").write_text("S -> 'a' S [0.5] | 'b' [0.5]\nLost -> 'c' [1]\nLoop -> Loop 'd' [1]")
    found = json.loads(pcfg("inspect", "g.pcfg", "--json").out)
    assert found["tight"] and (found["expected_length"], found["entropy"]) == pytest.approx((2, 2))
    assert (found["unreachable"], found["unproductive"]) == (["Loop", "Lost"], ["Loop"])
    assert "S -> 'a' S [0.5] | 'b' [0.5]" in pcfg("inspect", "g.pcfg").lines


def test_a_diverging_grammar_is_inspected_and_has_no_surprisal(pcfg):
    Path("g.cfg").write_text("S -> S S | 'a'")
    assert "the total weight diverges" in pcfg("inspect", "g.cfg").out
    for command in "surprisal", "sample":
        assert "export --normalize" in pcfg(command, "g.cfg", stdin="a a", status=1).err
    Path("g.pcfg").write_text(pcfg("export", "g.cfg", "--normalize").out)
    assert len(pcfg("sample", "g.pcfg", "-n", 3).lines) == 3
