"""Models: modules from a batch of sentences to a chart. Each family loads on first use."""

from importlib import import_module
from typing import Any

from pcfg_torch.base_model import Batch, Data, Model, Settings, Stage
from pcfg_torch.optim.tables import Table
from pcfg_torch.storage.kinds import KINDS, find_model_class

_KIND_OF_CLASS = {path.partition(":")[2]: kind for kind, path in KINDS.items()}

__all__ = ["Batch", "Data", "EncoderSettings", "Model", "PretrainedEncoder", "Settings", "Stage", "Table"]
__all__ += list(_KIND_OF_CLASS)


def __getattr__(name: str) -> Any:
    if name in ("biases", "rewards"):
        return import_module(f"{__name__}.{name}")
    if name in ("EncoderSettings", "PretrainedEncoder"):
        return getattr(import_module(f"{__name__}.neural.pretrained"), name)
    if name not in _KIND_OF_CLASS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return find_model_class(_KIND_OF_CLASS[name])
