"""Saving and loading models."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch

from pcfg_torch.base_model import Model
from pcfg_torch.corpus import Cleaning
from pcfg_torch.errors import InputError
from pcfg_torch.files import note_input
from pcfg_torch.storage import migrations
from pcfg_torch.storage.kinds import KINDS, find_model_class, imported_model_class, kind_of
from pcfg_torch.storage.parts import describe_parts, restoring_parts
from pcfg_torch.storage.tensor_files import read_tensor_file, write_tensor_file

_log = logging.getLogger(__name__)

MODEL_FILE, CHECKPOINT_FILE = "model.safetensors", "checkpoint.safetensors"
REPLACEMENT_FOLDER = "replacement.partial"  # In a run folder: the unfinished run that is to overwrite it.


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model atomically, to a `.safetensors` file or into a folder."""
    path = Path(path).expanduser()
    file = path if path.suffix == ".safetensors" else path / MODEL_FILE
    make_folder(file.parent)
    write_tensor_file(file, "model", pack(model))


def load(
    path: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    *,
    encoding: str = "utf-8",
    model_class: type[Model] | str | None = None,
) -> Model:
    """The model in a run folder, a `.safetensors` file or a grammar file, in eval mode.

    A file never causes an import. For a model class of your own, import it first or pass it (or its import
    path) as `model_class`. `encoding` is that of a grammar file.
    """
    target, file = find_device(device), Path(path).expanduser()
    if file.is_dir():
        unfinished = (file / CHECKPOINT_FILE).exists()
        if not (file / MODEL_FILE).exists():
            remedy = "its run is unfinished; go on with --resume" if unfinished else "is it a run folder?"
            raise InputError(f"this folder has no {MODEL_FILE}: {remedy}", file)
        if unfinished or (file / REPLACEMENT_FOLDER / CHECKPOINT_FILE).exists():
            _log.warning("%s: this run is unfinished, so its model may be that of an earlier run", file)
        file /= MODEL_FILE
    if not file.exists():
        raise InputError("no such run folder, model or grammar file", file)
    if file.suffix != ".safetensors":
        note_input(file, "grammar")
        grammar_model: Any = find_model_class("grammar")
        return grammar_model.from_file(file, encoding=encoding).to(target).eval()
    found = find_model_class(model_class) if isinstance(model_class, str) else model_class
    packed = read_tensor_file(file, "model")
    try:
        return unpack(packed, found).to(target).eval()
    except InputError as error:
        raise InputError(error.reason, file) from None
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        cause = shorten(str(error).partition("[type=")[0], 300)  # What follows is pydantic's detail.
        raise InputError(
            f"the model is damaged, or is from a version that has other settings ({cause})", file
        ) from None


def pack(model: Model) -> dict[str, Any]:
    """All that is stored of a model. The tensors are the model's own, not copies."""
    return {
        "kind": kind_of(type(model)),
        "settings": model.settings.model_dump(mode="json"),
        "description": json.loads(json.dumps(model.describe())),
        "parts": describe_parts(model),
        "cleaning": model.cleaning.model_dump(mode="json"),
        "decoder": model.default_decoder,
        "tensors": model.state_dict(),
    }


def unpack(packed: Mapping[str, Any], model_class: type[Model] | None = None) -> Model:
    """The inverse of `pack`."""
    model_class = model_class or _known_class(packed["kind"])
    settings, tensors = model_class.Settings.model_validate(packed["settings"]), packed["tensors"]
    # Constructors draw weights that are about to be replaced.
    with torch.random.fork_rng(devices=[]), restoring_parts(packed.get("parts")):
        model = model_class.restore(settings, migrations.description(packed["description"]), tensors)
    if {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()} == {torch.float64}:
        model.double()
    model.load_state_dict(tensors)
    model.cleaning = Cleaning.model_validate(packed["cleaning"])
    model.default_decoder = packed["decoder"]
    return model


def find_device(name: str | torch.device) -> torch.device:
    """The device called `name`, checked to exist. `auto` is CUDA where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name).partition(":")[0] == "mps":
        raise InputError("the device mps cannot be used, since exact charts need float64; use cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:100]
        raise InputError(f"the device {str(name)!r} cannot be used ({cause}); try cpu or auto") from None


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make this folder: {error.strerror}", folder) from None


def _known_class(kind: str) -> type[Model]:
    if kind in KINDS:
        return find_model_class(kind)
    if ":" not in kind:
        raise InputError(f"the model's kind, {kind!r}, is from a newer pcfg_torch; upgrade it")
    if (imported := imported_model_class(kind)) is None:
        raise InputError(
            f"this model's class is {kind!r}, and loading never imports code that a file names; if you "
            "trust that class, name it with --model-class (model_class= in Python) or import it first"
        )
    return imported
