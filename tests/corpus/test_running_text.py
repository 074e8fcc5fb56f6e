import json
import pickle

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pcfg_torch import InputError, split_sentences
from pcfg_torch.corpus import Cleaning, Sentence, Tree, clean, format_sentence, read, write
from pcfg_torch.corpus.confidence import Bracket, Confidence
from pcfg_torch.corpus.splitting import sentence_spans

PROSE = 'Dr. Otter said, “I swim.\nYou don’t.”\n\n\tHerons  pay 10\u00a0000. 😀 "Why?"\n'


def typed(text, sentence):
    return [text[start:end] for start, end in sentence.offsets]


@pytest.mark.parametrize(
    "marked",
    [
        "Mr. J. R. Otter left the U.S. in Jan. 1999.| It cost $3.50, e.g. for fish.",
        'She said, "I swim.| You do\nnot."| "Why?" he asked.| It is 5" long.| So is mine.',
        "He came (on Monday? I forget) and left.| (He swam.| She flew.)| Then night fell.",
        "A heading|\n \nText that is\r\nwrapped:|\n1. one item|\n- another",
        "水獺在\n睡覺。|“好。”|鷺呢？|「行く。」と言った。",
        "Er rief „Geh.“| Gut.| « Oui. »| यह एक है।| वह दो है।",
        "`` Owls hoot . ''| Mice run .",
    ],
)
def test_where_sentences_end(marked):
    text = marked.replace("|", "")
    assert [text[a:b] for a, b in sentence_spans(text)] == [part.strip() for part in marked.split("|")]


def test_a_long_paragraph_is_cut_as_a_short_one_is():
    text = "Dr. Otter swims far. " * 1000
    assert list(sentence_spans(text)) == [(start, start + 20) for start in range(0, len(text), 21)]


PIECES = [
    *"\"'“”‘’„`«»().?,…。 \n\r\u00a0\u3000\ufeff\x1c\0_1",
    "''",
    " ",
    "A",
    "owl",
    "n't",
    "cannot",
    "-U+0020-",
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.sampled_from(["words", "characters"]))
@example("a '' \"'' ''\" „b“ ‘‘c’’ ''", "words")
def test_offsets_cover_the_text_in_order(text, tokenizer):
    def bare(text):
        return "".join(text.replace("\ufeff", "").split())

    def unquoted(word):
        return word.translate(dict.fromkeys(map(ord, "\"'“”‘’„`")))

    sentences = split_sentences(text, tokenizer)
    pairs = [pair for each in sentences for pair in zip(each.words, typed(text, each), strict=True)]
    assert all(each.words for each in sentences)
    assert bare("".join(piece for _, piece in pairs)) == bare(text)
    assert all(word and unquoted(word) == unquoted(piece) for word, piece in pairs)


@pytest.mark.parametrize("saved", [PROSE, "\ufeff" + PROSE.replace("\n", "\r\n"), PROSE.rstrip()])
@pytest.mark.parametrize("cleaning", [None, Cleaning(tokenize="words")])
def test_each_file_counts_from_its_own_start_however_it_was_saved(tmp_path, saved, cleaning):
    (tmp_path / "a.txt").write_text("A title", "utf-8")
    (tmp_path / "b.txt").write_bytes(saved.encode())
    title, *found = read(tmp_path, cleaning, split_sentences=True, keep_empty=True)
    assert title.offsets == ((0, 1), (2, 7))
    assert [(each.line, " ".join(each.words)) for each in found] == [
        (1, "Dr. Otter said , `` I swim ."),
        (2, "You do n't . ''"),
        (4, "Herons pay 10\u00a0000 ."),
        (4, "😀 `` Why ? ''"),
    ]
    assert [each.offsets for each in found] == [each.offsets for each in split_sentences(PROSE)]
    assert typed(PROSE, found[1]) == ["You", "do", "n’t", ".", "”"]
    assert pickle.loads(pickle.dumps(found[1])).offsets.file == str(tmp_path / "b.txt")


def test_tokenizing_gives_offsets_and_dividing_again_keeps_them(tmp_path):
    (tmp_path / "text").write_text(PROSE, "utf-8")
    second = list(read(tmp_path / "text", Cleaning(tokenize="words")))[1]
    assert typed(PROSE, second) == ["You", "do", "n’t", ".", "”"]
    assert clean(second, Cleaning(tokenize="words")).offsets == second.offsets
    assert typed(PROSE, clean(second, Cleaning(tokenize="characters")))[:8] == list("Youdon’t")
    assert {each.offsets for each in read(tmp_path / "text", format="text")} == {None}


def test_quotes_are_spelt_as_the_model_knows_them():
    assert split_sentences('"Go"', vocabulary={'"'})[0].words == ('"', "Go", '"')
    assert split_sentences('"Go"', vocabulary={"Go"})[0].words == ("``", "Go", "''")


def test_cells_are_cut_and_trees_are_not(pcfg, tmp_path):
    (tmp_path / "t.csv").write_text('id,text\n1,"Owls hoot. Mice\nrun"\n2,\n3,Go.\n')
    found = read("t.csv", column="text", split_sentences=True, keep_empty=True)
    assert [(each.columns["id"], len(each), each.offsets and each.offsets[0]) for each in found] == [
        ("1", 3, (0, 4)),
        ("1", 2, (11, 15)),
        ("2", 0, None),
        ("3", 2, (0, 2)),
    ]
    tree = "(S (NN Go.) (NN Now))\n"
    assert pcfg("treebank", "--split-sentences", "--to", "brackets", stdin=tree).out == tree


def test_the_command_writes_the_offsets_of_the_words_that_cleaning_leaves(pcfg):
    command = "treebank", "--split-sentences", "--to", "json"
    result = pcfg(*command, "--remove-punctuation", stdin="Oh, owls. Go.")
    assert [json.loads(line)["offsets"] for line in result.lines] == [[[0, 2], [4, 8]], [[10, 12]]]
    assert "warning" not in result.err and "--characters" in pcfg(*command, stdin="水獺在睡覺。").err
    assert len(json.loads(pcfg(*command, "--characters", stdin="\u3000水獺在\n睡覺。").out)["words"]) == 6


def test_json_keeps_confidence_and_offsets(tmp_path):
    tree = Tree.parse("(S (NP (Det ) (N owls)) (V hoot))")
    sure = Confidence(0.25, tuple(Bracket(*span, 0.5) for span in tree.spans()), (0.75, None))
    sentence = Sentence(tree.words(), tree.tags(), tree, [2, 0], confidence=sure, offsets=[(0, 4), (5, 9)])
    record = json.loads(format_sentence(sentence, "json")) | {"file": "prose.txt"}
    assert record["brackets"][1] == {"label": "NP", "start": 0, "end": 1, "probability": 0.5}
    assert (record["posterior"], record["arc_probabilities"]) == (0.25, [0.75, None])
    (path := tmp_path / "saved.json").write_text(json.dumps(record))
    (back,) = read(path, None)
    assert (back, back.confidence, back.offsets) == (sentence, sure, ((0, 4), (5, 9)))
    write([back], path, "json")
    assert json.loads(path.read_text()) == record
    for damage in ({"brackets": [{"label": "S"}]}, {"arc_probabilities": [1]}):
        path.write_text(json.dumps(record | damage))
        with pytest.raises(InputError, match=rf"line 1: .*{next(iter(damage))}"):
            list(read(path))
    path.write_text('{"words": ["a"], "brackets": "other", "offsets": [3]}')
    assert [(each.confidence, each.offsets) for each in read(path)] == [(None, None)]
