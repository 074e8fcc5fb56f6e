"""Grammars as readable rules: their files, their model, and NLTK's objects."""

from pcfg_torch.corpus.grammar import Grammar, Rule, Word
from pcfg_torch.corpus.grammar_checks import GrammarWarning
from pcfg_torch.corpus.grammar_nltk import from_nltk, to_nltk
from pcfg_torch.corpus.grammar_text import format_grammar, parse_grammar, read_grammar
from pcfg_torch.models.grammar_model import GrammarModel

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
