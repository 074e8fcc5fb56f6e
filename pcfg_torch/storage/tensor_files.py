"""Versioned, checksummed safetensors files that hold JSON with tensors inside it. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pcfg_torch.errors import InputError
from pcfg_torch.files import note_input, write_file

FORMAT_VERSION = 1


def write_tensor_file(path: Path, what: str, content: Any) -> None:
    """Store nested dicts, lists, tuples, scalars and tensors. `what` is "model" or "checkpoint"."""
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_extract(content, "", tensors))
    metadata = {
        "format": f"pcfg_torch {what}",
        "version": str(FORMAT_VERSION),
        "content": text,
        "sha256": _checksum(text, tensors),
    }
    write_file(path, safetensors.torch.save(tensors, metadata), what)


def read_tensor_file(path: Path, what: str) -> Any:
    """What `write_tensor_file` stored, with its tensors on the CPU."""
    note_input(path, what)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path, what)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _checksum(metadata["content"], tensors) != metadata["sha256"]:
            raise ValueError("its checksum does not match")
        return _insert(json.loads(metadata["content"]), tensors)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"the {what} is damaged ({error}); restore a copy or train again", path) from None


def _check_format(metadata: Mapping[str, str], path: Path, what: str) -> None:
    if metadata.get("format") != f"pcfg_torch {what}":
        raise InputError(f"not a pcfg_torch {what} (its format is {metadata.get('format')!r})", path)
    if int(metadata["version"]) > FORMAT_VERSION:
        raise InputError(
            f"the {what} has format version {metadata['version']}, from a newer pcfg_torch; this one reads "
            f"version {FORMAT_VERSION}, so upgrade it",
            path,
        )
    if metadata["version"] != str(FORMAT_VERSION):
        raise ValueError(f"there is no format version {metadata['version']!r}")


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


# JSON lacks tensors, tuples and integer keys, so each becomes an object whose only key is one of these.
_TENSOR, _TUPLE, _ITEMS = "$tensor", "$tuple", "$items"


def _extract(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {_TENSOR: name}
    if isinstance(value, Mapping):
        items = [(key, _extract(item, f"{name}/{key}", tensors)) for key, item in value.items()]
        plain = all(isinstance(key, str) and key not in (_TENSOR, _TUPLE, _ITEMS) for key in value)
        return dict(items) if plain else {_ITEMS: items}
    if isinstance(value, list | tuple):
        values = [_extract(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
        return {_TUPLE: values} if isinstance(value, tuple) else values
    return value


def _insert(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_insert(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if _TENSOR in value:
        return tensors[value[_TENSOR]]
    if _TUPLE in value:
        return tuple(_insert(value[_TUPLE], tensors))
    return {key: _insert(item, tensors) for key, item in value.get(_ITEMS, value.items())}
