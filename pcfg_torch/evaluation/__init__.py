"""Scoring trees, heads and tags by named protocols. Nothing here needs torch."""

from pcfg_torch.evaluation.analysis import Analysis, analyze
from pcfg_torch.evaluation.baseline_parsers import baselines
from pcfg_torch.evaluation.evalb import EvalbParameters
from pcfg_torch.evaluation.files import evaluate_files
from pcfg_torch.evaluation.protocols import PROTOCOLS, evaluate
from pcfg_torch.evaluation.scores import format_scores

__all__ = [
    "PROTOCOLS",
    "Analysis",
    "EvalbParameters",
    "analyze",
    "baselines",
    "evaluate",
    "evaluate_files",
    "format_scores",
]
