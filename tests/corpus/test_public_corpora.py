import pytest

from pcfg_torch.corpus import Cleaning, ReadCounts, Statistics, read


@pytest.mark.parametrize(
    ("files", "sentences", "words"),
    [("0001..0159", 3396, 81793), ("0160..0179", 273, 6327), ("0180..0199", 245, 5964)],
)
def test_penn_splits(data_dir, files, sentences, words):
    statistics = Statistics.of(read(data_dir / f"treebank/combined/wsj_{{{files}}}.mrg"))
    assert (statistics.trees, statistics.words) == (sentences, words)
    assert not any("-" in label or "=" in label for label in statistics.labels)


def test_wsj10_has_both_kinds_of_gold(data_dir):
    counts = ReadCounts()
    cleaning = Cleaning(remove_punctuation=True, max_length=10)
    sentences = read(
        data_dir / "treebank", cleaning, dependencies=data_dir / "dependency_treebank", counts=counts
    )
    statistics = Statistics.of(sentences)
    assert (statistics.trees, statistics.dependency_trees, statistics.words) == (555, 555, 3856)
    assert counts.sentences + counts.too_long + counts.too_short == 3914


@pytest.mark.parametrize(
    ("folder", "sentences"),
    [
        ("craft/train", 18951),
        ("craft/dev", 2780),
        ("keyaki", 18170),
        ("ud_en_ewt", 16622),
        ("ud_de_gsd", 1776),
        ("ud_zh_gsd_r1.4", 4997),
    ],
)
def test_other_corpora_read_whole(data_dir, folder, sentences):
    if not (data_dir / folder).is_dir():
        pytest.skip(f"{folder} is not in PCFG_DATA")
    statistics = Statistics.of(read(data_dir / folder))
    assert statistics.trees + statistics.dependency_trees == statistics.sentences == sentences
    assert not {"ID", "-NONE-"} & set(statistics.tags)
    assert "*pro*" not in statistics.word_counts
    if folder == "craft/train":
        assert max(statistics.lengths) == 376
        assert "*" in statistics.word_counts
        assert any("\u200a" in word for word in statistics.word_counts)
