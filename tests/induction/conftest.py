from dataclasses import replace

import pytest

from pcfg_torch.corpus import write
from pcfg_torch.demo import sample_treebank
from pcfg_torch.evaluation.baseline_parsers import previous_word_heads


@pytest.fixture(scope="session")
def synthetic_folder(tmp_path_factory):
    """A data folder in the real layout, filled with sentences of the demo's grammar."""
    root = tmp_path_factory.mktemp("data")
    sentences = [each for each in sample_treebank()["train"] if len(each) <= 8][:199]
    headed = [replace(each, heads=previous_word_heads(each)) for each in sentences]
    files = {f"treebank/combined/wsj_{number:04}.mrg": [each] for number, each in enumerate(sentences, 1)}
    files |= {f"{folder}/all.mrg": sentences[:20] for folder in ("craft/train", "craft/dev", "keyaki/trees")}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(content, root / name, "brackets")
    for name in (
        "dependency_treebank/all",
        "ud_en_ewt/en_ewt-ud-train",
        "ud_de_gsd/all",
        "ud_zh_gsd_r1.4/all",
    ):
        (root / name).parent.mkdir()
        write(headed if name.startswith("dependency") else headed[:20], root / f"{name}.conllu", "conllu")
    return root


@pytest.fixture
def synthetic_data(synthetic_folder, monkeypatch):
    monkeypatch.setenv("PCFG_DATA", str(synthetic_folder))
    return synthetic_folder
