"""Any PCFG as a language model: prefixes, next words, sampled sentences, and what to expect of them."""

from pcfg_torch.language.model import LanguageModel

__all__ = ["LanguageModel"]
