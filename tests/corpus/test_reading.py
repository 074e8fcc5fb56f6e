import gzip
import io
import sys

import pytest

from pcfg_torch.corpus import Cleaning, ReadCounts, Sentence, Statistics, read, write
from pcfg_torch.errors import InputError

ONE, TWO = "(S (NP (N Owls)) (VP (V hoot)))", "(S (NP (N Zoë)) (VP (V naps)))"
WORDS = [("Owls", "hoot"), ("Zoë", "naps")]
SAMPLES = {
    "brackets": f"( {ONE} )\n( {TWO} )\n",
    "conllu": (
        "# sent_id = a\n1-2\tOwlshoot\t_\t_\t_\t_\t_\t_\t_\t_\n1\tOwls\t_\tN\tNNS\t_\t2\tnsubj\t_\t_\n"
        "2\thoot\t_\tV\tVBP\t_\t0\troot\t_\t_\n2.1\thoot\t_\tV\t_\t_\t_\t_\t2:conj\t_\n\n"
        "1\tZoë\t_\tN\tNNP\t_\t2\tnsubj\t_\t_\n2\tnaps\t_\tV\tVBZ\t_\t0\troot\t_\t_\n\n"
    ),
    "dependencies": "Owls\tN\t2\nhoot\tV\t0\n\nZoë\tN\t2\nnaps\tV\t0\n\n",
    "vertical": "Owls\tN\nhoot\tV\n\nZoë\tN\nnaps\tV\n\n",
    "tagged": "Owls/N hoot/V\nZoë/N naps/V\n",
    "text": "Owls hoot\nZoë naps\n",
}
SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n \n" + text.replace("\n\n", "\n\n\t\n") + "\n\n",
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "spaces": lambda text: text if text == SAMPLES["vertical"] else text.replace("\t", "  "),
}


@pytest.fixture
def save(tmp_path):
    def save(text, name="corpus.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return save


def words(source, **options):
    return [sentence.words for sentence in read(source, **options)]


@pytest.mark.parametrize("change", SAVED_AS)
@pytest.mark.parametrize("format", SAMPLES)
def test_every_format_however_it_was_saved(save, format, change):
    sentences = list(read(save(SAVED_AS[change](SAMPLES[format]))))
    assert sentences == list(read(save(SAMPLES[format])))
    assert [sentence.words for sentence in sentences] == WORDS
    assert sentences[0].tags == (None if format == "text" else ("N", "V"))
    assert sentences[0].heads == ((2, 0) if format in ("conllu", "dependencies") else None)
    assert (sentences[0].tree is not None) == (format == "brackets")


@pytest.mark.parametrize(
    "layout",
    [
        "(TOP {})\n",
        "({})\n",
        "( {} ) ",
        "(TOP\n  {}\n)\n\n",
        "(\nTOP\n{}\n)\n",
        "(\n\u00a0\u00a0{})\n",
        "    ( {} )\n",
        "( {}\n  (ID 1_owls;EN))\n\n",
        "( (CODE <P_1>) (ID x))\n( (CODE (SYM A1)) {} )\n",
        "*x* Header (of sorts *x*\n# a comment\n%% more\n( {} )\n",
        "<S ID=1>\n( {} )\n</S>\n",
    ],
)
def test_bracket_dialects(save, layout):
    trees = [str(sentence.tree) for sentence in read(save(layout.format(ONE) + layout.format(TWO)))]
    assert trees == [f"(TOP {ONE})", f"(TOP {TWO})"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"(ROOT {ONE})", f"(ROOT {ONE})"),
        (ONE, ONE),
        (f"( {ONE} {TWO} (. .) )", f"(TOP {ONE} {TWO} (. .))"),
        (ONE.replace(" (", "\n("), ONE),
        (ONE.replace(" (", "("), ONE),
        (ONE.replace("(", "( ").replace(")", " )"), ONE),
        ("(N owls)", "(TOP (N owls))"),
    ],
)
def test_top_nodes_and_layouts(save, text, expected):
    assert [str(sentence.tree) for sentence in read(save(text))] == [expected]


@pytest.mark.parametrize(
    "line",
    [
        "( see above )",
        "(a) one",
        "(see above)",
        "( ( a ) ( b ) )",
        "(",
        "1/2",
        "yes and/or",
        "# 1",
        "he is 3",
    ],
)
def test_text_that_resembles_another_format(save, line):
    assert list(read(save(line))) == [Sentence(line.split())]


def test_folders_globs_ranges_and_lists(save, tmp_path):
    first, second = save(ONE, "bank/a_08.mrg"), save(TWO, "bank/a_09.mrg")
    for other in ("README", "LICENSE.txt", ".hidden", "notes.txt", "stats.xml"):
        save("Not a tree", f"bank/{other}")
    (tmp_path / "bank/loop").symlink_to(tmp_path / "bank")
    for source in ("", "bank", "bank/*.mrg", "bank/a_{08..09}.mrg", "bank/a_0{8,9}.mrg"):
        assert words(tmp_path / source) == WORDS
    assert words([second, str(first)]) == WORDS[::-1]
    with pytest.raises(InputError, match=r"a_10\.mrg: no such file"):
        words(tmp_path / "bank/a_{08..10}.mrg")


def test_gzip_standard_input_and_encodings(tmp_path, monkeypatch):
    text = SAMPLES["brackets"]
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.encode()))
    assert words(tmp_path / "a.gz") == WORDS
    for encoding in ("latin-1", "utf-16"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(encoding))))
        assert words("-", encoding=encoding) == WORDS
        assert not sys.stdin.closed


def test_reading_streams(monkeypatch):
    stream = io.StringIO(SAMPLES["brackets"] * 1000)
    monkeypatch.setattr(sys, "stdin", stream)
    assert next(read("-")).words == WORDS[0]
    assert stream.tell() < len(stream.getvalue()) / 10


def test_length_filter_counts_what_it_leaves_out(save):
    counts = ReadCounts()
    cleaning = Cleaning(remove_punctuation=True, min_length=2, max_length=2)
    assert words(save("a .\na , b .\na b c\n...\n"), cleaning=cleaning, counts=counts) == [("a", "b")]
    assert str(counts) == "1 sentence; left out 2 under min_length; left out 1 over max_length"


def test_trees_with_no_words_are_counted(save):
    counts = ReadCounts()
    assert words(save(f"{ONE}\n(())\n(S (-NONE- *))"), counts=counts) == WORDS[:1]
    assert counts.too_short == 2


def test_keep_empty_gives_a_sentence_for_each_line(save):
    cleaning = Cleaning(remove_punctuation=True)
    assert words(save("a\n\n!\nb\n"), cleaning=cleaning, keep_empty=True) == [("a",), (), (), ("b",)]


def test_joining_trees_and_heads(save):
    trees = save("( (S (NP (-NONE- *)) (V Go) (, ,) (N owl)) )", "trees")
    heads = save("Go\tV\t0\n,\t,\t1\nowl\tN\t2\n", "heads")
    [sentence] = read(trees, Cleaning(remove_punctuation=True), dependencies=heads)
    assert (str(sentence.tree), sentence.heads) == ("(TOP (S (V Go) (N owl)))", (0, 1))


def test_writing_over_the_file_being_read(save):
    path = save(SAMPLES["brackets"])
    assert write(read(path), path, "text") == 2
    assert path.read_text("utf-8") == SAMPLES["text"]
    with pytest.raises(InputError, match="line 1: this sentence has no tree"):
        write(read(path), path, "brackets")
    assert [file.read_text("utf-8") for file in path.parent.iterdir()] == [SAMPLES["text"]]


def test_uncleaned_trees_keep_their_ids(save, tmp_path):
    text = "( (S (NP *pro*) (V go)) (ID 7_a))\n"
    write(read(save(text), None), tmp_path / "copy")
    assert (tmp_path / "copy").read_text() == text


def test_written_conllu_is_read_by_the_conllu_library(save, tmp_path):
    conllu = pytest.importorskip("conllu")
    write(read(save(SAMPLES["dependencies"])), tmp_path / "out")
    tokens = conllu.parse((tmp_path / "out").read_text("utf-8"))[1]
    assert [(t["form"], t["xpos"], t["head"], t["deprel"]) for t in tokens] == [
        ("Zoë", "N", 2, "dep"),
        ("naps", "V", 0, "root"),
    ]


def test_statistics(save):
    report = Statistics.of(read(save(SAMPLES["brackets"] + "(X (N Owls))"))).to_dict()
    assert (report["sentences"], report["words"], report["word_types"]) == (3, 5, 4)
    assert report["labels"] == {"TOP": 2, "S": 2, "NP": 2, "VP": 2, "X": 1}
    assert (report["tags"], report["lengths"]) == ({"N": 3, "V": 2}, {1: 1, 2: 2})


def test_the_manual_example(tmp_path, monkeypatch, request):
    page = (request.config.rootpath / "docs/formats.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0], {})
    assert gzip.decompress((tmp_path / "owls.txt.gz").read_bytes()) == b"old/JJ owls/NNS hoot/VBP\n"
