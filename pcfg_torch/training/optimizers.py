"""From a config's `optimizer` section to an optimizer."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from pcfg_torch.errors import InputError
from pcfg_torch.models import Model
from pcfg_torch.optim import CountOptimizer
from pcfg_torch.storage.kinds import find_class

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


def optimizer_options(kind: str) -> dict[str, Any]:
    """The keys that a kind takes, with their defaults."""
    _, *options = inspect.signature(find_class(kind, KINDS, Optimizer)).parameters.values()
    defaults = {each.name: None if each.default is each.empty else each.default for each in options}
    return defaults | _DEFAULTS.get(kind, {})


def make_optimizer(section: Mapping[str, Any], model: Model) -> Optimizer:
    options = _DEFAULTS.get(section["kind"], {}) | dict(section)
    kind = options.pop("kind")
    optimizer_class = find_class(kind, KINDS, Optimizer)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        return optimizer_class(parameters, **options)
    except (ValueError, TypeError, RuntimeError) as error:
        given = ", ".join(f"{key}: {value}" for key, value in section.items())
        raise InputError(f"the optimizer ({given}) cannot train this model: {error}") from None


def is_full_batch(optimizer: Optimizer) -> bool:
    """Whether the optimizer steps once an epoch, on the whole corpus."""
    if isinstance(optimizer, CountOptimizer):
        return optimizer.full_batch
    return isinstance(optimizer, torch.optim.LBFGS)
