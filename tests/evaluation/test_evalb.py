import pytest

from pcfg_torch.corpus import Cleaning, Sentence, Tree, clean, restore
from pcfg_torch.errors import InputError
from pcfg_torch.evaluation import EvalbParameters, evaluate, evaluate_files, format_scores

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
    scores = evaluate_files(*files(gold=f"{GOLD}\n" * 4, parsed="\n".join(lines)))
    assert [scores[f"{kind}_sentences"] for kind in ("valid", "skipped", "error")] == [2, 1, 1]
    assert "parsed, line 3: the word 'bat' stands where gold has 'owl'" in caplog.text
    assert scores["f1"] == 100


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
    scores = evaluate(sentences("( (S (N a) (N b)))"), sentences("(X (N A) (N b))"), path)
    assert (scores["f1"], scores["sentences_short"]) == (100, 0)


def test_quote_labels_reconcile_a_possessive_with_a_quotation_mark():
    parameters = EvalbParameters(delete_labels=frozenset({"''"}), quote_labels=frozenset({"''", "POS"}))
    scores = evaluate(sentences("(NP (N owls) (POS '))"), sentences("(NP (N owls) ('' '))"), parameters)
    assert (scores["f1"], scores["tag_accuracy"]) == (100, 50)


@pytest.mark.parametrize(
    ("parsed", "prm", "message"),
    [
        (GOLD, "", "gold, line 2: gold has 2 sentences and the prediction has 1"),
        (f"{GOLD}\n" * 3, "", "parsed, line 3: gold has 2 sentences and the prediction has 3"),
        (f"{GOLD}\n(S (N bat))\n{GOLD}", "", "parsed, line 2: .* they first differ at sentence 2"),
        ("(S (N bat))\n" * 2, "", "parsed, line 1: .* no sentence can be scored"),
        ("the owl\n" * 2, "", "nothing to compare: gold has trees, tags; the prediction has only words"),
        ("", "", "parsed: the corpus is empty"),
        (f"{GOLD}\n(S (N bat))", "MAX_ERROR 0", r"parsed, line 2: .* MAX_ERROR \(0\)"),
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
