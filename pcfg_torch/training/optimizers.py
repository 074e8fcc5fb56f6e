"""From a config's `optimizer` section to an optimizer."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import torch
from torch.optim import Optimizer

from pcfg_torch.errors import InputError
from pcfg_torch.models import Model
from pcfg_torch.optim import CountOptimizer
from pcfg_torch.spelling import suggestion

KINDS = {
    "mle": "pcfg_torch.optim.em:MLE",
    "em": "pcfg_torch.optim.em:EM",
    "ccm": "pcfg_torch.optim.ccm:CCM",
    "adam": "torch.optim:Adam",
    "adamw": "torch.optim:AdamW",
    "sgd": "torch.optim:SGD",
    "lbfgs": "torch.optim:LBFGS",
}
_DEFAULTS = {"lbfgs": {"line_search_fn": "strong_wolfe"}}  # Without a line search, L-BFGS diverges.


def find_optimizer_class(kind: str) -> type[Optimizer]:
    """The class of a kind, or of an import path `package.module:Class`."""
    if kind not in KINDS and ":" not in kind:
        raise InputError(
            f"unknown optimizer kind {kind!r}.{suggestion(kind, KINDS)} The kinds are {', '.join(KINDS)}; "
            "name another as package.module:Class"
        )
    module, _, name = KINDS.get(kind, kind).partition(":")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the optimizer {kind}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Optimizer)):
        raise InputError(f"{kind} is not a subclass of torch.optim.Optimizer")
    return found


def optimizer_options(kind: str) -> dict[str, Any]:
    """The keys that a kind takes, with their defaults."""
    _, *options = inspect.signature(find_optimizer_class(kind)).parameters.values()
    defaults = {each.name: None if each.default is each.empty else each.default for each in options}
    return defaults | _DEFAULTS.get(kind, {})


def make_optimizer(section: Mapping[str, Any], model: Model) -> Optimizer:
    options = _DEFAULTS.get(section["kind"], {}) | dict(section)
    kind = options.pop("kind")
    optimizer_class = find_optimizer_class(kind)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        return optimizer_class(parameters, **options)  # type: ignore[arg-type]
    except (ValueError, TypeError, RuntimeError) as error:
        given = ", ".join(f"{key}: {value}" for key, value in section.items())
        raise InputError(f"the optimizer ({given}) cannot train this model: {error}") from None


def is_full_batch(optimizer: Optimizer) -> bool:
    """Whether the optimizer steps once an epoch, on the whole corpus."""
    if isinstance(optimizer, CountOptimizer):
        return optimizer.full_batch
    return isinstance(optimizer, torch.optim.LBFGS)
