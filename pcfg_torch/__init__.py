"""Fast, exact, differentiable grammar learning on PyTorch.

Names load on first use, so that the command line starts without torch.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcfg_torch.moved import MovedModules

if TYPE_CHECKING:
    from pcfg_torch import (
        compat,
        corpus,
        drawing,
        evaluation,
        grammars,
        models,
        optim,
        recurrence,
        semirings,
        training,
    )
    from pcfg_torch.chart import (
        BilexicalChart,
        ChainChart,
        Chart,
        DependencyChart,
        HeadedChart,
        HeadedParts,
        HeadedRules,
        HeadedTree,
        Hypergraph,
        HypergraphChart,
        LexicalizedChart,
        RecurrenceChart,
        SpanChart,
        SpanTree,
    )
    from pcfg_torch.corpus import Sentence, Tree, Vocabulary
    from pcfg_torch.errors import InputError
    from pcfg_torch.inference import inside_outside, nbest
    from pcfg_torch.inference.language import inspect, next_words, surprisal
    from pcfg_torch.kernels.dispatch import use_backend
    from pcfg_torch.language import LanguageModel
    from pcfg_torch.models.ensemble import Ensemble
    from pcfg_torch.models.pcfg.model import PCFG
    from pcfg_torch.rules import DenseRules, LowRankRules, SimpleRules, SparseRules
    from pcfg_torch.training import load, parse, save, score, train

__version__ = "0.2.0"

sys.meta_path.append(MovedModules())

__all__ = [
    "PCFG",
    "BilexicalChart",
    "ChainChart",
    "Chart",
    "DenseRules",
    "DependencyChart",
    "Ensemble",
    "HeadedChart",
    "HeadedParts",
    "HeadedRules",
    "HeadedTree",
    "Hypergraph",
    "HypergraphChart",
    "InputError",
    "LanguageModel",
    "LexicalizedChart",
    "LowRankRules",
    "RecurrenceChart",
    "Sentence",
    "SimpleRules",
    "SpanChart",
    "SpanTree",
    "SparseRules",
    "Tree",
    "Vocabulary",
    "compat",
    "corpus",
    "drawing",
    "evaluation",
    "grammars",
    "inside_outside",
    "inspect",
    "load",
    "models",
    "nbest",
    "next_words",
    "optim",
    "parse",
    "recurrence",
    "save",
    "score",
    "semirings",
    "surprisal",
    "train",
    "training",
    "use_backend",
]

_HOMES = {
    "chart": (
        "BilexicalChart",
        "ChainChart",
        "Chart",
        "DependencyChart",
        "HeadedChart",
        "HeadedParts",
        "HeadedRules",
        "HeadedTree",
        "Hypergraph",
        "HypergraphChart",
        "LexicalizedChart",
        "RecurrenceChart",
        "SpanChart",
        "SpanTree",
    ),
    "corpus": ("Sentence", "Tree", "Vocabulary"),
    "errors": ("InputError",),
    "language": ("LanguageModel",),
    "inference": ("inside_outside", "nbest"),
    "inference.language": ("inspect", "next_words", "surprisal"),
    "kernels.dispatch": ("use_backend",),
    "models.ensemble": ("Ensemble",),
    "models.pcfg": ("PCFG",),
    "rules": ("DenseRules", "LowRankRules", "SimpleRules", "SparseRules"),
    "training": ("load", "parse", "save", "score", "train"),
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
