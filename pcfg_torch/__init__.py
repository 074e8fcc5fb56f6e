"""Fast, exact, differentiable grammar learning on PyTorch.

Names load on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcfg_torch import compat, corpus, evaluation, models, optim
    from pcfg_torch.chart import Chart, SpanChart, SpanTree
    from pcfg_torch.corpus import Sentence, Tree, Vocabulary
    from pcfg_torch.errors import InputError
    from pcfg_torch.models.pcfg import PCFG
    from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules

__version__ = "0.1.0"

__all__ = [
    "PCFG",
    "Chart",
    "DenseRules",
    "InputError",
    "LowRankRules",
    "Sentence",
    "SimpleRules",
    "SpanChart",
    "SpanTree",
    "SparseRules",
    "Tree",
    "Vocabulary",
    "compat",
    "corpus",
    "evaluation",
    "models",
    "optim",
]

_HOMES = {
    "chart": ("Chart", "SpanChart", "SpanTree"),
    "corpus": ("Sentence", "Tree", "Vocabulary"),
    "errors": ("InputError",),
    "models.pcfg": ("PCFG",),
    "rules": ("DenseRules", "LowRankRules", "SimpleRules", "SparseRules"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return list(__all__)
