import gzip

import pytest

from pcfg_torch.corpus import Cleaning, ReadCounts, Sentence, read, write
from pcfg_torch.errors import InputError

TREE = "( (S (N owls) (V hoot)) )\n"
BARE = "(S (N owls) (V hoot))\n"
INDENTED = "( (S\n    (NP (N owls))\n    (VP (V hoot))\n    (. .)) )\n"


def conllu(*heads):
    return "".join(f"{n}\tw\t_\tX\t_\t_\t{head}\tdep\t_\t_\n" for n, head in enumerate(heads, 1)) + "\n"


# A good sentence, a bad one, the bad one's line counted from its start, and the cause.
CASES = {
    "missing bracket": (TREE, "( (S (N owls) (V hoot) )\n", 1, r"unbalanced brackets: .* lacks 1 '\)'"),
    "missing bracket, no root": (BARE, "(S (N owls) (V hoot)\n", 1, r"lacks 1 '\)'"),
    "missing bracket, margin": ("  " + TREE, "  ( (S (N owls)\n", 1, r"lacks 2 '\)'"),
    "missing bracket, indented": (INDENTED, INDENTED.replace("owls)", "owls"), 1, r"lacks 1 '\)'"),
    "extra bracket": (TREE, "( (S (N owls) (V hoot)) ))\n", 1, r"this '\)' closes nothing"),
    "extra brackets, indented": (INDENTED, INDENTED.replace("owls)", "owls)))"), 4, "closes nothing"),
    "truncated tree": (TREE, "( (S (N ow\n", 1, "truncated"),
    "bracket as a word": (TREE, "( (S (N owls) (X :-()) )\n", 1, "-LRB-"),
    "empty node": (TREE, "( (S (NP ) (V hoot)) )\n", 1, r"'\(NP\)' holds no word"),
    "stray text": (TREE, "oops\n", 1, "'oops' stands outside any tree"),
    "cycle": (conllu(2, 0), conllu(0, 3, 2), 2, r"cycle \(2 -> 3 -> 2\)"),
    "own head": (conllu(2, 0), conllu(0, 2), 2, r"cycle \(2 -> 2\)"),
    "head out of range": (conllu(2, 0), conllu(0, 5), 2, "head 5 is beyond the sentence's 2 words"),
    "head not a number": (conllu(2, 0), conllu(0, "-1"), 2, "head '-1' is not a word's number"),
    "truncated row": (conllu(2, 0), "1\tw\t_\n\n", 1, "expected 10 columns .* found 3"),
    "no blank line": (conllu(2, 0), conllu(0)[:-1] + conllu(0), 2, "expected word number 2, not '1'"),
    "three columns, cycle": ("a\tX\t0\n\n", "a\tX\t2\nb\tX\t1\n\n", 1, "cycle"),
    "three columns, short": ("a\tX\t0\n\n", "a\tX\n\n", 1, "expected 3 columns .* found 2"),
    "no tag": ("a/N b/V\n", "a/N b\n", 1, "'b' is not word/TAG"),
}


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_message_and_skipping(tmp_path, case, last):
    good, bad, line, cause = CASES[case]
    path = tmp_path / "corpus"
    path.write_text(good * 2 + bad if last else good + bad + good)
    line += good.count("\n") * (1 + last)
    with pytest.raises(InputError, match=cause) as caught:
        list(read(path))
    assert str(caught.value).startswith(f"{path}, line {line}: ")

    counts = ReadCounts()
    first, second = read(path, skip_bad=True, counts=counts)
    assert first == second
    assert f"skipped 1 bad (the first: {caught.value})" in str(counts)


@pytest.mark.parametrize(
    "text",
    [
        "(S (N mice)\n(VP (V run))\n",
        "(S (N mice)\n(VP (V say)\n(S (N owls) (V nest))\n",
        "(S (N owls)\n(V hoot))\n(S (N mice)\n(S (V run))\n",
        "(S (N mice))\n(V run))\n",
        "\n  (NP (N mice))\n  (VP (V run)))\n",
        "(S\n  (NP (N mice)\n  (VP (V run)))\n",
    ],
)
def test_skipping_gives_no_part_of_a_tree(tmp_path, text):
    (tmp_path / "corpus").write_text(BARE + text + BARE)
    try:
        sentences = list(read(tmp_path / "corpus", skip_bad=True))
    except InputError as error:
        assert "cannot tell this file's trees from their parts" in str(error)
    else:
        assert [sentence.words for sentence in sentences] == [("owls", "hoot")] * 2


def test_a_blank_line_among_numbered_words_makes_no_fragment(tmp_path):
    (tmp_path / "corpus").write_text(conllu(2, 0, 2).replace("\n3", "\n\n3") + conllu(0))
    assert [sentence.heads for sentence in read(tmp_path / "corpus", skip_bad=True)] == [(2, 0, 2), (0,)]


def test_a_header_is_refused_or_skipped(tmp_path):
    (tmp_path / "corpus").write_text("My treebank (draft)\n\n" + BARE)
    with pytest.raises(InputError, match=r"line 1: 'My' stands outside any tree.*--skip-bad"):
        list(read(tmp_path / "corpus"))
    assert len(list(read(tmp_path / "corpus", skip_bad=True))) == 1


def test_skipping_is_never_silent(tmp_path, caplog):
    (tmp_path / "corpus").write_text(TREE + "( (S")
    assert len(list(read(tmp_path / "corpus", skip_bad=True))) == 1
    assert "skipped 1 bad" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a", b"", {}, "a: the corpus is empty"),
        ("a", b"\n \n", {"keep_empty": True}, "a: the corpus is empty"),
        ("a", b"x y\n", {"cleaning": Cleaning(max_length=1)}, "empty.*left out 1 over max_length"),
        ("a", b"ok\n" * 5000 + b"caf\xe9\n", {}, "a, line 5001: not utf-8 text.*--encoding"),
        ("a", "owls".encode("utf-16-le"), {}, "a, line 1: not utf-8 text.*--encoding"),
        ("a", b"owls", {"encoding": "utf-9"}, "unknown --encoding 'utf-9'"),
        ("a", b"owls", {"format": "penn"}, "unknown format 'penn'; choose from brackets"),
        ("a.gz", gzip.compress(TREE.encode())[:-12], {}, r"a\.gz: .*truncated or damaged"),
        ("a.gz", TREE.encode(), {}, "truncated or damaged"),
        (
            "a",
            b"(A " * 9 + b"(B x)" + b")" * 9,
            {"max_depth": 8},
            "line 1: .*more than 8 deep; raise max_depth",
        ),
        ("a.mrg", b"(" * 200_000, {}, "more than 100,000 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files(tmp_path, name, content, options, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read(tmp_path / name, **options))


def test_missing_file_and_empty_folder(tmp_path):
    with pytest.raises(InputError, match=r"\*\.mrg: no such file or folder"):
        list(read(tmp_path / "*.mrg"))
    with pytest.raises(InputError, match="the corpus is empty"):
        list(read(tmp_path))


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        (
            "owls\tN\t2\nsing\tV\t0\n",
            "trees, line 1: .*heads, line 1 differs: word 2 is 'hoot' against 'sing'",
        ),
        ("owls\tN\t2\nhoot\tV\t0\n", "trees, line 2: sentence 2 has no partner"),
        ("owls\tN\t2\nhoot\tV\t0\n\n" * 3, "heads, line 7: dependency tree 3 has no partner"),
        ("owls hoot\n", "heads, line 1: these sentences have no heads"),
    ],
)
def test_dependencies_that_do_not_fit_the_trees(tmp_path, heads, message):
    (tmp_path / "trees").write_text(TREE * 2)
    (tmp_path / "heads").write_text(heads)
    with pytest.raises(InputError, match=message):
        list(read(tmp_path / "trees", dependencies=tmp_path / "heads"))


def test_unwritable_output(tmp_path):
    with pytest.raises(InputError, match="out: cannot be written"):
        write([Sentence(["a"])], tmp_path / "missing/out")
    with pytest.raises(InputError, match="latin-1 cannot hold '梟'"):
        write([Sentence(["梟"])], tmp_path / "out", encoding="latin-1")
