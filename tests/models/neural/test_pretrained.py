import copy
import json
import shutil
import sys
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import pcfg_torch as pt
from pcfg_torch import InputError, Sentence
from pcfg_torch.corpus import Cleaning, clean
from pcfg_torch.models import EncoderSettings, PretrainedEncoder
from pcfg_torch.models.neural import pretrained, transformer
from tests import encoders
from tests.training.toys import treebank

STYLES = ["wordpiece", "bytes", "sentencepiece"]


@pytest.fixture(autouse=True)
def _fresh():
    pretrained._frozen.cache_clear()


def encoder(style="wordpiece", **settings):
    return PretrainedEncoder(EncoderSettings(encoder=encoders.folder(style), **settings))


def trained(folder, kind="tree_crf", output=None, **settings):
    model = {"kind": kind, "encoder": str(folder), "width": 4, **settings}
    config = {"model": model, "training": {"epochs": 2}, "output": output}
    return pt.train(config, data={"train": treebank(6)}).model


@pytest.mark.parametrize("style", STYLES)
def test_a_word_is_the_mean_of_its_pieces_in_context(style):
    part, words = encoder(style, encoder_layers=[0, 2]), ["the", "dogs", "saw"]
    own = part._frozen.transformer
    pieces = own.pieces(words)
    states = own.network(
        torch.tensor([[2, *(x for each in pieces for x in each), 3]]), output_hidden_states=True
    )
    by_layer = [states.hidden_states[layer][0, 1:-1].split(list(map(len, pieces))) for layer in (0, 2)]
    means = torch.stack([torch.stack([each.mean(0) for each in layer]) for layer in by_layer], 1)
    found = part([Sentence(["a"] * 5), Sentence(words)])
    assert_close(found[1, :3], torch.nn.functional.layer_norm(means, (8,)).flatten(1), atol=3e-3, rtol=0)
    assert not found[1, 3:].any()


@pytest.mark.parametrize("style", STYLES)
def test_any_word_and_any_length_has_vectors(style):
    words = ["\u200b", "[SEP]", "x" * 500, "-LRB-", "犬", *["cat"] * 60]
    part = encoder(style)
    found = part([Sentence(words)])[0]
    assert found.shape == (65, part.size) and found.isfinite().all() and found.abs().sum(1).all()
    assert 3 not in part._frozen.transformer.pieces(["[SEP]"])[0]


@pytest.mark.parametrize(("length", "width"), [(1, 5), (5, 5), (6, 5), (23, 6), (100, 7), (9, 1)])
def test_windows_give_each_piece_once_and_with_context(length, width):
    plan = transformer._windows(length, width)
    assert [start + x for start, own in plan for x in range(own.start, own.stop)] == list(range(length))
    assert all(own.start >= width // 4 for start, own in plan if start and own.start < own.stop)
    assert all(own.start >= 0 and own.stop <= width for _, own in plan)


def test_it_reads_the_sentence_as_it_was_before_cleaning():
    sentence, part = Sentence(["The", ",", "dog"]), encoder()
    cleaned = clean(sentence, Cleaning(remove_punctuation=True, lowercase=True))
    assert_close(part([cleaned])[0], part([sentence])[0, [0, 2]])


def test_a_frozen_encoder_reads_each_sentence_once_and_keeps_only_so_much(monkeypatch, caplog):
    read, forward = [], transformer.Transformer.forward
    monkeypatch.setattr(transformer.Transformer, "forward", lambda own, x: read.extend(x) or forward(own, x))
    model = trained(encoders.folder())
    assert len(read) == len(set(read)) and copy.deepcopy(model).encoder._frozen is model.encoder._frozen
    pretrained._frozen.cache_clear()
    small = trained(encoders.folder(), encoder_cache_gb=2e-7)
    assert small.encoder._frozen.bytes <= 200 and "encoder_cache_gb" in caplog.text
    assert_close(small.state_dict(), model.state_dict(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["tree_crf", "compound"])
@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_model_stores_a_frozen_encoders_name_and_a_tuned_one_whole(kind, fine_tune, tmp_path):
    folder = shutil.copytree(encoders.folder(), tmp_path / "encoder")
    sizes = (
        {"nonterminals": 2, "preterminals": 2, "latent_size": 2, "encoder_width": 4}
        if kind == "compound"
        else {}
    )
    model = trained(folder, kind, tmp_path / "run", fine_tune=fine_tune, **sizes)
    assert any("network.embeddings" in name for name in model.state_dict()) == fine_tune
    pretrained._frozen.cache_clear()
    if fine_tune:
        shutil.rmtree(folder)
    assert list(pt.score(pt.load(tmp_path / "run"), treebank(3))) == pytest.approx(
        list(pt.score(model, treebank(3)))
    )
    if not fine_tune:
        pretrained._frozen.cache_clear()
        encoders.save(folder, seed=1)
        with pytest.raises(InputError, match="weights have changed"):
            pt.load(tmp_path / "run")


def test_fine_tuning_starts_from_the_encoder_and_moves_it():
    start = encoder(fine_tune=True).state_dict()["tuned.network.embeddings.word_embeddings.weight"]
    end = trained(encoders.folder(), fine_tune=True).state_dict()[
        "encoder.tuned.network.embeddings.word_embeddings.weight"
    ]
    assert 0 < (end - start).abs().max() < 0.01


def test_what_cannot_be_loaded_gets_one_clear_error(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has 2 layers"):
        encoder(encoder_layers=[3])
    with pytest.raises(InputError, match=r"cannot load the encoder .*Check model\.encoder"):
        trained(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="cannot load the encoder no/such-model"):
        trained("no/such-model")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pcfg_torch\[transformers\]"):
        encoder()


def test_a_models_own_code_is_never_run(tmp_path):
    folder = shutil.copytree(encoders.folder(), tmp_path / "encoder")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(InputError, match="never run"):
        trained(folder)
    assert not (tmp_path / "ran").exists()
    tuned = encoder(fine_tune=True)
    for each in (encoder()._frozen.transformer, tuned.tuned, transformer.Transformer.blank(tuned.describe())):
        assert not each.network.use_kernels and each.network.config._attn_implementation == "eager"


@pytest.mark.slow
def test_a_real_encoder_learns_to_parse_words_that_it_never_saw(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        revision = transformer.locate(name)["revision"]
    except InputError:
        pytest.skip("the hub is out of reach")
    config = {
        "model": {"kind": "tree_crf", "encoder": name, "width": 16, "layers": 1, "dropout": 0.1},
        "optimizer": {"kind": "adam", "lr": 0.01},
        "training": {"epochs": 15, "batch_size": 8},
    }
    pt.train(config, {"output": tmp_path}, data={"train": treebank(24)})
    model, swaps = pt.load(tmp_path), {"dog": "puppy", "cat": "kitten"}
    gold = [
        Sentence.from_tree(each.tree.map_words(lambda _, w: swaps.get(w, w))) for each in treebank(8, seed=1)
    ]
    assert len(revision) == 40 and model.encoder.origin["revision"] == revision
    assert [each.tree for each in pt.parse(model, [replace(s, tree=None) for s in gold])] == [
        s.tree for s in gold
    ]
