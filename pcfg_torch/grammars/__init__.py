"""Grammars as readable rules: their files, normal forms and analysis, and NLTK's objects."""

from importlib import import_module
from typing import Any

from pcfg_torch.grammars.checks import GrammarWarning
from pcfg_torch.grammars.formats.text import format_grammar, parse_grammar, read_grammar
from pcfg_torch.grammars.grammar import Grammar, Rule, Word
from pcfg_torch.grammars.nltk_objects import from_nltk, to_nltk

__all__ = [
    "Grammar",
    "GrammarModel",
    "GrammarWarning",
    "Rule",
    "Word",
    "format_grammar",
    "from_nltk",
    "parse_grammar",
    "read_grammar",
    "tighten",
    "to_nltk",
    "total_weights",
]


# These need torch, and models lie above grammars.
_HOMES = {
    "GrammarModel": "models.grammar_model",
    "tighten": "grammars.analysis",
    "total_weights": "grammars.analysis",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pcfg_torch.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
