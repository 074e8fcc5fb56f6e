"""The lexicalized PCFG."""

from pcfg_torch.models.lexicalized.model import LexicalizedPCFG

__all__ = ["LexicalizedPCFG"]
