import pytest

from pcfg_torch.corpus import Cleaning, Sentence, Tree, clean, restore
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation import EvalbParameters, analyze, evaluate, evaluate_files, format_scores

GOLD = "( (S (NP-SBJ (D the) (N owl)) (VP (V flew) (PRT (R off)) (NP (-NONE- *))) (. .)) )"
PARSED = "(ROOT (S (D the) (X (V owl) (V flew)) (ADVP (R off) (. .))))"


def sentences(*texts):
    return [Sentence.from_tree(Tree.parse(text)) for text in texts]


@pytest.fixture
def files(tmp_path):
    def files(**contents):
        for name, text in contents.items():
            (tmp_path / name).write_text(text)
        return [tmp_path / name for name in contents]

    return files


@pytest.mark.parametrize(
    ("name", "protocol"), [("sample", "sample.prm"), ("wsj", "COLLINS.prm"), ("wsj", None)]
)
def test_the_summary_is_the_one_that_evalb_prints(data_dir, name, protocol):
    folder = data_dir / "evalb"
    if not folder.is_dir():
        pytest.skip("evalb is not in PCFG_DATA")
    protocol = folder / protocol if protocol else "evalb"
    scores = evaluate_files(folder / f"{name}.gld", folder / f"{name}.tst", protocol)
    assert format_scores(scores) == (folder / f"{name}.rsl").read_text().split("=== Summary ===")[1].strip()


def test_worked_example():
    scores = evaluate(sentences(GOLD), sentences(PARSED))
    assert (scores["recall"], scores["precision"]) == (50, pytest.approx(200 / 3))
    assert (scores["average_crossing"], scores["complete_match"], scores["tag_accuracy"]) == (1, 0, 75)


def test_repeated_brackets_match_once_each():
    scores = evaluate(sentences("(S (A (A (N a))))"), sentences("(S (A (A (A (N a)))))"))
    assert (scores["recall"], scores["precision"]) == (100, 75)


@pytest.mark.parametrize("failure", ["", "(())"])
def test_failed_parses_and_other_words_are_counted(files, caplog, failure):
    lines = [GOLD, failure, GOLD.replace("owl", "bat"), GOLD]
    paths = files(gold=f"{GOLD}\n" * 4, parsed="\n".join(lines))
    for scores, share in ((evaluate_files(*paths), 50), (evaluate_files(*paths, "evalb"), 100)):
        assert [scores[f"{kind}_sentences"] for kind in ("valid", "skipped", "error")] == [2, 1, 1]
        assert scores["precision"] == 100
        for key in ("recall", "recall_short", "complete_match", "no_crossing", "tag_accuracy"):
            assert scores[key] == share
    assert "parsed, line 3: the word 'bat' stands where gold has 'owl'" in caplog.text


def test_mostly_failed_parses():
    gold = sentences(*["(S (N owls) (V hoot))"] * 2, *["(S (NP (J old) (N owls)) (V hoot))"] * 2)
    parsed = gold[:1] + sentences("(())") * 3
    scores = evaluate(gold, parsed)
    assert (scores["recall"], scores["f1"]) == pytest.approx((100 / 6, 200 / 7))
    assert analyze(gold, parsed).by_length() == [{"length": "1-10", "sentences": 4, "f1": scores["f1"]}]
    assert evaluate(gold, parsed, "evalb")["f1"] == 100
    assert evaluate(gold, sentences("(())") * 4)["f1"] == 0


@pytest.mark.parametrize("parsed", [PARSED.replace("(. .)", "(N .)"), PARSED.replace("(R off)", "(, off)")])
def test_the_same_words_are_scored_whatever_is_tagged_as_punctuation(parsed):
    gold = sentences(GOLD, GOLD)
    scores = evaluate(gold, sentences(PARSED, parsed))
    assert (scores["valid_sentences"], scores["f1"]) == (2, evaluate(gold[:1], sentences(PARSED))["f1"])
    assert evaluate(gold, sentences(PARSED, parsed), "evalb")["error_sentences"] == 1


SLOTS = "[IN:WEATHER rain [SL:PLACE here ] [SL:TIME today ] ]\n"
ALL_SLOTS = "[IN:WEATHER [SL:PLACE here ] [SL:TIME today ] ]\n"


@pytest.mark.parametrize("gold", [SLOTS, SLOTS + ALL_SLOTS * 3])
@pytest.mark.parametrize("protocol", ["labelled", "evalb"])
def test_without_tags_a_phrase_of_one_word_is_a_phrase(files, gold, protocol):
    parsed = gold.replace("PLACE here", "TIME here").replace("TIME today", "PLACE today")
    scores = evaluate_files(*files(gold=gold, parsed=parsed), protocol)
    assert scores["f1"] == pytest.approx(100 / 3)
    assert "Tagging" not in format_scores(scores)


@pytest.mark.parametrize(
    ("gold", "parsed", "precision", "recall"),
    [
        ("(S (NP (D a) (N b)) (VP (V c)))", "(S (NP a b) (VP c))", 100, 100),
        ("(S (NP a b) (VP c))", "(S (NP (D a) (N b)) (VP (V c)))", 100, 100),
        ("(X (X a b) c)", "(X (X (X a) (X b)) (X c))", 100, 100),
        ("(TOP a (S b))", "(TOP (S a) b)", 0, 0),
    ],
)
def test_one_side_may_lack_tags(gold, parsed, precision, recall):
    scores = evaluate(sentences(gold), sentences(parsed))
    assert (scores["valid_sentences"], scores["precision"], scores["recall"]) == (1, precision, recall)


def test_one_word_with_no_tag_does_not_turn_a_treebanks_tags_into_phrases():
    gold = sentences(*["(S (N a) (V b))"] * 19, "(S (N a) b)")
    assert evaluate(gold, sentences("(S (V a) (N b))") * 20)["f1"] == 100


def test_a_blank_last_line_is_a_failed_parse(files):
    scores = evaluate_files(*files(gold=f"{GOLD}\n" * 2, parsed=f"{GOLD}\n\n"))
    assert (scores["valid_sentences"], scores["skipped_sentences"]) == (1, 1)


def test_layout_does_not_matter(files):
    scores = evaluate_files(
        *files(gold=f"{GOLD}\n" * 2, parsed=("\n" + GOLD.replace(" (V", "\n  (V") + "\n") * 2)
    )
    assert (scores["valid_sentences"], scores["f1"]) == (2, 100)


def test_a_restored_prediction_meets_cleaned_gold():
    gold = clean(sentences(GOLD.replace("the", "The"))[0], Cleaning(remove_punctuation=True, lowercase=True))
    assert evaluate([gold], [restore(gold, gold)])["f1"] == evaluate([gold], [gold])["f1"] == 100


def test_parameter_files(files):
    [path] = files(prm="# Unlabelled\nLABELED 0 \r\nCUTOFF_LEN 1\nEQ_WORD a A\nDELETE_LABEL TOP\n")
    scores = evaluate(sentences("(TOP (S (N a) (N b)))"), sentences("(X (N A) (N b))"), path)
    assert (scores["f1"], scores["sentences_short"]) == (100, 0)


def test_quote_labels_reconcile_a_possessive_with_a_quotation_mark():
    parameters = EvalbParameters(delete_labels=frozenset({"''"}), quote_labels=frozenset({"''", "POS"}))
    scores = evaluate(sentences("(NP (N owls) (POS '))"), sentences("(NP (N owls) ('' '))"), parameters)
    assert (scores["f1"], scores["tag_accuracy"]) == (100, 50)


# The figures below are those that EVALB prints.
def test_quotes_are_paired_by_their_places():
    parameters = EvalbParameters(delete_labels=frozenset({"''"}), quote_labels=frozenset({"''", "POS"}))
    gold = sentences("(NP ('' ') (N owls) (POS '))")
    assert evaluate(gold, sentences("(NP (N owls) ('' '))"), parameters)["f1"] == 100


def test_a_parameter_file_counts_an_unlabelled_top_bracket(files):
    paths = files(gold="( (S (N a) (N b)) )", parsed="(TOP (S (N a) (N b)))", prm="DELETE_LABEL TOP")
    assert evaluate_files(*paths)["recall"] == 50
    assert evaluate_files(*paths[:2], "evalb")["recall"] == 100


def test_equal_labels_delete_phrases_but_no_words(files):
    tree = "(S (B (B a) (N b)) (N c))"
    scores = evaluate_files(
        *files(gold=tree, parsed="(S (N a) (N b) (N c))", prm="DELETE_LABEL A\nEQ_LABEL A B")
    )
    assert (scores["valid_sentences"], scores["f1"]) == (1, 100)


@pytest.mark.parametrize(("prm", "passed"), [("MAX_ERROR 0", 1), ("MAX_ERROR 2", 3), ("LABELED 1", 11)])
def test_evalb_stops_at_the_second_error_past_its_limit(files, prm, passed):
    def score(errors):
        parsed = f"{GOLD}\n" + "(S (N bat))\n" * errors
        return evaluate_files(*files(gold=f"{GOLD}\n" * (errors + 1), parsed=parsed, prm=prm))

    assert score(passed)["error_sentences"] == passed
    with pytest.raises(InputError, match=r"parsed, line 2: .* MAX_ERROR"):
        score(passed + 1)


@pytest.mark.parametrize(
    ("parsed", "prm", "message"),
    [
        (GOLD, "", "gold, line 2: gold has 2 sentences and the prediction has 1"),
        (f"{GOLD}\n" * 3, "", "parsed, line 3: gold has 2 sentences and the prediction has 3"),
        (f"{GOLD}\n(S (N bat))\n{GOLD}", "", "parsed, line 2: .* they first differ at sentence 2"),
        ("(S (N bat))\n" * 2, "", "parsed, line 1: .* no sentence can be scored"),
        ("the owl\n" * 2, "", "nothing to compare: gold has trees, tags; the prediction has only words"),
        ("", "", "parsed: the corpus is empty"),
        (GOLD, "\nDELETE_LABLE X", "prm, line 2: .* Did you mean DELETE_LABEL?"),
        (GOLD, "# nothing", "prm: holds no EVALB parameters"),
        (GOLD, "CUTOFF_LEN forty", "prm, line 1: CUTOFF_LEN takes a whole number"),
    ],
)
def test_messages(files, parsed, prm, message):
    with pytest.raises(InputError, match=message):
        evaluate_files(*files(gold=f"{GOLD}\n" * 2, parsed=parsed, prm=prm or "LABELED 1"))


def test_unknown_protocol():
    with pytest.raises(InputError, match="Did you mean kim2019"):
        evaluate(sentences(GOLD), sentences(GOLD), "kim2018")
