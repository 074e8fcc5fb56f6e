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
    "to_nltk",
]


def __getattr__(name: str) -> Any:
    if name == "GrammarModel":  # released under this name too, though models lie above grammars
        return import_module("pcfg_torch.models.grammar_model").GrammarModel
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
