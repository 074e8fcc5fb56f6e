import errno
import os
import random
import sys

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import pcfg_torch as pt
from pcfg_torch.storage import tensor_files
from pcfg_torch.storage.models import pack
from pcfg_torch.storage.tensor_files import read_tensor_file, write_tensor_file
from pcfg_torch.training import load, save
from tests.training.toys import Toy, same_weights, treebank


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return pt.PCFG.build(pt.PCFG.Settings(nonterminals=2, preterminals=2), treebank())


@pytest.fixture
def file(model, tmp_path):
    save(model, tmp_path)
    return tmp_path / "model.safetensors"


def test_a_model_comes_back_whole(tmp_path):
    model = pt.PCFG(2, 2, 3).double()
    model.vocabulary = pt.Vocabulary(["$tensor", 'é"\u2028\ud800'])
    model.cleaning, model.default_decoder = pt.corpus.Cleaning(lowercase=True), "mbr"
    save(model, tmp_path / "new" / "m.safetensors")
    loaded = load(tmp_path / "new" / "m.safetensors")
    assert same_weights(model, loaded) and loaded.root.logits.dtype == torch.float64
    assert (loaded.vocabulary, loaded.cleaning, loaded.default_decoder) == (
        model.vocabulary,
        model.cleaning,
        "mbr",
    )


def test_nested_state_comes_back_whole(tmp_path):
    state = {0: {"betas": (0.9, float("inf")), "none": [None]}, "x": {"$tensor": 1}}
    write_tensor_file(tmp_path / "f", "checkpoint", [state, torch.tensor(True), torch.zeros(0, 2)])
    found, flag, empty = read_tensor_file(tmp_path / "f", "checkpoint")
    assert found == state and flag.item() is True and empty.shape == (0, 2)


def test_newer_models_are_refused_by_name(model, file, monkeypatch):
    write_tensor_file(file, "model", pack(model) | {"kind": "future"})
    with pytest.raises(pt.InputError, match=r"model\.safetensors.*'future'.*newer"):
        load(file)
    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "FORMAT_VERSION", 2)
        save(model, file)
    with pytest.raises(pt.InputError, match=r"model\.safetensors.*version 2, from a newer"):
        load(file)


def test_what_is_no_model_is_refused_by_name(tmp_path):
    with pytest.raises(pt.InputError, match="is it a run folder"):
        load(tmp_path)
    with pytest.raises(pt.InputError, match="absent: no such run folder"):
        load(tmp_path / "absent")
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(pt.InputError, match="not a pcfg_torch model"):
        load(tmp_path)
    with pytest.raises(pt.InputError, match="device 'gpu'"):
        load(tmp_path, "gpu")


def test_loading_imports_nothing_that_the_file_names(tmp_path, monkeypatch):
    (tmp_path / "named_in_file.py").write_text("from tests.training.toys import Toy\nclass Mine(Toy): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    model, file = Toy.build(Toy.Settings(), treebank()), tmp_path / "model.safetensors"
    write_tensor_file(file, "model", pack(model) | {"kind": "named_in_file:Mine"})
    with pytest.raises(pt.InputError, match="--model-class"):
        load(file)
    assert "named_in_file" not in sys.modules
    assert same_weights(load(file, model_class="named_in_file:Mine"), model)
    assert type(load(file)).__name__ == "Mine"  # Now that the user has imported it.


def test_a_full_disk_leaves_the_last_model(model, file, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(pt.InputError, match=r"model\.safetensors: cannot be written: No space"):
        save(pt.PCFG(1, 1, 1), file)
    assert same_weights(load(file), model) and os.listdir(file.parent) == [file.name]


@given(st.integers(0, 2**32))
def test_fuzzed_bytes_are_refused_or_harmless(model, tmp_path_factory, seed):
    draw, file = random.Random(seed), tmp_path_factory.getbasetemp() / "fuzz.safetensors"
    save(model, file)
    whole = file.read_bytes()
    for _ in range(10):
        at, byte = draw.randrange(len(whole)), bytes([draw.choice([draw.randrange(256), *b'019"{[, '])])
        before, after = whole[:at], whole[at + 1 :]
        file.write_bytes(
            draw.choice([before, before + after, before + byte + after, before + byte + whole[at:]])
        )
        try:
            loaded = load(file)
        except pt.InputError as error:
            assert str(file) in str(error)
        else:
            assert same_weights(loaded, model) and loaded.vocabulary == model.vocabulary


@given(st.data())
def test_fuzzed_content_under_a_good_checksum_is_refused_or_loads(model, tmp_path_factory, data):
    packed, file = pack(model), tmp_path_factory.getbasetemp() / "content.safetensors"
    section = data.draw(
        st.sampled_from([packed, *(part for part in packed.values() if isinstance(part, dict) and part)])
    )
    key = data.draw(st.sampled_from(sorted(section)))
    section[key] = data.draw(
        st.sampled_from([None, -1, "x", [], {}, [["a"]], torch.zeros(2), torch.zeros(())])
    )
    write_tensor_file(file, "model", packed)
    try:
        loaded = load(file)
    except pt.InputError as error:
        assert str(file) in str(error)
    else:
        assert same_weights(loaded, model)
